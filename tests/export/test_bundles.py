"""Untrained networks of every shape through `add_graphs`, against PyTorch."""

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

from sanlite import Detector
from sanlite.errors import BundleError
from sanlite.export.bundles import add_graphs
from sanlite.export.graphs import variant
from sanlite.export.graphs.derive import derive
from sanlite.geometry import box_affines, crop, tight_boxes
from sanlite.model.bundle import open_bundle
from sanlite.nets.decode import decode
from sanlite.nets.load import load_net, save_net

# The error's spread over the values' own. Untrained layers pass rounding on far more than trained ones.
VARIANTS = [
    ("fp32", "onnxruntime", 1e-4),
    ("fp32", "tensorrt", 1e-4),
    ("fp16", "tensorrt", 0.01),
    ("int8", "onnxruntime", 0.12),
    ("int8", "tensorrt", 0.15),
]


def run(graph, **inputs):
    session = onnxruntime.InferenceSession(graph if isinstance(graph, bytes) else graph.serialise())
    outputs = session.run(None, {value.name: inputs[value.name] for value in session.get_inputs()})
    return {value.name: output for value, output in zip(session.get_outputs(), outputs, strict=True)}


def error(values, reference):
    reference = np.asarray(reference)
    assert values.shape == reference.shape
    return np.sqrt(np.mean((values - reference) ** 2)) / reference.std()


@pytest.mark.parametrize(("precision", "target", "limit"), VARIANTS)
def test_each_variant_is_valid_and_gives_pytorchs_heatmaps(toy, crops, precision, target, limit):
    heatmaps, face_logit = load_net(toy)(torch.from_numpy(crops))
    graph = variant(toy, precision, "heatmaps", target)
    onnx.checker.check_model(graph, full_check=True)
    outputs = run(graph, crops=crops)
    assert outputs["heatmaps"].dtype == (np.float16 if precision == "fp16" else np.float32)
    assert error(outputs["heatmaps"], heatmaps) < limit
    np.testing.assert_allclose(outputs["face_logit"], face_logit, atol=limit)


@pytest.mark.parametrize("streams", [["original"], ["aggregate"]])
@pytest.mark.slow
def test_either_stream_alone(tmp_path, write_weights, crops, streams):
    add_graphs(write_weights(tmp_path, {"streams": streams, "face_head": False}), crops)
    bundle = open_bundle(tmp_path)
    heatmaps, face_logit = load_net(bundle)(torch.from_numpy(crops))
    outputs = run(variant(bundle, "fp32"), crops=crops)
    assert (outputs["points"] == decode(heatmaps, 64, bundle.meta["decode"])[0].numpy()).mean() > 0.99
    np.testing.assert_array_equal(run(variant(bundle, "fp16"), crops=crops)["face_logit"], face_logit)
    assert error(run(variant(bundle, "int8", "heatmaps"), crops=crops)["heatmaps"], heatmaps) < 0.12
    assert bundle.has("aggregate.onnx") == (streams == ["aggregate"])


@pytest.mark.parametrize(("precision", "target", "limit"), VARIANTS[::2] + VARIANTS[3:4])
def test_the_generators_and_the_detector_apart(toy, crops, precision, target, limit):
    net = load_net(toy)
    images = net.normalise(torch.from_numpy(crops))
    styled = []
    for side in "ab":
        outputs = run(derive(toy, precision, "heatmaps", target, f"generator_{side}"), crops=crops)
        styled.append(outputs[f"styled_{side}"])
        assert error(styled[-1], getattr(net.generators, side)(images)) < limit
        levels = (styled[-1].transpose(0, 2, 3, 1) * 128 + 128).clip(0, 255)
        np.testing.assert_allclose(outputs["image"], levels, atol=0.51)
    detector = derive(toy, precision, "heatmaps", target, "detector")
    heatmaps = run(detector, crops=crops, aggregate=(styled[0] + styled[1]) / 2)["heatmaps"]
    assert error(heatmaps, net(torch.from_numpy(crops))[0]) < limit


def test_the_fused_graph_builds_no_full_size_image(toy):
    def operators(graph):
        return {node.op_type for node in onnx.load_from_string(graph).graph.node}

    assert "DepthToSpace" in operators(variant(toy, "fp32"))
    assert "DepthToSpace" not in operators(variant(toy, "int8"))


def test_a_detector_gives_the_aggregated_face(toy, portrait):
    boxes = [[175, 85, 275, 180], [100, 50, 300, 250]]
    with Detector(toy.folder, device="cpu") as detector:
        pictures, points = detector.aggregate(portrait, boxes), detector.predict(portrait, boxes).points
        assert detector.aggregate(portrait, []).shape == (0, 64, 64, 3)
    affines = box_affines(tight_boxes(points), toy.meta["crop"], 64)
    net, seen = load_net(toy), np.stack([crop(portrait, affine, 64, 64) for affine in affines])
    expected = net.generators(net.normalise(torch.from_numpy(seen))).permute(0, 2, 3, 1) * 128 + 128
    assert pictures.dtype == np.uint8
    np.testing.assert_allclose(pictures, expected.clamp(0, 255), atol=0.51)


def test_a_model_without_generators_has_no_aggregate(tiny, portrait):
    with pytest.raises(BundleError, match="generators"):
        tiny.aggregate(portrait)


def test_without_calibration_there_is_no_int8_and_none_is_left_over(tmp_path, write_weights, crops):
    add_graphs(write_weights(tmp_path, {"streams": ["original"]}), crops)
    add_graphs(tmp_path, None)
    bundle = open_bundle(tmp_path)
    assert set(bundle.meta["files"]) == {"model.onnx", "weights.safetensors"}
    with pytest.raises(BundleError, match="--calibration"):
        variant(bundle, "int8")


def test_diverged_weights_are_refused(tmp_path, write_weights, crops):
    bundle = open_bundle(write_weights(tmp_path, {"streams": ["original"]}))
    net = load_net(bundle)
    net.face.bias.fill_(float("nan"))
    save_net(net, bundle.meta, tmp_path)
    with pytest.raises(BundleError, match="NaN"):
        add_graphs(tmp_path, crops)
    assert not (tmp_path / "model.onnx").exists()
