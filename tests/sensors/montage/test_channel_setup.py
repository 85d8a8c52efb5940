import mne
import numpy as np
import pytest

from sourceimg.sensors.channel_names import find_channels
from sourceimg.sensors.montage.channel_setup import (
    drop_electrodes_without_position,
    set_up_channels,
)
from sourceimg.sensors.montage.positions import read_positions

CHAIN = ["Fp1", "F7", "T3", "T5", "O1", "O2", "T6", "T4", "F8", "Fp2"]


def make_raw(names):
    return mne.io.RawArray(np.zeros((len(names), 10)), mne.create_info(names, 100.0, "eeg"))


def test_set_up_channels_infers_types_unless_explicit():
    raw = make_raw(["Cz", "VEOG", "EKG 1", "EXG1", "EXG2", "Geography"])
    set_up_channels(raw, types={"exg*": "misc", "geography": "eeg"})
    assert raw.get_channel_types() == ["eeg", "eog", "ecg", "misc", "misc", "eeg"]


@pytest.mark.parametrize("template", ["EEG {}-A1", "{}-Cz", "{}:M2", "EEG {} - A1+A2", "{}-AV"])
def test_set_up_channels_positions_channels_with_a_common_reference(template):
    raw = make_raw([*map(template.format, CHAIN), "F3-C3"])
    set_up_channels(raw, montage=read_positions("fsaverage_1005"))
    assert drop_electrodes_without_position(raw) == ["F3-C3"]
    names = ["Fp1", "F7", "T7", "P7", "O1", "O2", "P8", "T8", "F8", "Fp2"]
    expected = make_raw(names).set_montage("fsaverage_1005").info["chs"]
    np.testing.assert_allclose(
        [c["loc"][:3] for c in raw.info["chs"]], [c["loc"][:3] for c in expected], atol=1e-9
    )
    assert find_channels(["t3"], raw.ch_names) == [template.format("T3")]


@pytest.mark.parametrize(
    ("references", "cause"),
    [([*CHAIN[1:], "Fp1"], "bipolar"), (5 * ["A1"] + 5 * ["A2"], "different ears")],
)
def test_set_up_channels_rejects_channels_without_a_common_reference(references, cause):
    raw = make_raw([f"EEG {a}-{b}" for a, b in zip(CHAIN, references, strict=True)])
    for match in ("name", "order"):
        with pytest.raises(ValueError, match=cause):
            set_up_channels(raw, montage=read_positions("biosemi16"), match=match)
    with pytest.raises(ValueError, match=cause):
        drop_electrodes_without_position(raw)
