"""A face's pose and openness together, less those that should not be believed."""

from contextlib import suppress
from functools import cache
from math import nan
from numbers import Real
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from sanlite.analysis.measures import (
    LEFT_EYE,
    MOUTH,
    RIGHT_EYE,
    Opening,
    eye_openings,
    mouth_opening,
    openness,
)
from sanlite.analysis.points import as_complex, remembered
from sanlite.analysis.pose import RigidFace, euler_angles, fit_heads, has_pose, rigid_face
from sanlite.errors import InputError
from sanlite.faces import Faces
from sanlite.schemes import Scheme

MIN_SCORE = 0.5
FAR_EYE_YAW = 45  # degrees, from which the nose begins to hide the far eye
# Both suit training faces: as they are, with shut eyes, and with an oval pasted over a part.
_COVERED = 0.68, 0.68, 0.76  # an eye or mouth that scores under this share of the face's upper quartile
_WIDE_MOUTH = 0.35  # that share falls by this times the mouth's openness, since parted lips score lower


class Readings(NamedTuple):
    """Each is (N,) float32, and NaN where it should not be believed. Angles are `head_pose`'s."""

    yaw: np.ndarray
    pitch: np.ndarray
    roll: np.ndarray
    right_eye: np.ndarray
    left_eye: np.ndarray
    mouth: np.ndarray


def readings(faces: Faces, min_score: float = MIN_SCORE) -> Readings:
    """Head pose, and how open the eyes and mouth are, for each face.

    A reading is NaN where its part is covered or turned away, or where the model's points cannot give it.

    Args:
        min_score: It is also NaN where the mean score of its points is under this.
    """
    if not (isinstance(min_score, Real) and 0 <= min_score <= 1):
        raise InputError(f"min_score is {min_score!r}; expected a number from 0 to 1")
    rows = reading_rows(faces)
    if min_score != MIN_SCORE:
        rows = _read(faces, min_score)
    return Readings(*np.array(rows, np.float32).reshape(-1, len(Readings._fields)).T.copy())


@remembered
def reading_rows(faces: Faces) -> list[list[float]]:
    """The six readings of each face in turn."""
    return _read(faces, MIN_SCORE)


def _read(faces: Faces, min_score: float) -> list[list[float]]:
    points, (rigid, parts) = as_complex(faces.points), _layout(faces.scheme)
    heads = fit_heads(points, rigid) if rigid else [None] * len(points)
    inner = faces.scores.take(rigid.indices, 1) if rigid else faces.scores  # the jaw line is always less sure
    rows = []
    for face, scores, ranked, head in zip(
        points.tolist(), faces.scores.tolist(), map(sorted, inner.tolist()), heads, strict=True
    ):
        yaw, pitch, roll = euler_angles(*head.axes) if head else (nan, nan, nan)
        in_view = (not yaw < -FAR_EYE_YAW, not yaw > FAR_EYE_YAW, True)
        fits, ratios, quartile = head is None or head.fits, [nan] * 3, ranked[3 * len(ranked) // 4]
        for part, opening, pick in parts:
            ratio = openness(face, part, opening, head)
            least = max((_COVERED[part] - _WIDE_MOUTH * ratio * (part == MOUTH)) * quartile, min_score)
            if fits and in_view[part] and sum(pick(scores)) >= 2 * len(opening) * least:
                ratios[part] = ratio
        sure = fits and sum(ranked) >= min_score * len(ranked)
        rows.append([yaw, pitch, roll, *ratios] if sure else [nan, nan, nan, *ratios])
    return rows


@cache
def _layout(scheme: Scheme) -> tuple[RigidFace | None, list[tuple[int, Opening, Any]]]:
    """What the scheme has of the mean face and of the three openings, with what picks each one's scores."""
    openings = {}
    with suppress(InputError):
        openings[RIGHT_EYE], openings[LEFT_EYE] = eye_openings(scheme)
    with suppress(InputError):
        openings[MOUTH] = mouth_opening(scheme)
    parts = [(part, opening, itemgetter(*sum(opening, ()))) for part, opening in openings.items()]
    return rigid_face(scheme) if has_pose(scheme) else None, parts
