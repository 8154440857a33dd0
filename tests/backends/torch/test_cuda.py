"""backend="torch" on a GPU, against the CPU reference on the portrait under several transforms."""

import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest
import torch

from sanlite import Detector, geometry
from sanlite.backends.base import View
from sanlite.backends.torch.cuda import TorchNetwork, cudnn_settings
from sanlite.errors import BackendError
from sanlite.image import load_image
from tests.backends.cuda.kernel_checks import turned
from tests.conftest import has_gpu

BOX = [[178, 82, 272, 176]]


def switches():
    cudnn = torch.backends.cudnn
    return cudnn.benchmark, cudnn.allow_tf32, cudnn.conv.fp32_precision, torch.backends.cuda.matmul.allow_tf32


def test_tf32_is_off_inside_and_the_users_switches_come_back():
    before = switches()
    with pytest.raises(KeyError), cudnn_settings(benchmark=True):
        assert torch.backends.cudnn.conv.fp32_precision == "ieee" and torch.backends.cudnn.benchmark
        raise KeyError
    assert switches() == before


@pytest.mark.skipif(has_gpu(), reason="this machine has a GPU")
def test_without_a_gpu_it_raises_with_the_cause():
    with pytest.raises(BackendError, match=r"nvidia-smi|pip install"):
        Detector("san-tiny", "torch", "cuda")


def test_int8_is_refused_with_the_cure():
    with pytest.raises(BackendError, match="tensorrt"):
        Detector("san-tiny", "torch", "cuda", "int8")


@pytest.fixture(scope="module")
def gpu():
    with Detector("san-tiny", "torch", "cuda", "fp16") as detector:
        yield detector


@pytest.fixture(scope="module")
def faces(portrait):
    """Sixteen 128-pixel crops: shifted, scaled, rolled, and some mirrored, gray or dark."""
    places = np.random.default_rng(0).uniform([219, 123, 0.85, -0.5], [231, 135, 1.15, 0.5], (16, 4))
    crops = np.array([geometry.crop(portrait, turned(*place, 128), 128, 128) for place in places])
    crops[::2] = crops[::2, :, ::-1]
    crops[::3] = crops[::3, :, :, 1:2]
    crops[::5] //= 2
    return crops


def assert_near(actual, expected, mean=0.002):
    """The mean distance, as a share of the face's size."""
    assert actual.shape == expected.shape and len(actual)
    size = np.ptp(expected, axis=1).max(axis=1, keepdims=True)
    assert (np.linalg.norm(actual - expected, axis=2) / size).mean() < mean


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("model", ["san-tiny", "san"])
def test_parity_with_the_cpu(model, precision, faces, portrait, monkeypatch):
    before = switches()
    monkeypatch.setattr(
        "sanlite.backends.torch.cuda.cudnn_settings", lambda _: cudnn_settings(False)
    )  # quicker
    affines = np.array([np.eye(2, 3)] * 16, np.float32)
    view = View(np.array([[2, 0, 0.5], [0, 2, 0.5]], np.float32), 256, 200, 256, 224)
    with Detector(model, "torch", "cpu") as cpu, Detector(model, "torch", "cuda", precision) as detector:
        expected, actual = (one.backend.locate(list(faces), affines) for one in (cpu, detector))
        expected_maps, maps = (one.backend.find(portrait, view) for one in (cpu, detector))
    distance = np.linalg.norm(actual.points - expected.points, axis=2)
    print(
        f"{model} {precision}: {(distance < 1e-3).mean():.2%} the same point, {distance.mean():.4f} px apart"
    )
    exact = precision == "fp32"
    assert (distance < 1e-3).mean() >= (0.995 if exact else 0.85)
    eyes = np.linalg.norm(expected.points[:, 36] - expected.points[:, 45], axis=1)
    assert 100 * (distance.mean(axis=1) / eyes).mean() < (0.01 if exact else 0.1)
    np.testing.assert_allclose(actual.scores, expected.scores, atol=1e-4 if exact else 0.01)
    np.testing.assert_allclose(actual.face_logit, expected.face_logit, atol=1e-3 if exact else 0.1)
    np.testing.assert_allclose(maps, expected_maps, atol=0.1)  # the two resizes round differently
    assert switches() == before


