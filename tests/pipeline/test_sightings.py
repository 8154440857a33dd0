import numpy as np
import pytest

from sanlite.backends.base import Located
from sanlite.pipeline.finding import Candidate, sigmoid
from sanlite.pipeline.rejection import Judge
from sanlite.pipeline.sightings import Choice, Sightings

JUDGE = Judge({"rejection": {"weight": 0.5, "threshold": 0.6}}, {}, None)


@pytest.fixture
def face(tiny, portrait):
    points = tiny.predict(portrait).points[0]
    return (points - points.mean(0)) / np.ptp(points[:, 0]) * 100


def seen_at(face, places, logits, score):
    points = np.float32([face + np.array([x, 0]) for x in places])
    return Located(points, np.full(points.shape[:2], score, np.float32), np.float32(logits))


def looked_twice(tiny, face, places, logits):
    """Three candidates, 300 pixels apart. The first pass is unsure, and the second sees this."""
    candidates = [Candidate(2.0, (x - 20, -20, x + 20, 20), (x, 0, 40, 40, 0)) for x in (0, 300, 600)]
    seen = Sightings(candidates, seen_at(face, [0, 300, 600], [6, 4, 2], 0.1), tiny.placer)
    choice = seen.judged(Choice(range(3), given=False), JUDGE)
    assert seen.poor([choice]) == [0, 1, 2]
    seen.merge([0, 1, 2], seen_at(face, places, logits, 0.9))
    return seen, seen.judged(choice, JUDGE)


def test_a_second_pass_moves_the_boxes_with_the_points(tiny, face):
    still, moved = (
        seen.faces(choice, None, None)
        for seen, choice in (looked_twice(tiny, face, [x, 300, 600], [6, 4, 2]) for x in (0, 50))
    )
    np.testing.assert_allclose(moved.boxes - still.boxes, [[40, 0, 40, 0], [0] * 4, [0] * 4], atol=0.01)


def test_a_second_pass_reorders_and_rejects_before_max_faces_counts(tiny, face):
    seen, choice = looked_twice(tiny, face, [0, 300, 600], [-12, 4, 10])
    assert choice.rows == [2, 1] and choice.confidence == pytest.approx([sigmoid(4), sigmoid(3)])
    assert seen.faces(choice, 1, None).points[:, :, 0].mean(1) == pytest.approx([600], abs=0.01)


def test_two_candidates_that_a_second_pass_brings_to_one_face_give_it_once(tiny, face):
    assert looked_twice(tiny, face, [0, 0, 600], [6, 4, 2])[1].rows == [0, 2]


@pytest.mark.parametrize(
    ("first", "second", "kept"), [(0.5, -1, 0), (-0.5, 1, 1), (-0.5, 0, 0), (-1.5, 9, 0)]
)
def test_the_threshold_applies_to_both_passes(tiny, portrait, monkeypatch, first, second, kept):
    """Each pass's opinion is given as the weighed logit's distance from the threshold."""
    weight, threshold = (tiny.bundle.meta["rejection"][key] for key in ("weight", "threshold"))
    loose = Candidate(0.0, (150, 50, 310, 210), (230, 130, 160, 160, 0))
    logits = iter((np.log(threshold / (1 - threshold)) + np.float32([[first], [second]])) / weight)
    locate = tiny.backend.locate
    monkeypatch.setattr(tiny, "candidates", lambda frame, boxes: [loose])
    monkeypatch.setattr(
        tiny.backend, "locate", lambda *given: locate(*given)._replace(face_logit=next(logits))
    )
    assert len(tiny.predict(portrait)) == kept
