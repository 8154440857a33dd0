"""What each cell of the finder's map should say."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from sanlite.nets.finder import STRIDE, UNIT, cell_centres

SMALLEST = 9  # pixels in the window; a smaller face is neither taught nor punished


def finder_loss(
    maps: Tensor, centres: Tensor, sides: Tensor, valid: Tensor, complete: Tensor, shown: Tensor | float = 1.0
) -> Tensor:
    """Focal loss on the score and L1 on the box, for (N, M) faces given by centre and sides.

    A cell should fire as far as it is near a face's centre and frames that face well, so that a local maximum
    is also the best box. Where a window's labels are not `complete`, only the known face's surroundings are
    background, since there may be other faces. `shown` is 0 for the cells that something was pasted over.
    """
    cells = cell_centres(maps).flatten(0, 1)
    sizes = sides.prod(2).sqrt()
    reach = (0.17 * sizes).clamp(min=0.65 * STRIDE)  # of a face's core; it always holds a cell
    offsets = (cells[None, :, None] - centres[:, None]).abs().amax(3)  # (N, cells, M)
    distance, nearest = (offsets / reach[:, None] + 1e3 * (sizes == 0)[:, None]).min(2)

    def of_nearest(values: Tensor) -> Tensor:
        return values.gather(1, nearest if values.dim() == 2 else nearest[..., None].expand(-1, -1, 2))

    # Boxes are taught beyond the core, since prediction averages a maximum's box with its neighbours'.
    on_face = of_nearest(valid & (sizes >= SMALLEST)) & (distance < 2.4)
    background = ((distance >= 2.4) & (complete[:, None] | (distance < 5))) * shown
    closeness = ((1.9 - distance) / 0.9).clamp(0, 1) * on_face
    # A large face has many cells, and a crowd many faces. They count for more, but not in proportion.
    weight = on_face * shown * STRIDE / (2 * of_nearest(reach))
    weight = weight * ((weight * closeness).sum(1, keepdim=True) / 8).clamp(min=1).rsqrt()

    logit, offset, log_sides = maps.flatten(2).mT.split([1, 2, 2], dim=2)
    wanted = of_nearest(sides).clamp(min=1)
    shift = (cells + STRIDE * offset - of_nearest(centres)).abs()
    box = (2 * shift / wanted + (log_sides + math.log(UNIT) - wanted.log()).abs()).sum(2)

    overlap = _overlap(shift.detach(), UNIT * log_sides.detach().clamp(max=4).exp(), wanted)
    target, logit = closeness * (overlap / 0.75).clamp(0.3, 1), logit[..., 0]
    wrong = (logit.sigmoid() - target).abs()
    focus = torch.where(on_face, weight * wrong, background * wrong.square())
    score = focus * F.binary_cross_entropy_with_logits(logit, target, reduction="none")
    return (score + weight * closeness.clamp(min=0.25) * box).sum() / (weight * closeness).sum().clamp(min=1)


def _overlap(shift: Tensor, first: Tensor, second: Tensor) -> Tensor:
    """The IoU of boxes with these (..., 2) sides, whose centres are `shift` apart."""
    shared = torch.minimum((first + second) / 2 - shift, torch.minimum(first, second)).clamp(min=0).prod(-1)
    return shared / (first.prod(-1) + second.prod(-1) - shared)
