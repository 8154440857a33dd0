"""The shipped bundles' graphs."""

import platform
import shutil
import subprocess
import sys
from collections import Counter

import cv2
import numpy as np
import onnx
import onnxruntime
import pytest
import torch

from sanlite.evaluation.metrics import nme
from sanlite.export.graphs import variant
from sanlite.export.graphs.edit import Graph, attributes_of
from sanlite.formats import read_annotations
from sanlite.geometry import apply, box_affines, crop, tight_boxes
from sanlite.image import read_image
from sanlite.model.bundle import open_bundle, shipped
from sanlite.nets.decode import decode
from sanlite.nets.load import load_net

LANDMARKS = [name for name in shipped() if open_bundle(name).kind == "san"]
NETWORKS = [*LANDMARKS, *(name for name in shipped() if open_bundle(name).is_finder)]


def run(graph, pixels):
    session = onnxruntime.InferenceSession(graph)
    return session.run(None, {session.get_inputs()[0].name: pixels})


@pytest.fixture(scope="module")
def crops(portrait):
    """The portrait's face at several places, sizes and rolls."""
    rng = np.random.default_rng(0)
    boxes = np.array([178, 85, 272, 178]) + rng.uniform(-8, 8, (6, 4))
    affines = box_affines(boxes, {"rule": "square", "scale": 1.3}, 128, rng.uniform(-0.5, 0.5, 6))
    return np.stack([crop(portrait, affine, 128, 128) for affine in affines])


@pytest.mark.slow
@pytest.mark.parametrize("name", LANDMARKS)
def test_every_variant_gives_pytorchs_points(name, crops):
    bundle = open_bundle(name)
    heatmaps, logit = load_net(bundle)(torch.from_numpy(crops))
    truth, true_scores = (value.numpy() for value in decode(heatmaps, 128, bundle.meta["decode"]))
    for target in ("onnxruntime", "tensorrt"):
        points, scores, face_logit = run(variant(bundle, "fp32", target=target), crops)
        assert (points == truth).all(axis=2).mean() >= 0.995
        np.testing.assert_allclose(scores, true_scores, atol=1e-4)
        np.testing.assert_allclose(face_logit, logit, atol=1e-3)
    for precision, target, pixels in [
        ("fp16", "tensorrt", 0.05),
        ("int8", "onnxruntime", 0.4),
        ("int8", "tensorrt", 0.4),
    ]:
        points, scores, face_logit = run(variant(bundle, precision, target=target), crops)
        assert np.linalg.norm(points - truth, axis=2).mean() < pixels
        assert np.abs(scores - true_scores).mean() < 0.02
        np.testing.assert_allclose(face_logit, logit, rtol=0.05)


@pytest.mark.slow
@pytest.mark.parametrize("name", LANDMARKS)
def test_int8_costs_little_on_real_faces(name, data):
    bundle, faces = open_bundle(name), read_annotations(data / "300w" / "ibug")[::2]
    truth = np.stack([face.points for face in faces])
    affines = box_affines(tight_boxes(truth), bundle.meta["crop"], 128)
    pixels = np.stack([crop(read_image(f.image), a, 128, 128) for f, a in zip(faces, affines, strict=True)])
    exact, rounded = (run(variant(bundle, precision), pixels)[0][:, :68] for precision in ("fp32", "int8"))
    assert nme(apply(affines, rounded), truth).mean() < nme(apply(affines, exact), truth).mean() + 0.05


@pytest.mark.parametrize(("precision", "limit"), [("fp32", 1e-4), ("fp16", 0.01), ("int8", 0.15)])
@pytest.mark.parametrize("size", [(32, 32), (320, 224)])
def test_the_finder_takes_any_size(portrait, precision, limit, size):
    bundle = open_bundle("finder")
    frames = np.stack([cv2.resize(portrait, size), cv2.resize(portrait[:300, 80:380], size)])
    truth = load_net(bundle)(torch.from_numpy(frames)).numpy()
    assert np.abs(run(variant(bundle, precision), frames)[0] - truth).mean() < limit


