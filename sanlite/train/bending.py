"""Smooth random warps. A few thousand labelled faces give a long run too few shapes to learn from."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from sanlite.train.bank import pixel_grid

WAVES = 4
CYCLES = (0.4, 2.2)  # of a wave, across the crop
STRAIN = 0.06  # a wave's typical stretch; all together stay far below 1, where the picture would fold
ROUNDS = 5  # each cuts a point's error by about the strain


def bend(images: Tensor, points: Tensor) -> tuple[Tensor, Tensor]:
    """Warp square (N, 3, S, S) pictures by a sum of plane waves, and move their (N, K, 2) points to match."""
    count, size = len(images), images.shape[3]
    pace, angle, phase = torch.rand(3, count, 1, WAVES, device=images.device).unbind()
    pace = (CYCLES[0] + pace * (CYCLES[1] - CYCLES[0])) * (math.tau / size)
    along_x, along_y = pace * (angle * math.tau).cos(), pace * (angle * math.tau).sin()
    reach = torch.randn(count, 1, 2, WAVES, device=images.device).clamp(-2, 2) * STRAIN / pace[:, None]

    def shift(places: Tensor) -> Tensor:
        waves = (places[..., :1] * along_x + places[..., 1:] * along_y + phase * math.tau).sin()
        return (reach * waves[:, :, None]).sum(3)

    grid = pixel_grid(size, images.device)
    sources = ((grid + shift(grid) + 0.5) * (2 / size) - 1).view(count, size, size, 2)
    bent = F.grid_sample(images, sources, mode="bicubic", padding_mode="border", align_corners=False)
    # A pixel shows what lay at its place plus its shift, so a point needs the inverse of that.
    moved = points
    for _ in range(ROUNDS):
        moved = points - shift(moved)
    return bent.clamp(0, 1), moved
