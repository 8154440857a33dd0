"""Run a Detector over labelled data, and measure it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from sanlite.detector import Detector
from sanlite.errors import InputError, require
from sanlite.evaluation import metrics
from sanlite.files import atomic
from sanlite.formats import Annotation
from sanlite.formats.wider import Scene
from sanlite.geometry import iou, tight_boxes
from sanlite.image.files import Photo, read_image
from sanlite.pipeline.constants import CONSTANTS
from sanlite.schemes import WFLW_TO_68

Transform = Callable[[np.ndarray, Annotation], tuple[np.ndarray, Annotation]]

FOUND_IOU = 0.3  # between a found box, which takes in the forehead, and the true points' tight box
CLEAR_FACE = 48  # pixels: the faces that default settings should find
# For a Detector that keeps every candidate, and whose finder sees an image at the size that it comes in.
AP_SETTINGS: dict[str, Any] = {"min_confidence": 0, "min_face": CONSTANTS.smallest_face}


@dataclass(frozen=True, eq=False)
class Evaluation:
    """Errors in percent, by face and point: NaN at an unlabelled point, infinite on a missed face."""

    point_errors: np.ndarray
    scores: np.ndarray

    @property
    def errors(self) -> np.ndarray:
        """Each face's NME."""
        return np.nanmean(self.point_errors, axis=1)

    def summary(self) -> dict[str, Any]:
        """NME is over the faces found. AUC and the failure rate count a missed face as a failure."""
        errors = self.errors
        found = np.isfinite(errors)
        return {
            "faces": len(errors),
            "found": float(found.mean()),
            "nme": float(errors[found].mean()) if found.any() else None,
            "auc": metrics.auc(errors),
            "failure_rate": metrics.failure_rate(errors),
        }

    def per_landmark(self) -> list[float | None]:
        """Each point's mean error, or None where no found face has it labelled."""
        columns = (column[np.isfinite(column)] for column in self.point_errors.T)
        return [float(column.mean()) if len(column) else None for column in columns]


def evaluate(
    detector: Detector,
    annotations: Iterable[Annotation],
    boxes: str = "tight",
    transform: Transform | None = None,
) -> Evaluation:
    """Measure the landmarks of each labelled face, in order. Those with only a box are left out.

    Args:
        boxes: "tight" gives the detector the true points' box, "file" the annotation's, and "finder" none.
        transform: Changes each face and its image first, as `degrade.degradation` does.
    """
    return evaluate_each(detector, annotations, [(boxes, transform)])[0]


def evaluate_each(
    detector: Detector, annotations: Iterable[Annotation], ways: Sequence[tuple[str, Transform | None]]
) -> list[Evaluation]:
    """`evaluate` with each pair of `boxes` and `transform`. An image is decoded once for them all."""
    measured: list[list[tuple[np.ndarray, np.ndarray]]] = [[] for _ in ways]
    # Boxes can use the scale at which a large JPEG was decoded for the finder, but seldom the reverse.
    finder_first = sorted(zip(measured, ways, strict=True), key=lambda pair: pair[1][0] != "finder")
    for path, group in groupby((face for face in annotations if face.points is not None), lambda f: f.image):
        photo, faces = Photo(path), list(group)
        for rows, (boxes, transform) in finder_first:
            if transform is None:
                rows.append(_measure(detector, photo, faces, boxes))
                continue
            for face in faces:
                changed, moved = transform(read_image(photo), face)
                rows.append(_measure(detector, changed, [moved], boxes))
    if not measured[0]:
        raise InputError("the annotations hold boxes but no landmarks to measure against")
    return [Evaluation(*map(np.concatenate, zip(*rows, strict=True))) for rows in measured]


def _measure(
    detector: Detector, image: Photo | np.ndarray, labelled: list[Annotation], boxes: str
) -> tuple[np.ndarray, np.ndarray]:
    path = labelled[0].image
    truth = np.stack([face.points for face in labelled if face.points is not None])
    visible = np.stack([np.ones(truth.shape[1], bool) if f.visible is None else f.visible for f in labelled])
    if boxes == "finder":
        faces = detector.predict(image)
        picks = _pair(iou(tight_boxes(truth), faces.boxes))
    else:
        if boxes == "file" and any(face.box is None for face in labelled):
            raise InputError(f"{path}: the annotations give no box for this face; use tight boxes")
        given = np.array([face.box for face in labelled]) if boxes == "file" else tight_boxes(truth)
        try:
            faces = detector.predict(image, boxes=given)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
        picks = np.arange(len(truth))
    sizes = metrics.face_sizes(truth, visible, faces.scheme if faces.scheme.count == truth.shape[1] else None)
    sizes = np.array([face.face_size or size for face, size in zip(labelled, sizes, strict=True)])
    if not sizes.all():
        raise InputError(f"{path}: a face's labelled eye corners coincide, so its error has no scale")
    ours, theirs = _shared_points(faces.points.shape[1], truth.shape[1])
    truth, visible, found = truth[:, theirs], visible[:, theirs], picks >= 0
    points, scores = np.full(truth.shape, np.inf), np.zeros(visible.shape, np.float32)
    points[found], scores[found] = faces.points[picks[found]][:, ours], faces.scores[picks[found]][:, ours]
    return metrics.point_errors(points, truth, visible, sizes), scores


