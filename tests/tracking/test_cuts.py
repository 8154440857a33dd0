"""Cuts, and what is no cut. The real networks, on rooms made from the portrait and on the webcam clips."""

from itertools import islice, permutations

import av
import cv2
import numpy as np
import pytest

from sanlite import Tracker
from sanlite.tracking.cuts import Cuts

SIZE = 560, 320


@pytest.fixture(scope="module")
def shot(portrait):
    """shot(room, (person, x, y), ...): the portrait's head and shoulders, changed by `person`, in a room."""
    mask = cv2.ellipse(np.zeros(portrait.shape[:2], np.uint8), (225, 115), (72, 95), 0, 0, 360, 255, -1)
    mask = cv2.ellipse(mask, (225, 300), (130, 110), 0, 0, 360, 255, -1)
    face = cv2.ellipse(np.zeros_like(mask), (225, 130), (46, 52), 0, 0, 360, 255, -1)
    dressed = np.where(face[..., None], portrait, 255 - portrait)  # other hair and clothes
    people = portrait, np.roll(dressed[:, ::-1], 450 - portrait.shape[1], 1)

    def make(room, *placed, pan=0):
        walls = np.random.default_rng(room).integers(40, 200, (8, 24, 3), np.uint8)
        frame = cv2.resize(walls, (1000, SIZE[1]), interpolation=cv2.INTER_CUBIC)[
            :, pan : pan + SIZE[0]
        ].copy()
        for person, x, y in placed:
            move = np.array([[0.6, 0, x - pan - 135], [0, 0.6, y - 78]])
            cv2.copyTo(cv2.warpAffine(people[person], move, SIZE), cv2.warpAffine(mask, move, SIZE), frame)
        return frame

    return make


def ids(detector, frames):
    """Of each frame's faces, from left to right."""
    results = map(Tracker(detector).update, frames)
    return [faces.ids[faces.boxes[:, 0].argsort()].tolist() for faces in results]


@pytest.mark.parametrize("room", [0, 1], ids=["the same room", "another room"])
@pytest.mark.parametrize("x", [280, 295, 330], ids=["in place", "followed", "found"])
def test_another_person_gets_a_new_id(tiny, shot, room, x):
    assert ids(tiny, [shot(0, (0, 280, 120))] * 5 + [shot(room, (1, x, 120))] * 2)[4:] == [[0], [1], [1]]


def test_an_id_does_not_wait_for_a_stranger_through_an_empty_shot(tiny, shot):
    first, empty, other = shot(0, (0, 280, 120)), shot(1), shot(2, (1, 280, 120))
    assert ids(tiny, [first, first, empty, empty, other]) == [[0], [0], [], [], [1]]


def test_a_run_of_cuts_never_becomes_usual(tiny, shot):
    seen = ids(tiny, [shot(room, (room % 2, 280, 120)) for room in range(24)])
    assert [len(one) for one in seen] == [1] * 24
    assert not {n for (n,) in seen[::2]} & {n for (n,) in seen[1::2]}


def test_everyone_in_a_new_shot_is_found_in_its_first_frame(tiny, shot):
    four = shot(1, *((0, x, 120) for x in (70, 210, 350, 490)))
    assert [len(one) for one in ids(tiny, [shot(0, (0, 210, 120))] * 3 + [four])] == [1, 1, 1, 4]


@pytest.mark.parametrize("gain, offset", [(2, 0), (3.5, 0), (1, 120), (0, 255), (0, 0)])
def test_a_flash_or_a_blank_frame_is_no_cut(tiny, shot, gain, offset):
    frame = shot(0, (0, 180, 120), (1, 400, 120))
    seen = ids(tiny, [frame] * 3 + [cv2.convertScaleAbs(frame, None, gain, offset)] + [frame] * 2)
    assert seen[-2:] == [seen[0]] * 2 and len(seen[0]) == 2 and set(seen[3]) <= set(seen[0])


@pytest.mark.parametrize("light", [0.25, (0.25, 0.4, 0.6), np.linspace(0.2, 1, SIZE[0])[:, None]])
def test_a_light_switched_on_or_off_is_no_cut(tiny, shot, light):
    lit = shot(0, (0, 280, 120))
    dim = (lit * np.array(light)).astype(np.uint8)
    assert ids(tiny, [dim, dim, lit, lit, dim]) == [[0]] * 5


@pytest.mark.parametrize("speed, blur", [(15, 7), (40, 1), (40, 15), (110, 1)])
def test_a_fast_pan_is_no_cut(tiny, shot, speed, blur):
    frames = [shot(0, (0, 290, 120), (1, 470, 140), pan=speed * n) for n in (0, 0, 1, 2, 2)]
    frames[2:4] = [cv2.blur(frame, (blur, 1)) for frame in frames[2:4]]
    seen = ids(tiny, frames)
    assert seen[-1] == seen[0] and len(seen[0]) == 2


def test_a_camera_that_follows_a_person_is_no_cut(tiny, shot):
    assert ids(tiny, [shot(0, (0, 280 + pan, 120), pan=pan) for pan in (0, 0, 60, 140, 240)]) == [[0]] * 5


def test_reset_gives_new_ids_and_searches_at_once(tiny, shot):
    tracker, frame = Tracker(tiny), shot(0, (0, 280, 120))
    first = tracker.update(frame, 5)
    tracker.update(frame, 5.03)
    tracker.reset()
    again = tracker.update(frame, 0)
    assert again.ids.tolist() == [1] and np.array_equal(again.points, first.points)


def test_a_lost_face_leaves_no_tangle(tiny, portrait, monkeypatch):
    monkeypatch.setattr(Cuts, "is_same", lambda *_: True)  # as when it goes too slowly to be a cut
    head, clutter = portrait[50:200, 160:290], portrait[230:]
    for x in range(0, 360, 18):
        gone = np.roll(clutter, x, 1)[:, :360]
        gone[60:210, 190:320] = head[:, ::-1]
        both, tracker = gone.copy(), Tracker(tiny)
        both[60:210, 70:200] = head
        assert len(tracker.update(both)) == 2
        faces = tracker.update(gone)
        assert len(faces) == 1 and abs(faces.points[0, 30, 0] - 255) < 8


def test_clips_of_different_people_in_one_room(tiny, data):
    def start(name):
        with av.open(str(data / "video" / name)) as clip:
            frames = [frame.to_ndarray(format="bgr24") for frame in islice(clip.decode(video=0), 4)]
        noses = tiny.predict(frames[0]).points[:, 30]
        move = np.rint((300, 110) - noses[noses[:, 0].argmin()]).astype(int)
        return [np.roll(frame, move, (1, 0)) for frame in frames]

    for first, second in permutations(map(start, ("bird.mkv", "book.mkv", "yes.mkv")), 2):
        seen = ids(tiny, first + second)
        assert seen[4] == seen[7] != [] and not set(seen[3]) & set(seen[4])
