"""`follow` against the Tracker, and the inputs and outputs that both whole graphs give on request."""

import cv2
import numpy as np
import pytest

from sanlite import Detector, Tracker
from sanlite.analysis.readout import read_readout
from sanlite.backends.onnxruntime.cpu import Session
from sanlite.evaluation.metrics import nme
from sanlite.export.graphs.edit import Graph, describe
from sanlite.export.graphs.tensor import Tensor
from sanlite.geometry import CropRule, crop, iou
from sanlite.model.bundle import open_bundle
from sanlite.pipeline.onnx.pipeline import PARTS, GraphSpec, pupils_shown
from sanlite.pipeline.onnx.sampling import Image
from sanlite.schemes import IBUG68
from tests.analysis.heads import posed
from tests.export.bundles import EXTRAS, edited
from tests.export.test_pipeline import mixed, turned

pytestmark = pytest.mark.slow


def opened(part="follow", model="san-tiny", precision="int8", **options):
    """A function from an image, and `previous`, to the outputs by name."""
    spec = GraphSpec(open_bundle(model), open_bundle("finder"), **options)
    session = Session(spec.write(part, precision), 1)

    def run(*inputs):
        outputs = session.run(
            None, dict(zip(spec.inputs(part), map(np.ascontiguousarray, inputs), strict=False))
        )
        return dict(zip(spec.outputs(), outputs, strict=True))

    return run


@pytest.fixture(scope="module")
def follow():
    return opened()


def test_it_keeps_up_with_a_face_that_moves_grows_rolls_and_jumps(follow, tiny, portrait):
    still = tiny.predict(portrait)
    points, tracker, errors = still.points, Tracker(tiny, smooth=False), []
    for step in range(14):
        move = cv2.getRotationMatrix2D((225, 130), 6 * step, 1 + 0.03 * step)
        move[:, 2] += 4 * step + 20 * (step > 8), 5 * step
        frame, truth = cv2.warpAffine(portrait, move, (512, 512)), cv2.transform(still.points, move)
        points = follow(frame, points)["points"]
        errors.append([nme(one, truth)[0] for one in (points, tracker.update(frame).points)])
    ours, trackers = np.transpose(errors)
    assert ours.mean() < trackers.mean() + 0.2 and ours.max() < trackers.max() + 0.5


def test_faces_keep_their_order_and_a_lost_one_is_left_out(follow, tiny, portrait):
    image = mixed(portrait)
    faces = tiny.predict(image)
    faces = faces[np.argsort(-faces.boxes[:, 0])]  # from the right
    result = follow(image, faces.points)
    assert nme(result["points"], faces.points).max() < 2 and (result["confidence"] > 0.9).all()
    assert iou(result["boxes"], faces.boxes).diagonal().min() > 0.9
    image[:, 220:440] = portrait[272:, 100:320]  # her suit, in place of the middle face
    assert nme(follow(image, faces.points)["points"], faces.points[[0, 2]]).max() < 2


def test_two_rows_on_one_face_give_one(follow, tiny, portrait):
    points = tiny.predict(portrait).points
    assert len(follow(portrait, np.concatenate([points, points + 8]))["points"]) == 1


@pytest.mark.parametrize("value", [0, 200, -5000, 1e30, np.nan, np.inf])
def test_points_that_are_no_face_give_none_and_harm_no_other(follow, tiny, portrait, value):
    points = tiny.predict(portrait).points
    wrong = np.full_like(points, value)
    assert (
        follow(portrait, wrong)["points"].shape == follow(portrait, wrong[:0])["points"].shape == (0, 68, 2)
    )
    assert nme(follow(portrait, np.concatenate([wrong, points]))["points"], points).item() < 2
    assert not len(follow(portrait, points + np.float32(value or 9000))["points"])


def test_a_model_with_no_face_head_loses_a_face_by_its_scores(tmp_path, tiny, portrait):
    follow, points = (
        opened(model=edited("san-tiny", tmp_path / "m", rejection=None)),
        tiny.predict(portrait).points,
    )
    assert [len(follow(image, points)["points"]) for image in (portrait, portrait[::-1])] == [1, 0]


