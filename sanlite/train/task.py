"""What a model gives the loop: its network, a loss, a validation error, and how to write a bundle."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from sanlite.errors import InputError
from sanlite.model.bundle import Bundle, open_bundle, shipped
from sanlite.nets.load import read_weights, save_net
from sanlite.train.provenance import provenance
from sanlite.train.recipe import Phase, Recipe, merged
from sanlite.train.records import Record, record


def resolve(path: str, data: Path, out: Path) -> Path:
    """A recipe's path: under the data folder, or after `{runs}/` among the runs beside this one."""
    return out.absolute().parent / path.removeprefix("{runs}/") if path.startswith("{runs}/") else data / path


def open_named(model: str, out: Path, *kinds: str) -> Bundle:
    """A recipe's model, of one of these kinds: a shipped one, a folder, or `{runs}/NAME`."""
    bundle = open_bundle(model if model in shipped() else resolve(model, Path(), out))
    if bundle.kind not in kinds:
        raise InputError(f"{model} is a model of kind {bundle.kind!r}; expected {' or '.join(kinds)}")
    return bundle


def autocast(device: torch.device) -> torch.autocast:
    """bf16 where the hardware has it; emulated, it is slower than fp32."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
    return torch.autocast(device.type, torch.bfloat16, enabled=native, cache_enabled=False)


class Task(nn.Module):
    """Subclasses set `net`, which the loop averages, validates and keeps the best of.

    Every other module and buffer on the task, such as a discriminator, is trained and checkpointed too.
    """

    net: nn.Module

    def __init__(self, recipe: Recipe, data: Path, out: Path, device: torch.device) -> None:
        super().__init__()
        self.recipe, self.data, self.out, self.device = recipe, data, out, device

    def read_options(self, kind: type[Record], phase: Phase | None = None) -> Record:
        """The recipe's options, with a phase's laid over them."""
        options = merged(self.recipe.options, phase.options if phase else {})
        return record(kind, options, f"{self.recipe.name}: options")

    def start_from(self, kind: str) -> None:
        """Give `net` the weights of the recipe's `start`."""
        try:
            self.net.load_state_dict(read_weights(open_named(self.recipe.start, self.out, kind)))
        except RuntimeError as error:
            raise InputError(
                f"{self.recipe.start} is another architecture than the recipe's model"
            ) from error

    def begin(self, phase: Phase) -> None:
        """Take up a phase's mix and options."""

    def loss(self) -> Tensor:
        """Draw a batch on the device and return its loss.

        A step is captured as one CUDA graph, so this must not read a tensor's value or copy from the host.
        """
        raise NotImplementedError

    def validate(self, net: Any) -> float:
        """The error of `net`, the averaged copy, on held-out data. Lower is better."""
        raise NotImplementedError

    def write(self, folder: Path) -> None:
        """Write `self.net`, by now the best that was validated, as a bundle."""
        raise NotImplementedError

    def rate_scale(self, name: str) -> float:
        """A parameter's learning rate, relative to the phase's."""
        return 1.0

    def autocast(self) -> torch.autocast:
        return autocast(self.device)

    def save(self, folder: Path, kind: str, meta: dict[str, Any]) -> None:
        """Write the weights, with what every model.json records, `meta`, and the recipe's own fields."""
        recipe = self.recipe
        common = {"name": recipe.name, "kind": kind, "architecture": recipe.model}
        names = filter(None, (recipe.options.get(key) for key in ("finder", "generators")))
        used = [open_named(name, self.out, "finder", "generators", "san") for name in names]
        common |= provenance(recipe, open_named(recipe.start, self.out, kind) if recipe.start else None, used)
        save_net(self.net, merged({**common, **meta}, recipe.bundle), folder)
