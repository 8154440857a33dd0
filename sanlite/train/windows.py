"""What the finder's training windows need beyond a face crop: strong shrinking, and mosaics."""

import math
from collections.abc import Sequence

import cv2
import numpy as np
import torch
from torch import Tensor

from sanlite.train.bank import Bank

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

    def sample(self, ids: Tensor, transforms: Tensor, size: int, repeat: bool = False) -> Tensor:
        step = transforms[:, :, 0].norm(dim=1)
        level = (step / ALIASES).log2().ceil().clamp(0, LEVELS - 1)
        scale = level.neg().exp2()[:, None]
        scaled = transforms * scale[..., None]
        scaled[:, :, 2] += (scale - 1) / 2  # a pixel's centre is a whole number at every level
        return super().sample(ids + self.count * level.long(), scaled, size, repeat)


def free_places(centres: Tensor, sides: Tensor, across: int, share: float) -> Tensor:
    """A share of the windows' tiles, as `as_tiles` numbers them, clear of (N, M, 2) faces where possible."""
    line = (torch.arange(across, device=centres.device) + 0.5) * TILE
    near = (centres[..., None] - line).abs() < (sides[..., None] + TILE) / 2 * (sides[..., None] > 0)
    taken = (near[:, :, 1, :, None] & near[:, :, 0, None, :]).any(1).flatten(1).float()
    order = (taken + torch.rand_like(taken)).flatten().argsort()
    return order[: math.ceil(share * len(order))]


def as_mosaics(tiles: Tensor, across: int) -> Tensor:
    """(N * across^2, C, S, S) to (N, C, S * across, S * across)."""
    return tiles.unflatten(0, (-1, across, across)).permute(0, 3, 1, 4, 2, 5).flatten(4).flatten(2, 3)


def as_tiles(mosaics: Tensor, across: int) -> Tensor:
    """The inverse of `as_mosaics`."""
    cut = mosaics.unflatten(3, (across, -1)).unflatten(2, (across, -1))
    return cut.permute(0, 2, 4, 1, 3, 5).flatten(0, 2)
