"""Reading a recipe's sources, and holding out the same photos for validation in every one of them."""

import re
import zlib
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import compress
from pathlib import Path
from zipfile import BadZipFile

import cv2
import numpy as np

from sanlite.errors import InputError
from sanlite.formats import Annotation, read_annotations
from sanlite.formats.wider import read_wider
from sanlite.image import read_image
from sanlite.schemes import IBUG68, WFLW_TO_68, Scheme, scheme_for
from sanlite.train.task import resolve

VALIDATION_PERCENT = 6
LARGEST_SCENE = 640
OPEN_LABELS = "labels.npz"
PUPILS = " with pupils"
# FairFace's pictures are aligned, so this is about a face detector's box in one that has no points.
ALIGNED_BOX = np.array([11, -12, 133, 142], np.float32)

# What crops and turned copies of one photo have in common: a Flickr id (AFW, HELEN, 300W-LP) or a WIDER name.
_PHOTO = re.compile(r"\d{4,}|\d{1,2}_\D+_\d+_\d+")


@dataclass(frozen=True, eq=False)
class Face:
    """A training face, in its image's pixels.

    `points` (2, K, 2) and `visible` (2, K) label the picture as it is, then its mirror image: in the same
    pixels, but in the order that the mirrored view numbers them. `box` is a face detector's.
    """

    image: Path
    points: np.ndarray | None
    visible: np.ndarray | None
    box: np.ndarray | None


@dataclass(frozen=True, eq=False)
class Photo:
    """A scene, shrunk to at most LARGEST_SCENE pixels, with all its faces' boxes."""

    image: Path
    picture: np.ndarray
    boxes: np.ndarray
    valid: np.ndarray


def is_validation(image: Path) -> bool:
    match = _PHOTO.match(image.stem)
    return zlib.crc32((match[0] if match else image.stem).encode(errors="replace")) % 100 < VALIDATION_PERCENT


