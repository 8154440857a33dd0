"""Where to crop: round a caller's boxes, and again round the points where they show a poor crop."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sanlite.backends.base import Located
from sanlite.errors import InputError
from sanlite.geometry import Placement, crop_affines
from sanlite.image import MAX_SIDE
from sanlite.pipeline.finding import Candidate
from sanlite.schemes import scheme_for

# A crop is poor beyond any of these. Chosen on validation faces.
MAX_SHIFT = 0.07  # of the face's size
MAX_ZOOM = 1.12
MAX_ROLL = math.radians(15)
TRUST = 20  # of two passes, one whose mean score is higher by 0.1 counts e^2 times as much

# Fitted to the boxes of WIDER FACE's training scenes.
FOREHEAD = 0.32  # above the landmarks, in their height
POINTS_SHARE = 0.8  # of a found face's box; the rest is the finder's

_ORDER = "expected x0, y0, x1, y1 in pixels, with x0 < x1 and y0 < y1"


def given_faces(boxes: ArrayLike, height: int, width: int) -> list[Candidate]:
    """Check a caller's boxes for an image of this size."""
    try:
        array = np.asarray(boxes, np.float64)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"cannot read boxes as rows of four numbers ({error}); {_ORDER}") from error
    if array.shape in ((0,), (4,)):
        array = array.reshape(-1, 4)
    if array.ndim != 2 or array.shape[1] != 4:
        raise InputError(f"boxes has shape {array.shape}, not (N, 4); {_ORDER}")
    faces = []
    for index, (x0, y0, x1, y1) in enumerate(array.tolist()):
        wide, tall = x1 - x0, y1 - y0
        if not (1 < wide < 2 * MAX_SIDE and 1 < tall < 2 * MAX_SIDE):
            fault = _size_fault(wide, tall)
        elif x1 <= 0 or y1 <= 0 or x0 >= width or y0 >= height:
            fault = f"lies wholly outside the {width}x{height} image"
        else:
            faces.append(Candidate(0.0, (x0, y0, x1, y1), (x0 + wide / 2, y0 + tall / 2, wide, tall, 0.0)))
            continue
        raise InputError(f"box {index}, [{x0:g}, {y0:g}, {x1:g}, {y1:g}], {fault}; {_ORDER}")
    return faces


def _size_fault(wide: float, tall: float) -> str:
    if not math.isfinite(wide + tall):
        return "holds NaN or infinity"
    if min(wide, tall) < 0:
        return "is inverted"
    return "is empty (a pixel wide or less)" if min(wide, tall) <= 1 else "is larger than any image"


def blend(points: np.ndarray, scores: np.ndarray, rows: list[int], second: Located) -> None:
    """Merge a second pass into these rows of the first. Their mean beats either, unless one went astray."""
    gain = (second.scores - scores[rows]).mean(axis=1, keepdims=True)
    share = 1 / (1 + np.exp(-TRUST * gain))
    points[rows] += share[..., None] * (second.points - points[rows])
    scores[rows] += share * (second.scores - scores[rows])


class Placer:
    """A bundle's crop rule, forwards (`affines`) and backwards (`fit`)."""

    def __init__(self, meta: Mapping[str, Any]) -> None:
        self._rule, self._size = meta["crop"], meta["input_size"]
        self._square = self._rule["rule"] == "square"
        scheme = scheme_for(meta["landmarks"]["count"])
        jaw = scheme.regions.get("jaw")
        self._eyes_and_chin = np.array([*scheme.eyes, jaw[len(jaw) // 2]]) if scheme.eyes and jaw else None
        self._has_outline = len(jaw or ()) > 1  # a chin alone does not say how wide the face is

    def affines(self, placements: Sequence[Placement]) -> np.ndarray:
        return crop_affines(placements, self._rule, self._size)

    def fit(self, placements: Sequence[Placement], points: np.ndarray) -> list[Placement]:
        """Where faces really are, by the (N, K, 2) points found at `placements`."""
        if self._eyes_and_chin is None:
            rolls = [placement[4] for placement in placements]
        else:  # across the eyes plus down to the chin, turned a quarter: a profile has hardly any eye line
            rolls = [
                math.atan2(y1 - y0 - (x - (x0 + x1) / 2), x1 - x0 + (y - (y0 + y1) / 2))
                for (x0, y0), (x1, y1), (x, y) in points.take(self._eyes_and_chin, 1).tolist()
            ]
        turns = [(math.cos(roll), math.sin(roll)) for roll in rolls]
        # One product for all faces: on a GPU, a crowd's time goes to whatever Python does for each.
        matrices = np.array([(cos, sin, -sin, cos) for cos, sin in turns], np.float32).reshape(-1, 2, 2)
        upright = matrices @ points.swapaxes(1, 2)
        firsts, lasts = upright.min(axis=2).tolist(), upright.max(axis=2).tolist()
        fitted = []
        for before, roll, (cos, sin), (left, top), (right, bottom) in zip(
            placements, rolls, turns, firsts, lasts, strict=True
        ):
            u, v = (left + right) / 2, (top + bottom) / 2
            # Points that huddle together are no face, and a crop of just them would show nothing.
            width, height = max(right - left, before[2] / 3), max(bottom - top, before[3] / 3)
            fitted.append((cos * u - sin * v, sin * u + cos * v, width, height, roll))
        return fitted

    def face_box(self, found: Sequence[float], fitted: Placement) -> Sequence[float]:
        """The finder's box, corrected by the landmarks, which come from a far closer look at the face."""
        if not self._has_outline:
            return found
        x, y, width, height, roll = fitted
        cos, sin = math.cos(roll), math.sin(roll)
        x, y = x + sin * FOREHEAD * height / 2, y - cos * FOREHEAD * height / 2
        height *= 1 + FOREHEAD
        # Round the ellipse: a rolled face's box grows less than a rolled rectangle's.
        across, down = math.hypot(cos * width, sin * height) / 2, math.hypot(sin * width, cos * height) / 2
        outline = x - across, y - down, x + across, y + down
        return [old + POINTS_SHARE * (new - old) for old, new in zip(found, outline, strict=True)]

    def is_poor(self, used: Placement, fitted: Placement) -> bool:
        """Whether a crop was far enough from its face to be worth another pass."""
        x, y, width, height, roll = used
        true_x, true_y, true_width, true_height, true_roll = fitted
        if self._square:
            width = height = max(width, height)
            true_width = true_height = max(true_width, true_height)
        return not (
            1 / MAX_ZOOM < true_width / width < MAX_ZOOM
            and 1 / MAX_ZOOM < true_height / height < MAX_ZOOM
            and math.hypot(true_x - x, true_y - y) < MAX_SHIFT * true_width
            and abs(math.remainder(true_roll - roll, math.tau)) < MAX_ROLL
        )
