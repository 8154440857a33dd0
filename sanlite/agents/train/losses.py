"""The agents' losses, and the running fit of their priors. Nothing here waits for the device."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from sanlite.agents.nets import MIN_DEVIATION, Prior
from sanlite.agents.search import DIRECTIONS

TEMPERATURE = 0.05
PROXIMITY_DECAY = 0.05  # for each crop pixel: the paper's 0.025, on crops of half its size
_PRIOR_MEMORY = 200  # about how many views of a landmark a prior remembers


def proximity_contrastive(
    embedding: Tensor, offsets: Tensor, anchor_view: Tensor, anchor_row: Tensor, radius: float
) -> Tensor:
    """The proximity-weighted contrastive loss (PWConLoss) of each anchor.

    A view is a positive for an anchor if its own face has the anchor's landmark within `radius` on both axes,
    and weighs more the nearer that is.

    Args:
        embedding: (V, E) of unit length.
        offsets: (V, K, 2) from each view to each landmark of its own face.
        anchor_view: (A,) the views that lie on a landmark.
        anchor_row: (A,) which landmark each lies on.
    """
    itself = anchor_view[:, None] == torch.arange(len(embedding), device=embedding.device)
    positive = (offsets.abs().amax(2) <= radius).T[anchor_row] & ~itself
    weight = (1 + (-PROXIMITY_DECAY * offsets.norm(dim=2)).exp()).T[anchor_row]
    similarity = embedding[anchor_view] @ embedding.T / TEMPERATURE
    log_share = similarity.masked_fill(itself, -1e4).log_softmax(1)
    return -(positive * weight * log_share).sum(1) / positive.sum(1).clamp(min=1)


def direction_loss(logits: Tensor, offset: Tensor, valid: Tensor) -> Tensor:
    """Cross-entropy against the direction best aimed at the landmark, for views at least a pixel from it."""
    count = len(DIRECTIONS)
    label = (torch.atan2(offset[:, 1], offset[:, 0]) * (count / math.tau)).round().long() % count
    return weighted_mean(F.cross_entropy(logits, label, reduction="none"), valid & (offset.norm(dim=1) >= 1))


def weighted_mean(values: Tensor, weights: Tensor) -> Tensor:
    return (values * weights).sum() / weights.sum().float().clamp(min=1e-6)


@torch.no_grad()
def update_prior(prior: Prior, embedding: Tensor, row: Tensor, valid: Tensor) -> None:
    """Move each landmark's Gaussian towards the `valid` ones of these embeddings, seen on landmarks `row`."""
    member = ((torch.arange(len(prior.mean), device=row.device)[:, None] == row) & valid).float()
    seen = member.sum(1, keepdim=True)
    share, rate = member / seen.clamp(min=1), seen / (seen + _PRIOR_MEMORY)
    prior.mean.lerp_(share @ embedding, rate)
    variance = prior.deviation.square().lerp(share @ (embedding - prior.mean[row]).square(), rate)
    prior.deviation.copy_(variance.sqrt().clamp(min=MIN_DEVIATION))
