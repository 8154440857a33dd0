import json
import shutil

import pytest
import torch
from safetensors.torch import save_file

from sanlite.errors import InputError
from sanlite.formats import read_annotations
from sanlite.formats.pictures import write_picture
from sanlite.geometry import tight_boxes
from sanlite.image import read_image
from sanlite.styles.datasets import apply_filter
from sanlite.styles.discovery import k_means
from sanlite.styles.resnet import ResNet
from sanlite.train.examples import landmark_boxes
from sanlite.train.filters import FILTERS
from sanlite.train.loop import train
from sanlite.train.pretrained import load_pretrained
from sanlite.train.recipe import load_recipe


def test_k_means_finds_unequal_groups_and_numbers_them_by_size():
    groups = torch.tensor([2] * 5 + [0] * 200 + [1] * 40)
    noise = torch.randn(len(groups), 3, generator=torch.Generator().manual_seed(0))
    assert torch.equal(k_means(torch.eye(3)[groups] * 20 + noise, 3, seed=0), groups)
    with pytest.raises(InputError, match="3 different faces"):
        k_means(torch.ones(9, 3), 3, seed=0)


@pytest.mark.parametrize("depth, published", [(18, 11_689_512), (50, 25_557_032), (152, 60_192_808)])
def test_the_resnets_have_their_published_sizes(depth, published):
    with torch.device("meta"):
        net = ResNet(depth)
        assert net.to("meta")(torch.zeros(2, 3, 224, 224)).shape == (2, net.channels)
    assert sum(parameter.numel() for parameter in net.parameters()) + 1000 * (net.channels + 1) == published


def test_pretrained_weights_load_whole_or_not_at_all(tmp_path):
    path, layer = str(tmp_path / "w.safetensors"), torch.nn.Linear(2, 3)
    save_file({"weight": torch.ones(3, 2).half(), "bias": torch.zeros(3), "fc.bias": torch.zeros(9)}, path)
    load_pretrained(layer, path)
    assert layer(torch.ones(2)).tolist() == [2, 2, 2]
    with pytest.raises(InputError, match="another network"):
        load_pretrained(torch.nn.Linear(2, 4), path)
    with pytest.raises(InputError, match="cannot read"):
        load_pretrained(layer, str(tmp_path / "missing.safetensors"))


@pytest.mark.slow
def test_faces_are_grouped_by_their_hidden_style(toy_data, tmp_path):
    faces = shutil.copytree(toy_data / "faces", tmp_path / "faces")
    amber = {faces / f"face{index}.png" for index in (2, 5, 7)}
    for path in amber:
        write_picture(path, apply_filter(read_image(path), FILTERS["light"]))
    settings = ["sources={mine=['faces']}", "options={size=32,clusters=2}", "batch=16"]
    out = tmp_path / "discovery"
    train(load_recipe("discovery", [*settings, "phase=[{steps=8,rate=1e-4}]"]), tmp_path, out, "cpu")
    smallest = read_annotations(out / "smallest.csv")
    assert {face.image for face in smallest} == amber
    assert len(read_annotations(out / "largest.csv")) == 9
    assert json.loads((out / "clusters.json").read_text())["sizes"] == [9, 3]
    tight = tight_boxes(read_annotations(smallest[0].image.with_suffix(".pts"))[0].points)
    listed = landmark_boxes(smallest[0].box)
    assert listed[:2] + listed[2:] == pytest.approx(tight[:2] + tight[2:], abs=0.05)
    assert max(listed[2:] - listed[:2]) == pytest.approx(max(tight[2:] - tight[:2]), abs=0.05)
    means = read_image(out / "mean-faces.png")
    assert means[:, -32:, 0].mean() < 0.7 * means[:, :32, 0].mean()  # amber has little blue
