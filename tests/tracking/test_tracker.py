"""The real networks, on scenes made from the portrait's head."""

import copy
import shutil
from contextlib import closing

import av
import cv2
import numpy as np
import pytest

from sanlite import Detector, InputError, Tracker, eye_openness, head_pose
from sanlite.backends.base import Located
from sanlite.image import DeviceFrame
from sanlite.model.bundle import open_bundle, write_meta
from sanlite.tracking.video import VideoReader

LEFT, MIDDLE, RIGHT = (110, 150), (280, 150), (450, 150)


@pytest.fixture(scope="module")
def detector():
    with Detector("san-tiny", device="cpu", threads=1) as opened:
        yield opened


@pytest.fixture(scope="module")
def scene(portrait):
    """scene((x, y), ...) has a face about 90 pixels wide at each place, the later ones in front."""
    mask = cv2.ellipse(np.zeros(portrait.shape[:2], np.uint8), (225, 115), (72, 95), 0, 0, 360, 255, -1)

    def make(*places, roll=0):
        frame = np.full((300, 560, 3), 150, np.uint8)
        for place in places:
            move = cv2.getRotationMatrix2D((225, 130), -roll, 1)
            move[:, 2] += np.subtract(place, (225, 130))
            cv2.copyTo(
                cv2.warpAffine(portrait, move, (560, 300)), cv2.warpAffine(mask, move, (560, 300)), frame
            )
        return frame

    return make


def variant(folder, change):
    """The tiny model's network under a changed description."""
    bundle = open_bundle("san-tiny")
    shutil.copytree(
        bundle.folder, folder, ignore=shutil.ignore_patterns("shape.npy", "layers.npz", "readout.npz")
    )
    write_meta(folder, copy.deepcopy(bundle.meta) | change)
    return Detector(folder, device="cpu", threads=1)


@pytest.fixture(scope="module")
def headless(tmp_path_factory):
    with variant(tmp_path_factory.mktemp("headless") / "model", {"rejection": None}) as opened:
        locate = opened.backend.locate
        opened.backend.locate = lambda frames, affines, landmarks=None: locate(frames, affines)._replace(
            face_logit=np.full(len(frames), 10, np.float32)
        )
        yield opened


@pytest.fixture(params=["detector", "headless"])
def either(request):
    return request.getfixturevalue(request.param)


def calls_to(method, detector, monkeypatch):
    calls, real = [], getattr(detector.backend, method)
    monkeypatch.setattr(detector.backend, method, lambda *given: calls.append(given) or real(*given))
    return calls


def play(tracker, frame, count):
    return [tracker.update(frame) for _ in range(count)][-1]


def ids_from_left(faces):
    return faces.ids[np.argsort(faces.boxes[:, 0])].tolist()


def error(points, truth):
    """Percent of the outer eye distance."""
    return 100 * np.linalg.norm(points - truth, axis=-1).mean() / np.linalg.norm(truth[45] - truth[36])


def test_results_own_their_memory(either, scene):
    tracker, frame = Tracker(either), scene(MIDDLE)
    first = tracker.update(frame)
    assert first.ids.tolist() == [0] and np.array_equal(first.points, either.predict(frame).points)
    assert {a.dtype for a in (first.points, first.scores, first.boxes, first.confidence)} == {np.dtype("f4")}
    assert np.array_equal(first.boxes[0], [*first.points[0].min(axis=0), *first.points[0].max(axis=0)])
    kept, first.points[:] = first.points[0].copy(), 0
    assert error(tracker.update(frame).points[0], kept) < 1 and not first.points.any()


@pytest.mark.parametrize("model", ["san-tiny", "agents"])
@pytest.mark.parametrize("max_faces", [None, 2])
@pytest.mark.parametrize("roll", [0, 25], ids=["one pass", "two passes"])
def test_the_first_frame_equals_predict(scene, model, max_faces, roll):
    frame = scene(LEFT, MIDDLE, RIGHT, roll=roll)
    with Detector(model, device="cpu", threads=1, max_faces=max_faces) as detector:
        tracked, predicted = Tracker(detector).update(frame), detector.predict(frame)
    assert tracked.ids.tolist() == list(range(max_faces or 3))
    for name in ("points", "scores", "confidence"):
        assert np.array_equal(getattr(tracked, name), getattr(predicted, name))


