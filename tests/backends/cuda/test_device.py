"""The device layers: cuda-bindings for real on a stand-in driver, and pycuda as a stand-in module."""

import os
import subprocess
import sys
from importlib.util import find_spec
from types import SimpleNamespace

import numpy as np
import pytest

from sanlite.backends.cuda.compile import compile_kernels
from sanlite.backends.cuda.driver import open_device
from sanlite.backends.cuda.kernels import Kernels
from sanlite.errors import BackendError
from tests.backends.cuda import standin
from tests.conftest import ROOT, has_gpu

needs_bindings = pytest.mark.skipif(not find_spec("cuda"), reason="needs cuda-bindings")


@pytest.mark.slow
@needs_bindings
def test_every_driver_call_through_the_real_bindings(tmp_path):
    for name in ("crop", "decode"):  # here, since NVRTC would ask the stand-in for its private tables
        compile_kernels(name, (8, 7), tmp_path)
    (tmp_path / "libcuda.so.1").symlink_to(standin.driver_library())
    command = [sys.executable, "-m", "tests.backends.cuda.through_bindings", tmp_path]
    environment = {**os.environ, "LD_LIBRARY_PATH": str(tmp_path)}
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr


@needs_bindings
@pytest.mark.skipif(has_gpu(), reason="this machine has a GPU")
def test_without_a_gpu_the_error_gives_the_cure():
    with pytest.raises(BackendError, match="nvidia-smi"):
        open_device(0)


def test_without_either_package_the_error_gives_the_cure(monkeypatch):
    monkeypatch.setattr("sanlite.backends.cuda.driver.find_spec", lambda name: None)
    with pytest.raises(BackendError, match='pip install "cuda-bindings'):
        open_device(0)


@pytest.mark.gpu
def test_cuda_bindings_on_a_gpu(tmp_path):
    with open_device(0) as device, device.current():
        standin.exercise(device, Kernels(device, tmp_path))


@pytest.mark.gpu
def test_pycuda_on_a_gpu(tmp_path, monkeypatch):
    pytest.importorskip("pycuda")
    monkeypatch.setattr("sanlite.backends.cuda.driver.find_spec", lambda name: name == "pycuda")
    with open_device(0) as device, device.current():
        standin.exercise(device, Kernels(device, tmp_path))


class StandInPycudaError(Exception):
    pass


def standin_pycuda(inner):
    """The part of pycuda that we call, with the signatures of its 2026.1 sources, on a stand-in device."""

    class Allocation:
        def __init__(self, nbytes):
            if nbytes > 1 << 32:
                raise StandInPycudaError("cuMemAlloc failed: out of memory")
            self.ptr = inner.allocate(nbytes)

        def __int__(self):
            return self.ptr

        def free(self):
            inner.free(self.ptr)

        get_device_pointer = __int__

    def pagelocked_empty(shape, dtype, order="C", mem_flags=0):
        assert mem_flags == 2
        memory = Allocation(shape)
        memory.__array_interface__ = inner.memory[memory.ptr].__array_interface__
        return np.asarray(memory)

    def get_function(name):
        return lambda *arguments, block, grid, stream: inner.launch(name, grid[0], block[0], arguments)

    def compile(source, *, options, no_extern_c, arch, cache_dir):
        assert no_extern_c and arch == "sm_87"
        return source.encode()

    class Driver:
        Error, mem_alloc = StandInPycudaError, Allocation
        Context = SimpleNamespace(pop=inner.pop, synchronize=inner.synchronize)
        host_alloc_flags = SimpleNamespace(DEVICEMAP=2)

        class Device:
            count = staticmethod(lambda: 1)

            def __init__(self, index):
                self.name, self.compute_capability = lambda: "stand-in", lambda: (8, 7)
                self.retain_primary_context = lambda: SimpleNamespace(push=inner.push)

    driver = Driver()
    driver.init, driver.get_version = lambda: None, lambda: (13, 0, 0)
    driver.Stream = lambda flags: SimpleNamespace(handle=7, synchronize=inner.synchronize)
    driver.pagelocked_empty = pagelocked_empty
    driver.memcpy_htod_async = lambda dest, src, stream: inner.upload(dest, src)
    driver.memcpy_dtoh_async = lambda dest, src, stream: inner.download(dest, src)
    driver.module_from_buffer = lambda buffer: SimpleNamespace(get_function=get_function)
    return SimpleNamespace(driver=driver, compiler=SimpleNamespace(compile=compile))


@pytest.mark.slow
def test_pycuda_serves_where_it_alone_is_installed(tmp_path, monkeypatch):
    inner = standin.StandInDevice()
    monkeypatch.setitem(sys.modules, "pycuda", standin_pycuda(inner))
    monkeypatch.setattr("sanlite.backends.cuda.driver.find_spec", lambda name: name == "pycuda")
    with open_device(0) as device, device.current():
        assert not device.graphs
        standin.exercise(device, Kernels(device, tmp_path))
        with pytest.raises(BackendError, match="out of memory"):
            device.allocate(1 << 40)
    assert not inner.memory and inner.depth == 0
