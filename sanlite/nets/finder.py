"""The face finder: strides 8 to 32, merged into one map of score, offset and size."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from sanlite.nets.layers import Residual, conv, double, normalise, stem

STRIDE = 8
UNIT = 32  # a box's sides are UNIT * exp(output)


class Finder(nn.Module):
    """uint8 BGR frames (N, H, W, 3), sides multiples of 32, to maps (N, 5, H/8, W/8).

    A cell holds a logit, the offset to the face's centre in cells, and the log of its width and height.
    """

    def __init__(self, architecture: Mapping[str, Any]) -> None:
        super().__init__()
        fine, middle, coarse = architecture["widths"]
        self.fine = nn.Sequential(stem(fine), conv(fine, fine, stride=2), conv(fine, fine))
        self.middle = nn.Sequential(conv(fine, middle, stride=2), Residual(middle))
        self.coarse = nn.Sequential(
            conv(middle, coarse, stride=2), Residual(coarse), conv(coarse, coarse), conv(coarse, middle, 1)
        )
        self.merge = conv(middle, fine)
        last = nn.Conv2d(fine, 5, 1)
        nn.init.normal_(last.weight, std=0.01)
        last.bias = nn.Parameter(torch.tensor([-4.0, 0, 0, 0, 0]))  # nearly every cell is background
        self.head = nn.Sequential(conv(fine, fine), last)

    def forward(self, frames: Tensor) -> Tensor:
        fine = self.fine(normalise(frames))
        middle = self.middle(fine)
        middle = middle + double(self.coarse(middle))
        return self.head(fine + double(self.merge(middle)))


def cell_centres(maps: Tensor) -> Tensor:
    """(H, W, 2) pixel positions, x then y."""
    rows, columns = (torch.arange(n, device=maps.device) for n in maps.shape[2:])
    return torch.stack(torch.meshgrid(columns, rows, indexing="xy"), dim=-1) * STRIDE + (STRIDE - 1) / 2
