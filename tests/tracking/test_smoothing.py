import numpy as np
import pytest

from sanlite.tracking.smoothing import OneEuro


def filtered(samples, rate=30, size=100):
    samples = np.asarray(samples, np.complex64).reshape(len(samples), -1)
    smoother = OneEuro(samples[0])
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
