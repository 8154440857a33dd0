"""The device layer on cuda-bindings."""

import ctypes
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from cuda.bindings import driver

from sanlite.backends.cuda.device import NO_DRIVER, CudaGraph, Device, Pinned, check_index
from sanlite.errors import BackendError, InputError

CURES = {
    "CUDA_ERROR_NO_DEVICE": NO_DRIVER,
    "CUDA_ERROR_OUT_OF_MEMORY": "free some GPU memory, or use device='cpu'",
    "CUDA_ERROR_NOT_INITIALIZED": "CUDA does not survive a fork, so start workers with the 'spawn' method",
    "CUDA_ERROR_INVALID_IMAGE": "install the NVRTC of the CUDA version that `nvidia-smi` shows",
    "CUDA_ERROR_UNSUPPORTED_PTX_VERSION": "install the NVRTC of the CUDA version that `nvidia-smi` shows",
}


def call(function: Callable[..., tuple[Any, ...]], *arguments: object) -> Any:
    """Call the driver, check its status, and give its result if it has one."""
    status, *results = function(*arguments)
    if status != driver.CUresult.CUDA_SUCCESS:
        cure = CURES.get(status.name)
        raise BackendError(f"{function.__name__} failed with {status.name}" + (f": {cure}" if cure else ""))
    return results[0] if results else None


@functools.cache
def _retain_until_exit(index: int) -> None:
    call(driver.cuDevicePrimaryCtxRetain, call(driver.cuDeviceGet, index))


class BindingsDevice(Device):
    graphs = True

    def __init__(self, index: int) -> None:
        super().__init__(index)
        try:
            call(driver.cuInit, 0)
        except BackendError:
            raise
        except Exception as error:  # with no driver to load, each release raises a type of its own
            raise BackendError(f"no NVIDIA driver was found: {NO_DRIVER}") from error
        check_index(index, call(driver.cuDeviceGetCount))
        self._handle = call(driver.cuDeviceGet, index)
        self.name = call(driver.cuDeviceGetName, 256, self._handle).split(b"\0")[0].decode()
        attribute = functools.partial(call, driver.cuDeviceGetAttribute)
        self.capability = (
            attribute(driver.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, self._handle),
            attribute(driver.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, self._handle),
        )
        self._modules: list[Any] = []
        self._context = call(driver.cuDevicePrimaryCtxRetain, self._handle)
        try:
            with self.current():
                self._stream = call(driver.cuStreamCreate, driver.CUstream_flags.CU_STREAM_NON_BLOCKING.value)
                self._event = call(driver.cuEventCreate, driver.CUevent_flags.CU_EVENT_DISABLE_TIMING.value)
        except BackendError:
            self._release()
            raise
        self.stream = int(self._stream)

    def push(self) -> None:
        call(driver.cuCtxPushCurrent, self._context)

    def pop(self) -> None:
        call(driver.cuCtxPopCurrent)

    def keep_context(self) -> None:
        _retain_until_exit(self.index)

    def upload(self, ptr: int, array: np.ndarray) -> None:
        call(driver.cuMemcpyHtoDAsync, ptr, array.ctypes.data, array.nbytes, self._stream)

    def download(self, array: np.ndarray, ptr: int) -> None:
        call(driver.cuMemcpyDtoHAsync, array.ctypes.data, ptr, array.nbytes, self._stream)

    def load(self, image: bytes, names: Sequence[str]) -> list[Any]:
        terminated = np.frombuffer(image + b"\0", np.uint8)  # PTX is read as a C string
        module = call(driver.cuModuleLoadData, terminated.ctypes.data)
        self._modules.append(module)
        return [call(driver.cuModuleGetFunction, module, name.encode()) for name in names]

    def launch(self, kernel: Any, blocks: int, threads: int, arguments: Sequence[np.generic]) -> None:
        values = ctypes.create_string_buffer(b"".join([bytes(value.data).ljust(8) for value in arguments]))
        first = ctypes.addressof(values)
        table = np.arange(first, first + 8 * len(arguments), 8, dtype=np.uint64)
        call(
            driver.cuLaunchKernel, kernel, blocks, 1, 1, threads, 1, 1, 0, self._stream, table.ctypes.data, 0
        )

    def wait_for_stream(self, ptr: int, stream: int) -> None:
        # A kernel that read a foreign pointer would ruin the context for every library in the process.
        attribute = driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
        status, index = driver.cuPointerGetAttribute(attribute, ptr)
        if status == driver.CUresult.CUDA_ERROR_INVALID_VALUE:
            raise InputError("the frame's __cuda_array_interface__ does not point at live CUDA memory")
        if status != driver.CUresult.CUDA_SUCCESS:
            raise BackendError(f"cuPointerGetAttribute failed with {status.name}")
        if index != self.index:
            raise InputError(f"the frame is on cuda:{index}, but the Detector is on cuda:{self.index}")
        call(driver.cuEventRecord, self._event, driver.CUstream(stream))
        call(driver.cuStreamWaitEvent, self._stream, self._event, 0)

    def synchronize(self) -> None:
        call(driver.cuStreamSynchronize, self._stream)

    def capture(self, work: Callable[[], None]) -> CudaGraph:
        # Relaxed, so that memory freed meanwhile by another thread or the garbage collector does no harm.
        relaxed = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        call(driver.cuStreamBeginCapture, self._stream, relaxed)
        try:
            work()
        except BaseException:
            status, graph = driver.cuStreamEndCapture(self._stream)  # the first error is the one to report
            if status == driver.CUresult.CUDA_SUCCESS:
                call(driver.cuGraphDestroy, graph)
            raise
        graph = call(driver.cuStreamEndCapture, self._stream)
        try:
            executable = call(driver.cuGraphInstantiate, graph, 0)
        finally:
            call(driver.cuGraphDestroy, graph)
        launch = functools.partial(call, driver.cuGraphLaunch, executable, self._stream)
        return CudaGraph(launch, lambda: call(driver.cuGraphExecDestroy, executable))

    def replay(self, executable: int) -> None:
        call(driver.cuGraphLaunch, driver.CUgraphExec(executable), self._stream)

    def _allocate(self, nbytes: int) -> tuple[int, Callable[[], object]]:
        ptr = int(call(driver.cuMemAlloc, nbytes))
        return ptr, lambda: call(driver.cuMemFree, ptr)

    def _pin(self, nbytes: int) -> tuple[Pinned, Callable[[], object]]:
        address = int(call(driver.cuMemHostAlloc, nbytes, driver.CU_MEMHOSTALLOC_DEVICEMAP))
        array = np.ctypeslib.as_array(ctypes.cast(address, ctypes.POINTER(ctypes.c_uint8)), (nbytes,))
        ptr = int(call(driver.cuMemHostGetDevicePointer, address, 0))
        return Pinned(array, ptr), lambda: call(driver.cuMemFreeHost, address)

    def _unload(self) -> None:
        for module in self._modules:
            call(driver.cuModuleUnload, module)
        call(driver.cuEventDestroy, self._event)
        call(driver.cuStreamDestroy, self._stream)

    def _release(self) -> None:
        call(driver.cuDevicePrimaryCtxRelease, self._handle)