def test_no_face(detector, scene):
    faces = Tracker(detector).update(scene())
    assert faces.points.shape == (0, 68, 2) and faces.boxes.shape == (0, 4) and faces.ids.shape == (0,)


def test_a_steady_frame_costs_one_pass_and_the_finder_runs_twice_a_second(either, scene, monkeypatch):
    tracker, frame = Tracker(either), scene(MIDDLE)
    tracker.update(frame)
    finds, passes = calls_to("peaks", either, monkeypatch), calls_to("locate", either, monkeypatch)
    play(tracker, frame, 30)
    assert len(finds) == 2 and 30 <= len(passes) <= 32


@pytest.mark.parametrize("step", [(10, 0), (-7, 4)])
def test_a_fast_face_costs_one_pass_a_frame_and_may_stop_dead(detector, scene, monkeypatch, step):
    tracker = Tracker(detector, smooth=False)
    places = [np.add(MIDDLE, np.multiply(step, i)) for i in range(12)]
    first, *_ = (tracker.update(scene(place)).points[0] - place for place in places[:4])
    passes = calls_to("locate", detector, monkeypatch)
    for place in places[4:]:
        assert np.abs(tracker.update(scene(place)).points[0] - place - first).max() < 3
    assert len(passes) == 8
    stopped = tracker.update(scene(places[-1]))
    assert stopped.ids.tolist() == [0] and error(stopped.points[0] - places[-1], first) < 2


@pytest.mark.parametrize("step", [15, 27])
def test_a_fast_face_may_turn_straight_back(detector, scene, step):
    tracker, places = Tracker(detector, smooth=False), [(100 + step * i, 150) for i in (*range(8), 6, 5)]
    first, *rest = (tracker.update(scene(place)).points[0] - place for place in places)
    assert max(error(points, first) for points in rest) < 3


def test_a_jolt_is_not_expected_to_repeat(detector, scene, monkeypatch):
    tracker = Tracker(detector)
    for x in (280, 280, 295, 280):
        tracker.update(scene((x, 150)))
    passes = calls_to("locate", detector, monkeypatch)
    play(tracker, scene(MIDDLE), 2)
    assert len(passes) == 2


def test_jitter_is_a_fifth_of_predicts(detector, scene):
    random, still = np.random.default_rng(0), scene(MIDDLE)
    frames = [
        (still + random.integers(-7, 8, still.shape, np.int16)).clip(0, 255).astype(np.uint8)
        for _ in range(45)
    ]

    def jitter(step):
        return np.diff([step(frame).points[0] for frame in frames][15:], axis=0).std()

    smoothed = jitter(Tracker(detector).update)
    assert smoothed < jitter(detector.predict) / 5
    assert smoothed < jitter(Tracker(detector, smooth=False).update) / 2


@pytest.mark.parametrize("direction", [(1, 0), (-1, 0), (0, 1), (0, -1)])
def test_a_sudden_shift_is_followed_in_the_next_frame(detector, scene, direction):
    tracker = Tracker(detector)
    settled = play(tracker, scene(MIDDLE), 20).points[0]
    shift = np.multiply(direction, round(np.ptp(settled, axis=0).max() / 5))
    faces = tracker.update(scene(MIDDLE + shift))
    assert faces.ids.tolist() == [0] and error(faces.points[0], settled + shift) < 2


@pytest.mark.parametrize("rate, hertz", [(10, 2), (30, 1), (30, 3), (120, 3)])
def test_smoothed_points_stay_near_the_raw_ones_of_a_swaying_face(detector, scene, rate, hertz):
    smoothed, raw = Tracker(detector), Tracker(detector, smooth=False)
    for seconds in np.arange(30) / rate:
        frame = scene((280 + 18 * np.sin(2 * np.pi * hertz * seconds), 150))
        assert error(smoothed.update(frame, seconds).points[0], raw.update(frame, seconds).points[0]) < 2.5


def test_a_face_is_followed_right_round(detector, scene):
    tracker = Tracker(detector)
    results = {roll: tracker.update(scene(MIDDLE, roll=roll)) for roll in range(0, 361, 8)}
    assert all(faces.ids.tolist() == [0] for faces in results.values())
    offsets = np.array([head_pose(faces)[0, 2] - roll for roll, faces in results.items()])
    assert np.abs((offsets - offsets[0] + 180) % 360 - 180).max() < 2


