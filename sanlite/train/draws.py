"""Random draws on the device, none of which waits for it."""

import math

import torch
from torch import Tensor


def uniform(low: float, high: float, *shape: int, like: Tensor) -> Tensor:
    return torch.empty(shape, device=like.device).uniform_(low, high)


def chance(share: float, like: Tensor) -> Tensor:
    """(N,) bool, true with probability `share`."""
    return torch.rand(len(like), device=like.device) < share


def pick(images: Tensor, share: float) -> Tensor:
    """A random share of the batch. Its size is fixed, as a CUDA graph needs, and is never 0 by rounding."""
    return torch.rand(len(images), device=images.device).argsort()[: math.ceil(share * len(images))]


def per_picture(low: float, high: float, images: Tensor, channels: int = 1) -> Tensor:
    """A value for each picture, or for each of its channels, that broadcasts over its pixels."""
    return uniform(low, high, len(images), channels, 1, 1, like=images)
