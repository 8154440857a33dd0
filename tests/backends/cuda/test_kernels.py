"""The unchanged .cu files against PyTorch and geometry.crop: on the CPU, and on a GPU where there is one."""

import numpy as np
import pytest
import torch

from sanlite import geometry
from sanlite.backends.cuda.device import DeviceArray
from sanlite.backends.cuda.driver import open_device
from sanlite.backends.cuda.kernels import Kernels
from sanlite.errors import BackendError
from sanlite.image import DeviceFrame, load_image
from sanlite.model.bundle import open_bundle
from sanlite.nets.load import load_net
from tests.backends.cuda import kernel_checks as checks
from tests.backends.cuda.standin import StandInDevice, device_frame, resident
from tests.image.layouts import in_layout

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module", params=["stand-in", pytest.param("gpu", marks=pytest.mark.gpu)])
def opened(request):
    with open_device(0) if request.param == "gpu" else StandInDevice() as device:
        with device.current():
            kernels = Kernels(device, None)
        yield device, kernels


@pytest.fixture
def on(opened):
    with opened[0].current():
        yield opened


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize(
    ("height", "width", "factor"),
    [(16, 16, 16), (16, 16, 8), (7, 13, 3), (5, 4, 1), (1, 9, 4), (9, 1, 5), (4, 4, 32), (70, 66, 2)],
)
def test_decode_finds_the_reference_peak(on, dtype, height, width, factor):
    maps = np.concatenate(
        [checks.blobs(1, 2, 17, height, width), checks.noise(2, 2, 17, height, width) * 30 - 90]
    )
    same = checks.check_decode(*on, maps.astype(dtype), factor, channels_last=dtype == np.float16)
    assert same >= 0.95 or 1 in (height, width)  # along a side of one node, every pixel ties


def test_decode_on_a_real_face(on, portrait):
    bundle = open_bundle("san-tiny")
    size = bundle.meta["input_size"]
    affines = [checks.turned(224, 125, step, roll, size) for step, roll in ((1, 0), (1.2, 0.4), (0.6, -0.2))]
    crops = np.array([geometry.crop(portrait, affine, size, size) for affine in affines])
    heatmaps = load_net(bundle)(torch.from_numpy(crops))[0].numpy()
    assert checks.check_decode(*on, heatmaps, bundle.meta["decode"]["factor"]) >= 0.99


def test_a_low_plateau_that_overshoots_beats_the_highest_node(on):
    maps = np.zeros((1, 1, 16, 16), np.float32)
    maps[..., 2, 2], maps[..., 10:12, 10:12] = 1, 0.8
    peak = checks.run_decode(*on, maps, 8)[0, 0]
    assert peak["x"] in (87, 88) and peak["y"] in (87, 88) and peak["value"] > 1


def test_ties_go_to_the_first_pixel(on):
    maps = np.zeros((1, 4, 16, 16), np.float32)
    maps[0, 1], maps[0, 2, ::2] = -3.3, -0.0
    maps[0, 3, 3, 11] = maps[0, 3, 3, 4] = maps[0, 3, 10, 2] = 1
    peaks = checks.run_decode(*on, maps, 5)[0]
    assert peaks[["x", "y"]].tolist() == [(0, 0), (0, 0), (0, 0), (22, 17)]
    assert peaks["value"].tolist() == [0, np.float32(-3.3), 0, 1]


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_a_map_that_is_not_finite_gives_a_nan_peak_and_spares_the_others(on, dtype):
    maps = checks.blobs(3, 1, 4, 16, 16).astype(dtype)
    clean = checks.run_decode(*on, maps, 8)[0]
    maps[0, :3, 15, 9] = np.nan, np.inf, -np.inf
    peaks = checks.run_decode(*on, maps, 8)[0]
    assert peaks[["x", "y"]].tolist()[:3] == [(0, 0)] * 3 and np.isnan(peaks["value"][:3]).all()
    assert peaks[3] == clean[3]


