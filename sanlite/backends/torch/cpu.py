"""The PyTorch reference on the CPU, which is what the other backends are checked against."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch
import torch.nn.functional as F

from sanlite.backends.fork import ForkGuard
from sanlite.backends.host import HostBackend
from sanlite.errors import BackendError
from sanlite.model.bundle import Bundle
from sanlite.nets.decode import scores_of
from sanlite.nets.load import load_net


@contextmanager
def limited_threads(threads: int | None, process: ForkGuard) -> Iterator[None]:
    """Inference on `threads` threads, or on one after a fork, where OpenMP would hang."""
    before = torch.get_num_threads()
    torch.set_num_threads(1 if process.forked() else threads or before)
    try:
        with torch.inference_mode():
            yield
    finally:
        torch.set_num_threads(before)


def upsampled_peaks(heatmaps: torch.Tensor, factor: int) -> tuple[torch.Tensor, torch.Tensor]:
    """`reference_peaks` of square maps, as matrix products on a few at a time, which stay in the cache."""
    side = heatmaps.shape[3]
    weights = F.interpolate(torch.eye(side)[None, None], (side * factor, side), mode="bicubic")[0, 0]
    wide = heatmaps.flatten(0, 1) @ weights.T
    rows = torch.cat([(weights @ part).amax(2) for part in wide.split(2)]).argmax(1)
    peaks, columns = (weights[rows, None] @ wide)[:, 0].max(1)
    return torch.stack([columns, rows], 1).view(len(heatmaps), -1, 2), peaks.view(len(heatmaps), -1)


class TorchBackend(HostBackend):
    name = "torch"
    device = "cpu"
    precision = "fp32"
    max_batch = 4  # the paper's network takes much memory

    def __init__(self, bundle: Bundle, finder: Bundle, precision: str, threads: int | None) -> None:
        if precision not in ("auto", "fp32"):
            raise BackendError(f"torch on the CPU runs fp32 only; for {precision} use backend='onnxruntime'")
        super().__init__(bundle)
        assert bundle.landmarks.decode
        self._rule, self._threads, self._process = bundle.landmarks.decode, threads, ForkGuard()
        self._nets = {"landmarks": load_net(bundle), "finder": load_net(finder)}

    def run_finder(self, frames: np.ndarray) -> np.ndarray:
        with limited_threads(self._threads, self._process):
            return self._nets["finder"](torch.from_numpy(frames)).contiguous().numpy()

    def run_landmarks(self, crops: np.ndarray) -> Sequence[np.ndarray]:
        with limited_threads(self._threads, self._process):
            heatmaps, face_logit = self._nets["landmarks"](torch.from_numpy(crops))
            cells, peaks = upsampled_peaks(heatmaps, self._rule.factor)
            points = (cells + 0.5) * (self.size / (heatmaps.shape[3] * self._rule.factor)) - 0.5
            scores = scores_of(peaks, self._rule._asdict())
            return points.numpy(), scores.numpy(), face_logit.contiguous().numpy()

    def close(self) -> None:
        self._nets.clear()
