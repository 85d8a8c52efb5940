import json
import struct

import mne
import mne_bids
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from sourceimg.sensors import open_recording, read_events
from sourceimg.sensors.io.bids import read_bids
from sourceimg.sensors.preprocessing.filtering import find_segment_boundaries

KIT = "formats/other_systems/KIT/MQKIT_125"


def write_bids(raw, root, datatype, **options):
    raw.info["line_freq"] = 50
    name = mne_bids.BIDSPath(subject="a", task="b", datatype=datatype, root=root)
    return mne_bids.write_raw_bids(raw, name, verbose="error", **options).fpath


def get_locations(info):
    return np.array([channel["loc"][:3] for channel in info["chs"]])


@pytest.mark.parametrize(
    ("system", "has_names", "has_fiducials"),
    [("Other", True, False), ("Other", False, True), ("EEGLAB", False, False)],
)
def test_read_bids_converts_sidecar_positions(system, has_names, has_fiducials, tmp_path):
    names = mne.channels.make_standard_montage("biosemi64").ch_names
    info = mne.create_info(names, 100.0, "eeg").set_montage("fsaverage_1005")
    expected, points = get_locations(info), info.get_montage().get_positions()
    names = names if has_names else [f"K{index}" for index in range(64)]
    raw = mne.io.RawArray(np.zeros((64, 100)), mne.create_info(names, 100.0, "eeg"))
    path = write_bids(raw, tmp_path, "eeg", allow_preload=True, format="BrainVision")
    rows = (f"{n}\t{y}\t{-x}\t{z}\n" for n, (x, y, z) in zip(names, 1e3 * expected, strict=True))
    path.with_name("sub-a_electrodes.tsv").write_text("name\tx\ty\tz\n" + "".join(rows))
    coordsystem = {"EEGCoordinateSystem": system, "EEGCoordinateUnits": "mm"}
    if has_fiducials:
        coordsystem["AnatomicalLandmarkCoordinateUnits"] = "cm"
        coordsystem["AnatomicalLandmarkCoordinates"] = {
            name: (points[name][[1, 0, 2]] * [100, -100, 100]).tolist()
            for name in ("nasion", "lpa", "rpa")
        }
    path.with_name("sub-a_coordsystem.json").write_text(json.dumps(coordsystem))
    np.testing.assert_allclose(get_locations(read_bids(path).info), expected, atol=1e-6)


def test_read_bids_leaves_captrak_positions_unchanged(real_data):
    path = real_data("formats/tiny_bids/sub-01/ses-eeg/eeg/sub-01_ses-eeg_task-rest_eeg.vhdr")
    table = np.loadtxt(path.with_name("sub-01_ses-eeg_electrodes.tsv"), str, skiprows=1)
    positions = read_bids(path).get_montage().get_positions()["ch_pos"]
    expected = {row[0]: row[1:4] for row in table}
    np.testing.assert_allclose(
        list(positions.values()), np.array([expected[n] for n in positions], float), atol=1e-9
    )


def test_open_recording_reads_epoched_ctf_in_bids(real_data, tmp_path):
    source = next(real_data("ctf_somatosensory").rglob("*.ds"))
    path = write_bids(mne.io.read_raw_ctf(source, verbose="error"), tmp_path, "meg")
    sidecar = path.with_suffix(".json")
    sidecar.write_text(json.dumps(json.loads(sidecar.read_text()) | {"RecordingType": "epoched"}))
    average = open_recording(path, bids=True)[0]
    assert (average.nave, len(average.times)) == (302, 313)


def test_read_bids_coregisters_kit_from_its_sidecars(real_data, tmp_path):
    files = {key: real_data(f"{KIT}.{key}") for key in ("mrk", "elp", "hsp")}
    raw = mne.io.read_raw_kit(real_data(f"{KIT}_2sec.con"), **files, verbose="error")
    actual = read_bids(write_bids(raw, tmp_path, "meg")).info["dev_head_t"]["trans"]
    np.testing.assert_allclose(actual, raw.info["dev_head_t"]["trans"], atol=1e-6)


