"""The agents on engines: our own logic against the stand-in for TensorRT, and the real thing on a GPU."""

import numpy as np
import pytest

from sanlite import Detector
from sanlite.agents import tensorrt as agents
from sanlite.backends.cuda.device import DeviceArray
from sanlite.backends.tensorrt import backend
from sanlite.backends.tensorrt.folder import build_folder
from sanlite.errors import BackendError
from sanlite.model.bundle import open_bundle
from tests.backends.cuda.standin import host_view
from tests.backends.tensorrt import standin_tensorrt

BOXES = [[178, 80, 270, 178], [170, 70, 275, 185]]
TYPES = {"tensor(uint8)": np.uint8, "tensor(int32)": np.int32, "tensor(float)": np.float32}


class ContextWithManyInputs(standin_tensorrt.IExecutionContext):
    def set_input_shape(self, name, shape):
        smallest, _, largest = self._engine._profiles[0][name]
        assert all(a <= n <= b for a, n, b in zip(smallest, shape, largest, strict=True))
        kind = TYPES[self._engine._tensors[name].type]
        self._shape, self._zeros = shape, {**vars(self).get("_zeros", {}), name: np.zeros(shape, kind)}
        if len(self._zeros) == len(self._engine._profiles[0]):
            self._examples = self._run(self._zeros)
        return True

    def _view(self, name, like):
        assert self._engine._device.memory[self._addresses[name]].nbytes == like.nbytes
        return host_view(DeviceArray(self._addresses[name], like.shape, like.dtype))

    def _run(self, inputs):
        names = [tensor.name for tensor in self._engine._session.get_outputs()]
        return dict(zip(names, self._engine._session.run(names, inputs), strict=True))

    def _execute(self):
        for name, array in self._run({n: self._view(n, like) for n, like in self._zeros.items()}).items():
            self._view(name, array)[...] = standin_tensorrt.world.spoil(name, array)


def assert_searches_like_the_cpu(detector, portrait):
    with Detector("agents", device="cpu", precision="fp32") as cpu:
        gaps = np.abs(detector.predict(portrait, BOXES).points - cpu.predict(portrait, BOXES).points)
        assert (gaps.max(axis=2) < 0.02).mean() > 0.95
        np.testing.assert_allclose(detector.predict(portrait).boxes, cpu.predict(portrait).boxes, atol=0.1)


@pytest.mark.slow
def test_a_built_folder_runs_on_the_stand_in_and_frees_everything(standin, monkeypatch, portrait, tmp_path):
    world = standin()
    monkeypatch.setattr(standin_tensorrt, "IExecutionContext", ContextWithManyInputs)
    for name in ("open_library", "open_device"):
        monkeypatch.setattr(agents, name, getattr(backend, name))
    monkeypatch.setattr(agents, "MOST_AGENTS", 16)  # so that a step is split
    monkeypatch.setattr(agents, "_KEPT_SHAPES", 2)
    engines = build_folder(
        open_bundle("agents"), open_bundle("finder"), tmp_path / "built", "fp32", "kernel", 0
    )
    assert len(engines) == len(world.builds) == 13
    with Detector(tmp_path / "built", backend="tensorrt", cache_dir=tmp_path / "cache") as detector:
        assert (detector.backend.precision, len(world.builds)) == ("fp32", 13)
        assert_searches_like_the_cpu(detector, portrait)
    (tmp_path / "built" / "check.json").unlink()
    world.spoil = lambda name, array: array if name == "maps" else -array
    with pytest.raises(BackendError, match="failed the self-check: on the included portrait, the points"):
        Detector(tmp_path / "built", backend="tensorrt", cache_dir=tmp_path / "cache")
    assert not any(device.memory for device in world.devices)


@pytest.mark.gpu
def test_real_engines(real_tensorrt, portrait, tmp_path):
    with Detector("agents", backend="tensorrt", precision="fp32", cache_dir=tmp_path) as detector:
        assert_searches_like_the_cpu(detector, portrait)
