"""What a frame is: an upright picture of bytes, which stays in the memory and layout that it came in.

Every frame has a `shape` of (height, width, 3). As an array, it is a BGR view with any strides, which also
describes RGB, BGRA and gray.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import cv2
import numpy as np
from numpy.lib.stride_tricks import as_strided

from sanlite.errors import InputError

#: Red's and blue's shares of the brightness, by the matrix's number in ITU-T H.273. Any other is BT.601.
_SHARES = {1: (0.2126, 0.0722), 4: (0.3, 0.11), 7: (0.212, 0.087), 9: (0.2627, 0.0593), 10: (0.2627, 0.0593)}


class YuvFrame(NamedTuple):
    """Three uint8 planes with any strides. Along each axis, `u` and `v` may be half as long as `y`."""

    y: np.ndarray
    u: np.ndarray
    v: np.ndarray
    matrix: np.ndarray  # float32 (3, 4), from (Y, U, V, 1) to BGR

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.y.shape[0], self.y.shape[1], 3

    @property
    def shifts(self) -> tuple[int, int]:
        """How far to shift a pixel's row and column to the right, to get those of its colour."""
        return int(self.u.shape[0] != self.y.shape[0]), int(self.u.shape[1] != self.y.shape[1])

    def copy(self) -> "YuvFrame":
        return YuvFrame(self.y.copy(), self.u.copy(), self.v.copy(), self.matrix)


@dataclass(frozen=True)
class DeviceFrame:
    """A uint8 image in CUDA memory, as `__cuda_array_interface__` describes it."""

    ptr: int
    shape: tuple[int, int, int]  # of the picture
    strides: tuple[int, int, int]  # of the array, in bytes; the last is 0 if it has one channel
    channels: str  # as `load_image` takes it
    stream: int | None  # the producer's stream, to wait for; None where it names none
    owner: object  # keeps the memory alive


HostFrame = np.ndarray | YuvFrame
Frame = HostFrame | DeviceFrame


@cache
def yuv_matrix(standard: int, full_range: bool) -> np.ndarray:
    """A `YuvFrame`'s matrix, for a standard's number in ITU-T H.273, which is FFmpeg's `colorspace`."""
    red, blue = _SHARES.get(standard, (0.299, 0.114))
    to_blue, to_red, green = 2 - 2 * blue, 2 - 2 * red, 1 - red - blue
    linear = np.array([[1, to_blue, 0], [1, -to_blue * blue / green, -to_red * red / green], [1, 0, to_red]])
    if not full_range:
        linear *= [255 / 219, 255 / 224, 255 / 224]
    return np.column_stack([linear, -linear @ [0 if full_range else 16, 128, 128]]).astype(np.float32)


BT601 = yuv_matrix(6, False)  # what OpenCV assumes of a camera's buffer


def in_host_memory(frame: Frame, reader: str) -> HostFrame:
    """The frame, for a `reader` that works on the CPU."""
    if isinstance(frame, DeviceFrame):
        raise InputError(
            f"the image is in GPU memory, but {reader} reads the host's here: copy it there, "
            "or predict with backend='tensorrt' or 'torch' and device='cuda'"
        )
    return frame


def to_bgr(frame: Frame, reader: str = "sanlite") -> np.ndarray:
    """The frame as a contiguous BGR array. One that is so already is not copied, so never write to it."""
    frame = in_host_memory(frame, reader)
    if isinstance(frame, YuvFrame):
        (height, width, _), (down, across) = frame.shape, frame.shifts
        u, v = (
            cv2.resize(plane, None, None, 1 << across, 1 << down, cv2.INTER_NEAREST)[:height, :width]
            for plane in (frame.u, frame.v)
        )
        pixels = cv2.merge([frame.y, u, v])
        return cv2.transform(pixels, frame.matrix, pixels)
    # numpy would copy these byte by byte.
    if frame.strides[2] == 0:
        return cv2.cvtColor(frame[..., 0], cv2.COLOR_GRAY2BGR)
    if frame.strides[1:] == (3, -1):
        return cv2.cvtColor(frame[..., ::-1], cv2.COLOR_RGB2BGR)
    if frame.strides[1:] in ((4, 1), (4, -1)) and frame.shape[1] > 1:
        step, out = frame.strides[2], np.empty(frame.shape, np.uint8)
        # The last pixel may have no fourth byte.
        padded = as_strided(frame[..., ::step], (len(frame), frame.shape[1] - 1, 4), (frame.strides[0], 4, 1))
        cv2.cvtColor(padded, cv2.COLOR_BGRA2BGR if step == 1 else cv2.COLOR_RGBA2BGR, out[:, :-1])
        out[:, -1] = frame[:, -1]
        return out
    return np.ascontiguousarray(frame)


def rearranged(frame: HostFrame, view: Callable[[np.ndarray], np.ndarray]) -> HostFrame:
    """The frame turned or mirrored by `view`, such as `np.rot90`, which gets each plane or the BGR array."""
    if isinstance(frame, YuvFrame):
        return YuvFrame(view(frame.y), view(frame.u), view(frame.v), frame.matrix)
    return view(frame)
