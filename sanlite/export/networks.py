"""The float graph of each kind of bundle."""

import numpy as np
import torch
from torch import Tensor, nn

from sanlite.export.graphs.decode import add_decode
from sanlite.export.graphs.edit import Graph, describe
from sanlite.export.graphs.parts import STYLED, landmark_outputs
from sanlite.export.trace import trace
from sanlite.model.bundle import Bundle
from sanlite.nets.load import load_net
from sanlite.nets.san import SAN


class _WithStyles(nn.Module):
    """SAN with the generators' images as further outputs, which gives them names in the graph."""

    def __init__(self, net: SAN) -> None:
        super().__init__()
        self.net = net

    def forward(self, crops: Tensor) -> tuple[Tensor, ...]:
        images: list[Tensor] = []
        generators = self.net.generators
        for module in () if generators is None else (generators.a, generators.b, generators):
            module.register_forward_hook(lambda _module, _inputs, image: images.append(image))
        return (*self.net(crops), *images)


def float_graph(bundle: Bundle) -> Graph:
    """The bundle's network, and for landmarks the decode."""
    net = load_net(bundle)
    if not isinstance(net, SAN):
        frames = torch.zeros(1, 64, 64, 3, dtype=torch.uint8)
        graph = trace(net, {"frames": frames}, ["maps"], {"frames": {1: "height", 2: "width"}})
        graph.outputs = [describe("maps", np.float32, ["batch", 5, "rows", "columns"])]
        return graph
    size = bundle.landmarks.crop.size
    outputs = ["heatmaps", "face_logit", *(() if net.generators is None else STYLED.values())]
    graph = trace(_WithStyles(net), {"crops": torch.zeros(1, size, size, 3, dtype=torch.uint8)}, outputs)
    graph.outputs = landmark_outputs(bundle.landmarks)
    add_decode(graph, bundle.landmarks)
    return graph
