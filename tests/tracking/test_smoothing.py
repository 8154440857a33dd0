"""The filter alone, on the mean face under made-up noise. Distances are in percent of the eye distance."""

import numpy as np
import pytest

from sanlite import eye_openness, mouth_openness
from sanlite.model.bundle import open_bundle
from sanlite.schemes import scheme_for
from sanlite.tracking.smoothing import Smoother, parts_of
from tests.analysis.heads import posed

MODEL = open_bundle("san-tiny").landmarks._replace(has_pupils=True)


def face(**pose):
    """With pupils, and with 100 pixels between the outer eye corners when it is seen from the front."""
    points = posed(**pose) @ (1, 1j) * 100 / np.linalg.norm(posed()[45] - posed()[36])
    return np.append(points, [points[36:42].mean(), points[42:48].mean()])


def noisy(faces, sigma=0.3):
    """`sigma` is a point's, and the points share a third as much again, as the network's do."""
    own, shared = (np.random.default_rng(n).normal(size=(len(faces), n, 2)) @ (1, 1j) for n in (70, 1))
    return (np.array(faces) + sigma / np.sqrt(2) * (own + shared / 3)).astype(np.complex64)


def smoothed(raw, model=MODEL):
    smoother = Smoother(raw[0], parts_of(model))
    return np.array([raw[0], *(smoother.update(points, 160) for points in raw[1:])])


def times(rate, seconds=3):
    if rate == "uneven":
        return np.random.default_rng(0).choice([0.001, 0.008, 0.033, 0.1, 0.25], 20 * seconds).cumsum()
    return np.arange(rate * seconds) / rate


def as_points(joined):
    return np.stack([joined.real, joined.imag], -1)[..., :68, :]


def furthest(raw):
    return (100 * abs(smoothed(raw) - raw).mean(1) / abs(raw[:, 45] - raw[:, 36])).max()


@pytest.mark.parametrize("sigma", [0.2, 0.7, 2])
def test_jitter_at_rest_is_five_times_lower(sigma):
    raw = noisy([face()] * 150, sigma)
    assert np.diff(smoothed(raw)[20:], axis=0).std() < np.diff(raw, axis=0).std() / 5


@pytest.mark.parametrize("rate", [10, 30, 120, "uneven"])
@pytest.mark.parametrize("sigma", [0.3, 4])
def test_it_stays_near_a_swaying_and_a_turning_head(rate, sigma):
    for hertz in (1, 3):
        swing = np.sin(2 * np.pi * hertz * times(rate, 2))
        assert furthest(noisy(face() + 30 * swing[:, None], sigma)) < 2.5
        assert furthest(noisy([face(yaw=70 * one, roll=20 * one) for one in swing], sigma)) < 2.5


@pytest.mark.parametrize("rate", [12, 30, 120, "uneven"])
@pytest.mark.parametrize("amplitude", [2, 5])
def test_a_small_quick_sway_is_reported(rate, amplitude):
    sway = amplitude * np.sin(2 * np.pi * 5 * times(rate))
    assert smoothed(noisy(face() + sway[:, None])).real.mean(1).std() > 0.85 * sway.std()


def test_a_jump_is_followed_at_once():
    path = smoothed(noisy([face()] * 30 + [face() + 30]))
    assert abs(path[-1] - face() - 30).mean() < 0.5


@pytest.mark.parametrize("sigma", [0.3, 1.5])
def test_lips_that_come_together_read_as_shut(sigma):
    raw = noisy([face()] * 20 + [face(jaw_drop=0.3)] * 4 + [face()] * 3, sigma)
    assert mouth_openness(as_points(smoothed(raw))) == pytest.approx(mouth_openness(as_points(raw)), abs=0.06)


@pytest.mark.parametrize("rate", [15, 30, 120])
@pytest.mark.parametrize("depth, seconds", [(0.1, 0.15), (0.25, 0.15), (0.25, 0.6)])
@pytest.mark.parametrize("lids, roll", [([37, 38, 43, 44], 0), ([43, 44], 100)])
def test_a_blink_or_a_wink_keeps_its_depth(rate, depth, seconds, lids, roll):
    raw = noisy([face(roll=roll)] * 2 * rate)
    shut = np.interp(times(rate, 2), (1, 1 + 0.4 * seconds, 1 + seconds), (0, depth, 0))
    raw[:, lids] += 1j * (raw[0, 45] - raw[0, 42]) * shut[:, None]
    ours, theirs = (eye_openness(as_points(points))[:, 1].min() for points in (smoothed(raw), raw))
    assert ours == pytest.approx(theirs, abs=0.02)


def test_a_glance_of_ten_degrees_moves_the_pupils_at_once_and_nothing_else():
    raw = noisy([face()] * 31)
    still = smoothed(raw)[-1]
    raw[-1, 68:] += 2.3
    moved = smoothed(raw)[-1] - still
    assert moved[68:].real.min() > 2 and abs(moved[:68]).max() < 0.1


def test_size_makes_no_difference():
    raw = noisy(face() + np.random.default_rng(0).normal(0, 1, (50, 1)).cumsum(0))
    assert smoothed(raw * 8) / 8 == pytest.approx(smoothed(raw), abs=0.01)


@pytest.mark.parametrize("count", [5, 19, 29, 34])
def test_other_schemes(count):
    model = MODEL._replace(scheme=scheme_for(count), has_pupils=False)
    rows = np.arange(count)
    rows[list(model.scheme.eyes or (0, 1))] = 36, 45
    raw = noisy([face()] * 60 + [face() + 30]).take(rows, 1)
    ours = smoothed(raw, model)
    assert np.diff(ours[20:60], axis=0).std() < np.diff(raw[:60], axis=0).std() / 3
    assert abs(ours[-1] - raw[-1]).mean() < 1


def test_points_that_coincide_pass_through():
    raw = np.repeat(np.complex64([[0], [0], [5], [1e6]]), 70, 1)
    assert np.array_equal(smoothed(raw), raw)


def test_the_raw_points_are_left_alone():
    raw = noisy([face()] * 5)
    smoothed(raw)
    assert np.array_equal(raw, noisy([face()] * 5))
