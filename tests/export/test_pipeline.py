"""The one-file pipeline against Detector, whose work it repeats."""

import cv2
import numpy as np
import onnx
import pytest

from sanlite import Detector, Faces
from sanlite.backends.onnxruntime.cpu import Session
from sanlite.export.graphs.edit import Graph, describe, shape_of
from sanlite.export.graphs.tensor import Tensor
from sanlite.geometry import RotatedBox, iou, non_max_suppression
from sanlite.model.bundle import open_bundle
from sanlite.pipeline import views
from sanlite.pipeline.constants import CONSTANTS
from sanlite.pipeline.onnx import sampling
from sanlite.pipeline.onnx.finding import Candidates, suppress
from sanlite.pipeline.onnx.locating import Locator, Place
from sanlite.pipeline.onnx.pipeline import GraphSpec
from tests.conftest import ROOT
from tests.export.bundles import edited

pytestmark = pytest.mark.slow


def opened(model="san-tiny", finder="finder", precision="fp32", target="onnxruntime", **options):
    """The graph's and Detector's `predict`."""
    spec = GraphSpec(open_bundle(model), open_bundle(finder), **options)
    session = Session(spec.write("pipeline", precision, target), 1)
    detector = Detector(
        model, "onnxruntime", "cpu", "fp32", 1, max_faces=options.get("max_faces"), finder=finder
    )
    return lambda image: session.run(None, {"image": np.ascontiguousarray(image)}), detector.predict


def assert_same(outputs, expected, count=None, tolerance=0.002):
    """`tolerance` is a share of the face's width. Faces of equal confidence may come in either order."""
    faces = Faces(*outputs[:4])
    assert len(faces) == len(expected) and count in (None, len(faces))
    assert faces.points.shape == expected.points.shape and (np.diff(faces.confidence) <= 0).all()
    if len(faces):
        order = iou(expected.boxes, faces.boxes).argmax(1)
        limit = tolerance * (expected.boxes[:, 2] - expected.boxes[:, 0])
        assert (abs(faces.points[order] - expected.points).mean((1, 2)) < limit).all()
        assert (abs(faces.boxes[order] - expected.boxes).mean(1) < 3 * limit).all()
        assert abs(faces.scores[order] - expected.scores).mean() < 8 * tolerance
        assert abs(faces.confidence[order] - expected.confidence).max() < 10 * tolerance


def turned(image, degrees):
    return cv2.warpAffine(image, cv2.getRotationMatrix2D((225, 130), degrees, 1), image.shape[1::-1])


def mixed(portrait):
    """An upright face, which needs one pass, between two that need a second."""
    return np.hstack([turned(portrait, angle)[:240, 115:335] for angle in (25, 0, -25)])


@pytest.fixture(scope="module")
def default():
    return opened()


SCENES = {
    "portrait": (lambda image: image, 1),
    "tilted": (lambda image: turned(image, 32), 1),  # at 30, rounding decides whether a third pass is due
    "mixed": (mixed, 3),
    "cut by the edge": (lambda image: image[70:300, 190:], 1),
    "tall": (lambda image: np.pad(image[:260, 160:290], ((300, 100), (0, 0), (0, 0))), 1),
    "enlarged for the finder": (lambda image: cv2.resize(image[20:240, 115:335], (90, 90)), 1),
    "three taps": (lambda image: cv2.resize(image[55:205, 115:335], (1100, 750)), 1),
    "close-up": (lambda image: cv2.resize(image[60:190, 160:290], (1400, 1400)), 1),
    "24 megapixels": (lambda image: cv2.resize(image[:341], (6000, 4000)), 1),
    "crowd": (lambda image: np.tile(image[40:200, 150:300], (5, 7, 1)), 35),
    "faceless": (lambda image: image[300:], 0),
    "black": (np.zeros_like, 0),
    "one pixel": (lambda image: image[:1, :1], 0),
    "one row": (lambda image: np.tile(image[:1], (1, 20, 1)), 0),
    "one column": (lambda image: np.tile(image[:, :1], (20, 1, 1)), 0),
}


@pytest.mark.parametrize("scene", SCENES)
def test_it_gives_what_detector_gives(default, portrait, scene):
    (graph, predict), (make, count) = default, SCENES[scene]
    image = make(portrait)
    assert_same(graph(image), predict(image), count)


