"""Losses on heatmaps. Points are in cells: cell i's centre is i."""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

SAMPLES = 11  # along each side of the window round a true point
CUBIC = -0.75
EXCLUDED = -1e4  # a logit that takes no part in a softmax


def to_cells(points: Tensor, size: int, cells: int) -> Tensor:
    return (points + 0.5) * (cells / size) - 0.5


def bicubic_weights(places: Tensor, cells: int) -> Tensor:
    """(..., cells) weights that give the decode's surface at `places` along one axis, edges repeated."""
    floor = places.floor()
    past = places - floor
    before = 1 - past
    # Only four cells count for a place: the two round it, and one more on each side.
    near = [((CUBIC + 2) * away - (CUBIC + 3)) * away.square() + 1 for away in (past, before)]
    taps = torch.stack([CUBIC * past * before.square(), *near, CUBIC * before * past.square()], dim=-1)
    index = (floor.long()[..., None] + torch.arange(-1, 3, device=places.device)).clamp_(0, cells - 1)
    return places.new_zeros(*places.shape, cells).scatter_add_(-1, index, taps)


def peaks(heatmaps: Tensor, size: int, factor: int) -> tuple[Tensor, Tensor]:
    """The decode's (N, K, 2) crop points and their heights, searched only within a cell of the best cell."""
    heatmaps, cells = heatmaps.float().contiguous(), heatmaps.shape[3]
    best = heatmaps.flatten(2).argmax(2)
    cell = torch.stack([best % cells, best // cells], dim=2)
    samples = cell[..., None] * factor + torch.arange(2 * factor, device=best.device) - factor // 2
    places = (samples.clamp(0, cells * factor - 1) + 0.5) / factor
    along_x, along_y = bicubic_weights(places - 0.5, cells).unbind(2)
    height, index = (along_y @ heatmaps @ along_x.mT).flatten(2).max(2)
    chosen = torch.stack([index % (2 * factor), index // (2 * factor)], dim=2)
    return places.gather(3, chosen[..., None])[..., 0] * (size / cells) - 0.5, height


class SurfaceLoss(NamedTuple):
    """(N, K) each."""

    loss: Tensor
    peak: Tensor  # the surface's highest value
    miss: Tensor  # from that peak to the truth, in cells; no gradient
    offset: Tensor  # (N, K, 2) from the truth to the soft peak, in cells


def surface_loss(
    logits: Tensor, truth: Tensor, spacing: float, sigma: float, pull: float = 0.0
) -> SurfaceLoss:
    """Cross-entropy of the bicubic surface itself against a narrow Gaussian on the truth.

    The surface is sampled finely in a jittered window round the truth, and at the cells elsewhere. One
    softmax spans both, each sample weighed by the area that it stands for.
    """
    cells = logits.shape[3]
    truth = truth.clamp(0, cells - 1)
    centre = truth + (torch.rand_like(truth) - 0.5) * spacing
    places = centre[..., None] + (torch.arange(SAMPLES, device=logits.device) - SAMPLES // 2) * spacing
    along_x, along_y = bicubic_weights(places.clamp(-0.5, cells - 0.5), cells).unbind(2)
    fine = (along_y @ logits @ along_x.mT).flatten(2)
    offset_x, offset_y = (places - truth[..., None]).unbind(2)
    squared = (offset_y[..., None].square() + offset_x[..., None, :].square()).flatten(2)
    near_x, near_y = (
        (torch.arange(cells, device=logits.device) - centre[..., None]).abs() < SAMPLES * spacing / 2
    ).unbind(2)
    coarse = logits.masked_fill(near_y[..., None] & near_x[..., None, :], EXCLUDED).flatten(2)
    total = torch.logaddexp(fine.logsumexp(2), coarse.logsumexp(2) - 2 * math.log(spacing))
    loss = total - (torch.softmax(squared / (-2 * sigma**2), dim=2) * fine).sum(2)
    soft = torch.softmax(fine * 2, dim=2).unflatten(2, (SAMPLES, SAMPLES))
    offset = torch.stack([(soft.sum(2) * offset_x).sum(2), (soft.sum(3) * offset_y).sum(2)], dim=2)
    if pull:
        loss = loss + pull * (offset.square().sum(2) + 1e-4).sqrt() / spacing
    (peak, best), elsewhere = fine.max(2), coarse.amax(2)
    miss = squared.gather(2, best[..., None])[..., 0].sqrt().masked_fill(elsewhere > peak, SAMPLES * spacing)
    return SurfaceLoss(loss, torch.maximum(peak, elsewhere), miss, offset)


def cell_loss(logits: Tensor, truth: Tensor) -> Tensor:
    """(N, K) cross-entropy over the cells, against the four that surround the truth."""
    cells = logits.shape[3]
    line = torch.arange(cells, device=logits.device)
    along_x, along_y = (1 - (line - truth.clamp(0, cells - 1)[..., None]).abs()).clamp(min=0).unbind(2)
    return logits.flatten(2).logsumexp(2) - ((logits * along_x[..., None, :]).sum(3) * along_y).sum(2)


def squared_error(heatmaps: Tensor, truth: Tensor, visible: Tensor, sigma: float) -> Tensor:
    """The paper's loss for one output: unit Gaussians, and a background channel if the maps have one."""
    line = torch.arange(heatmaps.shape[3], device=heatmaps.device)
    along_x, along_y = torch.exp((line - truth[..., None]).square() / (-2 * sigma**2)).unbind(2)
    target = F.threshold(along_y[..., None] * along_x[..., None, :], 0.01, 0) * visible[..., None, None]
    if heatmaps.shape[1] > truth.shape[1]:
        target = torch.cat([target, 1 - target.amax(1, keepdim=True)], dim=1)
        visible = torch.cat([visible, visible.any(1, keepdim=True)], dim=1)
    return ((heatmaps - target).square().sum((2, 3)) * visible).sum() / (2 * len(heatmaps))
