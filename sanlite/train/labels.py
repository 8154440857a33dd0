"""Distillation: a teacher labels faces, and their mirror images, in its own landmark convention."""

import os
from dataclasses import dataclass, field
from itertools import compress
from pathlib import Path
from typing import Annotated

import numpy as np
import torch
from tqdm import tqdm

from sanlite.detector import Detector
from sanlite.errors import InputError
from sanlite.evaluation.metrics import box_sizes
from sanlite.files import atomic
from sanlite.formats.wider import read_wider
from sanlite.geometry import RotatedBox, ShapeModel, tight_boxes
from sanlite.image import IMAGE_SUFFIXES, load_image, read_image
from sanlite.model.bundle import FLOAT_GRAPH, Bundle
from sanlite.pipeline.pipeline import Pipeline
from sanlite.train.data import Face, read_sources, with_pupils
from sanlite.train.examples import Row, extent, load_rows
from sanlite.train.eyelids import SHUT, Eye, close_lids, eyes_of
from sanlite.train.recipe import Recipe
from sanlite.train.records import Share, record
from sanlite.train.shape import fit_shape
from sanlite.train.task import open_named, resolve

# Scale and roll in radians of the crops that are averaged.
VIEWS = ((0.98, 0.04), (1.06, -0.06), (0.94, 0.12), (1.1, -0.12), (1.02, 0.0))
_Views = Annotated[int, f"from 1 to {len(VIEWS)}", lambda views: 1 <= views <= len(VIEWS)]
TEACHERS_SHARE = 0.6  # of a label that the source has too
FURTHEST = 0.025  # of the face's size: a teacher that is further from the source's label has probably failed
FITTED = 4000  # faces, at most, that the offset between two conventions is fitted to


@dataclass(frozen=True)
class Options:
    teacher: str
    second: str = ""  # another teacher, averaged with the first at every point except the eyes
    keep: list[str] = field(default_factory=list)  # sources that keep their labels, but for mirror images
    scenes: str = ""  # a WIDER list whose faces become the source "scenes"
    smallest: float = 36.0  # pixels, of a face in those scenes
    least_score: Share = 0.5  # a face that had only a box is dropped below this mean score
    shut_eyes: str = ""  # a folder of pictures, each filled by a face with shut eyes: the source "shut-eyes"
    pupils: str = ""  # a model with pupils, which labels them where a source has none
    views: _Views = 5  # of a face, and as many of its mirror image


def write_labels(recipe: Recipe, data: Path, out: Path, device: torch.device) -> None:
    """Write SOURCE.npz for each source that lacks one: `images`, `points` as in `Face`, `boxes` or NaN."""
    options = record(Options, recipe.options, f"{recipe.name}: options")
    teacher = open_named(options.teacher, out, "san")
    second = open_named(options.second, out, "san") if options.second else None
    if second and second.landmarks.scheme != teacher.landmarks.scheme:
        raise InputError(f"{options.second}: has other landmarks than {options.teacher}")
    pupils = open_named(options.pupils, out, "san") if options.pupils else None
    if pupils and not pupils.landmarks.has_pupils:
        raise InputError(f"{options.pupils}: has no pupils")
    count = teacher.landmarks.scheme.count
    scheme = with_pupils(teacher.landmarks.scheme) if pupils else teacher.landmarks.scheme
    sources = read_sources(recipe.sources, scheme.count, data, out, scheme)
    if options.scenes:
        sources["scenes"] = [
            Face(scene.image, None, None, box)
            for scene in read_wider(resolve(options.scenes, data, out))
            for box in scene.boxes[scene.valid & (box_sizes(scene.boxes) >= options.smallest)]
        ]
    if options.shut_eyes:
        sources["shut-eyes"] = _whole_pictures(resolve(options.shut_eyes, data, out))
    for name, faces in sources.items():
        if not faces or (out / f"{name}.npz").exists():
            continue
        rows = load_rows({name: faces}, 2 * teacher.landmarks.crop.size)
        points: np.ndarray = np.full((len(rows), 2, scheme.count, 2), np.nan, np.float32)
        found, scores = _label(teacher, rows, options.views, device)
        points[:, :, :count] = found[:, :, :count]
        lacking = np.array([row.face.visible is None or not row.face.visible[0, -1] for row in rows])
        if pupils and lacking.any():
            found, _ = _label(pupils, list(compress(rows, lacking)), options.views, device)
            points[lacking, :, count:] = found[:, :, -2:]
        if second:
            eyes = [*scheme.regions.get("right_eye", ()), *scheme.regions.get("left_eye", ())]
            rest = np.setdiff1d(np.arange(count), eyes)
            theirs, _ = _label(second, rows, options.views, device)
            points[:, :, rest] = _towards(points[:, :, rest], theirs[:, :, rest], 0.5)
        labelled = np.array([row.face.points is not None for row in rows])
        shut = np.full((len(rows), 2, 2), name == "shut-eyes")
        if labelled.any():
            own = np.array([_own_points(row.face) for row in rows if row.face.points is not None])
            points[labelled] = _combine(own, points[labelled], count)
        if options.shut_eyes:
            if labelled.any():
                shut[labelled] = _shut(own, eyes_of(scheme))
            points = (
                close_lids(
                    torch.from_numpy(points).flatten(0, 1),
                    torch.from_numpy(shut).flatten(0, 1),
                    eyes_of(scheme),
                )
                .numpy()
                .reshape(points.shape)
            )
        if name in options.keep and labelled.any():
            points[labelled, 0] = np.where(np.isnan(own[:, 0]), points[labelled, 0], own[:, 0])
        kept = labelled | (scores >= options.least_score)
        images = np.array([Path(os.path.relpath(row.face.image, data)).as_posix() for row in rows])
        boxes = np.array([[np.nan] * 4 if row.face.box is None else row.face.box for row in rows], np.float32)
        points = np.round(points * 32) / 32  # a coarser fraction compresses, and is far below the error
        with atomic(out / f"{name}.npz") as temporary:
            np.savez_compressed(temporary, images=images[kept], points=points[kept], boxes=boxes[kept])


