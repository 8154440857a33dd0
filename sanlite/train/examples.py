"""A table of faces on the training device, drawn from by source."""

import dataclasses
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from sanlite.errors import InputError
from sanlite.geometry import tight_boxes
from sanlite.image import read_image
from sanlite.train.bank import Bank
from sanlite.train.data import Face, held_out_photos, shrink

# The tight square of the landmarks inside a WIDER-style box: how far down its centre lies, in box heights,
# and its side over sqrt(width * height). They are the default for a finder's bundle.
LANDMARK_BOX = {"shift": 0.1, "scale": 0.89}
VALIDATION = "validation"  # a source of this name is never trained on
WHOLE = 512  # a picture up to this size is kept whole; from a larger one each face is cut
MARGIN = 0.75  # of the face, on each side of a cut


def landmark_boxes(boxes: np.ndarray) -> np.ndarray:
    """Where the landmarks of (..., 4) finder boxes are expected."""
    sides = boxes[..., 2:] - boxes[..., :2]
    centres = (boxes[..., :2] + boxes[..., 2:]) / 2 + sides * [0, LANDMARK_BOX["shift"]]
    half = np.sqrt(sides.prod(axis=-1, keepdims=True)) * LANDMARK_BOX["scale"] / 2
    return np.concatenate([centres - half, centres + half], axis=-1)


@dataclass(frozen=True, eq=False)
class Row:
    """One example. Its picture is the image, or a piece of it that `place` maps the image's points to."""

    source: str
    face: Face
    picture: np.ndarray
    is_face: bool = True
    origin: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(2))
    scale: np.ndarray = dataclasses.field(default_factory=lambda: np.ones(2))

    def place(self, points: np.ndarray) -> np.ndarray:
        return (points + 0.5) * self.scale - 0.5 - self.origin


def extent(face: Face) -> np.ndarray:
    return tight_boxes(face.points[0]) if face.points is not None else landmark_boxes(np.asarray(face.box))


def load_rows(sources: Mapping[str, Sequence[Face]], largest: int) -> list[Row]:
    """Decode every image once. A face is kept at no more than `largest` pixels."""
    by_image: dict[Path, list[tuple[str, Face]]] = {}
    for name, faces in sources.items():
        for face in faces:
            by_image.setdefault(face.image, []).append((name, face))

    def load(path: Path) -> list[Row]:
        image = read_image(path)
        return [_cut(name, face, image, largest) for name, face in by_image[path]]

    with ThreadPoolExecutor() as pool:
        return [row for rows in pool.map(load, by_image) for row in rows]


def _cut(source: str, face: Face, image: np.ndarray, largest: int) -> Row:
    box = extent(face)
    side, size = (box[2:] - box[:2]).max(), np.array(image.shape[1::-1])
    if side <= 0 or (box[:2] >= size).any() or (box[2:] <= 0).any():
        raise InputError(f"{face.image}: the face at {box.round().tolist()} is empty or outside the image")
    if size.max() <= WHOLE and side <= largest:
        return Row(source, face, image)
    first = np.maximum(box[:2] - MARGIN * side, 0).astype(int)
    last = np.ceil(box[2:] + MARGIN * side).astype(int)
    picture, scale = shrink(image[first[1] : last[1], first[0] : last[0]].copy(), largest / side)
    return Row(source, face, picture, origin=first * scale, scale=scale)


class Sampler:
    """Draws indices in proportion to their weights."""

    def __init__(self, weights: Tensor) -> None:
        self.cumulative = (weights.double().cumsum(0) / weights.double().sum()).float()
        self.last = int(weights.nonzero()[-1])

    def __call__(self, count: int) -> Tensor:
        picks = torch.rand(count, device=self.cumulative.device)
        return torch.searchsorted(self.cumulative, picks, right=True).clamp(max=self.last)


