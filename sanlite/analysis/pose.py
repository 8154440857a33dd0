"""Head pose, from fitting a rigid mean face to the landmarks."""

from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from sanlite.analysis.mean_face import MEAN_FACE
from sanlite.analysis.points import for_scheme, points_and_scheme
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

_MOST_MISFIT = 0.25  # of the eye distance, RMS: real faces leave 0.03, and seldom over 0.1


class Heads(NamedTuple):
    """The mean face as fitted to each face. NaN where the points are not finite."""

    rotation: np.ndarray  # (..., 3, 3)
    scale: np.ndarray  # (...,) pixels between the outer eye corners, were they seen from the front
    fits: np.ndarray  # (...,) whether the points have the shape of a face at all


def head_pose(faces: Faces | ArrayLike) -> np.ndarray:
    """(..., 3) yaw, pitch and roll in degrees, for `Faces` or (..., K, 2) points.

    All are 0 for an upright face that looks at the camera. Yaw is positive with the nose towards the image's
    right, pitch with the nose up, and roll with the face turned clockwise on screen. The head is turned by
    yaw, then pitch, then roll, about the camera's axes. Points that are not finite give NaN.
    """
    points, scheme = points_and_scheme(faces)
    return euler_angles(_fit(points, *rigid_face(scheme)).rotation).astype(np.float32)


def fit_heads(points: np.ndarray, scheme: Scheme) -> Heads | None:
    """None for a scheme that the mean face does not cover."""
    return _fit(points, *rigid_face(scheme)) if scheme.name in _FROM_68 else None


@cache
def rigid_face(scheme: Scheme) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A scheme's points that the mean face has: their indices, (K, 3) places, and weights that sum to 1."""
    from_68 = for_scheme(_FROM_68, scheme, "head pose")
    shared = [index for index in MEAN_FACE if index in from_68]
    model = np.array([MEAN_FACE[index] for index in shared])
    return np.array([from_68[index] for index in shared]), model[:, :3], model[:, 3] / model[:, 3].sum()


def _fit(points: np.ndarray, indices: np.ndarray, shape: np.ndarray, weights: np.ndarray) -> Heads:
    seen = points[..., indices, :].astype(np.float64)
    finite = np.isfinite(seen).all(axis=(-2, -1))
    rotation = np.full((*finite.shape, 3, 3), np.nan)
    scale, misfit = np.full(finite.shape, np.nan), np.full(finite.shape, np.nan)
    rotation[finite], scale[finite], misfit[finite] = fit_shape(seen[finite], shape, weights)
    return Heads(rotation, scale, misfit < _MOST_MISFIT * scale)


def fit_shape(points: np.ndarray, shape: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, ...]:
    """`fit_rotations`, with each face's scale, and the RMS distance that is left, in the points' unit."""
    rotations = fit_rotations(points, shape, weights)
    centred = points - (weights @ points)[:, None]
    projected = (shape - weights @ shape) @ rotations[:, :2].swapaxes(1, 2)
    scales = ((projected * centred).sum(axis=2) @ weights) / ((projected**2).sum(axis=2) @ weights)
    return (
        rotations,
        scales,
        np.sqrt(((scales[:, None, None] * projected - centred) ** 2).sum(axis=2) @ weights),
    )


def fit_rotations(points: np.ndarray, shape: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The (N, 3, 3) rotations under which a distant camera sees a (K, 3) shape as (N, K, 2) points.

    Axes are x right, y down and z away from the camera. The best affine camera has a closed form, and its
    nearest rotation needs no starting guess and no focal length.
    """
    shape = shape - weights @ shape / weights.sum()
    weighted = shape.T * weights
    cameras = (np.linalg.solve(weighted @ shape, weighted) @ points).swapaxes(1, 2)
    left, _, right = np.linalg.svd(cameras, full_matrices=False)
    rows = left @ right
    ahead, behind = rows.take((1, 2, 0), 2), rows.take((2, 0, 1), 2)  # `np.cross` takes four times as long
    return np.concatenate([rows, ahead[:, :1] * behind[:, 1:] - behind[:, :1] * ahead[:, 1:]], axis=1)


def euler_angles(rotations: np.ndarray) -> np.ndarray:
    """(..., 3) yaw, pitch and roll. Roll is outermost, so turning the image changes roll alone."""
    yaw = np.arctan2(rotations[..., 2, 0], rotations[..., 2, 2])
    pitch = -np.arcsin(rotations[..., 2, 1].clip(-1, 1))
    roll = np.arctan2(-rotations[..., 0, 1], rotations[..., 1, 1])
    return np.degrees(np.stack([yaw, pitch, roll], axis=-1))
