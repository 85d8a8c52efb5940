import mne
import pytest

from sourceimg.sensors import file_readers as reading
from sourceimg.sensors import open_recording

READERS = {
    "ave": reading.read_response,
    "cov": reading.read_covariance,
    "fwd": reading.read_forward,
    "raw": open_recording,
    "trans": reading.read_transform,
}


@pytest.mark.parametrize("kind", READERS)
def test_call_reader_names_wrong_empty_and_missing_files(kind, left_dipole, tmp_path):
    (tmp_path / "empty.fif").touch()
    for path in (left_dipole.ave if kind == "cov" else left_dipole.cov, tmp_path / "empty.fif"):
        with pytest.raises(ValueError, match=f"{path.name} cannot be read as"):
            READERS[kind](path)
    with pytest.raises(FileNotFoundError, match="absent.fif does not exist"):
        READERS[kind](tmp_path / "absent.fif")


def test_read_response_selects_by_name_or_index(left_dipole, tmp_path):
    averages = [left_dipole.epochs[:n].average() for n in (3, 5)]
    averages[0].comment, averages[1].comment = "tone/left", "tone/right"
    path = tmp_path / "two-ave.fif"
    mne.write_evokeds(path, averages)
    assert reading.read_response(path, "tone/left").nave == 3
    assert reading.read_response(path, "1").nave == 5
    for condition in (None, "tone"):
        with pytest.raises(ValueError, match=r"0 \('tone/left'\), 1 \('tone/right'\)"):
            reading.read_response(path, condition)


def test_mark_bad_channels_appends_and_rejects_unknown_names():
    info = mne.create_info(["EEG 052", "EEG 053"], 100.0, "eeg")
    info["bads"] = ["EEG 052"]
    reading.mark_bad_channels(info, ["eeg053", "EEG 052"])
    assert info["bads"] == ["EEG 052", "EEG 053"]
    with pytest.raises(ValueError, match="did you mean 'EEG 053'"):
        reading.mark_bad_channels(info, ["EEG 53"])
