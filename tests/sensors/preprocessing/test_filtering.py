import mne
import numpy as np
import pytest

from sourceimg.sensors.preprocessing.epochs import make_epochs
from sourceimg.sensors.preprocessing.filtering import Band, filter_band


@pytest.fixture
def raw():
    data = np.random.default_rng(0).standard_normal((3, 15000)) + [[1e3], [0], [0]]
    data[2] = 0
    data[2, [60, 700, 790, 4100, 9000, 14870]] = 1
    info = mne.create_info(3, 250.0, ["eeg", "eeg", "stim"])
    return mne.io.RawArray(data, info, first_samp=123)


@pytest.mark.parametrize(("highpass", "lowpass"), [(0, 40), (0.5, 30), (1, 0)])
def test_filter_band_and_make_epochs_match_mne(highpass, lowpass, raw):
    raw.set_annotations(mne.Annotations([20.0], 0, ["EDGE"]))
    expected = raw.copy().filter(highpass or None, lowpass or None)
    filtered = filter_band(raw, highpass, lowpass)
    np.testing.assert_allclose(filtered.get_data(), expected.get_data(), atol=1e-9)
    assert filtered.annotations.onset == pytest.approx(raw.annotations.onset)
    for edge in ("highpass", "lowpass"):
        assert filtered.info[edge] == expected.info[edge]
    epochs = make_epochs(raw, [1], tmin=-0.2, tmax=0.5, band=Band(highpass, lowpass))
    expected_epochs = mne.Epochs(expected, mne.find_events(raw, shortest_event=1), 1, -0.2, 0.5)
    np.testing.assert_allclose(epochs.get_data(), expected_epochs.get_data(), atol=1e-9)


def test_filter_band_removes_only_line_harmonics(raw):
    waves = {hertz: np.sin(2 * np.pi * hertz * raw.times) for hertz in (45, 50, 100)}
    raw[0, :] = sum(waves.values())
    filtered = filter_band(raw, lowpass=0, line=50).get_data()[0]
    np.testing.assert_allclose(filtered[1000:-1000], waves[45][1000:-1000], atol=0.01)


def test_filter_band_matches_mne_on_evoked(raw):
    evoked = make_epochs(raw, [1], tmin=-0.2, tmax=0.5).average()
    np.testing.assert_allclose(
        filter_band(evoked).data, evoked.copy().filter(None, 40).data, atol=1e-9
    )
    with pytest.warns(RuntimeWarning, match="distorts them"):
        filter_band(evoked, highpass=0.1)


def test_make_epochs_drops_only_the_trial_with_nan(raw):
    whole = make_epochs(raw, [1], tmin=-0.2, tmax=0.2, band=Band(lowpass=40))
    raw[1, 845:847] = np.nan
    epochs = make_epochs(raw, [1], tmin=-0.2, tmax=0.2, band=Band(lowpass=40))
    assert epochs.drop_log[2] == ("not a number",)
    np.testing.assert_allclose(epochs.get_data(), np.delete(whole.get_data(), 2, 0), atol=1e-9)


@pytest.mark.parametrize("line", [0, 50])
def test_filter_band_is_equal_in_memory_and_on_disk(raw, line, tmp_path):
    raw.set_annotations(mne.Annotations([30.0], 5.0, ["boundary"]))
    raw.save(tmp_path / "run_raw.fif", fmt="double")
    on_disk = mne.io.read_raw(tmp_path / "run_raw.fif")
    actual, expected = (filter_band(inst, 1, 60, line) for inst in (on_disk, raw))
    assert not on_disk.preload
    np.testing.assert_allclose(actual.get_data(), expected.get_data(), atol=1e-8)
    assert actual.annotations.onset == pytest.approx(expected.annotations.onset)


def test_filter_band_confines_nan_to_the_kernel_length(raw):
    raw[1, 5000] = np.nan
    assert np.isnan(filter_band(raw).get_data()).sum() == len(Band(0, 40).make_kernel(250.0))


def test_filter_band_matches_mne_on_epochs():
    data = np.random.default_rng(0).standard_normal((5, 4, 200))
    epochs = mne.EpochsArray(data, mne.create_info(4, 100.0, "eeg"))
    actual = filter_band(epochs, 0, 30).get_data()
    np.testing.assert_allclose(actual, epochs.filter(None, 30).get_data(), atol=1e-12)
