"""CycleGAN (Zhu et al., 2017) between two style clusters. The mean of its generators is SAN's aggregate."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

import torch
import torch.nn.functional as F
from torch import Tensor

from sanlite.errors import InputError
from sanlite.nets.generators import Aggregator
from sanlite.nets.load import build_net
from sanlite.styles.critic import Critic
from sanlite.styles.crops import FRAMING, plain_crops, read_rows
from sanlite.styles.pictures import write_sheet
from sanlite.train.architecture import SQUARE, Crop, Size
from sanlite.train.augment import Augment, change_look, draw_batch
from sanlite.train.examples import Examples
from sanlite.train.filters import STYLES, in_style
from sanlite.train.recipe import Phase, Recipe
from sanlite.train.records import Count, record
from sanlite.train.task import Task

_RESTYLING = Augment(blur=0.0, styles=0.75, colour=0.4)


@dataclass(frozen=True)
class Model:
    size: Size = "compact"


@dataclass(frozen=True)
class Options:
    size: Annotated[int, "a multiple of 8 from 32", lambda size: size >= 32 and not size % 8] = 128
    crop: Crop = field(default_factory=SQUARE.copy)
    critic_width: Count = 64
    history: int = 50
    cycle: float = 10.0
    identity: float = 0.1  # relative to `cycle`
    agreement: float = 0.0  # not in the paper: a generator's output should not depend on the face's style


def spread(versions: Sequence[Tensor]) -> float:
    """How much versions of the same (N, 3, H, W) faces differ, relative to their contrast.

    Without the division, washing every picture out would look like agreement.
    """
    stacked = torch.stack(list(versions)).float()
    mean = stacked.mean(0)
    contrast = (mean - mean.mean((2, 3), keepdim=True)).abs().mean()
    return float((stacked - mean).abs().mean() / contrast)


class CycleGanTask(Task):
    """Generator `a` turns faces into the style of the source "a", and `b` into that of "b"."""

    net: Aggregator

    def __init__(self, recipe: Recipe, data: Path, out: Path, device: torch.device) -> None:
        super().__init__(recipe, data, out, device)
        self.options = options = self.read_options(Options)
        if sorted(recipe.sources) != ["a", "b"]:
            raise InputError(f"{recipe.name}: the sources must be a and b, got {sorted(recipe.sources)}")
        self.net = build_net("generators", vars(record(Model, recipe.model, f"{recipe.name}: model")))
        if recipe.start:
            self.start_from("generators")
        self.critic_a = Critic(options.critic_width, options.history, options.size)
        self.critic_b = Critic(options.critic_width, options.history, options.size)
        # The first source gives the validation faces, and b is the larger.
        rows = read_rows({name: recipe.sources[name] for name in "ba"}, data, out, options.size)
        self.examples = Examples(rows, 1, device)

    def begin(self, phase: Phase) -> None:
        self.rows_a, self.rows_b = (self.examples.sampler({name: 1.0}) for name in "ab")

    def loss(self) -> Tensor:
        """The generators' and the critics' losses in one sum; each part reaches only its own weights."""
        net, options, count = self.net, self.options, self.recipe.batch
        rows = torch.cat([self.rows_a(count), self.rows_b(count)])
        images = draw_batch(self.examples, rows, options.crop, options.size, FRAMING).images
        reals = images * 2 - 1
        real_a, real_b = reals.chunk(2)
        with self.autocast():
            as_a, as_b = net.a(reals).float(), net.b(reals).float()
            (same_a, fake_a), (fake_b, same_b) = as_a.chunk(2), as_b.chunk(2)
            cycle = F.l1_loss(net.a(fake_b).float(), real_a) + F.l1_loss(net.b(fake_a).float(), real_b)
            identity = F.l1_loss(same_a, real_a) + F.l1_loss(same_b, real_b)
            loss = options.cycle * (cycle + options.identity * identity)
            for critic, real, fake in ((self.critic_a, real_a, fake_a), (self.critic_b, real_b, fake_b)):
                loss = loss + critic.generator_loss(fake) + critic.own_loss(real, fake)
            if options.agreement:
                # For each generator, or their faults could cancel in the mean. The target takes no
                # gradient, or a blank picture would agree best.
                restyled = change_look(images, _RESTYLING) * 2 - 1
                for generator, target in ((net.a, as_a), (net.b, as_b)):
                    loss = loss + options.agreement * F.l1_loss(generator(restyled).float(), target.detach())
        return loss

    def validate(self, net: Aggregator) -> float:
        """The spread of the four styles' aggregates, as a share of the styles' own spread."""
        versions = [images * 2 - 1 for images in self._held_out_versions(32)]
        return spread([net(images) for images in versions]) / spread(versions)

    @torch.no_grad()
    def write(self, folder: Path) -> None:
        faces = torch.stack(self._held_out_versions(3), dim=1).flatten(0, 1) * 2 - 1
        lines = [faces, self.net.a(faces), self.net.b(faces), self.net(faces)]
        self.save(folder, "generators", {"input_size": self.options.size})
        write_sheet(folder / "samples.jpg", [(line + 1) / 2 for line in lines])

    def _held_out_versions(self, count: int) -> list[Tensor]:
        rows = self.examples.validation[:count]
        images = plain_crops(self.examples, rows, self.options.crop, self.options.size)
        return [in_style(images, style) for style in STYLES]
