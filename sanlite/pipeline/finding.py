"""Candidate faces: which views of a frame the finder sees, and how its maps become boxes."""

import math
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import cv2
import numpy as np

from sanlite.backends.base import Backend, View
from sanlite.geometry import Placement
from sanlite.image import Frame

# All in the finder's pixels.
LONG_SIDE = 320  # of the default view
SMALLEST_FACE = 16
STRIDE = 8
TILE = 1024  # the largest view, which bounds memory
TILE_MARGIN = 64  # context round the part that a tile answers for
LARGEST_TILED_FACE = 160  # a larger one may be cut by a tile's edge, and is left to the next level

MAX_ENLARGEMENT = 2
LEVEL_RATIO = 4
FAINTEST = 0.1  # the finder's probability, below which nothing is ever a candidate
FAINTEST_SMALL = 0.15  # the finder is unsure of faces near its smallest, which `min_face` asks for
SAME_FACE_IOU = 0.35
_NEIGHBOURS = np.ones((3, 3), np.uint8)


class Candidate(NamedTuple):
    logit: float
    box: tuple[float, float, float, float]  # the finder's own: x0, y0, x1, y1
    placement: Placement  # where the landmarks are likely to be


class Look(NamedTuple):
    """A view, and which of its faces count."""

    view: View
    roll: float  # of a face that is upright in this view
    columns: range  # of the maps
    rows: range
    largest: float


@lru_cache(maxsize=64)
def plan(height: int, width: int, min_face: float | None, any_rotation: bool) -> tuple[tuple[Look, ...], ...]:
    """The looks at a frame of this size, for each quarter turn.

    `min_face` sets the finest level. Coarser ones follow until the frame fits the default view, so large
    faces are still found, for a fifteenth more work.
    """
    long_side = max(height, width)
    scales = [min(SMALLEST_FACE / min_face if min_face else LONG_SIDE / long_side, MAX_ENLARGEMENT)]
    while round(scales[-1] * long_side) > LONG_SIDE:
        scales.append(scales[-1] / LEVEL_RATIO)
    return tuple(
        tuple(look for scale in scales for look in _level(height, width, scale, quarters))
        for quarters in range(4 if any_rotation else 1)
    )


def _level(height: int, width: int, scale: float, quarters: int) -> list[Look]:
    across, down = (height, width) if quarters % 2 else (width, height)
    size = np.maximum(np.rint([across * scale, down * scale]), 1).astype(int)
    cos, sin = ((1, 0), (0, 1), (-1, 0), (0, -1))[quarters]
    linear = np.array([[cos, -sin], [sin, cos]]) * [across, down] / size
    origin = np.array([width - 1, height - 1]) / 2 - linear @ (size - 1) / 2
    largest = LARGEST_TILED_FACE if size.max() > TILE else math.inf
    looks = []
    for top, tall, rows in _spans(int(size[1])):
        for left, wide, columns in _spans(int(size[0])):
            affine = np.column_stack([linear, origin + linear @ [left, top]]).astype(np.float32)
            view = View(affine, wide, tall, _padded(wide), _padded(tall))
            looks.append(Look(view, quarters * math.pi / 2, columns, rows, largest))
    return looks


