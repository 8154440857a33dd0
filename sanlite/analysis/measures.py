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
    eyes, heads = eye_openings(scheme), fit_heads(points, scheme) if frontal else None
    return np.stack([openness(points, eye, part, heads) for part, eye in enumerate(eyes)], axis=-1)


def mouth_openness(faces: Faces | ArrayLike, frontal: bool = True) -> np.ndarray:
    """(...,): the gap between the lips over the mouth's width. `frontal` is as for `eye_openness`."""
    points, scheme = points_and_scheme(faces)
    return openness(points, mouth_opening(scheme), MOUTH, fit_heads(points, scheme) if frontal else None)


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


def openness(points: np.ndarray, opening: _Opening, part: int, heads: Heads | None) -> np.ndarray:
    """Of one part: as from the front where the head's turn is known, and else as it is in the picture."""
    first, second = zip(*opening, strict=True)
    spans = points[..., second, :] - points[..., first, :]
    across, gap = spans[..., 0, :], spans[..., 1:, :].mean(axis=-2)
    # Only the part of the gap at right angles counts, so edges that slide or cross read as shut.
    area = across[..., 0] * gap[..., 1] - across[..., 1] * gap[..., 0]
    ratio = area / np.maximum((across**2).sum(axis=-1), 1e-12)
    if heads is not None:
        ratio = np.where(heads.fits, _from_the_front(across, gap, _SPANS[part], heads), ratio)
    return np.maximum(ratio, 0, dtype=np.float32)


def _from_the_front(across: np.ndarray, gap: np.ndarray, span: np.ndarray, heads: Heads) -> np.ndarray:
    """The gap over the width, with the foreshortening of each undone."""
    camera, usual = heads.rotation[..., :2, :], np.linalg.norm(span)
    along, down = camera @ (span / usual), camera[..., 1]  # the part's two axes, as the picture shows them
    height = (gap * down).sum(axis=-1) / np.maximum((down**2).sum(axis=-1), 0.25)
    # Towards a profile the corners fall on one another and tell nothing, so the mean face's width takes over.
    shown = (along**2).sum(axis=-1)
    weight = _MEAN_WIDTH_WEIGHT * (1 - shown)
    width = ((across * along).sum(axis=-1) + weight * heads.scale * usual) / (shown + weight)
    ratio: np.ndarray = height / np.maximum(width, 0.5 * heads.scale * usual + 1e-12)
    return ratio
