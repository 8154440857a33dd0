"""The reference decode: bicubic upsampling, then the first maximum. Deployed ones are tested against it."""

from collections.abc import Mapping
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor


def reference_peaks(heatmaps: Tensor, factor: int) -> tuple[Tensor, Tensor]:
    """Each map's peak in the large map: its (N, K, 2) column and row, and its (N, K) value."""
    large = F.interpolate(heatmaps, scale_factor=factor, mode="bicubic", align_corners=False)
    width, flat = large.shape[3], large.flatten(2)
    index = flat.argmax(dim=2)
    return torch.stack([index % width, index // width], dim=2), flat.gather(2, index[..., None])[..., 0]


def decode(heatmaps: Tensor, size: int, rule: Mapping[str, Any]) -> tuple[Tensor, Tensor]:
    """Points (N, K, 2) in the pixels of a `size`-pixel crop and scores (N, K), by a bundle's decode rule."""
    # A face's large maps take 18 MB, so a crowd goes through a few at a time.
    parts = [reference_peaks(part.float().contiguous(), rule["factor"]) for part in heatmaps.split(8)]
    cells, peaks = (torch.cat(values) for values in zip(*parts, strict=True))
    points = (cells + 0.5) * (size / (heatmaps.shape[3] * rule["factor"])) - 0.5
    return points, scores_of(peaks, rule)


def scores_of(peaks: Tensor, rule: Mapping[str, Any]) -> Tensor:
    return torch.sigmoid(peaks / rule["temperature"]) if rule["score"] == "sigmoid" else peaks.clamp(0, 1)
