"""What the finder's training windows need beyond a face crop: strong shrinking, mosaics and masks."""

from collections.abc import Sequence

import cv2
import numpy as np
import torch
from torch import Tensor

from sanlite.train.augment import box_centres, chance, textures, uniform
from sanlite.train.bank import Bank, pixel_grid, to_picture

TILE = 64  # pixels along a mosaic's windows
LEVELS = 4
ALIASES = 2.2  # the step beyond which a single bilinear tap misses pixels


def _halved(picture: np.ndarray) -> np.ndarray:
    """An odd side gets one more pixel first, so that the scale is exactly a half."""
    even = cv2.copyMakeBorder(picture, 0, len(picture) % 2, 0, picture.shape[1] % 2, cv2.BORDER_REPLICATE)
    return cv2.resize(even, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)


class Pyramid(Bank):
    """A bank that keeps each picture at a half, a quarter and an eighth too, to shrink without aliasing."""

    def __init__(self, pictures: Sequence[np.ndarray], device: torch.device) -> None:
        self.count, levels = len(pictures), list(pictures)
        for index in range((LEVELS - 1) * len(pictures)):
            levels.append(_halved(levels[index]))
        super().__init__(levels, device)

    def __len__(self) -> int:
        return self.count

    def sample(self, ids: Tensor, transforms: Tensor, size: int) -> Tensor:
        step = transforms[:, :, 0].norm(dim=1)
        level = (step / ALIASES).log2().ceil().clamp(0, LEVELS - 1)
        scale = level.neg().exp2()[:, None]
        scaled = transforms * scale[..., None]
        scaled[:, :, 2] += (scale - 1) / 2  # a pixel's centre is a whole number at every level
        return super().sample(ids + self.count * level.long(), scaled, size)


def as_mosaics(tiles: Tensor, across: int) -> Tensor:
    """(N * across^2, C, S, S) to (N, C, S * across, S * across)."""
    return tiles.unflatten(0, (-1, across, across)).permute(0, 3, 1, 4, 2, 5).flatten(4).flatten(2, 3)


def as_tiles(mosaics: Tensor, across: int) -> Tensor:
    """The inverse of `as_mosaics`."""
    cut = mosaics.unflatten(3, (across, -1)).unflatten(2, (across, -1))
    return cut.permute(0, 2, 4, 1, 3, 5).flatten(0, 2)


def _patches(bank: Bank, like: Tensor) -> Tensor:
    """Textures, half of them of one plain colour."""
    plain = uniform(0.1, 1, len(like), 1, 1, 1, like=like) * uniform(0.7, 1, len(like), 3, 1, 1, like=like)
    return torch.where(chance(0.5, like)[:, None, None, None], plain, textures(bank, like))


def fill_outside(images: Tensor, bank: Bank) -> Tensor:
    """Cover the black round a small picture, or the finder would learn that it frames a face."""
    return torch.where(images.amax(1, keepdim=True) == 0, _patches(bank, images), images)


def cover_mouths(images: Tensor, transforms: Tensor, boxes: Tensor, bank: Bank) -> Tensor:
    """Paint an ellipse, as a mask would lie, on the lower half of each (N, 4) box in the photo."""
    count, size, sides = len(images), images.shape[3], boxes[:, 2:] - boxes[:, :2]
    centres = box_centres(boxes) + uniform(-0.06, 0.06, count, 2, like=images) * sides
    centres[:, 1] += 0.3 * sides[:, 1]
    radii = uniform(0.38, 0.55, count, 2, like=images) * sides
    radii[:, 1] *= 0.55
    away = (to_picture(transforms, pixel_grid(size, images.device)) - centres[:, None]) / radii[:, None]
    return torch.where((away.square().sum(2) < 1).view(count, 1, size, size), _patches(bank, images), images)