def test_a_newcomer_gets_the_next_id_within_half_a_second(either, scene):
    tracker = Tracker(either)
    tracker.update(scene(RIGHT))
    faces = play(tracker, scene(LEFT, RIGHT), 15)
    assert ids_from_left(faces) == [1, 0] and faces.confidence[0] >= faces.confidence[1]


def test_a_face_that_walks_out_is_dropped(either, scene):
    tracker = Tracker(either)
    seen = [tracker.update(scene((x, 150))).ids.tolist() for x in range(450, 640, 10)]
    assert seen[:7] == [[0]] * 7 and seen[-4:] == [[]] * 4 and all(ids in ([], [0]) for ids in seen)


def test_a_cut_is_recovered_from_on_its_first_frame(either, scene):
    tracker = Tracker(either)
    play(tracker, scene(LEFT), 3)
    faces = tracker.update(scene(RIGHT))
    assert faces.ids.tolist() == [1] and abs(faces.points[0, 30, 0] - RIGHT[0]) < 10


@pytest.mark.parametrize("hidden_for, ids", [(1.0, [0, 1]), (2.5, [2, 1])])
def test_an_id_outlasts_a_short_occlusion(either, scene, hidden_for, ids):
    tracker = Tracker(either)
    tracker.update(scene(LEFT), 0)
    assert ids_from_left(tracker.update(scene(LEFT, RIGHT), 1)) == [0, 1]
    assert tracker.update(scene(RIGHT), 1.03).ids.tolist() == [1]
    assert ids_from_left(tracker.update(scene((LEFT[0] + 40, 150), RIGHT), 1 + hidden_for)) == ids


def test_faces_that_cross_never_share_a_track_and_keep_their_ids(detector, scene):
    tracker = Tracker(detector)
    before = ids_from_left(tracker.update(scene(MIDDLE, LEFT)))
    for x in range(LEFT[0], RIGHT[0] + 10, 8):
        faces = tracker.update(scene(MIDDLE, (x, 150)))
        assert len(faces) == 1 or abs(faces.points[0, 30, 0] - faces.points[1, 30, 0]) > 30
    assert ids_from_left(faces) == before[::-1]


def test_max_faces_keeps_the_same_face_and_rests_the_finder(scene, monkeypatch):
    with Detector("san-tiny", device="cpu", max_faces=1, threads=1) as one:
        assert len(Tracker(one).update(scene(LEFT, RIGHT))) == 1
        tracker = Tracker(one)
        tracker.update(scene(LEFT))
        finds = calls_to("peaks", one, monkeypatch)
        faces = play(tracker, scene(LEFT, RIGHT), 20)
        assert faces.ids.tolist() == [0] and faces.boxes[0, 2] < MIDDLE[0] and not finds
        assert tracker.update(scene(RIGHT)).ids.tolist() == [1]


def doubt_the_left(detector, monkeypatch):
    locate = detector.backend.locate

    def doubting(*given):
        found = locate(*given)
        found.scores[found.points[:, 0, 0] < LEFT[0]] = 0.55
        return found

    monkeypatch.setattr(detector.backend, "locate", doubting)


@pytest.mark.parametrize(("clear", "unclear", "kept"), [(0, 5, False), (1, 5, True), (0, 35, True)])
def test_a_new_unclear_face_gives_its_place_to_a_clear_one(scene, monkeypatch, clear, unclear, kept):
    """As a skull on a shirt must, which can outbid its wearer in one dim frame. A masked driver must not."""
    with Detector("san-tiny", device="cpu", max_faces=1, threads=1) as one:
        tracker = Tracker(one)
        for _ in range(clear):
            tracker.update(scene(LEFT))
        doubt_the_left(one, monkeypatch)
        assert play(tracker, scene(LEFT), unclear).ids.tolist() == [0]
        faces = play(tracker, scene(LEFT, RIGHT), 4)
        assert faces.ids.tolist() == [0 if kept else 1] and (faces.boxes[0, 2] < MIDDLE[0]) == kept


def test_a_face_that_gets_its_id_back_is_not_on_trial_again(scene, monkeypatch):
    with Detector("san-tiny", device="cpu", max_faces=1, threads=1) as one:
        tracker = Tracker(one)
        tracker.update(scene(LEFT))
        assert not len(tracker.update(scene()))
        doubt_the_left(one, monkeypatch)
        assert tracker.update(scene(LEFT)).ids.tolist() == [0]
        assert play(tracker, scene(LEFT, RIGHT), 4).ids.tolist() == [0]


