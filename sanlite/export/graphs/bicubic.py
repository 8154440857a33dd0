"""The weights of PyTorch's bicubic upsampling (a = -0.75, edges repeated), along one axis."""

import numpy as np

_A = -0.75


def kernel(distance: np.ndarray) -> np.ndarray:
    """The weight of a cell at `distance` cells from the sample."""
    d = np.abs(distance)
    near = ((_A + 2) * d - (_A + 3)) * d * d + 1
    far = ((d - 5) * d + 8) * d * _A - 4 * _A
    return np.where(d <= 1, near, np.where(d < 2, far, 0.0))


def position(pixels: np.ndarray, factor: int) -> np.ndarray:
    """Where pixels of the large map lie, in cells of the heatmap."""
    return (pixels + 0.5) / factor - 0.5


def sampling(positions: np.ndarray, cells: int) -> np.ndarray:
    """The (positions, cells) matrix that samples a row of cells."""
    taps = np.arange(-2, cells + 2)
    return kernel(positions[:, None] - taps) @ np.eye(cells)[taps.clip(0, cells - 1)]
