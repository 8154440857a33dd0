"""The checkpoint that SAN's authors released, as a bundle. Reading it runs no code from the file."""

import argparse
import re
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from sanlite.errors import InputError
from sanlite.nets.load import save_net
from sanlite.nets.paper import PaperSAN
from sanlite.nets.san import STREAMS
from sanlite.schemes import scheme_for

_PREFIXES = {
    "netG_A.": "generators.a.",
    "netG_B.": "generators.b.",
    "features.": "features.features.",
    "CPM_feature.": "features.CPM_feature.",
    "stage1.": "stages.0.",
    "stage2.": "stages.1.",
    "stage3.": "stages.2.",
}
_LAST_BIAS = "stages.2.16.bias"

# The original works in RGB, and sanlite in BGR. These tensors have an axis of colours.
_COLOUR_AXES = {
    "features.features.0.weight": 1,
    **{f"generators.{name}.model.1.weight": 1 for name in "ab"},
    **{f"generators.{name}.model.23.{part}": 0 for name in "ab" for part in ("weight", "bias")},
}


class _Settings:
    """Stands in for the authors' settings class, which the checkpoint holds beside the weights."""


def import_original(checkpoint: Path, out: Path) -> None:
    """Write the weights and model.json into the folder `out`."""
    weights = _read(checkpoint)
    if _LAST_BIAS not in weights or weights[_LAST_BIAS].numel() < 2:
        raise InputError(f"{checkpoint}: not a checkpoint of the original SAN, as it has no stage3")
    count = weights[_LAST_BIAS].numel() - 1  # the last channel is the background
    architecture = {"landmarks": count, "size": "paper", "streams": list(STREAMS)}
    net = PaperSAN(architecture)
    wanted = net.state_dict()
    for name in sorted(wanted.keys() | weights.keys()):
        if name not in weights or name not in wanted or weights[name].shape != wanted[name].shape:
            raise InputError(f"{checkpoint}: not the original SAN's network; it differs at {name}")
    for name, axis in _COLOUR_AXES.items():
        weights[name] = weights[name].flip(axis)
    net.load_state_dict(weights)
    meta = {
        "name": "san-original",
        "kind": "san",
        "architecture": architecture,
        "landmarks": {"scheme": scheme_for(count).name, "count": count},
        "input_size": 128,
        "crop": {"rule": "stretch", "margin": 0.2},
        "decode": {"factor": 8, "score": "clip"},
        "rejection": None,
        "training": {"imported": checkpoint.name},
        "licence": "That of the imported checkpoint and of the data that it was trained on.",
    }
    save_net(net, meta, out)


def _read(path: Path) -> dict[str, Tensor]:
    """The checkpoint's tensors, under our names."""
    allowed: list[Any] = [argparse.Namespace, (_Settings, "models.model_utils.ModelConfig")]
    with path.open("rb") as file, torch.serialization.safe_globals(allowed):
        try:
            content = torch.load(file, map_location="cpu", weights_only=True)
        except Exception as error:  # a damaged pickle fails in many ways
            refused = re.search(r"GLOBAL (\S+)", str(error))
            cause = (
                f"it refers to {refused[1]}, which is not loaded" if refused else "damaged, or another format"
            )
            raise InputError(f"{path}: not a checkpoint of the original SAN ({cause})") from error
    tensors = content.get("state_dict", content) if isinstance(content, dict) else None
    if not isinstance(tensors, dict):
        raise InputError(f"{path}: not a checkpoint of the original SAN, as it holds no state_dict")
    return {_rename(str(name)): tensor for name, tensor in tensors.items() if isinstance(tensor, Tensor)}


def _rename(name: str) -> str:
    name = name.removeprefix("module.")
    head = name.partition(".")[0] + "."
    return _PREFIXES.get(head, head) + name[len(head) :]
