"""When an engine is built and when it is reused, against the stand-in engine and GPU."""

import json
import multiprocessing
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from sanlite import Detector
from sanlite.backends.tensorrt import cache, has_engines
from sanlite.errors import BackendError
from sanlite.files import take_turn
from sanlite.model.bundle import open_bundle, write_meta


@pytest.fixture(autouse=True)
def unchecked(monkeypatch):
    """These tests build dozens of engines, and test_selfcheck.py covers checking them."""
    monkeypatch.setattr("sanlite.backends.tensorrt.selfcheck.check_backend", lambda *_: {"passed": True})


def builds(world, folder, model="san-tiny", precision="fp32"):
    """How many engines opening a Detector builds."""
    before = len(world.builds)
    Detector(model, "tensorrt", precision=precision, cache_dir=folder).close()
    return len(world.builds) - before


def is_ready(folder, precision="fp32"):
    return has_engines(open_bundle("san-tiny"), open_bundle("finder"), 0, precision, folder)


def test_engines_are_built_once_with_a_message(standin, tmp_path, caplog):
    world = standin()
    assert not is_ready(tmp_path) and not world.devices
    assert builds(world, tmp_path) == 2
    assert "Building the fp32 engine of san-tiny with TensorRT 10.3.0 for stand-in (SM 8.7)" in caplog.text
    caplog.clear()
    assert is_ready(tmp_path) and not is_ready(tmp_path, "fp16")
    assert builds(world, tmp_path) == 0 and not caplog.text


def test_the_key_holds_model_precision_version_and_gpu(standin, tmp_path):
    world, folder = standin(), tmp_path / "cache"
    builds(world, folder)
    other = shutil.copytree(open_bundle("san-tiny").folder, tmp_path / "other")
    assert builds(world, folder, other) == 0
    write_meta(other, {**open_bundle(other).meta, "name": "retrained"})
    assert builds(world, folder, other) == 1
    assert builds(world, folder, precision="fp16") == 2
    for change in ({"version": "10.13.3"}, {"gpu": "another"}, {"rtx": True}):
        standin(**change)
        assert not is_ready(folder)
        assert builds(world, folder) == 2
    standin()
    assert builds(world, folder) == 0


def refused_by_tensorrt(path):
    cache.write_engine(path, b"another GPU", cache.read_record(path))


@pytest.mark.parametrize(
    ("harm", "cause"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:-100]), "is cut off or damaged"),
        (lambda path: path.write_bytes(b""), "is cut off or damaged"),
        (lambda path: path.with_suffix(".json").unlink(), "json is missing or damaged"),
        (lambda path: path.with_suffix(".json").write_text('{"model'), "json is missing or damaged"),
        (lambda path: path.with_suffix(".json").write_text("[1]"), "json is missing or damaged"),
        (refused_by_tensorrt, "incompatible device"),
    ],
)
def test_a_stale_or_cut_off_engine_is_rebuilt(standin, tmp_path, caplog, harm, cause):
    world = standin()
    builds(world, tmp_path)
    (path,) = tmp_path.glob(f"{open_bundle('finder').digest[:16]}*.engine")
    harm(path)
    assert not is_ready(tmp_path)
    assert builds(world, tmp_path) == 1
    assert cause in caplog.text
    assert is_ready(tmp_path)


def test_auto_never_builds_but_takes_what_is_built(standin, tmp_path, monkeypatch):
    def refuse(*arguments):
        raise BackendError("not in this test")

    world = standin()
    monkeypatch.setattr("sanlite.backends.select.find_spec", lambda name: None)  # so not torch
    monkeypatch.setattr("sanlite.backends.onnxruntime.cuda.OnnxCudaBackend", refuse)
    with Detector("san-tiny", cache_dir=tmp_path) as detector:
        assert detector.backend.device == "cpu" and not world.builds
    builds(world, tmp_path, precision="auto")
    with Detector("san-tiny", cache_dir=tmp_path) as detector:
        assert "backend='tensorrt', device='cuda:0', precision='fp16'" in repr(detector)
    assert len(world.builds) == 2


def test_a_cache_that_cannot_be_written_still_predicts(standin, tmp_path, portrait, caplog):
    standin(rtx=True)
    (tmp_path / "file").touch()
    with Detector(
        "san-tiny", "tensorrt", precision="fp32", cache_dir=tmp_path / "file" / "cache"
    ) as detector:
        assert len(detector.predict(portrait)) == 1
    assert "Cannot keep the engine" in caplog.text


def test_the_default_cache_follows_xdg(standin, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    builds(standin(), None)
    assert len(list((tmp_path / "sanlite").glob("*.engine"))) == 2


def test_an_interrupted_write_never_pairs_a_plan_with_the_wrong_record(tmp_path, monkeypatch):
    path = tmp_path / "a.engine"
    cache.write_engine(path, b"old", {"model": "old"})
    monkeypatch.setattr(json, "dumps", lambda *_, **__: sys.exit())
    with pytest.raises(SystemExit):
        cache.write_engine(path, b"new", {"model": "new"})
    for model in ("old", "new"):
        with pytest.raises(cache.StaleEngineError):
            cache.read_engine(path, {"model": model})
    assert {file.name for file in tmp_path.iterdir()} == {"a.engine", "a.json"}


@pytest.mark.skipif(sys.platform == "win32", reason="there is no lock on Windows")
def test_a_second_process_waits_for_the_first_and_builds_nothing(standin, tmp_path):
    world = standin()
    builds(world, tmp_path)
    (path,) = tmp_path.glob(f"{open_bundle('finder').digest[:16]}*.engine")
    hidden = path.rename(tmp_path / "hidden")
    context = multiprocessing.get_context("fork")
    locked = context.Event()

    def builder():
        with take_turn(path):
            locked.set()
            context.Event().wait(60)

    process = context.Process(target=builder, daemon=True)
    process.start()
    assert locked.wait(30)
    with ThreadPoolExecutor(1) as pool:
        second = pool.submit(builds, world, tmp_path)
        waited = not wait([second], timeout=0.7).done
        hidden.rename(path)
        process.kill()  # it dies holding the lock
        assert waited and second.result(timeout=30) == 0
