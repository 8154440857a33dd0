"""The compiled module. Each call that computes releases the GIL, and bad sizes raise ValueError."""

import numpy as np

from sanlite.backends.base import View
from sanlite.image.frame import HostFrame

class Network: ...

def instruction_sets() -> list[str]:
    """Those that this CPU can run, fastest first."""

def open_network(
    layers: np.ndarray, weights: np.ndarray, biases: np.ndarray, scales: np.ndarray, isa: str, pixels: int, /
) -> tuple[Network, list[tuple[int, int]]]:
    """A network tuned for images of `pixels`, and each tensor's channels and reduction (0 if pooled)."""

def run(network: Network, frame: HostFrame, view: View, /) -> tuple[list[bytearray], bytes]:
    """Each output as float32 with its channels last, and each layer's seconds as float64."""

def crop(network: Network, frame: HostFrame, affine: np.ndarray, rough: bool, out: np.ndarray, /) -> None:
    """Fills uint8 (H, W, 3) `out` with the network's kernels; if `rough`, from one sample a pixel."""

def peaks(
    finder: Network, frame: HostFrame, views: tuple[View, ...], floor: float, threads: int, /
) -> list[list[tuple[int, int, float, float, float, float, float]]]:
    """What `Backend.peaks` gives."""

def locate(
    network: Network,
    frames: tuple[HostFrame, ...],
    affines: np.ndarray,
    rule: tuple[int, int, float],
    threads: int,
    points: np.ndarray,
    scores: np.ndarray,
    face_logits: np.ndarray,
    /,
) -> None:
    """Fills the last three. `rule` is the crop's size, the decode's factor, and its temperature or 0."""

def seconds_spent(network: Network, /) -> tuple[float, float]:
    """What a lone caller's own thread has spent so far on crops, and on the decode."""
