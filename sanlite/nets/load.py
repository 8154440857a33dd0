"""Networks to and from a bundle's weights."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
from torch import Tensor, nn

from sanlite.errors import BundleError
from sanlite.files import write_file
from sanlite.model.bundle import META, WEIGHTS, Bundle, write_meta
from sanlite.model.kinds import KINDS, load, size_of
from sanlite.nets.finder import Finder
from sanlite.nets.generators import Aggregator


def build_san(architecture: Mapping[str, Any]) -> Any:
    return load(size_of(architecture).network)(architecture)


def build_net(kind: str, architecture: Mapping[str, Any]) -> Any:
    """An untrained network."""
    if kind == "generators":
        return Aggregator(load(size_of(architecture).network).generator)
    return Finder(architecture) if kind == "finder" else load(KINDS[kind].network)(architecture)


def read_weights(bundle: Bundle) -> dict[str, Tensor]:
    return safetensors.torch.load(bundle.read(WEIGHTS))


def load_net(bundle: Bundle) -> nn.Module:
    """The bundle's network in fp32, ready to predict."""
    weights = read_weights(bundle)
    try:
        net = build_net(bundle.kind, bundle.architecture)
        net.load_state_dict(weights)
    except (KeyError, TypeError, RuntimeError) as error:
        cause = " ".join(str(error).split())[:200]
        raise BundleError(
            f"{bundle.folder / META}: its architecture does not fit its weights ({cause})"
        ) from error
    return net.eval().requires_grad_(False)


def load_generators(bundle: Bundle) -> nn.Module:
    """The generators' own bundle, or the pair inside a model with the aggregate stream."""
    net = load_net(bundle)
    generators = net if bundle.kind == "generators" else getattr(net, "generators", None)
    if generators is None:
        raise BundleError(f"{bundle.folder} holds no style generators")
    return generators


def save_net(net: nn.Module, meta: Mapping[str, Any], folder: Path) -> None:
    """Write the weights and model.json. Kernels are stored as fp16; biases and statistics stay exact."""
    weights = {
        name: (tensor.half() if tensor.dim() > 1 and tensor.is_floating_point() else tensor)
        .cpu()
        .contiguous()
        for name, tensor in net.state_dict().items()
    }
    write_file(folder / WEIGHTS, safetensors.torch.save(weights))
    write_meta(folder, meta)
