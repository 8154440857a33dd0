import numpy as np
import pytest

from sanlite import Faces, InputError, eye_openness, five_points, mouth_openness, regions
from sanlite.schemes import scheme_for


def ring(centre, width, height, count):
    """A diamond, clockwise on screen from its left corner, as the schemes list eyes and lips."""
    along = np.linspace(0, 4, count, endpoint=False)
    x, y = np.interp(along, range(5), (-1, 0, 1, 0, -1)), np.interp(along, range(5), (0, -1, 0, 1, 0))
    return np.stack([x * width / 2, np.sign(y) * height / 2], axis=1) + centre


def face(count, right=3, left=0, mouth=10):
    points = np.zeros((count, 2))
    parts = scheme_for(count).regions
    for name, centre, width, height in [
        ("right_eye", (30, 40), 10, right),
        ("left_eye", (70, 40), 10, left),
        ("outer_lips", (50, 80), 40, mouth + 8),
        ("inner_lips", (50, 80), 36, mouth),
    ]:
        points[list(parts[name])] = ring(centre, width, height, len(parts[name]))
    if count == 29:  # its inner lips are only the two middle points
        points[list(parts["inner_lips"])] = (50, 80 - mouth / 2), (50, 80 + mouth / 2)
    points[parts["nose_bridge"][-1]] = 50, 60
    return points


@pytest.mark.parametrize("count", [68, 98, 29])
def test_readings_of_a_drawn_face(count):
    points = face(count)
    assert five_points(points) == pytest.approx(np.array([(30, 40), (70, 40), (50, 60), (30, 80), (70, 80)]))
    turned = points @ np.array([[-3, 4], [-4, -3]]) + 9
    for seen in (points, turned):
        assert eye_openness(seen) == pytest.approx([0.3, 0], abs=1e-5)
        assert mouth_openness(seen) == pytest.approx(0.25)


def test_crossed_lips_are_shut():
    assert mouth_openness(face(68, mouth=-2)) == 0


def test_regions_hold_every_point_once():
    points = np.arange(2 * 68 * 2).reshape(2, 68, 2)
    parts = regions(points)
    assert np.array_equal(parts["left_eye"], points[:, 42:48])
    assert np.array_equal(np.concatenate(list(parts.values()), axis=1), points)


def test_no_faces():
    none = Faces.empty(68)
    assert five_points(none).shape == (0, 5, 2) and regions(none)["jaw"].shape == (0, 17, 2)
    assert eye_openness(none).shape == (0, 2) and mouth_openness(none).shape == (0,)


@pytest.mark.parametrize(
    "function, points, message",
    [
        (eye_openness, np.zeros((19, 2)), "eye openness from 19 points"),
        (five_points, np.zeros((3, 12, 2)), "five points from 12 points"),
        (regions, np.zeros((12, 2)), "12 points"),
        (five_points, np.zeros((2, 68)), r"shape \(2, 68\)"),
        (mouth_openness, "photo.jpg", "got str"),
    ],
)
def test_what_cannot_be_read_is_named(function, points, message):
    with pytest.raises(InputError, match=message):
        function(points)
