"""The One Euro filter (Casiez, Roussel and Vogel, 2012) for one face's points.

Its cutoff frequency rises with speed, so a still point is steady and a moving one hardly lags.
Speed is counted in face sizes a second, so one setting serves any resolution and frame rate.
"""

import math

import cv2
import numpy as np

# Chosen on training faces of 50 to 120 pixels under noise, against the lag on a sway and a blink.
REST_CUTOFF = 0.1  # Hz, for a point at rest
CUTOFF_PER_SPEED = 30.0  # Hz more for each face size a second
SPEED_CUTOFF = 0.5  # Hz, for the estimate of speed


class OneEuro:
    """Filters (K,) complex64 points, x + iy: one operation then serves both axes, and `abs` is a speed."""

    def __init__(self, points: np.ndarray) -> None:
        self.points = points
        self._velocity = np.zeros(2 * len(points), np.float32)  # x, y, x, y..., in face sizes a second
        self._samples = 1

    def update(self, points: np.ndarray, seconds: float, size: float) -> np.ndarray:
        """The filtered points, `seconds` after the last ones, for a face `size` pixels across."""
        turn = 2 * math.pi * seconds
        kept = 1 / (1 + turn * SPEED_CUTOFF)
        change, velocity = points - self.points, self._velocity
        # One call to OpenCV does the work of three to numpy, each of which costs as much.
        cv2.addWeighted(velocity, kept, change.view(np.float32), (1 - kept) / (seconds * size), 0, velocity)

        # The share of the change that is held back is 1 / (1 + 2 pi cutoff seconds). A young filter holds
        # back no more than a plain mean would, or the noise of its first sample would linger.
        rest = max(turn * REST_CUTOFF, 1 / self._samples)
        self._samples += 1
        divisor = np.abs(velocity.view(np.complex64))
        cv2.addWeighted(divisor, turn * CUTOFF_PER_SPEED, divisor, 0, 1 + rest, divisor)
        self.points = points - change / divisor
        return self.points
