"""How a picture may look: blurred, unevenly lit, tinted, clipped, dim or flat. None of these moves a pixel.

Each takes and returns float (N, 3, H, W) BGR in 0..1.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from sanlite.train.draws import chance, per_picture, uniform
from sanlite.train.filters import gray, sketch


def low_resolution(images: Tensor, factor: int) -> Tensor:
    small = F.adaptive_avg_pool2d(images, images.shape[3] // factor)
    return F.interpolate(small, images.shape[2:], mode="bilinear")


def sketched_larger(images: Tensor, zoom: float) -> Tensor:
    """A photo is filtered before it is cropped, so the strokes of a sketch come at any scale."""
    larger = F.interpolate(images, round(images.shape[3] * zoom), mode="bilinear")
    return F.interpolate(sketch(larger), images.shape[2:], mode="bilinear")


def shade(images: Tensor) -> Tensor:
    gain = uniform(-0.9, 0.4, len(images), 1, 5, 5, like=images).exp()
    return (images * F.interpolate(gain, images.shape[2:], mode="bilinear")).clamp_(max=1)


def shake(images: Tensor) -> Tensor:
    """Motion blur, across or down."""
    across = F.avg_pool2d(images, (1, 7), 1, (0, 3), count_include_pad=False)
    down = F.avg_pool2d(images, (7, 1), 1, (3, 0), count_include_pad=False)
    return across.lerp(down, chance(0.5, images).float()[:, None, None, None])


def sharpen(images: Tensor) -> Tensor:
    blurred = F.avg_pool2d(images, 3, 1, 1, count_include_pad=False)
    return blurred.lerp(images, per_picture(1.5, 4.0, images)).clamp_(0, 1)


def colour(images: Tensor) -> Tensor:
    """Saturation, gamma, contrast, brightness and a cast."""
    images = images.mean(1, keepdim=True).lerp(images, per_picture(0.2, 1.5, images)).clamp_(min=0)
    gamma = per_picture(-0.45, 0.45, images) + per_picture(-0.12, 0.12, images, 3)
    images = images.add_(1e-6).log_().mul_(gamma.exp()).exp_()  # several times faster than `pow`
    gain = (per_picture(-0.5, 0.3, images) + per_picture(-0.12, 0.12, images, 3)).exp()
    lift = (1 - gain) * per_picture(0, 0.7, images) + per_picture(-0.06, 0.06, images)
    return torch.addcmul(lift, images, gain).clamp_(0, 1)


def harsh_tones(images: Tensor) -> Tensor:
    """Clipped highlights, deep shadows, a strong cast or few levels of tone, one for each picture."""
    kind = per_picture(0, 4, images).floor()
    gain = torch.where(kind == 0, per_picture(1.5, 2.8, images), 1.0)
    gain = torch.where(kind == 1, per_picture(-1.2, 0.4, images, 3).exp(), gain)
    gamma = torch.where(kind == 2, per_picture(1.5, 2.6, images), 1.0)
    levels = torch.where(kind == 3, per_picture(3.5, 9, images).round(), 255.0)
    return ((images * gain).clamp_(0, 1).pow_(gamma) * levels).round_() / levels


def noise(images: Tensor) -> Tensor:
    return torch.addcmul(images, torch.randn_like(images), per_picture(0, 0.04, images)).clamp_(0, 1)


def dim(images: Tensor) -> Tensor:
    """To a mean of 3 to 20% of white, however bright the picture was."""
    level = per_picture(math.log(0.03), math.log(0.2), images).exp()
    return _through_sensor(images * (level / (images.mean((1, 2, 3), True) + 1e-6)).clamp(max=1))


def flat(images: Tensor) -> Tensor:
    """Haze or glare: a standard deviation of 2.5 to 10% of white, at any level."""
    spread = per_picture(math.log(0.025), math.log(0.1), images).exp()
    gain = (spread / (images[..., ::4, ::4].std((1, 2, 3), keepdim=True) + 1e-6)).clamp(max=1)
    return _through_sensor(images * gain + (1 - gain) * per_picture(0.15, 0.85, images))


def _through_sensor(images: Tensor) -> Tensor:
    """Half of the pictures in gray, and most under noise of up to 4 levels."""
    # A small face's crop enlarges the sensor's pixels, and their noise with them.
    fine = torch.randn_like(images)
    coarse = F.interpolate(fine[..., ::2, ::2], images.shape[2:], mode="bilinear")
    grain = torch.where(per_picture(0, 1, images) < 0.3, coarse, fine)
    grain *= per_picture(-2, 4, images).clamp(min=0) / 255
    plain = gray(images) + torch.where(per_picture(0, 1, images) < 0.5, grain[:, :1], grain)
    return torch.where(per_picture(0, 1, images) < 0.5, plain, images + grain).clamp_(0, 1)
