"""Landmark error and the face finder's average precision, as plain numpy functions.

Errors are in percent of the normaliser. Shares and areas are 0 to 1.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sanlite.geometry import iou
from sanlite.schemes import Scheme, scheme_for

FAILURE = 8.0  # percent: the 0.08 of AUC@0.08
MATCH_IOU = 0.5
IGNORE_IOU = 0.3
COUNTED_FACE = 32  # pixels, as sqrt(width * height)
IGNORED_DETECTION = 22


def face_sizes(
    truth: np.ndarray, visible: np.ndarray | None = None, scheme: Scheme | None = None
) -> np.ndarray:
    """The normaliser of each (K, 2) face: the distance between its outer eye corners.

    Where the scheme names no eyes, or a face's are unlabelled, it is the square root of its tight box's area.
    """
    extents = np.sqrt(np.ptp(truth, axis=-2).prod(axis=-1))
    eyes = (scheme or scheme_for(truth.shape[-2])).eyes
    if eyes is None:
        return extents
    distances = np.linalg.norm(truth[..., eyes[0], :] - truth[..., eyes[1], :], axis=-1)
    return distances if visible is None else np.where(visible[..., list(eyes)].all(-1), distances, extents)


def point_errors(
    points: np.ndarray, truth: np.ndarray, visible: np.ndarray | None = None, sizes: np.ndarray | None = None
) -> np.ndarray:
    """(N, K) distances in percent of `sizes` (by default `face_sizes`), and NaN at unlabelled points."""
    sizes = face_sizes(truth, visible) if sizes is None else np.asarray(sizes)
    errors = 100 * np.linalg.norm(np.asarray(points, np.float64) - truth, axis=-1) / sizes[..., None]
    return errors if visible is None else np.where(visible, errors, np.nan)


def nme(
    points: np.ndarray, truth: np.ndarray, visible: np.ndarray | None = None, sizes: np.ndarray | None = None
) -> np.ndarray:
    """(N,) normalised mean error of each face, over its labelled points."""
    errors = point_errors(points, truth, visible, sizes)
    return errors.mean(axis=-1, where=True if visible is None else np.asarray(visible, bool))


def auc(errors: np.ndarray, limit: float = FAILURE) -> float:
    """The exact area under the cumulative error curve up to `limit`. Give a missed face an infinite error."""
    return float(np.mean(1 - np.fmin(errors, limit) / limit))


def failure_rate(errors: np.ndarray, limit: float = FAILURE) -> float:
    return float(np.mean(~(np.asarray(errors) <= limit)))


def box_sizes(boxes: np.ndarray) -> np.ndarray:
    """sqrt(width * height), and 0 for a box with no area."""
    return np.sqrt((boxes[..., 2:] - boxes[..., :2]).clip(min=0).prod(axis=-1))


class Matches(NamedTuple):
    """One photo's detections that count, most confident first."""

    confidence: np.ndarray
    hit: np.ndarray  # bool: a labelled face, or a false one
    faces: int  # how many labelled faces count


def match_boxes(
    boxes: np.ndarray,
    confidence: np.ndarray,
    truth: np.ndarray,
    valid: np.ndarray,
    min_size: float = COUNTED_FACE,
) -> Matches:
    """Match one photo's detections to its labelled faces, all as x0, y0, x1, y1 in the stored image.

    Valid faces from `min_size` count, each once, at an IoU of 0.5. An unmatched detection is ignored if it
    overlaps a face that does not count by 0.3, or is under 22 pixels. A face found twice is false once.
    """
    order = np.argsort(-confidence, kind="stable")
    boxes, confidence = boxes[order], confidence[order]
    counted = valid & (box_sizes(truth) >= min_size)
    overlaps = iou(boxes, truth)
    free = counted.copy()
    hit = np.zeros(len(boxes), bool)
    for index in np.flatnonzero((overlaps[:, counted] >= MATCH_IOU).any(axis=1)):
        open_overlaps = np.where(free, overlaps[index], 0)
        if open_overlaps.max() >= MATCH_IOU:
            hit[index], free[open_overlaps.argmax()] = True, False
    ignored = (overlaps[:, ~counted] >= IGNORE_IOU).any(axis=1) | (box_sizes(boxes) < IGNORED_DETECTION)
    keep = hit | ~ignored
    return Matches(confidence[keep], hit[keep], int(counted.sum()))


def average_precision(photos: Sequence[Matches]) -> float:
    """The sum of the precision at each hit, over the number of faces that count."""
    confidence = np.concatenate([photo.confidence for photo in photos])
    hit = np.concatenate([photo.hit for photo in photos])
    hit = hit[np.lexsort((hit, -confidence))]  # among equals the false come first, whatever the photos' order
    precision = np.cumsum(hit) / np.arange(1, len(hit) + 1)
    return float(precision[hit].sum() / max(sum(photo.faces for photo in photos), 1))
