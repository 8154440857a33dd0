"""Checks on what a caller passes to a Detector, other than images."""

import math
import operator
from collections.abc import Iterable, Iterator, Sequence, Sized
from itertools import repeat
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sanlite.errors import InputError
from sanlite.geometry import RotatedBox
from sanlite.image import MAX_SIDE
from sanlite.image.files import is_encoded
from sanlite.model.bundle import Bundle
from sanlite.pipeline.constants import CONSTANTS
from sanlite.pipeline.pipeline import Candidate

MAX_THREADS = 1024
_ORDER = "expected x0, y0, x1, y1 in pixels, with x0 < x1 and y0 < y1"


def check_settings(
    threads: int | None, min_face: float | None, max_faces: int | None, min_confidence: float | None
) -> None:
    for name, value, kind, low, high in (
        ("threads", threads, Integral, 1, MAX_THREADS),
        ("min_face", min_face, Real, CONSTANTS.smallest_face // CONSTANTS.max_enlargement, math.inf),
        ("max_faces", max_faces, Integral, 1, math.inf),
        ("min_confidence", min_confidence, Real, 0, 1),
    ):
        if value is not None and not (isinstance(value, kind) and low <= value <= high and value < math.inf):
            number = "a whole number" if kind is Integral else "a number"
            span = f"of at least {low}" if high == math.inf else f"from {low} to {high}"
            raise InputError(f"{name} is {value!r}; expected None or {number} {span}")


def check_landmarks(landmarks: Iterable[int], count: int) -> list[int]:
    try:
        indices = [-1 if isinstance(index, bool) else operator.index(index) for index in landmarks]
    except TypeError:
        indices = []
    if not indices or min(indices) < 0 or max(indices) >= count:
        raise InputError(
            f"landmarks is {landmarks!r}; expected a list of whole numbers from 0 to {count - 1}"
        )
    return indices


def check_model(bundle: Bundle) -> Bundle:
    """Refuse a bundle that gives no landmarks, or whose model.json does not fit its graphs."""
    from sanlite.backends.onnxruntime.cpu import check_input_size

    _ = bundle.landmarks
    check_input_size(bundle)
    return bundle


def check_boxes(boxes: ArrayLike, height: int, width: int) -> list[Candidate]:
    """A caller's boxes as candidates, in an image of this size. A score and a class may follow each."""
    try:
        array = np.asarray(boxes, np.float64)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"cannot read boxes as rows of four numbers ({error}); {_ORDER}") from error
    if array.shape in ((0,), (4,), (5,), (6,)):
        array = array.reshape(-1, len(array) or 4)
    if array.ndim != 2 or array.shape[1] not in (4, 5, 6):
        raise InputError(f"boxes has shape {array.shape}, not (N, 4), or (N, 5) with scores last; {_ORDER}")
    faces = []
    for index, (x0, y0, x1, y1) in enumerate(array[:, :4].tolist()):
        wide, tall = x1 - x0, y1 - y0
        if not (1 < wide < 2 * MAX_SIDE and 1 < tall < 2 * MAX_SIDE):
            fault = _size_fault(wide, tall)
        elif x1 <= 0 or y1 <= 0 or x0 >= width or y0 >= height:
            fault = f"lies wholly outside the {width}x{height} image"
        else:
            placement = RotatedBox(x0 + wide / 2, y0 + tall / 2, wide, tall, 0.0)
            faces.append(Candidate(0.0, (x0, y0, x1, y1), placement))
            continue
        raise InputError(f"box {index}, [{x0:g}, {y0:g}, {x1:g}, {y1:g}], {fault}; {_ORDER}")
    return faces


def _size_fault(wide: float, tall: float) -> str:
    if not math.isfinite(wide + tall):
        return "holds NaN or infinity"
    if min(wide, tall) < 0:
        return "is inverted"
    return "is empty (a pixel wide or less)" if min(wide, tall) <= 1 else "is larger than any image"


def check_batch(images: Any, boxes: Sequence[Any] | None) -> Iterable[tuple[Any, Any]]:
    """Pair each image with its boxes. One image would iterate too, as letters or rows, so it is refused."""
    shape: Sequence[int] = getattr(images, "shape", ())
    one_array = len(shape) == 2 or (len(shape) == 3 and shape[2] in (1, 3, 4))
    if one_array or is_encoded(images) or not isinstance(images, Iterable):
        raise InputError(f"predict_batch got one {type(images).__name__}; expected a list of images")
    if boxes is None:
        return zip(images, repeat(None))
    if isinstance(images, Sized) and len(boxes) != len(images):
        raise _count_error(boxes, len(images))
    return _paired(iter(images), boxes)


def _paired(images: Iterator[Any], boxes: Sequence[Any]) -> Iterator[tuple[Any, Any]]:
    """One at a time, since a generator may refill the buffer that it gave last."""
    count = 0
    for given, image in zip(boxes, images, strict=False):
        count += 1
        yield image, given
    if count < len(boxes):
        raise _count_error(boxes, count)
    for _ in images:
        raise _count_error(boxes, f"more than {count}")


def _count_error(boxes: Sized, images: int | str) -> InputError:
    return InputError(f"boxes has {len(boxes)} entries for {images} images; expected one for each")
