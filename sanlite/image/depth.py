"""The one rule by which pixels of any type and range become bytes, in photos and in video."""

import cv2
import numpy as np

from sanlite.errors import InputError

_OVERSHOOT = 1.5  # resampling takes floats a little past white
_SAMPLES = 64  # along each side
# White, by a picture's highest integer: that value itself, until it nearly fills 8, 10, 12, 14 or 16 bits.
# Between these points the rule has no step, which would make a video flicker.
_HIGHS = [255, *(share * (2**bits - 1) for bits in (10, 12, 14, 16) for share in (0.5, 0.75, 1))]
_WHITES = [255, *(share * (2**bits - 1) for bits in (10, 12, 14, 16) for share in (0.5, 1, 1))]
# Three times the value that 95% of a picture lies under is shown at least this bright, whatever else shines.
_KNEE, _KNEE_LEVEL = 3, 160


def to_bytes(array: np.ndarray, name: str) -> np.ndarray:
    """Scale to uint8. The type does not tell the range (sensors fill 10 to 16 bits), so the values do."""
    if array.dtype.kind not in "uif":
        raise InputError(f"{name} has dtype {array.dtype}; expected integers or floats")
    pixels = np.ascontiguousarray(array, array.dtype if array.dtype in ("u2", "f4", "f8") else np.float32)
    high = _highest(pixels, f"{name} ({array.dtype})", array.dtype.kind == "f")
    sample = pixels[:: -(-len(pixels) // _SAMPLES), :: -(-pixels.shape[1] // _SAMPLES)].ravel()
    ranks = [len(sample) * 5 // 100, len(sample) * 95 // 100]
    dark, usual = np.partition(sample, ranks)[ranks].tolist()
    if high > max(2 * usual, _OVERSHOOT):
        high = _without_hot_pixels(pixels, high)
    if array.dtype.kind == "f":
        return cv2.convertScaleAbs(pixels, alpha=255 if high <= _OVERSHOOT else 1)
    white, knee = float(np.interp(high, _HIGHS, _WHITES)), _KNEE * usual
    level = min(_KNEE * (usual - dark), _KNEE_LEVEL)  # no more levels than there are values to fill them
    if knee * 255 / white >= level:
        return cv2.convertScaleAbs(pixels, alpha=255 / white)
    # A dim scene with a lamp, or a lit face in the dark: each side of the knee gets a part of the range.
    slope = (255 - level) / (white - knee)
    bright = cv2.convertScaleAbs(pixels, alpha=slope, beta=level - slope * knee)
    return cv2.min(cv2.convertScaleAbs(pixels, alpha=level / knee), bright)


def _highest(pixels: np.ndarray, name: str, floats: bool) -> float:
    """The highest value, if all are in range."""
    limit = 255 * _OVERSHOOT if floats else 65535
    # One pass will do: read as unsigned integers, negative floats and NaN are above all others.
    high = float(pixels.view(f"u{pixels.itemsize}").max().view(pixels.dtype))
    if 0 < high <= limit:
        return high
    low, high = float(pixels.min()), float(pixels.max())
    if not (low >= 0 and high <= limit):
        found = "holds NaN" if np.isnan(low) else f"has values from {low:g} to {high:g}"
        wanted = "floats in 0..1 or 0..255" if floats else "integers in 0..255, or up to 0..65535"
        raise InputError(f"{name} {found}; expected {wanted}, not normalised ones")
    return high


def _without_hot_pixels(array: np.ndarray, high: float) -> float:
    """The highest value, leaving out specks and lines over twice as bright as any patch of 5 by 5 pixels."""
    grid = array[::4, ::4]
    rows = np.minimum(grid[1:], grid[:-1])
    limit = 2 * float(np.minimum(rows[:, 1:], rows[:, :-1]).max(initial=0))
    return float(array.max(initial=0, where=array <= limit)) if 0 < limit < high else high
