"""Checks on what a caller passes to a Detector, other than images and boxes."""

import math
import operator
from collections.abc import Iterable, Sequence
from itertools import repeat
from numbers import Integral, Real
from typing import Any

from sanlite.bundle import META, Bundle
from sanlite.errors import BundleError, InputError
from sanlite.pipeline.finding import MAX_ENLARGEMENT, SMALLEST_FACE

MAX_THREADS = 1024


def check_settings(
    threads: int | None, min_face: float | None, max_faces: int | None, min_confidence: float | None
) -> None:
    for name, value, kind, low, high in (
        ("threads", threads, Integral, 1, MAX_THREADS),
        ("min_face", min_face, Real, SMALLEST_FACE // MAX_ENLARGEMENT, math.inf),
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
    if bundle.kind not in ("san", "agents"):
        raise BundleError(f"{bundle.folder} holds a model of kind {bundle.kind!r}, which gives no landmarks")
    crop, rejection = bundle.meta["crop"], bundle.meta.get("rejection")
    fields = [("crop", crop, {"square": "scale", "stretch": "margin"}.get(crop["rule"], "rule"))]
    if rejection is not None:
        fields += [("rejection", rejection, "weight"), ("rejection", rejection, "threshold")]
    for name, record, key in fields:
        if not (isinstance(record, dict) and isinstance(record.get(key), Real)):
            raise BundleError(f"{bundle.folder / META}: damaged, {name}.{key} is missing or not understood")
    return bundle


def check_batch(images: Any, boxes: Sequence[Any] | None) -> Iterable[tuple[Any, Any]]:
    """Pair each image with its boxes. One image would iterate too, as letters or rows, so it is refused."""
    shape: Sequence[int] = getattr(images, "shape", ())
    one_array = len(shape) == 2 or (len(shape) == 3 and shape[2] in (1, 3, 4))
    if one_array or isinstance(images, str | bytes | bytearray) or not isinstance(images, Iterable):
        raise InputError(f"predict_batch got one {type(images).__name__}; expected a list of images")
    if boxes is None:
        return zip(images, repeat(None))
    images = list(images)
    if len(boxes) != len(images):
        raise InputError(f"boxes has {len(boxes)} entries for {len(images)} images; expected one for each")
    return zip(images, boxes, strict=True)
