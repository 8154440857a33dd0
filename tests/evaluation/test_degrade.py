from pathlib import Path

import cv2
import numpy as np
import pytest

from sanlite import InputError
from sanlite.evaluation import degrade
from sanlite.formats import Annotation

FACE = Annotation(Path("a.jpg"), np.float32([[180, 80], [280, 100], [230, 180]]), face_size=50)


@pytest.mark.parametrize("setting", ["none", "blur:3", "motion:5", "motion:10"])
def test_labels_stay_on_their_features(setting):
    image = cv2.circle(np.zeros((300, 400, 3), np.uint8), (280, 100), 4, (255, 255, 255), -1)
    view, face = degrade.degradation(setting)(image, FACE)
    moments = cv2.moments(view[..., 0])
    assert [moments["m10"], moments["m01"]] == pytest.approx(face.points[1] * moments["m00"], rel=5e-4)
    assert np.ptp(face.points, axis=0).max() == pytest.approx(256 / 1.25)
    assert face.face_size == pytest.approx(50 * 256 / 125)


@pytest.mark.parametrize(
    "settings", [("blur:1", "blur:3"), ("jpeg:80", "jpeg:20"), ("motion:5", "motion:10")]
)
def test_a_stronger_setting_changes_more(portrait, settings):
    clean, mild, strong = (degrade.degradation(name)(portrait, FACE)[0] for name in ("none", *settings))
    assert 0 < cv2.norm(clean, mild) < cv2.norm(clean, strong)


def test_occlusion_covers_the_same_box_every_time(portrait):
    clean, face = degrade.standard_view(portrait, FACE)
    first, second = (degrade.degradation("occlusion:40")(portrait, FACE)[0] for _ in range(2))
    assert np.array_equal(first, second)
    x, y, width, height = cv2.boundingRect((first != clean).any(axis=2).astype(np.uint8))
    assert [x, y, x + width, y + height] == degrade.occluder(face, 40)[0].tolist()
    assert 19 <= min(width, height) <= max(width, height) <= 41


@pytest.mark.parametrize("setting", ["blur", "blur:0", "blur:-1", "blur:nan", "jpeg:101", "rain:2"])
def test_a_bad_setting_lists_the_good_ones(setting):
    with pytest.raises(InputError, match="blur:SIGMA"):
        degrade.degradation(setting)