def _whole_pictures(folder: Path) -> list[Face]:
    images = sorted(path for path in folder.glob("*") if path.suffix.lower() in IMAGE_SUFFIXES)
    if not images:
        raise InputError(f"{folder}: not a folder with pictures")
    return [
        Face(image, None, None, np.array([0, 0, *read_image(image).shape[1::-1]]) - 0.5) for image in images
    ]


def _label(model: Bundle, rows: list[Row], views: int, device: torch.device) -> tuple[np.ndarray, np.ndarray]:
    backend = "auto" if model.has(FLOAT_GRAPH) and device.type == "cpu" else "torch"
    with Detector(model.folder, backend, str(device), threads=torch.get_num_threads()) as detector:
        found = [_look(detector.pipeline, row, views) for row in tqdm(rows, rows[0].source, mininterval=1)]
    points, scores = map(np.array, zip(*found, strict=True))
    return points, scores


def _look(pipeline: Pipeline, row: Row, views: int) -> tuple[np.ndarray, float]:
    """The teacher's (2, K, 2) points in the image, as in `Face`, and its mean score."""
    frame, crop = load_image(row.picture, "bgr"), pipeline.model.crop
    (x0, y0), (x1, y1) = row.place(extent(row.face).reshape(2, 2)).tolist()
    box = RotatedBox((x0 + x1) / 2, (y0 + y1) / 2, x1 - x0, y1 - y0, 0.0)
    # A box frames the face only roughly, and the points of another scheme do not tell this model its roll.
    if row.face.points is None or row.face.points.shape[1] - pipeline.model.scheme.count not in (0, 2):
        points = pipeline.locate([frame], crop.affines([box])).points
    else:
        points = row.place(row.face.points[:1]).astype(np.float32)
    x, y, width, height, roll = pipeline.fit([box], points)[0]
    plain = crop.affines([(x, y, width * zoom, height * zoom, roll + turn) for zoom, turn in VIEWS[:views]])
    mirrored = plain @ np.array([[-1, 0, crop.size - 1], [0, 1, 0], [0, 0, 1]], np.float32)
    # The shape model holds only for unmirrored points, so those of a mirror image are mirrored for it.
    located = pipeline.live_backend().locate([frame] * 2 * views, np.concatenate([plain, mirrored]))
    flips = np.array([[1, 1], [-1, 1]], np.float32).repeat(views, 0)[:, None]
    points = pipeline.shape(located.points * flips) * flips if pipeline.shape else located.points
    points = np.sort(points.reshape(2, views, -1, 2), axis=1)
    if views > 2:  # leave out the extremes, since one view may pick a wrong peak
        points = points[:, 1:-1]
    return (points.mean(1) + 0.5 + row.origin) / row.scale - 0.5, float(located.scores.mean())


def _own_points(face: Face) -> np.ndarray:
    return np.where(np.asarray(face.visible)[..., None], np.asarray(face.points), np.nan)


def _shut(own: np.ndarray, eyes: list[Eye]) -> np.ndarray:
    """(N, 2, 2): which eyes of (N, 2, K, 2) labels are shut."""
    points = torch.from_numpy(own).flatten(0, 1)
    return torch.stack([eye.openness(points) < SHUT for eye in eyes], 1).view(-1, 2, 2).numpy()


def _combine(own: np.ndarray, teachers: np.ndarray, count: int) -> np.ndarray:
    """A source's (N, 2, K, 2) labels, moved to the teacher's convention, then towards its points.

    The two err apart, so their mean beats either. Where the teacher fails, the source's labels stand.
    """
    combined = np.where(np.isnan(own), teachers, own)
    for side in range(2):
        ours, theirs = combined[:, side, :count], teachers[:, side, :count]
        if len(ours) > 4 * count:  # fewer say too little of the offset
            ours = ShapeModel(fit_shape(ours[:FITTED], theirs[:FITTED]))(ours)
        combined[:, side, :count] = _towards(ours, theirs, TEACHERS_SHARE)
    return combined


def _towards(ours: np.ndarray, theirs: np.ndarray, share: float) -> np.ndarray:
    """(..., K, 2) points, moved a share of the way to others, and never far."""
    limit = FURTHEST * box_sizes(tight_boxes(ours))[..., None, None]
    away = np.linalg.norm(theirs - ours, axis=-1, keepdims=True)
    return ours + share * (theirs - ours) * limit / np.maximum(away, limit)
