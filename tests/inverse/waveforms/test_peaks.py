import numpy as np
from scipy.ndimage import gaussian_filter1d

from sourceimg.inverse.waveforms.noise import make_passband_factor, measure_trial_factor
from sourceimg.inverse.waveforms.peaks import measure_peaks, smooth_draws

HALF_WIDTH = np.sqrt(2 * np.log(2))


def test_measure_peaks_interpolates_within_the_interval():
    times = np.arange(60) / 200
    draws = np.exp(-0.5 * ((times - np.c_[[0.0912, 0.1088, 0.17]]) / 0.02) ** 2)
    onsets, latencies, amplitudes = measure_peaks(times, draws, slice(18, 31))
    np.testing.assert_allclose(latencies, [0.0912, 0.1088, 0.15], atol=1e-4)
    np.testing.assert_allclose(amplitudes, [1, 1, np.exp(-0.5)], atol=1e-3)
    np.testing.assert_allclose(onsets[:2], latencies[:2] - 0.02 * HALF_WIDTH, atol=2e-4)


def test_smooth_draws_calibrates_the_peak_in_white_noise():
    rng, times, std = np.random.default_rng(0), np.arange(200) / 1000, 0.1
    truth = np.exp(-0.5 * ((times - 0.1) / 0.015) ** 2)
    expected, intervals, unsmoothed = [0.1 - 0.015 * HALF_WIDTH, 0.1, 1], [], []
    for _ in range(100):
        estimate = truth + std * rng.standard_normal(200)
        draws = estimate + std * rng.standard_normal((200, 200))
        smoothed = smooth_draws(estimate, draws, np.full(200, std**2), rng)
        intervals.append(np.quantile(measure_peaks(times, smoothed, slice(None)), [0.05, 0.95], 1))
        unsmoothed.append(np.quantile(draws.max(axis=1), 0.05))
    lower, upper = np.swapaxes(intervals, 0, 1)
    assert np.all(np.mean((lower < expected) & (expected < upper), axis=0) > 0.82)
    assert np.all(np.median(upper - lower, axis=0) < [0.005, 0.012, 0.15])
    assert np.mean(np.less(unsmoothed, 1)) < 0.2


def test_measure_trial_factor_keeps_the_correlation_in_time():
    trials = gaussian_filter1d(np.random.default_rng(0).standard_normal((450, 200)), 2, mode="wrap")
    factor = measure_trial_factor(trials)
    actual = [np.trace(factor.T @ factor, lag) / (200 - lag) for lag in (0, 4)]
    expected = np.exp(-np.square([0, 4]) / 16) / (4 * np.sqrt(np.pi)) / 450
    assert len(factor) == 100
    np.testing.assert_allclose(actual, expected, rtol=0.15)


def test_make_passband_factor_has_the_autocorrelation_of_an_ideal_filter():
    factor = make_passband_factor({"lowpass": 50, "sfreq": 200}, 600, np.random.default_rng(0))
    actual = [np.trace(factor.T @ factor, lag) / 600 for lag in range(4)]
    np.testing.assert_allclose(actual, np.sinc(np.arange(4) / 2), atol=0.02)
