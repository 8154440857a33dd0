"""The measuring itself, on a stand-in detector whose answers are known."""

from dataclasses import replace

import cv2
import numpy as np
import pytest

from sanlite import Faces, InputError
from sanlite.evaluation import evaluate
from sanlite.formats import Annotation
from sanlite.formats.wider import Scene
from sanlite.geometry import tight_boxes
from sanlite.image import load_image
from sanlite.schemes import WFLW_TO_68

POINTS = np.random.default_rng(0).uniform(0, 100, (98, 2)).astype(np.float32)
POINTS[60], POINTS[72] = (0, 0), (100, 0)
POINTS_68 = POINTS[list(WFLW_TO_68)]


class StandIn:
    """Answers with these points, whatever it is asked."""

    def __init__(self, *points):
        self.points, self.boxes = np.stack(points), None

    def predict(self, image, boxes=None):
        self.boxes = boxes
        ones = np.ones(self.points.shape[:2])
        return Faces(self.points, ones, tight_boxes(self.points), ones[:, 0])


def test_given_boxes_are_the_tight_or_the_files_own(portrait_path):
    detector, face = StandIn(POINTS_68 + np.array([0, 2])), Annotation(portrait_path, POINTS_68)
    summary = evaluate.evaluate(detector, [face, Annotation(portrait_path, box=np.ones(4))]).summary()
    assert summary == pytest.approx({"faces": 1, "found": 1, "nme": 2, "auc": 0.75, "failure_rate": 0})
    assert np.array_equal(detector.boxes, [tight_boxes(POINTS_68)])
    with pytest.raises(InputError, match="no box"):
        evaluate.evaluate(detector, [face], "file")
    evaluate.evaluate(detector, [replace(face, box=np.arange(4))], "file")
    assert detector.boxes.tolist() == [[0, 1, 2, 3]]


def test_end_to_end_a_detection_serves_one_face_and_a_miss_is_a_failure(portrait_path):
    faces = [Annotation(portrait_path, POINTS_68 + shift) for shift in (20, 0, 300)]
    detector = StandIn(POINTS_68 + np.array([300, 304]), POINTS_68 + np.array([0, 2]))
    result = evaluate.evaluate(detector, faces, "finder")
    assert detector.boxes is None
    assert result.errors == pytest.approx([np.inf, 2, 4], abs=1e-4)
    expected = {"faces": 3, "found": 2 / 3, "nme": 3, "auc": 1.25 / 3, "failure_rate": 1 / 3}
    assert result.summary() == pytest.approx(expected, abs=1e-4)


def test_visibility_and_face_size_as_in_aflw(portrait_path):
    face = Annotation(portrait_path, POINTS[:19], np.arange(19) > 0, face_size=200)
    result = evaluate.evaluate(StandIn(POINTS[:19] + np.array([2, 0])), [face])
    assert result.errors == pytest.approx([1])
    assert result.per_landmark()[:2] == [None, pytest.approx(1)]


def test_68_and_98_points_compare_on_those_they_share_and_other_counts_are_refused(portrait_path):
    assert evaluate.evaluate(StandIn(POINTS_68), [Annotation(portrait_path, POINTS)]).errors == [0]
    assert evaluate.evaluate(StandIn(POINTS), [Annotation(portrait_path, POINTS_68)]).errors == [0]
    with pytest.raises(InputError, match="68 points a face, but the annotations have 19"):
        evaluate.evaluate(StandIn(POINTS_68), [Annotation(portrait_path, POINTS[:19])])


class SquareFinder:
    """A stand-in that calls every bright patch a face, the brighter the surer."""

    def predict(self, image):
        gray = load_image(image)[..., 0]
        self.shape = gray.shape
        patches = cv2.connectedComponentsWithStats((gray > 50).astype(np.uint8))[2][1:]
        boxes = np.hstack([patches[:, :2], patches[:, :2] + patches[:, 2:4]]) - 0.5
        confidence = gray[patches[:, 1] + 2, patches[:, 0] + 2] / 255
        return Faces(np.zeros((len(boxes), 1, 2)), np.zeros((len(boxes), 1)), boxes, confidence)


def test_finder_measures(tmp_path):
    def scene(name, patches, labels):
        image = np.zeros((300, 640), np.uint8)
        for x, side, brightness in patches:
            image[100 : 100 + side, x : x + side] = brightness
        cv2.imwrite(str(tmp_path / name), image)
        boxes = np.array([[x, 100, x + side, 100 + side] for x, side in labels], float).reshape(-1, 4)
        return Scene(tmp_path / name, boxes, np.ones(len(boxes), bool))

    scenes = [
        scene("a.png", [(400, 60, 250), (10, 40, 150), (200, 60, 200)], [(400, 60), (10, 40), (500, 60)]),
        scene("b.png", [(10, 60, 100)], []),
        scene("c.png", [], []),
    ]
    finder = SquareFinder()
    for size, shape in ((320, (150, 320)), (1000, (300, 640))):
        assert evaluate.finder_ap(finder, scenes, size) == pytest.approx((1 + 2 / 3) / 3)
        assert finder.shape == shape
    assert evaluate.finder_rates(finder, scenes) == {
        "scenes": 1,
        "faces_from_48px": 2,
        "found": 0.5,
        "false_per_scene": 1,
        "faceless_photos": 2,
        "faceless_with_a_face": 0.5,
    }


@pytest.mark.slow
def test_a_label_stays_text_in_the_plot(tmp_path):
    evaluate.plot_ced({"_$a^$.csv": np.array([2, 6, np.inf])}, tmp_path / "ced.svg")
    assert "_$a^$.csv (AUC 0.333)" in (tmp_path / "ced.svg").read_text()
