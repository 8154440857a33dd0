import math

import numpy as np
import pytest

from sanlite import geometry

SQUARE = {"rule": "square", "scale": 1.25}


def crop_by_definition(frame, affine, width, height, n):
    padded = np.pad(frame.astype(float), ((1, 2), (1, 2), (0, 0)))
    grid = (np.stack(np.meshgrid(np.arange(width * n), np.arange(height * n)), -1) + 0.5) / n - 0.5
    at = np.clip(grid @ affine[:, :2].T + affine[:, 2], -1, frame.shape[1::-1]) + 1
    x, y = np.moveaxis(at.astype(int), -1, 0)
    fx, fy = np.moveaxis(at % 1, -1, 0)[..., None]
    top = padded[y, x] * (1 - fx) + padded[y, x + 1] * fx
    bottom = padded[y + 1, x] * (1 - fx) + padded[y + 1, x + 1] * fx
    return (top * (1 - fy) + bottom * fy).reshape(height, n, width, n, 3).mean(axis=(1, 3))


@pytest.mark.parametrize(("step", "n"), [(0.4, 1), (2, 1), (2.1, 2), (5, 3), (7, 4), (12, 4)])
@pytest.mark.parametrize("roll", [0, 0.6])
def test_a_crop_is_the_mean_of_its_taps(portrait, step, n, roll):
    affine = geometry.CropRule(48, 1, True).affines([(100, 120, 48 * step, 1, roll)])[0]
    error = abs(geometry.crop(portrait, affine, 48, 40) - crop_by_definition(portrait, affine, 48, 40, n))
    assert error.mean() < 0.5 and error.max() < 6  # OpenCV 4 rounds positions to 1/32 pixel


@pytest.mark.parametrize("side", [512, 320, 256, 200, 100, 70, 30])
def test_shrinking_gives_the_crop_of_the_whole_frame(portrait, side):
    step = 512 / side
    affine = np.float32([[step, 0, step / 2 - 0.5], [0, step, step / 2 - 0.5]])
    padded = np.zeros((side + 3, side + 5, 3), np.uint8)
    geometry.shrink(portrait, side, side, padded[:side, :side])
    error = abs(padded[:side, :side].astype(int) - geometry.crop(portrait, affine, side, side))
    assert error.mean() < 0.5 and error.max() < 6
    assert not padded[side:].any() and not padded[:, side:].any()


@pytest.mark.parametrize(
    ("rule", "roll", "corners"),
    [
        (SQUARE, 0, [[70, 190], [170, 290]]),
        (SQUARE, math.pi / 2, [[170, 190], [70, 290]]),
        ({"rule": "stretch", "margin": 0.2}, 0, [[92, 184], [148, 296]]),
    ],
)
def test_a_crops_outer_corners_follow_the_rule(rule, roll, corners):
    affines = geometry.box_affines([[100, 200, 140, 280]], rule, 64, roll)
    assert affines.dtype == np.float32
    outer = geometry.apply(affines, np.float32([[[-0.5, -0.5], [63.5, 63.5]]]))
    np.testing.assert_allclose(outer[0], corners, atol=1e-3)


def test_no_boxes_give_no_affines():
    assert geometry.box_affines(np.empty((0, 4)), SQUARE, 64).shape == (0, 2, 3)


def test_boxes_and_their_overlap():
    boxes = geometry.tight_boxes(np.array([[[0, 2], [2, 0]], [[3, 2], [1, 0]], [[5, 5], [5, 5]]]))
    assert boxes.tolist() == [[0, 0, 2, 2], [1, 0, 3, 2], [5, 5, 5, 5]]
    np.testing.assert_allclose(geometry.iou(boxes[::2], boxes), [[1, 1 / 3, 0], [0, 0, 0]])


def test_non_max_suppression_keeps_the_better_of_two_that_overlap():
    boxes = [(9, 0, 19, 10), (1, 1, 11, 11), (0, 0, 10, 10)]
    assert geometry.non_max_suppression(["a", "b", "c"], boxes, 0.35) == ["a", "b"]
    assert geometry.non_max_suppression(["a", "b", "c"], boxes, 0.7) == ["a", "b", "c"]