def test_every_finite_fp16_value_is_read_exactly(on):
    values = np.arange(2**16, dtype=np.uint16).view(np.float16)
    values = values[np.isfinite(values)]
    peaks = checks.run_decode(*on, values.reshape(1, -1, 1, 1), 1)
    np.testing.assert_array_equal(peaks["value"][0], values.astype(np.float32))


@pytest.mark.parametrize(
    ("dtype", "factor", "cause"), [("float64", 8, "float64"), ("float32", 4096, "limit")]
)
def test_decode_refuses_what_it_cannot_index(on, dtype, factor, cause):
    with pytest.raises(BackendError, match=cause):
        on[1].decode(DeviceArray(0, (1, 1, 16, 16), np.dtype(dtype)), factor, 0)


@pytest.mark.parametrize("shared", [True, False])
def test_crops_match_the_cpu(on, portrait, shared):
    affines = checks.varied_affines(128)
    frames = [portrait if shared else portrait[:] for _ in affines]
    crops = checks.run_crop(*on, frames, affines, 128, 128)
    checks.check_crops(crops, portrait, affines)
    assert crops[:-1].any(axis=(1, 2, 3)).all() and not crops[-1].any()


def test_uploading_regions_changes_no_pixel(on):
    random = np.random.default_rng(4)
    image = random.integers(0, 256, (300, 400, 3), np.uint8)
    places = random.uniform([-40, -40, 0.2, -3.2], [440, 340, 9, 3.2], (60, 4))
    affines = np.array([checks.turned(*place, 20) for place in places])
    whole = checks.run_crop(*on, [device_frame(on[0], image)] * 60, affines, 20, 20)
    np.testing.assert_array_equal(checks.run_crop(*on, [image[:] for _ in affines], affines, 20, 20), whole)


def test_device_frames_in_any_layout(on, portrait):
    affines = checks.varied_affines(32)
    planes = device_frame(on[0], portrait.transpose(2, 0, 1))
    flipped = device_frame(on[0], portrait[::-1])
    for frame in (
        device_frame(on[0], portrait[..., ::-1], "rgb"),
        DeviceFrame(planes.ptr, portrait.shape, (512, 1, 512 * 512), "bgr", None, None),
        DeviceFrame(flipped.ptr + 511 * 1536, portrait.shape, (-1536, 3, 1), "bgr", None, None),
    ):
        checks.check_crops(checks.run_crop(*on, [frame] * len(affines), affines, 32, 32), portrait, affines)


@pytest.mark.parametrize("layout", ["bgra", "rgba", "gray", "nv12", "padded nv12", "i420", "yuyv"])
def test_camera_buffers_on_the_host_and_on_the_device(on, portrait, layout):
    array, channels, bgr = in_layout(portrait, layout)
    affines = checks.varied_affines(24)
    for frame in (load_image(array, channels), resident(on[0], array, channels)):
        crops = checks.run_crop(*on, [frame] * len(affines), affines, 24, 24)
        checks.check_crops(crops, bgr, affines)
        for affine, crop in zip(affines, crops, strict=True):  # alone, each uploads its own region
            np.testing.assert_array_equal(checks.run_crop(*on, [frame], affine[None], 24, 24)[0], crop)


def test_a_finder_view_is_padded_with_zeros(on, portrait):
    affines = np.array([[[2.5, 0, 0.75], [0, 2.5, 0.75]]], np.float32)
    crops = checks.run_crop(*on, [portrait], affines, 150, 70, padded=(96, 160))
    checks.check_crops(crops[:, :70, :150], portrait, affines)
    assert not crops[:, 70:].any() and not crops[:, :, 150:].any()


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e30])
def test_a_wild_affine_reads_nothing(on, portrait, value):
    affines = np.full((2, 2, 3), value, np.float32)
    assert not checks.run_crop(*on, [portrait, device_frame(on[0], portrait)], affines, 8, 8).any()
