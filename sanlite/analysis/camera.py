"""Where a head is, and how it is turned, in the space of a given camera."""

import math
from numbers import Real
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import ArrayLike

from sanlite.analysis.points import as_complex, points_and_scheme
from sanlite.analysis.pose import RigidFace, axis_depths, nearest_head, rigid_face
from sanlite.errors import InputError
from sanlite.faces import Faces

_ROUNDS = 8  # each leaves about a fifth of the last one's error, at 20 cm from the lens


class HeadTransform(NamedTuple):
    """A point of the head is at `rotation @ point + position` in the camera's space.

    Both spaces have OpenCV's axes: x right, y down, z away from the camera, when the face looks straight into
    it. The head's origin is midway between the outer eye corners, and its nose points along -z.
    """

    rotation: np.ndarray  # (..., 3, 3)
    position: np.ndarray  # (..., 3)


def camera_matrix(width: float, height: float, field_of_view: float = 60.0) -> np.ndarray:
    """The 3x3 matrix of a camera that was not calibrated. `field_of_view` is degrees across its width."""
    for name, value, limit in (
        ("width", width, 1e6),
        ("height", height, 1e6),
        ("field_of_view", field_of_view, 180),
    ):
        if not (isinstance(value, Real) and 0 < value < limit):
            raise InputError(f"{name} is {value!r}; expected a number between 0 and {limit:.0f}")
    focal = width / 2 / math.tan(math.radians(field_of_view) / 2)
    return np.array([[focal, 0, (width - 1) / 2], [0, focal, (height - 1) / 2], [0, 0, 1]])


def head_transform(
    faces: Faces | ArrayLike,
    camera: ArrayLike,
    distortion: ArrayLike | None = None,
    eye_distance: float = 90.0,
) -> HeadTransform:
    """Each head's rotation matrix and position. Points that are not finite give NaN.

    Args:
        faces: `Faces`, or (..., K, 2) points.
        camera: The 3x3 matrix from `cv2.calibrateCamera` or `camera_matrix`.
        distortion: The lens's coefficients, in OpenCV's order.
        eye_distance: Between the person's outer eye corners. It gives the position its unit: by default
            millimetres, for a typical adult.
    """
    camera, distortion = _check_camera(camera, distortion)
    if not (isinstance(eye_distance, Real) and 0 < eye_distance < math.inf):
        raise InputError(f"eye_distance is {eye_distance!r}; expected a number above 0")
    points, scheme = points_and_scheme(faces)
    face = rigid_face(scheme)
    seen = points[..., face.indices, :].astype(np.float64)
    rotation, position = np.full((*seen.shape[:-2], 3, 3), np.nan), np.full((*seen.shape[:-2], 3), np.nan)
    for row in np.ndindex(seen.shape[:-2]):
        if np.isfinite(seen[row]).all() and np.ptp(seen[row], axis=0).any():
            rays = cv2.undistortPoints(np.ascontiguousarray(seen[row])[:, None], camera, distortion)
            rotation[row], position[row] = _solve(cv2.convertPointsToHomogeneous(rays)[:, 0], face)
    return HeadTransform(rotation, position * eye_distance)


def _check_camera(camera: ArrayLike, distortion: ArrayLike | None) -> tuple[np.ndarray, np.ndarray]:
    try:
        matrix = np.array(camera, np.float64)
        lens = np.zeros(4) if distortion is None else np.array(distortion, np.float64).ravel()
    except (TypeError, ValueError) as error:
        raise InputError(f"camera and distortion must be arrays of numbers: {error}") from error
    if not (
        matrix.shape == (3, 3)
        and np.isfinite(matrix).all()
        and matrix.diagonal().min() > 0
        and matrix[2].tolist() == [0, 0, 1]
    ):
        raise InputError(f"camera is {matrix.tolist()}; expected [[fx, 0, cx], [0, fy, cy], [0, 0, 1]]")
    if len(lens) not in (4, 5, 8, 12, 14) or not np.isfinite(lens).all():
        raise InputError(f"distortion is {lens.tolist()}; expected 4, 5, 8, 12 or 14 finite numbers")
    return matrix, lens


def _solve(rays: np.ndarray, face: RigidFace) -> tuple[np.ndarray, np.ndarray]:
    """POSIT (DeMenthon and Davis, 1995): fit a distant view, take out the perspective, repeat.

    It works in a camera that is turned to look at the face, where the distant view is nearly right.
    """
    x, y, z = rays.sum(axis=0).tolist()
    look = np.array([(z, 0, -x), (-x * y, x * x + z * z, -y * z), (x, y, z)])  # right, down and forward
    look /= np.linalg.norm(look, axis=1, keepdims=True)
    turned = rays @ look.T
    seen = distant = as_complex(turned[:, :2] / turned[:, 2:])[0]
    for _ in range(_ROUNDS):
        *axes, origin = (distant @ face.solver[:, :4]).tolist()
        head = nearest_head(axes)
        away = axis_depths(*head.axes)
        distant = seen * (1 + head.scale * (face.shape @ away))  # each point's depth over the origin's
    rotation = np.array([np.real(head.axes), np.imag(head.axes), away])
    return look.T @ rotation, look.T @ (origin.real, origin.imag, 1) / head.scale
