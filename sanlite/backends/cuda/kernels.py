"""The kernels of crop.cu and decode.cu, as Python calls that enqueue them."""

from pathlib import Path

import numpy as np

from sanlite.backends.cuda.device import Device, DeviceArray
from sanlite.backends.cuda.staging import HEAD, SOURCE_BYTES
from sanlite.errors import BackendError
from sanlite.model.description import Decode

#: decode.cu's `Peak`.
PEAK = np.dtype([("x", "<i4"), ("y", "<i4"), ("value", "<f4")])
CROP_THREADS = 256
#: Enough to fill a large GPU. More would only read the table across the bus more often.
CROP_BLOCKS = 1024
DECODE_THREADS = 128


class Kernels:
    def __init__(self, device: Device, cache_dir: Path | None) -> None:
        self._device = device
        (self._crop,) = device.load(device.compile("crop", cache_dir), ["crop"])
        fp32, fp16, self._place = device.load(
            device.compile("decode", cache_dir), ["decode_fp32", "decode_fp16", "place"]
        )
        self._decode = {"float32": fp32, "float16": fp16}

    def crop(self, table: int, crops: DeviceArray) -> None:
        """Fill uint8 (N, H, W, 3) `crops` from the first N sources of a staging table."""
        count, height, width, _ = crops.shape
        blocks = min(-(-width * height // CROP_THREADS), -(-CROP_BLOCKS // count))
        arguments: list[np.generic] = [
            np.uint64(table),
            np.int32(width),
            np.int32(height),
            np.int32(blocks),
            np.uint64(crops.ptr),
        ]
        self._device.launch(self._crop, count * blocks, CROP_THREADS, arguments)

    def decode(self, heatmaps: DeviceArray, factor: int, peaks: int) -> None:
        """Write a PEAK for each of (N, K, H, W) `heatmaps`, upsampled by `factor`."""
        faces, points, height, width = heatmaps.shape
        kernel = self._decode.get(np.dtype(heatmaps.dtype).name)
        if kernel is None:
            raise BackendError(f"heatmaps must be float32 or float16, not {heatmaps.dtype}")
        if factor < 1 or not 0 < height * width * factor**2 < 2**30:
            raise BackendError(
                f"cannot upsample {width}x{height} heatmaps by {factor}: the limit is 2^30 pixels"
            )
        strides = heatmaps.strides or (points * height * width, height * width, width, 1)
        sizes = map(np.int32, (points, height, width, factor))
        arguments: list[np.generic] = [
            np.uint64(heatmaps.ptr),
            *map(np.int64, strides),
            *sizes,
            np.uint64(peaks),
        ]
        self._device.launch(kernel, faces * points, DECODE_THREADS, arguments)

    def place(
        self,
        peaks: int,
        logits: int,
        table: int,
        shape: tuple[int, ...],
        size: int,
        rule: Decode,
        results: list[int],
    ) -> None:
        """Write points, scores and face logits to `results`, from the peaks of heatmaps of `shape`."""
        faces, points, height, width = shape
        temperature = rule.temperature if rule.score == "sigmoid" else 0
        arguments: list[np.generic] = [
            *map(np.uint64, (peaks, logits, table + HEAD.size)),
            *map(np.int32, (SOURCE_BYTES // 4, points)),
            *map(np.float32, (size / (width * rule.factor), size / (height * rule.factor), temperature)),
            *map(np.uint64, results),
        ]
        self._device.launch(self._place, faces, DECODE_THREADS, arguments)
