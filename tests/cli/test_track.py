import csv
import json
import os
import signal
import subprocess
import sys
from fractions import Fraction

import av
import cv2
import numpy as np
import pytest
from click.testing import CliRunner

from sanlite import Detector
from sanlite.cli.main import main
from sanlite.tracking.video import VideoReader, video_writer
from tests.tracking.clips import encode, remux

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


def test_readings_in_the_table_the_lines_and_the_video(clip, tmp_path):
    track(clip, "--max-frames", 3, "--out", tmp_path / "faces.CSV", "--draw", tmp_path / "plain.avi")
    lines = records(track(clip, "--max-frames", 3, "--readings", "--draw", tmp_path / "more.avi").stdout)
    rows = list(csv.DictReader((tmp_path / "faces.CSV").read_text().splitlines()))
    for row, line in zip(rows, lines, strict=True):
        (face,) = line["faces"]
        assert (int(row["frame"]), float(row["time"])) == (line["frame"], line["time"])
        assert all(float(row[name]) == face[name] for name in ("id", "yaw", "roll", "left_eye", "mouth"))
        assert abs(face["yaw"]) < 10 and 0.2 < face["right_eye"] < 0.45
    plain, more = (frames_of(tmp_path / name)[0] for name in ("plain.avi", "more.avi"))
    assert len(rows) == 3 and (cv2.absdiff(plain, more).max(axis=2) > 40).sum() > 1000


@pytest.fixture(scope="module")
def newcomer(tmp_path_factory, portrait):
    """A second of a small face on the left. From the third frame, a larger one is on the right."""
    frames = np.full((10, 200, 400, 3), 150, np.uint8)
    frames[:, 40:160, 40:160] = cv2.resize(portrait[20:220, 125:325], (120, 120))
    frames[2:, :, 200:] = portrait[20:220, 125:325]
    path = tmp_path_factory.mktemp("newcomer") / "clip.avi"
    with video_writer(path, 10) as add:
        for frame in frames:
            add(frame)
    return path


@pytest.mark.parametrize(
    "options, sides",
    [
        ("--max-faces 1", "LLLLLLLLLL"),
        ("--max-faces 1 --keep largest --find-every 0", "LLRRRRRRRR"),
        ("--region 200,0,400,200", "RRRRRRRR"),
    ],
)
def test_choosing_the_face(newcomer, options, sides):
    faces = [face for line in records(track(newcomer, *options.split()).stdout) for face in line["faces"]]
    assert "".join("LR"[face["box"][0] > 200] for face in faces) == sides


@pytest.mark.parametrize(
    "options, message",
    [
        ("--keep largest", "--max-faces 1"),
        ("--region 0.1,0.1,0.9,0.9", "in pixels"),
        ("--region 10x20", "X0,Y0,X1,Y1"),
        ("--region 500,0,900,200", "outside the 400x200 frame"),
        ("--find-every nan", "find_every is nan"),
    ],
)
def test_a_bad_choice_is_named_and_writes_nothing(newcomer, tmp_path, options, message):
    result = track(newcomer, "--out", tmp_path / "faces.csv", *options.split())
    assert result.exit_code and message in result.stderr and not list(tmp_path.iterdir())


def test_standard_output_max_frames_and_no_smoothing(clip):
    smooth, raw = (
        records(track(clip, "--max-frames", 4, flag).stdout) for flag in ("--smooth", "--no-smooth")
    )
    assert len(smooth) == len(raw) == 4 and smooth[0] == raw[0] and smooth[3] != raw[3]


@pytest.mark.skipif(sys.platform == "win32", reason="POSIX signals")
@pytest.mark.slow
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP"])
def test_an_interrupt_leaves_whole_lines_and_a_playable_video(clip, tmp_path, name):
    number = getattr(signal, name)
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
    assert done.returncode == 1
    assert done.stderr == "Error: words.mp4 is not a video that FFmpeg can read, or its header is missing\n"
    assert len(list(tmp_path.iterdir())) == 1


