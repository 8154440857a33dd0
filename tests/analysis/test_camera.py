import cv2
import numpy as np
import pytest

from sanlite import InputError, camera_matrix, head_pose, head_transform
from tests.analysis.heads import head, rotation

CAMERA = camera_matrix(640, 480, 70)


def photographed(turn, position, camera=CAMERA, distortion=None):
    return cv2.projectPoints(90 * head(), cv2.Rodrigues(turn)[0], np.float64(position), camera, distortion)[
        0
    ][:, 0]


@pytest.mark.parametrize("angles", [(0, 0, 0), (40, -15, 10), (-80, 20, 170)])
@pytest.mark.parametrize("position", [(0, 0, 600), (250, -150, 500), (-30, 0, 200), (900, 500, 4000)])
@pytest.mark.parametrize("distortion", [None, np.array([-0.1, 0.02, 0.001, 0, 0])])
def test_a_known_head_comes_back(angles, position, distortion):
    found = head_transform(photographed(rotation(*angles), position, CAMERA, distortion), CAMERA, distortion)
    assert found.rotation == pytest.approx(rotation(*angles), abs=1e-3)
    assert found.position == pytest.approx(position, abs=position[2] / 1000)


def test_head_pose_stays_relative_to_the_line_of_sight():
    aside = photographed(np.eye(3), (1000, 0, 2000))
    assert head_pose(aside)[0] > 20
    assert head_transform(aside, CAMERA).rotation == pytest.approx(np.eye(3), abs=1e-3)


def test_the_eye_distance_sets_the_unit():
    points = photographed(np.eye(3), (50, 0, 600))
    assert head_transform(points, CAMERA, eye_distance=0.09).position == pytest.approx(
        (0.05, 0, 0.6), abs=1e-3
    )


def test_the_field_of_view_spans_the_width():
    assert camera_matrix(640, 480, 90) == pytest.approx(
        np.array([[320, 0, 319.5], [0, 320, 239.5], [0, 0, 1]])
    )


def test_leading_dimensions_and_bad_faces():
    faces = [[photographed(np.eye(3), (0, 0, 600)), np.full((68, 2), np.nan), np.zeros((68, 2))]]
    turns, positions = head_transform(faces, CAMERA)
    assert turns.shape == (1, 3, 3, 3) and np.isfinite(turns[0, 0]).all() and np.isnan(positions[0, 1:]).all()
    assert head_transform(np.empty((0, 68, 2)), CAMERA).position.shape == (0, 3)


@pytest.mark.parametrize(
    "arguments, message",
    [
        ((600,), "camera is 600"),
        ((CAMERA.T,), r"expected \[\[fx"),
        (("wide",), "arrays of numbers"),
        ((CAMERA, [0.1]), "distortion is"),
        ((CAMERA, None, 0), "eye_distance is 0"),
    ],
)
def test_a_bad_camera_is_named(arguments, message):
    with pytest.raises(InputError, match=message):
        head_transform(np.zeros((68, 2)), *arguments)
    with pytest.raises(InputError, match="field_of_view is 180"):
        camera_matrix(640, 480, 180)
