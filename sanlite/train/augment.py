"""Augmentation of whole batches on the device: how a face is framed, what covers it, and how it looks.

Pictures are float (N, 3, H, W) BGR in 0..1.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from sanlite.schemes import Scheme
from sanlite.train.bank import Bank, affines, pixel_grid, to_crop, to_picture
from sanlite.train.bending import bend
from sanlite.train.examples import Examples
from sanlite.train.eyelids import Donors, swap_eyes
from sanlite.train.filters import FILTERS, STYLES, Filter, in_style, sketch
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
    cut: Share = 0.0  # cut out tightly, with black all round
    bend: Share = 0.0  # warped into a face of another shape
    occlude: Share = 0.35
    blur: Share = 0.2
    styles: Share = 0.3  # in fifths: light, gray, and sketch at three scales
    colour: Share = 0.7
    shade: Share = 0.0  # lit unevenly
    dim: Share = 0.0  # underexposed, with a sensor's noise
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
    covered: Tensor  # (N, K): under a pasted occluder


def uniform(low: float, high: float, *shape: int, like: Tensor) -> Tensor:
    return torch.empty(shape, device=like.device).uniform_(low, high)


def chance(share: float, like: Tensor) -> Tensor:
    """(N,) bool, true with probability `share`."""
    return torch.rand(len(like), device=like.device) < share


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
    images = examples.bank.sample(examples.picture[rows], transforms, size)
    points = to_crop(transforms, examples.points[rows, flips.long()])
    visible = examples.visible[rows, flips.long()]
    if settings.swap and donors:
        some = pick(images, settings.swap)
        images[some], points[some] = swap_eyes(images[some], points[some], visible[some], examples, donors)
    if settings.cut:
        some = pick(images, settings.cut)
        images[some] *= _tight_cut(examples.tight[rows[some]], transforms[some], size)
    if settings.bend:
        bent = pick(images, settings.bend)
        images[bent], points[bent] = bend(images[bent], points[bent])
    covered = occlude(images, points, examples.bank, settings.occlude)
    return Batch(change_look(images, settings), points, visible, covered)


def pick(images: Tensor, share: float) -> Tensor:
    """A random share of the batch. Its size is fixed, as a CUDA graph needs, and is never 0 by rounding."""
    return torch.rand(len(images), device=images.device).argsort()[: math.ceil(share * len(images))]


def _tight_cut(boxes: Tensor, transforms: Tensor, size: int) -> Tensor:
    """(N, 1, size, size): the crop pixels in a square such as a face detector puts round these boxes."""
    side = (boxes[:, 2:] - boxes[:, :2]).amax(1, keepdim=True)
    centres = box_centres(boxes) + uniform(-0.08, 0.08, len(boxes), 2, like=boxes) * side
    centres[:, 1:] -= 0.1 * side
    half = uniform(0.52, 0.7, len(boxes), 1, like=boxes) * side
    away = to_picture(transforms, pixel_grid(size, boxes.device)) - centres[:, None]
    return (away.abs().amax(2) < half).view(-1, 1, size, size)


def textures(bank: Bank, like: Tensor) -> Tensor:
    """Enlarged pieces of random pictures, in the shape of `like`."""
    count, size = len(like), like.shape[3]
    ids = torch.randint(len(bank), (count,), device=like.device)
    zoom = uniform(-2.5, 0, count, 1, like=like).exp().expand(-1, 2) * 128 / size
    places = uniform(0.1, 0.9, count, 2, like=like) * bank.sizes[ids]
    return bank.sample(ids, affines(places, zoom, uniform(1, 2 * math.pi - 1, count, like=like), size), size)


def occlude(images: Tensor, points: Tensor, bank: Bank, share: float) -> Tensor:
    """Paste pieces of other pictures, in place, and return which points they cover."""
    covered = torch.zeros_like(points[..., 0], dtype=torch.bool)
    rows, size = pick(images, share), images.shape[3]
    count = len(rows)
    if not count:
        return covered
    texture = textures(bank, images[rows])
    # One in six is the picture's edge instead: black, straight, and cutting off a side of the face.
    edge = chance(1 / 6, rows)[:, None]
    angle = uniform(0, 2 * math.pi, count, like=images)
    away = torch.stack([angle.cos(), angle.sin()], dim=1) * uniform(1.15, 1.42, count, 1, like=images)
    centres = torch.where(edge, 0.5 + away, uniform(0.15, 0.85, count, 2, like=images)) * size
    radii = torch.where(edge, 1.0, uniform(0.05, 0.28, count, 2, like=images)) * size
    shape = affines(centres, radii, angle, 1)  # from the unit disc or square
    square = (edge | chance(0.4, rows)[:, None]).bool()

    def inside(xy: Tensor) -> Tensor:
        local = to_crop(shape, xy)
        return torch.where(square, local.abs().amax(2), local.square().sum(2)) < 1

    mask = inside(pixel_grid(size, images.device)).view(count, 1, size, size)
    images[rows] = torch.where(mask, texture * ~edge[..., None, None], images[rows])
    covered[rows] = inside(points[rows])
    return covered


def change_look(images: Tensor, settings: Augment) -> Tensor:
    """Blur, styles, colour, noise and dim light, each on a share of the batch. May write to `images`."""
    images = in_style(images, settings.style)
    changes: list[tuple[float, Filter]] = [
        *((settings.blur / 4, partial(_low_resolution, factor=factor)) for factor in (2, 3, 5)),
        (settings.blur / 4, _shake),
        (settings.shade, _shade),
        (settings.colour, _colour),
        (settings.colour / 6, lambda part: part.flip(1)),  # RGB passed as BGR
    ]
    for share, change in changes:
        if share:
            rows = pick(images, share)
            images[rows] = change(images[rows])
    if settings.styles:
        filters: list[Filter] = [
            *FILTERS.values(),
            *(partial(_sketched_larger, zoom=zoom) for zoom in (1.4, 1.8)),
        ]
        for rows, change in zip(
            pick(images, settings.styles).tensor_split(len(filters)), filters, strict=True
        ):
            if len(rows):
                images[rows] = change(images[rows])
    if settings.colour:
        rows = pick(images, settings.colour / 3)
        images[rows] = _noise(images[rows])
    if settings.dim:
        rows = pick(images, settings.dim)
        images[rows] = _dim(images[rows])
    return images


def _low_resolution(images: Tensor, factor: int) -> Tensor:
    small = F.adaptive_avg_pool2d(images, images.shape[3] // factor)
    return F.interpolate(small, images.shape[2:], mode="bilinear")


def _sketched_larger(images: Tensor, zoom: float) -> Tensor:
    """A photo is filtered before it is cropped, so the strokes of a sketch come at any scale."""
    larger = F.interpolate(images, round(images.shape[3] * zoom), mode="bilinear")
    return F.interpolate(sketch(larger), images.shape[2:], mode="bilinear")


def _shade(images: Tensor) -> Tensor:
    gain = uniform(-0.9, 0.4, len(images), 1, 5, 5, like=images).exp()
    return (images * F.interpolate(gain, images.shape[2:], mode="bilinear")).clamp_(max=1)


def _shake(images: Tensor) -> Tensor:
    """Motion blur, across or down."""
    across = F.avg_pool2d(images, (1, 7), 1, (0, 3), count_include_pad=False)
    down = F.avg_pool2d(images, (7, 1), 1, (3, 0), count_include_pad=False)
    return across.lerp(down, chance(0.5, images).float()[:, None, None, None])


def _colour(images: Tensor) -> Tensor:
    """Saturation, gamma, contrast, brightness and a cast."""

    def each(low: float, high: float, channels: int = 1) -> Tensor:
        return uniform(low, high, len(images), channels, 1, 1, like=images)

    images = images.mean(1, keepdim=True).lerp(images, each(0.2, 1.5)).clamp_(min=0)
    images = images.pow_((each(-0.45, 0.45) + each(-0.12, 0.12, 3)).exp())
    gain = (each(-0.5, 0.3) + each(-0.12, 0.12, 3)).exp()
    return torch.addcmul((1 - gain) * each(0, 0.7) + each(-0.06, 0.06), images, gain).clamp_(0, 1)


def _noise(images: Tensor) -> Tensor:
    return torch.addcmul(
        images, torch.randn_like(images), uniform(0, 0.04, len(images), 1, 1, 1, like=images)
    ).clamp_(0, 1)


def _dim(images: Tensor) -> Tensor:
    """Down to 7% of the light, half of them in gray, under noise of up to 4 levels."""

    def each(low: float, high: float) -> Tensor:
        return uniform(low, high, len(images), 1, 1, 1, like=images)

    # A small face's crop enlarges the sensor's pixels, and their noise with them.
    fine = torch.randn_like(images)
    coarse = F.interpolate(fine[..., ::2, ::2], images.shape[2:], mode="bilinear")
    noise = torch.where(each(0, 1) < 0.3, coarse, fine) * each(-2, 4).clamp(min=0) / 255
    dimmed = images * each(math.log(0.07), math.log(0.5)).exp()
    gray = FILTERS["gray"](dimmed) + torch.where(each(0, 1) < 0.5, noise[:, :1], noise)
    return torch.where(each(0, 1) < 0.5, gray, dimmed + noise).clamp_(0, 1)
