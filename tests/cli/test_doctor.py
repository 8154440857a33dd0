import json
import os
import sys

import numpy as np
import pytest
from click.testing import CliRunner

from sanlite.backends import native
from sanlite.cli import doctor as cli
from sanlite.cli.main import main
from sanlite.evaluation import doctor
from tests.conftest import has_gpu


def states(output):
    """The state and detail that the report gives for each backend."""
    return {line[:20].strip(): line[20:].split(maxsplit=1) for line in output.split("\n\n")[1].splitlines()}


@pytest.fixture
def in_this_process(monkeypatch):
    monkeypatch.setattr(cli, "attempt_apart", lambda *arguments, run=doctor.attempt: run(*arguments))


@pytest.mark.skipif(has_gpu(), reason="shows what happens without a GPU")
@pytest.mark.slow
def test_without_a_gpu_each_gpu_backend_has_its_cure_on_screen_and_in_the_report(
    in_this_process, tmp_path, monkeypatch
):
    monkeypatch.setattr(cli, "TIMED_SECONDS", 0.01)
    monkeypatch.setenv("HOME", sys.prefix)
    monkeypatch.setattr("sanlite.install.driver_cuda", lambda: (13, 0))  # so that a cure names this Python
    path = tmp_path / "report.json"
    result = CliRunner().invoke(main, ["doctor", "--report", str(path)])
    assert result.exit_code == 0 and f"numpy {np.__version__}" in result.output
    report = states(result.stdout)
    assert report["auto"][0] == report["onnxruntime, cpu"][0] == report["video"][0] == "ok"
    assert " on cpu in int8" in report["auto"][1]
    for backend in ("tensorrt", "torch", "onnxruntime"):
        state, detail = report[f"{backend}, cuda"]
        assert state == "unavailable" and ("pip " in detail or "nvidia-smi" in detail)

    written = json.loads(path.read_text(), parse_constant=pytest.fail)
    backends = written["backends"]
    assert {name: entry["state"] for name, entry in backends.items()} == {k: v[0] for k, v in report.items()}
    assert written["versions"]["numpy"] == np.__version__ and written["hardware"]["driver_cuda"] == "13.0"
    for entry in (backends["onnxruntime, cpu"], backends["torch, cpu"], backends["auto"]):
        assert 0 <= entry["parity_percent"] < 1.5 and entry["latency"]["median_ms"] > 0
    if backends["native, cpu"]["state"] == "ok":
        assert backends["native, cpu"]["instruction_set"] == native.instruction_set()
    assert sys.prefix in result.stdout and sys.prefix not in path.read_text()
    again = CliRunner().invoke(main, ["doctor", "--report", str(path)])
    assert again.exit_code == 1 and "--overwrite" in again.output


def test_a_backend_with_wrong_points_fails(monkeypatch, tiny, portrait):
    points = tiny.predict(portrait).points

    def stand_in(model=None, image=None, backend=None, *settings, run=None):
        return doctor.Outcome("ok", str(backend), points + (3 if backend == "tensorrt" else 0))

    monkeypatch.setattr(cli, "attempt_apart", stand_in)
    result = CliRunner().invoke(main, ["doctor"])
    failed = [name for name, (state, _) in states(result.stdout).items() if state != "ok"]
    assert result.exit_code == 1 and failed == ["tensorrt, cuda"]


def test_video_that_loses_a_frame_fails_and_a_missing_pyav_has_its_cure(monkeypatch):
    reader = doctor.VideoReader
    monkeypatch.setattr(doctor, "VideoReader", lambda path: list(reader(path))[1:])
    assert doctor.attempt_video().state == "FAILED"
    monkeypatch.setitem(sys.modules, "av", None)
    state, detail, *_ = doctor.attempt_video()
    assert state == "unavailable" and 'pip install "av>=' in detail


class Crash:
    def __reduce__(self):
        return os._exit, (11,)


@pytest.mark.slow
def test_attempts_run_apart_and_a_crash_is_a_finding(portrait_path, tmp_path):
    assert doctor.attempt_apart("san-tiny", portrait_path, *doctor.REFERENCE).points.shape == (1, 68, 2)
    assert "crashed" in doctor.attempt_apart(Crash(), portrait_path, *doctor.REFERENCE).detail
    failed = doctor.attempt_apart("san-tiny", tmp_path / "gone.jpg", *doctor.REFERENCE)
    assert failed.state == "FAILED" and "gone.jpg" in failed.detail


def test_packages_that_overwrite_each_other_are_named(monkeypatch):
    monkeypatch.setattr("sanlite.install.driver_cuda", lambda: (13, 0))
    assert not list(doctor.clashes({"onnxruntime-gpu": "1", "opencv-python": "4"}))
    names = ["onnxruntime", "onnxruntime-gpu", "opencv-python", "opencv-python-headless"]
    runtime, opencv = doctor.clashes(dict.fromkeys(names, "1"))
    assert "pip uninstall -y onnxruntime onnxruntime-gpu" in runtime
    assert "pip uninstall -y opencv-python opencv-python-headless" in opencv
