"""Face crops that are turned, scaled and shifted onto a template."""

from numbers import Real
from typing import Any, Literal, overload

import cv2
import numpy as np
from numpy.typing import ArrayLike

from sanlite.analysis.measures import five_points
from sanlite.analysis.points import for_scheme, points_and_scheme, points_of
from sanlite.errors import InputError
from sanlite.faces import Faces
from sanlite.image import load_image
from sanlite.image.files import is_encoded, open_photo
from sanlite.image.frame import HostFrame, in_host_memory
from sanlite.image.sampling import crop_frame
from sanlite.schemes import IBUG68, WFLW_TO_68

# Where ArcFace's recognisers expect the five points in a 112-pixel crop. Some take its middle 96 columns.
ARCFACE = np.array(
    [[38.2946, 51.6963], [73.5318, 51.5014], [56.0252, 71.7366], [41.5493, 92.3655], [70.7299, 92.2041]]
)
_ARCFACE_SIZE, _ARCFACE_NARROW = 112, 96
MAX_SIZE = 4096

# Where dlib's `get_face_chip` puts the nose, eyes and upper lip in a unit square, as x + iy. The face is
# symmetric, so this is its image-left half and its middle.
_DLIB_MIDDLE = 0.49013
_DLIB_HALF = {
    27: 0.49013 + 0.20335j, 28: 0.49013 + 0.30701j, 29: 0.49013 + 0.40981j, 30: 0.49013 + 0.51563j,
    31: 0.36688 + 0.58733j, 32: 0.42604 + 0.60935j, 33: 0.49013 + 0.62811j,
    36: 0.12174 + 0.21642j, 37: 0.18712 + 0.17876j, 38: 0.26583 + 0.17985j,
    39: 0.33461 + 0.23173j, 40: 0.26092 + 0.24510j, 41: 0.18274 + 0.24408j,
    48: 0.25415 + 0.78023j, 49: 0.34099 + 0.74541j, 50: 0.42886 + 0.72739j, 51: 0.49013 + 0.74258j,
    60: 0.29038 + 0.78479j, 61: 0.42810 + 0.77875j, 62: 0.49013 + 0.78534j,
}  # fmt: skip
assert IBUG68.mirror
_DLIB = _DLIB_HALF | {IBUG68.mirror[n]: 2 * _DLIB_MIDDLE - at.conjugate() for n, at in _DLIB_HALF.items()}
_DLIB_POINTS = {"ibug68": list(_DLIB), "wflw98": [WFLW_TO_68[index] for index in _DLIB]}
_DLIB_PADDING = 0.25

_Size = int | tuple[int, int]
_Template = ArrayLike | None


@overload
def align(
    image: Any,
    faces: Faces | ArrayLike,
    size: _Size = ...,
    template: _Template = ...,
    *,
    padding: float | None = ...,
    channels: str = ...,
    return_matrices: Literal[False] = ...,
) -> np.ndarray: ...
@overload
def align(
    image: Any,
    faces: Faces | ArrayLike,
    size: _Size = ...,
    template: _Template = ...,
    *,
    padding: float | None = ...,
    channels: str = ...,
    return_matrices: Literal[True],
) -> tuple[np.ndarray, np.ndarray]: ...
def align(
    image: Any,
    faces: Faces | ArrayLike,
    size: _Size = _ARCFACE_SIZE,
    template: _Template = None,
    *,
    padding: float | None = None,
    channels: str = "bgr",
    return_matrices: bool = False,
) -> np.ndarray | tuple[np.ndarray, np.ndarray]:
    """(..., height, width, 3) uint8 crops, one a face, black outside the image.

    Args:
        image: What `Detector.predict` takes, in host memory.
        faces: `Faces`, or (..., K, 2) points. Five points are taken as those of `five_points`.
        size: The crop's side, or its width and height.
        template: Where the five points belong, as (5, 2) pixels of the crop. By default ArcFace's, scaled and
            centred. "dlib" gives the framing of dlib's `get_face_chip`.
        padding: For "dlib": the border round the face, as a share of its size. By default 0.25.
        channels: The layout of an array, as for `Detector.predict`. The crops are RGB if it is "rgb", and
            else BGR, also from a file or a PIL image.
        return_matrices: Also return the (..., 2, 3) matrices from the image's pixels to each crop's.
    """
    width, height = _width_and_height(size)
    if isinstance(template, str):
        if template != "dlib":
            raise InputError(f"template is {template!r}; expected None, 'dlib' or (5, 2) points")
        affines = _dlib_affines(faces, width, height, _DLIB_PADDING if padding is None else padding)
    elif padding is not None:
        raise InputError("padding goes with template='dlib'; with another template, move its points")
    else:
        affines = _five_point_affines(faces, width, height, template)
    frame, sampled = _frame_for(image, channels, affines)

    crops = np.empty((*affines.shape[:-2], height, width, 3), np.uint8)
    matrices = np.empty_like(affines)
    for row in np.ndindex(affines.shape[:-2]):
        crops[row] = crop_frame(frame, sampled[row].astype(np.float32), width, height)
        matrices[row] = cv2.invertAffineTransform(affines[row])
    crops = crops[..., ::-1].copy() if channels == "rgb" else crops
    return (crops, matrices) if return_matrices else crops


