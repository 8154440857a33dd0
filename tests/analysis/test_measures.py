import numpy as np
import pytest

from sanlite import Faces, InputError, eye_openness, five_points, head_pose, mouth_openness, regions
from sanlite.formats import read_annotations
from sanlite.schemes import scheme_for
from tests.analysis.heads import posed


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


@pytest.mark.parametrize("jaw_drop", [-0.03, 0.3])
@pytest.mark.parametrize("angles", [(45, 0, 0), (-60, 15, 30), (75, -10, 0), (90, 0, 0), (0, 40, 180)])
def test_a_turned_head_reads_as_from_the_front(angles, jaw_drop):
    front, turned = posed(jaw_drop=jaw_drop), posed(*angles, jaw_drop)
    assert mouth_openness(front) == pytest.approx(mouth_openness(front, frontal=False), rel=0.02)
    assert mouth_openness(turned) == pytest.approx(mouth_openness(front), rel=0.1, abs=0.04)
    assert eye_openness(turned) == pytest.approx(eye_openness(front, frontal=False), abs=0.04)


def test_the_ratio_in_the_picture_is_still_offered():
    assert mouth_openness(posed(60), frontal=False) == pytest.approx(2 * mouth_openness(posed()), rel=0.01)


def test_an_unlabelled_point_elsewhere_leaves_the_ratio_in_the_picture():
    points = posed(30)
    points[19] = np.nan
    assert eye_openness(points).tolist() == eye_openness(posed(30), frontal=False).tolist()


@pytest.mark.slow
def test_parted_lips_in_profile_are_no_yawn(tiny, data):
    labelled = read_annotations(data / "profiles")[::4]
    yaws = np.abs(head_pose([face.points for face in labelled])[:, 0])
    turned = [face for face, yaw in zip(labelled, yaws, strict=True) if yaw > 45]
    boxes = [[*face.points.min(axis=0), *face.points.max(axis=0)] for face in turned]
    points = [tiny.predict(face.image, box).points[0] for face, box in zip(turned, boxes, strict=True)]
    assert (mouth_openness(points, frontal=False) > 0.5).mean() > 0.1 and (
        mouth_openness(points) > 0.5
    ).mean() < 0.04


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
