"""The device layer on pycuda, which has no graphs and compiles with nvcc."""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from sanlite.backends.cuda.compile import cached
from sanlite.backends.cuda.device import NO_DRIVER, Device, Pinned, check_index
from sanlite.errors import BackendError

NON_BLOCKING = 1  # CU_STREAM_NON_BLOCKING, which pycuda does not name


@functools.cache  # for the life of the process: pycuda's `detach` leaves a released primary context current
def _primary_context(driver: Any, index: int) -> Any:
    return driver.Device(index).retain_primary_context()


class PycudaDevice(Device):
    graphs = False

    def __init__(self, index: int) -> None:
        super().__init__(index)
        try:
            from pycuda import compiler, driver
        except ImportError as error:
            raise BackendError(f"pycuda cannot load ({error}): {NO_DRIVER}") from error
        self._driver, self._compiler = driver, compiler
        self._modules: list[Any] = []
        with self._checked():
            driver.init()
            check_index(index, driver.Device.count())
            device = driver.Device(index)
            self.name, self.capability = device.name(), tuple(device.compute_capability())
            self._context = _primary_context(driver, index)
            with self.current():
                self._stream = driver.Stream(NON_BLOCKING)
        self.stream = int(self._stream.handle)

    @contextmanager
    def _checked(self) -> Iterator[None]:
        try:
            yield
        except self._driver.Error as error:
            raise BackendError(f"pycuda: {error}") from error

    def push(self) -> None:
        with self._checked():
            self._context.push()

    def pop(self) -> None:
        with self._checked():
            self._driver.Context.pop()

    def compile(self, name: str, cache_dir: Path | None) -> bytes:
        arch = "sm_{}{}".format(*self.capability)

        def nvcc(source: str) -> bytes:
            return self._compiler.compile(
                source, options=["-std=c++17"], no_extern_c=True, arch=arch, cache_dir=False
            )

        try:
            with self._checked():
                return cached(name, f"{arch}-nvcc{self._driver.get_version()[0]}", cache_dir, nvcc)
        except OSError as error:
            raise BackendError(
                f"pycuda cannot run nvcc ({error}): put /usr/local/cuda/bin on PATH"
            ) from error

    def upload(self, ptr: int, array: np.ndarray) -> None:
        with self._checked():
            self._driver.memcpy_htod_async(ptr, array, self._stream)

    def download(self, array: np.ndarray, ptr: int) -> None:
        with self._checked():
            self._driver.memcpy_dtoh_async(array, ptr, self._stream)

    def load(self, image: bytes, names: Sequence[str]) -> list[Any]:
        with self._checked():
            self._modules.append(self._driver.module_from_buffer(image))
            return [self._modules[-1].get_function(name) for name in names]

    def launch(self, kernel: Any, blocks: int, threads: int, arguments: Sequence[np.generic]) -> None:
        with self._checked():
            kernel(*arguments, block=(threads, 1, 1), grid=(blocks, 1), stream=self._stream)

    def wait_for_stream(self, ptr: int, stream: int) -> None:
        with self._checked():
            self._driver.Context.synchronize()  # pycuda cannot wrap a stream that it did not make

    def synchronize(self) -> None:
        with self._checked():
            self._stream.synchronize()

    def _allocate(self, nbytes: int) -> tuple[int, Callable[[], object]]:
        with self._checked():
            memory = self._driver.mem_alloc(nbytes)
        return int(memory), memory.free

    def _pin(self, nbytes: int) -> tuple[Pinned, Callable[[], object]]:
        with self._checked():
            array = self._driver.pagelocked_empty(
                nbytes, np.uint8, mem_flags=self._driver.host_alloc_flags.DEVICEMAP
            )
            return Pinned(array, int(array.base.get_device_pointer())), array.base.free

    def _unload(self) -> None:
        self._modules.clear()  # pycuda frees these with their last reference
        self._stream = None
