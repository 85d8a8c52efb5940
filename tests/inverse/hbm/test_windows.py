"""How a long interval is divided, and which of its times are fitted."""

import mne
import numpy as np
import pytest

from sourceimg.inverse.hbm.noise.temporal_groups import select_active_modes
from sourceimg.inverse.hbm.windows import MAX_SAMPLES, split_windows
from sourceimg.sensors.noise.temporal import compute_filter_correlation, compute_temporal_modes


def make_info(sfreq, lowpass):
    evoked = mne.EvokedArray(np.zeros((1, 5000)), mne.create_info(1, sfreq, "eeg"))
    return evoked.filter(None, lowpass).info


@pytest.mark.parametrize(
    ("sfreq", "lowpass", "duration", "is_single"),
    [(600, 40, 1.0, True), (250, 100, 1.0, True), (2000, 500, 1.0, False), (5000, 30, 1.0, False)],
)
def test_split_windows_keeps_a_usual_epoch_whole(sfreq, lowpass, duration, is_single):
    samples = np.arange(round(duration * sfreq))
    windows = split_windows(samples, make_info(sfreq, lowpass), None)
    assert (len(windows) == 1) == is_single
    assert max(map(len, windows)) <= MAX_SAMPLES
    np.testing.assert_array_equal(np.unique(windows), samples)


def test_select_active_modes_seldom_selects_noise():
    rng, sensitivity, basis = np.random.default_rng(0), np.linspace(0, 1, 60) ** 3, np.eye(80)
    draws = rng.standard_normal((200, 60, 80))
    counts = [select_active_modes(values, sensitivity, basis).shape[1] for values in draws]
    assert np.mean(np.less(counts, 80)) < 0.07


def test_select_active_modes_retains_a_brief_signal_in_few_modes():
    rng, times = np.random.default_rng(0), np.arange(200) / 200
    correlation = compute_filter_correlation(make_info(200, 40), len(times))
    basis = compute_temporal_modes(correlation).temporal_basis
    course = np.exp(-0.5 * ((times - 0.3) / 0.015) ** 2) @ basis
    course /= np.linalg.norm(course)
    values = rng.standard_normal((30, len(course))) + 2 * course
    selected = select_active_modes(values, np.ones(30), basis)
    np.testing.assert_allclose(selected.T @ selected, np.eye(selected.shape[1]), atol=1e-12)
    assert selected.shape[1] < len(course) / 4
    assert np.linalg.norm(course @ selected) > 0.95
