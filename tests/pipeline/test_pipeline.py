"""Scoring, cropping again and `max_faces`, on a backend that answers from a script."""

import math
from dataclasses import replace

import numpy as np
import pytest

from sanlite.backends.base import Backend, Located
from sanlite.geometry import RotatedBox
from sanlite.model.description import Rejection
from sanlite.pipeline.pipeline import Candidate, FrameCandidates, sigmoid


class Scripted(Backend):
    """Each pass is a list of (x, face logit), one for each crop. Every pass is far surer than the last."""

    find = warmup = close = None

    def __init__(self, face, passes):
        self.face, self.passes, self.crops = face, list(passes), []

    def locate(self, frames, affines, landmarks=None):
        places, logits = zip(*self.passes.pop(0), strict=True)
        assert len(places) == len(affines)
        points = np.float32([self.face + np.array([x, 0]) for x in places])
        scores = np.full(points.shape[:2], 0.9 if self.crops else 0.1, np.float32)
        self.crops.append([round((affine @ [63.5, 63.5, 1])[0]) for affine in affines])
        return Located(points, scores, np.float32(logits))


@pytest.fixture(scope="module")
def face(tiny, portrait):
    """Upright, 100 pixels across, round the origin."""
    points = tiny.predict(portrait).points
    roll = tiny.pipeline.fit([good(0).placement], points)[0].roll
    points = points[0] @ np.float32([[math.cos(roll), -math.sin(roll)], [math.sin(roll), math.cos(roll)]])
    return (points - (points.min(0) + points.max(0)) / 2) / np.ptp(points, axis=0).max() * 100


@pytest.fixture
def run(tiny, face):
    def faces(candidates, *passes, weight=0.5, given=False, **settings):
        model = tiny.pipeline.model._replace(rejection=weight and Rejection(weight, 0.6), has_pupils=False)
        backend = Scripted(face, passes)
        pipeline = replace(tiny.pipeline, backend=backend, model=model, shape=None, **settings)
        (result,) = pipeline.run([FrameCandidates(None, candidates, given)])
        assert not backend.passes
        faces.crops = backend.crops
        return result

    return faces


def good(x, logit=2.0, box_x=None):
    box_x = x if box_x is None else box_x
    return Candidate(logit, (box_x - 50, -50, box_x + 50, 50), RotatedBox(x, 0, 100, 100, 0))


def poor(x, logit=2.0):
    return Candidate(logit, (x - 20, -20, x + 20, 20), RotatedBox(x, 0, 160, 160, 0))


def places(faces):
    return (faces.points[..., 0].min(1) + faces.points[..., 0].max(1)).round() / 2


THREE, FIRST_PASS = [poor(0), poor(300), poor(600)], [(0, 6), (300, 4), (600, 2)]


def test_both_networks_have_their_say(run):
    faces = run([good(0), good(300), good(600, 0)], [(0, -2), (300, -6), (600, 8)], weight=0.25)
    assert places(faces).tolist() == [600, 0]
    assert faces.confidence == pytest.approx([0.8808, 0.7311], abs=1e-4)


def test_faces_too_sure_for_a_float_are_still_ordered(run):
    faces = run([good(0), good(300), good(600)], [(0, 200), (300, 400), (600, 300)])
    assert places(faces).tolist() == [300, 600, 0]


def test_a_face_comes_once_whether_its_boxes_or_its_points_coincide(run):
    at_two_turns = [good(-100, box_x=0), good(100, box_x=10)]
    assert places(run(at_two_turns, [(-100, 5), (100, 9)], any_rotation=True)).tolist() == [100]
    assert places(run([good(0, box_x=-100), good(10, box_x=100)], [(0, 5), (10, 9)])).tolist() == [10]


def test_without_a_face_head_the_finder_decides(run):
    assert run([good(0)], [(0, -50)], weight=None).confidence == pytest.approx([0.8808], abs=1e-4)
    assert run([good(0)], [(0, -50)], weight=None, given=True).confidence == [1]


def test_a_second_pass_moves_the_boxes_with_the_points(run):
    still, moved = (run(THREE, FIRST_PASS, [(x, 6), (300, 4), (600, 2)]) for x in (0, 2))
    np.testing.assert_allclose(moved.boxes - still.boxes, [[1.6, 0, 1.6, 0], [0] * 4, [0] * 4], atol=0.01)


@pytest.mark.parametrize("side", [1, -1])
def test_a_face_at_the_crops_edge_gets_more_room_on_that_side_until_it_fits(run, side):
    assert places(run([good(-2 * side)], [(0, 6)])).tolist() == [0]
    assert places(run([good(-8 * side)], [(0, 6)], [(2 * side, 6)])) == 2 * side
    assert places(run([good(-8 * side)], [(0, 6)], [(20 * side, 6)], [(20 * side, 6)])) == 20 * side
    assert run.crops == [[-8 * side], [5 * side], [25 * side]]


def test_a_face_that_never_fits_costs_three_passes(run):
    assert len(run([good(0)], [(50, 6)], [(150, 6)], [(300, 6)])) == 1


