import mne
import numpy as np
import pytest

from sourceimg.sensors.montage.positions import place_electrodes, read_positions

NAMES = ["Fp1", "Fp2", "F3", "F4", "C3", "C4", "P3", "P4", "O1", "O2", "T7", "T8", "Fz", "Cz", "Pz"]


def get_positions(info):
    return np.array([channel["loc"][:3] for channel in info["chs"]])


def load_positions(source, names=NAMES, match="name"):
    info = mne.create_info(names, 100.0, "eeg")
    place_electrodes(info, read_positions(source), match)
    return get_positions(info)


@pytest.fixture(scope="module")
def cap():
    return get_positions(mne.create_info(NAMES, 100.0, "eeg").set_montage("fsaverage_1005"))


def write_positions(path, points, separator="\t", decimal=".", header=True, end="\n", names=NAMES):
    rows = [
        [n, *(f"{x:.7f}".replace(".", decimal) for x in p)]
        for n, p in zip(names, points, strict=True)
    ]
    rows = [["Name", "X", "Y", "Z"]] * header + rows
    path.write_bytes(end.join(map(separator.join, rows)).encode())
    return path


def test_place_electrodes_matches_vendor_and_legacy_names(cap):
    names = [f"EEG {name.upper()}-REF".replace("T7", "T3") for name in NAMES]
    np.testing.assert_allclose(load_positions("FSaverage_1005", names), cap, atol=1e-9)


@pytest.mark.parametrize("unit", [1, 100, 1000])
@pytest.mark.parametrize(
    "form",
    [{}, {"separator": ";", "decimal": ",", "end": "\r\n"}, {"separator": ","}]
    + [{"separator": " ", "header": False}, {"separator": " ", "decimal": ","}],
)
def test_read_positions_accepts_all_table_formats_and_units(form, unit, cap, tmp_path):
    np.testing.assert_allclose(
        load_positions(write_positions(tmp_path / "cap.txt", cap * unit, **form)), cap, atol=1e-6
    )


def test_read_positions_infers_the_frame_and_rejects_a_mirror_image(cap, tmp_path):
    rotated = cap[:, [1, 0, 2]] * [1, -1, 1] - [0, 0, 0.04]
    np.testing.assert_allclose(
        load_positions(write_positions(tmp_path / "cap.csv", rotated)), cap, atol=1e-5
    )
    with pytest.raises(ValueError, match="mirror image"):
        load_positions(write_positions(tmp_path / "cap.csv", cap[:, [1, 0, 2]]))


def test_read_positions_takes_the_frame_from_fiducials(cap, tmp_path):
    points = np.vstack([cap, [[0, 0.1, 0], [-0.08, 0, 0], [0.08, 0, 0]]])
    moved = mne.transforms.apply_trans(mne.transforms.rotation(1, 2, 3), points) + 0.3
    names = [f"E{number}" for number in range(len(cap))]
    path = write_positions(
        tmp_path / "cap.sfp", moved, header=False, names=[*names, "FidNz", "LPA", "RPA"]
    )
    np.testing.assert_allclose(load_positions(path, names), cap, atol=1e-6)


def test_place_electrodes_matches_unknown_names_only_by_order(cap, tmp_path):
    path, numbered = (
        write_positions(tmp_path / "cap.tsv", cap),
        [f"EEG {n:03}" for n in range(len(cap))],
    )
    with pytest.raises(ValueError, match='Only 0 of the 15.*"order"'):
        load_positions(path, numbered)
    np.testing.assert_allclose(load_positions(path, numbered, "order"), cap, atol=1e-6)
    with pytest.raises(ValueError, match="15 positions cannot be matched by order to 14"):
        load_positions(path, numbered[1:], "order")


def test_read_positions_rejects_outliers_and_duplicate_names(cap, tmp_path):
    with pytest.raises(ValueError, match="far from the others"):
        load_positions(write_positions(tmp_path / "cap.tsv", np.vstack([cap[:-1], 1000 * cap[-1]])))
    with pytest.raises(ValueError, match="line 16: the name 'Fp1' is empty or duplicated"):
        load_positions(write_positions(tmp_path / "cap.tsv", cap, names=[*NAMES[:-1], "Fp1"]))


def test_read_positions_matches_mne_on_hpts(real_data):
    path = real_data("formats/brainvision/test.hpts")
    names = ["FP1", "F3", "Cz", "O2", "P7"]
    info = mne.create_info(names, 100.0, "eeg").set_montage(mne.channels.read_dig_hpts(path))
    np.testing.assert_allclose(load_positions(path, names), get_positions(info), atol=1e-9)


@pytest.mark.parametrize("file", ["formats/edf/biosemi.hpts", "formats/eeglab/test_chans.locs"])
def test_read_positions_of_idealised_montages_are_near_the_standard(file, real_data, cap):
    distances = np.linalg.norm(load_positions(real_data(file))[2:] - cap[2:], axis=1)
    assert distances.mean() < 0.025


def test_place_electrodes_preserves_meg_digitisation(real_data, tmp_path):
    info = mne.io.read_info(real_data("mne_sample/MEG/sample/test_raw.fif"))
    electrode = mne.io.constants.FIFF.FIFFV_POINT_EEG
    head = [point["r"] for point in info["dig"] if point["kind"] != electrode]
    place_electrodes(info, read_positions("mgh60"))
    mne.io.write_info(tmp_path / "x-info.fif", info)
    points = mne.io.read_info(tmp_path / "x-info.fif")["dig"]
    np.testing.assert_array_equal([p["r"] for p in points if p["kind"] != electrode], head)
    assert sum(point["kind"] == electrode for point in points) >= 60
