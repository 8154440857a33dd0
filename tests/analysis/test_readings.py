import cv2
import numpy as np
import pytest

from sanlite import Faces, InputError, draw, eye_openness, head_pose, mouth_openness, readings
from sanlite.schemes import read_scheme
from tests.analysis.heads import posed


def as_faces(points, scores=0.9):
    points = np.float32(points)[None]
    return Faces(points, np.full(points.shape[:2], scores, np.float32), np.zeros((1, 4)), np.ones(1))


def withheld(faces, **options):
    return {name for name, value in readings(faces, **options)._asdict().items() if np.isnan(value[0])}


def test_they_are_the_single_measures(tiny, portrait):
    faces = tiny.predict(portrait)
    singly = np.column_stack([head_pose(faces), eye_openness(faces), mouth_openness(faces)])
    assert np.column_stack(readings(faces)) == pytest.approx(singly)


@pytest.mark.parametrize("yaw, hidden", [(40, set()), (-40, set()), (60, {"left_eye"}), (-60, {"right_eye"})])
def test_the_far_eye_of_a_profile_is_withheld(yaw, hidden):
    assert withheld(as_faces(posed(yaw, roll=30))) == hidden
    if hidden:  # and it is the one that the turn narrows
        right, left = (np.ptp(posed(yaw)[eye, 0]) for eye in (slice(36, 42), slice(42, 48)))
        assert hidden == {"left_eye" if left < right else "right_eye"}


def test_a_covered_mouth_is_withheld(tiny, portrait):
    face = tiny.predict(portrait)
    oval = face.points[0, 48:].mean(axis=0).tolist(), (75, 45), 0
    covered = cv2.ellipse(portrait.copy(), oval, (230, 200, 160), -1)
    assert withheld(face) == set() and withheld(tiny.predict(covered, face.boxes)) == {"mouth"}


@pytest.mark.parametrize(("share", "hidden"), [(0.72, set()), (0.6, {"right_eye"})])
def test_an_eye_may_score_somewhat_lower_than_the_rest_as_shut_ones_do(share, hidden):
    scores = np.full(68, 0.9)
    scores[36:42] *= share
    assert withheld(as_faces(posed(), scores)) == hidden


def test_a_wide_mouth_may_score_lower_than_a_shut_one():
    scores = np.where(np.arange(68) < 48, 0.9, 0.6)
    assert withheld(as_faces(posed(), scores)) == {"mouth"}
    assert withheld(as_faces(posed(jaw_drop=0.4), scores)) == set()


def test_a_mouth_out_of_the_picture_is_withheld(tiny, portrait):
    face = tiny.predict(portrait)
    assert "mouth" in withheld(tiny.predict(portrait[: int(face.points[0, 30, 1])], face.boxes))


def test_doubtful_points_give_no_readings():
    assert len(withheld(as_faces(posed(), 0.4))) == 6
    assert not withheld(as_faces(posed(), 0.4), min_score=0.3)
    assert len(withheld(as_faces(np.random.default_rng(0).uniform(0, 100, (68, 2))))) == 6
    assert len(withheld(as_faces(np.full((68, 2), np.nan)))) == 6


def test_no_faces_and_unknown_points():
    assert all(value.shape == (0,) for value in readings(Faces.empty(68)))
    assert len(withheld(as_faces(posed()[:12]))) == 6
    with pytest.raises(InputError, match="pass Faces"):
        readings(posed())
    with pytest.raises(InputError, match="min_score is 50"):
        readings(Faces.empty(68), 50)


def test_a_scheme_of_ones_own_gives_the_readings_that_it_can():
    faces = as_faces(posed(30)[36:48]).in_scheme(
        read_scheme(
            {
                "scheme": "custom",
                "count": 12,
                "regions": {"right_eye": [*range(6)], "left_eye": [*range(6, 12)]},
            }
        )
    )
    assert withheld(faces) == {"yaw", "pitch", "roll", "mouth"}
    assert readings(faces).left_eye == pytest.approx(eye_openness(posed(30), frontal=False)[1], abs=1e-5)


def test_the_drawn_axis_points_where_the_nose_does_and_gauges_fill():
    def count(faces, colour):
        return np.nonzero(
            (draw(np.zeros((500, 600, 3), np.uint8), faces, readings=True) == colour).all(axis=2)
        )

    for yaw in (-40, 40):
        points = 2 * posed(yaw) - (300, 200)
        points[:17] = points[8]
        _, columns = count(as_faces(points), (255, 150, 50))
        assert np.sign(yaw) * (columns.mean() - points[30, 0]) > 20
    shut, wide = (len(count(as_faces(posed(jaw_drop=drop)), (140, 110, 255))[0]) for drop in (0, 0.3))
    assert wide > shut + 150


@pytest.mark.parametrize("points", [posed()[:12], posed() * 1e7, np.full((68, 2), np.nan), np.zeros((68, 2))])
def test_any_face_can_be_drawn_with_readings(points):
    assert draw(np.zeros((20, 30, 3), np.uint8), as_faces(points), readings=True).shape == (20, 30, 3)