def test_a_second_pass_reorders_and_rejects(run):
    faces = run(THREE, FIRST_PASS, [(0, -12), (300, 4), (600, 10)])
    assert places(faces).tolist() == [600, 300]
    assert faces.confidence == pytest.approx([sigmoid(4), sigmoid(3)])


def test_two_candidates_that_a_second_pass_brings_to_one_face_give_it_once(run):
    assert places(run(THREE, FIRST_PASS, [(0, 6), (0, 4), (600, 2)])).tolist() == [0, 600]


@pytest.mark.parametrize(("first", "second", "kept"), [(0.5, -1, 0), (-0.5, 1, 1), (-0.5, 0, 0)])
def test_the_threshold_applies_to_both_passes(run, first, second, kept):
    """Each pass's opinion is given as the weighed logit's distance from the threshold."""
    passes = ([(0, 2 * (math.log(0.6 / 0.4) + offset))] for offset in (first, second))
    assert len(run([poor(0, 0)], *passes)) == kept


def test_a_face_far_below_the_threshold_gets_no_second_pass(run):
    assert len(run([poor(0, 0)], [(0, 2 * (math.log(0.6 / 0.4) - 1.5))])) == 0


def test_max_faces_limits_second_passes(run):
    assert places(run(THREE, FIRST_PASS, [(0, 6)], max_faces=1)).tolist() == [0]
    assert run.crops == [[0, 300, 600], [0]]
    assert len(run(THREE, FIRST_PASS, FIRST_PASS, max_faces=1, given=True)) == 3


@pytest.mark.parametrize("second", [-12, -2], ids=["rejected", "overtaken"])
def test_a_face_that_its_second_pass_lets_down_gives_its_place_to_the_next(run, second):
    assert places(run(THREE, FIRST_PASS, [(0, second)], [(300, 4)], max_faces=1)).tolist() == [300]
    assert run.crops == [[0, 300, 600], [0], [300]]


def test_max_faces_loses_no_face_to_a_rival_that_is_then_rejected(run):
    """The first face moves onto the second and falls behind it. Then the second turns out to be none."""
    faces = run([poor(0), poor(100)], [(0, 6), (100, 4)], [(90, 0)], [(100, -20)], [(90, 3)], max_faces=1)
    assert places(faces).tolist() == [90]


def test_a_doubtful_face_with_a_good_crop_takes_no_place(run):
    faces = run([good(0, 0), poor(300, 0)], [(0, 0.5), (300, 0)], [(300, 8)], max_faces=1)
    assert places(faces).tolist() == [300]


@pytest.mark.parametrize(("chin", "rest", "passes"), [(0.3, 0.8, 3), (0.7, 0.8, 1), (0.3, 0.5, 1)])
def test_a_clear_face_with_an_unsure_chin_gets_more_passes(tiny, face, chin, rest, passes):
    backend, scores = Scripted(face, [[(0, 5)]] * 3), np.where(np.arange(68) == 8, chin, rest)
    scripted = backend.locate
    backend.locate = lambda *given: scripted(*given)._replace(scores=np.float32([scores]))
    model = tiny.pipeline.model._replace(has_pupils=False)
    pipeline = replace(tiny.pipeline, backend=backend, model=model, shape=None)
    pipeline.run([FrameCandidates(None, [good(0)], False)])
    assert len(backend.crops) == passes


@pytest.mark.parametrize(("score", "share"), [(0.6, 0.5), (0.1, 0), (1.0, 1)])
def test_two_passes_are_averaged_unless_one_went_astray(tiny, face, score, share):
    backend, scores = Scripted(face, [[(0, 5)], [(2, 5)]]), [0.6, score]
    scripted = backend.locate
    backend.locate = lambda *given: scripted(*given)._replace(scores=np.full((1, 68), scores.pop(0), "f"))
    model = tiny.pipeline.model._replace(has_pupils=False)
    pipeline = replace(tiny.pipeline, backend=backend, model=model, shape=None)
    (faces,) = pipeline.run([FrameCandidates(None, [poor(0)], False)])
    np.testing.assert_allclose(faces.points[0] - face, [[2 * share, 0]] * 68, atol=0.01)
    np.testing.assert_allclose(faces.scores, 0.6 + share * (score - 0.6), atol=1e-3)


def test_a_frames_views_and_a_passs_crops_each_go_in_one_call(tiny, portrait):
    """A backend may spread one call over threads."""
    calls = []

    class Counting(Backend):
        find = warmup = close = None

        def peaks(self, frame, views, floor):
            calls.append(len(views))
            return tiny.backend.peaks(frame, views, floor)

        def locate(self, frames, affines, landmarks=None):
            calls.append(len(affines))
            return tiny.backend.locate(frames, affines, landmarks)

    pipeline = replace(tiny.pipeline, backend=Counting(), any_rotation=True, min_face=20)
    candidates = pipeline.find(portrait)
    pipeline.run([FrameCandidates(portrait, candidates, False)] * 2)
    assert calls[:2] == [8, 2 * len(candidates)] and len(calls) <= 3
