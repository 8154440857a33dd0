"""Views and merging, with a stand-in finder that reports white squares exactly."""

import math

import cv2
import numpy as np
import pytest

from sanlite.backends.host import HostBackend
from sanlite.bundle import Bundle
from sanlite.pipeline import finding

META = {"candidate_threshold": 0.1, "landmark_box": {"shift": 0.25, "scale": 0.5}}


def fire(maps, column, row, logit, x, y, width, height):
    offsets = (x - 3.5) / 8 - column, (y - 3.5) / 8 - row
    maps[:, row, column] = logit, *offsets, math.log(width / 32), math.log(height / 32)


def quiet_maps(rows, columns):
    return np.full((5, rows, columns), -9, np.float32)


class StandInSquareFinder(HostBackend):
    run_landmarks = close = None

    def __init__(self):
        super().__init__(Bundle(None, {"input_size": 1}))

    def run_finder(self, frames):
        maps = quiet_maps(frames.shape[1] // 8, frames.shape[2] // 8)
        _, _, stats, centres = cv2.connectedComponentsWithStats((frames[0, ..., 0] > 127).astype(np.uint8))
        for (_, _, width, height, _), (x, y) in zip(stats[1:], centres[1:], strict=True):
            if min(width, height) >= 14:
                fire(maps, int(x + 0.5) // 8, int(y + 0.5) // 8, min(width / 16, 9), x, y, width, height)
        return maps[None]


def found_in(shape, boxes, min_face=None, any_rotation=False):
    frame = np.zeros((*shape, 3), np.uint8)
    for x0, y0, x1, y1 in boxes:
        frame[y0:y1, x0:x1] = 255
    return finding.Search(META, min_face, any_rotation, None).candidates(StandInSquareFinder(), frame)


def test_the_default_is_one_view_of_320_pixels():
    ((look,),) = finding.plan(480, 640, None, False)
    assert look.view[1:] == (320, 240, 320, 256)
    assert look.view.affine.tolist() == [[2, 0, 0.5], [0, 2, 0.5]]


def test_each_quarter_turn_maps_back_to_the_frame():
    found = found_in((480, 640), [(100, 200, 164, 264)], any_rotation=True)
    np.testing.assert_allclose([one.box for one in found], [(99.5, 199.5, 163.5, 263.5)] * 4, atol=0.01)
    # The landmarks lie below the box's centre, for a face that is upright in that view.
    centres = [(131.5, 247.5), (115.5, 231.5), (131.5, 215.5), (147.5, 231.5)]
    expected = [(x, y, 32, 32, turn * math.pi / 2) for turn, (x, y) in enumerate(centres)]
    np.testing.assert_allclose([one.placement for one in found], expected, atol=0.01)


def test_tiles_find_each_small_face_once_wherever_it_lies():
    boxes = [(x, y, x + 16, y + 16) for x, y in ((9 + 3 * i, 5 + 28 * (i % 39)) for i in range(690))]
    found = found_in((1100, 2100), boxes, min_face=16)
    np.testing.assert_allclose(sorted(one.box for one in found), np.array(boxes) - 0.5, atol=0.01)


@pytest.mark.parametrize("side", [150, 400, 1000])
def test_a_large_face_across_tiles_is_found_once(side):
    box = (700 - side // 2, 560 - side // 2, 700 + side // 2, 560 + side // 2)
    (found,) = found_in((1100, 2100), [box], min_face=16)
    np.testing.assert_allclose(found.box, box, atol=side / 20)


@pytest.mark.parametrize("shape", [(1080, 1920), (1025, 1025), (3400, 6100), (8000, 20_000)])
def test_views_are_bounded_and_work_follows_the_pixels(shape):
    (looks,) = finding.plan(*shape, 16, False)
    assert max(max(look.view[3:]) for look in looks) <= finding.TILE
    assert (
        1 <= sum(look.view.padded_width * look.view.padded_height for look in looks) / math.prod(shape) < 1.5
    )


@pytest.mark.parametrize(("min_confidence", "count"), [(None, 1), (0.9, 1), (0.2, 2), (0, 3)])
def test_a_low_min_confidence_lets_fainter_candidates_through(min_confidence, count):
    maps, finder = quiet_maps(40, 40), StandInSquareFinder()
    for column, probability in ((5, 0.5), (15, 0.25), (25, 0.15), (35, 0.05)):
        fire(maps, column, 5, math.log(probability / (1 - probability)), 8 * column, 40, 32, 32)
    finder.run_finder = lambda frames: maps[None]
    search = finding.Search({**META, "candidate_threshold": 0.4}, None, False, min_confidence)
    assert len(search.candidates(finder, np.zeros((320, 320, 3), np.uint8))) == count


def test_a_box_is_the_weighted_mean_of_the_cells_that_agree():
    maps = quiet_maps(8, 8)
    fire(maps, 3, 3, math.log(4), 28, 28, 32, 32)  # probability 0.8
    fire(maps, 4, 3, -math.log(4), 33, 28, 32, 32)  # 0.2
    fire(maps, 2, 3, 0, 4, 28, 32, 32)  # the next face's
    fire(maps, 0, 0, 1, 2, 2, 16, 20)
    expected = [(0, 0, 1, 2, 2, 16, 20), (3, 3, math.log(4), 29, 28, 32, 32)]
    np.testing.assert_allclose(finding.peaks(maps, -3), expected, atol=1e-4)


def test_distinct_keeps_the_better_of_two_that_overlap():
    boxes = [(0, 0, 10, 10), (1, 1, 11, 11), (9, 0, 19, 10)]
    assert finding.distinct(boxes, [0.5, 0.6, 0.9]) == [2, 1]
    assert finding.distinct(boxes, [0.0, 0.0, 0.0]) == [0, 2]
