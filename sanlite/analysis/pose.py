"""Head pose, from fitting a rigid mean face to the landmarks."""

import numpy as np
from numpy.typing import ArrayLike

from sanlite.analysis.mean_face import MEAN_FACE
from sanlite.analysis.measures import for_scheme, points_and_scheme
from sanlite.faces import Faces
from sanlite.schemes import WFLW_TO_68

# For each scheme: a point of the 68 -> the scheme's point of the same meaning.
_FROM_68: dict[str, dict[int, int]] = {
    "ibug68": {index: index for index in range(68)},
    "wflw98": dict(enumerate(WFLW_TO_68)),
    "aflw19": {17: 0, 19: 1, 21: 2, 22: 3, 24: 4, 26: 5, 36: 6, 39: 8, 42: 9, 45: 11}
    | {30: 13, 48: 15, 54: 17, 8: 18},
    "cofw29": {17: 0, 26: 1, 21: 2, 22: 3, 19: 4, 24: 6, 36: 8, 45: 9, 39: 10, 42: 11}
    | {30: 20, 33: 21, 48: 22, 54: 23, 51: 24, 62: 25, 66: 26, 57: 27, 8: 28},
}


def head_pose(faces: Faces | ArrayLike) -> np.ndarray:
    """(..., 3) yaw, pitch and roll in degrees, for `Faces` or (..., K, 2) points.

    All are 0 for an upright face that looks at the camera. Yaw is positive with the nose towards the image's
    right, pitch with the nose up, and roll with the face turned clockwise on screen. The head is turned by
    yaw, then pitch, then roll, about the camera's axes. Points that are not finite give NaN.
    """
    points, scheme = points_and_scheme(faces)
    from_68 = for_scheme(_FROM_68, scheme, "head pose")
    shared = [index for index in MEAN_FACE if index in from_68]
    model = np.array([MEAN_FACE[index] for index in shared])
    seen = points[..., [from_68[index] for index in shared], :].astype(np.float64)
    finite = np.isfinite(seen).all(axis=(-2, -1))
    angles = np.full((*finite.shape, 3), np.nan, np.float32)
    angles[finite] = euler_angles(fit_rotations(seen[finite], model[:, :3], model[:, 3]))
    return angles


def fit_rotations(points: np.ndarray, shape: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The (N, 3, 3) rotations under which a distant camera sees a (K, 3) shape as (N, K, 2) points.

    Axes are x right, y down and z away from the camera. The best affine camera has a closed form, and its
    nearest rotation needs no starting guess and no focal length.
    """
    shape = shape - np.average(shape, axis=0, weights=weights)
    weighted = shape.T * weights
    cameras = (np.linalg.solve(weighted @ shape, weighted) @ points).swapaxes(1, 2)
    left, _, right = np.linalg.svd(cameras, full_matrices=False)
    rows = left @ right
    return np.concatenate([rows, np.cross(rows[:, 0], rows[:, 1])[:, None]], axis=1)


def euler_angles(rotations: np.ndarray) -> np.ndarray:
    """(N, 3) yaw, pitch and roll. Roll is outermost, so turning the image changes roll alone."""
    yaw = np.arctan2(rotations[:, 2, 0], rotations[:, 2, 2])
    pitch = -np.arcsin(rotations[:, 2, 1].clip(-1, 1))
    roll = np.arctan2(-rotations[:, 0, 1], rotations[:, 1, 1])
    return np.degrees(np.stack([yaw, pitch, roll], axis=1))
