"""Batching, errors and closing, against the stand-in engine and GPU."""

import gc

import numpy as np
import pytest

from sanlite import Detector
from sanlite.backends.base import View
from sanlite.backends.tensorrt.specs import LARGEST_VIEW
from sanlite.errors import BackendError
from sanlite.evaluation.doctor import PORTRAIT_BOX
from sanlite.evaluation.metrics import nme
from sanlite.pipeline.constants import CONSTANTS
from tests.backends.tensorrt import standin_tensorrt as api

pytestmark = pytest.mark.slow


def opened(folder, precision="fp32"):
    return Detector("san-tiny", "tensorrt", precision=precision, cache_dir=folder)


def assert_all_freed(world):
    gc.collect()
    assert not world.live
    assert all(device.released and not device.memory and not device.live_graphs for device in world.devices)


@pytest.fixture(scope="module")
def wanted(portrait):
    with Detector("san-tiny", device="cpu", precision="fp32", threads=1) as reference:
        found = reference.predict(portrait)
        boxes = PORTRAIT_BOX + np.random.default_rng(0).uniform(-3, 3, (9, 4))
        return found, boxes, reference.predict(portrait, boxes)


@pytest.mark.parametrize(("rtx", "graphs", "precision"), [(False, False, "fp32"), (True, True, "fp16")])
def test_changing_face_counts_give_the_cpus_points(
    standin, tmp_path, portrait, wanted, rtx, graphs, precision
):
    world, (found, boxes, given) = standin(rtx, graphs=graphs), wanted
    with opened(tmp_path, precision) as detector:
        assert nme(detector.predict(portrait).points, found.points)[0] < 1.5
        for count in (1, 9, 2, 1):
            faces = detector.predict(portrait, boxes[:count])
            assert nme(faces.points, given.points[:count]).max() < 0.4
        contexts = [c for c in world.live if isinstance(c, api.IExecutionContext) and c._input == "crops"]
        assert sorted((c._shape[0], c._profile) for c in contexts) == [(1, 1), (4, 1), (16, 0)]
        assert len({context._scratch for context in contexts}) == 1
        del contexts
    assert_all_freed(world)


def test_rtx_is_set_up_for_capture_and_keeps_its_kernels(standin, tmp_path, portrait):
    world = standin(rtx=True)

    def compiled_by_a_run():
        before = world.compiled
        with opened(tmp_path) as detector:
            detector.predict(portrait)
            for context in (c for c in world.live if isinstance(c, api.IExecutionContext)):
                assert context._options.dynamic_shapes_kernel_specialization_strategy.name == "EAGER"
        return world.compiled - before

    assert compiled_by_a_run() >= 2
    assert compiled_by_a_run() == 0
    for path in tmp_path.glob("*.kernels"):
        path.write_bytes(path.read_bytes()[:3])
    assert compiled_by_a_run() >= 2
    assert compiled_by_a_run() == 0
    for config in world.builds:
        assert config._flags == {api.BuilderFlag.REQUIRE_USER_ALLOCATION}
        assert config._target == api.ComputeCapability.CURRENT


@pytest.mark.parametrize(
    "call",
    [
        "Builder",
        "create_network",
        "create_builder_config",
        "add_optimization_profile",
        "set_compute_capability",
        "build_serialized_network",
        "Runtime",
        "deserialize_cuda_engine",
        "create_runtime_config",
        "create_runtime_cache",
        "set_runtime_cache",
    ],
)
def test_a_failed_start_gives_the_cause_and_leaves_nothing(standin, tmp_path, call):
    world = standin(rtx=True)
    world.failing.add(call)
    with pytest.raises(BackendError, match=f"TensorRT-RTX .* cannot .*{call}: told to fail"):
        opened(tmp_path)
    assert_all_freed(world)
    assert not list(tmp_path.glob("*.engine"))


@pytest.mark.parametrize("call", ["build_serialized_network", "deserialize_cuda_engine"])
def test_a_gpu_that_rtx_refuses_is_named_with_the_cure(standin, tmp_path, call):
    standin(rtx=True, gpu="NVIDIA H100").failing.add(call)
    with pytest.raises(BackendError, match=r"NVIDIA H100.*use standard TensorRT"):
        opened(tmp_path)


def test_another_fault_on_a_supported_gpu_is_not_blamed_on_the_gpu(standin, tmp_path, monkeypatch):
    standin(rtx=True).failing.add("build_serialized_network")
    monkeypatch.setattr("sanlite.backends.tensorrt.library.Library.supports", lambda *arguments: True)
    with pytest.raises(BackendError, match=r"told to fail$"):
        opened(tmp_path)


def test_a_failed_call_gives_the_cause_and_the_next_one_works(standin, tmp_path, portrait, wanted):
    world, (_, boxes, given) = standin(), wanted
    calls = ["create_execution_context", "set_optimization_profile_async", "set_input_shape"]
    calls += ["set_tensor_address", "set_tensor_address face_logit", "execute_async_v3"]
    with opened(tmp_path) as detector:
        held = set(world.devices[-1].memory)
        for index, call in enumerate(calls):
            world.failing = {call}
            with pytest.raises(BackendError, match=f"cannot .*: {call}: told to fail$"):
                detector.predict(portrait, boxes[:1])
            if index == 0:  # the frame's buffers stay
                held = set(world.devices[-1].memory)
            assert set(world.devices[-1].memory) == held
        world.failing = set()
        assert nme(detector.predict(portrait, boxes[:1]).points, given.points[:1]) < 0.4
    assert_all_freed(world)


def test_an_engine_that_cannot_be_captured_still_runs_and_says_so(
    standin, tmp_path, portrait, wanted, caplog
):
    world, (_, boxes, given) = standin(), wanted
    world.failing.add("capture")
    with opened(tmp_path) as detector:
        for count in (1, 3, 1):
            assert nme(detector.predict(portrait, boxes[:count]).points, given.points[:count]).max() < 0.4
        assert not world.devices[-1].live_graphs
    assert caplog.text.count("without a CUDA graph") == 2  # once for each engine
    assert "capture: told to fail" in caplog.text
    assert_all_freed(world)


def test_the_finders_engine_takes_every_tile_and_refuses_more(standin, tmp_path, portrait):
    standin()
    assert CONSTANTS.tile <= LARGEST_VIEW
    view = View(np.eye(2, 3, dtype=np.float32), 32, 32, LARGEST_VIEW + 32, 32)
    with opened(tmp_path) as detector, pytest.raises(BackendError, match=r"takes frames from .* not \(1, 32"):
        detector.backend.find(portrait, view)


def test_an_old_tensorrt_is_refused(standin):
    with pytest.raises(BackendError, match=r"TensorRT 8\.6\.2 is too old"):
        standin(version="8.6.2")
