"""A fine-tune with no scenes keeps its rejection by copying what its starting model's face head says."""

import logging
import math

import torch
import torch.nn.functional as F
from torch import Tensor

from sanlite.model.bundle import Bundle
from sanlite.nets.load import load_net
from sanlite.nets.san import SAN
from sanlite.train.augment import Augment, box_centres, change_look
from sanlite.train.bank import affines, as_pixels
from sanlite.train.draws import chance, uniform
from sanlite.train.examples import Examples

log = logging.getLogger(__name__)

SHARE = 0.35  # crops of the surroundings that join a batch, as a share of it
WEIGHT = 0.5
LEAST_FOR_A_FACE = 2.0  # a labelled face's logit, even where the start doubts it
CHECKED = 256  # crops of each kind
AGREEMENT = 0.9


class InheritedRejection:
    """Not a module, so that the frozen start stays out of checkpoints."""

    def __init__(self, start: Bundle, examples: Examples) -> None:
        self.settings = start.meta["rejection"]
        self.start = load_net(start).to(examples.device)
        self.examples = examples

    def surroundings(self, rows: Tensor, size: int, look: Augment) -> Tensor:
        """Crops such as a finder's mistakes give: parts of these faces, and what else their pictures hold."""
        examples, count = self.examples, len(rows)
        boxes, pictures = examples.tight[rows], examples.picture[rows]
        side = (boxes[:, 2:] - boxes[:, :2]).amax(1, keepdim=True)
        near = box_centres(boxes) + uniform(-0.6, 0.6, count, 2, like=rows) * side
        anywhere = uniform(0.1, 0.9, count, 2, like=rows) * examples.bank.sizes[pictures]
        centres = torch.where(chance(0.3, rows)[:, None], near, anywhere)
        steps = (side * uniform(-1.8, 0.5, count, 1, like=rows).exp() / size).expand(-1, 2)
        roll = uniform(-math.pi, math.pi, count, like=rows) * chance(0.5, rows)
        return change_look(examples.bank.sample(pictures, affines(centres, steps, roll, size), size), look)

    @torch.no_grad()
    def _logits(self, images: Tensor) -> Tensor:
        return self.start(as_pixels(images))[1]

    def loss(self, logits: Tensor, images: Tensor, upright: Tensor) -> Tensor:
        """On the logits themselves, since prediction adds them to the finder's.

        `upright` marks the labelled faces among the first of `images`.
        """
        wanted = self._logits(images)
        faces = wanted[: len(upright)]
        faces.copy_(torch.where(upright, faces.clamp(min=LEAST_FOR_A_FACE), faces))
        return WEIGHT * F.smooth_l1_loss(logits, wanted)

    @torch.no_grad()
    def holds(self, net: SAN, faces: Tensor, size: int) -> bool:
        """Whether `net` accepts these crops of held-out faces, and rejects what the start does round them.

        It may not after a very short run, or one that an earlier sanlite began.
        """
        rows = self.examples.validation
        others = self.surroundings(rows.repeat(CHECKED)[:CHECKED], size, Augment())
        accepted, theirs, ours = (
            torch.cat([model(as_pixels(part))[1] for part in images.split(32)]) > 0
            for model, images in ((net, faces), (self.start, others), (net, others))
        )
        shares = float(accepted.float().mean()), float((theirs == ours).float().mean())
        if min(shares) < AGREEMENT:
            log.warning(
                "Rejection is left out, so the finder alone will decide what is a face: the face head accepts"
                " %.0f%% of the held-out faces, and agrees with its start on %.0f%% of other crops."
                " Train for longer in a new folder, or give options.scenes.",
                *(100 * share for share in shares),
            )
        return min(shares) >= AGREEMENT
