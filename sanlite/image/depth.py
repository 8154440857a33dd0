"""The one rule by which pixels of any type and range become bytes."""

import cv2
import numpy as np

from sanlite.errors import InputError


def to_bytes(array: np.ndarray, name: str) -> np.ndarray:
    """Scale to uint8. The type does not tell the range (sensors fill 10 to 16 bits), so the values do."""
    if array.dtype.kind not in "uif":
        raise InputError(f"{name} has dtype {array.dtype}; expected integers or floats")
    low, high = float(array.min()), float(array.max())
    if array.dtype.kind == "f":  # resampling overshoots white a little
        wanted, whites, overshoot = "floats in 0..1 or 0..255", [1, 255], 1.5
    else:
        wanted, whites, overshoot = (
            "integers in 0..255, or up to 0..65535",
            [255, 1023, 4095, 16383, 65535],
            1,
        )
    if not (low >= 0 and high <= overshoot * whites[-1]):
        found = "holds NaN" if np.isnan(low) else f"has values from {low:g} to {high:g}"
        raise InputError(f"{name} ({array.dtype}) {found}; expected {wanted}, not normalised ones")
    if high > overshoot * whites[0]:
        high = _without_hot_pixels(array, high)
    white = next(white for white in whites if high <= overshoot * white)
    return cv2.convertScaleAbs(np.multiply(array, 255 / white, dtype=np.float32))  # rounds and clips


def _without_hot_pixels(array: np.ndarray, high: float) -> float:
    """The highest value, leaving out specks and lines over twice as bright as any patch of 5 by 5 pixels."""
    grid = array[::4, ::4]
    rows = np.minimum(grid[1:], grid[:-1])
    limit = 2 * float(np.minimum(rows[:, 1:], rows[:, :-1]).max(initial=0))
    return float(array.max(initial=0, where=array <= limit)) if 0 < limit < high else high
