"""One followed face: where to crop it next, and its steadied points."""

import cmath
import math

import numpy as np

from sanlite.geometry import Placement
from sanlite.tracking.smoothing import OneEuro

# The crop stays put until the points have moved this far, as a share of the face's size. That saves work, and
# a crop that chased every wobble of the points would feed their noise back into the network.
_SLACK = 0.03

_SAME_FACE = 0.4  # centres nearer than this share of the larger size
_REACH = 1.5  # face sizes that a lost face may have moved and still be itself
_REACH_ZOOM = 1.7


def size_of(placement: Placement) -> float:
    return max(placement[2], placement[3])


def distance(a: Placement, b: Placement) -> float:
    """Between two faces' centres, in sizes of the larger."""
    return math.hypot(a[0] - b[0], a[1] - b[1]) / max(a[2], a[3], b[2], b[3])


def same_face(a: Placement, b: Placement) -> bool:
    return distance(a, b) < _SAME_FACE


def within_reach(a: Placement, b: Placement) -> bool:
    return distance(a, b) < _REACH and 1 / _REACH_ZOOM < size_of(a) / size_of(b) < _REACH_ZOOM


class Track:
    """A face's state between frames. Points are (K,) complex, x + iy."""

    points: np.ndarray
    scores: np.ndarray
    logit: float

    def __init__(self, placement: Placement, confidence: float, seen: float) -> None:
        self.id = -1
        self.placement = placement  # where the face is, to within the slack
        self.previous = placement  # and where it was on the last frame that showed it
        self.confidence = confidence
        self.seen = seen  # on the Tracker's clock
        self.unconfirmed = 0  # finder runs in a row that did not see it
        self.usual_score = 0.0  # of its points, when the finder last saw it
        self.filter: OneEuro | None = None
        self.anchor: np.ndarray | None = None  # the points that set the placement
        self._first: tuple[np.ndarray, float] | None = None

    def has_strayed(self) -> bool:
        if self.anchor is None:
            return True
        moves = self.points - self.anchor
        return not np.vdot(moves, moves).real < len(moves) * (_SLACK * size_of(self.placement)) ** 2

    def turned(self) -> Placement:
        """The placement, rolled as far as the points have since their first frame: for unknown schemes."""
        shape = self.points - self.points.mean()
        if self._first is None:
            self._first = shape, self.placement[4]
        return (*self.placement[:4], self._first[1] + cmath.phase(np.vdot(self._first[0], shape)))

    def smooth(self, seconds: float) -> None:
        if self.filter is None:
            self.filter = OneEuro(self.points)
        else:
            self.points = self.filter.update(self.points, seconds, size_of(self.placement))

    def rescale(self, across: float, down: float) -> None:
        """Carry over to frames of another size."""
        x, y, width, height, roll = self.previous
        zoom = math.sqrt(across * down)
        self.previous = self.placement = (x * across, y * down, width * zoom, height * zoom, roll)
        self.filter = self.anchor = None
