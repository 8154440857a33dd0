import cv2
import numpy as np
import pytest
from PIL import Image

from sanlite import Faces, InputError, align
from sanlite.analysis.alignment import ARCFACE
from tests.analysis.heads import posed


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


def test_a_narrow_crop_is_the_middle_of_the_square_one(portrait):
    five = ARCFACE * 1.3 + (150, 40)
    square = align(portrait, five).astype(int)
    assert np.abs(align(portrait, five, (96, 112)) - square[:, 8:104]).max() <= 1
    assert np.abs(align(portrait, five, (160, 112))[:, 24:136] - square).max() <= 1


def test_the_matrices_repeat_the_crops(portrait):
    five = np.array([ARCFACE * 0.9 + (150, 40), ARCFACE[:, ::-1] * (-0.8, 0.8) + 200])
    crops, matrices = align(portrait, five, (100, 112), return_matrices=True)
    assert crops.shape == (2, 112, 100, 3) and matrices.shape == (2, 2, 3)
    for crop, points, matrix in zip(crops, five, matrices, strict=True):
        assert cv2.transform(points[None], matrix)[0] == pytest.approx(ARCFACE - (6, 0), abs=1e-3)
        assert np.abs(cv2.warpAffine(portrait, matrix, (100, 112)).astype(int) - crop).mean() < 0.5
    assert align(portrait, Faces.empty(68), template="dlib", return_matrices=True)[1].shape == (0, 2, 3)


NOSE_EYES_AND_MOUTH = [
    309, 200, 306, 209, 304, 219, 300, 228, 278, 227, 284, 232, 289, 238, 294, 240, 299, 241, 269, 179, 278,
    180, 285, 184, 288, 193, 282, 190, 274, 185, 315, 210, 324, 210, 330, 214, 331, 221, 327, 220, 321, 216,
    252, 238, 266, 240, 277, 243, 282, 248, 288, 250, 291, 257, 292, 265, 284, 268, 277, 266, 271, 263, 265,
    259, 258, 250, 255, 240, 273, 248, 279, 252, 283, 255, 289, 263, 280, 259, 275, 256, 270, 252,
]  # fmt: skip


# What dlib 20.0's get_face_chip_details gives for these points: the chip's rectangle, and its angle.
@pytest.mark.parametrize(
    "size, padding, rectangle, angle",
    [
        (150, None, (215.853, 150.663, 367.682, 302.492), 0.515215),
        (256, 0.5, (190.382, 125.191, 393.154, 327.963), 0.515215),
        (64, 0, (241.325, 176.134, 342.211, 277.02), 0.515215),
    ],
)
def test_the_framing_of_dlibs_face_chips(portrait, size, padding, rectangle, angle):
    points = np.pad(np.reshape(NOSE_EYES_AND_MOUTH, (-1, 2)), ((27, 0), (0, 0)))
    _, matrix = align(portrait, points, size, "dlib", padding=padding, return_matrices=True)
    corners = np.array([complex(*rectangle[:2]), complex(*rectangle[2:])])
    corners = corners.mean() + (corners - corners.mean()) * np.exp(1j * angle)
    in_chip = np.column_stack([corners.real, corners.imag, (1, 1)]) @ matrix.T
    assert in_chip == pytest.approx(np.array([(0, 0), (size - 1, size - 1)]), abs=0.01)


@pytest.mark.parametrize(
    "options, message",
    [
        ({"size": (96, 112, 3)}, "or two of them"),
        ({"size": (96, 0)}, "size is"),
        ({"template": "ffhq"}, "template is 'ffhq'"),
        ({"padding": 0.3}, "padding goes with"),
        ({"template": "dlib", "padding": -1}, "padding is -1"),
    ],
)
def test_bad_framing_is_named(portrait, options, message):
    with pytest.raises(InputError, match=message):
        align(portrait, posed(), **options)


def test_own_template(portrait):
    assert np.array_equal(
        align(portrait, np.add(ARCFACE, (20, 30)), 64, template=ARCFACE), portrait[30:94, 20:84]
    )


def test_a_tilted_and_enlarged_photo_gives_the_same_crop(portrait, tiny):
    tilted = cv2.warpAffine(portrait, cv2.getRotationMatrix2D((225, 90), 25, 1.3), (512, 512))
    plain, undone = (align(image, tiny.predict(image))[0] for image in (portrait, tilted))
    assert cv2.absdiff(plain, undone).mean() < cv2.absdiff(plain, np.roll(plain, 2, axis=1)).mean()


def test_crops_are_bgr_unless_rgb_is_asked_for(portrait):
    points, rgb = posed() - 80, np.ascontiguousarray(portrait[..., ::-1])
    bgr, picture = align(portrait, points), Image.fromarray(rgb)
    assert np.array_equal(align(picture, points), bgr) and not np.array_equal(bgr, bgr[..., ::-1])
    for image in (picture, rgb):  # an RGB array is sampled from a cut-out, which rounds differently
        assert np.abs(align(image, points, channels="rgb") - bgr[..., ::-1].astype(int)).max() <= 1
    planes = cv2.cvtColor(portrait, cv2.COLOR_BGR2YUV_I420)
    assert cv2.absdiff(align(planes, points, channels="i420"), bgr).mean() < 3


def test_a_large_jpeg_gives_the_crops_of_its_whole_picture(portrait):
    encoded = cv2.imencode(".jpg", cv2.resize(portrait, (1701, 1699)))[1]
    points = 6 * posed(roll=20) - (1100, 900)
    whole, matrix = align(cv2.imdecode(encoded, cv2.IMREAD_COLOR), points, return_matrices=True)
    reduced, same = align(encoded.tobytes(), points, return_matrices=True)
    assert np.array_equal(matrix, same)
    assert 0 < cv2.absdiff(whole, reduced).mean() < cv2.absdiff(whole, np.roll(whole, 1, axis=1)).mean() / 3


def test_no_faces(portrait):
    assert align(portrait, Faces.empty(68)).shape == (0, 112, 112, 3)


@pytest.mark.parametrize(
    "points, options, message",
    [
        (np.ones((68, 2)), {}, "distinct, finite"),
        (np.full((5, 2), np.nan), {}, "distinct, finite"),
        (ARCFACE, {"size": 0}, "size is 0"),
        (ARCFACE, {"size": 112.5}, "whole number"),
        (ARCFACE, {"template": ARCFACE[:3]}, r"expected \(5, 2\)"),
    ],
)
def test_bad_input(portrait, points, options, message):
    with pytest.raises(InputError, match=message):
        align(portrait, points, **options)
