import mne
import numpy as np
import pytest
from edfio import Edf, EdfSignal
from scipy.io import loadmat, savemat

from sourceimg.sensors import open_recording


def test_open_recording_names_eeglab_trials_by_time_locking_event(tmp_path):
    path = tmp_path / "trials.set"
    info = mne.create_info(["Cz", "Pz"], 100.0, "eeg")
    mne.EpochsArray(np.zeros((2, 2, 50)), info, tmin=-0.1).export(path)
    stored = {key: value for key, value in loadmat(path).items() if not key.startswith("__")}
    events = [
        ("standard", 11.0, 1),
        ("target", 45.0, 1),
        ("standard", 52.0, 2),
        ("target", 61.0, 2),
    ]
    stored["event"] = np.array(events, [(key, object) for key in ("type", "latency", "epoch")])
    kinds = np.array(["standard", "target"], object)
    trials = [([1, 2], kinds, [0, 340]), ([3, 4], kinds, [-90, 0])]
    stored["epoch"] = np.array(
        trials, [(key, object) for key in ("event", "eventtype", "eventlatency")]
    )
    savemat(path, stored)
    assert list(mne.read_epochs_eeglab(path, verbose="error").event_id) == ["standard/target"]
    epochs = open_recording(path)
    assert [epochs[name].selection.tolist() for name in ("standard", "target")] == [[0], [1]]


@pytest.fixture
def edf(tmp_path):
    """Ten seconds of EEG beside a channel that is sampled twice as fast."""
    rng = np.random.default_rng(0)
    rates = {"Cz": 100, "Pz": 100, "EMG": 200}
    signals = [EdfSignal(rng.normal(size=10 * rate), rate, label=n) for n, rate in rates.items()]
    Edf(signals).write(tmp_path / "run.edf")
    return tmp_path / "run.edf"


def test_open_recording_preloads_edf_with_mixed_rates(edf):
    expected = mne.io.read_raw(edf, preload=True).get_data(start=333, stop=777)
    np.testing.assert_array_equal(open_recording(edf).get_data(start=333, stop=777), expected)


def test_open_recording_warns_about_a_truncated_file(edf):
    edf.write_bytes(edf.read_bytes()[:-2000])
    with pytest.warns(RuntimeWarning, match="run.edf may be incomplete"):
        open_recording(edf)
