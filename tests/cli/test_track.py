import json
import signal
import subprocess
import sys

import cv2
import numpy as np
import pytest
from click.testing import CliRunner

from sanlite import Detector
from sanlite.cli.main import main
from sanlite.tracking.video import VideoReader, video_writer

MODEL = ["--model", "san-tiny", "--threads", "1", "--device", "cpu"]


@pytest.fixture(scope="module")
def clip(tmp_path_factory, portrait):
    """Four seconds of the portrait's head, moving right a pixel a frame."""
    path = tmp_path_factory.mktemp("clip") / "clip.avi"
    with video_writer(path, 20) as add:
        for step in range(80):
            add(np.roll(portrait, step, axis=1)[:240, 100:420].copy())
    return path


def track(*arguments):
    return CliRunner().invoke(main, ["track", *map(str, arguments), *MODEL])


def records(text):
    return [json.loads(line) for line in text.splitlines()]


def frames_of(path):
    return [frame for _, frame in VideoReader(str(path))]


def test_lines_and_an_annotated_video(clip, tmp_path):
    result = track(clip, "--out", tmp_path / "faces.jsonl", "--draw", tmp_path / "drawn.avi")
    assert result.exit_code == 0 and result.stdout == "" and "80 frames" in result.stderr
    lines = records((tmp_path / "faces.jsonl").read_text())
    assert [(line["frame"], line["time"]) for line in lines] == [(n, n / 20) for n in range(80)]
    assert all([face["id"] for face in line["faces"]] == [0] for line in lines)
    first, last = (np.array(lines[n]["faces"][0]["points"]) for n in (0, -1))
    assert (last - first).mean(axis=0) == pytest.approx((79, 0), abs=1.5)

    drawn = frames_of(tmp_path / "drawn.avi")
    changed = cv2.absdiff(drawn[-1], frames_of(clip)[-1]).max(axis=2) > 40
    x, y = np.rint(last).astype(int).T
    assert len(drawn) == 80 and changed[y[:17], x[:17]].mean() > 0.8 and changed.mean() < 0.05


def test_standard_output_max_frames_and_no_smoothing(clip):
    smooth, raw = (
        records(track(clip, "--max-frames", 4, flag).stdout) for flag in ("--smooth", "--no-smooth")
    )
    assert len(smooth) == len(raw) == 4 and smooth[0] == raw[0] and smooth[3] != raw[3]


@pytest.mark.skipif(sys.platform == "win32", reason="POSIX signals")
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.slow
def test_an_interrupt_leaves_whole_lines_and_a_playable_video(clip, tmp_path, number):
    # The pipe holds about 40 lines, so the command cannot finish before the signal.
    command = [sys.executable, "-m", "sanlite", "track", clip, "--draw", tmp_path / "drawn.mp4", *MODEL]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        text = process.stdout.readline()
        process.send_signal(number)
        text += process.stdout.read()
    assert process.returncode == 128 + number
    assert 0 < len(records(text)) == len(frames_of(tmp_path / "drawn.mp4")) < 80
    assert [path.name for path in tmp_path.iterdir()] == ["drawn.mp4"]


def test_an_interrupt_while_the_model_opens_stops_at_once(clip, tmp_path, monkeypatch):
    monkeypatch.setattr(Detector, "warmup", lambda detector: signal.raise_signal(signal.SIGINT))
    assert track(clip, "--out", tmp_path / "faces.jsonl").exit_code != 0
    assert not list(tmp_path.iterdir())


def test_a_cut_off_video_is_named_and_its_frames_kept(clip, tmp_path):
    cut = tmp_path / "cut.avi"
    cut.write_bytes(clip.read_bytes()[: clip.stat().st_size // 4])
    result = track(cut, "--out", tmp_path / "faces.jsonl")
    assert result.exit_code == 1 and "cut off" in result.stderr
    assert 10 < len(records((tmp_path / "faces.jsonl").read_text())) < 30


def test_a_file_that_is_no_video_gives_one_line(tmp_path):
    (tmp_path / "words.mp4").write_text("not a video")
    command = [sys.executable, "-m", "sanlite", "track", "words.mp4", "--out", "faces.jsonl"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 1 and done.stderr == "Error: words.mp4 is not a video that OpenCV can read\n"
    assert len(list(tmp_path.iterdir())) == 1


def test_nothing_is_overwritten_unasked_and_the_input_never(clip, tmp_path):
    link, old, before = tmp_path / "link.avi", tmp_path / "old.jsonl", clip.read_bytes()
    link.symlink_to(clip)
    old.write_text("kept")
    for arguments, message in [
        (["--draw", link, "--overwrite"], "is an input"),
        (["--out", old], "--overwrite"),
        (["--out", tmp_path / "a.mp4", "--draw", tmp_path / "a.mp4"], "both name"),
        (["--out", tmp_path / "a.mp4"], "--draw writes a video"),
        (["--out", tmp_path / "a.csv"], "name it .jsonl"),
        (["--out", old, "--overwrite", "--draw", tmp_path / "a.gif"], "expected one of"),
    ]:
        result = track(clip, *arguments)
        assert result.exit_code == 1 and message in result.stderr
    assert clip.read_bytes() == before and old.read_text() == "kept"
    assert track(clip, "--out", old, "--overwrite", "--max-frames", 1).exit_code == 0
    assert len(records(old.read_text())) == 1
