"""The paper's size, from checkpoint to engine.

Not on the authors' own file: these tests write one of its documented structure, with random weights.
"""

import argparse
import sys
import types

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from sanlite import Detector
from sanlite.backends.onnxruntime.cpu import Session
from sanlite.backends.tensorrt.specs import EngineSpec
from sanlite.errors import InputError
from sanlite.export.bundles import add_graphs
from sanlite.export.original import import_original
from sanlite.model.bundle import open_bundle, write_meta
from sanlite.nets.decode import decode
from sanlite.nets.load import load_net
from sanlite.pipeline.onnx.pipeline import GraphSpec
from tests.backends.tensorrt.real import build_widest, open_rtx

pytestmark = pytest.mark.slow

VGG = {0: 64, 2: 64, 5: 128, 7: 128, 10: 256, 12: 256, 14: 256, 17: 512, 19: 512, 21: 512}
FUSED = [(128, 7)] * 3 + [(128, 3)] * 4 + [(128, 1), (69, 1)]


def documented_tensors():
    """Names and shapes, written out apart from our own network."""
    tensors, random = {}, torch.Generator().manual_seed(0)

    def layer(name, inputs, outputs, kernel, transposed=False):
        shape = (inputs, outputs) if transposed else (outputs, inputs)
        weight = torch.randn(*shape, kernel, kernel, generator=random) * (2 / inputs) ** 0.5 / kernel
        tensors[f"{name}.weight"] = weight.half().float()  # as a bundle stores it
        tensors[f"{name}.bias"] = torch.randn(outputs, generator=random) * 0.2
        return outputs

    width = 3
    for index, outputs in VGG.items():
        width = layer(f"features.{index}", width, outputs, 3)
    for name, width, layers in [
        ("CPM_feature", 512, [(256, 3), (128, 3)]),
        ("stage1", 128, [(128, 3)] * 4 + [(512, 1), (69, 1)]),
        ("stage2", 256 + 138, FUSED),
        ("stage3", 256 + 69, FUSED),
    ]:
        for index, (outputs, kernel) in enumerate(layers):
            width = layer(f"{name}.{2 * index}", width, outputs, kernel)
    for name in ("netG_A.model", "netG_B.model"):
        for index, *shape in [(1, 3, 64, 7), (4, 64, 128, 3), (7, 128, 256, 3), (23, 64, 3, 7)]:
            layer(f"{name}.{index}", *shape)
        for index, width in [(16, 256), (19, 128)]:
            layer(f"{name}.{index}", width, width // 2, 3, transposed=True)
        for block in range(10, 16):
            for index in (1, 5):
                layer(f"{name}.{block}.conv_block.{index}", 256, 256, 3)
    return tensors


def original_heatmaps(tensors, rgb):
    """The paper's network, straight from the checkpoint's tensors."""

    def pair(name):
        return tensors[f"{name}.weight"], tensors[f"{name}.bias"]

    def reflected(x, name):
        return F.conv2d(F.pad(x, [pair(name)[0].shape[3] // 2] * 4, mode="reflect"), *pair(name))

    def norm(x):
        return F.instance_norm(x).relu()

    def generate(name):
        x = norm(reflected(rgb, f"{name}.1"))
        for index in (4, 7):
            x = norm(F.conv2d(x, *pair(f"{name}.{index}"), 2, 1))
        for index in range(10, 16):
            block = f"{name}.{index}.conv_block"
            x = x + F.instance_norm(reflected(norm(reflected(x, f"{block}.1")), f"{block}.5"))
        for index in (16, 19):
            x = norm(F.conv_transpose2d(x, *pair(f"{name}.{index}"), 2, 1, 1))
        return reflected(x, f"{name}.23").tanh()

    def chain(x, name, indices):
        for index in indices:
            x = F.max_pool2d(x, 2) if name == "features" and index in (5, 10, 17) else x
            x = F.conv2d(x, *pair(f"{name}.{index}"), padding="same")
            x = x if name.startswith("stage") and index == indices[-1] else x.relu()
        return x

    streams = [rgb, (generate("netG_A.model") + generate("netG_B.model")) / 2]
    features = [chain(chain(x, "features", VGG), "CPM_feature", (0, 2)) for x in streams]
    first = [chain(x, "stage1", range(0, 11, 2)) for x in features]
    second = chain(torch.cat(features + first, 1), "stage2", range(0, 17, 2))
    return chain(torch.cat([*features, second], 1), "stage3", range(0, 17, 2))


def save_as_the_authors_did(path, tensors):
    """A legacy pickle of CUDA tensors, whose settings class cannot be imported afterwards."""
    module = types.ModuleType("models.model_utils")
    module.ModelConfig = type("ModelConfig", (), {"__module__": module.__name__})
    config = module.ModelConfig()
    config.pts_num = 69
    content = {
        "epoch": 49,
        "args": argparse.Namespace(modelconfig=config, train_list=["300w.train.GTB"]),
        "state_dict": {f"module.{name}": tensor for name, tensor in tensors.items()},
        "optimizer": {"state": {7: {"momentum_buffer": torch.zeros(3)}}, "param_groups": [{"params": [7]}]},
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "models", types.ModuleType("models"))
        patch.setitem(sys.modules, module.__name__, module)
        patch.setattr(torch.serialization, "location_tag", lambda storage: "cuda:1")
        torch.save(content, path, _use_new_zipfile_serialization=False)


@pytest.fixture(scope="module")
def tensors():
    return documented_tensors()


@pytest.fixture(scope="module")
def crops(portrait):
    return np.ascontiguousarray(portrait[None, 60:188:4, 160:288:4])


@pytest.fixture(scope="module")
def paper(tmp_path_factory, tensors, crops):
    """The imported bundle with its graphs. Its crops are made small, since one at 128 pixels is 30 GMACs."""
    folder = tmp_path_factory.mktemp("paper")
    save_as_the_authors_did(folder / "checkpoint_49.pth.tar", tensors)
    import_original(folder / "checkpoint_49.pth.tar", folder / "bundle")
    write_meta(folder / "bundle", {**open_bundle(folder / "bundle").meta, "input_size": 32})
    add_graphs(folder / "bundle", crops)
    return open_bundle(folder / "bundle")


def test_the_bundle_computes_on_bgr_what_the_checkpoint_does_on_rgb(paper, tensors, crops):
    assert (len(tensors), sum(tensor.numel() for tensor in tensors.values())) == (144, 34_430_485)
    net, pixels = load_net(paper), torch.from_numpy(crops)
    expected = original_heatmaps(tensors, pixels.flip(3).permute(0, 3, 1, 2) / 127.5 - 1)[:, :68]
    heatmaps = net(pixels)[0]
    torch.testing.assert_close(heatmaps, expected, atol=1e-3, rtol=1e-3)

    with Detector(paper.folder, device="cpu", precision="fp32") as detector:
        points = detector.backend.run_landmarks(crops)[0]
        assert detector.predict(crops[0], [4, 4, 28, 28]).points.shape == (1, 68, 2)
    np.testing.assert_array_equal(points, decode(heatmaps, 32, paper.meta["decode"])[0])
    aggregate = net.generators(net.normalise(pixels)).permute(0, 2, 3, 1).numpy()
    image = Session(paper.read("aggregate.onnx"), 1).run(["image"], {"crops": crops})[0]
    np.testing.assert_allclose(image, (aggregate + 1) * 127.5, atol=0.51)


@pytest.mark.parametrize("precision", ["fp16", "int8"])  # the int8 graph is the fp32 one with Q/DQ added
def test_it_builds_as_an_engine_for_smaller_batches(paper, precision):
    spec = EngineSpec(paper, precision)
    assert spec.profiles()[0].batch[-1] == 16
    build_widest(open_rtx(), spec)


class Reports:
    def __reduce__(self):
        return print, ("the file's code ran",)


@pytest.mark.parametrize(
    "content, cause",
    [
        ({"state_dict": Reports()}, "refers to .*print"),
        ([1, 2], "no state_dict"),
        ({"state_dict": {"fc.bias": torch.zeros(3)}}, "no stage3"),
        ({"state_dict": {"stage3.16.bias": torch.zeros(69)}}, "differs at"),
    ],
)
def test_other_checkpoints_are_refused_and_never_run(tmp_path, capsys, content, cause):
    torch.save(content, tmp_path / "other.pth", _use_new_zipfile_serialization=False)
    with pytest.raises(InputError, match=f"other.pth.*{cause}"):
        import_original(tmp_path / "other.pth", tmp_path / "bundle")
    assert not (tmp_path / "bundle").exists() and not capsys.readouterr().out


@pytest.mark.parametrize("kept", [0, 40, -100])
def test_a_cut_off_download_is_named(tmp_path, kept):
    path = tmp_path / "cut.pth.tar"
    save_as_the_authors_did(path, {"features.0.bias": torch.zeros(64)})
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(InputError, match=r"cut\.pth\.tar.*damaged"):
        import_original(path, tmp_path / "bundle")


def test_the_papers_size_is_one_graph_too(paper, portrait):
    graph = Session(GraphSpec(paper, open_bundle("finder")).write("pipeline", "fp32"), 1)
    points, _, _, confidence = graph.run(None, {"image": portrait})
    expected = Detector(paper.folder, device="cpu", precision="fp32").predict(portrait)
    assert points.shape == (1, 68, 2) and abs(confidence - expected.confidence) < 0.01
    # Untrained heatmaps have rival peaks, between which a point may jump.
    assert np.median(abs(points - expected.points)) < 0.5
