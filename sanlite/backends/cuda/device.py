"""One CUDA device: its primary context, one stream, and the memory allocated through it."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from sanlite import install
from sanlite.backends.cuda.compile import compile_kernels
from sanlite.errors import BackendError

#: CUDA's handle for the legacy default stream, as `__cuda_array_interface__` writes it too.
DEFAULT_STREAM = 1
NO_DRIVER = "check that `nvidia-smi` works (in a container, pass --gpus all), or use device='cpu'"


@dataclass(frozen=True)
class DeviceArray:
    """Describes device memory that it does not own. Strides count elements; None means dense."""

    ptr: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    strides: tuple[int, ...] | None = None

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        dtype = np.dtype(self.dtype)
        strides = self.strides and tuple(stride * dtype.itemsize for stride in self.strides)
        return dict(shape=self.shape, typestr=dtype.str, data=(self.ptr, False), strides=strides, version=3)


class Pinned(NamedTuple):
    """Page-locked host memory, which kernels reach at `ptr`. `array` must not outlive it."""

    array: np.ndarray
    ptr: int


class CudaGraph(NamedTuple):
    launch: Callable[[], object]
    close: Callable[[], object]


class Device(AbstractContextManager["Device"]):
    """Calls need `with device.current():`, one thread at a time. A failed one raises BackendError.

    Copies and launches go to `stream` and return at once.
    """

    index: int
    name: str
    capability: tuple[int, int]
    stream: int
    #: Whether `capture` and `replay` work.
    graphs: bool

    def __init__(self, index: int) -> None:
        self.index = index
        self._owned: dict[int, Callable[[], object]] = {}  # pointer -> what frees it
        self._closed = False

    @contextmanager
    def current(self) -> Iterator[None]:
        """Make this device's context current in this thread, then restore the previous one."""
        self.push()
        try:
            yield
        finally:
            self.pop()

    def allocate(self, nbytes: int) -> int:
        ptr, release = self._allocate(max(nbytes, 1))
        self._owned[ptr] = release
        return ptr

    def empty(self, shape: Sequence[int], dtype: DTypeLike) -> DeviceArray:
        dtype = np.dtype(dtype)
        return DeviceArray(self.allocate(math.prod(shape) * dtype.itemsize), tuple(shape), dtype)

    def pinned(self, shape: Sequence[int], dtype: DTypeLike) -> Pinned:
        nbytes = math.prod(shape) * np.dtype(dtype).itemsize
        memory, release = self._pin(max(nbytes, 1))
        self._owned[memory.ptr] = release
        return Pinned(memory.array[:nbytes].view(dtype).reshape(shape), memory.ptr)

    def free(self, ptr: int) -> None:
        """Free what `allocate`, `empty` or `pinned` gave."""
        self._owned.pop(ptr)()

    def compile(self, name: str, cache_dir: Path | None) -> bytes:
        """The image of this package's `name`.cu, for `load`."""
        return compile_kernels(name, self.capability, cache_dir)

    def capture(self, work: Callable[[], None]) -> CudaGraph:
        """Record what `work` puts on the stream, without running it."""
        raise BackendError(f"CUDA graphs need cuda-bindings; {install.cure('cuda')}")

    def replay(self, executable: int) -> None:
        """Launch an instantiated graph, whoever captured it."""
        raise BackendError(f"CUDA graphs need cuda-bindings; {install.cure('cuda')}")

    def close(self) -> None:
        """Free all that is left. Needs no current context, and may be repeated."""
        if self._closed:
            return
        self._closed = True
        try:
            with self.current():
                self.synchronize()
                while self._owned:
                    self._owned.popitem()[1]()
                self._unload()
        finally:
            self._release()

    def __exit__(self, *exception: object) -> None:
        self.close()

    @abstractmethod
    def push(self) -> None: ...

    @abstractmethod
    def pop(self) -> None: ...

    def keep_context(self) -> None:
        """Keep the primary context until the process ends, even after `close`. pycuda always does."""

    @abstractmethod
    def upload(self, ptr: int, array: np.ndarray) -> None:
        """Copy a dense array to the device."""

    @abstractmethod
    def download(self, array: np.ndarray, ptr: int) -> None:
        """Fill a dense array from the device."""

    @abstractmethod
    def load(self, image: bytes, names: Sequence[str]) -> list[Any]:
        """The named kernels of a compiled file."""

    @abstractmethod
    def launch(self, kernel: Any, blocks: int, threads: int, arguments: Sequence[np.generic]) -> None: ...

    @abstractmethod
    def wait_for_stream(self, ptr: int, stream: int) -> None:
        """Make later work wait for another library's `stream`, which writes the memory at `ptr`."""

    @abstractmethod
    def synchronize(self) -> None: ...

    @abstractmethod
    def _allocate(self, nbytes: int) -> tuple[int, Callable[[], object]]: ...

    @abstractmethod
    def _pin(self, nbytes: int) -> tuple[Pinned, Callable[[], object]]: ...

    @abstractmethod
    def _unload(self) -> None:
        """Drop the kernels and the stream."""

    def _release(self) -> None:
        """Release this object's reference to the primary context, if it has one of its own."""


def check_index(index: int, count: int) -> None:
    if not 0 <= index < count:
        raise BackendError(f"there is no device cuda:{index}: CUDA sees {count} (check CUDA_VISIBLE_DEVICES)")
