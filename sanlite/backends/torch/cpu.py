"""The PyTorch reference on the CPU: slow, and what the other backends are checked against."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch

from sanlite.backends.fork import ForkGuard
from sanlite.backends.host import HostBackend
from sanlite.errors import BackendError
from sanlite.model.bundle import Bundle
from sanlite.nets.decode import decode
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


class TorchBackend(HostBackend):
    name = "torch"
    device = "cpu"
    precision = "fp32"
    max_batch = 4  # the reference decode builds the large maps

    def __init__(self, bundle: Bundle, finder: Bundle, precision: str, threads: int | None) -> None:
        if precision not in ("auto", "fp32"):
            raise BackendError(f"torch on the CPU runs fp32 only; for {precision} use backend='onnxruntime'")
        super().__init__(bundle)
        self._rule, self._threads, self._process = bundle.meta["decode"], threads, ForkGuard()
        self._nets = {"landmarks": load_net(bundle), "finder": load_net(finder)}

    def run_finder(self, frames: np.ndarray) -> np.ndarray:
        with limited_threads(self._threads, self._process):
            return self._nets["finder"](torch.from_numpy(frames)).contiguous().numpy()

    def run_landmarks(self, crops: np.ndarray) -> Sequence[np.ndarray]:
        with limited_threads(self._threads, self._process):
            heatmaps, face_logit = self._nets["landmarks"](torch.from_numpy(crops))
            points, scores = decode(heatmaps, self.size, self._rule)
            return points.numpy(), scores.numpy(), face_logit.contiguous().numpy()

    def close(self) -> None:
        self._nets.clear()
