"""The agents' networks, four for each group of landmarks.

Each takes `landmark`, an agent's row in that network's tables, so one batch can mix landmarks.
"""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sanlite.agents.layout import Layout, network_name
from sanlite.agents.observation import GRAY
from sanlite.agents.search import DIRECTIONS, ArrayNetwork

EMBEDDING = 128
UNIT = 64.0  # crop pixels to one unit of the coordinate heads: half a crop
MIN_DEVIATION = 2e-3  # keeps a squared distance within fp16's range
_TRUNK_FEATURES = 64 * 2 * 2


def _trunk(channels: int) -> list[nn.Module]:
    layers: list[nn.Module] = []
    for width in (9, 16, 32, 64):
        layers += [nn.Conv2d(channels, width, 3, 2, 1, bias=False), nn.BatchNorm2d(width), nn.ReLU()]
        channels = width
    return [*layers, nn.Flatten()]


def _hidden(inputs: int, outputs: int) -> list[nn.Module]:
    return [nn.Linear(inputs, outputs, bias=False), nn.BatchNorm1d(outputs), nn.ReLU()]


def _centred(patches: Tensor) -> Tensor:
    return patches.float() - GRAY  # the BatchNorm after the first layer sees to the scale


def _unit_length(features: Tensor) -> Tensor:
    features = features.float()
    return features / (features * features).sum(1, keepdim=True).sqrt()


class Prior(nn.Module):
    """A diagonal Gaussian over embeddings for each landmark."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, landmarks: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(landmarks, EMBEDDING))
        self.register_buffer("deviation", torch.full((landmarks, EMBEDDING), EMBEDDING**-0.5))

    def forward(self, embedding: Tensor, landmark: Tensor) -> Tensor:
        """The mean squared difference in standard deviations: about 1 on the landmark itself."""
        difference = (embedding - self.mean[landmark]) / self.deviation[landmark]
        return (difference * difference).mean(1)


class FeatNet(nn.Module):
    """What the two finer patches look like."""

    def __init__(self, landmarks: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(*_trunk(6), *_hidden(_TRUNK_FEATURES, 256), nn.Linear(256, EMBEDDING))
        self.prior = Prior(landmarks)

    def embed(self, patches: Tensor) -> Tensor:
        return _unit_length(self.layers(_centred(patches)))

    def forward(self, patches: Tensor, landmark: Tensor) -> tuple[Tensor, Tensor]:
        embedding = self.embed(patches)
        return embedding, self.prior(embedding, landmark)


class CoordNet(nn.Module):
    """Where on the face the two wider patches lie, and from there the offset to a core landmark.

    With `relative` it is RelCoordNet, for sub-landmarks: two more planes hold the offset from the core.
    """

    def __init__(self, landmarks: int, relative: bool) -> None:
        super().__init__()
        self.reach = 2 * UNIT if relative else UNIT
        self.layers = nn.Sequential(*_trunk(8 if relative else 6), nn.Linear(_TRUNK_FEATURES, EMBEDDING))
        self.prior = Prior(landmarks)
        # One two-output layer for each landmark. An agent computes only its own.
        self.head_weight = nn.Parameter(torch.zeros(landmarks, 2, EMBEDDING))
        self.head_bias = nn.Parameter(torch.zeros(landmarks, 2))

    def embed(self, patches: Tensor, from_core: Tensor | None = None) -> Tensor:
        planes = _centred(patches)
        if from_core is not None:
            place = from_core[:, :, None, None].expand(-1, -1, *patches.shape[2:])
            planes = torch.cat([planes, place], 1)
        return _unit_length(self.layers(planes))

    def offsets(self, embedding: Tensor) -> Tensor:
        """(N, landmarks, 2) offsets to all its landmarks, for training."""
        raw = F.linear(embedding, self.head_weight.flatten(0, 1), self.head_bias.flatten())
        return self.reach * raw.unflatten(1, (-1, 2)).tanh()

    def forward(
        self, patches: Tensor, landmark: Tensor, from_core: Tensor | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        embedding = self.embed(patches, from_core)
        raw = (self.head_weight[landmark] * embedding[:, None]).sum(2) + self.head_bias[landmark]
        return embedding, self.prior(embedding, landmark), self.reach * raw.tanh()


class DirPolNet(nn.Module):
    """Which of eight ways leads to the landmark, from both embeddings and both priors' means."""

    priors: Tensor

    def __init__(self, landmarks: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            *_hidden(4 * EMBEDDING, 512), *_hidden(512, 256), nn.Linear(256, len(DIRECTIONS))
        )
        self.register_buffer("priors", torch.zeros(landmarks, 2 * EMBEDDING))

    def logits(self, feat: Tensor, coord: Tensor, landmark: Tensor) -> Tensor:
        seen, prior = torch.cat([feat, coord], 1), self.priors[landmark]
        # An embedding differs little from its prior, so the difference is given, at a scale like the prior's.
        return self.layers(torch.cat([4 * (seen - prior), prior], 1))

    def forward(self, feat: Tensor, coord: Tensor, landmark: Tensor) -> tuple[Tensor]:
        return (self.logits(feat, coord, landmark).softmax(1),)


class AgentNets(nn.ModuleDict):
    """All networks of a bundle, by name: feat0, coord0, relcoord0, policy0, feat1 and so on."""

    def __init__(self, architecture: Mapping[str, Any]) -> None:
        super().__init__()
        self.layout = Layout(architecture)
        for role, group in self.layout.networks():
            landmarks = len(self.layout.served(role, group))
            net: nn.Module
            if role == "feat":
                net = FeatNet(landmarks)
            elif role == "policy":
                net = DirPolNet(landmarks)
            else:
                net = CoordNet(landmarks, relative=role == "relcoord")
            self[network_name(role, group)] = net

    def runner(self, name: str) -> ArrayNetwork:
        return partial(on_arrays, self[name])


@torch.inference_mode()
def on_arrays(net: nn.Module, inputs: dict[str, np.ndarray]) -> list[np.ndarray]:
    """Run a network on host arrays, as the search does."""
    device = next(net.parameters()).device
    outputs = net(*(torch.from_numpy(array).to(device) for array in inputs.values()))
    outputs = outputs if isinstance(outputs, tuple) else (outputs,)
    return [output.contiguous().cpu().numpy() for output in outputs]
