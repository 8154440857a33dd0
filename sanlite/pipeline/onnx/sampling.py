"""The finder's view and the faces' crops as ONNX nodes, sampled as `sanlite.geometry` samples them."""

import numpy as np
from numpy.typing import DTypeLike

from sanlite.export.graphs.tensor import Tensor, concat, hypot
from sanlite.geometry import MAX_TAPS, taps
from sanlite.image.frame import BT601
from sanlite.pipeline.constants import CONSTANTS
from sanlite.pipeline.views import plan_views

Length = Tensor | int
FIXED_TAPS = 2  # with fixed shapes every crop pays for them all


def _taps(step: Tensor, most: int = MAX_TAPS) -> Tensor:
    return (step / 2 - 0.001).op("Ceil").clip(1, most)


def _from_nv12(planes: Tensor, width: int, height: int) -> Tensor:
    """(H, W, 3) BGR. Each pixel takes the colour of its 2x2 block, as in OpenCV."""
    luma = planes.take(np.arange(height)).reshape(height // 2, 2, width // 2, 2, 1)
    u, v = planes.take(height + np.arange(height // 2)).reshape(height // 2, 1, width // 2, 1, 2).split(2, 4)
    colour = u * BT601[:, 1] + v * BT601[:, 2] + BT601[:, 3]
    return (luma * BT601[:, 0] + colour).clip(0, 255).reshape(height, width, 3)


class Image:
    """The uint8 input, which it samples as `pixel_type`. With `frame`, its width and height are constants."""

    def __init__(
        self, pixels: Tensor, frame: tuple[int, int] | None, channels: str | None, pixel_type: DTypeLike
    ) -> None:
        self.frame, self.pixel_type = frame, pixel_type
        self.size = pixels.like(frame) if frame else pixels.op("Shape").take([1, 0]).cast(np.float32)
        if frame:  # TensorRT can only cast uint8. Elsewhere a large photo is cheaper left as it is.
            pixels = pixels.cast(np.float32)
            pixels = _from_nv12(pixels, *frame) if channels == "nv12" else pixels
        self.pixels = pixels.op("Unsqueeze", pixels.ints([0]))

    def scale(self) -> Tensor:
        """Of the finest view, as `plan_views` chooses it."""
        long = self.size.max(0)
        side = (long * CONSTANTS.view_scale).clip(CONSTANTS.view_side, CONSTANTS.greatest_view_side)
        return (side / long).minimum(CONSTANTS.max_enlargement)

    def view(self, level: int = 0) -> tuple[Tensor, Tensor]:
        """The finder's (1, H, W, 3) input, and the width and height of one of its pixels in the image."""
        if self.frame:
            view = plan_views(self.frame[1], self.frame[0], None, False)[0][level]
            n = taps(max(self.frame[0] / view.width, self.frame[1] / view.height))
            padding = view.padded_width - view.width, view.padded_height - view.height
            return self._scaled(view.width, view.height, n, *padding), self.size / [view.width, view.height]
        size = (self.size * self.scale() / CONSTANTS.level_ratio**level).op("Round").maximum(1)
        (width, height), (right, below) = size.split(2), ((size / 32).op("Ceil") * 32 - size).split(2)
        step = self.size / size
        return self._scaled(width, height, _taps(step.max(0)), right, below), step

    def _scaled(self, width: Length, height: Length, n: Length, right: Length, below: Length) -> Tensor:
        """Each pixel the mean of n x n samples, with black to the right and below."""
        fine = self.pixels.op(
            "Resize", None, None, self.size.ints([1, height * n, width * n, 3]), mode="linear"
        )
        rows = fine.transpose(0, 3, 1, 2).cast(np.float32).reshape(3 * height, n, -1).sum(1, 0)
        columns = rows.reshape(-1, n).transpose(1, 0).sum(0, 0)
        seen = (columns / (n * n)).op("Round").reshape(1, 3, height, width)
        padded = seen.op("Pad", seen.ints([0, 0, 0, 0, 0, 0, below, right]))
        return padded.transpose(0, 2, 3, 1).cast(self.pixel_type)

    def crops(self, centre: Tensor, right: Tensor, down: Tensor, side: int) -> Tensor:
        """(N, side, side, 3) crops. The arguments are (N, 2): the middle, and a pixel's step each way."""
        pixels, size, most = self.pixels, self.size, FIXED_TAPS if self.frame else MAX_TAPS
        n = _taps(hypot(*right.split(2, 1)).maximum(hypot(*down.split(2, 1))), most)
        tap = size.like(np.arange(most))
        if not self.frame:  # only as many taps as the largest face needs, and only the pixels round the faces
            tap = tap.op("Slice", size.ints([0]), size.ints(n.max(0, 0)))
            reach = (abs(right) + abs(down)) * (side / 2) + 2
            start = (centre - reach).min(0, 0).op("Floor").clip(0, size - 1)
            stop = (centre + reach).max(0, 0).op("Ceil").clip(start + 1, size)
            pixels = pixels.op("Slice", size.ints(start), size.ints(stop), size.ints([2, 1]))
            centre, size = centre - start, stop - start

        along = ((tap + 0.5) / n - 0.5).reshape(0, 0, 1, 1) + (np.arange(side)[:, None] - (side - 1) / 2)

        def turned() -> list[Tensor]:
            # GridSample's positions run from -1 to 1. Each axis has (N, taps, side, 2) of them.
            across, below = (along * (step * 2 / size).reshape(-1, 1, 1, 2) for step in (right, down))
            below += ((centre * 2 + 1) / size - 1).reshape(-1, 1, 1, 2)
            below = below.op("Tile", size.ints([1, 1, 1, side])).reshape(0, 0, 1, side, 2 * side)
            grid = (below + across.reshape(0, 1, -1, 1, 2 * side)).reshape(1, -1, side, 2)
            samples = pixels.transpose(0, 3, 1, 2).cast(np.float32).op("GridSample", grid)
            weight = (tap < n) / n
            weight = (weight.reshape(0, -1, 1) * weight.reshape(0, 1, -1)).reshape(0, -1, 1)
            shape = concat([size.ints([3]), weight.op("Shape").take([0, 1]), size.ints([side * side])], 0)
            mean = (samples.op("Reshape", shape) * weight).sum(2, 0)
            return [mean.reshape(3, -1, side, side).transpose(1, 2, 3, 0)]

        def upright() -> list[Tensor]:
            # The same for one upright crop, far faster: mix whole rows, and then whole columns.
            # `at` is (x and y, side, 1, taps), and each tap reads the cell before it and the one after.
            at = along.reshape(-1, side).transpose(1, 0).reshape(1, side, 1, -1)
            at = at * (right + down).reshape(2, 1, 1, 1) + centre.reshape(2, 1, 1, 1)
            cells = concat([at.op("Floor"), at.op("Floor") + 1], 3)
            inside = cells.clip(0, size.reshape(2, 1, 1, 1) - 1)
            weight = (1 - abs(cells - concat([at, at], 3))) * (abs(inside - cells) < 0.5) / n
            mixed, index = pixels.op("Flatten", axis=2), inside.reshape(2, side, -1)
            for axis, shape in ((1, (-1, 3 * side)), (0, (1, side, side, 3))):
                mixed = weight.take(axis) @ mixed.take(index.take(axis)).cast(np.float32)
                mixed = mixed.reshape(side if axis else 3 * side, -1).transpose(1, 0).reshape(*shape)
            return [mixed]

        if self.frame:
            (mean,) = turned()
        else:
            several = right.op("Shape").take([0]).cast(np.float32) - 1
            (mean,) = (several + abs(right.take([1], 1)).max(0, 0)).choose(turned, upright)
        return mean.op("Round").cast(self.pixel_type)
