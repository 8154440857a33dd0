import cv2
import numpy as np
import pytest

from sanlite import Faces, InputError, align
from sanlite.analysis.alignment import ARCFACE


def centroid(channel):
    moments = cv2.moments(channel.astype(np.float32))
    return moments["m10"] / moments["m00"], moments["m01"] / moments["m00"]


@pytest.mark.parametrize("size", [112, 224])
@pytest.mark.parametrize("factor", [3, 2 + 2j, -3])
def test_a_marked_point_lands_on_the_template(size, factor):
    joined = (ARCFACE @ (1, 1j) - (56 + 70j)) * factor + (250 + 240j)
    five = np.stack([joined.real, joined.imag], axis=1)
    rows, columns = np.indices((500, 500))
    image = np.zeros((500, 500, 3), np.uint8)
    for channel, (x, y) in enumerate(five[[0, 2, 4]]):
        image[..., channel] = 255 * np.exp(-((columns - x) ** 2 + (rows - y) ** 2) / 100)

    aligned = align(image, five, size)
    assert aligned.shape == (size, size, 3)
    found = np.array([centroid(aligned[..., channel]) for channel in range(3)])
    assert found == pytest.approx((ARCFACE[[0, 2, 4]] + 0.5) * size / 112 - 0.5, abs=0.1)


def test_own_template(portrait):
    assert np.array_equal(
        align(portrait, np.add(ARCFACE, (20, 30)), 64, template=ARCFACE), portrait[30:94, 20:84]
    )


def test_a_tilted_and_enlarged_photo_gives_the_same_crop(portrait, tiny):
    tilted = cv2.warpAffine(portrait, cv2.getRotationMatrix2D((225, 90), 25, 1.3), (512, 512))
    plain, undone = (align(image, tiny.predict(image))[0] for image in (portrait, tilted))
    assert cv2.absdiff(plain, undone).mean() < cv2.absdiff(plain, np.roll(plain, 2, axis=1)).mean()


def test_no_faces(portrait):
    assert align(portrait, Faces.empty(68)).shape == (0, 112, 112, 3)


@pytest.mark.parametrize(
    "points, options, message",
    [
        (np.ones((68, 2)), {}, "distinct, finite"),
        (np.full((5, 2), np.nan), {}, "distinct, finite"),
        (ARCFACE, {"size": 0}, "size is 0"),
        (ARCFACE, {"size": (112, 96)}, "whole number"),
        (ARCFACE, {"template": ARCFACE[:3]}, r"expected \(5, 2\)"),
    ],
)
def test_bad_input(portrait, points, options, message):
    with pytest.raises(InputError, match=message):
        align(portrait, points, **options)
