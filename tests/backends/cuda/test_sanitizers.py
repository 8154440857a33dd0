"""The unchanged .cu files with all their threads on the CPU, under the address and thread sanitizers."""

import shutil

import numpy as np
import pytest

from sanlite.backends.cuda import staging
from sanlite.backends.cuda.kernels import Kernels
from sanlite.backends.cuda.programs import LandmarkProgram
from sanlite.errors import BackendError
from sanlite.image import load_image
from tests.backends.cuda import kernel_checks as checks
from tests.backends.cuda import standin
from tests.image.layouts import in_layout

pytestmark = pytest.mark.slow

ADDRESS, THREAD = "address,undefined", "thread"


@pytest.fixture(params=[ADDRESS, THREAD])
def on(request, monkeypatch):
    monkeypatch.setattr(staging, "FIRST_BYTES", 1)  # so the upload buffer ends where its pixels do
    with standin.SanitizedDevice(request.param) as device, device.current():
        yield device, Kernels(device, None)


def test_decode(on):
    checks.check_decode(*on, checks.blobs(5, 2, 2, 16, 16), 16)
    checks.check_decode(*on, checks.noise(6, 1, 3, 5, 9).astype(np.float16), 3, channels_last=True)
    large = np.concatenate([checks.noise(7, 1, 1, 66, 70), np.ones((1, 1, 66, 70), np.float32)])
    checks.check_decode(*on, large, 2)  # too large for shared memory; in the flat one every cell is sampled
    assert np.isnan(checks.run_decode(*on, np.full((1, 2, 4, 4), np.nan, np.float32), 2)["value"]).all()


def test_crop(on, portrait):
    affines = checks.varied_affines(18)
    frames = [standin.device_frame(on[0], portrait)] * len(affines) + [portrait]
    affines = np.concatenate([affines, affines[2:3]])
    checks.check_crops(checks.run_crop(*on, frames, affines, 18, 18), portrait, affines)


@pytest.mark.parametrize("layout", ["nv12", "i420", "yuyv"])
def test_crop_of_a_camera_buffer(on, portrait, layout):
    array, channels, bgr = in_layout(portrait[100:120, 200:230].copy(), layout)
    frames = [standin.resident(on[0], array, channels), load_image(array, channels)]
    affines = np.array([checks.turned(15, 10, 2.5, 0.3, 18), checks.turned(30, 20, 1, 0, 18)])
    checks.check_crops(checks.run_crop(*on, frames, affines, 18, 18), bgr, affines)


def test_place(on):
    device, kernels = on
    device.graphs = False
    table = staging.Staging(device, 1)
    image = np.zeros((32, 32, 3), np.uint8)
    image[10:12, 20:22] = 255
    affines = np.array([[[1, 0, 0], [0, 1, 0]]], np.float32)
    network = standin.StandInNetwork(device, standin.spot_heatmaps)
    program = LandmarkProgram(network, kernels, table.table, 1, standin.SPOTS.landmarks)
    table.load([image], affines, 32, 32)
    np.testing.assert_allclose(program.run(affines).points, [[[20.5, 10.5]] * 3], atol=0.1)


@pytest.mark.parametrize(
    ("sanitizer", "right", "wrong", "report"),
    [
        (THREAD, "map.cache = cache;\n    __syncthreads();", "map.cache = cache;", "data race"),
        (ADDRESS, "i < nodes; i += threads", "i <= nodes; i += threads", "heap-buffer-overflow"),
    ],
)
def test_the_sanitizers_catch_a_planted_fault(tmp_path, sanitizer, right, wrong, report):
    shutil.copy(standin.KERNELS / "crop.cu", tmp_path)
    (tmp_path / "decode.cu").write_text((standin.KERNELS / "decode.cu").read_text().replace(right, wrong))
    device = standin.SanitizedDevice(sanitizer, tmp_path)
    with device, device.current(), pytest.raises(BackendError, match=report):
        checks.run_decode(device, Kernels(device, None), checks.blobs(5, 1, 1, 16, 16), 4)
