import mne
import numpy as np
import pytest

from sourceimg.sensors.preprocessing.epochs import make_epochs
from sourceimg.sensors.preprocessing.rejection import reject_trials


@pytest.fixture
def raw():
    """Ten events a second apart, coded 1, 2, 1, ... and annotated left, right, left, ..."""
    data = np.random.default_rng(0).standard_normal((4, 1200)) * [[1e-6], [1e-6], [1e-13], [0]]
    data[3, 100:1100:100] = [1, 2] * 5
    raw = mne.io.RawArray(data, mne.create_info(4, 100.0, ["eeg", "eeg", "mag", "stim"]))
    return raw.set_annotations(mne.Annotations(np.arange(1, 11), 0, ["left", "right"] * 5))


def extract_epochs(raw, events=(1, 2), tmax=0.5):
    return make_epochs(raw, events, tmin=-0.2, tmax=tmax)


def scale_trial(raw, channel, trial, factor):
    span = slice(100 * (trial + 1), 100 * (trial + 1) + 50)
    raw[channel, span] = factor * raw[channel, span][0]


def test_make_epochs_is_equal_for_codes_and_annotations(raw):
    by_code = extract_epochs(raw, [2])
    np.testing.assert_array_equal(by_code.events[:, 0], [200, 400, 600, 800, 1000])
    np.testing.assert_array_equal(by_code.get_data(), extract_epochs(raw, ["right"]).get_data())


def test_make_epochs_lists_available_events_for_a_missing_one(raw):
    with pytest.raises(ValueError, match="no event 7.*1, 2"):
        extract_epochs(raw, [1, 7])
    with pytest.raises(ValueError, match="no event 'lefty'.*'left', 'right'"):
        extract_epochs(raw, ["lefty"])
    with pytest.raises(ValueError, match="no event 1.*has: 'left', 'right'"):
        extract_epochs(raw.pick("eeg"))


def test_make_epochs_rejects_times_in_milliseconds(raw):
    with pytest.raises(ValueError, match="in seconds"):
        extract_epochs(raw, tmax=500)


def test_reject_trials_ranks_variance_across_sensor_types(raw):
    scale_trial(raw, 0, trial=3, factor=5)
    scale_trial(raw, 2, trial=7, factor=5)
    epochs = extract_epochs(raw)
    retained = reject_trials(epochs, fraction=0.2)
    assert [i for i, log in enumerate(retained.drop_log) if log] == [3, 7]
    assert len(epochs) == 10


def test_reject_trials_ignores_bad_channels(raw):
    scale_trial(raw, 0, trial=3, factor=100)
    scale_trial(raw, 1, trial=5, factor=30)
    scale_trial(raw, 1, trial=6, factor=2)
    raw.info["bads"] = ["0"]
    retained = reject_trials(extract_epochs(raw), amplitude={"eeg": 30e-6}, fraction=0.1)
    dropped = {i: log for i, log in enumerate(retained.drop_log) if log}
    assert dropped == {5: ("1",), 6: ("largest variance",)}


def test_reject_trials_raises_if_no_trial_remains(raw):
    with pytest.raises(ValueError, match="Every trial exceeds"):
        reject_trials(extract_epochs(raw), amplitude={"eeg": 1e-9})


def test_reject_trials_finds_outliers_within_each_condition(raw):
    for trial in range(1, 10, 2):
        scale_trial(raw, 0, trial, factor=20)
    scale_trial(raw, 2, trial=4, factor=10)
    retained = reject_trials(extract_epochs(raw), outlier=5)
    assert {i: log for i, log in enumerate(retained.drop_log) if log} == {4: ("outlier",)}


def test_make_epochs_drops_trials_at_bad_segments_and_boundaries(raw):
    raw.annotations.append([2.3, 4.1, 6.6], [0.1, 3.0, 0.1], ["BAD_move", "boundary", "bad"])
    dropped = {i: log for i, log in enumerate(extract_epochs(raw).drop_log) if log}
    assert dropped == {1: ("marked as bad",), 3: ("across a break",)}
