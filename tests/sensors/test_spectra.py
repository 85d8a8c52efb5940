import mne
import numpy as np
import pytest

from sourceimg.sensors.spectra import BandSpectrum, DataWindow, choose_segment_length

INFO = mne.create_info(300, 100.0, "eeg")


def make_noise(seconds, seed=0):
    return mne.io.RawArray(np.random.default_rng(seed).standard_normal((300, 100 * seconds)), INFO)


@pytest.mark.parametrize("lengths", [[20], [1, 1, 1], [3, 5]])
def test_band_spectrum_has_the_mean_and_variance_of_white_noise(lengths):
    """A cross-spectrum of independent channels has the variance ``power² / n_samples``."""
    raw = mne.concatenate_raws([make_noise(length, seed) for seed, length in enumerate(lengths)])
    window = DataWindow.from_instance(raw, raw.ch_names, None, None)
    spectrum = BandSpectrum.from_window(window, 10, 20, choose_segment_length(10, 20, window))
    covariance = spectrum.matrix.real / (10 / 50)
    assert np.diag(covariance).mean() == pytest.approx(1, abs=0.04)
    assert 1 / covariance[np.triu_indices(300, 1)].var() == pytest.approx(
        spectrum.n_samples, rel=0.08
    )


def test_get_segment_offsets_avoids_bad_annotations():
    raw = make_noise(10).crop(1).set_annotations(mne.Annotations([3, 8.5], [1, 0.5], "BAD_blink"))
    window = DataWindow.from_instance(raw, raw.ch_names, 0.5, None)
    assert window.get_segment_offsets(200).tolist() == [0, 50, 350, 475, 600]