def _frame_for(image: Any, channels: str, affines: np.ndarray) -> tuple[HostFrame, np.ndarray]:
    """The frame, and the affines into it. A large JPEG is decoded only as finely as the crops need."""
    if not (is_encoded(image) and channels in ("bgr", "rgb")):
        return in_host_memory(load_image(image, channels), "align"), affines
    frame, scale, (x, y) = open_photo(image).reduced(np.hypot(*affines[..., 0].T).min(initial=np.inf))
    return frame, (affines - [[0, 0, x], [0, 0, y]]) / scale


def _width_and_height(size: _Size) -> tuple[int, int]:
    sides = list(size) if isinstance(size, tuple | list) else [size, size]
    if len(sides) != 2 or not all(isinstance(n, int | np.integer) and 1 <= n <= MAX_SIZE for n in sides):
        raise InputError(f"size is {size!r}; expected a whole number from 1 to {MAX_SIZE}, or two of them")
    return int(sides[0]), int(sides[1])


def _five_point_affines(faces: Faces | ArrayLike, width: int, height: int, template: _Template) -> np.ndarray:
    """Crop to image, by the similarity that leaves the least squared error in the crop."""
    if template is None:
        scale = min(height / _ARCFACE_SIZE, width / _ARCFACE_NARROW)
        target = (ARCFACE - (_ARCFACE_SIZE - 1) / 2) * scale + ((width - 1) / 2, (height - 1) / 2)
    elif (target := points_of(template)).shape != (5, 2):
        raise InputError(f"template has shape {target.shape}; expected (5, 2)")
    points, scheme = points_and_scheme(faces)
    five = points if scheme.count == 5 and not scheme.regions else five_points(faces)
    source, goal = five @ np.array([1, 1j]), target @ np.array([1, 1j])
    step = 1 / _similarity(source, goal)
    return _affines(step, source.mean(axis=-1) - step * goal.mean())


def _dlib_affines(faces: Faces | ArrayLike, width: int, height: int, padding: float) -> np.ndarray:
    """Crop to image. dlib measures the error in the image."""
    if not (isinstance(padding, Real) and 0 <= padding <= 100):
        raise InputError(f"padding is {padding!r}; expected a number from 0 to 100")
    points, scheme = points_and_scheme(faces)
    source = points[..., for_scheme(_DLIB_POINTS, scheme, "dlib's framing"), :] @ np.array([1, 1j])
    goal = (np.array(list(_DLIB.values())) - (0.5 + 0.5j)) / (1 + 2 * padding)  # in a chip one unit across
    chip = _similarity(goal, source)
    centre = source.mean(axis=-1) - chip * goal.mean()
    # The chip's outermost pixel centres lie half an image pixel inside its edges.
    step = chip * (1 - 1 / np.abs(chip)) / max(min(width, height) - 1, 1)
    return _affines(step, centre - step * complex(width - 1, height - 1) / 2)


def _similarity(source: np.ndarray, goal: np.ndarray) -> np.ndarray:
    """The turn and scale, which are one complex factor, that bring (..., K) points nearest to others."""
    source, goal = source - source.mean(axis=-1, keepdims=True), goal - goal.mean(axis=-1, keepdims=True)
    agreement = (source.conj() * goal).sum(axis=-1)
    if not (np.isfinite(agreement) & (np.abs(agreement) > 1e-9)).all():
        raise InputError("cannot align the face to the template; expected distinct, finite points in both")
    factor: np.ndarray = agreement / (np.abs(source) ** 2).sum(axis=-1)
    return factor


def _affines(step: np.ndarray, origin: np.ndarray) -> np.ndarray:
    columns = np.stack([step, 1j * step, origin], axis=-1)
    return np.stack([columns.real, columns.imag], axis=-2)
