"""`sanlite track` on several videos, its further columns and events, and after a kill or a full disk."""

import csv
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest
from click.testing import CliRunner

from sanlite import InputError, Tracker, VideoReader
from sanlite.analysis.events import Event, Events
from sanlite.cli.main import main
from sanlite.image.frame import YuvFrame
from sanlite.tracking.video import durable
from tests.conftest import ROOT
from tests.tracking.clips import encode

MODEL = ["--model", "san-tiny", "--threads", "1", "--device", "cpu"]
posix = pytest.mark.skipif(sys.platform == "win32", reason="POSIX signals and limits")


@pytest.fixture(scope="module")
def heads(portrait):
    return [portrait[:224, 100 + step : 324 + step] for step in range(10)]


@pytest.fixture(autouse=True)
def videos(tmp_path, monkeypatch, heads):
    monkeypatch.chdir(tmp_path)
    os.makedirs("videos/more")
    encode(Path("videos/a.mp4"), heads[:4])
    encode(Path("videos/more/b.ts"), heads[:3])
    Path("videos/notes.txt").write_text("not a video")


def track(line):
    return CliRunner().invoke(main, ["track", *line.split(), *MODEL])


def rows(name="t.csv"):
    return list(csv.DictReader(Path(name).read_text().splitlines()))


def listed(name="t.csv"):
    return " ".join(Path(row["source"]).stem + row["frame"] for row in rows(name))


def playable(name):
    frames = []
    with suppress(InputError):
        frames.extend(VideoReader(name))
    return len(frames)


def test_a_folder_makes_one_table_and_a_second_run_adds_only_new_videos():
    line = "videos --out t.csv --events e.csv --draw videos/drawn"
    assert track(line).exit_code == 0 and listed() == "a0 a1 a2 a3 b0 b1 b2"
    assert {row["id"] for row in rows()} == {"0"} and playable("videos/drawn/more/b.ts.mp4") == 3
    shutil.copy("videos/more/b.ts", "videos/0.ts")
    again = track(line.replace("videos", f"{Path.cwd()}/videos", 1))
    assert again.exit_code == 0 and "skipping 2 of 3" in again.stderr
    assert listed() == "a0 a1 a2 a3 b0 b1 b2 00 01 02" and Path("e.csv").read_text().count("source") == 1
    assert sorted(os.listdir()) == ["e.csv", "t.csv", "t.csv.done", "videos"]


def test_several_files_to_standard_output_are_each_tracked_once():
    lines = track("videos/more/b.ts videos videos/a.mp4").stdout.splitlines()
    assert [Path(json.loads(line)["source"]).stem for line in lines] == [*"bbb", *"aaaa"]


