"""Turned, small, large, cut-off and many faces: the portrait under known transforms, and real data."""

import cv2
import numpy as np
import pytest

from sanlite import Detector
from sanlite.evaluation.evaluate import evaluate
from sanlite.evaluation.metrics import nme
from sanlite.formats import read_annotations
from sanlite.geometry import apply, tight_boxes
from sanlite.image import read_image

CENTRE = (224, 125)


@pytest.fixture(scope="module")
def upright(tiny, portrait):
    return tiny.predict(portrait).points


def placed(portrait, size, centre, zoom=1.0, degrees=0):
    """The portrait with its face at `centre` of a frame, and the matrix that takes it there."""
    matrix = cv2.getRotationMatrix2D(CENTRE, degrees, zoom)
    matrix[:, 2] += np.subtract(centre, CENTRE)
    source = cv2.GaussianBlur(portrait, (0, 0), 0.35 / zoom) if zoom < 1 else portrait
    return cv2.warpAffine(source, matrix, size), matrix


def assert_one_face(faces, truth, limit=3):
    assert len(faces) == 1
    assert nme(faces.points, truth).item() < limit


@pytest.mark.parametrize("degrees", [-45, -30, 30, 45])
def test_the_default_copes_with_45_degrees(tiny, portrait, upright, degrees):
    frame, matrix = placed(portrait, (640, 480), (300, 220), degrees=degrees)
    assert_one_face(tiny.predict(frame), apply(matrix, upright))


def test_any_rotation_gives_each_face_once(portrait, upright):
    detector = Detector("san-tiny", device="cpu", any_rotation=True)
    for degrees in range(0, 360, 15):
        frame, matrix = placed(portrait, (640, 480), (300, 220), degrees=degrees)
        assert_one_face(detector.predict(frame), apply(matrix, upright))


@pytest.mark.parametrize("side", [48, 112, 500, 2000])
def test_a_face_that_fills_the_frame(tiny, portrait, upright, side):
    frame, matrix = placed(portrait, (side, side), (side / 2, side / 2), zoom=side / 100)
    assert_one_face(tiny.predict(frame), apply(matrix, upright), 5)


@pytest.mark.parametrize("centre", [(27, 200), (372, 200), (200, 22), (200, 377)])
def test_a_face_that_is_a_fifth_outside(tiny, portrait, upright, centre):
    frame, matrix = placed(portrait, (400, 400), centre)
    faces = tiny.predict(frame)
    assert_one_face(faces, apply(matrix, upright), 10)
    assert faces.points.min() < 0 or faces.points.max() > 399


def test_min_face_finds_small_faces_and_keeps_large_ones(tiny, portrait, upright):
    frame, large = placed(portrait, (3840, 2160), (2600, 900), zoom=8)
    patch, small = placed(portrait, (200, 200), (100, 100), zoom=0.4)
    frame[:200, :200] = patch
    assert_one_face(tiny.predict(frame), apply(large, upright))
    faces = Detector("san-tiny", device="cpu", min_face=32).predict(frame)
    faces = faces[np.argsort(faces.boxes[:, 0])]
    assert_one_face(faces[:1], apply(small, upright), 5)
    assert_one_face(faces[1:], apply(large, upright))


def test_a_crowd_of_100(portrait, upright):
    patch, matrix = placed(portrait, (110, 110), (55, 55), zoom=0.6)
    faces = Detector("san-tiny", device="cpu", min_face=32).predict(np.tile(patch, (10, 10, 1)))
    cells = faces.points.mean(axis=1, keepdims=True) // 110
    assert len(faces) == len(np.unique(cells, axis=0)) == 100
    assert nme(faces.points - cells * 110, apply(matrix, upright).repeat(100, 0)).max() < 4


@pytest.mark.parametrize("shift", [(0, -18), (15, 0), (-12, -12)])
def test_a_box_that_cuts_off_the_jaw_still_gives_all_of_it(tiny, portrait, upright, shift):
    box = tight_boxes(upright)[0] + np.tile(shift, 2)
    jaw = tiny.predict(portrait, [box]).points[0, :17]
    assert np.linalg.norm(jaw - upright[0, :17], axis=1).max() < 4


@pytest.mark.slow
@pytest.mark.parametrize("model, gap", [("san", 0.08), ("san-tiny", 0.12)])
def test_the_finders_boxes_cost_little_on_hard_faces(data, model, gap):
    faces, detector = read_annotations(data / "validation"), Detector(model, device="cpu", threads=1)
    given, found = (evaluate(detector, faces, boxes).errors for boxes in ("tight", "finder"))
    assert (found - given)[np.isfinite(found)].mean() < gap


@pytest.mark.slow
def test_other_detectors_boxes_cost_little(tiny, data):
    random = np.random.default_rng(0)
    tight, loose = [], []
    for face in read_annotations(data / "300w" / "lfpw" / "testset"):
        box = tight_boxes(face.points)
        size = box[2:] - box[:2]
        centre = box[:2] + size * (0.5 + random.uniform(-0.1, 0.1, 2))
        half = size * random.uniform(0.85, 1.3) / 2
        faces = tiny.predict(read_image(face.image), [box, [*(centre - half), *(centre + half)]])
        errors = nme(faces.points, np.stack([face.points] * 2))
        tight.append(errors[0])
        loose.append(errors[1])
    assert np.mean(loose) - np.mean(tight) < 0.15
