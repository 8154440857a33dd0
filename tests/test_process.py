"""A Detector among threads and processes: sharing, pickling, forks, memory and start-up."""

import multiprocessing
import os
import pickle
import shutil
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from sanlite import Detector

ROOT = Path(__file__).resolve().parents[1]
PRELUDE = """
import os, sys
import numpy as np
from sanlite import Detector
from sanlite.image import read_image

photo = read_image(sys.argv[1])

def megabytes(field="VmRSS"):
    return next(int(line.split()[1]) for line in open("/proc/self/status") if line.startswith(field)) / 1024
"""
linux = pytest.mark.skipif(sys.platform != "linux", reason="needs fork and /proc")


@pytest.fixture
def run(portrait_path, tmp_path):
    """Run a script, whose asserts are the test, in a new interpreter. It must end, and print nothing."""

    def run_script(script, **environment):
        command = [sys.executable, "-B", "-c", PRELUDE + textwrap.dedent(script), portrait_path]
        environment = {**os.environ, "PYTHONPATH": str(ROOT), **environment}
        del environment["ORT_DISABLE_TELEMETRY"]  # set here by our own import; a user's shell lacks it
        done = subprocess.run(
            command, env=environment, cwd=tmp_path, capture_output=True, text=True, timeout=240
        )
        assert (done.returncode, done.stdout, done.stderr) == (0, "", "")

    return run_script


@pytest.fixture(scope="module")
def frames(portrait):
    return [portrait[i : 400 + 5 * i, 2 * i :] for i in range(16)]


def assert_serial(results, detector, frames):
    for faces, frame in zip(results, frames, strict=True):
        assert len(faces) == 1
        np.testing.assert_array_equal(faces.points, detector.predict(frame).points)


def test_eight_threads_give_the_serial_results(frames):
    detector = Detector("san-tiny", device="cpu", threads=2)
    with ThreadPoolExecutor(8) as pool:
        assert_serial(list(pool.map(detector.predict, frames * 4)), detector, frames * 4)


@pytest.mark.slow
def test_a_spawned_pool_gives_the_serial_results(tiny, frames):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert_serial(pool.map_async(tiny.predict, frames).get(120), tiny, frames)


def test_a_pickle_keeps_the_settings_and_finds_its_folder(tiny, portrait, tmp_path, monkeypatch):
    shutil.copytree(tiny.bundle.folder, tmp_path / "mine")
    monkeypatch.chdir(tmp_path)
    pickled = pickle.dumps(Detector("mine", device="cpu", precision="fp32", max_faces=1, any_rotation=True))
    monkeypatch.chdir(ROOT)
    copy = pickle.loads(pickled)
    assert len(pickled) < 1000 and copy.backend.precision == "fp32"
    assert len(copy.predict(np.hstack([portrait, portrait])[::-1])) == 1


@pytest.mark.slow
@linux
def test_a_forked_child_predicts_closes_and_exits(run):
    run("""
        import signal, warnings
        warnings.simplefilter("ignore", DeprecationWarning)  # of fork itself, from Python 3.12
        detector = Detector("san-tiny", device="cpu", threads=2)
        expected = detector.predict(photo).points
        for work in ("predict", "close", "nothing"):
            if os.fork() == 0:
                signal.alarm(60)
                if work == "predict":
                    assert abs(detector.predict(photo).points - expected).max() < 0.5
                if work != "nothing":
                    detector.close()
                sys.exit(0)
            assert os.wait()[1] == 0, work
        assert (detector.predict(photo).points == expected).all()
    """)


@linux
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_predicts_with_torch(portrait):
    """OpenMP's threads do not survive a fork, and a child that waits for them hangs."""

    def work():
        assert abs(detector.predict(portrait).points - expected).max() < 0.5
        detector.close()

    with Detector("san-tiny", "torch", "cpu", threads=2) as detector:
        expected = detector.predict(portrait).points
        child = multiprocessing.get_context("fork").Process(target=work, daemon=True)
        child.start()
        child.join(60)
    assert child.exitcode == 0


@pytest.mark.slow
@linux
def test_memory_is_flat(run):
    # A leak of one result a call, or of one session a Detector, is several times these limits.
    run("""
        detector = Detector("san-tiny", device="cpu", threads=1, min_face=64)
        points = detector.predict(photo[:260, 130:390]).points[0]
        tight = [[*points.min(0), *points.max(0)]]  # which takes one pass
        def predict(count):
            for i in range(count):
                boxes = tight if i % 23 else None
                assert len(detector.predict(photo[: 200 + i % 60, 130 : 320 + i % 70], boxes)) == 1
            return megabytes()
        before = predict(420)
        assert predict(10_000) - before < 4

        def reopen(count):
            for i in range(count):
                with Detector("san-tiny", device="cpu", threads=1 if i % 10 else 2, min_face=64) as other:
                    other.predict(photo)
                closed.append(other)
            return megabytes()
        closed = []
        before = reopen(10)
        assert reopen(200) - before < 30
    """)


@pytest.mark.slow
@linux
def test_a_first_result_needs_no_framework_network_or_home(run, tmp_path):
    home = tmp_path / "home"
    home.mkdir(0o555)
    script = """
        def refuse(event, arguments):
            assert not event.startswith("socket.") and event != "os.mkdir", event
        sys.addaudithook(refuse)
        assert Detector(device="cpu").predict(sys.argv[1]).points.shape == (1, 68, 2)
        assert megabytes("VmHWM") < 200
        heavy = "av torch onnx tensorrt tensorrt_rtx cuda pycuda click matplotlib scipy"
        assert not set(heavy.split()) & set(sys.modules)
    """
    run(script, HOME=str(home), XDG_CACHE_HOME=str(home / ".cache"))
    assert list(tmp_path.rglob("*")) == [home]  # root may write anywhere, so look