def test_a_bad_video_is_named_each_time_and_the_rest_are_done(heads):
    Path("videos/0.mp4").write_text("words")
    content = encode(Path("videos/cut.mkv"), heads, keyframes=1).read_bytes()
    Path("videos/cut.mkv").write_bytes(content[: len(content) // 2])
    first, before = track("videos --out t.csv"), listed()
    for result in (first, track("videos --out t.csv")):
        assert result.exit_code == 1 and "0.mp4 is not a video" in result.stderr
        assert "cut.mkv stops at" in result.stderr and "2 of 4 videos could not" in result.stderr
    assert listed() == before and "a3 cut0" in before and before.endswith("b2")


@pytest.mark.parametrize("change", ["options", "table", "journal", "no journal"])
def test_rows_that_do_not_belong_together_are_never_mixed(change):
    track("videos --out t.csv")
    if change == "no journal":
        os.remove("t.csv.done")
    elif change != "options":
        with open("t.csv" if change == "table" else "t.csv.done", "a") as file:
            file.write("mine\n")
    before, line = Path("t.csv").read_text(), "videos --out t.csv" + " --no-smooth" * (change == "options")
    result = track(line)
    assert result.exit_code == 1 and "--overwrite" in result.stderr and Path("t.csv").read_text() == before
    assert track(f"{line} --overwrite").exit_code == 0 and listed().count("b0") == 1


def test_a_replaced_video_is_named_and_keeps_its_rows_and_the_job_goes_on(heads):
    track("videos --out t.csv")
    encode(Path("videos/a.mp4"), heads[::-1])
    shutil.copy("videos/more/b.ts", "videos/c.ts")
    result = track("videos --out t.csv")
    assert result.exit_code == 1 and "a.mp4 is not the video that its rows are from" in result.stderr
    assert listed() == "a0 a1 a2 a3 b0 b1 b2 c0 c1 c2"


@pytest.mark.parametrize("stopped", [False, True])
def test_a_video_that_was_still_being_written_is_done_again(heads, monkeypatch, stopped):
    monkeypatch.setattr(Events, "finish", lambda _: [Event("yawn", 0, 0, 1)])
    line, growing = "videos --out t.csv --events e.csv --draw drawn", Path("videos/g.mkv")
    content = encode(growing, heads[:6], keyframes=1).read_bytes()
    growing.write_bytes(content[: len(content) // 2])
    assert track(line).exit_code == 1 and "a3 g0" in listed() and "g5" not in listed()
    growing.write_bytes(content)
    if stopped:
        with monkeypatch.context() as patch:
            patch.setattr(VideoReader, "bgr", lambda _: signal.raise_signal(signal.SIGINT) or heads[0].copy())
            assert track(line).exit_code == 130
    for _ in range(2):
        assert track(line).exit_code == 0 and listed() == "a0 a1 a2 a3 b0 b1 b2 g0 g1 g2 g3 g4 g5"
    assert [Path(row["source"]).stem for row in rows("e.csv")] == [*"abg"] and playable("drawn/g.mkv") == 6


def test_damage_before_the_stop_is_named(heads):
    content = bytearray(encode(Path("long.mkv"), heads * 3, keyframes=1).read_bytes())
    content[len(content) // 2 : len(content) * 2 // 3] = bytes(len(content) * 2 // 3 - len(content) // 2)
    Path("long.mkv").write_bytes(content)
    assert track("long.mkv --stop 0.48").exit_code == 0
    result = track("long.mkv --stop 1.1")
    assert result.exit_code == 1 and "long.mkv is damaged" in result.stderr and result.stdout


def test_a_stopped_job_goes_on_with_the_video_that_it_was_in(monkeypatch):
    line, update, calls = "videos --out t.csv --draw drawn", Tracker.update, iter(range(99))

    def interrupted(*given):
        if next(calls) == 5:
            signal.raise_signal(signal.SIGINT)
        return update(*given)

    monkeypatch.setattr(Tracker, "update", interrupted)
    assert track(line).exit_code == 130 and listed("t.unfinished.csv") == "a0 a1 a2 a3 b0 b1"
    with open("t.csv.done", "a") as journal:
        journal.write('{"name": "torn by a power c')
    assert track(line).exit_code == 0 and listed() == "a0 a1 a2 a3 b0 b1 b2" and next(calls) == 9
    assert track(line).exit_code == 0 and next(calls) == 10


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("videos 0", "camera 0 is not a file"),
        ("videos --draw a.mp4", "into a folder"),
        ("videos --draw videos --overwrite", "is an input"),
        ("videos --events e.json", "name it .csv"),
        ("videos --events t.csv --out t.csv", "both name"),
        ("videos/a.mp4 --start 2 --stop 1", "after --start"),
        ("videos/a.mp4 --start nan", "is not a time"),
        ("videos/a.mp4 --start 1:00 --out t.csv", "before the start at 60 s"),
    ],
)
def test_a_bad_request_is_named_and_writes_nothing(line, message):
    result = track(line)
    assert result.exit_code and message in result.stderr and os.listdir() == ["videos"]


def test_a_part_keeps_the_numbers_and_times_of_the_whole(heads):
    encode(Path("long.mp4"), heads, keyframes=2)
    assert track("long.mp4 --start 0.2 --stop 0:00:00.32 --out t.csv").exit_code == 0
    assert [(row["frame"], row["time"]) for row in rows()] == [
        ("5", "0.2000"),
        ("6", "0.2400"),
        ("7", "0.2800"),
    ]


def test_values_on_request_are_the_same_in_both_forms():
    track("videos/a.mp4 --with position --with scores --out t.csv")
    (face,) = json.loads(track("videos/a.mp4 --with position --max-frames 1").stdout)["faces"]
    row = rows()[0]
    assert 100 < float(row["head_z"]) == face["head_z"] < 1000
    assert float(row["score67"]) == pytest.approx(face["scores"][67], abs=0.006)


def test_events_are_written_with_their_source_also_those_under_way_at_the_end(monkeypatch):
    monkeypatch.setattr(Events, "update", lambda _, faces, at: [Event("blink", 0, 0, at)] * (at == 0.08))
    monkeypatch.setattr(Events, "finish", lambda _: [Event("yawn", 1, 0.04, 0.12)])
    assert track("videos/a.mp4 --events e.csv").exit_code == 0
    assert Path("e.csv").read_text().splitlines() == [
        "source,id,kind,start,end",
        "videos/a.mp4,0,blink,0.0000,0.0800",
        "videos/a.mp4,1,yawn,0.0400,0.1200",
    ]


def test_the_tracker_gets_planes_and_drawing_changes_no_row(monkeypatch):
    update, given = Tracker.update, set()
    monkeypatch.setattr(Tracker, "update", lambda *call: given.add(type(call[1])) or update(*call))
    assert track("videos/a.mp4").stdout == track("videos/a.mp4 --draw a.mp4").stdout and given == {YuvFrame}


def test_each_row_has_its_frames_size(portrait):
    wide = encode(Path("wide.ts"), [portrait[:200]] * 2).read_bytes()
    Path("joined.ts").write_bytes(Path("videos/more/b.ts").read_bytes() + wide)
    assert track("joined.ts --out t.csv").exit_code == 0
    assert [(row["width"], row["height"]) for row in rows()] == [("224", "224")] * 3 + [("512", "200")] * 2


def start(line, before="", **streams):
    code = f"import resource\nfrom sanlite.cli.main import main\n{before}\nmain()"
    command = [sys.executable, "-c", code, "track", *line.split(), *MODEL]
    return subprocess.Popen(command, env={**os.environ, "PYTHONPATH": str(ROOT)}, **streams)


@posix
@pytest.mark.slow
@pytest.mark.parametrize(("limit", "whole"), [(20_000, False), (100_000, True)], ids=["rows", "drawing"])
def test_a_full_disk_keeps_the_finished_rows(heads, limit, whole):
    encode(Path("long.mp4"), heads * 4)
    full = f"resource.setrlimit(resource.RLIMIT_FSIZE, ({limit}, {limit}))"
    with start("long.mp4 --out t.csv --draw d.avi", full, stderr=subprocess.PIPE) as process:
        message = process.communicate()[1].decode()
    assert process.returncode == 1 and "Traceback" not in message and playable("d.partial.avi")
    assert f"Error: cannot write {'d.avi' if whole else 't.csv'}" in message
    assert all(row["height"] == "224" for row in rows()) and (
        len(rows()) == 40 if whole else len(rows()) > 10
    )


@posix
@pytest.mark.slow
def test_after_a_kill_the_rows_and_the_video_can_be_found_and_a_rerun_leaves_them(heads):
    content, partial = encode(Path("long.mkv"), heads * 9).read_bytes(), Path("t.partial.csv")
    with start("- --out t.csv --draw d.mp4", stdin=subprocess.PIPE) as process:
        process.stdin.write(content)
        process.stdin.flush()
        while not (partial.exists() and partial.read_text().count("\n") > 70):
            assert process.poll() is None
            time.sleep(0.1)
        process.kill()
    assert track("videos/a.mp4 --out t.csv --draw d.mp4 --overwrite").exit_code == 0
    assert len(rows()) == playable("d.mp4") == 4 and not list(Path().glob(".*"))
    assert len(rows(partial)) >= 70 and playable("d.partial.mp4") >= 25


def test_rows_are_forced_to_the_disk_while_the_source_is_silent(monkeypatch):
    path, sizes = durable.new_partial(Path("t.csv")), []
    monkeypatch.setattr(durable, "_SYNC_EVERY", 0.01)
    monkeypatch.setattr(os, "fsync", lambda descriptor: sizes.append(os.fstat(descriptor).st_size))
    with durable.synced(path):
        path.write_text("row\n")
        for _ in range(3000):
            if 4 in sizes:
                break
            time.sleep(0.01)
        assert 4 in sizes
        path.write_text("row\nrow\n")
    assert sizes[-1] == 8
