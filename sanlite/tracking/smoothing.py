"""Steadies one face's points, and is never far from them.

The filter holds back a change that is as small as the noise, and passes a larger one at once. It does that
for the face's common shift, and then for what is left in each part, so a blink or a glance gets through.
It goes by distance alone, so it holds at any frame rate and needs no timestamps.
"""

from typing import NamedTuple

import numpy as np

from sanlite.model.description import LandmarkModel

# Distances are in outer eye distances. Chosen on validation faces under noise, and on swayed ones.
MAX_DISTANCE = 0.024  # the mean distance from the raw points
HELD = 0.9  # the share of a very small change that is held back
LEAST_NOISE = 0.003  # of a point. Compressed video can stand quite still, and then twitch.
# A limit is the change at which half as much is held back, in multiples of the noise.
SHIFT_LIMIT, OTHER_LIMIT = 1.75, 4.5
LIMITS = {"pupils": 2.5, "eye upper": 2.5, "eye lower": 3.5, "lips upper": 3.5, "lips lower": 3.5, "jaw": 8.0}
NOISE_RATE = 0.15  # a frame's share in the estimate of the noise
MAX_SURPRISE = 4.0  # it counts for at most this many times the variance so far, as it may show a sudden move

_EYE_DISTANCE = 0.62  # in face sizes, where the scheme names no eyes
_CONTOURS = {"right_eye": "right_eye", "left_eye": "left_eye", "outer_lips": "lips", "inner_lips": "lips"}


class Parts(NamedTuple):
    """A model's points in groups that move together."""

    eyes: tuple[int, int] | None
    inner: np.ndarray  # (K,) weights that give the mean of the points, without the jaw, which is noisier
    part: np.ndarray  # (2K,) the part of each x and y
    means: np.ndarray  # (parts, 2K) from squares to each part's mean, over the square of its limit


def parts_of(model: LandmarkModel) -> Parts:
    """The scheme's regions, with each lid and lip apart, and the pupils. Other points go in fours."""
    scheme = model.scheme
    names = [str(point // 4) for point in range(scheme.count)] + ["pupils"] * (2 * model.has_pupils)
    for region, points in scheme.regions.items():
        for place, point in enumerate(points):
            if region in _CONTOURS:  # it runs from a corner over the upper edge
                names[point] = f"{_CONTOURS[region]} {'upper' if 0 < place < len(points) // 2 else 'lower'}"
            else:
                names[point] = "pupils" if region.endswith("_pupil") else region
    parts, index, sizes = np.unique(names, return_inverse=True, return_counts=True)
    members = np.eye(len(parts))[:, index]
    limits = [LIMITS.get(part.removeprefix("right_").removeprefix("left_"), OTHER_LIMIT) for part in parts]
    means = members / (sizes * np.square(limits))[:, None]
    inner = (parts != "jaw")[index] | (len(parts) == 1)
    weights = (inner / inner.sum()).astype(np.complex64)
    return Parts(scheme.eyes, weights, index.repeat(2), means.repeat(2, 1).astype(np.float32))


class Smoother:
    """Filters (K,) complex64 points, x + iy, so that one operation serves both axes."""

    def __init__(self, points: np.ndarray, parts: Parts) -> None:
        self._parts, self._raw = parts, points
        self._move = self._held = np.zeros_like(points)
        self._variance = 0.0  # of a raw point, in square pixels

    def update(self, raw: np.ndarray, size: float) -> np.ndarray:
        """The next frame's steadied points, as a new array, for a face `size` pixels across."""
        eyes, inner, part, means = self._parts
        unit = abs(raw.item(eyes[1]) - raw.item(eyes[0])) if eyes else _EYE_DISTANCE * size

        # The noise shows in how the points' moves change, less what they share. Motion adds little to that.
        move = raw - self._raw
        jerk = move - self._move
        seen, variance = (mean_square(jerk) - abs(complex(inner.dot(jerk))) ** 2) / 6, self._variance
        variance += NOISE_RATE * (min(seen, MAX_SURPRISE * variance) - variance)
        variance = max(variance, (LEAST_NOISE * unit) ** 2, 1e-9)

        held = self._held + move
        shift = complex(inner.dot(held))
        held -= shift
        flat = held.view(np.float32)
        shares = [HELD / (1 + (square / variance) ** 2) for square in means.dot(flat * flat).tolist()]
        flat *= np.array(shares, np.float32)[part]
        held += shift * HELD / (1 + (abs(shift / SHIFT_LIMIT) ** 2 / variance) ** 2)

        most = MAX_DISTANCE * unit
        if mean_square(held) > most**2:  # a quick test, since the mean is at most the root of this
            held *= min(most / float(np.abs(held).mean()), 1)
        self._raw, self._move, self._held, self._variance = raw, move, held, variance
        return raw - held


def mean_square(points: np.ndarray) -> float:
    flat = points.view(np.float32)
    return float(flat.dot(flat)) / len(points)  # numpy's own scalars are slow