def held_out_photos(images: Sequence[Path], measured: np.ndarray) -> np.ndarray:
    """(N,) which images are for validation. Some of those that `measured` marks always are."""
    held_out = np.array([is_validation(image) for image in images])
    if 0 < held_out[measured].mean() < 1:
        return held_out
    # A small set, or names that all start with one number, such as a date.
    photos = list(dict.fromkeys(compress(images, measured)))
    own, chosen = set(photos), set(photos[:: 100 // VALIDATION_PERCENT])
    return np.array([image in chosen if image in own else is_validation(image) for image in images])


def read_sources(
    sources: Mapping[str, Sequence[str]], count: int, data: Path, out: Path, scheme: Scheme | None = None
) -> dict[str, list[Face]]:
    """Each source's faces, with `count` landmarks where it has any, by default in that count's scheme."""
    if not sources:
        raise InputError('the recipe needs [sources], each a list of paths, such as mine = ["train"]')
    scheme = scheme or scheme_for(count)
    return {
        name: [face for path in paths for face in _read(resolve(path, data, out), scheme, data)]
        for name, paths in sources.items()
    }


def read_label_file(path: Path) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The image names, points and boxes that `sanlite train labels` wrote."""
    if not path.is_file():
        raise InputError(f"{path}: no such file; `sanlite train labels` writes it")
    try:
        with np.load(path) as labels:
            return labels["images"], labels["points"], labels["boxes"]
    except (BadZipFile, EOFError, KeyError, ValueError) as error:
        raise InputError(f"{path}: damaged, or not the labels that `sanlite train labels` writes") from error


def _read(path: Path, scheme: Scheme, data: Path) -> list[Face]:
    if path.suffix != ".npz":
        return [_face(annotation, scheme) for annotation in read_source(path)]
    images, points, boxes = read_label_file(path)
    return [
        Face(
            data / str(image),
            *_fitted(both, np.isfinite(both).all(2), scheme, path),
            None if np.isnan(box[0]) else box,
        )
        for image, both, box in zip(images, points, boxes, strict=True)
    ]


def read_source(path: Path) -> list[Annotation]:
    """Annotations in any format, or a folder of faces that a `labels.npz` beside it describes."""
    table = path.with_name(OPEN_LABELS)
    if not (path.is_dir() and table.is_file()):
        return read_annotations(path)
    with np.load(table) as labels:
        own = np.char.startswith(labels["image"], f"{path.name}/")
        images, points = labels["image"][own], labels["points"][own, :, :2].astype(np.float32)
    return [
        Annotation(path.parent / image, points=face)
        if np.isfinite(face).all()
        else Annotation(path.parent / image, box=ALIGNED_BOX)
        for image, face in zip(images.tolist(), points, strict=True)
    ]


def with_pupils(scheme: Scheme) -> Scheme:
    """The points that a network with pupils gives: the scheme's, then the right pupil and the left."""
    right, left = scheme.count, scheme.count + 1
    regions = scheme.regions | {"right_pupil": (right,), "left_pupil": (left,)}
    mirror = scheme.mirror and (*scheme.mirror, left, right)
    return Scheme(scheme.name + PUPILS, scheme.count + 2, scheme.eyes, mirror, regions)


def _fitted(
    points: np.ndarray, visible: np.ndarray, scheme: Scheme, where: Path
) -> tuple[np.ndarray, np.ndarray]:
    """(..., K, 2) labels as the scheme's: pupils are dropped, or added as unlabelled."""
    given, count = points.shape[-2], scheme.count
    if given == 98 and scheme.name.startswith(IBUG68.name):
        order = [*WFLW_TO_68, 96, 97][:count]
    elif given == count or (given == 70 and scheme is IBUG68):
        order = list(range(count))
    elif given == count - 2 and scheme.name.endswith(PUPILS):
        order = [*range(given), 0, 0]
        visible = np.concatenate([visible, np.zeros_like(visible[..., :2])], axis=-1)
        return points[..., order, :], visible
    else:
        count -= 2 * scheme.name.endswith(PUPILS)
        raise InputError(f"{where}: has {given} landmarks, and the recipe's model has {count}")
    # A point with no place takes the first one's, which leaves the face's box as it is.
    return np.where(np.isfinite(points), points, points[..., :1, :])[..., order, :], visible[..., order]


def _face(annotation: Annotation, scheme: Scheme) -> Face:
    points, count = annotation.points, scheme.count
    if points is None:
        return Face(annotation.image, None, None, annotation.box)
    visible = np.ones(len(points), bool) if annotation.visible is None else annotation.visible
    points, visible = _fitted(points, visible, scheme, annotation.image)
    both = [list(range(count)), list(scheme.mirror or range(count))]
    # A box beside landmarks is of an unknown kind, so it is not taken for the finder's.
    return Face(annotation.image, points[both], visible[both], None)


def shrink(picture: np.ndarray, factor: float) -> tuple[np.ndarray, np.ndarray]:
    """The picture at `factor` of its size or as it is, and the exact scale of x and y."""
    size = np.array(picture.shape[1::-1])
    if factor >= 1:
        return picture, np.ones(2)
    width, height = np.maximum(np.round(size * factor), 1).astype(int).tolist()
    smaller = cv2.resize(picture, (width, height), interpolation=cv2.INTER_AREA)
    return smaller, np.array([width, height]) / size


def read_photos(path: Path) -> list[Photo]:
    """The scenes of a list in WIDER's format."""
    scenes = read_wider(path)

    def load(index: int) -> Photo:
        scene = scenes[index]
        picture = read_image(scene.image)
        picture, scale = shrink(picture, LARGEST_SCENE / max(picture.shape))
        boxes = (scene.boxes + 0.5) * np.tile(scale, 2) - 0.5
        return Photo(scene.image, picture, boxes.astype(np.float32), scene.valid)

    with ThreadPoolExecutor() as pool:
        return list(pool.map(load, range(len(scenes))))
