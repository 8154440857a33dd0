"""ncnn, through its makers' Python wheel."""

import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import ncnn
import numpy as np

from benchmarks.networks.base import Network, Runtime, Step
from benchmarks.networks.ncnn_files import NcnnFiles

_AS_STORED = 1  # `extract` then neither unpacks a blob nor makes floats of it


class Ncnn(Runtime):
    name = "ncnn"
    # Packing and Winograd are on by default, and it takes the larger tile wherever that is allowed.
    CONFIGURATIONS = ("int8", "int8, F(2,3)", "float")

    def __init__(self, network: Network, configuration: str) -> None:
        self.configuration, int8 = configuration, configuration != "float"
        files = NcnnFiles(network, int8)
        self._pools = ncnn.UnlockedPoolAllocator(), ncnn.UnlockedPoolAllocator()
        self._net = ncnn.Net()
        options = self._net.opt
        options.num_threads, options.use_winograd43_convolution = 1, "F(2,3)" not in configuration
        options.blob_allocator, options.workspace_allocator = self._pools
        for pool in self._pools:
            pool.set_size_compare_ratio(0.0)  # reuse any block that is large enough, as its benchmark does
        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder, "model.bin")).write_bytes(files.bin)
            if self._net.load_param_mem(files.param()) or self._net.load_model(str(path)):
                raise SystemExit(f"ncnn refused {network.bundle.folder.name} as {configuration}")
        # ncnn's int8 starts at -127. With VNNI, it would read -128 as the brightest value.
        planes = network.pixels.transpose(2, 0, 1).astype(int).clip(1) - 128
        self._planes = np.ascontiguousarray(planes, np.int8 if int8 else np.float32)
        self._image = ncnn.Mat(self._planes)  # a view, which does not keep the array alive
        self._nodes, self._outputs = files.nodes[1:], list(map(str, network.outputs))
        self._runs: list[list[float]] = []

    def __del__(self) -> None:
        self._net.clear()  # it holds blocks of the pools, which crash if they are freed first

    def _extractor(self) -> ncnn.Extractor:
        extractor = self._net.create_extractor()
        extractor.input("0", self._image)
        return extractor

    def run(self) -> Sequence[np.ndarray]:
        with self._extractor() as extractor:
            return [extractor.extract(name)[1].numpy() for name in self._outputs]

    def run_profiled(self, calls: int) -> None:
        self._runs += [self._time_layers() for _ in range(calls)]

    def _time_layers(self) -> list[float]:
        """The wheel has no profiler, but it runs a layer only when asked for its blob.

        Asking a second time runs nothing, and so gives the cost of asking.
        """
        seconds, blob = [], ncnn.Mat()
        with self._extractor() as extractor:
            for node in self._nodes:
                begun = time.perf_counter()
                extractor.extract(node.output, blob, _AS_STORED)
                between = time.perf_counter()
                extractor.extract(node.output, blob, _AS_STORED)
                seconds.append((between - begun) - (time.perf_counter() - between))
                blob.release()  # or the next layer could not work in place
        return seconds

    def profile(self) -> list[Step]:
        return list(map(Step, (node.shape for node in self._nodes), np.median(self._runs, axis=0)))
