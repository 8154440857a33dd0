"""The pipeline's own logic, on a stand-in device and stand-in networks."""

import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from sanlite.backends.base import View
from sanlite.backends.cuda import pipeline, staging
from sanlite.backends.cuda.pipeline import CudaBackend
from sanlite.errors import BackendError
from sanlite.image import DeviceFrame
from sanlite.model.bundle import Bundle
from tests.backends.cuda.kernel_checks import turned
from tests.backends.cuda.standin import (
    SPOTS,
    StandInDevice,
    StandInNetwork,
    device_frame,
    spot_heatmaps,
    subsampled_maps,
)

OFFSETS = np.array([[-7, -5], [6, -4], [1, 8]])


@pytest.fixture
def opened(monkeypatch):
    def open_(function=spot_heatmaps, graphs=True, max_batch=256, bundle=SPOTS):
        open_.device = device = StandInDevice(graphs=graphs)
        open_.networks = StandInNetwork(device, function), StandInNetwork(device, subsampled_maps)
        open_.networks[0].max_batch = max_batch
        monkeypatch.setattr(pipeline, "open_device", lambda index: device)
        return CudaBackend(bundle, 0, "fp32", None, lambda _: open_.networks)

    return open_


def scene(count, seed=0):
    """A frame with a blue, a green and a red spot for each face, turned crops of them, and where they are."""
    random = np.random.default_rng(seed)
    centres = np.array([(40 + 64 * (i % 10), 40 + 64 * (i // 10)) for i in range(count)])
    spots = centres[:, None] + OFFSETS + random.integers(-2, 3, (count, 3, 2))
    frame = np.zeros((480, 700, 3), np.uint8)
    bump = np.outer(*[np.exp(-(np.arange(-9, 10) ** 2) / 18)] * 2) * 200
    for face in spots:
        for channel, (x, y) in enumerate(face):
            frame[y - 9 : y + 10, x - 9 : x + 10, channel] = bump
    affines = [turned(*centre, random.uniform(1, 1.4), random.uniform(-3, 3), 32) for centre in centres]
    return frame, np.array(affines), spots


def check(backend, count, seed=0):
    frame, affines, spots = scene(count, seed)
    located = backend.locate([frame] * count, affines)
    np.testing.assert_allclose(located.points, spots, atol=0.5)
    assert ((located.scores > 0.65) & (located.scores < 0.8)).all() and located.face_logit.shape == (count,)
    return located


def view(height, width):
    return View(np.eye(2, 3, dtype=np.float32), width, height, -(-width // 32) * 32, -(-height // 32) * 32)


@pytest.mark.parametrize("graphs", [True, False])
def test_any_face_count_runs_in_a_few_batch_sizes(opened, graphs):
    backend = opened(graphs=graphs)
    for count in (1, 2, 5, 9, 70, 3):
        check(backend, count, seed=count)
    assert [shape[0] for shape in opened.networks[0].bound] == [1, 4, 16, 64]
    assert opened.device.log.count("capture") == (4 if graphs else 0)


def test_a_network_limits_the_batch(opened):
    check(opened(max_batch=6), 20)
    assert [shape[0] for shape in opened.networks[0].bound] == [6, 4]


def test_after_warmup_nothing_is_captured_or_allocated(opened):
    backend = opened(max_batch=16)
    backend.warmup()
    captures, memory = opened.device.log.count("capture"), set(opened.device.memory)
    frame = check(backend, 23) and scene(1)[0]
    for size in ((240, 320), (320, 180), (320, 320), (1, 320)):
        backend.find(frame, view(*size))
    assert (opened.device.log.count("capture"), set(opened.device.memory)) == (captures, memory)


def test_results_belong_to_the_caller_and_can_be_chosen(opened):
    backend = opened()
    first = check(backend, 1)
    kept = first.points.copy()
    check(backend, 1, seed=9)
    np.testing.assert_array_equal(first.points, kept)
    frame, affines, _ = scene(1)
    chosen = backend.locate([frame], affines, [2, 0])
    np.testing.assert_array_equal(chosen.points, kept[:, [2, 0]])
    np.testing.assert_array_equal(chosen.scores, first.scores[:, [2, 0]])


def test_sigmoid_scores_and_face_logits(opened):
    clipped = check(opened(), 2)
    meta = {**SPOTS.meta, "decode": {"factor": 16, "score": "sigmoid", "temperature": 4.0}}
    frame, affines, _ = scene(2)
    located = opened(bundle=Bundle(SPOTS.folder, meta)).locate([frame] * 2, affines)
    np.testing.assert_allclose(located.scores, 1 / (1 + np.exp(-clipped.scores / 4)), rtol=1e-6)
    expected = 2 * np.pi * 9 * 200 / 255 / 32**2 / np.linalg.det(affines[:, :, :2])  # a spot's mass
    np.testing.assert_allclose(located.face_logit, expected, rtol=0.1)


def test_a_nan_heatmap_scores_zero(opened):
    def broken(crops):
        outputs = spot_heatmaps(crops)
        outputs["heatmaps"][:, 1] = np.nan
        return outputs

    frame, affines, _ = scene(1)
    located = opened(broken).locate([frame], affines)
    assert np.isfinite(located.points).all() and (located.scores[0] > 0).tolist() == [True, False, True]


def test_a_network_that_decodes_by_itself(opened):
    def centres(crops):
        shapes = {"points": (3, 2), "scores": (3,), "face_logit": ()}
        return {name: np.full((len(crops), *shape), 15.5, np.float32) for name, shape in shapes.items()}

    frame, affines, _ = scene(2)
    points = opened(centres).locate([frame] * 2, affines).points
    np.testing.assert_allclose(points, [[[40, 40]] * 3, [[104, 40]] * 3], atol=1e-3)


@pytest.mark.parametrize("name", ["heatmaps", "face_logit"])
def test_a_network_of_the_wrong_shape_is_refused_and_leaks_nothing(opened, name):
    backend = opened(lambda crops: {**spot_heatmaps(crops), name: np.zeros((1, 5, 4, 4), np.float32)})
    before = set(opened.device.memory)
    with pytest.raises(BackendError, match=name):
        check(backend, 1)
    assert set(opened.device.memory) == before and opened.device.depth == 0


def test_only_the_faces_are_uploaded_and_device_frames_not_at_all(opened):
    backend = opened()
    frame, affines, spots = scene(70)
    backend.locate([frame] * 2, affines[[0, 69]])
    assert 0 < opened.device.uploaded < frame.nbytes / 25
    with opened.device.current():
        resident = device_frame(opened.device, frame)
    streamed = DeviceFrame(resident.ptr, resident.shape, resident.strides, "bgr", 42, None)
    opened.device.uploaded = 0
    np.testing.assert_allclose(backend.locate([resident, streamed], affines[:2]).points, spots[:2], atol=0.5)
    assert opened.device.uploaded == 0 and {("wait_for_stream", 1), ("wait_for_stream", 42)} <= set(
        opened.device.log
    )


def test_a_thumbnail_of_a_frame_on_either_side(opened):
    backend, frame = opened(), scene(30)[0]
    with opened.device.current():
        resident = device_frame(opened.device, frame)
    affine = np.array([[2, 0, 20], [0, 2, 24]], np.float32)
    for one in (frame, resident):
        np.testing.assert_array_equal(backend.thumbnail(one, affine, 64, 20), frame[24:64:2, 20:148:2])


def test_padding_slots_forget_earlier_frames(opened):
    seen = []
    backend = opened(lambda crops: seen.append(crops.any(axis=(1, 2, 3)).tolist()) or spot_heatmaps(crops))
    check(backend, 4)
    check(backend, 2)
    assert seen[-1] == [True, True, False, False]


def test_large_uploads_are_split_and_the_buffers_stay_bounded(opened, monkeypatch):
    monkeypatch.setattr(staging, "FIRST_BYTES", 100)
    monkeypatch.setattr(staging, "MOST_BYTES", 30_000)
    backend = opened(max_batch=64)
    check(backend, 40)
    assert max(array.size for array in opened.device.memory.values()) <= 30_000
    assert backend.find(scene(1)[0], view(200, 200)).any()  # one region alone may pass the bound


def test_find_keeps_the_default_views_and_the_latest_others(opened):
    backend, frame = opened(), scene(30)[0]
    maps = backend.find(frame, view(100, 320))
    np.testing.assert_array_equal(maps[:3, :13], frame[:100:8, :320:8].transpose(2, 0, 1))
    assert maps.shape == (5, 16, 40) and not maps[:, 13:].any()
    for width in range(352, 1000, 32):
        backend.find(frame, view(32, width))
        backend.find(frame, view(64, 64))
    finder = opened.networks[1]
    assert finder.open_steps == opened.device.live_graphs == 1 + pipeline.OTHER_VIEWS
    assert len(finder.bound) == len(set(finder.bound))


def test_threads_get_serial_results(opened):
    backend = opened()
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda seed: check(backend, 1 + seed % 5, seed), range(48)))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_after_a_fork_it_raises_even_if_the_lock_was_held(opened):
    backend = opened()

    def child():
        with pytest.raises(BackendError, match="fork"):
            check(backend, 1)
        backend.close()
        assert not opened.device.released  # the memory is the parent's

    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    with backend._lock:
        process.start()
    process.join(30)
    assert process.exitcode == 0
    check(backend, 1)


@pytest.mark.parametrize("how", ["close", "drop"])
def test_closing_or_dropping_frees_everything(opened, how):
    backend = opened()
    backend.find(check(backend, 5) and scene(1)[0], view(64, 64))
    if how == "close":
        backend.close()
        backend.close()
        with pytest.raises(BackendError, match="closed"):
            check(backend, 1)
    del backend
    device = opened.device
    assert device.released and not device.memory and device.live_graphs == device.depth == 0
    assert all(network.closed for network in opened.networks)


def test_a_constructor_that_fails_frees_everything(opened, monkeypatch):
    def no_memory(self, nbytes):
        raise BackendError("out of memory")

    monkeypatch.setattr(StandInDevice, "allocate", no_memory)
    with pytest.raises(BackendError, match="out of memory"):
        opened()
    assert opened.device.released and not opened.device.memory and opened.device.depth == 0
    assert all(network.closed for network in opened.networks)
