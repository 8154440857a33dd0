"""Boxes, crop transforms and the crop itself.

An affine is a 2x3 float32 matrix that maps a crop's pixel to the frame's pixel. A pixel's centre is a whole
number. A roll is in radians: the angle of the line from the image-left eye to the other, clockwise on screen.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import cv2
import numpy as np
from numpy.typing import ArrayLike

Box = tuple[float, float, float, float]  # x0, y0, x1, y1
Region = tuple[int, int, int, int]  # left, top, right, bottom; ends excluded
T = TypeVar("T")

MAX_TAPS = 4
_ENDS = np.array([0, -1])
_BILINEAR = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP


class RotatedBox(NamedTuple):
    """The tight box of a face's landmarks, along the face's own axes."""

    x: float  # of the centre
    y: float
    width: float
    height: float
    roll: float

    def square(self) -> Box:
        """An upright square of about its size, for measuring overlap."""
        x, y, width, height, _ = self
        half = (width + height) / 4
        return x - half, y - half, x + half, y + half


class CropRule(NamedTuple):
    """How a model's crop frames a face."""

    size: int  # of the crop, in pixels
    scale: float  # the crop's extent over the box's
    square: bool  # whether the box is made square first; else the crop stretches it

    @classmethod
    def from_meta(cls, rule: Mapping[str, Any], size: int) -> "CropRule":
        """From the `crop` table of a model.json or a recipe."""
        square = rule["rule"] == "square"
        return cls(size, rule["scale"] if square else 1 + 2 * rule["margin"], square)

    def affines(self, boxes: Iterable[Sequence[float]]) -> np.ndarray:
        """The (N, 2, 3) affines of the crops round rotated boxes."""
        size, scale, square = self
        step, half = scale / size, (size - 1) / 2
        values: list[float] = []
        for x, y, width, height, roll in boxes:
            if square:
                width = height = width if width > height else height
            cos, sin = math.cos(roll) * step, math.sin(roll) * step
            a, b, c, d = cos * width, -sin * height, sin * width, cos * height
            values += a, b, x - (a + b) * half, c, d, y - (c + d) * half
        return np.array(values, np.float32).reshape(-1, 2, 3)


class ShapeModel:
    """A (K, K) matrix on points taken as complex numbers, x + iy.

    Its rows sum to 1, so it commutes with shifts, turns and scaling, and needs no alignment first.
    """

    def __init__(self, matrix: np.ndarray) -> None:
        self.matrix = matrix
        # A stack of single rows. For a whole matrix, BLAS would wake its threads.
        self._rows = np.ascontiguousarray(matrix[:, None], np.complex64)

    def __call__(self, points: np.ndarray) -> np.ndarray:
        """Corrected float32 (N, K, 2) points. A face's result does not depend on the others."""
        corrected: np.ndarray = self._rows @ as_complex(points)[:, None, :, None]
        return corrected[..., 0].view(np.float32)


def as_complex(points: np.ndarray) -> np.ndarray:
    """(N, K, 2) points as (N, K) complex64, x + iy, in the same memory if they are contiguous float32."""
    return np.ascontiguousarray(points, np.float32).view(np.complex64)[..., 0]


def taps(step: float) -> int:
    """Bilinear taps along each axis of a crop pixel that spans `step` frame pixels."""
    return min(max(math.ceil(step / 2 - 0.001), 1), MAX_TAPS)


def crop_bounds(affine: Any, width: int, height: int) -> tuple[Any, Any, Any, Any]:
    """The box of frame pixels that a crop reads. `affine` is six numbers, or six arrays for many crops."""
    a, b, x, c, d, y = affine
    x = x + (a * (width - 1) + b * (height - 1)) / 2
    y = y + (c * (width - 1) + d * (height - 1)) / 2
    # One pixel more for the bilinear tap, and one for float32 rounding.
    reach_x = (abs(a) * width + abs(b) * height) / 2 + 2
    reach_y = (abs(c) * width + abs(d) * height) / 2 + 2
    return x - reach_x, y - reach_y, x + reach_x, y + reach_y


def clip_to_frame(shape: Sequence[int], x0: float, y0: float, x1: float, y1: float) -> Region:
    if not math.isfinite(x0 + y0 + x1 + y1):
        return 0, 0, 0, 0
    left, right = max(int(x0), 0), min(int(x1) + 1, shape[1])
    top, bottom = max(int(y0), 0), min(int(y1) + 1, shape[0])
    return (left, top, right, bottom) if left < right and top < bottom else (0, 0, 0, 0)


