"""Fitting a box to the points, and what follows from it: a second pass, and the face's box."""

import math
from types import SimpleNamespace

import numpy as np
import pytest

from sanlite.backends.base import Located
from sanlite.geometry import RotatedBox
from sanlite.model.bundle import open_bundle
from sanlite.pipeline.pipeline import Candidate, FrameCandidates, Pipeline, face_box
from sanlite.schemes import scheme_for

USED = RotatedBox(200, 100, 80, 90, 0)


def pipeline(count=68):
    model = open_bundle("san-tiny").landmarks._replace(scheme=scheme_for(count))
    return Pipeline(SimpleNamespace(one_pass=False), model, open_bundle("finder").finder)


def points_at(x, y, width, height, roll, count=68):
    unit = np.zeros((68, 2))
    unit[[0, 1, 8, 36, 45]] = (-0.5, -0.5), (0.5, 0.5), (0, 0.5), (-0.3, -0.2), (0.3, -0.2)
    cos, sin = math.cos(roll), math.sin(roll)
    return (unit * (width, height) @ [[cos, sin], [-sin, cos]] + (x, y)).astype(np.float32)[None, :count]


@pytest.mark.parametrize("roll", [0, 0.7, -2, 3.1])
def test_points_give_back_their_placement(roll):
    true = (210, 95, 70, 100, roll)
    np.testing.assert_allclose(pipeline().fit([USED], points_at(*true)), [true], atol=1e-3)


def test_a_profile_is_not_turned_by_its_eye_line():
    points = points_at(*USED)
    points[0, [36, 45]] = (201, 81), (199, 83)
    assert abs(pipeline().fit([USED], points)[0][4]) < 0.1


def test_a_scheme_without_eyes_keeps_the_roll():
    true = (210, 95, 70, 100, math.pi)
    fitted = pipeline(5).fit([USED._replace(roll=math.pi)], points_at(*true, count=5))
    np.testing.assert_allclose(fitted, [true], atol=1e-3)


def test_huddled_points_leave_a_usable_crop():
    assert pipeline().fit([USED], points_at(200, 100, 0, 0, 0))[0][2:4] == pytest.approx((80 / 3, 30))


@pytest.mark.parametrize(
    ("fitted", "poor"),
    [
        ((202, 101, 60, 92, 0.1), False),
        ((200, 100, 80, 90, math.tau - 0.1), False),
        ((220, 100, 80, 90, 0), True),
        ((200, 100, 50, 60, 0), True),
        ((200, 100, 115, 90, 0), True),
        ((200, 100, 80, 90, -0.75), True),
    ],
)
def test_only_a_poor_crop_earns_another_pass(fitted, poor):
    assert (pipeline().next_crop(USED, fitted) is not None) == poor


@pytest.mark.parametrize(
    ("fitted", "wider"),
    [
        ((200, 104, 80, 90, 0), (200, 108.5, 80, 99, 0)),
        ((191, 100, 80, 90, 0), (186.5, 100, 89, 90, 0)),
        ((200, 100, 100, 90, 0), (200, 100, 120, 90, 0)),
        ((196, 100, 80, 90, math.pi / 2), (191.5, 100, 80, 99, math.pi / 2)),
    ],
)
def test_each_side_that_reaches_the_crops_edge_gets_more_room(fitted, wider):
    assert pipeline().next_crop(USED, fitted) == pytest.approx(wider)


def test_an_unsure_chin_gets_more_room_below_unless_the_face_is_small():
    large, small = RotatedBox(200, 100, 100, 100, 0), RotatedBox(200, 100, 60, 60, 0)
    assert pipeline().next_crop(large, large, 0.3) == pytest.approx((200, 105, 100, 110, 0))
    assert pipeline().next_crop(large, large, 0.7) is None and pipeline().next_crop(small, small, 0.3) is None


def test_a_face_is_fitted_the_same_alone_and_in_a_crowd():
    faces = np.random.default_rng(0).uniform((50, 50, 40, 40, -3), (900, 900, 200, 200, 3), (20, 5))
    points, fit = np.concatenate([points_at(*face) for face in faces]), pipeline().fit
    alone = [fit([USED], face[None])[0] for face in points]
    assert fit([USED] * len(points), points) == alone  # or a resumed job would give another file


@pytest.mark.parametrize(
    ("roll", "wanted"),
    [(0, [150, 18, 250, 150]), (math.pi / 2, [150, 50, 282, 150]), (math.pi, [150, 50, 250, 182])],
)
def test_a_found_box_moves_to_the_landmarks_and_their_forehead(roll, wanted):
    box = face_box(np.add(wanted, 20), (200, 100, 100, 100, roll))
    assert box == pytest.approx(np.add(wanted, 4))


@pytest.mark.parametrize("count", [5, 19, 29])
def test_points_with_no_jaw_line_leave_the_found_box_alone(count):
    plain = pipeline(count)
    points = np.random.default_rng(0).uniform(50, 150, (1, count, 2)).astype(np.float32)
    plain.backend.locate = lambda *_: Located(points.copy(), np.ones((1, count), "f"), np.float32([9]))
    (faces,) = plain.run([FrameCandidates(None, [Candidate(9, (1, 2, 3, 4), USED)], False)])
    assert faces.boxes.tolist() == [[1, 2, 3, 4]]
