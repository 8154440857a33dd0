"""A large JPEG gives the faces of its full picture, for as little decoding as they need."""

import io

import cv2
import numpy as np
import pytest
from PIL import Image

from sanlite import Detector, InputError
from sanlite.assets import PORTRAIT
from sanlite.evaluation.metrics import nme
from sanlite.geometry import RotatedBox, tight_boxes
from sanlite.image import read_image
from sanlite.image.files import Photo
from sanlite.pipeline.pipeline import Candidate


def jpeg(portrait, *sides):
    """2603x1001 pixels, stored upside down, with a head of each side. Its face is half as wide."""
    picture, left = np.full((1001, 2603, 3), 110, np.uint8), 100
    for side in sides:
        picture[:side, left : left + side] = cv2.resize(portrait[35:215, 134:314], (side, side))
        left += side
    exif, file = Image.Exif(), io.BytesIO()
    exif[0x0112] = 3
    Image.fromarray(cv2.flip(cv2.cvtColor(picture, cv2.COLOR_BGR2RGB), -1)).save(file, "JPEG", exif=exif)
    return file.getvalue()


@pytest.fixture
def decoded(monkeypatch):
    """The scale of each decoding."""
    scales, decode = [], Photo._decode_jpeg
    monkeypatch.setattr(Photo, "_decode_jpeg", lambda photo, n: scales.append(n) or decode(photo, n))
    return scales


@pytest.mark.parametrize(
    ("sides", "expected"), [((), [4]), ((1000,), [4]), ((460,), [4, 2]), ((1000, 220), [4, 1])]
)
def test_only_a_small_face_costs_a_second_decoding(tiny, portrait, decoded, sides, expected):
    content = jpeg(portrait, *sides)
    faces = tiny.predict(content)
    assert decoded == expected and len(faces) == len(sides)
    whole = tiny.predict(read_image(content))
    faces, whole = (one[np.argsort(one.boxes[:, 0])] for one in (faces, whole))
    assert (nme(faces.points, whole.points) < 1).all()
    np.testing.assert_allclose(faces.boxes, whole.boxes, atol=10)
    if faces.pupils is not None:
        np.testing.assert_allclose(faces.pupils, whole.pupils, atol=5)


def test_a_small_candidate_that_is_no_face_costs_none(tiny, portrait, decoded, monkeypatch):
    false, find = Candidate(-0.6, (500, 100, 520, 120), RotatedBox(510, 110, 20, 20, 0)), tiny.pipeline.find
    monkeypatch.setattr(tiny.pipeline, "find", lambda *given: [*find(*given), false])
    assert len(tiny.predict(jpeg(portrait, 1000))) == 1 and decoded == [4]


def test_min_face_decodes_finely_enough_for_the_finder(portrait, decoded):
    with Detector("san-tiny", device="cpu", min_face=40) as detector:
        assert len(detector.predict(jpeg(portrait, 90))) == 1 and decoded == [2, 1]


def test_boxes_choose_the_scale_and_come_back_as_given(tiny, portrait, decoded):
    content = jpeg(portrait, 460)
    whole = read_image(content)
    boxes = tight_boxes(tiny.predict(whole).points)
    faces = tiny.predict(content, boxes)
    assert decoded == [1, 2] and nme(faces.points, tiny.predict(whole, boxes).points) < 1
    np.testing.assert_allclose(faces.boxes, boxes, atol=1e-3)


def test_a_batch_mixes_scales(tiny, portrait):
    images = [jpeg(portrait, 1000), portrait, jpeg(portrait, 460)]
    for faces, image in zip(tiny.predict_batch(iter(images)), images, strict=True):
        np.testing.assert_allclose(faces.points, tiny.predict(image).points, atol=1e-2)


def test_a_file_is_no_batch_and_takes_no_unknown_channels(tiny):
    with open(PORTRAIT, "rb") as file, pytest.raises(InputError, match="expected a list of images"):
        tiny.predict_batch(file)
    with pytest.raises(InputError, match="channels is 'hsv'"):
        tiny.predict(PORTRAIT, channels="hsv")
