"""Crop, network and decode on one stream, replayed as one CUDA graph for each input shape."""

import threading
import weakref
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TypeVar

import numpy as np

from sanlite.backends.base import Backend, Located, View
from sanlite.backends.cuda.compile import default_cache_dir
from sanlite.backends.cuda.device import Device, DeviceArray
from sanlite.backends.cuda.driver import open_device
from sanlite.backends.cuda.kernels import Kernels
from sanlite.backends.cuda.network import Network
from sanlite.backends.cuda.programs import FinderProgram, LandmarkProgram
from sanlite.backends.cuda.staging import Staging
from sanlite.backends.fork import ForkGuard
from sanlite.backends.shutdown import finished_before_exit
from sanlite.errors import BackendError
from sanlite.image import DeviceFrame, Frame
from sanlite.model.bundle import Bundle

BATCHES = (1, 4, 16, 64, 256)
#: The padded (height, width) of every view that default settings give the finder.
DEFAULT_VIEWS = tuple({view: None for side in range(32, 321, 32) for view in ((side, 320), (320, side))})
#: Programs kept for views of other sizes. The one longest unused goes first.
OTHER_VIEWS = 8

OpenNetworks = Callable[[Device], tuple[Network, Network]]
Result = TypeVar("Result")


class DeviceState:
    """Everything that lives on the device. Calls need the context current, one thread at a time."""

    def __init__(
        self, device: Device, bundle: Bundle, cache_dir: Path | None, networks: tuple[Network, Network]
    ) -> None:
        self._model = bundle.landmarks
        self._landmarks, self._finder = networks
        most = min(self._landmarks.max_batch, BATCHES[-1])
        self._sizes = [size for size in BATCHES if size < most] + [most]
        self._kernels = Kernels(device, cache_dir)
        self._staging = Staging(device, most)
        self._device, self._thumbnail = device, device.pinned((64 * 64, 3), np.uint8)
        self._batches: dict[int, LandmarkProgram] = {}
        self._views: dict[tuple[int, int], FinderProgram] = {}

    def find(self, frame: Frame, view: View) -> np.ndarray:
        self._staging.load([frame], view.affine[None], view.width, view.height)
        return self._view((view.padded_height, view.padded_width)).run()

    def thumbnail(self, frame: Frame, affine: np.ndarray, width: int, height: int) -> np.ndarray:
        pixels = self._thumbnail.array[: height * width].reshape(height, width, 3)
        self._staging.load([frame], affine[None], width, height)
        self._kernels.crop(
            self._staging.table, DeviceArray(self._thumbnail.ptr, (1, *pixels.shape), pixels.dtype)
        )
        self._device.synchronize()
        return pixels.copy()

    def locate(self, frames: Sequence[Frame], affines: np.ndarray) -> Located:
        side, parts, start = self._model.crop.size, [], 0
        while start < len(affines):
            # The largest batch that is at least half full, so padding at most doubles the work.
            left = len(affines) - start
            end = start + max([size for size in self._sizes if size <= 2 * left])
            count = self._staging.load(frames[start:end], affines[start:end], side, side)
            program = self._batch(min([size for size in self._sizes if size >= count]))
            parts.append(program.run(affines[start : start + count]))
            start += count
        return parts[0] if len(parts) == 1 else Located(*map(np.concatenate, zip(*parts, strict=True)))

    def warmup(self) -> None:
        nothing = np.empty((0, 2, 3), np.float32)
        self._staging.load([], nothing, 0, 0)
        for size in self._sizes:
            self._batch(size).run(nothing)  # a graph's first launch uploads it
        for shape in DEFAULT_VIEWS:
            self._view(shape).run()

    def close(self) -> None:
        for programs in (self._batches, self._views):
            while programs:
                programs.popitem()[1].close()

    def _batch(self, size: int) -> LandmarkProgram:
        if size not in self._batches:
            self._batches[size] = LandmarkProgram(
                self._landmarks, self._kernels, self._staging.table, size, self._model
            )
        return self._batches[size]

    def _view(self, shape: tuple[int, int]) -> FinderProgram:
        program = self._views.pop(shape, None)
        if program is None:
            others = [other for other in self._views if other not in DEFAULT_VIEWS]
            if shape not in DEFAULT_VIEWS and len(others) >= OTHER_VIEWS:
                self._views.pop(others[0]).close()
            program = FinderProgram(self._finder, self._kernels, self._staging.table, shape)
        self._views[shape] = program
        return program


class CudaBackend(Backend):
    """The pipeline, made safe for threads and forks. Subclasses supply the landmark network and finder."""

    def __init__(
        self, bundle: Bundle, index: int, precision: str, cache_dir: Path | None, open_networks: OpenNetworks
    ) -> None:
        self.device, self.precision = f"cuda:{index}", precision
        self._process, self._lock = ForkGuard(), threading.Lock()
        with ExitStack() as undo:  # runs backwards, on a failure here or on closing
            self._gpu = gpu = undo.enter_context(open_device(index))
            gpu.push()
            undo.callback(gpu.pop)
            networks = open_networks(gpu)
            for network in networks:
                undo.callback(network.close)
            self._state = DeviceState(gpu, bundle, cache_dir or default_cache_dir(), networks)
            undo.callback(self._state.close)
            self._finalizer = weakref.finalize(self, _free, self._process, gpu, undo.pop_all())
        self._finalizer.atexit = False  # the driver frees a process's memory, and may be gone by then
        gpu.pop()

    def find(self, frame: Frame, view: View) -> np.ndarray:
        return self._call(self._state.find, frame, view)

    def thumbnail(self, frame: Frame, affine: np.ndarray, width: int, height: int) -> np.ndarray:
        if isinstance(frame, DeviceFrame):
            return self._call(self._state.thumbnail, frame, affine, width, height)
        return super().thumbnail(frame, affine, width, height)

    def locate(
        self, frames: Sequence[Frame], affines: np.ndarray, landmarks: Sequence[int] | None = None
    ) -> Located:
        located = self._call(self._state.locate, frames, affines)
        if landmarks is None:
            return located
        chosen = list(landmarks)
        return Located(located.points[:, chosen], located.scores[:, chosen], located.face_logit)

    def warmup(self) -> None:
        self._call(self._state.warmup)

    def close(self) -> None:
        if not self._process.forked():
            with self._lock:
                self._finalizer()

    @finished_before_exit
    def _call(self, method: Callable[..., Result], *arguments: object) -> Result:
        # Before the lock, which a thread that the fork left behind may hold for ever.
        self._process.check_gpu()
        with self._lock:
            if not self._finalizer.alive:
                raise BackendError("this Detector is closed")
            with self._gpu.current():
                try:
                    return method(*arguments)
                except BaseException:
                    # Work in flight still reads the caller's frames, and the next call's table.
                    with suppress(BackendError):
                        self._gpu.synchronize()
                    raise


def _free(process: ForkGuard, gpu: Device, undo: ExitStack) -> None:
    if not process.forked():
        gpu.push()  # the stack pops it again, before it closes the device
        undo.close()
