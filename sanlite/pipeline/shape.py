"""The shape model: each heatmap's peak errs on its own, and the other points of the face say which way."""

import io

import numpy as np

from sanlite.errors import BundleError
from sanlite.geometry import ShapeModel
from sanlite.model.bundle import Bundle

SHAPE = "shape.npy"


def read_shape(bundle: Bundle) -> ShapeModel | None:
    """The bundle's shape model, if it has one."""
    if not bundle.has(SHAPE):
        return None
    count, path = bundle.landmarks.outputs, bundle.folder / SHAPE
    try:
        matrix = np.lib.format.read_array(io.BytesIO(bundle.read(SHAPE)))
    except ValueError as error:
        raise BundleError(f"{path}: damaged, not a NumPy array ({error})") from error
    if matrix.shape != (count, count) or matrix.dtype != np.complex64 or not np.isfinite(matrix).all():
        raise BundleError(f"{path}: damaged, expected {count} by {count} finite complex64 numbers")
    return ShapeModel(matrix)