def write_4d_run(directory, positions, normals, data, trial_count, fiducials, head_shape):
    """Write magnetometers at 500 Hz and a trigger channel. All points are in 4D's head frame."""

    def pack(layout, *values):
        content = struct.pack(f">{layout}", *values)
        return content + bytes(-len(content) % 8)

    def pack_block(kind, layout, *values):
        size = struct.calcsize(f">{layout}")
        return pack("4x 20s 40x I 32x", kind, size) + pack(layout, *values)

    count = len(data)
    names = [*(b"A%d" % number for number in range(1, count)), b"TRIGGER"]
    device_to_head = np.eye(4)
    device_to_head[2, 3], device_to_head[3] = 0.03, 1  # the last row holds scale factors
    config = pack("58x h 8x hh 40x 16d", count, 1, 2, *device_to_head.ravel())
    config += pack_block(b"B_E_table_used", "i 56x", 2) + pack_block(b"B_weights_used", "i 200x", 2)
    header = pack("8x h 2x i 12x f 16x i h 38x", 3, trial_count, 1 / 500, 1, count)
    header += trial_count * pack("i 52x", data.shape[1] // trial_count)
    for index, name in enumerate(names):
        is_meg = name != b"TRIGGER"
        config += pack("16s hH 4x ff 60x", name, index + 1, 1 if is_meg else 5, 1, 1)
        header += pack("16s h 2x f 40x i 36x", name, index + 1, 1, index)
        if is_meg:
            coil = np.ones((4, 4))
            coil[:3, :3] = Rotation.align_vectors(normals[index], [0, 0, 1])[0].as_matrix()
            coil[:3, 3] = positions[index]
        config += pack("48x 16d 40x", *coil.ravel()) if is_meg else pack("78x")
    samples = data.T.astype(">f4").tobytes()
    directory.mkdir()
    (directory / "config").write_bytes(config)
    header += pack("60x i 292x", 10**9) + pack("q", len(samples))
    (directory / "c,rfDC").write_bytes(samples + header)
    points = np.vstack([fiducials[[1, 2, 0, 0, 0]], head_shape])
    (directory / "hs_file").write_bytes(
        pack(f"12x i {points.size}d", len(head_shape), *points.flat)
    )


@pytest.mark.parametrize(("suffix", "trial_count"), [("", 1), (".pdf", 4)])
def test_open_recording_reads_4d_in_bids(suffix, trial_count, tmp_path):
    normals = np.random.default_rng(0).normal(size=(80, 3))
    normals[:, 2] = np.abs(normals[:, 2])
    normals /= np.linalg.norm(normals, axis=1, keepdims=True)
    positions, head_shape = (radius * normals + [0, 0, 0.04] for radius in (0.12, 0.09))
    data = np.random.default_rng(1).normal(scale=1e-13, size=(81, 1200))
    data[-1] = 6 * (np.arange(1200) % 300 // 5 == 30)
    fiducials = np.array([[0.1, 0, 0], [0, 0.075, 0], [0, -0.075, 0]])
    write_4d_run(tmp_path / "run", positions, normals, data, trial_count, fiducials, head_shape)
    raw = mne.io.read_raw_bti(tmp_path / "run/c,rfDC")
    parent = write_bids(raw, tmp_path / "bids", "meg").parent
    directory = next(parent.glob("*/")).rename(parent / f"sub-a_task-b_meg{suffix}")

    for raw in (open_recording(directory, bids=True), open_recording(tmp_path / "run")):
        np.testing.assert_allclose(raw.get_data("mag"), data[:-1], rtol=1e-6)
        actual = mne.transforms.apply_trans(raw.info["dev_head_t"], get_locations(raw.info)[:-1])
        np.testing.assert_allclose(actual, positions[:, [1, 0, 2]] * [-1, 1, 1], atol=1e-6)
        assert len(raw.info["dig"]) == 83
        assert read_events(raw).matching([6]).tolist() == [150, 450, 750, 1050]
        assert find_segment_boundaries(raw).tolist() == [*range(0, 1201, 1200 // trial_count)]
