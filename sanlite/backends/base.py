"""What a backend does. It gets checked frames and crop transforms, and knows nothing of files or results."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from sanlite.backends.peaks import Peak, decode_peaks
from sanlite.image.frame import Frame, HostFrame, YuvFrame, in_host_memory, to_bgr

Crop = Callable[[HostFrame, np.ndarray, int, int], np.ndarray]  # an affine, a width and a height


class View(NamedTuple):
    """What the finder is to see of a frame: `geometry.crop(frame, affine, width, height)`, padded with zeros.

    The affine scales, shifts and turns by quarters. The padding lies right and below, to multiples of 32.
    """

    affine: np.ndarray
    width: int
    height: int
    padded_width: int
    padded_height: int
    from_first: np.ndarray | None = None  # the affine into the frame's first view, if that shows all of this


class Located(NamedTuple):
    """The landmark network's answer for N crops. The arrays are float32 and belong to the caller."""

    points: np.ndarray  # (N, K, 2) in the frame's pixels
    scores: np.ndarray  # (N, K)
    face_logit: np.ndarray  # (N,)


class Backend(ABC):
    """A finder and a landmark network on one runtime. Any thread may call it."""

    name: str  # "native", "onnxruntime", "tensorrt" or "torch"
    device: str  # "cpu" or "cuda:N"
    precision: str  # "fp32", "fp16" or "int8"
    #: True where each landmark has a cost of its own. Only those asked for are then computed, and since they
    #: need not outline the face, they earn no second pass and do not move its box.
    one_pass = False
    #: True where a small view costs only as much as its pixels, so a large frame is searched in windows.
    sparse = False
    #: How its TensorRT engines did against the CPU; see tensorrt/selfcheck.py.
    self_check: dict[str, Any] | None = None

    @abstractmethod
    def find(self, frame: Frame, view: View) -> np.ndarray:
        """The finder's float32 maps for a view: (5, padded_height / 8, padded_width / 8)."""

    def peaks(self, frame: Frame, views: Sequence[View], floor: float) -> list[list[Peak]]:
        """For each view of a frame, the peaks of the finder's maps whose logit is above `floor`."""
        return [decode_peaks(self.find(frame, view), floor) for view in views]

    @abstractmethod
    def locate(
        self, frames: Sequence[Frame], affines: np.ndarray, landmarks: Sequence[int] | None = None
    ) -> Located:
        """Landmarks for (N, 2, 3) affines, N >= 1, each into its own frame; only `landmarks`, if given."""

    def thumbnail(self, frame: Frame, affine: np.ndarray, width: int, height: int) -> np.ndarray:
        """A cheap, rough BGR crop of up to 64x64, black outside the frame. It may take one sample a pixel."""
        frame = in_host_memory(frame, "this backend")
        x, y = np.rint(affine @ _grid(width, height)).astype(np.intp).reshape(2, height, width)
        columns, rows = x.clip(0, frame.shape[1] - 1), y.clip(0, frame.shape[0] - 1)
        if isinstance(frame, YuvFrame):
            down, across = frame.shifts
            colours = rows >> down, columns >> across
            pixels = to_bgr(
                YuvFrame(frame.y[rows, columns], frame.u[colours], frame.v[colours], frame.matrix)
            )
        else:
            pixels = frame[rows, columns]
        pixels[(columns != x) | (rows != y)] = 0
        return pixels

    @abstractmethod
    def warmup(self) -> None:
        """Do now whatever a first call would have to build or capture."""

    @abstractmethod
    def close(self) -> None:
        """Free what the runtime holds. Closing twice is harmless."""


def read_once(frame: HostFrame, views: Sequence[View], crop: Crop) -> tuple[HostFrame, Sequence[View]]:
    """The first view in place of the frame, if the others can be taken from it."""
    inner = [view._replace(affine=view.from_first) for view in views if view.from_first is not None]
    return (crop(frame, *views[0][:3]), inner) if inner else (frame, views)


@cache
def _grid(width: int, height: int) -> np.ndarray:
    """A column of (x, y, 1) for each pixel."""
    rows, columns = np.indices((height, width), np.float32).reshape(2, -1)
    return np.stack([columns, rows, np.ones_like(rows)])