@pytest.mark.parametrize(
    "box", [(225, 130, 90, 90), (10, 500, 200, 130), (250, 250, 700, 700), (-900, 0, 50, 50)]
)
@pytest.mark.parametrize("roll", [0, 0.5, np.pi])
def test_one_crop_is_the_detectors_upright_or_not(portrait, box, roll):
    graph = Graph([describe("image", np.uint8, ["height", "width", 3])], [])
    pixels, (affine,) = Tensor(graph, "image"), CropRule(128, 1.2, False).affines([(*box, roll)])
    right, down = (pixels.like(step[None].round(6)) for step in affine.T[:2])
    crops = Image(pixels, None, "bgr", np.float32).crops(pixels.like([box[:2]]), right, down, 128)
    graph.outputs = [describe(crops.name, np.float32, None)]
    error = abs(
        Session(graph.serialise(), 1).run(None, {"image": portrait})[0] - crop(portrait, affine, 128, 128)
    )
    assert error.mean() < 0.5 and error.max() < 8


def test_fixed_shapes_take_nv12_and_their_own_outputs(tiny, portrait):
    planes = cv2.cvtColor(mixed(portrait), cv2.COLOR_BGR2YUV_I420)
    planes[240:].flat = planes[240:].reshape(2, -1).T.flatten()
    image, options = cv2.cvtColor(planes, cv2.COLOR_YUV2BGR_NV12), {"precision": "fp32", "frame": (660, 240)}
    given = []
    for part in PARTS:
        ours, theirs = (
            opened(part, channels="nv12", **options)(planes, *given),
            opened(part, **options)(image, *given),
        )
        assert ours["count"] == theirs["count"] == 3 and not ours["points"][3].any()
        ours, theirs = (one["points"][np.argsort(one["boxes"][:3, 0])] for one in (ours, theirs))
        assert nme(ours, theirs).max() < 0.3
        given = [np.concatenate([np.zeros_like(ours[:1]), ours])]


@pytest.mark.parametrize("frame", [None, (512, 512)])
def test_pupils_and_the_readouts_values_come_last_and_only_when_asked(with_readout, portrait, frame):
    model, image = with_readout.folder, turned(portrait, 20)
    faces = Detector(model, "onnxruntime", "cpu", "fp32", 1).predict(image)
    usual = opened("pipeline", model, "fp32", frame=frame)(image)
    assert list(usual) == ["points", "scores", "boxes", "confidence", "count"][: 5 if frame else 4]
    for part in PARTS:
        result = opened(part, model, "fp32", frame=frame, extras=EXTRAS)(image, usual["points"])
        assert list(result) == [*usual, "pupils", "pupil_scores", "gaze", "depth", "expressions"]
        assert not any(one[1:].any() for one in result.values())
        wanted = read_readout(with_readout)(np.hstack([result["points"], result["pupils"]])[:1])
        for name in ("points", "pupils", "scores", "pupil_scores"):
            assert abs(result[name][:1] - getattr(faces, name)).mean() < (0.1 if "scores" in name else 1)
        for name in ("gaze", "depth", "expressions"):
            np.testing.assert_allclose(result[name][:1], getattr(wanted, name), rtol=1e-3, atol=1e-2)


@pytest.mark.parametrize("roll", [0, 40, 180])
def test_a_pupil_that_is_unsure_or_behind_shut_lids_gives_no_gaze(roll):
    faces, scores = np.stack([posed(roll=roll)] * 4), [[0.9, 0.9], [0.9, 0.9], [0.9, 0.9], [0.2, 0.9]]
    faces[1:3, [43, 44]] = faces[1:3, [47, 46]]
    faces[2, [37, 38]] = faces[2, [41, 40]]
    graph = Graph([describe("points", np.float32, [4, 2, 68])], [])
    points = Tensor(graph, "points")
    graph.outputs = [describe(pupils_shown(IBUG68, points, points.like(scores)).name, np.float32, None)]
    (shown,) = Session(graph.serialise(), 1).run(
        None, {"points": faces.swapaxes(1, 2).astype("f4", order="C")}
    )
    assert shown.tolist() == [[1, 1], [1, 0], [0, 0], [0, 1]]