@pytest.mark.gpu
def test_whole_predictions_match_the_cpu(gpu, portrait):
    turn = cv2.getRotationMatrix2D((225, 130), 25, 1)
    images = [portrait, cv2.warpAffine(portrait, turn, (512, 400)), cv2.resize(portrait, (2000, 2000))]
    images += [np.hstack([portrait, portrait[:, ::-1]])]
    with Detector("san-tiny", "torch", "cpu") as cpu:
        for actual, expected in zip(gpu.predict_batch(images), cpu.predict_batch(images), strict=True):
            assert_near(*(one.points[one.boxes[:, 0].argsort()] for one in (actual, expected)), mean=0.005)
    assert len(gpu.predict(np.zeros((480, 640, 3), np.uint8))) == 0


@pytest.mark.gpu
def test_after_warmup_nothing_is_captured(gpu, portrait, monkeypatch):
    gpu.warmup()
    monkeypatch.setattr(TorchNetwork, "capture", None)
    one = gpu.predict(portrait, BOX).points
    for count in (2, 7, 40, 300):
        assert_near(gpu.predict(portrait, BOX * count).points, one.repeat(count, 0))
    assert len(gpu.predict(portrait[:300])) == 1


@pytest.mark.gpu
def test_torch_frames_are_read_in_place_after_their_pending_work(gpu, portrait):
    expected = gpu.predict(portrait, BOX).points
    source = torch.from_numpy(portrait.copy()).cuda()
    np.testing.assert_array_equal(gpu.predict(source.flip(2), BOX, channels="rgb").points, expected)
    planes = source.permute(2, 0, 1).contiguous().permute(1, 2, 0)
    np.testing.assert_array_equal(gpu.predict(planes).points, gpu.predict(portrait).points)
    for stream in (torch.cuda.default_stream(), torch.cuda.Stream()):
        frame = torch.zeros_like(source)
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            torch.cuda._sleep(50_000_000)
            frame.copy_(source)
            np.testing.assert_array_equal(gpu.predict(frame, BOX).points, expected)
    assert load_image(source).ptr == source.data_ptr()


@pytest.mark.gpu
def test_cupy_frames_on_their_own_stream(gpu, portrait):
    cupy = pytest.importorskip("cupy")
    with cupy.cuda.Stream(non_blocking=True):
        actual = gpu.predict(cupy.asarray(portrait[::-1])[::-1], BOX)
    np.testing.assert_array_equal(actual.points, gpu.predict(portrait, BOX).points)


@pytest.mark.gpu
def test_threads_get_serial_results(gpu, faces):
    def predict(index):
        return gpu.predict(faces[index % 16], [[15, 15, 113, 113]]).points

    with ThreadPoolExecutor(8) as pool:
        np.testing.assert_array_equal(list(pool.map(predict, range(160))), list(map(predict, range(160))))


@pytest.mark.gpu
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_after_a_fork_it_raises(gpu, portrait):
    def child():
        with pytest.raises(BackendError, match="fork"):
            gpu.predict(portrait, BOX)

    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    process.join(10)
    assert process.exitcode == 0 and len(gpu.predict(portrait, BOX)) == 1


@pytest.mark.gpu
def test_closing_frees_the_memory_whatever_mode_torch_is_in(portrait):
    held = []
    for mode in (torch.no_grad, torch.inference_mode, torch.enable_grad, lambda: torch.autocast("cuda")):
        with mode(), Detector("san-tiny", "torch", "cuda") as detector:
            assert len(detector.predict(portrait)) == 1
            device = detector.backend._gpu
            assert device._owned
        assert not device._owned
        held.append((torch.cuda.memory_allocated(), torch.cuda.memory_reserved()))
    assert held[-1][0] <= held[0][0] and held[-1][1] <= held[0][1]
