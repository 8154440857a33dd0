"""What the GPU pipeline needs from a network, be it a TensorRT engine or a PyTorch module.

The pipeline makes every call here under its lock, with the device's context current.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping

from sanlite.backends.cuda.device import CudaGraph, Device, DeviceArray


class Step(ABC):
    """A network fixed to one input shape and address. It owns its outputs."""

    @abstractmethod
    def enqueue(self) -> Mapping[str, DeviceArray]:
        """Start the network on the device's stream and say where its outputs will be.

        Landmarks: `heatmaps` (fp32 or fp16), or `points` and `scores`; and `face_logit`. Finder: `maps`.
        All but `heatmaps` are dense fp32. The first call is a plain one; the next may be captured, so it
        must not wait for the device.
        """

    @abstractmethod
    def close(self) -> None:
        """Free the outputs. The stream is idle, and the step's graph is gone."""


class Network(ABC):
    #: The most crops that one step takes.
    max_batch = 256

    def __init__(self, device: Device) -> None:
        self.device = device

    @abstractmethod
    def bind(self, pixels: DeviceArray) -> Step:
        """A step that reads `pixels`: dense uint8 (N, H, W, 3), BGR. Steps never run at the same time."""

    def capture(self, work: Callable[[], None]) -> CudaGraph | None:
        """Record `work`, which enqueues one of its steps among the pipeline's kernels; None if it cannot."""
        return self.device.capture(work)

    @abstractmethod
    def close(self) -> None:
        """Free the weights. Every step has been closed."""