def test_a_doubtful_track_ends_when_the_finder_keeps_missing_it(headless, scene, monkeypatch):
    tracker, frame = Tracker(headless), scene(MIDDLE)
    tracker.update(frame)
    monkeypatch.setattr(headless.backend, "peaks", lambda frame, views, floor: [[] for _ in views])
    assert len(play(tracker, frame, 20)) == 1 and len(play(tracker, frame, 10)) == 0


def test_a_change_of_frame_size_keeps_the_id_with_no_glide(detector, scene):
    tracker, frame = Tracker(detector), scene(RIGHT)
    before = play(tracker, frame, 5).points[0]
    faces = tracker.update(cv2.resize(frame, None, fx=2, fy=2))
    assert faces.ids.tolist() == [0] and error(faces.points[0], before * 2 + 0.5) < 2


@pytest.mark.parametrize(
    "times",
    [[5] * 6, [9, 8, 7, 6, 5, 4], [0, None, 1e9, 1e9 + 1e-7, None, 0], np.arange(6, dtype=np.uint32)[::-1]],
)
def test_any_order_of_timestamps(detector, scene, times):
    tracker = Tracker(detector)
    results = [tracker.update(scene((200 + 8 * n, 150)), time) for n, time in enumerate(times)]
    assert all(faces.ids.tolist() == [0] for faces in results)
    assert error(results[-1].points[0], results[0].points[0] + np.array([40, 0])) < 3


@pytest.mark.parametrize("wild", [1e300, -1e300, 1.7e308, 1e17])
def test_a_wild_timestamp_is_harmless(detector, scene, wild):
    tracker, frame = Tracker(detector), scene(LEFT)
    for time in (0, 0.03, -wild, wild, wild, 0.1, 0.13):
        faces = tracker.update(frame, time)
        assert np.isfinite(faces.points).all() and faces.ids.tolist() == [0]
    for n in range(5, 25):  # the clock still ticks, so the next search comes
        faces = tracker.update(scene(LEFT, RIGHT), n / 30)
    assert ids_from_left(faces) == [0, 1]


def test_smoothing_keeps_a_blink(detector, scene, monkeypatch):
    frame, smoothed, raw = scene(MIDDLE), Tracker(detector), Tracker(detector, smooth=False)
    resting = [eye_openness(play(tracker, frame, 30)) for tracker in (smoothed, raw)][1]
    locate = detector.backend.locate

    def lower_the_lids(*given):
        located = locate(*given)
        located.points[:, [37, 38, 43, 44], 1] += 2
        return located

    monkeypatch.setattr(detector.backend, "locate", lower_the_lids)
    shut = eye_openness(raw.update(frame))
    assert (shut < resting - 0.08).all() and eye_openness(smoothed.update(frame)) == pytest.approx(
        shut, abs=0.02
    )


def test_bad_input_leaves_the_tracker_usable(detector, scene):
    tracker, frame = Tracker(detector), scene(MIDDLE)
    tracker.update(frame)
    for arguments in [(None,), (frame, float("nan")), (frame, "12:00"), (frame, 0, "hsv")]:
        with pytest.raises(InputError):
            tracker.update(*arguments)
    assert tracker.update(frame).ids.tolist() == [0]
    with pytest.raises(InputError, match="find_every is -1"):
        Tracker(detector, find_every=-1)
    with pytest.raises(InputError, match="detector is a str"):
        Tracker("san-tiny")


def test_camera_buffers_and_decoded_frames(detector, scene):
    frames = [av.VideoFrame.from_ndarray(scene((200 + 6 * n, 150)), "bgr24") for n in range(6)]
    expected = list(map(Tracker(detector).update, frames))[-1].points[0]
    for layout, channels in ("nv12", "nv12"), ("yuv420p", "i420"), ("yuyv422", "yuyv"):
        of_arrays, of_frames = Tracker(detector), Tracker(detector)
        for frame in (frame.reformat(format=layout) for frame in frames):
            both = of_arrays.update(frame.to_ndarray(), channels=channels), of_frames.update(frame)
        assert all(faces.ids.tolist() == [0] and error(faces.points[0], expected) < 1.5 for faces in both)


