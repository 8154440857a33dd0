"""Run by test_device.py with the stand-in driver as libcuda.so.1: the real bindings make every call."""

import ctypes
import re
import sys
from pathlib import Path

import numpy as np
import pytest
from cuda.bindings import driver

from sanlite.backends.cuda import device_bindings
from sanlite.backends.cuda.driver import open_device
from sanlite.backends.cuda.kernels import Kernels
from sanlite.backends.cuda.staging import Staging
from sanlite.errors import BackendError, InputError
from tests.backends.cuda.standin import device_frame, exercise

called = set()


class Recorder:
    def __getattr__(self, name):
        called.add(name)
        return getattr(driver, name)


device_bindings.driver = Recorder()
image = np.random.default_rng(0).integers(0, 256, (8, 8, 3), np.uint8)

with open_device(0) as device, device.current():
    assert (device.name, device.capability) == ("stand-in", (8, 7))
    exercise(device, Kernels(device, Path(sys.argv[1])))

    source, copy = device.allocate(image.nbytes), np.zeros_like(image)
    device.upload(source, image)
    graph = device.capture(lambda: device.download(copy, source))
    assert not copy.any()
    graph.launch()
    assert (copy == image).all()
    copy[:] = 0
    device.replay(int(graph.launch.args[1]))  # the instantiated graph
    assert (copy == image).all()
    graph.close()

    with pytest.raises(BackendError, match=r"cuStreamSynchronize failed with .*CAPTURE_UNSUPPORTED"):
        device.capture(device.synchronize)
    with pytest.raises(BackendError, match="cuMemAlloc failed with CUDA_ERROR_OUT_OF_MEMORY: free some"):
        device.allocate(1 << 40)
    with pytest.raises(InputError, match="live CUDA memory"):
        device.wait_for_stream(image.ctypes.data, 1)

with open_device(1) as device, device.current(), pytest.raises(InputError, match=r"on cuda:0.*on cuda:1"):
    Staging(device, 1).load([device_frame(device, image)], np.eye(2, 3)[None], 8, 8)
with pytest.raises(BackendError, match="no device cuda:2: CUDA sees 2"):
    open_device(2)

assert ctypes.CDLL("libcuda.so.1").standin_leaks() == 0
for _ in range(2):
    with open_device(0) as device:
        device.keep_context()
assert ctypes.CDLL("libcuda.so.1").standin_leaks() == 1
written = set(re.findall(r"driver\.(cu\w+)", Path(device_bindings.__file__).read_text()))
assert len(written) > 25 and written <= called, written - called
