"""Simple readings of landmarks: named regions, the five common points, and how open eyes and mouth are.

Each takes `Faces`, or points of shape (..., K, 2), and keeps the leading dimensions.
"""

import numpy as np
from numpy.typing import ArrayLike

from sanlite.analysis.mean_face import MEAN_FACE
from sanlite.analysis.points import for_scheme, points_and_scheme
from sanlite.analysis.pose import Heads, fit_heads
from sanlite.errors import InputError
from sanlite.faces import Faces
from sanlite.schemes import CUSTOM, Scheme

# The points whose mean is each of: right eye, left eye, nose tip, right and left mouth corner.
FIVE_POINTS: dict[str, tuple[tuple[int, ...], ...]] = {
    "ibug68": (tuple(range(36, 42)), tuple(range(42, 48)), (30,), (48,), (54,)),
    "wflw98": (tuple(range(60, 68)), tuple(range(68, 76)), (54,), (76,), (82,)),
    "aflw19": ((7,), (10,), (13,), (15,), (17,)),
    "cofw29": ((8, 12, 10, 13), (11, 14, 9, 15), (20,), (22,), (23,)),
}

# An opening is pairs of points: first its corners, the image-left one first, then each upper and lower edge.
_Opening = tuple[tuple[int, int], ...]
_EYES: dict[str, tuple[_Opening, _Opening]] = {
    "ibug68": (((36, 39), (37, 41), (38, 40)), ((42, 45), (43, 47), (44, 46))),
    "wflw98": (((60, 64), (61, 67), (62, 66), (63, 65)), ((68, 72), (69, 75), (70, 74), (71, 73))),
    "cofw29": (((8, 10), (12, 13)), ((11, 9), (14, 15))),
}
_MOUTHS: dict[str, _Opening] = {
    "ibug68": ((48, 54), (61, 67), (62, 66), (63, 65)),
    "wflw98": ((76, 82), (89, 95), (90, 94), (91, 93)),
    "cofw29": ((22, 23), (25, 26)),
}

RIGHT_EYE, LEFT_EYE, MOUTH = range(3)
# From corner to corner of each, in the mean face.
_SPANS = np.array([np.subtract(MEAN_FACE[b], MEAN_FACE[a])[:3] for a, b in ((36, 39), (42, 45), (48, 54))])
_WIDTHS = np.linalg.norm(_SPANS, axis=1)
_DIRECTIONS = _SPANS / _WIDTHS[:, None]
_MEAN_WIDTH_WEIGHT = 0.2  # chosen on 300W-LP's profiles; anything from 0.06 to 0.6 does about as well


def regions(faces: Faces | ArrayLike) -> dict[str, np.ndarray]:
    """The points of each named part, such as "left_eye", as (..., n, 2) in order along its contour."""
    points, scheme = points_and_scheme(faces)
    if not scheme.regions:
        raise InputError(f"{scheme.count} points are not a scheme with named regions")
    return {name: points[..., indices, :] for name, indices in scheme.regions.items()}


def five_points(faces: Faces | ArrayLike) -> np.ndarray:
    """(..., 5, 2): the eye centres, nose tip and mouth corners, the image-left one of each pair first."""
    points, scheme = points_and_scheme(faces)
    if scheme.name == CUSTOM:
        parts = [_region(scheme, name, "five points") for name in ("right_eye", "left_eye", "nose_tip")]
        corners = _opening(scheme, "outer_lips", "five points", least=2)[0]
        groups = (*parts, corners[:1], corners[1:])
    else:
        groups = for_scheme(FIVE_POINTS, scheme, "five points")
    return np.stack([points[..., group, :].mean(axis=-2) for group in groups], axis=-2)


def eye_openness(faces: Faces | ArrayLike, frontal: bool = True) -> np.ndarray:
    """(..., 2): the gap between the lids over the eye's width, for the person's right eye, then left.

    Args:
        frontal: As seen from the front, however the head is turned. False gives the ratio in the picture.
    """
    points, scheme = points_and_scheme(faces)
    right, left = eye_openings(scheme)
    return openness(
        points, {RIGHT_EYE: right, LEFT_EYE: left}, fit_heads(points, scheme) if frontal else None
    )


