"""Photo filters: the three styles of 300W-Style.

Each takes and returns float (N, 3, H, W) BGR in 0..1 and moves no pixel. Constants are Python scalars,
so a filter copies nothing from the host and can be captured in a CUDA graph.

The paper's Photoshop presets are lost. The tone curves here follow the authors' sample figure.
"""

import math
from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

Filter = Callable[[Tensor], Tensor]

# Tone curves, as output levels at these input levels of luma.
_KNOTS = (0, 8, 64, 128, 192, 250, 255)
_AMBER = (
    (18, 18, 16, 32, 86, 150, 155),
    (15, 21, 64, 126, 220, 251, 253),
    (13, 26, 116, 196, 244, 253, 254),
)
_PENCIL = (21, 31, 103, 187, 222, 245, 247)


def luma_of(images: Tensor) -> Tensor:
    return 0.114 * images[:, 0:1] + 0.587 * images[:, 1:2] + 0.299 * images[:, 2:3]


def tone_curve(luma: Tensor, curves: Sequence[Sequence[int]]) -> Tensor:
    """A channel for each piecewise-linear curve: a sum of ramps, since a look-up table would be a tensor."""
    ramps = [(luma - knot / 255).clamp_min(0) for knot in _KNOTS[:-1]]
    channels = []
    for levels in curves:
        channel, slope = torch.full_like(luma, levels[0] / 255), 0.0
        for i, ramp in enumerate(ramps):
            next_slope = (levels[i + 1] - levels[i]) / (_KNOTS[i + 1] - _KNOTS[i])
            channel, slope = torch.add(channel, ramp, alpha=next_slope - slope), next_slope
        channels.append(channel)
    return torch.cat(channels, dim=1).clamp(0, 1)


def light(images: Tensor) -> Tensor:
    """Amber lamplight: the photo's own colour is replaced."""
    return tone_curve(luma_of(images), _AMBER)


def gray(images: Tensor) -> Tensor:
    return luma_of(images).clamp(0, 1).repeat(1, 3, 1, 1)


def sketch(images: Tensor) -> Tensor:
    """Pale pencil: sharpened edges, lifted tones, and faint diagonal hatching where it is dark."""
    luma = luma_of(images)
    blurred = F.avg_pool2d(luma, 5, stride=1, padding=2, count_include_pad=False)
    paper = tone_curve((luma + 1.2 * (luma - blurred)).clamp(0, 1), [_PENCIL])
    rows, columns = (torch.arange(n, device=images.device) for n in images.shape[2:])
    strokes = torch.sin((rows[:, None] + columns) % 5 * (2 * math.pi / 5)).to(images.dtype)
    return (paper + 0.08 * strokes * (1 - paper)).clamp(0, 1).repeat(1, 3, 1, 1)


FILTERS: dict[str, Filter] = {"light": light, "gray": gray, "sketch": sketch}

# The four styles of the paper, in the order of the style classifier's classes.
STYLES = ("original", *FILTERS)


def in_style(images: Tensor, style: str) -> Tensor:
    """The images under a filter, by name; "original" leaves them alone."""
    return images if style == "original" else FILTERS[style](images)
