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


def poster(images: Tensor) -> Tensor:
    """Eight levels a channel."""
    return (images * 7).round() / 7


def cross_process(images: Tensor) -> Tensor:
    """Slide film in the wrong bath: steep red and green, flat blue."""
    steep = images[:, 1:] * images[:, 1:] * (3 - 2 * images[:, 1:])
    return torch.cat([0.2 + 0.55 * images[:, :1], steep], dim=1).clamp(0, 1)


def faded(images: Tensor) -> Tensor:
    """An old print: milky blacks, little colour, a magenta cast."""
    washed = 0.25 + 0.3 * (images + luma_of(images))
    return torch.cat([washed[:, :1], 0.88 * washed[:, 1:2], 1.08 * washed[:, 2:]], dim=1).clamp(0, 1)


UNSEEN: dict[str, Filter] = {
    "cyanotype": cyanotype,
    "poster": poster,
    "cross-process": cross_process,
    "faded": faded,
}


def restyle(image: np.ndarray, style: str) -> np.ndarray:
    """A uint8 BGR image under one of these filters or of training's; "original" leaves it alone."""
    return image if style == "original" else apply_filter(image, (FILTERS | UNSEEN)[style])