def _padded(length: int) -> int:
    return -(-length // 32) * 32


def _spans(length: int) -> list[tuple[int, int, range]]:
    """Equal tiles along one axis: each one's start, length, and the cells that it answers for."""
    if length <= TILE:
        return [(0, length, range(_padded(length) // STRIDE))]
    inner = length - 2 * TILE_MARGIN
    count = math.ceil(inner / (TILE - 2 * TILE_MARGIN))
    pitch = _padded(math.ceil(inner / count))
    count = math.ceil(inner / pitch)
    tile = pitch + 2 * TILE_MARGIN
    # Neighbours share two cells, so a face on the seam is found twice and merged, never lost.
    first, last = TILE_MARGIN // STRIDE - 1, (tile - TILE_MARGIN) // STRIDE + 1
    return [
        (i * pitch, tile, range(first if i else 0, last if i < count - 1 else tile // STRIDE))
        for i in range(count)
    ]


def peaks(maps: np.ndarray, floor: float) -> list[tuple[int, int, float, float, float, float, float]]:
    """Column, row, logit, centre x, y, width and height for each local maximum of the logits above `floor`.

    Several cells fire for one face, so its box is the probability-weighted mean of those round the maximum.
    """
    logits = maps[0]
    tops = (logits >= cv2.dilate(logits, _NEIGHBOURS)) & (logits > floor)
    found = []
    for index in tops.ravel().nonzero()[0].tolist():
        row, column = divmod(index, logits.shape[1])
        top, left = max(row - 1, 0), max(column - 1, 0)
        cells = maps[:, top : row + 2, left : column + 2].transpose(1, 2, 0).tolist()
        best, dx, dy, log_w, _ = cells[row - top][column - left]
        peak_x, peak_y = column + dx, row + dy
        reach = math.exp(log_w)  # a quarter of the face, in cells: further off is the next face's cell
        total = sum_x = sum_y = sum_w = sum_h = 0.0
        for j, line in enumerate(cells, top):
            for i, (logit, dx, dy, log_w, log_h) in enumerate(line, left):
                if logit > floor and abs(i + dx - peak_x) + abs(j + dy - peak_y) < reach:
                    weight = sigmoid(logit)
                    total += weight
                    sum_x += weight * (i + dx)
                    sum_y += weight * (j + dy)
                    sum_w += weight * log_w
                    sum_h += weight * log_h
        x, y = STRIDE * sum_x / total + 3.5, STRIDE * sum_y / total + 3.5
        found.append((column, row, best, x, y, 32 * math.exp(sum_w / total), 32 * math.exp(sum_h / total)))
    return found


def sigmoid(logit: float) -> float:
    return 0.5 + 0.5 * math.tanh(logit / 2)  # the usual form overflows


def distinct(boxes: Sequence[Sequence[float]], merits: Sequence[float]) -> list[int]:
    """The indices of the boxes that no better one overlaps, best first."""
    if len(boxes) < 2:
        return list(range(len(boxes)))
    sized = [(x0, y0, x1 - x0, y1 - y0) for x0, y0, x1, y1 in boxes]
    least = min(merits)
    above_zero = [1 + merit - least for merit in merits]  # OpenCV drops the others
    return np.ravel(cv2.dnn.NMSBoxes(sized, above_zero, 0, SAME_FACE_IOU)).tolist()


class Search:
    """Runs a backend's finder over the views of a frame."""

    def __init__(
        self,
        meta: Mapping[str, Any],
        min_face: float | None,
        any_rotation: bool,
        min_confidence: float | None,
    ) -> None:
        # Each candidate costs a landmark pass, so faint ones are tried only for a caller who wants them.
        floor = meta["candidate_threshold"]
        if min_face is not None:
            floor = min(floor, FAINTEST_SMALL)
        if min_confidence is not None:
            floor = min(floor, max(min_confidence, FAINTEST))
        self._floor = math.log(floor / (1 - floor))
        self._shift, self._scale = meta["landmark_box"]["shift"], meta["landmark_box"]["scale"]
        self._min_face, self._any_rotation = min_face, any_rotation

    def candidates(self, backend: Backend, frame: Frame) -> list[Candidate]:
        """A face comes once for each quarter turn that shows it: the landmark network picks among those."""
        kept = []
        for looks in plan(frame.shape[0], frame.shape[1], self._min_face, self._any_rotation):
            found = []
            for look in looks:
                found += self._in_frame(backend.find(frame, look.view), look)
            if len(found) > 1:
                order = distinct([one.box for one in found], [one.logit for one in found])
                found = [found[index] for index in order]
            kept += found
        return kept

    def _in_frame(self, maps: np.ndarray, look: Look) -> list[Candidate]:
        (a, b, left), (c, d, top) = look.view.affine.tolist()
        found = []
        for column, row, logit, u, v, width, height in peaks(maps, self._floor):
            if column in look.columns and row in look.rows and width * height <= look.largest**2:
                x, y = a * u + b * v + left, c * u + d * v + top
                half_x, half_y = abs(a * width + b * height) / 2, abs(c * width + d * height) / 2
                side = self._scale * 2 * math.sqrt(half_x * half_y)
                down = self._shift * height
                placement = (x + b * down, y + d * down, side, side, look.roll)
                found.append(Candidate(logit, (x - half_x, y - half_y, x + half_x, y + half_y), placement))
        return found
