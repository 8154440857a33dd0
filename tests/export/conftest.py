"""A small two-stream bundle with seeded weights, made as training makes one."""

import cv2
import numpy as np
import pytest
import torch

from sanlite.export.bundles import add_graphs
from sanlite.model.bundle import open_bundle
from sanlite.nets.load import build_net, save_net
from tests.export.bundles import with_pupils_and_readout

SIZE = 64
ARCHITECTURE = {
    "landmarks": 19,  # no multiple of four, which the integer kernels prefer
    "streams": ["original", "aggregate"],
    "trunk": {"stem": 16, "width": 16, "blocks": 1},
    "stages": [{"widths": [16, 16], "refine": False}, {"widths": [16]}],
}


@pytest.fixture(scope="session")
def crops(portrait):
    return np.stack([cv2.resize(portrait[4 * i : 260, 90 + 5 * i : 350], (SIZE, SIZE)) for i in range(12)])


@pytest.fixture(scope="session")
def write_weights(crops):
    def write(folder, changes=None):
        architecture = ARCHITECTURE | (changes or {})
        torch.manual_seed(0)
        net = build_net("san", architecture)
        for layer in net.modules():
            if isinstance(layer, torch.nn.Conv2d) and layer.bias is not None:  # so that every layer matters
                torch.nn.init.kaiming_normal_(layer.weight, nonlinearity="linear")
                torch.nn.init.normal_(layer.bias, std=0.1)
            elif isinstance(layer, torch.nn.BatchNorm2d):
                layer.momentum = 1.0
        net(torch.from_numpy(crops))  # sets the batch norms' statistics
        meta = {
            "name": "toy",
            "kind": "san",
            "architecture": architecture,
            "landmarks": {"scheme": "aflw19", "count": 19},
            "input_size": SIZE,
            "crop": {"rule": "square", "scale": 1.3},
            "decode": {"factor": 8, "score": "sigmoid", "temperature": 4.0},
        }
        folder.mkdir(exist_ok=True)
        save_net(net, meta, folder)
        return folder

    return write


@pytest.fixture(scope="session")
def with_readout(tmp_path_factory):
    return with_pupils_and_readout(tmp_path_factory.mktemp("readout") / "model")


@pytest.fixture(scope="session")
def toy(tmp_path_factory, write_weights, crops):
    folder = write_weights(tmp_path_factory.mktemp("toy"))
    add_graphs(folder, crops)
    return open_bundle(folder)
