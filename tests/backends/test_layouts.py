"""On the CPU, a frame in any layout gives the crops and the points of the picture that it converts to."""

import cv2
import numpy as np
import pytest

from sanlite import Detector, geometry
from sanlite.backends import native
from sanlite.backends.base import read_once
from sanlite.evaluation.metrics import nme
from sanlite.image import load_image
from sanlite.image.frame import rearranged
from sanlite.image.sampling import crop_frame
from sanlite.pipeline.views import plan_views
from tests.backends.cuda.kernel_checks import varied_affines
from tests.image.layouts import LAYOUTS, in_layout


@pytest.fixture(scope="module", params=["native", "onnxruntime"])
def detector(request):
    if request.param == "native" and native._NOT_BUILT:
        pytest.skip(native._NOT_BUILT)
    return Detector("san-tiny", request.param, "cpu", threads=1)


@pytest.fixture(scope="module")
def crop(detector):
    return getattr(detector.backend, "_crop", crop_frame)


@pytest.fixture(scope="module")
def smooth(portrait):
    return cv2.GaussianBlur(portrait[:500], (0, 0), 1.5)


def assert_near(pixels, expected, yuv=False):
    """YUV's colour is interpolated, where OpenCV repeats it, and its black fades in otherwise at the edge."""
    difference = np.abs(pixels.astype(int) - expected)
    assert difference.mean() < (0.8 if yuv else 0.35) and difference.max() <= (20 if yuv else 5)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_crops(crop, smooth, layout):
    array, channels, bgr = in_layout(smooth, layout)
    frame = load_image(array, channels)
    for affine in varied_affines(40):
        assert_near(crop(frame, affine, 39, 40), geometry.crop(bgr, affine, 39, 40), len(channels) == 4)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_views_at_each_turn_and_number_of_taps(crop, smooth, layout):
    array, channels, bgr = in_layout(smooth, layout)
    frame = load_image(array, channels)
    for min_face in (32, 50, 90, 200):
        for view in plan_views(*bgr.shape[:2], min_face, True)[0]:
            assert_near(crop(frame, *view[:3]), geometry.crop(bgr, *view[:3]), len(channels) == 4)


@pytest.mark.parametrize("layout", ["nv12", "i420", "yuyv"])
def test_planes_that_are_turned_or_mirrored(crop, smooth, layout):
    array, channels, bgr = in_layout(smooth, layout)
    for turn in (np.rot90, np.fliplr, lambda plane: np.rot90(plane, 3)):
        frame, upright = rearranged(load_image(array, channels), turn), turn(bgr).copy()
        for view in (plan_views(*upright.shape[:2], None, False)[0][0], (varied_affines(40)[3], 40, 40)):
            assert_near(crop(frame, *view[:3]), geometry.crop(upright, *view[:3]), yuv=True)


@pytest.mark.parametrize("layout", ["rgb", "bgra", "gray", "nv12", "i420", "yuyv"])
def test_points(detector, portrait, layout):
    array, channels, bgr = in_layout(portrait, layout)
    assert nme(detector.predict(array, channels=channels).points, detector.predict(bgr).points).item() < 0.6


@pytest.mark.parametrize("layout", ["bgr", "rgba", "nv12", "yuyv"])
def test_a_thumbnail_is_one_sample_a_pixel(detector, smooth, layout):
    array, channels, bgr = in_layout(smooth, layout)
    affine = np.array([[40, 0, -35], [0, 30, 7]], np.float32)
    expected = np.pad(bgr[7::30, 5::40][:12], ((0, 0), (1, 2), (0, 0)))
    assert_near(detector.backend.thumbnail(load_image(array, channels), affine, 16, 12), expected, yuv=True)


@pytest.mark.parametrize("shape", [(3, 2), (3, 600), (600, 2)])
def test_the_smallest_camera_buffers(detector, shape):
    assert len(detector.predict(np.full(shape, 99, np.uint8), channels="nv12")) == 0


def test_a_large_frame_is_read_once(crop, smooth):
    frame, read = cv2.resize(smooth, (1500, 1400)), []
    views, _ = plan_views(1400, 1500, None, True)
    first, others = read_once(frame, views, lambda *arguments: read.append(1) or crop(*arguments))
    assert len(read) == 1 and len(others) == len(views) == 8
    for view, other in zip(views, others, strict=True):
        assert np.abs(crop(first, *other[:3]).astype(int) - geometry.crop(frame, *view[:3])).mean() < 1


def test_tiles_are_read_from_the_frame():
    assert all(view.from_first is None for view in plan_views(1400, 1500, 16, False)[0])
