"""Which faces the Tracker follows: `keep` and `region`."""

import cv2
import numpy as np
import pytest

from sanlite import Detector, InputError, Tracker


@pytest.fixture(scope="module")
def one():
    with Detector("san-tiny", device="cpu", threads=1, max_faces=1) as detector:
        yield detector


@pytest.fixture(scope="module")
def scene(portrait):
    """scene((x, zoom), ...) has a face, 90 pixels wide at zoom 1, at each x."""
    mask = cv2.ellipse(np.zeros(portrait.shape[:2], np.uint8), (225, 115), (72, 95), 0, 0, 360, 255, -1)

    def make(*faces, size=(640, 300)):
        frame = np.full((size[1], size[0], 3), 150, np.uint8)
        for x, zoom in faces:
            move = np.array([[zoom, 0, x - 225 * zoom], [0, zoom, 160 - 130 * zoom]], float)
            cv2.copyTo(cv2.warpAffine(portrait, move, size), cv2.warpAffine(mask, move, size), frame)
        return frame

    return make


def who(faces):
    """Each face's id, by its x to the nearest hundred."""
    return {round(x, -2): n for x, n in zip(faces.points[:, 30, 0].tolist(), faces.ids.tolist(), strict=True)}


def play(tracker, frame, count):
    return [who(tracker.update(frame)) for _ in range(count)]


@pytest.mark.parametrize("options, expected", [({}, {100: 0}), ({"keep": "largest"}, {400: 1})])
def test_a_larger_face_takes_over_within_a_second_only_if_asked(one, scene, options, expected):
    tracker = Tracker(one, **options)
    assert play(tracker, scene((100, 0.8)), 2)[-1] == {100: 0}
    seen = play(tracker, scene((100, 0.8), (400, 1.2)), 45)
    assert seen[29:] == [expected] * 16 and all(len(faces) == 1 for faces in seen)


def test_two_of_a_size_do_not_flicker(one, scene):
    tracker, frames = Tracker(one, keep="largest", find_every=0), []
    for swing in 0.08 * np.sin(np.arange(40) / 3):
        frames.append(who(tracker.update(scene((100, 1 + swing), (400, 1 - swing)))))
    assert frames == [frames[0]] * 40 and len(frames[0]) == 1


def test_a_neighbour_does_not_take_the_id_and_the_displaced_face_gets_its_own_back(one, scene):
    tracker, alone = Tracker(one, keep="largest"), scene((170, 0.8))
    play(tracker, alone, 2)
    assert play(tracker, scene((170, 0.8), (300, 1.15)), 20)[-1] == {300: 1}
    assert play(tracker, alone, 5)[-1] == {200: 0}


@pytest.mark.parametrize("zooms, kept", [((0.7, 1.0, 1.3), {300, 500}), ((1.3, 0.7, 1.0), {100, 500})])
def test_the_largest_are_kept_from_the_first_frame(scene, zooms, kept):
    with Detector("san-tiny", device="cpu", threads=1, max_faces=2) as two:
        assert (
            set(who(Tracker(two, keep="largest").update(scene(*zip((100, 300, 500), zooms, strict=True)))))
            == kept
        )


def test_a_region_picks_its_face_in_the_frames_own_pixels(one, tiny, scene):
    frame = scene((100, 1), (300, 1), (500, 1))
    every = tiny.predict(frame).points
    for x in (100, 300, 500):
        tracker = Tracker(one, region=(x - 130, 40, x + 130, 1000))
        faces = tracker.update(frame)
        assert np.abs(every - faces.points).mean(axis=(1, 2)).min() < 1
        assert play(tracker, frame, 20) == [{x: 0}] * 20


def test_a_face_is_followed_only_while_it_is_in_the_region(tiny, scene):
    tracker = Tracker(tiny, region=(200, 0, 400, 300))
    seen = [x for x in range(100, 520, 10) if len(tracker.update(scene((x, 1))))]
    assert seen == list(range(seen[0], seen[-1] + 1, 10)) and 190 <= seen[0] <= 220 and 400 <= seen[-1] <= 440


@pytest.mark.slow
def test_a_region_shows_the_finder_a_face_too_small_for_the_whole_frame(tiny, scene):
    frame = scene((1000, 0.3), size=(3840, 2160))
    assert not len(Tracker(tiny).update(frame))
    assert who(Tracker(tiny, region=(850, 50, 1150, 300)).update(frame)) == {1000: 0}


def test_a_region_is_scaled_with_the_frame(tiny, scene):
    tracker, frame = Tracker(tiny, region=(300, 0, 640, 300)), scene((200, 1), (400, 1))
    tracker.update(frame)
    assert play(tracker, cv2.resize(frame, None, fx=2, fy=2), 3)[-1] == {800: 0}


def test_a_region_of_a_camera_buffer(tiny, scene):
    i420 = cv2.cvtColor(scene((100, 1), (300, 1), (500, 1)), cv2.COLOR_BGR2YUV_I420)
    assert who(Tracker(tiny, region=(401, 41, 639, 299)).update(i420, channels="i420")) == {500: 0}


@pytest.mark.parametrize(
    "region", [(0.2, 0.2, 0.8, 0.8), (300, 0, 100, 200), (0, 0, 99), "1299", 5, (0, 0, np.nan, 99)]
)
def test_a_bad_region_is_refused(tiny, region):
    with pytest.raises(InputError, match="expected x0, y0, x1, y1 in pixels"):
        Tracker(tiny, region=region)


def test_other_mistakes_are_named(tiny, scene):
    with pytest.raises(InputError, match="wholly outside the 640x300 frame"):
        Tracker(tiny, region=(700, 0, 900, 200)).update(scene())
    with pytest.raises(InputError, match="keep is 'biggest'"):
        Tracker(tiny, keep="biggest")
