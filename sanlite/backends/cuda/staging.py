"""Telling the crop kernel where each crop's pixels are, and uploading only those of host frames."""

import math
import struct
import sys
from collections.abc import Sequence
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from sanlite.backends.cuda.device import DEFAULT_STREAM, Device
from sanlite.image import DeviceFrame, Frame, on_host

#: crop.cu's `Source`: pointer, three strides, the readable region, the unpadded size; then the affine.
HEAD = struct.Struct("<Q3q4i2i")
SOURCE_BYTES = HEAD.size + 6 * 4
#: The upload buffers' first and largest size. A batch that would need more is split.
FIRST_BYTES, MOST_BYTES = 8 << 20, 64 << 20
#: Handling one more region costs about as much as copying this many pixels.
REGION_COST = 10_000

Region = tuple[int, int, int, int]  # left, top, right, bottom; ends excluded
NO_REGION = (0, 0, 0, 0)


class FrameRegion(NamedTuple):
    """A region of a frame, and how many consecutive crops read from it."""

    frame: Frame
    region: Region
    crops: int


def area(region: Region) -> int:
    return (region[2] - region[0]) * (region[3] - region[1])


def crop_bounds(affine: Any, width: int, height: int) -> tuple[Any, Any, Any, Any]:
    """The box of frame pixels that a crop reads. `affine` is six numbers, or six arrays for many crops."""
    a, b, x, c, d, y = affine
    x = x + (a * (width - 1) + b * (height - 1)) / 2
    y = y + (c * (width - 1) + d * (height - 1)) / 2
    # One pixel more for the bilinear tap, and one for float32 rounding in the kernel.
    reach_x = (abs(a) * width + abs(b) * height) / 2 + 2
    reach_y = (abs(c) * width + abs(d) * height) / 2 + 2
    return x - reach_x, y - reach_y, x + reach_x, y + reach_y


def clip_to_frame(shape: Sequence[int], x0: float, y0: float, x1: float, y1: float) -> Region:
    if not math.isfinite(x0 + y0 + x1 + y1):
        return NO_REGION
    left, right = max(int(x0), 0), min(int(x1) + 1, shape[1])
    top, bottom = max(int(y0), 0), min(int(y1) + 1, shape[0])
    return (left, top, right, bottom) if left < right and top < bottom else NO_REGION


def plan_regions(frames: Sequence[Frame], affines: np.ndarray, width: int, height: int) -> list[FrameRegion]:
    """What to read for (N, 6) affines: one region for a frame's crops, or one each if that is smaller."""
    regions, end = [], 0
    for _, run in groupby(frames, id):
        start, end = end, end + len(list(run))
        frame, count = frames[start], end - start
        if isinstance(frame, DeviceFrame):
            regions.append(FrameRegion(frame, (0, 0, frame.shape[1], frame.shape[0]), count))
            continue
        if count > 1 and np.isfinite(affines[start:end]).all():
            x0, y0, x1, y1 = crop_bounds(affines[start:end].T.astype(np.float64), width, height)
            union = clip_to_frame(frame.shape, x0.min(), y0.min(), x1.max(), y1.max())
            if area(union) <= (x1 - x0) @ (y1 - y0) + count * REGION_COST:
                regions.append(FrameRegion(frame, union, count))
                continue
        for affine in affines[start:end].tolist():
            regions.append(
                FrameRegion(frame, clip_to_frame(frame.shape, *crop_bounds(affine, width, height)), 1)
            )
    return regions


def producer_stream(frame: DeviceFrame) -> int:
    """The stream to wait for. PyTorch's tensors name none, though work on its current one may be pending."""
    torch = sys.modules.get("torch")
    if frame.stream is None and torch is not None and isinstance(frame.owner, torch.Tensor):
        return torch.cuda.current_stream(frame.owner.device).cuda_stream or DEFAULT_STREAM
    return frame.stream or DEFAULT_STREAM


class Staging:
    """A table of each crop's source. Its address never changes, so one CUDA graph serves every frame."""

    def __init__(self, device: Device, slots: int) -> None:
        self._device = device
        table = device.pinned((slots, SOURCE_BYTES), np.uint8)
        self.table, self._entries = table.ptr, table.array
        self._entries[:] = 0
        self._affines = self._entries.view(np.float32)[:, -6:]
        self._used = 0
        self._host = device.pinned((FIRST_BYTES,), np.uint8)
        self._pixels = device.allocate(FIRST_BYTES)

    def load(self, frames: Sequence[Frame], affines: np.ndarray, width: int, height: int) -> int:
        """Stage the first crops, as many as fit, and say how many. Later slots give black crops.

        The stream must be idle.
        """
        rows = affines.reshape(-1, 6)
        count = len(rows)
        while True:
            regions = plan_regions(frames[:count], rows, width, height)
            nbytes = 3 * sum(
                [area(region) for frame, region, _ in regions if not isinstance(frame, DeviceFrame)]
            )
            if nbytes <= MOST_BYTES or count == 1:
                break
            count //= 2
        if nbytes > self._host.array.size:
            self._grow(nbytes)
        if count < self._used:  # old entries may point at frames that are gone
            self._entries[count : self._used] = 0
        self._used = count
        self._affines[:count] = rows[:count]

        slot = offset = 0
        for frame, region, crops in regions:
            if isinstance(frame, DeviceFrame):
                self._device.wait_for_stream(frame.ptr, producer_stream(frame))
                row, column, channel = frame.strides
                rgb = frame.channels == "rgb"
                layout = (frame.ptr + 2 * channel * rgb, row, column, -channel if rgb else channel)
            else:
                left, top, right, bottom = region
                pixels = on_host(frame)[top:bottom, left:right]
                self._host.array[offset : offset + pixels.size].reshape(pixels.shape)[...] = pixels
                layout = (self._pixels + offset, 3 * (right - left), 3, 1)
                offset += pixels.size
            HEAD.pack_into(self._entries.data, slot * SOURCE_BYTES, *layout, *region, width, height)
            if crops > 1:
                self._entries[slot + 1 : slot + crops, : HEAD.size] = self._entries[slot, : HEAD.size]
            slot += crops
        if offset:
            self._device.upload(self._pixels, self._host.array[:offset])
        return count

    def _grow(self, nbytes: int) -> None:
        device = self._device
        nbytes = max(nbytes, min(2 * self._host.array.size, MOST_BYTES))
        pixels = device.allocate(nbytes)
        try:
            host = device.pinned((nbytes,), np.uint8)
        except BaseException:
            device.free(pixels)
            raise
        old = self._pixels, self._host.ptr
        self._pixels, self._host = pixels, host
        for ptr in old:
            device.free(ptr)