def test_nothing_is_overwritten_unasked_and_the_input_never(clip, tmp_path):
    link, old, before = tmp_path / "link.avi", tmp_path / "old.jsonl", clip.read_bytes()
    link.symlink_to(clip)
    old.write_text("kept")
    for arguments, message in [
        (["--draw", link, "--overwrite"], "is an input"),
        (["--out", old], "--overwrite"),
        (["--camera-size", "640x480"], "only a camera"),
        (["--out", tmp_path / "a.mp4", "--draw", tmp_path / "a.mp4"], "both name"),
        (["--out", tmp_path / "a.mp4"], "--draw writes a video"),
        (["--out", tmp_path / "a.xlsx"], "name it .jsonl or .csv"),
        (["--out", old, "--overwrite", "--draw", tmp_path / "a.gif"], "expected one of"),
    ]:
        result = track(clip, *arguments)
        assert result.exit_code == 1 and message in result.stderr
    assert clip.read_bytes() == before and old.read_text() == "kept"
    assert track(clip, "--out", old, "--overwrite", "--max-frames", 1).exit_code == 0
    assert len(records(old.read_text())) == 1


@pytest.fixture(scope="module")
def heads(clip):
    return frames_of(clip)


def points_of(result):
    assert result.exit_code == 0, result.stderr
    return np.array([line["faces"][0]["points"] for line in records(result.stdout)])


def test_a_clip_that_was_cut_without_encoding_is_sound(heads, tmp_path):
    whole = encode(tmp_path / "whole.mp4", heads, keyframes=250)
    assert len(points_of(track(remux(whole, tmp_path / "cut.mp4", start=2)))) == 30


@pytest.mark.parametrize(("suffix", "codec"), [("mkv", "libx264"), ("webm", "libvpx"), ("ts", "libx264")])
@pytest.mark.parametrize("start", [0, 3.6])
def test_sound_may_outlast_the_picture_or_start_before_it(heads, tmp_path, suffix, codec, start):
    path = encode(tmp_path / f"a.{suffix}", heads[:10], codec, times=start + np.arange(10) / 25, sound=4)
    result = track(path)
    assert len(points_of(result)) == 10 and records(result.stdout)[0]["time"] == 0


@pytest.mark.parametrize("suffix", ["mkv", "mp4"])
def test_damage_is_named_and_the_rest_is_written(heads, tmp_path, suffix):
    path = encode(tmp_path / f"a.{suffix}", heads, keyframes=2)
    content = bytearray(path.read_bytes())
    if suffix == "mkv":
        content[len(content) // 2 : len(content) // 2 + 60_000] = bytes(60_000)
    path.write_bytes(content if suffix == "mkv" else content[: int(0.93 * len(content))])
    result = track(path, "--out", tmp_path / "a.jsonl", "--draw", tmp_path / "drawn.mp4")
    lines = records((tmp_path / "a.jsonl").read_text())
    assert result.exit_code == 1 and 55 < len(lines) == len(frames_of(tmp_path / "drawn.mp4")) < 80
    if suffix == "mkv":
        assert "a.mkv is damaged between 1." in result.stderr and lines[-1]["time"] == 3.16
    else:
        assert "of 3.2 s; it is cut off" in result.stderr and len(lines) >= 72


def test_wide_pixels_are_tracked_and_drawn_at_their_true_shape(heads, tmp_path):
    squeezed = [cv2.resize(frame, (160, 240), interpolation=cv2.INTER_AREA) for frame in heads[:8]]
    wanted = points_of(track(encode(tmp_path / "square.mp4", heads[:8])))
    wide = encode(tmp_path / "wide.mp4", squeezed, pixel_shape=2)
    found = points_of(track(wide, "--draw", tmp_path / "drawn.mp4"))
    eye_distance = np.linalg.norm(wanted[0, 36] - wanted[0, 45])
    assert np.linalg.norm(found - wanted, axis=2).mean() < 0.02 * eye_distance
    assert frames_of(tmp_path / "drawn.mp4")[0].shape == (240, 320, 3)


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".webm"])
def test_a_drawing_keeps_a_variable_rate(heads, tmp_path, suffix):
    times = np.cumsum([0, 0.04, 0.04, 1.5, 0.01, 0.01, 0.96, 1])
    source = encode(tmp_path / "source.webm", heads[:8], "libvpx", times=times)
    assert track(source, "--draw", tmp_path / f"drawn{suffix}").exit_code == 0
    with av.open(source) as before, av.open(tmp_path / f"drawn{suffix}") as after:
        assert after.duration == pytest.approx(before.duration, abs=2000)
        assert [frame.time for frame in after.decode()] == pytest.approx(times, abs=0.001)