def mix_sampler(
    sources: np.ndarray,
    usable: np.ndarray,
    mix: Mapping[str, float],
    device: torch.device,
    kinds: Mapping[str, np.ndarray] = {},
) -> Sampler:
    """Each named source gets its share of a batch. With no mix, all usable rows are equally likely.

    A name such as "faces/turned" stands for the rows of a source that one of `kinds` marks.
    """
    weights = np.zeros(len(sources)) if mix else usable.astype(float)
    for name, share in mix.items():
        source, _, kind = name.rpartition("/")
        members = usable & (
            (sources == source) & kinds[kind] if source and kind in kinds else sources == name
        )
        if share and not members.any():
            raise InputError(
                f"the mix names {name!r}, but only {sorted(set(sources[usable].tolist()))} have examples"
            )
        weights[members] += share / max(members.sum(), 1)
    if not weights.sum() > 0:
        raise InputError("nothing is left to train on once the validation photos are held out")
    return Sampler(torch.from_numpy(weights).to(device))


def _rare_faces(points: np.ndarray, visible: np.ndarray) -> dict[str, np.ndarray]:
    """Which faces, in 300-W's scheme, are of the kinds that a set has too few of."""

    def apart(first: int, second: int) -> np.ndarray:
        return np.linalg.norm(points[:, first] - points[:, second], axis=1)

    lids = (apart(37, 41) + apart(38, 40) + apart(43, 47) + apart(44, 46)) / 2
    eyes, cheeks = apart(36, 39) + apart(42, 45), (apart(30, 2), apart(30, 14))
    kinds = {
        "shut-eyes": lids < 0.07 * eyes,
        "narrow-eyes": lids < 0.2 * eyes,
        "wide-mouths": apart(62, 66) > 0.25 * apart(36, 45),
        "turned": np.maximum(*cheeks) > 4 * np.minimum(*cheeks),
    }
    return {kind: members & visible[:, :68].all(1) for kind, members in kinds.items()}


class Examples:
    """Rows as tensors, in the pixels of the bank's pictures.

    Attributes:
        picture: (N,) index into `bank`.
        points, visible: (N, 2, K, 2) and (N, 2, K), as in `Face`; a row with only a box shows none.
        tight: (N, 4) the landmarks' box, or where a detector's box says that it is.
        found: (N, 4) the same as the finder would give it, where that is known.
        is_face: (N,) False for background.
        validation: The rows of the source "validation", or else the held-out ones of the first.
    """

    def __init__(self, rows: Sequence[Row], count: int, device: torch.device) -> None:
        pictures = {id(row.picture): row.picture for row in rows}
        order = {key: index for index, key in enumerate(pictures)}
        self.bank, self.device = Bank(list(pictures.values()), device), device
        points, visible = (
            np.zeros((len(rows), 2, count, 2), np.float32),
            np.zeros((len(rows), 2, count), bool),
        )
        tight, found = np.zeros((2, len(rows), 4), np.float32)
        for index, row in enumerate(rows):
            face = row.face
            tight[index] = found[index] = row.place(extent(face).reshape(2, 2)).ravel()
            if face.points is not None:
                points[index], visible[index] = row.place(face.points), face.visible
                if face.box is not None:
                    found[index] = row.place(landmark_boxes(face.box).reshape(2, 2)).ravel()
        self.points, self.visible, self.tight, self.found = (
            torch.from_numpy(a).to(device) for a in (points, visible, tight, found)
        )
        self.picture = torch.tensor([order[id(row.picture)] for row in rows], device=device)
        self.is_face = torch.tensor([row.is_face for row in rows], device=device)
        self.sources = np.array([row.source for row in rows])
        first, apart = self.sources == self.sources[0], self.sources == VALIDATION
        self.held_out = held_out_photos([row.face.image for row in rows], first) | apart
        measured = apart if apart.any() else first & self.held_out
        self.validation = torch.from_numpy(np.flatnonzero(measured)).to(device)
        self.kinds = _rare_faces(points[:, 0], visible[:, 0]) if count in (68, 70) else {}

    def sampler(self, mix: Mapping[str, float]) -> Sampler:
        """Draws training rows."""
        return mix_sampler(self.sources, ~self.held_out, mix, self.device, self.kinds)
