"""Distillation: a teacher labels faces, and their mirror images, in its own landmark convention."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

import numpy as np
import torch
from torch import Tensor, nn
from tqdm import tqdm

from sanlite.errors import InputError
from sanlite.evaluation.metrics import box_sizes
from sanlite.files import atomic
from sanlite.formats.wider import read_wider
from sanlite.image import IMAGE_SUFFIXES, read_image
from sanlite.model.bundle import Bundle
from sanlite.nets.decode import scores_of
from sanlite.nets.load import load_net
from sanlite.train.augment import box_centres, crop_sides, mirrored
from sanlite.train.bank import affines, as_pixels, to_picture
from sanlite.train.data import Face, read_sources
from sanlite.train.examples import Examples, load_rows
from sanlite.train.eyelids import close_lids, eyes_of, has_narrow_eye
from sanlite.train.losses import peaks
from sanlite.train.recipe import Recipe
from sanlite.train.records import Share, record
from sanlite.train.task import autocast, open_named, resolve

# Scale and roll in radians of the crops that are averaged.
VIEWS = ((1.0, 0.0), (0.94, 0.12), (1.06, -0.12), (1.06, 0.06), (0.94, -0.06))
_Views = Annotated[int, f"from 1 to {len(VIEWS)}", lambda views: 1 <= views <= len(VIEWS)]


@dataclass(frozen=True)
class Options:
    teacher: str
    keep: list[str] = field(default_factory=list)  # sources of which only the mirror images are labelled
    scenes: str = ""  # a WIDER list whose faces become the source "scenes"
    smallest: float = 36.0  # pixels, of a face in those scenes
    least_score: Share = 0.5  # a face that had only a box is dropped below this mean score
    shut_eyes: str = ""  # a folder of pictures, each filled by a face with shut eyes: the source "shut-eyes"
    narrow_eyes: str = ""  # a source whose faces with a nearly shut eye are also the source "narrow-eyes"
    views: _Views = 5  # of a face, and as many of its mirror image


def write_labels(recipe: Recipe, data: Path, out: Path, device: torch.device) -> None:
    """Write SOURCE.npz for each source that lacks one: `images`, `points` as in `Face`, `boxes` or NaN."""
    options = record(Options, recipe.options, f"{recipe.name}: options")
    teacher = open_named(options.teacher, out, "san")
    net, scheme = load_net(teacher), teacher.landmarks.scheme
    net.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    sources = read_sources(recipe.sources, scheme.count, data, out, scheme)
    if options.scenes:
        sources["scenes"] = [
            Face(scene.image, None, None, box)
            for scene in read_wider(resolve(options.scenes, data, out))
            for box in scene.boxes[scene.valid & (box_sizes(scene.boxes) >= options.smallest)]
        ]
    if options.shut_eyes:
        eyes = eyes_of(scheme)
        sources["shut-eyes"] = _whole_pictures(resolve(options.shut_eyes, data, out))
    for name, faces in sources.items():
        if not faces or (out / f"{name}.npz").exists():
            continue
        rows = load_rows({name: faces}, teacher.meta["input_size"])
        examples = Examples(rows, scheme.count, device)
        batches = torch.arange(len(rows), device=device).split(recipe.batch)
        results = [
            _label(net, teacher, examples, batch, options.views)
            for batch in tqdm(batches, desc=f"labelling {name}")
        ]
        if options.shut_eyes and name == "shut-eyes":
            results = [(close_lids(both.flatten(0, 1), eyes).view_as(both), score) for both, score in results]
        points, scores = (torch.cat(parts).cpu().numpy() for parts in zip(*results, strict=True))
        for row, both in zip(rows, points, strict=True):
            both[:] = (both + 0.5 + row.origin) / row.scale - 0.5
            if name in options.keep and row.face.points is not None:
                both[0] = row.face.points[0]
        kept = (scores >= options.least_score) | np.array([row.face.points is not None for row in rows])
        images = np.array([Path(os.path.relpath(row.face.image, data)).as_posix() for row in rows])
        boxes = np.array([[np.nan] * 4 if row.face.box is None else row.face.box for row in rows], np.float32)
        points = np.round(points * 32) / 32  # a coarser fraction compresses, and is far below the error
        parts = {name: kept}
        if name == options.narrow_eyes:  # written first, since the source's own file marks it as done
            narrow = has_narrow_eye(torch.from_numpy(points[:, 0]), eyes_of(scheme)).numpy()
            parts = {"narrow-eyes": kept & narrow, **parts}
        for part, own in parts.items():
            with atomic(out / f"{part}.npz") as temporary:
                np.savez_compressed(temporary, images=images[own], points=points[own], boxes=boxes[own])


def _whole_pictures(folder: Path) -> list[Face]:
    images = sorted(path for path in folder.glob("*") if path.suffix.lower() in IMAGE_SUFFIXES)
    if not images:
        raise InputError(f"{folder}: not a folder with pictures")
    return [
        Face(image, None, None, np.array([0, 0, *read_image(image).shape[1::-1]]) - 0.5) for image in images
    ]


@torch.no_grad()
def _label(
    net: nn.Module, teacher: Bundle, examples: Examples, rows: Tensor, views: int
) -> tuple[Tensor, Tensor]:
    """Points (N, 2, K, 2) and each face's mean score."""
    size = teacher.meta["input_size"]

    def look(boxes: Tensor, flip: bool, scale: float, roll: float) -> tuple[Tensor, Tensor]:
        flips = torch.full_like(rows, flip, dtype=torch.bool)
        steps = mirrored(crop_sides(boxes, teacher.meta["crop"]) * scale / size, flips)
        transforms = affines(box_centres(boxes), steps, torch.full_like(boxes[:, 0], roll), size)
        with torch.autocast("cuda", torch.float16) if rows.is_cuda else autocast(rows.device):
            heatmaps = net(as_pixels(examples.bank.sample(examples.picture[rows], transforms, size)))[0]
        points, heights = peaks(heatmaps, size, teacher.meta["decode"]["factor"])
        return to_picture(transforms, points), scores_of(heights, teacher.meta["decode"])

    first, _ = look(examples.tight[rows], False, 1.0, 0.0)  # a detector's box frames the face only roughly
    boxes = torch.cat([first.amin(1), first.amax(1) + 1e-3], dim=1)
    looks = [look(boxes, flip, scale, roll) for flip in (False, True) for scale, roll in VIEWS[:views]]
    points, scores = (torch.stack(parts, dim=1) for parts in zip(*looks, strict=True))
    points = points.unflatten(1, (2, views))
    if views > 2:  # leave out the extremes, since one view may pick a wrong peak
        points = points.sort(2).values[:, :, 1:-1]
    return points.mean(2), scores.mean((1, 2))
