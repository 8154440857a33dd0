"""What may hide part of a face or stand round it: occluders, masks, glasses, and other pictures."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from sanlite.train.bank import Bank, affines, picture_grid, pixel_grid, to_crop, to_picture
from sanlite.train.draws import chance, per_picture, pick, uniform
from sanlite.train.eyelids import Eye, eye_frames

DARK_LENS = 0.46  # most of a real dark lens is under this share of the brightness of the cheeks


def textures(bank: Bank, like: Tensor, among: Tensor | None = None, zoom: float = -2.5) -> Tensor:
    """Pieces of random pictures, or of those `among`, in the shape of `like`, enlarged by up to e^-zoom."""
    count, size = len(like), like.shape[3]
    ids = torch.randint(len(bank if among is None else among), (count,), device=like.device)
    ids = ids if among is None else among[ids]
    steps = uniform(zoom, 0, count, 1, like=like).exp().expand(-1, 2) * (128 / size if among is None else 1.5)
    places = uniform(0.2, 0.8, count, 2, like=like) * bank.sizes[ids]
    turns = uniform(1, 2 * math.pi - 1, count, like=like)  # never upright, in case the piece holds a face
    return bank.sample(ids, affines(places, steps, turns, size), size, repeat=True)


def surround(images: Tensor, transforms: Tensor, windows: Tensor, others: Tensor, share: float) -> Tensor:
    """Replace what crops show outside their (N, 4) windows, so that a picture's edge gives nothing away.

    A `share` of them keep their repeated edge or fade into `others`. The rest are black there.
    """
    x, y = picture_grid(transforms, images.shape[3])
    x0, y0, x1, y1 = windows[..., None, None].unbind(1)
    beyond = torch.maximum(
        (x - (x0 + x1) / 2).abs() - (x1 - x0) / 2, (y - (y0 + y1) / 2).abs() - (y1 - y0) / 2
    )
    filled = chance(share, images)[:, None, None, None]
    fade = torch.where(per_picture(0, 1, images) < 0.65, per_picture(1, 14, images), 1e3)
    fade = torch.where(filled, fade, 0.5) * transforms[:, :, 0].norm(dim=1)[:, None, None, None]
    return images.lerp(others * filled, (beyond[:, None] / fade).clamp_(0, 1))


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


def add_masks(images: Tensor, to_face: Tensor, points: Tensor, bank: Bank) -> tuple[Tensor, Tensor]:
    """Paint a mask over each mouth and nose, and say which (N, K, 2) points it covers.

    `to_face` takes a crop's pixels to the landmarks' box, which spans -0.5 to 0.5.
    """
    count, size = len(images), images.shape[3]
    centres = uniform(-0.06, 0.06, count, 1, 2, like=images)
    centres[..., 1] += 0.24
    radii = uniform(0.4, 0.56, count, 1, 2, like=images)
    radii[..., 1] *= 0.62

    def inside(places: Tensor) -> Tensor:
        return ((to_picture(to_face, places) - centres) / radii).abs().pow(3).sum(2) < 1

    plain = per_picture(0.1, 1, images) * per_picture(0.7, 1, images, 3)
    cloth = textures(bank, images).lerp(plain, per_picture(0, 2, images).clamp(max=0.9))
    mask = inside(pixel_grid(size, images.device)).view(count, 1, size, size)
    return torch.where(mask, cloth, images), inside(points)


def add_glasses(images: Tensor, points: Tensor, eyes: list[Eye], bank: Bank, dark: bool) -> Tensor:
    """Paint two lenses, opaque or clear, with a rim, a bar between them, and a reflection."""
    count, size = len(images), images.shape[3]
    grid, width = pixel_grid(size, images.device), per_picture(0.85, 1.2, images)
    height, drop = width * per_picture(0.55, 0.85, images), per_picture(0.0, 0.25, images)
    power, rim = per_picture(2, 4, images), per_picture(0.05, 0.2, images)
    reflection = (
        textures(bank, images) * per_picture(-3.5, -0.4, images).exp() * per_picture(0.5, 1, images, 3)
    )
    veil = per_picture(0, 0.1, images)
    through = per_picture(-0.1, 0.07, images).clamp(min=0) if dark else per_picture(0.65, 1, images)
    lens = reflection + veil + images * through
    frame = per_picture(0, 1, images).pow(3) * per_picture(0.6, 1, images, 3)
    for inward, own in zip((1, -1), eye_frames(points, eyes, 1), strict=True):
        x, y = to_crop(own, grid).view(count, 1, size, size, 2).unbind(4)
        radius = ((x / width).abs().pow(power) + ((y - drop) / height).abs().pow(power)).pow(1 / power)
        bar = ((y + 0.2).abs() < 0.6 * rim) & (x * inward < 1.3) & (x * inward > -1.5)
        images = images.lerp(frame, torch.maximum(((1 - radius) * 12).clamp(0, 1), bar))
        images = images.lerp(lens.clamp(max=1), ((1 - rim - radius) * 12).clamp(0, 1))
    return images


def has_dark_glasses(images: Tensor, points: Tensor, eyes: list[Eye]) -> Tensor:
    """(N,) whether both eyes lie in a patch far darker than the cheeks. Labels do not say who wears them."""
    line = torch.linspace(-1, 1, 5, device=images.device)
    across, down = (axis.flatten() for axis in torch.meshgrid(line, line, indexing="xy"))
    lens, cheek = (
        torch.stack([0.5 * across, 0.1 + 0.3 * down], 1),
        torch.stack([0.3 * across, 1.3 + 0.3 * down], 1),
    )
    places = torch.stack(
        [to_picture(own, torch.cat([lens, cheek])[None]) for own in eye_frames(points, eyes, 1)], 1
    )
    seen = F.grid_sample(images, (places + 0.5) * (2 / images.shape[3]) - 1, align_corners=False).mean(1)
    lenses, cheeks = seen.unflatten(2, (2, -1)).sort(3).values.unbind(2)
    return (lenses[..., 19] < DARK_LENS * cheeks[..., 12]).all(1)
