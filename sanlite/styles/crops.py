"""How the style steps read and crop faces: framed in many ways, but with their own look untouched."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from sanlite.errors import InputError
from sanlite.formats import Annotation, read_annotations
from sanlite.geometry import tight_boxes
from sanlite.train.augment import Augment, plain_affines
from sanlite.train.data import Face
from sanlite.train.examples import LANDMARK_BOX, Examples, Row, load_rows
from sanlite.train.task import resolve

FRAMING = Augment(occlude=0.0, blur=0.0, styles=0.0, colour=0.0)


def read_rows(sources: Mapping[str, Sequence[str]], data: Path, out: Path, size: int) -> list[Row]:
    if not sources:
        raise InputError('styles are learnt from [sources], each a list of paths, such as a = ["train"]')
    faces = {
        name: [_boxed(face) for path in paths for face in read_annotations(resolve(path, data, out))]
        for name, paths in sources.items()
    }
    return load_rows(faces, largest=2 * size)


def _boxed(annotation: Annotation) -> Face:
    """Only a face detector's box is kept, so that sets of different landmark schemes, or none, can mix."""
    if annotation.points is None:
        return Face(annotation.image, None, None, annotation.box)
    tight = tight_boxes(annotation.points)
    side = (tight[2:] - tight[:2]).max() / LANDMARK_BOX["scale"]
    centre = (tight[:2] + tight[2:]) / 2 - [0, side * LANDMARK_BOX["shift"]]
    return Face(annotation.image, None, None, np.concatenate([centre - side / 2, centre + side / 2]))


def plain_crops(examples: Examples, rows: Tensor, rule: Mapping[str, Any], size: int) -> Tensor:
    """The crops that prediction would take, as float (N, 3, size, size) in 0..1."""
    return examples.bank.sample(examples.picture[rows], plain_affines(examples.tight[rows], rule, size), size)
