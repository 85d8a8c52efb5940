import mne
import numpy as np
import pytest

import sourceimg
from sourceimg.inverse.source_table import format_rows


def test_waveform_covers_the_epoch_and_the_table_has_its_intervals(head, two_dipoles):
    posterior, amplitudes = two_dipoles.posterior, np.linalg.norm(two_dipoles.moments, axis=1)
    truth = zip(posterior.sources, posterior.table(), amplitudes, (0.095, 0.11), strict=False)
    for source, row, amplitude, peak in truth:
        waveform = source.waveform
        np.testing.assert_array_equal(waveform.times, two_dipoles.evoked.times)
        np.testing.assert_array_equal(waveform.times[waveform.interval], posterior.times)
        np.testing.assert_array_equal(
            np.array(waveform.band())[:, waveform.interval], source.band()
        )
        expected, (lower, upper) = amplitude * head.bump(waveform.times, peak), waveform.band(0.9)
        assert 0.8 < np.mean((lower < expected) & (expected < upper)) < 1
        assert row["peak_low_ms"] - 1 < 1e3 * peak < row["peak_high_ms"] + 1
        assert row["peak_high_ms"] - row["peak_low_ms"] < 12
        assert row["peak_low_nAm"] < 1e9 * amplitude < row["peak_high_nAm"]
        onset = np.interp(0.5, head.bump(rise := np.linspace(0, peak, 999), peak), rise)
        assert row["onset_low_ms"] - 1 < 1e3 * onset < row["onset_high_ms"] + 1
    header, cells, *_ = format_rows(posterior.table())
    text = "{peak_ms:.0f} [{peak_low_ms:.0f}, {peak_high_ms:.0f}]".format_map(posterior.table()[0])
    assert cells[header.index("Peak (ms)")] == text


def test_extract_waveforms_measures_another_condition_and_its_trials(head, two_dipoles):
    rng, times, posterior = (
        np.random.default_rng(0),
        np.arange(-20, 60) / 200,
        two_dipoles.posterior,
    )
    gains = rng.uniform(0, 2, 40)
    trials = gains[:, None, None] * np.outer(two_dipoles.fields[:, 1], head.bump(times, 0.2))
    trials += 0.1 * head.std[:, None] * rng.standard_normal(trials.shape)
    epochs = mne.EpochsArray(trials, head.info, tmin=times[0]).reorder_channels(
        head.info.ch_names[::-1]
    )
    moments, amplitude = (
        posterior.extract_time_courses(epochs),
        np.linalg.norm(two_dipoles.moments[1]),
    )
    expected = np.outer(gains, [0, amplitude])
    np.testing.assert_allclose(moments[:, :2, 60], expected, atol=0.2 * amplitude)

    absent, present, *_ = posterior.extract_waveforms(epochs, 0.15, 0.25)
    np.testing.assert_allclose(present.moment, moments[:, 1].mean(axis=0), atol=1e-15)
    assert present.peak_latency.median == pytest.approx(0.2, abs=0.002)
    assert absent.peak_amplitude.median < 0.15 * amplitude
    # The trials' varying amplitude is noise that only the response has.
    expected_std = amplitude * gains.std() / np.sqrt(40)
    assert np.sqrt(present.noise_variance[60]) == pytest.approx(expected_std, rel=0.25)
    assert np.sqrt(present.noise_variance[0]) < 0.2 * expected_std
    with pytest.raises(ValueError, match="lack Cz"):
        posterior.extract_waveforms(epochs.drop_channels("Cz"))
    with pytest.raises(ValueError, match="positive even number, got 3"):
        present.draw_moments(3)


def test_band_has_a_width_in_windows_without_the_source(head, two_dipoles):
    def make_time_courses(times):
        return np.array([head.bump(times, 0.03, 0.008), head.bump(times, 0.13, 0.008)])

    evoked = head.evoked(lambda times: two_dipoles.fields @ make_time_courses(times))
    options = {"tmin": 0, "tmax": 0.16, "window": 0.08, "rng": 0}
    posterior = sourceimg.fit_hbm(evoked, *two_dipoles.inputs[1:], **options)
    assert [len(window.sources) for window in posterior.windows[::2]] == [1, 1]
    expected = np.linalg.norm(two_dipoles.moments, axis=1)[:, None] * make_time_courses(
        posterior.times
    )
    for source, moment in zip(posterior.sources, expected, strict=False):
        lower, upper = source.band(0.9)
        assert source.moment.all()
        assert np.min(upper - lower) > 0.01 * moment.max()
        assert np.mean((lower < moment) & (moment < upper)) > 0.75
        np.testing.assert_allclose(source.moment, moment, atol=0.25 * moment.max())