@pytest.mark.parametrize("name", NETWORKS)
def test_int8_weights_cannot_saturate_without_vnni(name):
    """AVX2 adds two products of a uint8 and an int8 in 16 bits."""
    graph = Graph.read(variant(open_bundle(name), "int8"))
    weights = [graph.constants[n.input[3]] for n in graph.nodes if n.op_type == "QLinearConv"]
    weights += [graph.constants[n.input[1]] for n in graph.nodes if n.op_type == "MatMulInteger"]
    assert len(weights) > 10 and not any(node.op_type == "Conv" for node in graph.nodes)
    assert 2 * 255 * max(np.abs(weight.astype(int)).max() for weight in weights) <= 32767


WITHOUT_VNNI = """
import sys, numpy, onnxruntime
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
crops = numpy.load("crops.npy")
for name in sys.argv[1:]:
    numpy.save(name, onnxruntime.InferenceSession(name + ".onnx", options).run(None, {"crops": crops})[0])
"""


@pytest.mark.slow
def test_int8_is_the_same_on_an_emulated_cpu_without_vnni(tmp_path, crops):
    if not (emulator := shutil.which("valgrind")) or platform.machine() != "x86_64":
        pytest.skip("needs valgrind on x86-64, whose emulated CPU has AVX2 and no VNNI")
    graph = Graph.read(variant(open_bundle("san-tiny"), "int8", "heatmaps"))
    (tmp_path / "shipped.onnx").write_bytes(graph.serialise())
    # The control: the same network with weights that use all eight bits must go wrong there.
    for weights, scales in {tuple(n.input[3:5]) for n in graph.nodes if n.op_type == "QLinearConv"}:
        graph.constants[weights] = (2 * graph.constants[weights].astype(int)).clip(max=127).astype(np.int8)
        graph.constants[scales] = graph.constants[scales] / 2
    (tmp_path / "full.onnx").write_bytes(graph.serialise())
    np.save(tmp_path / "crops.npy", crops[:1])
    command = [emulator, "--tool=none", sys.executable, "-c", WITHOUT_VNNI, "shipped", "full"]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    native = run((tmp_path / "shipped.onnx").read_bytes(), crops[:1])[0]
    np.testing.assert_array_equal(np.load(tmp_path / "shipped.npy"), native)
    assert np.abs(np.load(tmp_path / "full.npy") - native).max() > 2


@pytest.mark.parametrize("name", NETWORKS)
def test_int8_stays_in_integers_with_channels_last_once_loaded(name, tmp_path):
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "loaded.onnx")
    options.log_severity_level = 3
    onnxruntime.InferenceSession(variant(open_bundle(name), "int8", "heatmaps"), options)
    nodes = onnx.load(tmp_path / "loaded.onnx").graph.node
    counts = Counter(node.op_type for node in nodes)
    assert not counts["QuantizeLinear"] and not counts["Resize"]
    assert counts["DequantizeLinear"] <= 1 and counts["Transpose"] <= 2  # one for each output
    assert all(attributes_of(node)["channels_last"] for node in nodes if node.op_type == "QLinearConv")


@pytest.mark.parametrize("name", NETWORKS)
def test_tensorrts_int8_is_symmetric_and_has_fixed_shapes(name):
    graph = Graph.read(variant(open_bundle(name), "int8", target="tensorrt"))
    zeros = [graph.constants[node.input[2]] for node in graph.nodes if node.op_type == "QuantizeLinear"]
    assert len(zeros) > 20 and all(zero.dtype == np.int8 and not zero.any() for zero in zeros)
    assert all(node.input[1] in graph.constants for node in graph.nodes if node.op_type == "TopK")


@pytest.mark.slow
def test_variants_need_no_torch_and_the_cpus_own_no_onnx():
    script = """
import sys
from sanlite.model.bundle import open_bundle
from sanlite.export.graphs import variant
bundle = open_bundle("san-tiny")
variant(bundle, "int8"), variant(bundle, "fp32")
assert "onnx" not in sys.modules
variant(bundle, "fp16"), variant(bundle, "int8", "heatmaps", "tensorrt")
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