def test_a_drawn_mp4_is_what_browsers_play(clip, tmp_path):
    path = tmp_path / "drawn.mp4"
    track(clip, "--draw", path, "--max-frames", 3)
    with av.open(path) as container:
        (stream,) = container.streams
        assert (stream.name, stream.pix_fmt, stream.average_rate) == ("h264", "yuv420p", Fraction(20))
    assert path.read_bytes().index(b"moov") < path.read_bytes().index(b"mdat")


def test_no_spelling_of_the_input_lets_it_be_replaced(heads, tmp_path):
    path = encode(tmp_path / "my clip.mp4", heads[:2])
    before = path.read_bytes()
    for source in (path.as_uri(), f"file://{path}", f"file:{path}", f'filesrc location="{path}" ! appsink'):
        result = track(source, "--draw", path, "--overwrite")
        assert result.exit_code == 1 and "is an input" in result.stderr, source
    assert path.read_bytes() == before and len(points_of(track(path.as_uri()))) == 2


def start(*arguments, stdin=subprocess.PIPE):
    command = [sys.executable, "-m", "sanlite", "track", *map(str, arguments), *MODEL]
    return subprocess.Popen(command, stdin=stdin, stdout=subprocess.PIPE, stderr=subprocess.PIPE)


@pytest.mark.slow
def test_a_pipe_is_read_whole(heads, tmp_path):
    with start("-") as process:
        lines, message = process.communicate(encode(tmp_path / "a.mkv", heads).read_bytes())
    assert process.returncode == 0 and len(records(lines)) == 80, message


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="/dev/stdin")
def test_a_file_on_standard_input_is_not_replaced(heads, tmp_path):
    path = encode(tmp_path / "a.mkv", heads[:2])
    with path.open("rb") as file, start("-", "--draw", path, "--overwrite", stdin=file) as process:
        assert b"is an input" in process.communicate()[1]


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="POSIX signals")
def test_a_silent_pipe_holds_its_output_against_a_second_job_and_stops_at_ctrl_c(clip, heads, tmp_path):
    content, drawn = encode(tmp_path / "a.mkv", heads[:40]).read_bytes(), tmp_path / "drawn.mp4"
    with start("-", "--draw", drawn) as process:
        process.stdin.write(content)
        process.stdin.flush()
        for _ in range(20):
            process.stdout.readline()
        second = track(clip, "--draw", drawn, "--overwrite")
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130  # with its input still open
    assert second.exit_code == 1 and "another job" in second.stderr
    assert len(frames_of(drawn)) >= 20


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="POSIX signals")
def test_a_pipe_that_never_spoke_holds_its_out_and_stops_at_ctrl_c(clip, tmp_path):
    fifo, out = tmp_path / "fifo", tmp_path / "faces.jsonl"
    os.mkfifo(fifo)
    with start(fifo, "--out", out) as process, fifo.open("wb"):  # which waits until the command reads it
        second = track(clip, "--out", out)
        process.send_signal(signal.SIGINT)
        assert process.wait(60) != 0
    assert second.exit_code == 1 and "another job" in second.stderr
    assert list(tmp_path.iterdir()) == [fifo]


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="a pseudo-terminal")
@pytest.mark.parametrize("session", [["setsid", "--ctty"], []], ids=["with SIGHUP", "before SIGHUP"])
def test_a_closed_terminal_keeps_the_drawing(clip, tmp_path, session):
    ours, theirs = os.openpty()
    command = [sys.executable, "-m", "sanlite", "track", clip, "--draw", tmp_path / "drawn.mp4", *MODEL]
    with subprocess.Popen([*session, *command], stdin=theirs, stdout=theirs, stderr=theirs) as process:
        os.close(theirs)
        shown = b""
        while b'"frame":3' not in shown:  # by now three frames are drawn
            shown += os.read(ours, 1000)
        os.close(ours)
    assert process.returncode == 129 and 3 <= len(frames_of(tmp_path / "drawn.mp4")) < 80