@pytest.mark.parametrize(
    ("precision", "target", "tolerance"),
    [("fp16", "onnxruntime", 0.002), ("int8", "onnxruntime", 0.006), ("int8", "portable", 0.006)],
)
def test_each_precision_of_the_two_stream_model(portrait, precision, target, tolerance):
    graph, predict = opened("san", precision=precision, target=target)
    assert_same(graph(mixed(portrait)), predict(mixed(portrait)), 3, tolerance)
    assert graph(portrait[300:])[0].shape == (0, 68, 2)


@pytest.mark.parametrize(
    "changes",
    [{"rejection": None, "without": ["shape.npy"]}, {"crop": {"rule": "stretch", "margin": 0.2}}],
    ids=["no rejection or shape model", "stretch"],
)
def test_a_models_own_settings_are_followed(tmp_path, portrait, changes):
    graph, predict = opened(edited("san-tiny", tmp_path / "model", **changes))
    assert_same(graph(mixed(portrait)), predict(mixed(portrait)), 3)


def test_a_face_that_overflows_its_crop_gets_three_passes(tmp_path, portrait, monkeypatch):
    finder = edited("finder", tmp_path / "finder", landmark_box={"shift": 0.0, "scale": 0.42})
    model = edited("san-tiny", tmp_path / "model", rejection=None)  # so poor a first crop would be rejected
    (graph, predict), (fixed, _) = opened(model, finder), opened(model, finder, frame=(512, 512), max_faces=1)
    three = predict(portrait).points
    monkeypatch.setattr("sanlite.pipeline.pipeline.CONSTANTS", CONSTANTS._replace(max_passes=2))
    two = predict(portrait).points
    # Such a crop's heatmaps have no clear peaks, so rounding moves some points.
    for run in (graph, fixed):
        assert abs(run(portrait)[0] - three).mean() < abs(two - three).mean() / 2


def test_the_next_crop_is_the_detectors(tiny):
    rng, graph = np.random.default_rng(0), Graph([], [])
    used = np.column_stack([np.zeros((300, 2)), np.full((300, 2), 100), rng.uniform(-3, 3, 300)])
    fitted = used + rng.normal([0, 0, -8, -4, 0], [3, 3, 8, 8, 0.15], (300, 5))
    places = [
        Place(
            *(
                Tensor(graph, graph.floats(one.T))
                for one in (box[:2], box[2:4], np.sin(box[4] + [[np.pi / 2], [0]]))
            )
        )
        for box in (used.T, fitted.T)
    ]
    chins = rng.uniform(0.4, 1, 300)
    crop, due = Locator(None, tiny.bundle, None)._next_crop(
        *places, Tensor(graph, graph.floats(chins[:, None]))
    )
    graph.outputs = [describe(one.name, np.float32, None) for one in (crop.centre, crop.size, due)]
    centre, size, due = Session(graph.serialise(), 1).run(None, {})
    boxes = (map(RotatedBox._make, one.tolist()) for one in (used, fitted))
    wanted = list(map(tiny.pipeline.next_crop, *boxes, chins.tolist()))
    assert due.ravel().tolist() == [box is not None for box in wanted] and 0.2 < due.mean() < 0.8
    np.testing.assert_allclose(
        np.hstack([centre, size])[due[:, 0] > 0], [box[:4] for box in wanted if box], atol=1e-3
    )


def test_a_candidate_that_the_landmark_network_rejects_is_left_out(tmp_path, portrait):
    finder = edited("finder", tmp_path / "finder", candidate_threshold=0.005)
    graph, predict = opened(finder=finder)
    assert len(predict.__self__.pipeline.find(portrait)) > 1
    assert_same(graph(portrait), predict(portrait), 1)


def test_a_scheme_with_no_outline_keeps_the_finders_box(toy, portrait):
    graph, predict = opened(toy.folder)
    points, _, boxes, confidence = graph(portrait)
    assert points.shape == (1, 19, 2)
    np.testing.assert_allclose(boxes, predict(portrait).boxes, atol=0.3)
    np.testing.assert_allclose(confidence, predict(portrait).confidence, atol=0.01)


def test_a_bundle_of_the_release(portrait):
    graph, predict = opened(ROOT / "tests/release/0.1.0/bundle")
    assert_same(graph(portrait), predict(portrait), 1, 0.01)


def test_max_faces_keeps_the_most_confident(default, portrait):
    image = mixed(portrait)
    np.testing.assert_allclose(opened(max_faces=2)[0](image)[0], default[0](image)[0][:2], atol=0.05)


