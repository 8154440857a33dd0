"""Augmentation of whole batches on the device: how a face is framed, what covers it, and how it looks.

Pictures are float (N, 3, H, W) BGR in 0..1.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, NamedTuple

import torch
from torch import Tensor

from sanlite.schemes import Scheme
from sanlite.train import covers, looks
from sanlite.train.bank import affines, to_crop
from sanlite.train.bending import bend
from sanlite.train.draws import chance, pick, uniform
from sanlite.train.examples import Examples
from sanlite.train.eyelids import Donors, hidden_points, swap_eyes
from sanlite.train.filters import FILTERS, STYLES, Filter, in_style
from sanlite.train.records import Positive, Share, record

_Style = Annotated[str, f"one of {', '.join(STYLES)}", STYLES.__contains__]


@dataclass(frozen=True)
class Augment:
    """Shares are of a batch, shifts of the face's size, and angles in degrees."""

    flip: Share = 0.5
    found: Share = 0.2  # framed by the finder's box
    loose: Share = 0.35  # framed as another detector might, by the next two
    shift: float = 0.13
    scale: Positive = 1.3
    aspect: Positive = 1.12
    roll: float = 10.0  # standard deviation
    wide: Share = 0.15  # rolled evenly up to `wide_roll` instead
    wide_roll: float = 50.0
    swap: Share = 0.0  # given one or both eyes of another face
    cut: Share = 0.0  # cut out tightly
    surround: Share = 0.0  # given something other than black beyond the picture or the cut
    sunglasses: Share = 0.0
    glasses: Share = 0.0  # clear ones, or any frame would pass for sunglasses
    masks: Share = 0.0
    sharpen: Share = 0.0
    bend: Share = 0.0  # warped into a face of another shape
    occlude: Share = 0.35
    blur: Share = 0.2
    styles: Share = 0.3  # in fifths: light, gray, and sketch at three scales
    colour: Share = 0.7
    shade: Share = 0.0  # lit unevenly
    dim: Share = 0.0  # underexposed, with a sensor's noise
    flat: Share = 0.0  # with little contrast, and that noise
    tones: Share = 0.0  # clipped, in deep shadow, strongly tinted, or with few levels
    style: _Style = "original"  # the whole batch, before all other changes of look


def read_augment(table: Mapping[str, Any], recipe: str, scheme: Scheme | None = None) -> Augment:
    """A recipe's settings. Faces are mirrored only where their scheme says which point turns into which."""
    if scheme and scheme.mirror is None:
        table = {**table, "flip": 0.0}
    return record(Augment, table, f"{recipe}: augment")


class Batch(NamedTuple):
    images: Tensor
    points: Tensor  # (N, K, 2) in crop pixels
    visible: Tensor  # (N, K): has a label
    covered: Tensor  # (N, K): under a pasted occluder, or outside
    hidden: Tensor  # (N, K): an eye behind dark glasses, or a shut eye's pupil
    outside: Tensor  # (N, K): beyond the picture, so its label is a guess


def crop_sides(boxes: Tensor, rule: Mapping[str, Any]) -> Tensor:
    """(N, 2) width and height of the crop round tight boxes, as `geometry.box_affines` has them."""
    sides = boxes[:, 2:] - boxes[:, :2]
    if rule["rule"] == "square":
        return sides.amax(1, keepdim=True).expand(-1, 2) * rule["scale"]
    return sides * (1 + 2 * rule["margin"])


def box_centres(boxes: Tensor) -> Tensor:
    return (boxes[:, :2] + boxes[:, 2:]) / 2


def plain_affines(boxes: Tensor, rule: Mapping[str, Any], size: int) -> Tensor:
    """The crops that prediction takes for these boxes."""
    return affines(box_centres(boxes), crop_sides(boxes, rule) / size, torch.zeros_like(boxes[:, 0]), size)


def random_roll(settings: Augment, like: Tensor) -> Tensor:
    usual = torch.randn(len(like), device=like.device) * settings.roll
    wide = uniform(-settings.wide_roll, settings.wide_roll, len(like), like=like)
    return torch.where(chance(settings.wide, like), wide, usual).deg2rad()


def random_stretch(settings: Augment, like: Tensor) -> Tensor:
    return (uniform(-0.5, 0.5, len(like), 2, like=like) * math.log(settings.aspect)).exp()


def mirrored(steps: Tensor, flips: Tensor) -> Tensor:
    return torch.stack([torch.where(flips, -steps[:, 0], steps[:, 0]), steps[:, 1]], dim=1)


