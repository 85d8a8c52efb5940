import mne
import numpy as np
import pytest
from scipy.io import savemat

from sourceimg._utils.warnings import DataWarning
from sourceimg.sensors import open_recording, read_positions
from sourceimg.sensors.montage.channel_setup import (
    drop_electrodes_without_position,
    set_up_channels,
)

OTHER = "formats/other_systems"


def get_locations(info):
    return np.array([info["chs"][pick]["loc"][:3] for pick in mne.pick_types(info, eeg=True)])


def save_fif(path, names, points):
    raw = mne.io.RawArray(np.zeros((len(names), 10)), mne.create_info(names, 100.0, "eeg"))
    positions = dict(zip(names, points, strict=True))
    raw.set_montage(mne.channels.make_dig_montage(positions, coord_frame="head")).save(path)
    return path


@pytest.mark.parametrize(
    "name",
    ["mne_sample/MEG/sample/test_raw.fif", "formats/erp_core_p3/sub-015_ses-P3_task-P3_ave.fif"],
)
def test_open_recording_leaves_digitized_positions_unchanged(name, real_data):
    expected, content = mne.io.read_info(real_data(name)), open_recording(real_data(name))
    actual = (content[0] if isinstance(content, list) else content).info
    np.testing.assert_array_equal(get_locations(actual), get_locations(expected))
    assert actual["dig"] == expected["dig"]


def test_open_recording_converts_a_fif_file_in_centimetres(real_data):
    path = real_data(f"{OTHER}/montage/egi_dig_raw.fif")
    with pytest.warns(DataWarning, match="read as cm"):
        actual = get_locations(open_recording(path).info)
    np.testing.assert_allclose(actual, get_locations(mne.io.read_info(path)) / 100, atol=1e-6)


def test_open_recording_applies_the_fiducials_of_a_real_eeglab_file(real_data):
    path = real_data(f"{OTHER}/EEGLAB/test_raw_chanloc_fids.set")
    # MNE scales and rotates the electrodes, but leaves the fiducials in cm with x to the nose.
    points = mne.io.read_raw(path, verbose="error").get_montage().get_positions()
    fiducials = [points[name][[1, 0, 2]] * [-0.01, 0.01, 0.01] for name in ("nasion", "lpa", "rpa")]
    expected = mne.channels.make_dig_montage(points["ch_pos"], *fiducials)
    expected = list(mne.channels.transform_to_head(expected).get_positions()["ch_pos"].values())
    np.testing.assert_allclose(get_locations(open_recording(path).info), expected, atol=1e-6)


def test_open_recording_lifts_the_spherical_cap_of_a_real_eeglab_file(real_data):
    raw = open_recording(real_data(f"{OTHER}/EEGLAB/test_raw_chanloc.set"))
    actual = raw.get_montage().get_positions()["ch_pos"]
    standard = read_positions("fsaverage_1005").get_positions()["ch_pos"]
    distances = [np.linalg.norm(actual[n] - standard[n]) for n in actual.keys() & standard.keys()]
    assert len(distances) > 30
    assert np.mean(distances) < 0.02


def test_open_recording_moves_curry_electrodes_to_the_frame_of_the_meg(real_data):
    path = real_data(f"{OTHER}/curry/HPI.cdt")
    stored, actual = mne.io.read_raw(path, verbose="error").info, open_recording(path).info
    expected = [p["r"] for p in stored["dig"] if p["kind"] == mne.io.constants.FIFF.FIFFV_POINT_EEG]
    np.testing.assert_allclose(get_locations(actual), expected, atol=1e-6)
    assert actual["dev_head_t"] == stored["dev_head_t"]


@pytest.mark.parametrize("nosedir", ["+X", "+Y"])
def test_open_recording_applies_the_eeglab_nose_direction(nosedir, template_cap, tmp_path):
    points = template_cap[1]
    stored = 100 * (points if nosedir == "+Y" else points[:, [1, 0, 2]] * [1, -1, 1])
    rows = [(f"K{index}", *point) for index, point in enumerate(stored)]
    chanlocs = np.array(rows, [(key, object) for key in ("labels", "X", "Y", "Z")])
    fields = dict(data=np.zeros((64, 10)), nbchan=64, pnts=10, trials=1, srate=100.0, event=[])
    savemat(tmp_path / "run.set", fields | dict(chanlocs=chanlocs, chaninfo={"nosedir": nosedir}))
    actual = get_locations(open_recording(tmp_path / "run.set").info)
    np.testing.assert_allclose(actual, points, atol=1e-9)


def test_open_recording_realigns_a_wrongly_declared_head_frame(template_cap, tmp_path):
    names, points, _ = template_cap
    path = save_fif(tmp_path / "run_raw.fif", names, points[:, [1, 0, 2]] * [1, -1, 1])
    with pytest.warns(DataWarning, match="realigned by their 10-05 names"):
        np.testing.assert_allclose(get_locations(open_recording(path).info), points, atol=1e-6)


def test_open_recording_removes_invalid_positions_until_a_montage_is_set(template_cap, tmp_path):
    names, points, _ = template_cap
    with pytest.warns(DataWarning, match="cannot be used.*mirror image"):
        raw = open_recording(save_fif(tmp_path / "run_raw.fif", names, points * [-1, 1, 1]))
    with pytest.raises(ValueError, match="mirror image.*give a montage"):
        drop_electrodes_without_position(raw)
    set_up_channels(raw, montage=read_positions("fsaverage_1005"))
    assert drop_electrodes_without_position(raw) == []
    np.testing.assert_allclose(get_locations(raw.info), points, atol=1e-7)