def _pair(overlaps: np.ndarray) -> np.ndarray:
    """For each labelled face its detection, or -1. The best overlaps pair first, and nothing pairs twice."""
    picks = np.full(len(overlaps), -1)
    while overlaps.size and overlaps.max() >= FOUND_IOU:
        face, detection = np.unravel_index(overlaps.argmax(), overlaps.shape)
        picks[face] = detection
        overlaps[face] = overlaps[:, detection] = 0
    return picks


def _shared_points(predicted: int, labelled: int) -> tuple[slice | list[int], slice | list[int]]:
    every, nearest = slice(None), list(WFLW_TO_68)
    if predicted == labelled:
        return every, every
    if {predicted, labelled} != {68, 98}:
        raise InputError(f"the model gives {predicted} points a face, but the annotations have {labelled}")
    return (every, nearest) if predicted == 68 else (nearest, every)


def finder_ap(detector: Detector, scenes: Iterable[Scene], size: int) -> float:
    """Average precision with each photo's long side scaled down to at most `size`.

    The detector must have been made with `AP_SETTINGS`.
    """
    photos = []
    for scene in scenes:
        image = read_image(scene.image)
        stored = np.array(image.shape[1::-1])
        width, height = np.maximum(np.rint(stored * min(size / stored.max(), 1)), 1).astype(int).tolist()
        faces = detector.predict(cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA))
        boxes = (faces.boxes + 0.5) * np.tile(stored / (width, height), 2) - 0.5
        photos.append(metrics.match_boxes(boxes, faces.confidence, scene.boxes, scene.valid))
    return metrics.average_precision(photos)


def finder_rates(detector: Detector, scenes: Iterable[Scene]) -> dict[str, Any]:
    """What the detector, as it is set, finds and invents. Photos with no labelled face are counted apart."""
    clear: list[bool] = []
    false, fooled = [], []
    for scene in scenes:
        faces = detector.predict(scene.image)
        if not len(scene.boxes):
            fooled.append(len(faces) > 0)
            continue
        labels = faces.boxes, faces.confidence, scene.boxes, scene.valid
        false.append(int((~metrics.match_boxes(*labels).hit).sum()))
        large = metrics.match_boxes(*labels, min_size=CLEAR_FACE)
        clear += [rank < large.hit.sum() for rank in range(large.faces)]

    def mean(values: list[Any]) -> float | None:
        return float(np.mean(values)) if values else None

    return {
        "scenes": len(false),
        "faces_from_48px": len(clear),
        "found": mean(clear),
        "false_per_scene": mean(false),
        "faceless_photos": len(fooled),
        "faceless_with_a_face": mean(fooled),
    }


def plot_ced(curves: Mapping[str, np.ndarray], path: Path, limit: float = metrics.FAILURE) -> None:
    """Draw cumulative error distributions, a curve for each label's per-face errors in percent."""
    figure = require("matplotlib.figure", "eval").Figure(figsize=(6.4, 4.4), dpi=150, layout="constrained")
    axes = figure.subplots()
    lines, labels = [], []
    for index, (label, errors) in enumerate(curves.items()):
        steps = np.concatenate([[0], np.sort(errors[errors <= limit]), [limit]])
        shares = 100 * np.minimum(np.arange(len(steps)), len(steps) - 2) / len(errors)
        lines += axes.step(steps, shares, where="post", linestyle=("-", "--", ":")[index // 10 % 3])
        # A file's name may hold what no font draws and no SVG holds.
        printable = "".join(letter if letter.isprintable() else "?" for letter in label)
        labels.append(f"{printable} (AUC {metrics.auc(errors, limit):.3f})")
    axes.set(xlim=(0, limit), ylim=(0, 100), xlabel="NME (%)", ylabel="Faces at or below this error (%)")
    axes.grid(alpha=0.3)
    for text in axes.legend(lines, labels, fontsize=8).get_texts():
        text.set_parse_math(False)  # a label is often a file's name
    with atomic(path) as temporary:
        figure.savefig(temporary)
