"""The One Euro filter (Casiez, Roussel and Vogel, 2012) for one face's points.

Its cutoff frequency rises with speed, so a still point is steady and a moving one hardly lags.
Speed is counted in face sizes a second, so one setting serves any resolution and frame rate.
A blink is too small and brief to raise the cutoff in time, so the eyelids have a rule of their own.
"""

import math
from typing import NamedTuple

import cv2
import numpy as np

from sanlite.analysis.measures import eye_openings
from sanlite.errors import InputError
from sanlite.schemes import Scheme

# Chosen on training faces of 50 to 120 pixels under noise, against the lag on a sway and a blink.
REST_CUTOFF = 0.1  # Hz, for a point at rest
CUTOFF_PER_SPEED = 30.0  # Hz more for each face size a second
SPEED_CUTOFF = 0.5  # Hz, for the estimate of speed

# A blink starts when the gap between the lids leaves its recent mean by more than noise does.
BLINK_START = 0.009  # of the face's size, which is about 0.05 of an eye's width
BLINK_LAG = 0.01  # of the eye's width: the most that the upper lid may then trail by
BLINK_HOLD = 0.09  # seconds that this goes on for, so that the eye opens as promptly
USUAL_GAP_SECONDS = 0.25  # short, so that a nod or a squint soon stops counting


class Eye(NamedTuple):
    """Indices of points."""

    corners: tuple[int, int]
    lids: tuple[tuple[int, int], ...]  # each point of the upper lid, and the one below it


def eyes_of(scheme: Scheme) -> tuple[Eye, ...]:
    """Both eyes, or none if the scheme has no lids."""
    try:
        return tuple(Eye(opening[0], opening[1:]) for opening in eye_openings(scheme))
    except InputError:
        return ()


class OneEuro:
    """Filters (K,) complex64 points, x + iy: one operation then serves both axes, and `abs` is a speed."""

    def __init__(self, points: np.ndarray, eyes: tuple[Eye, ...] = ()) -> None:
        self.points, self._eyes = points, eyes
        self._samples = 1
        self._usual_gaps = [0.0] * len(eyes)  # between the lids, in face sizes
        self._blink_left = 0.0  # seconds
        self._work = np.zeros((4, len(points)), np.complex64)  # change, velocity, divisor, and ones
        self._work[3] = 1
        self._make_views()

    def _make_views(self) -> None:
        # Once, since a view costs as much as the arithmetic. The divisor is complex, with no imaginary part,
        # because numpy is slow to mix types.
        self._joined = *self._work[:3], self._work[2].real
        self._flat = tuple(self._work.view(np.float32))  # as x, y, x, y...

    def __setstate__(self, state: dict[str, object]) -> None:
        self.__dict__.update(state)
        self._make_views()  # in a copy they would be arrays of their own

    def update(self, points: np.ndarray, seconds: float, size: float) -> np.ndarray:
        """The filtered points, `seconds` after the last ones, for a face `size` pixels across."""
        change, velocity, divisor, speed = self._joined
        flat_change, flat_velocity, flat_divisor, flat_ones = self._flat
        turn = math.tau * seconds
        kept = 1 / (1 + turn * SPEED_CUTOFF)
        np.subtract(points, self.points, change)
        # One call to OpenCV does the work of three to numpy, each of which costs as much.
        cv2.addWeighted(flat_velocity, kept, flat_change, (1 - kept) / (seconds * size), 0, flat_velocity)

        # The share of the change that is held back is 1 / (1 + 2 pi cutoff seconds). A young filter holds
        # back no more than a plain mean would, or the noise of its first sample would linger.
        rest = max(turn * REST_CUTOFF, 1 / self._samples)
        self._samples += 1
        np.abs(velocity, speed)
        cv2.addWeighted(flat_divisor, turn * CUTOFF_PER_SPEED, flat_ones, 1 + rest, 0, flat_divisor)
        held = np.divide(change, divisor, change)
        if self._is_blinking(points, seconds, size):
            for eye in self._eyes:
                _hurry_lid(eye, points, held)
        self.points = points - held
        return self.points

    def _is_blinking(self, points: np.ndarray, seconds: float, size: float) -> bool:
        item, usual = points.item, self._usual_gaps
        self._blink_left -= seconds
        for index, (_, lids) in enumerate(self._eyes):
            gap = 0j
            for upper, lower in lids:
                gap += item(lower) - item(upper)
            change = abs(gap) / (len(lids) * size) - usual[index]
            if self._samples == 2:  # the first that has a size
                usual[index] = change
                continue
            usual[index] += change * (seconds / (seconds + USUAL_GAP_SECONDS))
            if abs(change) > BLINK_START:
                self._blink_left = BLINK_HOLD
        return self._blink_left > 0


def _hurry_lid(eye: Eye, points: np.ndarray, held: np.ndarray) -> None:
    """Hold back so little of the upper lid's move that the eye's openness lags by `BLINK_LAG` at most."""
    (first, second), lids = eye
    gap, across = 0j, points.item(second) - points.item(first)
    for upper, lower in lids:
        gap += held.item(lower) - held.item(upper)
    if across and abs(lag := (gap / across).imag / len(lids)) > BLINK_LAG:
        for upper, _ in lids:
            held[upper] = held.item(upper) + 1j * across * (lag - math.copysign(BLINK_LAG, lag))
