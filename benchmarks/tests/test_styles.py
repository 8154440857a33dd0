import numpy as np
import pytest
import torch

from benchmarks.styles import displacements
from benchmarks.unseen_filters import restyle
from sanlite.geometry import crop
from sanlite.model.bundle import open_bundle
from sanlite.nets.layers import normalise
from sanlite.nets.load import load_generators
from sanlite.styles.cyclegan import spread
from sanlite.train.filters import STYLES

FACE = np.array([[1, 0, 160], [0, 1, 68]], np.float32)  # the portrait's 128-pixel crop
GRID = np.mgrid[30:100:17, 30:100:17].reshape(2, -1).T


def test_the_measure_of_geometry_sees_a_known_shift(portrait):
    moved = crop(portrait, FACE + np.float32([[0, 0, 1.2], [0, 0, 0.9]]), 128, 128)
    shifts = displacements(crop(portrait, FACE, 128, 128), restyle(moved, "light"), GRID)
    assert np.median(shifts) == pytest.approx(1.5, abs=0.15)


def test_the_shipped_aggregate_evens_out_styles_and_keeps_geometry(portrait):
    crops = np.stack([crop(restyle(portrait, style), FACE, 128, 128) for style in STYLES])
    inputs = normalise(torch.from_numpy(crops))
    outputs = load_generators(open_bundle("san"))(inputs)
    assert spread(outputs.split(1)) < 0.7 * spread(inputs.split(1))
    for before, after in zip(
        crops, (outputs * 128 + 128).permute(0, 2, 3, 1).contiguous().numpy(), strict=True
    ):
        assert np.median(displacements(before, after, GRID)) < 0.3
