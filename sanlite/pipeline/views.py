"""Which views of a frame the finder sees: scaled, turned by quarters, and cut into tiles where large."""

import math
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from sanlite.backends.base import View
from sanlite.backends.peaks import STRIDE
from sanlite.pipeline.constants import CONSTANTS


class Tile(NamedTuple):
    """Where a view lies, and which of its peaks count."""

    quarters: int  # a face that is upright in the view is turned this often in the frame
    affine: list[float]  # the view's, row by row
    columns: range  # of the finder's maps
    rows: range
    largest_area: float


Plan = tuple[tuple[View, ...], tuple[Tile, ...]]


@lru_cache(maxsize=64)
def plan_views(height: int, width: int, min_face: float | None, any_rotation: bool) -> Plan:
    """The views of a frame of this size, and a tile for each.

    The finest scale is half the frame's size, within limits, or the one that `min_face` needs. Coarser ones
    follow while a face could be too large for the finder or be cut by a tile, for 4% more work.
    """
    long_side = max(height, width)
    default = min(max(CONSTANTS.view_scale * long_side, CONSTANTS.view_side), CONSTANTS.greatest_view_side)
    finest = CONSTANTS.smallest_face / min_face if min_face else default / long_side
    scales = [min(finest, CONSTANTS.max_enlargement)]
    while scales[-1] * min(height, width) > CONSTANTS.largest_face or scales[-1] * long_side > CONSTANTS.tile:
        scales.append(scales[-1] / CONSTANTS.level_ratio)
    turns = range(4 if any_rotation else 1)
    pairs = [pair for turn in turns for scale in scales for pair in _level(height, width, scale, turn)]
    views, tiles = zip(*pairs, strict=True)
    if len(views) > 1 and len(views) == len(turns) * len(scales) and scales[0] < 1:  # no tiles, no enlarging
        first, origin = np.linalg.inv(views[0].affine[:, :2]), views[0].affine * [0, 0, 1]
        affines = [(first @ (view.affine - origin)).round(5).astype(np.float32) for view in views]
        views = tuple(view._replace(from_first=affine) for view, affine in zip(views, affines, strict=True))
    return views, tiles


def plan_windows(whole: View, places: Iterable[tuple[float, float]]) -> Plan:
    """Parts of an upright view that show these places of the frame, or all of it where that is less work.

    They start at multiples of 32, so that the finder's cells lie where they do in the whole view.
    """
    (across, _, left), (_, down, top) = whole.affine.tolist()
    side, corners = CONSTANTS.window, list[tuple[int, int]]()
    wide, tall = min(side, whole.padded_width), min(side, whole.padded_height)
    reach = side / 2 - 2 * CONSTANTS.window_margin
    for x, y in places:
        # The corner of the window that would have it in the middle, or as near as the view allows.
        u = min(max((x - left) / across - wide / 2, 0), whole.padded_width - wide)
        v = min(max((y - top) / down - tall / 2, 0), whole.padded_height - tall)
        if not any(abs(u - column) < reach and abs(v - row) < reach for column, row in corners):
            corners.append((32 * round(u / 32), 32 * round(v / 32)))
    if len(corners) * wide * tall >= whole.padded_width * whole.padded_height:
        corners, wide, tall = [(0, 0)], whole.padded_width, whole.padded_height
    views, tiles = [], []
    for column, row in corners:
        affine = [across, 0, left + across * column, 0, down, top + down * row]
        size = min(wide, whole.width - column), min(tall, whole.height - row)
        views.append(View(np.array(affine, np.float32).reshape(2, 3), *size, wide, tall))
        cells = _inner(column, wide, whole.padded_width), _inner(row, tall, whole.padded_height)
        tiles.append(Tile(0, affine, *cells, math.inf))
    return tuple(views), tuple(tiles)


def _inner(start: int, length: int, whole: int) -> range:
    """The cells that a window answers for, along one axis. It needs no margin at the view's own edge."""
    before, after = (CONSTANTS.window_margin * inside for inside in (start > 0, start + length < whole))
    return range(before // STRIDE, (length - after) // STRIDE)


def _level(height: int, width: int, scale: float, quarters: int) -> Iterator[tuple[View, Tile]]:
    across, down = (height, width) if quarters % 2 else (width, height)
    size = np.maximum(np.rint([across * scale, down * scale]), 1).astype(int)
    cos, sin = ((1, 0), (0, 1), (-1, 0), (0, -1))[quarters]
    linear = np.array([[cos, -sin], [sin, cos]]) * [across, down] / size
    origin = np.array([width - 1, height - 1]) / 2 - linear @ (size - 1) / 2
    largest = CONSTANTS.largest_tiled_face if size.max() > CONSTANTS.tile else math.inf
    for top, tall, rows in _spans(int(size[1])):
        for left, wide, columns in _spans(int(size[0])):
            affine = np.column_stack([linear, origin + linear @ [left, top]]).astype(np.float32)
            view = View(affine, wide, tall, _padded(wide), _padded(tall))
            yield view, Tile(quarters, affine.ravel().tolist(), columns, rows, largest**2)


def _padded(length: int) -> int:
    return -(-length // 32) * 32


def _spans(length: int) -> list[tuple[int, int, range]]:
    """Equal tiles along one axis: each one's start, length, and the cells that it answers for."""
    if length <= CONSTANTS.tile:
        return [(0, length, range(_padded(length) // STRIDE))]
    margin = CONSTANTS.tile_margin
    inner = length - 2 * margin
    count = math.ceil(inner / (CONSTANTS.tile - 2 * margin))
    pitch = _padded(math.ceil(inner / count))
    count = math.ceil(inner / pitch)
    tile = pitch + 2 * margin
    # Neighbours share two cells, so a face on the seam is found twice and merged, never lost.
    first, last = margin // STRIDE - 1, (tile - margin) // STRIDE + 1
    return [
        (i * pitch, tile, range(first if i else 0, last if i < count - 1 else tile // STRIDE))
        for i in range(count)
    ]
