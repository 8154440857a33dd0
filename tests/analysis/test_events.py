"""Made-up people: the mean face, with lids, jaw and head moved by functions of time."""

import numpy as np
import pytest

from sanlite import Faces, InputError, eye_openness
from sanlite.analysis.events import Events
from tests.analysis.heads import head, rotation

UPPER, LOWER = [[37, 38], [43, 44]], [[41, 40], [47, 46]]
SEEDS = range(8)


def face(eye=0.3, jaw=0.0, yaw=0.0, left_eye=None):
    """An eye of NaN is covered."""
    shape, scores = head(jaw), np.full(68, 0.9)
    width = np.linalg.norm(shape[39] - shape[36])
    for side, value in enumerate((eye, eye if left_eye is None else left_eye)):
        shape[UPPER[side]] = shape[LOWER[side]] - (0, width * np.nan_to_num(value), 0)
        scores[36 + 6 * side : 42 + 6 * side] = 0.1 if np.isnan(value) else 0.9
    return (shape @ rotation(yaw).T)[:, :2] * 80 + 200, scores


def frame(people):
    """From each id's arguments of `face`, or None for one who is away."""
    there = {id_: face(**state) for id_, state in people.items() if state is not None}
    points = np.float32([points for points, _ in there.values()]).reshape(-1, 68, 2)
    scores = np.float32([scores for _, scores in there.values()]).reshape(-1, 68)
    return Faces(points, scores, np.zeros((len(there), 4)), np.ones(len(there)), np.array(list(there), int))


def script(*scenes, **rest):
    """A person who is in each (start, end, state) in turn, and else at rest."""

    def state(time):
        found = next((state for start, end, state in scenes if start <= time < end), {})
        return None if found is None else rest | found

    return state


def watch(times, *people, events=None):
    events = events or Events()
    frames = ((frame({id_: one(time) for id_, one in enumerate(people)}), time) for time in times)
    return [event for faces, time in frames for event in events.update(faces, time)]


def steady(seconds, rate=30):
    return np.arange(0.001, seconds, 1 / rate)


def uneven(random, seconds):
    times = np.cumsum(random.uniform(0.01, 0.09, 100 * seconds))
    return times[times < seconds]


def about(events, tolerance=0.1):
    return [(e.kind, e.id, *(pytest.approx(time, abs=tolerance) for time in e[2:])) for e in events]


SHUT = {"eye": 0.03}


def test_the_made_up_eye_reads_as_asked():
    assert eye_openness(face(0.2, yaw=30, left_eye=0.4)[0]) == pytest.approx([0.2, 0.4], abs=0.01)


@pytest.mark.parametrize("seed", SEEDS)
def test_each_event_comes_once_whatever_the_eye_noise_and_frame_times(seed):
    random = np.random.default_rng(seed)
    scenes = [
        (1, 1.15, SHUT),
        (2, 3.2, SHUT),
        (4, 4.3, SHUT),
        (5, 7.5, {"jaw": 0.45}),
        (8, 9.5, {"yaw": random.choice([-1, 1]) * random.uniform(35, 70)}),
    ]
    person = script(*scenes, eye=random.uniform(0.17, 0.45))

    def noisy(time):
        return person(time) | {"eye": person(time)["eye"] + random.normal(0, 0.01)}

    kinds = "blink", "eyes_shut", "blink", "yawn", "look_away"
    expected = [(kind, 0, start, end) for kind, (start, end, _) in zip(kinds, scenes, strict=True)]
    assert about(watch(uneven(random, 10), noisy)) == expected


@pytest.mark.parametrize("rate", [15, 30])
@pytest.mark.parametrize(
    "scenes",
    [
        [(1, 3, {"eye": 0.14})],  # a look down, or a squint
        [(1, 1.3, {"eye": 0.14})],  # a glance down
        [(1, 1.2, {"left_eye": 0.0}), (2, 3, {"left_eye": 0.0})],  # winks
        [(0, 2, {"eye": 0.5})],  # wide eyes at first
        [(1, 1.2, {"eye": 0.5}), (1.4, 1.6, {"eye": 0.5})],
        [(start, start + 0.25, {"jaw": 0.4}) for start in np.arange(0, 4, 0.4)],  # loud talk
        [(1, 1.4, {"yaw": 50})],  # a glance aside
        [(1, 2.5, {"eye": np.nan})],
    ],
)
def test_these_are_no_events(scenes, rate):
    events = Events()
    assert watch(steady(4, rate), script(*scenes), events=events) == [] and events.perclos(0) == 0


