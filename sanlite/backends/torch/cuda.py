"""The GPU pipeline with the PyTorch module as its network step."""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sanlite.backends.cuda.device import CudaGraph, Device, DeviceArray
from sanlite.backends.cuda.network import Network, Step
from sanlite.backends.cuda.pipeline import CudaBackend
from sanlite.backends.torch.fusion import Zeros, fuse
from sanlite.errors import BackendError
from sanlite.model.bundle import Bundle
from sanlite.nets.load import load_net

DTYPES = {"fp32": torch.float32, "fp16": torch.float16}

# PyTorch's switches belong to the process, and it captures one graph at a time.
_torch_lock = threading.RLock()


@contextmanager
def cudnn_settings(benchmark: bool) -> Iterator[None]:
    """No TF32, which would move fp32 points. PyTorch has only process-wide switches, so they are put back."""
    cudnn: Any = torch.backends.cudnn  # its stubs lack `conv`
    matmul = torch.backends.cuda.matmul
    with _torch_lock:
        before = cudnn.benchmark, cudnn.conv.fp32_precision, matmul.fp32_precision
        cudnn.benchmark, cudnn.conv.fp32_precision, matmul.fp32_precision = benchmark, "ieee", "ieee"
        try:
            yield
        finally:
            cudnn.benchmark, cudnn.conv.fp32_precision, matmul.fp32_precision = before


@contextmanager
def _as_backend_error() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise BackendError(f"PyTorch failed on the GPU: {str(error).strip().splitlines()[0]}") from error


class TorchNetwork(Network):
    """`benchmark` lets cuDNN time its kernels for each new shape, which takes seconds."""

    def __init__(
        self, device: Device, bundle: Bundle, dtype: torch.dtype, outputs: Sequence[str], benchmark: bool
    ) -> None:
        super().__init__(device)
        self.outputs, self.benchmark = outputs, benchmark
        self.graphs: list[torch.cuda.CUDAGraph] = []
        fused: Any = fuse(load_net(bundle))
        with _as_backend_error():
            self.stream = torch.cuda.ExternalStream(device.stream, torch.device("cuda", device.index))
            with torch.cuda.stream(self.stream):
                self.net: torch.nn.Module | None = fused.to(
                    self.stream.device, dtype, memory_format=torch.channels_last
                )

    def bind(self, pixels: DeviceArray) -> Step:
        with _as_backend_error(), torch.cuda.stream(self.stream):
            return TorchStep(self, torch.as_tensor(pixels, device=self.stream.device))

    def capture(self, work: Callable[[], None]) -> CudaGraph:
        """PyTorch must do the capturing, or its allocator would hand the graph's memory to others."""
        graph = torch.cuda.CUDAGraph()
        # Graphs never overlap and none keeps anything between runs, so they share their memory.
        pool = self.graphs[0].pool() if self.graphs else None
        with _torch_lock, _as_backend_error(), torch.inference_mode(False), torch.cuda.stream(self.stream):
            graph.capture_begin(pool=pool, capture_error_mode="relaxed")
            try:
                work()
            except BaseException:
                with suppress(RuntimeError):  # the first error is the one to report
                    graph.capture_end()
                raise
            graph.capture_end()
        self.graphs.append(graph)
        launch = partial(self.device.replay, graph.raw_cuda_graph_exec())  # `graph.replay` switches streams
        return CudaGraph(launch, partial(self._forget, graph))

    def _forget(self, graph: torch.cuda.CUDAGraph) -> None:
        self.graphs.remove(graph)
        graph.reset()

    def close(self) -> None:
        if self.net is not None:
            self.net.to_empty(device="meta")  # a traced module lives in a cycle, until the next collection
            self.net = None
            with _torch_lock:
                torch.cuda.empty_cache()


class TorchStep(Step):
    def __init__(self, network: TorchNetwork, pixels: Tensor) -> None:
        self._network, self._pixels = network, pixels
        self._zeros: Zeros = {}
        self._outputs: dict[str, Tensor] = {}

    def enqueue(self) -> Mapping[str, DeviceArray]:
        network = self._network
        assert network.net is not None
        with (
            _as_backend_error(),
            cudnn_settings(network.benchmark),
            torch.autocast("cuda", enabled=False),
            torch.no_grad(),
            torch.cuda.stream(network.stream),
        ):
            results = network.net(self._pixels, self._zeros)
            results = results if isinstance(results, tuple) else (results,)
            for name, tensor in zip(network.outputs, results, strict=True):
                if name != "heatmaps":  # which the decode kernel reads as they lie
                    tensor = tensor.new_empty(tensor.shape, dtype=torch.float32).copy_(tensor)
                self._outputs[name] = tensor
        return {name: describe(tensor) for name, tensor in self._outputs.items()}

    def close(self) -> None:
        self._zeros.clear()
        self._outputs.clear()


def describe(tensor: Tensor) -> DeviceArray:
    dtype = np.dtype(str(tensor.dtype).removeprefix("torch."))
    return DeviceArray(tensor.data_ptr(), tuple(tensor.shape), dtype, tuple(tensor.stride()))


class TorchCudaBackend(CudaBackend):
    name = "torch"

    def __init__(
        self, bundle: Bundle, finder: Bundle, device: int, precision: str, cache_dir: Path | None
    ) -> None:
        if precision not in DTYPES:
            raise BackendError(f"torch on a GPU runs fp32 or fp16; for {precision} use backend='tensorrt'")

        def open_networks(gpu: Device) -> tuple[Network, Network]:
            if not torch.cuda.is_available():
                cause = "needs a newer driver" if torch.version.cuda else "is built without CUDA"
                raise BackendError(
                    f"torch {torch.__version__} {cause}: install a build for this machine from pytorch.org, "
                    "or use backend='tensorrt'"
                )
            dtype = DTYPES[precision]
            # The finder meets many shapes, too many to time each.
            return (
                TorchNetwork(gpu, bundle, dtype, ("heatmaps", "face_logit"), benchmark=True),
                TorchNetwork(gpu, finder, dtype, ("maps",), benchmark=False),
            )

        super().__init__(bundle, device, precision, cache_dir, open_networks)
