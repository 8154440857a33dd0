"""The work for one input shape: crop, network, and results into pinned memory, captured as one graph."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

import numpy as np

from sanlite import geometry
from sanlite.backends.base import Located
from sanlite.backends.cuda.device import DeviceArray, Pinned
from sanlite.backends.cuda.kernels import PEAK, Kernels
from sanlite.backends.cuda.network import Network
from sanlite.errors import BackendError
from sanlite.model.description import LandmarkModel

Outputs = Mapping[str, DeviceArray]


class Program(ABC):
    """Crops what the staging table lists, and runs the network on it. The constructor runs it once."""

    def __init__(self, network: Network, kernels: Kernels, table: int, shape: tuple[int, ...]) -> None:
        self._device = device = network.device
        self._kernels, self._table = kernels, table
        with ExitStack() as self._undo:
            self._allocate_results()
            self._pixels = self._empty(shape, np.uint8)
            self._step = network.bind(self._pixels)
            self._undo.callback(self._step.close)
            try:
                self._enqueue()  # libraries choose their kernels and allocate on a first run
            finally:
                device.synchronize()  # on a failure too, before what the work uses is freed
            self._graph = network.capture(self._enqueue) if device.graphs else None
            if self._graph is not None:
                self._undo.callback(self._graph.close)
            self._undo = self._undo.pop_all()

    def close(self) -> None:
        self._undo.close()

    @abstractmethod
    def _allocate_results(self) -> None:
        """Allocate what `_enqueue_results` writes to."""

    @abstractmethod
    def _enqueue_results(self, outputs: Outputs) -> None:
        """Enqueue what brings the network's outputs to the host."""

    def _enqueue(self) -> None:
        self._kernels.crop(self._table, self._pixels)
        self._enqueue_results(self._step.enqueue())

    def _run(self) -> None:
        if self._graph is None:
            self._enqueue()
        else:
            self._graph.launch()
        self._device.synchronize()

    def _empty(self, shape: tuple[int, ...], dtype: Any) -> DeviceArray:
        array = self._device.empty(shape, dtype)
        self._undo.callback(self._device.free, array.ptr)
        return array

    def _pinned(self, *shape: int) -> Pinned:
        memory = self._device.pinned(shape, np.float32)
        self._undo.callback(self._device.free, memory.ptr)
        return memory


def _output_address(outputs: Outputs, name: str, like: np.ndarray) -> int:
    """The address of an output, once it is known to fit the memory that it goes to."""
    output = outputs.get(name)
    if output is None or output.shape != like.shape or output.dtype != like.dtype:
        got = "nothing" if output is None else f"{output.dtype} {output.shape}"
        raise BackendError(f"the network gives {got} as {name}, but the model needs float32 {like.shape}")
    return output.ptr


class FinderProgram(Program):
    def __init__(self, network: Network, kernels: Kernels, table: int, view: tuple[int, int]) -> None:
        self._view = view
        super().__init__(network, kernels, table, (1, *view, 3))

    def run(self) -> np.ndarray:
        self._run()
        return self._maps[0].copy()

    def _allocate_results(self) -> None:
        self._maps = self._pinned(1, 5, self._view[0] // 8, self._view[1] // 8).array

    def _enqueue_results(self, outputs: Outputs) -> None:
        self._device.download(self._maps, _output_address(outputs, "maps", self._maps))


class LandmarkProgram(Program):
    def __init__(
        self, network: Network, kernels: Kernels, table: int, batch: int, model: LandmarkModel
    ) -> None:
        self._maps = (batch, model.outputs)
        assert model.decode
        self._side, self._rule = model.crop.size, model.decode
        super().__init__(network, kernels, table, (batch, self._side, self._side, 3))

    def run(self, affines: np.ndarray) -> Located:
        """The results for the staged crops, whose affines these are."""
        self._run()
        points, scores, logits = [memory.array[: len(affines)].copy() for memory in self._results]
        return Located(points if self._in_frame_pixels else geometry.apply(affines, points), scores, logits)

    def _allocate_results(self) -> None:
        self._peaks = self._empty(self._maps, PEAK)
        self._results = [self._pinned(*self._maps, 2), self._pinned(*self._maps), self._pinned(self._maps[0])]

    def _enqueue_results(self, outputs: Outputs) -> None:
        self._in_frame_pixels = "heatmaps" in outputs
        if not self._in_frame_pixels:  # an engine that decodes by itself gives points in the crop
            for name, memory in zip(Located._fields, self._results, strict=True):
                self._device.download(memory.array, _output_address(outputs, name, memory.array))
            return
        heatmaps = outputs["heatmaps"]
        if heatmaps.shape[:-2] != self._maps:
            raise BackendError(
                f"the network gives heatmaps {heatmaps.shape}, but the model needs {self._maps} maps"
            )
        logits = _output_address(outputs, "face_logit", self._results[2].array)
        self._kernels.decode(heatmaps, self._rule.factor, self._peaks.ptr)
        results = [memory.ptr for memory in self._results]
        self._kernels.place(
            self._peaks.ptr, logits, self._table, heatmaps.shape, self._side, self._rule, results
        )
