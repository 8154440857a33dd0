"""The points and scheme of whatever a caller passes: `Faces`, or an array."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from sanlite.errors import InputError
from sanlite.faces import Faces
from sanlite.schemes import Scheme, scheme_for

T = TypeVar("T")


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


def check_faces(faces: Faces) -> None:
    if not isinstance(faces, Faces):
        raise InputError(f"this needs more than points, so pass Faces, not a {type(faces).__name__}")


def as_complex(points: np.ndarray) -> np.ndarray:
    """(..., K, 2) points as (faces, K), x + iy."""
    return np.ascontiguousarray(points, np.float64).view(np.complex128).reshape(-1, points.shape[-2])


def remembered(function: Callable[[Faces], T]) -> Callable[[Faces], T]:
    """Keep the last result, since callers ask several things of the same faces. It must not be changed."""
    last: tuple[Any, Any] = None, None

    def recall(faces: Faces) -> T:
        nonlocal last
        check_faces(faces)
        # Their arrays may have been written to since.
        arrays = faces.points, faces.scores, faces.pupils, faces.pupil_scores
        key = faces, [array.tobytes() for array in arrays if array is not None]
        known, result = last
        if known != key:
            result = function(faces)
            last = key, result
        return result

    return recall


def for_scheme(table: Mapping[str, T], scheme: Scheme, purpose: str) -> T:
    entry, count = table.get(scheme.name), scheme.count
    if entry is None:
        raise InputError(
            f"cannot get {purpose} from {count} points; expected a whole scheme: {', '.join(table)}"
        )
    return entry
