"""Head pose, from fitting a rigid mean face to the landmarks.

Points are taken as x + iy. The work for each face is done in plain numbers, which is quicker than numpy.
"""

import math
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from sanlite.analysis.mean_face import FIXED, mean_face
from sanlite.analysis.points import as_complex, for_scheme, points_and_scheme
from sanlite.faces import Faces
from sanlite.schemes import WFLW_TO_68, Scheme

# For each scheme: a point of the 68 -> the scheme's point of the same meaning.
_FROM_68: dict[str, dict[int, int]] = {
    "ibug68": {index: index for index in range(68)},
    "wflw98": dict(enumerate(WFLW_TO_68)),
    "aflw19": {17: 0, 19: 1, 21: 2, 22: 3, 24: 4, 26: 5, 36: 6, 39: 8, 42: 9, 45: 11}
    | {30: 13, 48: 15, 54: 17, 8: 18},
    "cofw29": {17: 0, 26: 1, 21: 2, 22: 3, 19: 4, 24: 6, 36: 8, 45: 9, 39: 10, 42: 11}
    | {30: 20, 33: 21, 48: 22, 54: 23, 51: 24, 62: 25, 66: 26, 57: 27, 8: 28},
}

# In eye distances, RMS.
_POINT_ERROR = 0.04  # allowed to each point. It gives the least error on the open training faces.
_MOST_MISFIT = 0.25  # real faces leave 0.04, and seldom over 0.1
_MOST_STRETCH = 0.5  # the longest scale of a fit less the shortest, over their sum: 0 if rigid, 1 for a line


class RigidFace(NamedTuple):
    """The mean face, at those points of a scheme that it has."""

    indices: np.ndarray  # (K,) in the scheme
    shape: np.ndarray  # (K, 3)
    solver: np.ndarray  # (K, 4 + K): points to the three axes and origin of the best view, and what is left


class Head(NamedTuple):
    """The mean face as fitted to a face. NaN where the points are not finite."""

    axes: tuple[complex, ...]  # the head's x, y and z, as the picture shows them
    scale: float  # pixels between the outer eye corners, were they seen from the front
    fits: bool  # whether the points have the shape of a face at all


def head_pose(faces: Faces | ArrayLike) -> np.ndarray:
    """(..., 3) yaw, pitch and roll in degrees, for `Faces` or (..., K, 2) points.

    All are 0 for an upright face that looks at the camera. Yaw is positive with the nose towards the image's
    right, pitch with the nose up, and roll with the face turned clockwise on screen. The head is turned by
    yaw, then pitch, then roll, about the camera's axes. Points that are not finite give NaN.
    """
    points, scheme = points_and_scheme(faces)
    angles = [euler_angles(*head.axes) for head in fit_heads(as_complex(points), rigid_face(scheme))]
    return np.array(angles, np.float32).reshape(*points.shape[:-2], 3)


def has_pose(scheme: Scheme) -> bool:
    return scheme.name in _FROM_68


@cache
def rigid_face(scheme: Scheme) -> RigidFace:
    """Generalised least squares: the fit discounts the ways in which people and expressions differ."""
    from_68 = for_scheme(_FROM_68, scheme, "head pose")
    rows = [row for row, index in enumerate(FIXED) if index in from_68]
    (places, covariance), identity = mean_face(), np.eye(len(rows))
    shape = np.column_stack([places[rows], np.ones(len(rows))])
    weighted = np.linalg.solve(covariance[np.ix_(rows, rows)] + _POINT_ERROR**2 * identity, shape)
    view = weighted @ np.linalg.inv(shape.T @ weighted)
    solver = np.column_stack([view, (identity - view @ shape.T) / math.sqrt(len(rows))]).astype(complex)
    return RigidFace(np.array([from_68[FIXED[row]] for row in rows]), places[rows], solver)


def fit_heads(points: np.ndarray, face: RigidFace) -> list[Head]:
    """For (N, K) complex points, as a distant camera sees them. It needs no first guess or focal length."""
    with np.errstate(invalid="ignore"):  # of points that are infinite
        solved = points.take(face.indices, 1) @ face.solver
    return [nearest_head(row[:3].tolist(), math.sqrt(np.vdot(row[4:], row[4:]).real)) for row in solved]


def nearest_head(view: list[complex], misfit: float = 0.0) -> Head:
    """The rotation and scale nearest to a view's axes, which may be stretched: their polar decomposition."""
    x, y, z = view
    total, uneven = abs(x) ** 2 + abs(y) ** 2 + abs(z) ** 2, x * x + y * y + z * z
    if not total > abs(uneven):
        return Head((complex(math.nan, math.nan),) * 3, math.nan, False)
    area = math.sqrt(total**2 - abs(uneven) ** 2)
    scale, stretch = math.sqrt(total + area) / 2, uneven / (total + area)
    axes = tuple([(axis - stretch * axis.conjugate()) * (2 * scale / area) for axis in view])
    return Head(axes, scale, misfit < _MOST_MISFIT * scale and abs(stretch) < _MOST_STRETCH)


def axis_depths(x: complex, y: complex, z: complex) -> tuple[float, float, float]:
    """How far each of a head's axes points away from the camera: the last row of its rotation."""
    return (y.conjugate() * z).imag, (z.conjugate() * x).imag, (x.conjugate() * y).imag


def euler_angles(x: complex, y: complex, z: complex) -> tuple[float, float, float]:
    """Yaw, pitch and roll, from a head's axes. Roll is outermost, so turning the image changes roll alone."""
    across, down, back = axis_depths(x, y, z)
    yaw, pitch, roll = math.atan2(across, back), math.atan2(-down, abs(y)), math.atan2(-y.real, y.imag)
    return math.degrees(yaw), math.degrees(pitch), math.degrees(roll)
