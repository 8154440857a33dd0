"""One labelled face, whatever file it came from."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from sanlite.errors import InputError

MAX_COORDINATE = 1e7  # float32 holds no fraction of a pixel beyond this
MAX_POINTS = 10_000


@dataclass(frozen=True, eq=False)
class Annotation:
    """A face in 0-based pixels of its upright image.

    Attributes:
        points: (K, 2) float32, or None where only a box is known.
        visible: (K,) bool, or None when all are labelled. An unlabelled point counts in no loss or error.
            It lies at the mean of the others, so that it never widens their box.
        box: x0, y0, x1, y1, where the file has one.
        face_size: The error's normaliser, where the data set has its own (AFLW).
    """

    image: Path
    points: np.ndarray | None = None
    visible: np.ndarray | None = None
    box: np.ndarray | None = None
    face_size: float | None = None


def make_annotation(
    where: str,
    image: Path,
    points: ArrayLike | None = None,
    visible: ArrayLike | None = None,
    box: ArrayLike | None = None,
    face_size: float | None = None,
) -> Annotation:
    """An Annotation from a reader's raw values. Errors start with `where`, the file and the place in it."""
    xy = mask = corners = None
    if points is not None:
        xy = np.array(points, np.float64).reshape(-1, 2)
        if visible is not None and not np.all(visible):
            mask = np.array(visible, bool)
        if not len(xy) or (mask is not None and not mask.any()):
            xy = mask = None
    if xy is not None:
        if mask is not None:
            xy[~mask] = xy[mask].mean(axis=0)
        if not np.abs(xy).max() < MAX_COORDINATE:
            raise InputError(f"{where}: a coordinate is {np.abs(xy).max():g}, which is no pixel position")
        xy = xy.astype(np.float32)
    if box is not None:
        corners = np.array(box, np.float64).reshape(4)
        if not np.abs(corners).max() < MAX_COORDINATE:
            raise InputError(f"{where}: the box {corners.tolist()} holds a value that is no pixel position")
        if not (corners[2:] > corners[:2]).all():
            raise InputError(f"{where}: the box {corners.tolist()} (as x0, y0, x1, y1) is empty or inverted")
        corners = corners.astype(np.float32)
    if xy is None and corners is None:
        raise InputError(f"{where}: the face has neither points nor a box")
    if face_size is not None and not 0 < face_size < MAX_COORDINATE:
        raise InputError(f"{where}: the face size is {face_size:g}, and must be a positive length in pixels")
    return Annotation(image, xy, mask, corners, face_size)


def point_numbers(used: Collection[int], where: str) -> range:
    """All the numbers that a file's points run through. They count from 1 where none is 0."""
    last = max(used, default=0)
    if last > MAX_POINTS:
        raise InputError(f"{where}: a point is numbered {last}; a face can have up to {MAX_POINTS}")
    return range(0 if 0 in used else 1, last + 1)
