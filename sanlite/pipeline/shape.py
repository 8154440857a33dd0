"""The shape model: each heatmap's peak errs on its own, and the other points of the face say which way."""

import io

import numpy as np

from sanlite.bundle import Bundle
from sanlite.errors import BundleError

SHAPE = "shape.npy"


class ShapeModel:
    """A (K, K) matrix on points taken as complex numbers, x + iy.

    Its rows sum to 1, so it commutes with shifts, turns and scaling, and needs no alignment first.
    """

    def __init__(self, matrix: np.ndarray) -> None:
        self._count = len(matrix)
        # A real product: BLAS wakes its threads for a complex one of this size.
        self._parts = np.concatenate([matrix.real, matrix.imag]).astype(np.float32)

    def __call__(self, points: np.ndarray) -> np.ndarray:
        """Corrected float32 (N, K, 2) points. A face's result does not depend on the others."""
        both = (self._parts @ points.astype(np.float32, copy=False)).view(np.complex64)
        return (both[:, : self._count] + 1j * both[:, self._count :]).view(np.float32)


def read_shape(bundle: Bundle) -> ShapeModel | None:
    """The bundle's shape model, if it has one."""
    if not bundle.has(SHAPE):
        return None
    count, path = bundle.meta["landmarks"]["count"], bundle.folder / SHAPE
    try:
        matrix = np.lib.format.read_array(io.BytesIO(bundle.read(SHAPE)))
    except ValueError as error:
        raise BundleError(f"{path}: damaged, not a NumPy array ({error})") from error
    if matrix.shape != (count, count) or matrix.dtype != np.complex64 or not np.isfinite(matrix).all():
        raise BundleError(f"{path}: damaged, expected {count} by {count} finite complex64 numbers")
    return ShapeModel(matrix)
