"""Views and merging, with a stand-in finder that reports white squares exactly."""

import math

import cv2
import numpy as np
import pytest

from sanlite.backends.host import HostBackend
from sanlite.model.bundle import open_bundle
from sanlite.model.description import FinderModel
from sanlite.pipeline.constants import CONSTANTS
from sanlite.pipeline.pipeline import Pipeline
from sanlite.pipeline.views import plan_views
from tests.backends.test_peaks import fire, quiet_maps

TINY = open_bundle("san-tiny")
FINDER = FinderModel(candidate_threshold=0.1, threshold=0.8, landmark_shift=0.25, landmark_scale=0.5)


class StandInSquareFinder(HostBackend):
    name = "stand-in"
    run_landmarks = close = None

    def __init__(self):
        super().__init__(TINY)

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
    return Pipeline(
        StandInSquareFinder(), TINY.landmarks, FINDER, min_face=min_face, any_rotation=any_rotation
    ).find(frame)


def test_the_default_is_one_view_of_320_pixels():
    (view,), _ = plan_views(480, 640, None, False)
    assert view[1:5] == (320, 240, 320, 256)
    assert view.affine.tolist() == [[2, 0, 0.5], [0, 2, 0.5]]


@pytest.mark.parametrize(
    ("shape", "sizes"),
    [
        ((300, 400), [(320, 240)]),
        ((600, 800), [(400, 300)]),
        ((1080, 1920), [(640, 360)]),
        ((3000, 4000), [(640, 480), (128, 96)]),
    ],
)
def test_the_default_is_half_the_size_within_limits(shape, sizes):
    assert [view[1:3] for view in plan_views(*shape, None, False)[0]] == sizes


def test_a_small_face_in_1080p_and_one_that_fills_a_photo_are_found(tiny, portrait):
    frame = np.full((1080, 1920, 3), 110, np.uint8)
    frame[500:860, 900:1260] = cv2.resize(portrait, (360, 360), interpolation=cv2.INTER_AREA)
    assert (
        len(tiny.predict(frame))
        == len(tiny.predict(cv2.resize(portrait[65:185, 165:285], (1400, 1400))))
        == 1
    )


class StandInGlancingFinder(StandInSquareFinder):
    """Like the real one, it gives a faint peak for a face that is too small to find."""

    sparse, pixels = True, 0

    def run_finder(self, frames):
        self.pixels += frames[0, ..., 0].size
        maps = super().run_finder(frames)
        _, _, stats, centres = cv2.connectedComponentsWithStats((frames[0, ..., 0] > 127).astype(np.uint8))
        for (_, _, width, height, _), (x, y) in zip(stats[1:], centres[1:], strict=True):
            if 6 <= min(width, height) < 14:
                fire(maps[0], int(x + 0.5) // 8, int(y + 0.5) // 8, -2.8, x, y, width, height)
        return maps


@pytest.mark.parametrize(("count", "most_work"), [(0, 0.27), (1, 0.33), (5, 0.55), (150, 1.27)])
@pytest.mark.parametrize("part", [None, (120, 60, 2040, 1500)])
def test_windows_find_what_the_whole_view_would_for_less_work(count, most_work, part):
    random, (left, top, _, _) = np.random.default_rng(count), part or (0, 0, 0, 0)
    for _ in range(8):
        frame, finder = np.zeros((top + 1440, left + 1920, 3), np.uint8), StandInGlancingFinder()
        places = random.permutation(np.mgrid[:1873:144, :1393:116].reshape(2, -1).T)[:count] // 6 * 6
        boxes = sorted((x, y, x + 48, y + 48) for x, y in np.add(places, (left, top)).tolist())
        for x0, y0, x1, y1 in boxes:
            frame[y0:y1, x0:x1] = 255
        found = Pipeline(finder, TINY.landmarks, FINDER).find(frame, part=part)
        np.testing.assert_allclose(sorted(one.box for one in found), np.array(boxes) - 0.5, atol=0.01)
        assert finder.pixels <= most_work * 640 * 480


def test_a_glance_settles_a_large_face():
    frame, finder = np.zeros((1080, 1920, 3), np.uint8), StandInGlancingFinder()
    frame[300:600, 900:1200] = 255
    (found,) = Pipeline(finder, TINY.landmarks, FINDER).find(frame)
    np.testing.assert_allclose(found.box, (899.5, 299.5, 1199.5, 599.5), atol=0.01)
    assert finder.pixels == 320 * 192


def test_each_quarter_turn_maps_back_to_the_frame():
    found = found_in((480, 640), [(100, 200, 164, 264)], any_rotation=True)
    np.testing.assert_allclose([one.box for one in found], [(99.5, 199.5, 163.5, 263.5)] * 4, atol=0.01)
    # The landmarks lie below the box's centre, for a face that is upright in that view.
    down = 16 + 64 * CONSTANTS.guess_drop
    centres = [(131.5, 231.5 + down), (131.5 - down, 231.5), (131.5, 231.5 - down), (131.5 + down, 231.5)]
    expected = [
        (x, y, 32 * CONSTANTS.guess_zoom, 32 * CONSTANTS.guess_zoom, turn * math.pi / 2)
        for turn, (x, y) in enumerate(centres)
    ]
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
    views, _ = plan_views(*shape, 16, False)
    assert max(max(view[3:5]) for view in views) <= CONSTANTS.tile
    assert 1 <= sum(view.padded_width * view.padded_height for view in views) / math.prod(shape) < 1.5


@pytest.mark.parametrize(("min_confidence", "count"), [(None, 1), (0.9, 1), (0.2, 2), (0, 3)])
def test_a_low_min_confidence_lets_fainter_candidates_through(min_confidence, count):
    maps, finder = quiet_maps(40, 40), StandInSquareFinder()
    for column, probability in ((5, 0.5), (15, 0.25), (25, 0.15), (35, 0.05)):
        fire(maps, column, 5, math.log(probability / (1 - probability)), 8 * column, 40, 32, 32)
    finder.run_finder = lambda frames: maps[None]
    pipeline = Pipeline(
        finder, TINY.landmarks, FINDER._replace(candidate_threshold=0.4), min_confidence=min_confidence
    )
    assert len(pipeline.find(np.zeros((320, 320, 3), np.uint8))) == count


def test_without_a_face_head_only_what_the_finder_accepts_is_a_candidate():
    maps, finder = quiet_maps(40, 40), StandInSquareFinder()
    for column, logit in ((5, 1), (15, 2)):
        fire(maps, column, 5, logit, 8 * column, 40, 32, 32)
    finder.run_finder = lambda frames: maps[None]
    pipeline = Pipeline(finder, TINY.landmarks._replace(rejection=None), FINDER)
    assert [one.logit for one in pipeline.find(np.zeros((320, 320, 3), np.uint8))] == [2]
