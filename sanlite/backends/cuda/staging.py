"""Telling the crop kernel where each crop's pixels are, and uploading only those of host frames."""

import struct
import sys
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

from sanlite.backends.cuda.device import DEFAULT_STREAM, Device
from sanlite.geometry import Region, clip_to_frame, crop_bounds
from sanlite.image.frame import BT601, DeviceFrame, Frame, HostFrame, YuvFrame, to_bgr

#: crop.cu's `Source`: three channels, the matrix, the readable region, the unpadded size; then the affine.
HEAD = struct.Struct("<" + 3 * "Q2q2i" + "48s4i2i")
SOURCE_BYTES = HEAD.size + 6 * 4
#: The upload buffers' first and largest size. A batch that would need more is split.
FIRST_BYTES, MOST_BYTES = 8 << 20, 64 << 20
#: Handling one more region costs about as much as copying this many pixels.
REGION_COST = 10_000

#: The fields of three `Channel`s in a row, then the matrix.
Layout = tuple[int | bytes, ...]
_AS_THEY_ARE = np.eye(3, 4, dtype=np.float32).tobytes()


class FrameRegion(NamedTuple):
    """A region of a frame, and how many consecutive crops read from it."""

    frame: Frame
    region: Region
    crops: int


def area(region: Region) -> int:
    return (region[2] - region[0]) * (region[3] - region[1])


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


def _interleaved(blue: int, row: int, column: int, channel: int) -> Layout:
    rest = row, column, 0, 0
    return blue, *rest, blue + channel, *rest, blue + 2 * channel, *rest, _AS_THEY_ARE


def device_layout(frame: DeviceFrame) -> Layout:
    first, (height, _, _), (row, column, channel) = frame.ptr, frame.shape, frame.strides
    if frame.channels == "bgr":
        return _interleaved(first, row, column, channel)
    if frame.channels == "rgb":
        return _interleaved(first + 2 * channel, row, column, -channel)
    u, to_v, *rest = {
        "nv12": (first + height * row, column, row, 2 * column, 1, 1),
        "i420": (first + height * row, height * row // 4, row // 2, column, 1, 1),
        "yuyv": (first + channel, column, row, 2 * column, 0, 1),
    }[frame.channels]
    return first, row, column, 0, 0, u, *rest, u + to_v, *rest, BT601.tobytes()


class Staging:
    """A table of each crop's source. Its address never changes, so one CUDA graph serves every frame."""

    def __init__(self, device: Device, slots: int) -> None:
        self._device = device
        table = device.pinned((slots, SOURCE_BYTES), np.uint8)
        self.table, self._entries = table.ptr, table.array
        self._entries[:] = 0
        self._affines = self._entries.view(np.float32)[:, -6:]
        self._used = self._filled = 0  # slots, and bytes of the upload buffer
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

        slot = self._filled = 0
        for frame, region, crops in regions:
            if isinstance(frame, DeviceFrame):
                self._device.wait_for_stream(frame.ptr, producer_stream(frame))
                layout = device_layout(frame)
            else:
                layout = self._stage(frame, region)
            HEAD.pack_into(self._entries.data, slot * SOURCE_BYTES, *layout, *region, width, height)
            if crops > 1:
                self._entries[slot + 1 : slot + crops, : HEAD.size] = self._entries[slot, : HEAD.size]
            slot += crops
        if self._filled:
            self._device.upload(self._pixels, self._host.array[: self._filled])
        return count

    def _stage(self, frame: HostFrame, region: Region) -> Layout:
        """Copy a region to the upload buffer, in at most three bytes a pixel."""
        left, top, right, bottom = region
        if not area(region):
            return _interleaved(0, 0, 0, 0)
        if not isinstance(frame, YuvFrame):
            pixels = frame[top:bottom, left:right]
            return _interleaved(*self._copy(pixels if pixels.strides[1:] == (3, 1) else to_bgr(pixels)), 3, 1)
        fields: list[int] = []
        for plane, (down, across) in zip(frame[:3], ((0, 0), frame.shifts, frame.shifts), strict=True):
            part = plane[top >> down : bottom + down >> down, left >> across : right + across >> across]
            fields += *self._copy(part), 1, down, across
        return *fields, frame.matrix.tobytes()

    def _copy(self, pixels: np.ndarray) -> tuple[int, int]:
        """Where the pixels will lie on the device, and the bytes of a row."""
        start, self._filled = self._filled, self._filled + pixels.size
        self._host.array[start : self._filled].reshape(pixels.shape)[...] = pixels
        return self._pixels + start, pixels.size // len(pixels)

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