def test_pupils_come_apart_from_the_points(scene):
    """The outer eye corners stand in for the pupils of a model that has none."""
    with Detector("san-tiny", device="cpu", threads=1) as detector:
        pipeline, rows = detector.pipeline, [*range(68), 36, 45]
        locate, pipeline.model = pipeline.locate, pipeline.model._replace(has_pupils=True)

        def with_pupils(*given):
            points, scores, logits = locate(*given)
            return Located(points[:, rows].copy(), scores[:, rows], logits)

        pipeline.locate = with_pupils
        tracker = Tracker(detector)
        for places in [MIDDLE], [MIDDLE], [MIDDLE, LEFT], [MIDDLE, LEFT], []:
            faces = tracker.update(scene(*places))
            assert faces.points.shape == (len(places), 68, 2) and faces.pupil_scores.shape == (len(places), 2)
            np.testing.assert_allclose(faces.pupils, faces.points[:, [36, 45]], atol=1)


def test_rgb_frames(detector, scene):
    frame = scene(MIDDLE)
    as_rgb = Tracker(detector).update(frame[..., ::-1], channels="rgb")
    assert np.array_equal(as_rgb.points, Tracker(detector).update(frame).points)


def test_a_scheme_with_no_named_points_is_turned_upright_too(tmp_path, scene):
    """Every other point of the real network stands in for a user's own scheme."""
    with variant(tmp_path / "model", {"landmarks": {"scheme": "points34", "count": 34}}) as plain:
        locate, plain.pipeline.model = plain.backend.locate, plain.pipeline.model._replace(has_pupils=False)

        def every_other(frames, affines, landmarks):
            points, scores, logits = locate(frames, affines)
            return Located(points[:, :68:2], scores[:, :68:2], logits)

        plain.backend.locate = every_other
        tracker = Tracker(plain)
        results = [tracker.update(scene(MIDDLE, roll=roll)) for roll in range(0, 181, 6)]
    assert all(faces.ids.tolist() == [0] for faces in results)
    assert np.abs(results[-1].points + results[0].points - np.multiply(MIDDLE, 2)).mean() < 2


def test_a_device_frame_goes_to_the_backend_untouched(detector, scene, monkeypatch):
    """A stand-in for a GPU backend: only it can get at the pixels."""
    peaks, locate, thumbnail = detector.backend.peaks, detector.backend.locate, detector.backend.thumbnail
    monkeypatch.setattr(detector.backend, "peaks", lambda frame, *rest: peaks(frame.owner, *rest))
    monkeypatch.setattr(detector.backend, "locate", lambda seen, at, _: locate([f.owner for f in seen], at))
    monkeypatch.setattr(detector.backend, "thumbnail", lambda frame, *rest: thumbnail(frame.owner, *rest))
    pixels = scene(MIDDLE)
    frame = DeviceFrame(0, pixels.shape, pixels.strides, "bgr", None, pixels)
    assert play(Tracker(detector), frame, 17).ids.tolist() == [0]


@pytest.mark.gpu
def test_frames_on_the_gpu(detector, scene):
    import torch

    frames = [scene((200 + 5 * n, 150)) for n in range(20)]
    with Detector("san-tiny", backend="torch", device="cuda") as on_gpu:
        ours, theirs = Tracker(on_gpu), Tracker(detector)
        for frame in frames:
            faces = ours.update(torch.from_numpy(frame).cuda())
            assert faces.ids.tolist() == [0] and error(faces.points[0], theirs.update(frame).points[0]) < 2


@pytest.mark.parametrize(
    "clip, people", [("bird.mkv", 1), ("book.mkv", 1), ("yes.mkv", 1), ("two-faces.gif", 2)]
)
def test_one_id_a_person_throughout_a_clip(detector, data, clip, people):
    tracker, whole, at_the_edge = Tracker(detector), set(), set()
    with closing(VideoReader(str(data / "video" / clip))) as reader:
        for seconds, frame in reader:
            faces = tracker.update(frame, seconds)
            edge = (
                faces.points[:, :, 0].mean(axis=1) > 0.85 * frame.shape[1]
            )  # bird.mkv has half a face there
            whole.add(tuple(ids_from_left(faces[~edge])))
            at_the_edge.update(faces.ids[edge].tolist())
    assert [len(ids) for ids in whole] == [people] and len(at_the_edge) <= (clip == "bird.mkv")