def mouth_openness(faces: Faces | ArrayLike, frontal: bool = True) -> np.ndarray:
    """(...,): the gap between the lips over the mouth's width. `frontal` is as for `eye_openness`."""
    points, scheme = points_and_scheme(faces)
    heads = fit_heads(points, scheme) if frontal else None
    return openness(points, {MOUTH: mouth_opening(scheme)}, heads).take(0, -1)


def eye_openings(scheme: Scheme) -> tuple[_Opening, _Opening]:
    if scheme.name == CUSTOM:
        return _opening(scheme, "right_eye", "eye openness"), _opening(scheme, "left_eye", "eye openness")
    return for_scheme(_EYES, scheme, "eye openness")


def mouth_opening(scheme: Scheme) -> _Opening:
    if scheme.name == CUSTOM:
        return _opening(scheme, "inner_lips", "mouth openness")
    return for_scheme(_MOUTHS, scheme, "mouth openness")


def _region(scheme: Scheme, name: str, purpose: str) -> tuple[int, ...]:
    if name not in scheme.regions:
        raise InputError(f"cannot get {purpose}: this model's scheme has no region {name}")
    return scheme.regions[name]


def _opening(scheme: Scheme, name: str, purpose: str, least: int = 4) -> _Opening:
    """Of a contour that runs from the image-left corner over the upper edge, and back along the lower."""
    contour = _region(scheme, name, purpose)
    half, odd = divmod(len(contour), 2)
    if odd or len(contour) < least:
        raise InputError(f"cannot get {purpose}: {name} needs an even number of points, at least {least}")
    return (contour[0], contour[half]), *zip(contour[1:half], contour[:half:-1], strict=True)


def openness(points: np.ndarray, openings: dict[int, _Opening], heads: Heads | None) -> np.ndarray:
    """(..., parts): as from the front where the head's turn is known, and else as it is in the picture."""
    across, gap = np.empty((2, *points.shape[:-2], len(openings)), np.complex128)
    joined = np.ascontiguousarray(points, np.float64).view(np.complex128)[..., 0]  # x + iy
    for column, opening in enumerate(openings.values()):
        first, second = zip(*opening, strict=True)
        spans = joined.take(second, -1) - joined.take(first, -1)
        across[..., column], gap[..., column] = spans[..., 0], spans[..., 1:].sum(-1) / (len(opening) - 1)
    # Only the part of the gap at right angles counts, so edges that slide or cross read as shut.
    ratio = (gap * across.conj()).imag / np.maximum(np.abs(across) ** 2, 1e-12)
    if heads is not None:
        ratio = np.where(heads.fits[..., None], _from_the_front(across, gap, list(openings), heads), ratio)
    return np.maximum(ratio, 0).astype(np.float32)


def _from_the_front(across: np.ndarray, gap: np.ndarray, parts: list[int], heads: Heads) -> np.ndarray:
    """The gap over the width, with the foreshortening of each undone."""
    axes = heads.rotation[..., 0, :] + 1j * heads.rotation[..., 1, :]  # the head's, as the picture shows them
    along, down = axes @ _DIRECTIONS[parts].T, axes[..., 1:2]
    height = (gap * down.conj()).real / np.maximum(np.abs(down) ** 2, 0.25)
    # Towards a profile the corners fall on one another and tell nothing, so the mean face's width takes over.
    shown, usual = np.abs(along) ** 2, heads.scale[..., None] * _WIDTHS[parts]
    weight = _MEAN_WIDTH_WEIGHT * (1 - shown)
    width = ((across * along.conj()).real + weight * usual) / (shown + weight)
    ratio: np.ndarray = height / np.maximum(width, 0.5 * usual + 1e-12)
    return ratio
