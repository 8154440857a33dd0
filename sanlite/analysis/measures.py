"""Simple readings of landmarks: named regions, the five common points, and how open eyes and mouth are.

Each takes `Faces`, or points of shape (..., K, 2), and keeps the leading dimensions.
"""

from functools import cache

import numpy as np
from numpy.typing import ArrayLike

from sanlite.analysis.mean_face import FIXED, mean_face
from sanlite.analysis.points import as_complex, for_scheme, points_and_scheme
from sanlite.analysis.pose import Head, fit_heads, has_pose, rigid_face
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
Opening = tuple[tuple[int, int], ...]
_EYES: dict[str, tuple[Opening, Opening]] = {
    "ibug68": (((36, 39), (37, 41), (38, 40)), ((42, 45), (43, 47), (44, 46))),
    "wflw98": (((60, 64), (61, 67), (62, 66), (63, 65)), ((68, 72), (69, 75), (70, 74), (71, 73))),
    "cofw29": (((8, 10), (12, 13)), ((11, 9), (14, 15))),
}
_MOUTHS: dict[str, Opening] = {
    "ibug68": ((48, 54), (61, 67), (62, 66), (63, 65)),
    "wflw98": ((76, 82), (89, 95), (90, 94), (91, 93)),
    "cofw29": ((22, 23), (25, 26)),
}

RIGHT_EYE, LEFT_EYE, MOUTH = range(3)
_MEAN_WIDTH_WEIGHT = 0.1  # on the open faces that are turned, anything up to 0.5 does about as well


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
    return _ratios(points, scheme, {RIGHT_EYE: right, LEFT_EYE: left}, frontal)


def mouth_openness(faces: Faces | ArrayLike, frontal: bool = True) -> np.ndarray:
    """(...,): the gap between the lips over the mouth's width. `frontal` is as for `eye_openness`."""
    points, scheme = points_and_scheme(faces)
    return _ratios(points, scheme, {MOUTH: mouth_opening(scheme)}, frontal).take(0, -1)


def eye_openings(scheme: Scheme) -> tuple[Opening, Opening]:
    if scheme.name == CUSTOM:
        return _opening(scheme, "right_eye", "eye openness"), _opening(scheme, "left_eye", "eye openness")
    return for_scheme(_EYES, scheme, "eye openness")


def mouth_opening(scheme: Scheme) -> Opening:
    if scheme.name == CUSTOM:
        return _opening(scheme, "inner_lips", "mouth openness")
    return for_scheme(_MOUTHS, scheme, "mouth openness")


def _region(scheme: Scheme, name: str, purpose: str) -> tuple[int, ...]:
    if name not in scheme.regions:
        raise InputError(f"cannot get {purpose}: this model's scheme has no region {name}")
    return scheme.regions[name]


def _opening(scheme: Scheme, name: str, purpose: str, least: int = 4) -> Opening:
    """Of a contour that runs from the image-left corner over the upper edge, and back along the lower."""
    contour = _region(scheme, name, purpose)
    half, odd = divmod(len(contour), 2)
    if odd or len(contour) < least:
        raise InputError(f"cannot get {purpose}: {name} needs an even number of points, at least {least}")
    return (contour[0], contour[half]), *zip(contour[1:half], contour[:half:-1], strict=True)


def _ratios(points: np.ndarray, scheme: Scheme, openings: dict[int, Opening], frontal: bool) -> np.ndarray:
    faces = as_complex(points)
    heads = fit_heads(faces, rigid_face(scheme)) if frontal and has_pose(scheme) else [None] * len(faces)
    ratios = [
        [openness(face, part, opening, head) for part, opening in openings.items()]
        for face, head in zip(faces.tolist(), heads, strict=True)
    ]
    return np.array(ratios, np.float32).reshape(*points.shape[:-2], len(openings))


def openness(face: list[complex], part: int, opening: Opening, head: Head | None) -> float:
    """The gap over the width: as from the front if the head's turn is known, and else as in the picture."""
    across, *gaps = [face[second] - face[first] for first, second in opening]
    gap = sum(gaps) / len(gaps)
    if head is None or not head.fits:
        # Only the part of the gap at right angles counts, so edges that slide or cross read as shut.
        return max((gap * across.conjugate()).imag / max(abs(across) ** 2, 1e-12), 0.0)
    (right, down, back), (mean_width, x, y, z) = head.axes, _mean_span(part)
    along = x * right + y * down + z * back
    height = (gap * down.conjugate()).real / max(abs(down) ** 2, 0.25)
    # Towards a profile the corners fall on one another and tell nothing, so the mean face's width takes over.
    shown, usual = abs(along) ** 2, head.scale * mean_width
    weight = _MEAN_WIDTH_WEIGHT * (1 - shown)
    width = ((across * along.conjugate()).real + weight * usual) / (shown + weight)
    return max(height / max(width, 0.5 * usual), 0.0)


@cache
def _mean_span(part: int) -> tuple[float, ...]:
    """The length and direction from corner to corner of a part, in the mean face."""
    corners = (*_EYES["ibug68"], _MOUTHS["ibug68"])[part][0]
    first, second = (mean_face()[0][FIXED.index(corner)] for corner in corners)
    length = float(np.linalg.norm(second - first))
    return length, *((second - first) / length).tolist()