def test_the_view_follows_the_constants(monkeypatch, portrait):
    for module in (sampling, views):
        monkeypatch.setattr(module, "CONSTANTS", CONSTANTS._replace(view_side=256, greatest_view_side=512))
    graph = Graph([describe("image", np.uint8, ["height", "width", 3])], [])
    image = sampling.Image(Tensor(graph, "image"), None, "bgr", np.float32)
    graph.outputs = [describe(one.name, np.float32, None) for one in image.view()]
    session = Session(graph.serialise(), 1)
    for height, width, long_side in [(90, 100, 200), (300, 400, 256), (801, 333, 400), (1080, 1920, 512)]:
        (view, *_), _ = views.plan_views.__wrapped__(height, width, None, False)
        pixels, step = session.run(None, {"image": cv2.resize(portrait, (width, height))})
        assert pixels.shape == (1, view.padded_height, view.padded_width, 3)
        assert max(view.width, view.height) == long_side
        np.testing.assert_allclose(step, view.affine.diagonal(), rtol=1e-6)


def test_suppression_follows_a_chain_and_settles_ties():
    """Each box overlaps only its neighbours, so every second one stays."""
    centres = np.array([[4.0 * i, 0] for i in range(5)] + [[100, 0]] * 2)
    logits = np.array([5, 4, 3, 2, 1, 0, 0])[:, None]
    graph = Graph([], [])
    values = centres, np.full((7, 2), 10), logits, np.arange(7)[:, None], np.ones((7, 1))
    kept = suppress(Candidates(*(Tensor(graph, graph.floats(one)) for one in values)))
    graph.outputs = [describe(kept.name, np.float32, None)]
    boxes = np.hstack([centres - 5, centres + 5]).tolist()
    expected = non_max_suppression(list(range(7)), boxes, CONSTANTS.max_overlap)
    assert np.flatnonzero(Session(graph.serialise(), 1).run(None, {})[0]).tolist() == expected == [0, 2, 4, 5]


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 0.002), ("fp16", 0.002), ("int8", 0.008)])
def test_the_graph_of_an_engine_counts_its_faces(portrait, precision, tolerance):
    graph, predict = opened(precision=precision, target="tensorrt", frame=(660, 240), max_faces=4)
    for image, faces in ((mixed(portrait), 3), (np.zeros((240, 660, 3), np.uint8), 0)):
        *outputs, count = graph(image)
        assert count.tolist() == [faces] and all(len(one) == 4 and not one[faces:].any() for one in outputs)
        assert_same([one[:faces] for one in outputs], predict(image), faces, tolerance)


def test_a_fixed_graph_finds_a_face_that_fills_its_frame(portrait):
    graph, predict = opened(target="tensorrt", frame=(1400, 1400), max_faces=1)
    image = SCENES["close-up"][0](portrait)
    assert_same(graph(image), predict(image), 1)


@pytest.mark.parametrize(("frame", "most", "count"), [((1050, 800), 2, 2), ((1, 1), 12, 0)])
def test_a_fixed_graph_with_more_or_fewer_faces_than_rows(portrait, frame, most, count):
    graph, _ = opened(precision="int8", frame=frame, max_faces=most)
    _, _, boxes, confidence, counted = graph(SCENES["crowd"][0](portrait)[: frame[1], : frame[0]])
    assert counted.tolist() == [count] and (confidence > 0.78).sum() == count
    assert (iou(boxes[:count], boxes[:count]) > 0.1).sum() == count


@pytest.mark.parametrize("frame", [None, (1280, 720)])
def test_the_file_is_standard_and_holds_each_weight_once(frame):
    bundle, finder = open_bundle("san-tiny"), open_bundle("finder")
    content = GraphSpec(bundle, finder, frame).write("pipeline", "fp32")
    model = onnx.load_from_string(content)
    onnx.checker.check_model(model, full_check=True)
    assert {node.domain for node in model.graph.node} == {""}
    assert len(content) < 1.2 * len(bundle.read("model.onnx") + finder.read("model.onnx"))
    rows = 4 if frame else "faces"
    assert {value.name: shape_of(value) for value in (*model.graph.input, *model.graph.output)} == {
        "image": [720, 1280, 3] if frame else ["height", "width", 3],
        "points": [rows, 68, 2],
        "scores": [rows, 68],
        "boxes": [rows, 4],
        "confidence": [rows],
        **({"count": [1]} if frame else {}),
    }