def test_a_blink_between_two_frames_or_during_a_look_down_counts():
    person = script((1, 1.07, {"eye": 0.14}), (3, 3.15, SHUT), (2, 4, {"eye": 0.16}))
    assert about(watch(steady(5, 15), person)) == [("blink", 0, 1, 1.07), ("blink", 0, 3, 3.15)]


@pytest.mark.parametrize("seed", SEEDS)
def test_jittery_lids_are_no_blinks(seed):
    random = np.random.default_rng(seed)
    assert watch(steady(4), lambda time: {"eye": 0.25 + min(time, 1) * random.uniform(-0.06, 0.06)}) == []


@pytest.mark.parametrize("frames", range(11, 19))
def test_a_slow_closure_of_any_length_is_one_event(frames):
    eyes = [0.3] * 30 + [0.18, 0.16, 0.14, 0.12] + [0.03] * frames + [0.3] * 9
    found = watch(np.arange(len(eyes)) / 30, lambda time: {"eye": eyes[round(30 * time)]})
    assert [event.kind for event in found] == ["blink" if frames < 15 else "eyes_shut"]


def test_one_eye_is_enough_when_the_other_is_covered():
    assert about(watch(steady(2), script((1, 1.2, SHUT), left_eye=np.nan))) == [("blink", 0, 1, 1.2)]


def test_someone_asleep_from_the_start_is_told_of_at_once():
    events = Events()
    assert watch(steady(2), script(**SHUT), events=events) == [] and events.perclos(0) == 1
    assert about(events.ongoing()) == about(events.finish()) == [("eyes_shut", 0, 0, 2)]
    assert events.finish() == [] and np.isnan(events.perclos(0))


def test_a_camera_to_one_side_is_learned():
    assert about(watch(steady(6), script((2, 3, {"yaw": 70}), (4, 5, {"yaw": 0}), yaw=33))) == [
        ("look_away", 0, 2, 3)
    ]


@pytest.mark.parametrize("seed", SEEDS)
def test_people_do_not_mix(seed):
    random = np.random.default_rng(seed)
    people = [
        script((start, start + random.choice([0.2, 1.0]), SHUT), eye=eye)
        for start, eye in zip(random.uniform(0.5, 1.5, 2), (0.18, 0.42), strict=True)
    ]
    times = uneven(random, 3)
    alone = [watch(times, person)[0]._replace(id=id_) for id_, person in enumerate(people)]
    assert sorted(watch(times, *people), key=lambda event: event.id) == alone


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("gap", [None, {"eye": np.nan}, "no frames"])
def test_time_with_no_reading_is_neither_open_nor_shut(seed, gap):
    random, events = np.random.default_rng(seed), Events()
    back = 2 + random.uniform(0.7, 3)
    times = uneven(random, 7)
    times = times[(times < 2) | (times > back) | (gap != "no frames")]
    found = watch(times, script((2, back, gap), (1, back + 1, SHUT)), events=events)
    assert about(found) == [("eyes_shut", 0, 1, 2), ("eyes_shut", 0, back, back + 1)]
    assert events.perclos(0) == pytest.approx(2 / (9 - back), abs=0.04)


def test_a_short_gap_neither_splits_a_closure_nor_makes_one():
    assert about(watch(steady(3), script((1.4, 1.6, None), (1, 2, SHUT)))) == [("eyes_shut", 0, 1, 2)]
    assert watch(steady(3), script((1.1, 1.5, None), (1, 1.6, SHUT))) == []


def test_perclos_and_people_are_forgotten_after_a_minute():
    events, person = Events(), script((0, 30, SHUT))
    watch(steady(75, 4), person, script((10, 99, None)), events=events)
    assert events.perclos(0) == pytest.approx(0.25, abs=0.01) and np.isnan(events.perclos(1))


def test_a_seek_ends_what_was_under_way():
    found = watch([*steady(2), *steady(0.9)], script((1, 2, SHUT)))
    assert about(found) == [("eyes_shut", 0, 1, 2)]


def test_what_cannot_be_followed_is_named():
    faces = frame({0: {}})
    with pytest.raises(InputError, match="from a Tracker"):
        Events().update(Faces(faces.points, faces.scores, faces.boxes, faces.confidence), 0)
    with pytest.raises(InputError, match="eye openness from 19 points"):
        Events().update(
            Faces(faces.points[:, :19], faces.scores[:, :19], faces.boxes, np.ones(1), faces.ids), 0
        )
    with pytest.raises(InputError, match="seconds is nan"):
        Events().update(faces, np.nan)
    with pytest.raises(InputError, match="pass Faces"):
        Events().update(faces.points, 0)