def draw_batch(
    examples: Examples,
    rows: Tensor,
    rule: Mapping[str, Any],
    size: int,
    settings: Augment,
    turn: Tensor | float = 0.0,
    donors: Donors | None = None,
) -> Batch:
    """Augmented crops of these rows. `turn` adds a roll in radians; `donors` give the eyes to swap in."""
    count, kind = len(rows), torch.rand(len(rows), 1, device=rows.device)
    boxes = torch.where(kind < settings.found, examples.found[rows], examples.tight[rows])
    spread = torch.where(kind > 1 - settings.loose, 1.0, 0.35)
    sides = crop_sides(boxes, rule)
    shift = (
        uniform(-1, 1, count, 2, like=rows)
        * spread
        * settings.shift
        * (boxes[:, 2:] - boxes[:, :2]).amax(1, True)
    )
    # Detectors' boxes are more often too large than too small.
    scale = (uniform(-0.8, 1.1, count, 1, like=rows) * spread * math.log(settings.scale)).exp()
    stretch = random_stretch(settings, rows)
    flips = chance(settings.flip, rows)
    steps = mirrored(sides * scale * stretch / size, flips)
    transforms = affines(box_centres(boxes) + shift, steps, random_roll(settings, rows) + turn, size)
    images, windows = _framed(examples, rows, transforms, size, settings)
    points = examples.points[rows, flips.long()]
    outside = ((points < windows[:, None, :2]) | (points > windows[:, None, 2:])).any(2)
    points, visible = to_crop(transforms, points), examples.visible[rows, flips.long()]
    if settings.swap and donors:
        some = pick(images, settings.swap)
        images[some], points[some], visible[some] = swap_eyes(
            images[some], points[some], visible[some], examples, donors
        )
    if settings.bend:
        bent = pick(images, settings.bend)
        images[bent], points[bent] = bend(images[bent], points[bent])
    covered, hidden = outside.clone(), torch.zeros_like(visible)
    if donors and donors.eyes:
        dark = torch.zeros_like(flips)
        if settings.sunglasses:
            dark = covers.has_dark_glasses(images, points, donors.eyes)
        for share, opaque in ((settings.glasses, False), (settings.sunglasses, True)):
            if share:
                some = pick(images, share)
                labelled = visible[some, donors.eyes[0].first]
                painted = covers.add_glasses(images[some], points[some], donors.eyes, examples.bank, opaque)
                images[some] = torch.where(labelled[:, None, None, None], painted, images[some])
                if opaque:
                    dark[some] = labelled
        hidden = hidden_points(points, dark, donors.eyes)
    if settings.masks:
        some = pick(images, settings.masks)
        to_face = in_boxes(transforms[some], examples.tight[rows[some]])
        images[some], masked = covers.add_masks(images[some], to_face, points[some], examples.bank)
        covered[some] |= masked
    covered |= covers.occlude(images, points, examples.bank, settings.occlude)
    return Batch(change_look(images, settings), points, visible, covered, hidden, outside)


def in_boxes(transforms: Tensor, boxes: Tensor) -> Tensor:
    """Crop-to-picture transforms, made to measure from each box's centre and in its sides."""
    moved = torch.cat([transforms[..., :2], transforms[..., 2:] - box_centres(boxes)[..., None]], dim=2)
    return moved / (boxes[:, 2:] - boxes[:, :2])[..., None]


def picture_windows(sizes: Tensor) -> Tensor:
    """The (N, 4) boxes of whole pictures."""
    return torch.cat([torch.zeros_like(sizes), sizes], dim=1) - 0.5


def _framed(
    examples: Examples, rows: Tensor, transforms: Tensor, size: int, settings: Augment
) -> tuple[Tensor, Tensor]:
    """The crops, and for each the (4,) box of its picture that it really shows."""
    bank, pictures = examples.bank, examples.picture[rows]
    windows, surrounds = picture_windows(bank.sizes[pictures]), bool(settings.cut or settings.surround)
    images = bank.sample(pictures, transforms, size, repeat=surrounds)
    if not surrounds:
        return images, windows
    # A square such as a face detector puts round a face.
    boxes = examples.tight[rows]
    side = (boxes[:, 2:] - boxes[:, :2]).amax(1, keepdim=True)
    centres = box_centres(boxes) + uniform(-0.08, 0.08, len(boxes), 2, like=boxes) * side
    centres[:, 1:] -= 0.1 * side
    half = uniform(0.52, 0.7, len(boxes), 1, like=boxes) * side
    tight = torch.cat(
        [torch.maximum(centres - half, windows[:, :2]), torch.minimum(centres + half, windows[:, 2:])], 1
    )
    windows = torch.where(chance(settings.cut, rows)[:, None], tight, windows)
    return covers.surround(
        images, transforms, windows, covers.textures(bank, images), settings.surround
    ), windows


def change_look(images: Tensor, settings: Augment) -> Tensor:
    """Blur, styles, colour, noise and dim light, each on a share of the batch. May write to `images`."""
    images = in_style(images, settings.style)
    changes: list[tuple[float, Filter]] = [
        (settings.sharpen, looks.sharpen),
        *((settings.blur / 4, partial(looks.low_resolution, factor=factor)) for factor in (2, 3, 5)),
        (settings.blur / 4, looks.shake),
        (settings.shade, looks.shade),
        (settings.colour, looks.colour),
        (settings.colour / 6, lambda part: part.flip(1)),  # RGB passed as BGR
    ]
    for share, change in changes:
        if share:
            rows = pick(images, share)
            images[rows] = change(images[rows])
    styles: list[Filter] = [
        *FILTERS.values(),
        *(partial(looks.sketched_larger, zoom=zoom) for zoom in (1.4, 1.8)),
    ]
    _one_each(images, [(settings.styles / len(styles), style) for style in styles])
    _one_each(images, [(settings.colour / 3, looks.noise)])
    _one_each(
        images, [(settings.dim, looks.dim), (settings.flat, looks.flat), (settings.tones, looks.harsh_tones)]
    )
    return images


def _one_each(images: Tensor, changes: list[tuple[float, Filter]]) -> None:
    """Apply each change to its share of the batch, in place. No picture gets two."""
    order, total, start = pick(images, 1.0), 0.0, 0
    for share, change in changes:
        total += share
        rows = order[start : math.ceil(total * len(images) - 1e-6)]
        if len(rows):
            images[rows] = change(images[rows])
        start += len(rows)
