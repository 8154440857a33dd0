"""One followed face: where to crop it next, and its steadied points."""

import cmath
import math
from bisect import bisect
from collections.abc import Sequence

import numpy as np

from sanlite.geometry import RotatedBox
from sanlite.pipeline.constants import CONSTANTS
from sanlite.tracking.cuts import Look
from sanlite.tracking.smoothing import Parts, Smoother, mean_square

# The crop stays put until the points have moved this far, as a share of the face's size. That saves work, and
# a crop that chased every wobble of the points would feed their noise back into the network.
_SLACK = 0.03

# Motion is predicted up to this speed, in face sizes a frame. If a faster face turned back, the predicted
# crop would miss it.
_MAX_PREDICTED_SPEED = 0.2

# A face-like pattern, such as a printed skull, can outbid a face in one noisy frame. Its points never reach
# a clear face's score. Nor do those of a masked face, so a track that lasts the trial has proved itself too.
_TRIAL = 1.0  # seconds

_SAME_FACE = 0.4  # centres nearer than this share of the larger size
_REACH = 1.5  # face sizes that a lost face may have moved and still be itself
_REACH_ZOOM = 1.7


def size_of(placement: RotatedBox) -> float:
    _, _, width, height, _ = placement
    return width if width > height else height  # `max` takes twice as long


def widened(placement: RotatedBox) -> RotatedBox:
    """Where to crop a face that was last seen at `placement`."""
    (x, y, width, height, roll), zoom = placement, CONSTANTS.guess_zoom
    return RotatedBox(x, y, width * zoom, height * zoom, roll)


def distance(a: RotatedBox, b: RotatedBox) -> float:
    """Between two faces' centres, in sizes of the larger."""
    return math.hypot(a.x - b.x, a.y - b.y) / max(a.width, a.height, b.width, b.height)


def same_faces(some: Sequence[RotatedBox], others: Sequence[RotatedBox]) -> list[tuple[int, int]]:
    """The index in `some` and in `others` of each two boxes that lie on one face, in the order of `some`."""
    # Sorted from left to right, so that in a crowd a box is compared with its neighbours only.
    order = sorted((box.x, index) for index, box in enumerate(others))
    largest, pairs = max(map(size_of, others), default=0), []
    for index, box in enumerate(some):
        reach = _SAME_FACE * max(size_of(box), largest)
        for _, other in order[bisect(order, (box.x - reach,)) : bisect(order, (box.x + reach,))]:
            if abs(box.y - others[other].y) < reach and distance(box, others[other]) < _SAME_FACE:
                pairs.append((index, other))
    return pairs


def within_reach(a: RotatedBox, b: RotatedBox) -> bool:
    return distance(a, b) < _REACH and 1 / _REACH_ZOOM < size_of(a) / size_of(b) < _REACH_ZOOM


class Track:
    """A face's state between frames. Points are (K,) complex, x + iy."""

    def __init__(
        self,
        placement: RotatedBox,
        points: np.ndarray,
        scores: np.ndarray,
        confidence: float,
        look: Look,
        seen: float,
    ) -> None:
        self.id = -1
        self.points, self.scores, self.logit = points, scores, 0.0  # the network's, on this frame
        self.placement = placement  # where the face is, to within the slack
        self.previous = placement  # and where it was on the last frame that showed it
        self.last_move = self.velocity = 0j  # of the placement, in pixels a frame
        self.confidence = confidence
        self.seen = self._born = seen  # on the Tracker's clock
        self.unconfirmed = 0  # finder runs in a row that did not see it
        self.usual_score = float(scores.sum()) / len(scores)  # of its points, when the finder last saw it
        self.proven = self.usual_score >= CONSTANTS.clear_face  # from then on it keeps its place
        self.look, self.looked = look, seen  # how it looked lately, and when
        self.before_cut = False  # the picture has changed abruptly since, so its place no longer names it
        self.filter: Smoother | None = None
        self.anchor: np.ndarray | None = None  # the points that set the placement
        self._first_points, self._first_roll = points, placement.roll

    def advance(self) -> None:
        """Move the placement to where the face should be next, or the crop would cut off a fast face."""
        box, step = self.placement, self.velocity
        self.placement, self.anchor = box._replace(x=box.x + step.real, y=box.y + step.imag), None

    def end_frame(self, clock: float) -> None:
        """Remember where and when the face was seen, and update its velocity.

        The velocity is the smaller of the last two moves, if they go the same way. So one jolt gives none.
        """
        now, before = self.placement, self.previous
        if now is not before or self.last_move:  # a face at rest skips the arithmetic
            move = complex(now.x - before.x, now.y - before.y)
            smaller = min(move, self.last_move, key=abs)
            speed = abs(smaller) / size_of(now)
            steady = _SLACK < speed < _MAX_PREDICTED_SPEED and (move / self.last_move).real > 0
            self.last_move, self.velocity = move, smaller if steady else 0j
        self.previous, self.seen = now, clock
        self.proven = (
            self.proven or clock - self._born > _TRIAL or bool(self.scores.mean() >= CONSTANTS.clear_face)
        )

    def has_strayed(self) -> bool:
        slack = _SLACK * size_of(self.placement)
        return self.anchor is None or not mean_square(self.points - self.anchor) < slack * slack

    def turned(self) -> RotatedBox:
        """The placement, rolled as far as the points have since their first frame: for unknown schemes."""
        first, now = (points - points.mean() for points in (self._first_points, self.points))
        return self.placement._replace(roll=self._first_roll + cmath.phase(np.vdot(first, now)))

    def reported(self, parts: Parts | None) -> np.ndarray:
        """This frame's points as a new array, steadied if `parts` are given."""
        if self.filter:
            return self.filter.update(self.points, size_of(self.placement))
        self.filter = parts and Smoother(self.points, parts)
        return self.points.copy()

    def rescale(self, across: float, down: float) -> None:
        """Carry over to frames of another size."""
        x, y, width, height, roll = self.previous
        zoom = math.sqrt(across * down)
        self.previous = self.placement = RotatedBox(x * across, y * down, width * zoom, height * zoom, roll)
        self.look = self.look._replace(face=self.placement)
        self.filter = self.anchor = None
        self.last_move = self.velocity = 0j
