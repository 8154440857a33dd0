import copy

import numpy as np
import pytest

from sanlite import eye_openness
from sanlite.schemes import IBUG68
from sanlite.tracking.smoothing import OneEuro, eyes_of
from tests.analysis.heads import posed


def filtered(samples, rate=30, size=100, eyes=()):
    samples = np.asarray(samples, np.complex64).reshape(len(samples), -1)
    smoother = OneEuro(samples[0], eyes)
    return np.array([samples[0], *(smoother.update(sample, 1 / rate, size) for sample in samples[1:])])


def test_noise_at_rest_is_cut_to_under_a_third():
    noise = np.random.default_rng(0).normal(0, 0.2, (300, 68, 2)) @ (1, 1j)
    assert np.diff(filtered(noise)[30:], axis=0).std() < np.diff(noise, axis=0).std() / 3


def test_a_jump_is_followed_in_three_frames_without_overshoot():
    path = filtered([0] * 60 + [20] * 30)[60:, 0].real
    assert path[2] > 19.8 and path.max() <= 20


def test_a_blink_is_kept():
    lid = filtered([0] * 60 + [1.5j, 3.5j, 5j, 5j, 3.5j, 2j, 1j, 0])
    assert lid.imag.max() > 4


def noisy_face(frames, roll=0):
    """A face 140 pixels high, under the noise that the network leaves on a webcam's."""
    return (posed(roll=roll) + np.random.default_rng(0).normal(0, 0.15, (frames, 68, 2))) @ (1, 1j)


@pytest.mark.parametrize("rate", [15, 30, 120])
@pytest.mark.parametrize("depth, seconds", [(0.1, 0.15), (0.25, 0.15), (0.25, 0.6)])
@pytest.mark.parametrize("lids, roll", [([37, 38, 43, 44], 0), ([43, 44], 100)])
def test_a_blink_or_a_wink_keeps_its_depth(rate, depth, seconds, lids, roll):
    raw = noisy_face(3 * rate, roll)
    shut = np.interp(np.arange(len(raw)) / rate, (2, 2 + 0.4 * seconds, 2 + seconds), (0, depth, 0))
    raw[:, lids] += 1j * (raw[0, 45] - raw[0, 42]) * shut[:, None]

    def least(points):
        return eye_openness(np.stack([points.real, points.imag], axis=-1))[:, 1].min()

    assert least(filtered(raw, rate, 140, eyes_of(IBUG68))) == pytest.approx(least(raw), abs=0.02)
    if depth == 0.1:  # the filter alone would not do
        assert least(filtered(raw, rate, 140)) > least(raw) + 0.02


def test_lids_at_rest_are_as_steady_as_other_points():
    raw = noisy_face(300)
    with_rule, without = (
        np.diff(filtered(raw, 30, 140, eyes)[30:, 36:48], axis=0) for eyes in (eyes_of(IBUG68), ())
    )
    assert with_rule.std() <= 1.01 * without.std()


def test_a_copy_carries_on_alike():
    first, *rest = noisy_face(5).astype(np.complex64)
    smoother = OneEuro(first)
    copied = copy.deepcopy(smoother)
    assert all(np.array_equal(smoother.update(one, 0.03, 100), copied.update(one, 0.03, 100)) for one in rest)


def test_size_makes_no_difference():
    walk = np.random.default_rng(0).normal(0, 1, 50).cumsum()
    assert filtered(walk * 8, size=800) / 8 == pytest.approx(filtered(walk), abs=1e-4)


@pytest.mark.parametrize("rate", [5, 30, 120])
def test_a_steady_move_hardly_lags_at_any_frame_rate(rate):
    path = np.arange(3 * rate + 1) * 10 / rate
    assert 0 < path[-1] - filtered(path, rate)[-1, 0].real < 0.5


def test_a_long_gap_is_not_smoothed_over():
    steps = [0] * 30 + [0.3]
    assert filtered(steps, rate=30)[-1, 0].real < 0.1 and filtered(steps, rate=0.02)[-1, 0].real > 0.28


def test_samples_are_left_alone():
    first, second = np.zeros(3, np.complex64), np.ones(3, np.complex64)
    OneEuro(first).update(second, 0.03, 100)
    assert not first.any() and (second == 1).all()
