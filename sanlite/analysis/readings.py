"""A face's pose and openness together, less those that should not be believed."""

import math
from contextlib import suppress
from numbers import Real
from typing import NamedTuple

import numpy as np

from sanlite.analysis.measures import LEFT_EYE, MOUTH, RIGHT_EYE, eye_openings, mouth_opening, openness
from sanlite.analysis.pose import euler_angles, fit_heads, rigid_face
from sanlite.errors import InputError
from sanlite.faces import Faces

# Both were chosen on 300-W's training faces, 300W-LP's profiles and WFLW.
_FAR_EYE_YAW = 45  # degrees, from which the nose begins to hide the far eye
_COVERED = 0.76  # a part whose points score under this share of the face's upper quartile


class Readings(NamedTuple):
    """Each is (N,) float32, and NaN where it should not be believed. Angles are `head_pose`'s."""

    yaw: np.ndarray
    pitch: np.ndarray
    roll: np.ndarray
    right_eye: np.ndarray
    left_eye: np.ndarray
    mouth: np.ndarray


def readings(faces: Faces, min_score: float = 0.5) -> Readings:
    """Head pose, and how open the eyes and mouth are, for each face.

    A reading is NaN where its part is covered or turned away, or where the model's points cannot give it.

    Args:
        min_score: It is also NaN where the mean score of its points is under this.
    """
    if not isinstance(faces, Faces):
        raise InputError(f"readings need the points' scores, so pass Faces, not a {type(faces).__name__}")
    if not (isinstance(min_score, Real) and 0 <= min_score <= 1):
        raise InputError(f"min_score is {min_score!r}; expected a number from 0 to 1")
    scheme, scores = faces.scheme, faces.scores
    angles, parts = np.full((2, 3, len(faces)), np.nan, np.float32)
    if not len(faces):
        return Readings(*angles, *parts)

    heads = fit_heads(faces.points, scheme)
    openings = {}
    with suppress(InputError):
        openings[RIGHT_EYE], openings[LEFT_EYE] = eye_openings(scheme)
    with suppress(InputError):
        openings[MOUTH] = mouth_opening(scheme)
    inner = scores if heads is None else scores[:, rigid_face(scheme)[0]]  # the jaw line is always less sure
    least = np.maximum(_COVERED * np.sort(inner)[:, math.floor(0.75 * inner.shape[1])], min_score)
    parts[list(openings)] = openness(faces.points, openings, heads).T
    for part, opening in openings.items():
        parts[part, ~(scores.take(opening, 1).sum(axis=(1, 2)) >= 2 * len(opening) * least)] = np.nan

    if heads is not None:
        angles[:] = euler_angles(heads.rotation).T
        parts[RIGHT_EYE, angles[0] < -_FAR_EYE_YAW] = parts[LEFT_EYE, angles[0] > _FAR_EYE_YAW] = np.nan
        parts[:, ~heads.fits] = angles[:, ~(heads.fits & (inner.mean(axis=1) >= min_score))] = np.nan
    return Readings(*angles, *parts)