def crop(
    frame: np.ndarray,
    affine: np.ndarray,
    width: int,
    height: int,
    out: np.ndarray | None = None,
    outside: int = 0,
) -> np.ndarray:
    """Sample a crop of an array, into `out` if given. It is black outside the frame, or a plane's `outside`.

    Each pixel is the mean of n x n evenly spaced bilinear taps, so a large face does not alias, and the cost
    depends on the crop's size alone.
    """
    (a, b, x), (c, d, y) = affine.tolist()
    n = taps(max(math.hypot(a, c), math.hypot(b, d)))
    if n == 1:
        return cv2.warpAffine(frame, affine, (width, height), out, _BILINEAR, borderValue=outside)
    first = 0.5 / n - 0.5
    fine = np.array([[a / n, b / n, x + (a + b) * first], [c / n, d / n, y + (c + d) * first]])
    samples = cv2.warpAffine(frame, fine, (width * n, height * n), None, _BILINEAR, borderValue=outside)
    return _mean_of_taps(samples, n, out)


def shrink(frame: np.ndarray, width: int, height: int, out: np.ndarray | None = None) -> np.ndarray:
    """The whole array at a smaller size: what `crop` gives, several times faster."""
    n = taps(max(frame.shape[0] / height, frame.shape[1] / width))
    if n == 1:
        return cv2.resize(frame, (width, height), out)
    return _mean_of_taps(cv2.resize(frame, (width * n, height * n)), n, out)


def _mean_of_taps(samples: np.ndarray, n: int, out: np.ndarray | None) -> np.ndarray:
    # INTER_AREA gives the same, but is vectorised only for halving, which a bilinear resize does as well.
    width, height = samples.shape[1] // n, samples.shape[0] // n
    if n == 3:
        samples = cv2.blur(samples, (3, 3))  # the resize then lands on each block's middle pixel
    elif n == 4:
        samples = cv2.resize(samples, (2 * width, 2 * height))
    return cv2.resize(samples, (width, height), out)


def box_affines(boxes: ArrayLike, rule: Mapping[str, Any], size: int, roll: ArrayLike = 0) -> np.ndarray:
    """`CropRule.affines` for (N, 4) tight boxes. `roll`, one or one a box, turns a box about its centre."""
    rows = np.asarray(boxes).reshape(-1, 4).tolist()
    rolls = np.full(len(rows), roll).tolist()
    placements = (
        ((x0 + x1) / 2, (y0 + y1) / 2, x1 - x0, y1 - y0, angle)
        for (x0, y0, x1, y1), angle in zip(rows, rolls, strict=True)
    )
    return CropRule.from_meta(rule, size).affines(placements)


def apply(affines: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Map (..., K, 2) crop points to the frame through (..., 2, 3) affines."""
    return points @ affines[..., :2].swapaxes(-1, -2) + affines[..., None, :, 2]


def tight_boxes(points: np.ndarray) -> np.ndarray:
    """The (..., 4) boxes that just hold (..., K, 2) points."""
    ordered = points.copy()
    ordered.sort(-2)  # three times as fast as `min` and `max` along a middle axis
    return ordered.take(_ENDS, -2).reshape(*points.shape[:-2], 4)


def rotated_boxes(points: np.ndarray, rolls: Sequence[float]) -> list[RotatedBox]:
    """The boxes that just hold float32 (N, K, 2) points, each along the axes that its roll gives."""
    axes: list[float] = []
    for roll in rolls:
        cos, sin = math.cos(roll), math.sin(roll)
        axes += cos, sin, -sin, cos, -cos, -sin, sin, -cos  # the face's right, down, left and up
    along = np.array(axes, np.float32).reshape(-1, 4, 2) @ points.swapaxes(1, 2)
    boxes, item = [], along.item
    for row, (i, j, k, m) in enumerate(along.argmax(2).tolist()):  # `max` takes four times as long
        right, down, left, up = item(row, 0, i), item(row, 1, j), item(row, 2, k), item(row, 3, m)
        cos, sin, u, v = axes[8 * row], axes[8 * row + 1], (right - left) / 2, (down - up) / 2
        boxes.append(RotatedBox(cos * u - sin * v, sin * u + cos * v, right + left, down + up, rolls[row]))
    return boxes


def non_max_suppression(ranked: list[T], boxes: list[Box], max_overlap: float) -> list[T]:
    """`ranked`, best first, less each one whose box has an IoU above `max_overlap` with a better one's."""
    sized = [(x0, y0, x1 - x0, y1 - y0) for x0, y0, x1, y1 in boxes]
    kept = cv2.dnn.NMSBoxes(sized, range(len(sized), 0, -1), 0, max_overlap)
    return ranked if len(kept) == len(ranked) else [ranked[index] for index in kept]


def iou(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Intersection over union of (A, 4) and (B, 4) boxes, as (A, B)."""
    overlap = np.maximum(np.minimum(a[:, None, 2:], b[:, 2:]) - np.maximum(a[:, None, :2], b[:, :2]), 0)
    shared = overlap[..., 0] * overlap[..., 1]
    area_a, area_b = ((boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1]) for boxes in (a, b))
    return shared / np.maximum(area_a[:, None] + area_b - shared, 1e-9)
