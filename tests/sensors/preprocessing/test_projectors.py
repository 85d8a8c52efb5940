import mne
import numpy as np
import pytest

from sourceimg import sensors

SAMPLE = "mne_sample/MEG/sample/"


@pytest.fixture(scope="module")
def sample(real_data):
    raw = mne.io.read_raw(real_data(SAMPLE + "test_raw.fif"), preload=True)
    raw.info["bads"] = ["MEG 2443", "EEG 053"]
    return raw


def assert_same_data(actual, expected):
    scale = np.abs(expected).max(axis=-1, keepdims=True) + 1e-30
    np.testing.assert_allclose(actual / scale, expected / scale, atol=1e-6)


def test_apply_projectors_and_set_reference_match_mne(sample, real_data):
    saved = mne.read_proj(real_data(SAMPLE + "sample_audvis_ecg-proj.fif"))
    short = sample.copy().crop(0, 4)
    actual = sensors.set_reference(sensors.apply_projectors(short.copy(), saved))
    expected = (
        short.add_proj(saved).set_eeg_reference(projection=True, verbose="error").apply_proj()
    )
    assert actual.proj
    data = mne.pick_types(actual.info, meg=True, exclude=())
    assert_same_data(actual.get_data(data), expected.get_data(data))
    np.testing.assert_allclose(actual.get_data("eeg"), expected.get_data("eeg"), atol=1e-11)


def test_set_reference_to_named_channels_matches_mne(sample):
    eeg = sample.copy().crop(0, 1).pick("eeg", exclude="bads")
    actual = sensors.set_reference(eeg.copy(), ["eeg017", "EEG 024"])
    assert_same_data(actual.get_data(), eeg.set_eeg_reference(["EEG 017", "EEG 024"]).get_data())
    with pytest.raises(ValueError, match="EEG 053 is bad"):
        sensors.set_reference(sample.copy().crop(0, 1), "EEG 053")


def test_set_compensation_of_evoked_matches_mne_on_raw(real_data):
    path = real_data("ctf_somatosensory/somMDYO-18av.ds")
    average = sensors.set_compensation(sensors.open_recording(path)[0], 1)
    raw = mne.io.read_raw(path, preload=True).apply_gradient_compensation(1)
    assert average.compensation_grade == 1
    assert_same_data(average.data, raw.get_data(stop=313))


@pytest.mark.parametrize("kind", ["raw", "epochs", "strided epochs", "complex"])
def test_set_reference_does_not_propagate_nan_from_a_bad_channel(kind):
    rng, info = np.random.default_rng(0), mne.create_info(6, 100.0, ["eeg"] * 5 + ["eog"])
    info["bads"] = ["2"]
    data = rng.standard_normal((6, 40)) + (1j * rng.random((6, 40)) if kind == "complex" else 0)
    data[2, 3] = np.nan
    expected, good = data.copy(), [0, 1, 3, 4]
    expected[good] -= data[good].mean(axis=0)
    if kind.endswith("epochs"):
        data = data.copy("F" if "strided" in kind else "C")[None]
    inst = (mne.EpochsArray if data.ndim == 3 else mne.io.RawArray)(data, info)
    np.testing.assert_allclose(sensors.set_reference(inst).get_data().squeeze(), expected)


def test_apply_projectors_warns_if_bad_channels_reduce_a_projector(sample):
    short = sample.copy().crop(0, 1)
    vector = short.info["projs"][0]["data"]
    short.info["bads"] = [vector["col_names"][i] for i in np.argsort(abs(vector["data"][0]))[-40:]]
    with pytest.warns(RuntimeWarning, match="has been reduced to"):
        sensors.apply_projectors(short)


def test_set_compensation_of_preloaded_raw_matches_mne(real_data):
    raw = mne.io.read_raw(real_data("ctf_somatosensory/somMDYO-18av.ds"), preload=True)
    actual = sensors.set_compensation(raw.copy(), 0)
    assert actual.compensation_grade == 0 != raw.compensation_grade
    assert_same_data(actual.get_data(), raw.apply_gradient_compensation(0).get_data())


def test_set_reference_propagates_nan_only_to_eeg():
    data = np.ones((3, 5))
    data[0, 2] = np.nan
    evoked = mne.EvokedArray(data, mne.create_info(3, 100.0, ["eeg", "eeg", "eog"]))
    assert np.isnan(sensors.set_reference(evoked, "0").data).sum(axis=1).tolist() == [1, 1, 0]


@pytest.mark.parametrize("change", [sensors.set_reference, sensors.subtract_baseline])
def test_set_reference_and_subtract_baseline_reject_read_only_data(change, tmp_path):
    np.save(path := tmp_path / "trials.npy", np.random.default_rng(0).random((2, 3, 20)))
    info = mne.create_info(3, 100.0, "eeg")
    with pytest.raises(ValueError, match="read-only"):
        change(mne.EpochsArray(np.load(path, mmap_mode="r"), info, tmin=-0.1))


def test_apply_projectors_reapplies_active_projectors():
    evoked = mne.EvokedArray(np.eye(3), mne.create_info(3, 100.0, "eeg"))
    sensors.set_reference(evoked).data += 1
    np.testing.assert_allclose(sensors.apply_projectors(evoked).data, np.eye(3) - 1 / 3)
