"""Simple readings of landmarks: named regions, the five common points, and how open eyes and mouth are.

Each takes `Faces`, or points of shape (..., K, 2), and keeps the leading dimensions.
"""

from collections.abc import Mapping
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike

from sanlite.errors import InputError
from sanlite.faces import Faces
from sanlite.schemes import CUSTOM, Scheme, scheme_for

T = TypeVar("T")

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


def eye_openness(faces: Faces | ArrayLike) -> np.ndarray:
    """(..., 2): the gap between the lids over the eye's width, for the person's right eye, then left."""
    points, scheme = points_and_scheme(faces)
    if scheme.name == CUSTOM:
        eyes = _opening(scheme, "right_eye", "eye openness"), _opening(scheme, "left_eye", "eye openness")
    else:
        eyes = for_scheme(_EYES, scheme, "eye openness")
    return np.stack([_openness(points, eye) for eye in eyes], axis=-1)


def mouth_openness(faces: Faces | ArrayLike) -> np.ndarray:
    """(...,): the gap between the lips over the mouth's width."""
    points, scheme = points_and_scheme(faces)
    if scheme.name == CUSTOM:
        return _openness(points, _opening(scheme, "inner_lips", "mouth openness"))
    return _openness(points, for_scheme(_MOUTHS, scheme, "mouth openness"))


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


def _openness(points: np.ndarray, opening: _Opening) -> np.ndarray:
    first, second = zip(*opening, strict=True)
    spans = points[..., second, :] - points[..., first, :]
    across, gap = spans[..., 0, :], spans[..., 1:, :].mean(axis=-2)
    # Only the part of the gap at right angles counts, so edges that slide or cross read as shut.
    area = across[..., 0] * gap[..., 1] - across[..., 1] * gap[..., 0]
    return np.maximum(area, 0) / np.maximum((across**2).sum(axis=-1), 1e-12)


def points_of(faces: Faces | ArrayLike) -> np.ndarray:
    """The (..., K, 2) float32 points of a result or an array."""
    try:
        points = np.asarray(faces.points if isinstance(faces, Faces) else faces, np.float32)
    except (TypeError, ValueError) as error:
        raise InputError(f"expected Faces or an array of points, got {type(faces).__name__}") from error
    if points.ndim < 2 or points.shape[-1] != 2:
        raise InputError(f"points have shape {points.shape}; expected (..., landmarks, 2)")
    return points


def points_and_scheme(faces: Faces | ArrayLike) -> tuple[np.ndarray, Scheme]:
    """A result knows its scheme; an array's is that of its number of points."""
    points = points_of(faces)
    return points, faces.scheme if isinstance(faces, Faces) else scheme_for(points.shape[-2])


def for_scheme(table: Mapping[str, T], scheme: Scheme, purpose: str) -> T:
    entry, count = table.get(scheme.name), scheme.count
    if entry is None:
        raise InputError(
            f"cannot get {purpose} from {count} points; expected a whole scheme: {', '.join(table)}"
        )
    return entry
