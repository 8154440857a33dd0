import json
import mmap
import sys
import time
from pathlib import Path

import cv2
import numpy as np
import pytest
from click.testing import CliRunner

from sanlite.cli.main import main
from sanlite.evaluation import latency as bench
from tests.tracking.clips import encode, noise


def run(*arguments):
    quick = ["--model", "san-tiny", "--device", "cpu", "--threads", "1", "--seconds", "0"]
    return CliRunner().invoke(main, ["bench", *quick, *map(str, arguments)])


@pytest.mark.slow
def test_a_row_for_each_combination_with_hardware_and_versions(tmp_path):
    out = tmp_path / "bench.json"
    result = run("--precision", "int8", "--precision", "fp32", "--batch", 1, "--batch", 3, "--out", out)
    assert result.exit_code == 0 and len(result.stdout.splitlines()) == 6
    record = json.loads(out.read_text())
    assert record["hardware"]["cpu"] and record["versions"]["numpy"] == np.__version__
    rows = [(row["precision"], row["batch"], row["faces"]) for row in record["rows"]]
    assert rows == [("int8", 1, 1), ("int8", 3, 3), ("fp32", 1, 1), ("fp32", 3, 3)]
    for row in record["rows"]:
        assert 0 < row["median_ms"] <= row["p99_ms"]
        assert list(row["stages_ms"]) == ["resize", "finder", "crop", "landmarks", "other"]


def test_given_boxes_skip_the_finder_and_json_can_be_printed():
    (row,) = json.loads(run("--given-boxes", "--out", "-").stdout)["rows"]
    assert list(row["stages_ms"]) == ["crop", "landmarks", "other"]


def test_a_backend_that_cannot_run_is_named_and_the_rest_are_timed():
    result = run("--backend", "tensorrt", "--backend", "onnxruntime")
    assert result.exit_code == 1
    assert "backend tensorrt" in result.output and "| onnxruntime |" in result.stdout


def test_no_face_and_outputs_that_exist_are_refused(tmp_path):
    blank, out = tmp_path / "blank.png", tmp_path / "bench.json"
    cv2.imwrite(str(blank), np.zeros((64, 64, 3), np.uint8))
    out.write_text("mine")
    assert "no face found" in run(blank).output
    assert "is an input" in run(blank, "--out", blank, "--overwrite").output
    assert run("--out", out).exit_code == 1 and out.read_text() == "mine"
    assert run("--out", out, "--overwrite").exit_code == 0 and json.loads(out.read_text())["rows"]


def test_a_video_is_tracked_with_the_detectors_options(tmp_path, portrait):
    clip = encode(tmp_path / "two.mp4", [np.hstack([portrait[:240, 100:340]] * 2)] * 3)
    for options, faces in (([], 2), (["--max-faces", 1], 1)):
        record = json.loads(run(clip, "--out", "-", *options).stdout)
        (row,) = record["rows"]
        assert record["video"] == {"name": "two.mp4", "width": 480, "height": 240}
        assert row["faces_per_frame"] == faces and row["frames"] > 3  # so it was played again
        assert 0 < row["overall_frames_per_second"] < row["tracking_frames_per_second"]
    assert record["max_faces"] == 1 and "peak MB" in run(clip).stdout
    assert "are for images" in run(clip, "--batch", 4).stderr
    assert "is an input" in run(clip.as_uri(), "--out", clip, "--overwrite").stderr


def test_a_video_without_a_face_says_so_and_a_broken_image_is_not_taken_for_one(tmp_path):
    result = run(encode(tmp_path / "a.mkv", noise(3)))
    assert result.exit_code == 0 and "No face was seen" in result.stderr
    (tmp_path / "a.jpg").write_text("words")
    assert "not an image" in run(tmp_path / "a.jpg").stderr


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_the_peak_counts_memory_that_was_freed_again(monkeypatch):
    held = []

    def hold(*_):
        # Mapped, since the allocator may serve an array from memory that earlier tests left resident.
        with mmap.mmap(-1, 300 << 20) as block:
            np.frombuffer(block, np.uint8).fill(1)
            held.append(int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE / 2**20)
        return [1.0]

    monkeypatch.setattr(bench, "_timed_calls", hold)
    assert json.loads(run("--out", "-").stdout)["rows"][0]["peak_mb"] > max(held) - 50


@pytest.mark.parametrize(
    ("apart", "wanted"),
    [
        (True, {"resize": 1, "finder": 2, "crop": 8, "landmarks": 16, "other": 32}),
        (False, {"finder": 3, "landmarks": 24, "other": 32}),
    ],
)
def test_each_millisecond_goes_to_one_stage(monkeypatch, apart, wanted):
    now = [0.0]

    def spend(ms):
        now[0] += ms / 1e3

    class Fused:
        def find(self):
            spend(1)
            self.run_finder() if apart else spend(2)

        def peaks(self):
            self.find()

        def locate(self, faces):
            if faces > 1:  # as a crowd is split into batches
                return [self.locate(1) for _ in range(faces)]
            spend(4)
            self.run_landmarks() if apart else spend(8)

    class Apart(Fused):
        def run_finder(self):
            spend(2)

        def run_landmarks(self):
            spend(8)

    backend = Apart() if apart else Fused()
    monkeypatch.setattr(time, "perf_counter", lambda: now[0])
    stages = bench.stages(backend, lambda: (backend.peaks(), backend.locate(2), spend(32)), 0)
    assert stages == pytest.approx(wanted) and not vars(backend)


def test_models_and_threads_get_rows_that_name_them():
    arguments = "--model", "san", "--threads", 2
    record = json.loads(run(*arguments, "--out", "-").stdout)
    timed = [(row["model"], row["threads"]) for row in record["rows"]]
    assert timed == [("san-tiny", 1), ("san-tiny", 2), ("san", 1), ("san", 2)] and "model" not in record
    header, _, *rows = (
        [cell.strip() for cell in line.split("|")] for line in run(*arguments).stdout.splitlines()
    )
    assert [(row[header.index("model")], int(row[header.index("threads")])) for row in rows] == timed
