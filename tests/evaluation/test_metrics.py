import numpy as np
import pytest

from sanlite.evaluation import metrics


def face():
    points = np.random.default_rng(0).uniform(0, 200, (1, 68, 2))
    points[0, 36], points[0, 45] = (10, 10), (70, 90)  # 100 apart
    return points


def test_nme_is_a_percentage_of_the_outer_eye_distance():
    assert metrics.nme(face() + np.array([3, 4]), face()) == pytest.approx([5])


def test_unlabelled_points_do_not_count_and_a_given_size_normalises():
    points, visible = face() + np.array([3, 4]), np.ones((1, 68), bool)
    points[0, 0], visible[0, 0] = 9999, False
    assert metrics.nme(points, face(), visible, np.array([50])) == pytest.approx([10])


def test_without_eye_corners_the_tight_box_normalises():
    assert metrics.face_sizes(np.array([[[0, 0], [4, 1], [2, 9]]])) == pytest.approx([6])
    visible = np.arange(68)[None] != 45
    assert metrics.face_sizes(face(), visible) == pytest.approx([np.sqrt(np.ptp(face()[0], axis=0).prod())])


def test_auc_and_failures_count_a_missed_face():
    errors = np.array([0, 4, 8, 9, np.inf, np.nan])
    assert metrics.auc(errors) == pytest.approx(1.5 / 6)
    assert metrics.failure_rate(errors) == 0.5


def square(x, side):
    return [x, 0, x + side, side]


def test_matching_follows_the_stated_rules():
    truth = np.array(
        [square(0, 40), square(100, 31), square(200, 40), square(300, 40), square(400, 40)], float
    )
    valid = np.array([True, True, False, True, True])
    detections = {
        0.9: square(0, 40),  # a hit
        0.8: square(2, 40),  # the same face again: false
        0.7: square(100, 31),  # on a face too small to count: ignored
        0.6: square(215, 40),  # overlaps an invalid face by 0.45: ignored
        0.5: square(315, 40),  # overlaps a counted face by only 0.45: false
        0.4: square(600, 21),  # unmatched and small: ignored
        0.3: square(700, 22),  # false
        0.2: square(410, 40),  # a hit at 0.6
    }
    boxes, confidence = np.array(list(detections.values()), float), np.array(list(detections))
    matches = metrics.match_boxes(boxes[::-1], confidence[::-1], truth, valid)
    assert matches.confidence.tolist() == [0.9, 0.8, 0.5, 0.3, 0.2]
    assert matches.hit.tolist() == [True, False, False, False, True]
    assert metrics.average_precision([matches]) == pytest.approx((1 / 1 + 2 / 5) / 3)


def test_photos_with_no_face_or_no_detection_share_one_ranking():
    box, none = np.array([square(0, 40)], float), np.empty((0, 4))
    photos = [
        metrics.match_boxes(box, np.array([0.5]), box, np.array([True])),
        metrics.match_boxes(box, np.array([0.9]), none, np.empty(0, bool)),
        metrics.match_boxes(none, np.empty(0), box, np.array([True])),
    ]
    assert metrics.average_precision(photos) == pytest.approx(0.25)
