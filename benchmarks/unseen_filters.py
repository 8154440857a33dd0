"""Photo filters that only measure robustness. Training on one would make its figure meaningless."""

import numpy as np
import torch
from torch import Tensor

from sanlite.styles.datasets import apply_filter
from sanlite.train.filters import FILTERS, Filter, luma_of, tone_curve

_PRUSSIAN_BLUE = (
    (50, 57, 115, 175, 220, 248, 250),
    (15, 19, 55, 115, 185, 243, 248),
    (0, 2, 15, 55, 135, 232, 240),
)


def cyanotype(images: Tensor) -> Tensor:
    return tone_curve(luma_of(images), _PRUSSIAN_BLUE)


def cross_process(images: Tensor) -> Tensor:
    """Slide film in the wrong bath: steep red and green, flat blue."""
    steep = images[:, 1:] * images[:, 1:] * (3 - 2 * images[:, 1:])
    return torch.cat([0.2 + 0.55 * images[:, :1], steep], dim=1).clamp(0, 1)


def halftone(images: Tensor) -> Tensor:
    """Newsprint: a screen of dots, three pixels apart."""
    rows, columns = (torch.arange(n).mul(2 * torch.pi / 3).cos() for n in images.shape[2:])
    return (luma_of(images) + 0.15 * (rows[:, None] + columns)).clamp(0, 1).expand_as(images)


def solarised(images: Tensor) -> Tensor:
    """Overexposed film: tones above 70% of white turn dark again."""
    return 1 - (images - 0.7).abs() / 0.7


UNSEEN: dict[str, Filter] = {
    "cyanotype": cyanotype,
    "cross-process": cross_process,
    "halftone": halftone,
    "solarised": solarised,
}


def restyle(image: np.ndarray, style: str) -> np.ndarray:
    """A uint8 BGR image under one of these filters or of training's; "original" leaves it alone."""
    return image if style == "original" else apply_filter(image, (FILTERS | UNSEEN)[style])
