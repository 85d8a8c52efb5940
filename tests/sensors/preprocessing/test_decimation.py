import mne
import numpy as np
import pytest

from sourceimg._utils import memory
from sourceimg.sensors import Band, make_epochs


@pytest.fixture
def raw():
    data = np.random.default_rng(0).standard_normal((3, 6000))
    raw = mne.io.RawArray(data, mne.create_info(3, 1000.0, "eeg"))
    return raw.set_annotations(mne.Annotations([1.001, 2.503, 4.007], 0, "tone"))


@pytest.mark.parametrize(
    ("lowpass", "tmin", "decim", "expected_decim"),
    [(40, -0.203, "auto", 5), (40, -0.03, "auto", 3), (0, -0.2, "auto", 1), (40, -0.2, 7, 7)],
)
def test_make_epochs_decimates_like_mne(raw, lowpass, tmin, decim, expected_decim):
    actual = make_epochs(raw, "tone", tmin=tmin, tmax=0.5, band=Band(lowpass=lowpass), decim=decim)
    raw.filter(None, lowpass or None)
    expected = mne.Epochs(raw, tmin=tmin, tmax=0.5, baseline=None, preload=True)
    expected.decimate(expected_decim).apply_baseline((None, 0))
    assert actual.info["sfreq"] == expected.info["sfreq"]
    np.testing.assert_allclose(actual.times, expected.times)
    np.testing.assert_allclose(actual.get_data(), expected.get_data(), atol=1e-10)


def test_make_epochs_rejects_aliasing_and_trials_that_exceed_the_memory(raw, monkeypatch):
    with pytest.raises(ValueError, match="aliasing at 50 Hz.*at most 20 Hz"):
        make_epochs(raw, "tone", tmin=-0.2, tmax=0.5, band=Band(lowpass=40), decim=20)
    monkeypatch.setattr(memory, "get_available_memory", lambda: 8 * 3 * 3 * 701 - 1)
    with pytest.raises(MemoryError, match="3 trials of 3 channels and 701 samples"):
        make_epochs(raw, "tone", tmin=-0.2, tmax=0.5)
