"""The shipped models still give their stored outputs. outputs.py says how to rewrite those."""

from typing import NamedTuple

import cv2
import numpy as np
import pytest

from tests.reference.outputs import EXACT, MODELS, run_still, run_video, stills, stored


class Tolerance(NamedTuple):
    """Lengths are in percent of the face's size. Points and scores are averaged over a face."""

    points: float
    scores: float
    boxes: float
    confidence: float
    candidate_logits: float
    candidate_boxes: float


# Each is about twice the largest difference seen between runtimes, and between OpenCV's code paths.
# Where two heatmap cells tie to within rounding, a point may move by 0.6, so not even fp32 repeats exactly.
FLOAT = Tolerance(0.05, 0.001, 0.2, 0.001, 0.01, 0.05)
FLOAT_TRACKED = FLOAT._replace(points=0.3, scores=0.01, boxes=0.6)  # such a move shifts every later crop
FLOAT_AGENTS = FLOAT._replace(points=0.5, scores=0.01, boxes=1.2)  # and a search takes another path
FLOAT_OPENCV_4 = FLOAT_TRACKED._replace(points=0.35, candidate_logits=0.04, candidate_boxes=1.6)
INT8 = Tolerance(0.7, 0.03, 1.5, 0.01, 0.6, 7)
INT8_AGENTS = INT8._replace(points=2.5, scores=0.05, boxes=4, confidence=0.03)

RUNTIMES = {"fp32": EXACT, "int8": {"backend": "onnxruntime", "precision": "int8"}, "default": {}}


def tolerance(model, runtime, tracked=False):
    if runtime != "fp32":
        return INT8_AGENTS if model == "agents" else INT8
    if cv2.__version__.startswith("4."):  # it samples at 1/32 of a pixel; the outputs were stored with 5
        return INT8_AGENTS if model == "agents" else FLOAT_OPENCV_4
    if model == "agents":
        return FLOAT_AGENTS
    return FLOAT_TRACKED if tracked else FLOAT


def pair_up(boxes, expected):
    """The row of `boxes` that is nearest each expected one, and a hundredth of that one's size."""
    rows = [np.abs(boxes - box).sum(axis=1).argmin() for box in expected]
    return rows, np.sqrt(np.prod(expected[:, 2:] - expected[:, :2], axis=1, keepdims=True)) / 100


def check_faces(got, expected, within):
    assert len(got["points"]) == len(expected["points"])
    if not len(expected["points"]):
        return
    assert (np.diff(got["confidence"]) <= 0).all()  # the order itself turns on the last digits
    rows, unit = pair_up(got["boxes"], expected["boxes"])
    error = {name: np.abs(got[name][rows] - expected[name]) for name in expected if "candidate" not in name}
    assert (np.linalg.norm(error["points"], axis=2) / unit).mean(axis=1).max() <= within.points
    assert "pupils" not in error or (np.linalg.norm(error["pupils"], axis=2) / unit).mean() <= within.points
    assert error["scores"].mean(axis=1).max() <= within.scores
    assert (error["boxes"] / unit).max() <= within.boxes
    assert error["confidence"].max() <= within.confidence
    assert "ids" not in error or not error["ids"].any()


def check_candidates(got, expected, within):
    """Rounding may add or drop a faint candidate, but none that the finder takes for a face."""
    for one, other in ((expected, got), (got, expected)):
        clear = one["candidate logits"] > within.candidate_logits
        if clear.any():
            boxes, logits = one["candidate boxes"][clear], one["candidate logits"][clear]
            rows, unit = pair_up(other["candidate boxes"], boxes)
            assert (np.abs(other["candidate boxes"][rows] - boxes) / unit).max() <= within.candidate_boxes
            assert np.abs(other["candidate logits"][rows] - logits).max() <= within.candidate_logits


@pytest.mark.parametrize("case", stills())
@pytest.mark.parametrize("runtime", RUNTIMES)
@pytest.mark.parametrize("model", MODELS)
def test_a_picture_gives_its_stored_faces(model, runtime, case):
    got, expected = run_still(model, case, **RUNTIMES[runtime]), stored(model)[case]
    assert got.keys() == expected.keys()
    if "candidate logits" in expected:
        check_candidates(got, expected, tolerance(model, runtime))
        assert runtime != "fp32" or len(got["candidate logits"]) == len(expected["candidate logits"])
    check_faces(got, expected, tolerance(model, runtime))


@pytest.mark.parametrize("runtime", RUNTIMES)
@pytest.mark.parametrize("model", MODELS)
def test_a_video_gives_its_stored_tracks(model, runtime):
    for index, got in enumerate(run_video(model, **RUNTIMES[runtime])):
        check_faces(got, stored(model)[f"frame {index}"], tolerance(model, runtime, tracked=True))


@pytest.mark.parametrize("model", MODELS)
def test_the_stored_outputs_hold_every_face_of_the_pictures(model):
    """Rewriting them must not hide a model that has lost a face."""
    counts = [len(outputs["points"]) for outputs in stored(model).values()]
    assert counts == [1, 1, 1, 1, 4, 2, 0] + [1, 1, 1, 2, 2, 2, 2, 1]  # noqa: RUF005 (stills, then frames)
