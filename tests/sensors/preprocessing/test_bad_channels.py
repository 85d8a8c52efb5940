import mne
import numpy as np
import pytest

from sourceimg.sensors import (
    find_bad_channels,
    find_blinks,
    open_recording,
    read_positions,
    set_up_channels,
)
from sourceimg.sensors.preprocessing.bad_channels import compute_montage_agreement

SAMPLE = "mne_sample/MEG/sample/"


@pytest.fixture
def eeglab(real_data):
    raw = open_recording(real_data("formats/eeglab/test_raw.set")).load_data()
    montage = read_positions(real_data("formats/eeglab/test_chans.locs"))
    set_up_channels(raw, montage=montage, match="order")
    return raw


def test_find_bad_channels_on_sample_data_under_any_reference(real_data):
    raw = open_recording(real_data(SAMPLE + "test_raw.fif"))
    assert find_bad_channels(raw) == {"MEG 2443": "noisy", "EEG 053": "flat"}
    raw.pick("eeg").load_data().set_eeg_reference()
    assert list(find_bad_channels(raw)) == ["EEG 053"]


def test_find_bad_channels_has_no_false_positives_on_real_data(real_data, eeglab):
    files = [f"formats/erp_core_p3/sub-0{n}_ses-P3_task-P3_ave.fif" for n in range(15, 20)]
    averages = [item for file in files for item in open_recording(real_data(file))]
    ctf = open_recording(real_data("ctf_somatosensory/somMDYO-18av.ds"))
    brainvision = open_recording(real_data("formats/brainvision/test.vhdr"))
    for recording in (eeglab, brainvision, *averages, *ctf):
        assert find_bad_channels(recording) == {}


def test_find_bad_channels_detects_injected_defects(eeglab):
    noise = 1e-6 * np.random.default_rng(0).standard_normal(eeglab.n_times)
    eeglab["EEG 003", :] = 0.01
    eeglab["EEG 011", :] = eeglab["EEG 011", :][0] + 50 * noise
    eeglab["EEG 020", :] = eeglab["EEG 020", :][0] + 300 * noise * (eeglab.times > 150)
    eeglab["EEG 024", :] = 8 * eeglab["EEG 024", :][0]
    eeglab["EEG 028", :] = np.nan
    expected = {
        "EEG 003": "flat",
        "EEG 011": "noisy",
        "EEG 020": "noisy",
        "EEG 024": "noisy",
        "EEG 028": "not a number",
    }
    assert find_bad_channels(eeglab) == expected


def test_find_bad_channels_ignores_an_acquisition_pause(eeglab):
    eeglab[:, : eeglab.n_times // 2] = 0.0
    assert find_bad_channels(eeglab) == {}


def test_compute_montage_agreement_detects_shuffled_positions(eeglab):
    assert compute_montage_agreement(eeglab) > 0.9
    set_up_channels(eeglab.pick("eeg"), montage=make_shuffled_montage(eeglab), match="order")
    assert compute_montage_agreement(eeglab) < 0.5


def make_shuffled_montage(raw):
    points = np.random.default_rng(0).permutation([item["loc"][:3] for item in raw.info["chs"]])
    return mne.channels.make_dig_montage(
        dict(zip(raw.ch_names, points, strict=True)), coord_frame="head"
    )


def test_find_bad_channels_ignores_a_strong_focal_response():
    info = mne.create_info(mne.channels.make_standard_montage("biosemi64").ch_names, 250.0, "eeg")
    data = np.random.default_rng(0).standard_normal((64, 200))
    data[:, 80:120] += 300 * np.hanning(40) * np.r_[0, 3, np.ones(62)][:, None]
    assert find_bad_channels(mne.EvokedArray(data, info.set_montage("biosemi64"), -0.2)) == {}


@pytest.mark.parametrize("seconds", [2.0, 1.1])
def test_find_bad_channels_ignores_frequent_blinks(eeglab, seconds):
    samples = find_blinks(eeglab)[1:-1]
    blink = np.mean([eeglab.get_data(start=s - 25, stop=s + 25) for s in samples], axis=0)
    blink = (blink - blink[:, :1]) * np.hanning(50)
    for start in np.arange(100, eeglab.n_times - 100, 128 * seconds).astype(int):
        eeglab[:, start : start + 50] = eeglab[:, start : start + 50][0] + blink
    assert find_bad_channels(eeglab) == {}


def test_find_bad_channels_ignores_segments_annotated_as_bad(eeglab):
    noise = 3e-4 * np.random.default_rng(0).standard_normal(eeglab.n_times)
    eeglab["EEG 020", :] = eeglab["EEG 020", :][0] + noise * (eeglab.times < 80)
    eeglab.annotations.append(0, 80, "BAD_loose electrode")
    assert find_bad_channels(eeglab) == {}
