"""Face crops that are turned, scaled and shifted onto a five-point template."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sanlite.analysis.measures import five_points, points_and_scheme, points_of
from sanlite.errors import InputError
from sanlite.faces import Faces
from sanlite.geometry import crop
from sanlite.image import load_image

# Where ArcFace's recognisers expect the five points in a 112-pixel crop.
ARCFACE = np.array(
    [[38.2946, 51.6963], [73.5318, 51.5014], [56.0252, 71.7366], [41.5493, 92.3655], [70.7299, 92.2041]]
)
_ARCFACE_SIZE = 112
MAX_SIZE = 4096


def align(
    image: Any, faces: Faces | ArrayLike, size: int = _ARCFACE_SIZE, template: ArrayLike | None = None
) -> np.ndarray:
    """(..., size, size, 3) uint8 crops, one a face, black outside the image.

    Args:
        image: What `Detector.predict` takes, in host memory. An array keeps its channel order.
        faces: `Faces`, or (..., K, 2) points. Five points are taken as those of `five_points`.
        template: Where the five points belong, as (5, 2) pixels of the crop. By default ArcFace's, scaled.
    """
    if not isinstance(size, int | np.integer) or not 1 <= size <= MAX_SIZE:
        raise InputError(f"size is {size!r}; expected a whole number from 1 to {MAX_SIZE}")
    target = (ARCFACE + 0.5) * size / _ARCFACE_SIZE - 0.5 if template is None else points_of(template)
    if target.shape != (5, 2):
        raise InputError(f"template has shape {target.shape}; expected (5, 2)")
    points, scheme = points_and_scheme(faces)
    five = points if scheme.count == 5 and not scheme.regions else five_points(faces)
    frame = load_image(image)
    if not isinstance(frame, np.ndarray):
        raise InputError("cannot align an image in GPU memory; copy it to the host first")

    crops = np.empty((*five.shape[:-2], size, size, 3), np.uint8)
    for row in np.ndindex(five.shape[:-2]):
        crops[row] = crop(frame, _similarity(five[row], target), size, size)
    return crops


def _similarity(points: np.ndarray, target: np.ndarray) -> np.ndarray:
    """The crop-to-frame affine of the least-squares fit of `points` onto `target`, with no reflection."""
    # In complex numbers a turn and a scale are one factor. The error is measured in the crop.
    source, goal = points @ np.array([1, 1j]), target @ np.array([1, 1j])
    centred = source - source.mean()
    agreement = np.vdot(centred, goal - goal.mean())
    if not np.isfinite(agreement) or abs(agreement) < 1e-9:
        raise InputError(
            f"cannot align {points.tolist()} to {target.tolist()}; expected distinct, finite points"
        )
    step = np.vdot(centred, centred).real / agreement
    origin = source.mean() - step * goal.mean()
    return np.array([[step.real, -step.imag, origin.real], [step.imag, step.real, origin.imag]], np.float32)
