import datetime
import shutil
import struct
import sys

import mne
import numpy as np
import pytest
from scipy.io import savemat

from sourceimg.sensors import open_recording, read_events

NAMES = mne.channels.make_standard_montage("biosemi16").ch_names
DATA = np.random.default_rng(0).normal(scale=10, size=(4, 16, 50)).astype("f4").astype(float)
SYSTEMS = "formats/other_systems"


@pytest.mark.filterwarnings("ignore::sourceimg._utils.warnings.DataWarning")
@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("EGI/test_egi_multiepoch_eprime.mff", (263, 4006)),
        ("GDF/test_1ch.gdf", (1, 4500)),
        ("antio/andy_101/Andy_101-raw.cnt", (128, 2464)),
        ("antio/andy_101/Andy_101-raw.eeg", (128, 2464)),
        ("curry/HPI.cdt", (307, 1251)),
        ("nedf/testdata.nedf", (33, 32538)),
    ],
)
def test_open_recording_reads_real_files(name, shape, real_data):
    raw = open_recording(real_data(f"{SYSTEMS}/{name}"))
    assert (len(raw.ch_names), raw.n_times) == shape


def test_open_recording_gives_one_event_per_egi_pulse(tmp_path):
    header = struct.pack(">i6hi5hih", 4, 2020, 1, 1, 10, 0, 0, 0, 250, 16, 1, 0, 0, 200, 1)
    data = np.vstack([np.hstack(DATA), np.arange(200) % 100 // 5 == 4])
    (tmp_path / "run.raw").write_bytes(header + b"ping" + data.T.astype(">f4").tobytes())
    raw = open_recording(tmp_path / "run.raw")
    np.testing.assert_allclose(raw.get_data("eeg"), 1e-6 * data[:16])
    assert read_events(raw).matching(["ping"]).tolist() == [20, 120]


def test_open_recording_reads_nicolet_as_eeg(tmp_path):
    fields = "elec_names=[Cz,Pz];start_ts=2020-01-01 10:00:00.000;num_samples=8;sample_freq=256;"
    fields += "conversion_factor=0.5;num_channels=2;rec_id=1;adm_id=1;pat_id=1"
    (tmp_path / "run.head").write_text(fields.replace(";", "\n"))
    np.arange(16, dtype="<i2").tofile(tmp_path / "run.data")
    actual = open_recording(tmp_path / "run.data").get_data("eeg")
    np.testing.assert_allclose(actual.T.ravel(), 0.5e-6 * np.arange(16))


def test_open_recording_reads_a_besa_average(tmp_path):
    header = f"Npts= 50 TSB= -100 DI= 10 SB= 1 SC= 200 Nchan= 16\n{' '.join(NAMES)}"
    np.savetxt(tmp_path / "tone.avr", DATA[0], header=header, comments="")
    [average] = open_recording(tmp_path / "tone.avr")
    np.testing.assert_allclose(average.data, 1e-6 * DATA[0])
    assert average.tmin == pytest.approx(-0.1)


def test_open_recording_reads_a_brainvision_average(tmp_path):
    raw = mne.io.RawArray(1e-6 * DATA[0], mne.create_info(NAMES, 100.0, "eeg"))
    raw.export(path := tmp_path / "tone.vhdr", verbose="error")
    fields = "Averaged=YES\nAveragedSegments=37\nDataFile="
    path.write_text(path.read_text("utf-8").replace("DataFile=", fields), "utf-8")
    with path.with_suffix(".vmrk").open("a") as file:
        file.write("Mk2=Time 0,,11,1,0\n")
    [average] = open_recording(path)
    assert (average.nave, average.tmin) == (37, pytest.approx(-0.1))


def test_open_recording_warns_about_a_truncated_marker_file(tmp_path):
    raw = mne.io.RawArray(np.zeros((1, 3000)), mne.create_info(["Cz"], 100.0, "eeg"))
    raw.set_annotations(mne.Annotations(np.arange(1, 30), 0, "tone"))
    raw.export(path := tmp_path / "run.vhdr", verbose="error")
    open_recording(path)
    markers = path.with_suffix(".vmrk")
    markers.write_bytes(b"".join(markers.read_bytes().splitlines(keepends=True)[:-10]))
    with pytest.warns(RuntimeWarning, match="marker file .* events end at 19.0 s"):
        open_recording(path)


@pytest.mark.parametrize("kind", ["raw", "epochs", "average"])
@pytest.mark.parametrize("scale", [1, 1e-6])
def test_open_recording_reads_fieldtrip_eeg_in_volts(kind, scale, tmp_path):
    montage = mne.channels.make_standard_montage("fsaverage_1005")
    positions = mne.channels.transform_to_head(montage).get_positions()["ch_pos"]
    points = np.array([positions[name] for name in NAMES])
    labels, times = np.array(NAMES, object), np.arange(-10, 40) / 100
    electrodes = {"label": labels, "unit": "mm", "coordsys": "ctf"}
    electrodes["chanpos"] = 1e3 * points[:, [1, 0, 2]] * [1, -1, 1]
    trials, trial_times = np.empty((2, 4), object)
    for index in range(4):
        trials[index], trial_times[index] = scale * DATA[index], times
    fields = {
        "raw": {"trial": trials[:1], "time": trial_times[:1], "fsample": 100},
        "epochs": {"trial": trials, "time": trial_times, "fsample": 100, "trialinfo": [3, 4, 3, 4]},
        "average": {"avg": trials[0], "time": times, "dof": np.full((16, 50), 12)},
    }[kind]
    savemat(tmp_path / "data.mat", {"tone": fields | {"label": labels, "elec": electrodes}})
    inst = open_recording(tmp_path / "data.mat", keep_positions=True)
    if kind == "average":
        [inst] = inst
        assert (inst.nave, inst.comment, inst.tmin) == (12, "tone", pytest.approx(-0.1))
    if kind == "epochs":
        assert (inst.events[:, 2].tolist(), inst.tmin) == ([3, 4, 3, 4], pytest.approx(-0.1))
    np.testing.assert_allclose(inst.get_data(), 1e-6 * (DATA if kind == "epochs" else DATA[0]))
    np.testing.assert_allclose([channel["loc"][:3] for channel in inst.info["chs"]], points)
    assert inst.info["lowpass"] == pytest.approx(50)


def test_open_recording_takes_fieldtrip_meg_geometry_from_the_original(real_data, tmp_path):
    with pytest.warns(RuntimeWarning, match="no geometry.*option info"):
        [average] = open_recording(real_data(f"{SYSTEMS}/fieldtrip/CTF/averaged_v7.mat"))
    assert (average.nave, average.get_channel_types().count("mag")) == (12, 271)

    original = real_data("ctf_somatosensory/somMDYO-18av.ds")
    raw = mne.io.read_raw_ctf(original, clean_names=True, verbose="error")
    expected = raw.apply_gradient_compensation(1).pick(["mag", "ref_meg"])
    structure = {
        "avg": expected.get_data(),
        "time": raw.times,
        "label": np.array(raw.ch_names, object),
    }
    savemat(tmp_path / "data.mat", {"data": structure | {"grad": {"balance": {"current": "G1BR"}}}})
    [average] = open_recording(tmp_path / "data.mat", info=original)
    assert (average.compensation_grade, average.ch_names) == (1, expected.ch_names)
    np.testing.assert_array_equal(average.info["chs"][-1]["loc"], expected.info["chs"][-1]["loc"])
    assert set(average.info["comps"][0]["data"]["col_names"]) <= set(average.ch_names)


@pytest.mark.parametrize("segment_names", ["ab", "abab"])
def test_open_recording_reads_mff_averages_and_segments(segment_names, tmp_path):
    from mffpy.bin_writer import BinWriter
    from mffpy.writer import Writer

    data = np.random.default_rng(0).normal(size=(len(segment_names), 33, 50)).astype("f4")
    writer, signal, categories = Writer(str(tmp_path / "run.mff")), BinWriter(250), {}
    for index, name in enumerate(segment_names):
        signal.add_block(data[index], offset_us=0 if index else None)
        start = 200_000 * index
        times = {"beginTime": start, "endTime": start + 200_000, "evtBegin": start + 40_000}
        segment = times | {"evtEnd": start + 40_000, "status": "bad" if index == 2 else "good"}
        categories.setdefault(name, []).append(segment)
    writer.addxml("fileInfo", recordTime=datetime.datetime(2020, 1, 1, tzinfo=datetime.UTC))
    writer.add_coordinates_and_sensor_layout("HydroCel GSN 32 1.0")
    writer.addxml("categories", categories=categories)
    writer.addbin(signal)
    writer.write()
    content = open_recording(tmp_path / "run.mff", keep_positions=True)
    if len(segment_names) == 2:
        inst, expected = content[1], data[1]
    else:
        inst, expected = content, data[[0, 1, 3]]
        assert [len(content[name]) for name in "ab"] == [1, 2]
    assert inst.tmin == pytest.approx(-0.04)
    np.testing.assert_allclose(inst.get_data(), 1e-6 * expected, rtol=1e-5)


def test_open_recording_reads_kit_trials(real_data, tmp_path):
    original = real_data(f"{SYSTEMS}/KIT/MQKIT_125_2sec.con")
    path = shutil.copyfile(original, tmp_path / "trials.sqd")
    with path.open("r+b") as file:  # four trials of 500 samples, 100 of them before the trigger
        file.seek(struct.unpack("<128xI", file.read(132))[0])
        file.write(struct.pack("<id4i", 3, 1000.0, 500, 100, 1, 4))
    epochs = open_recording(path)
    assert (len(epochs), epochs.tmin) == (4, pytest.approx(-0.1))
    expected = mne.io.read_raw_kit(original).get_data("mag")
    np.testing.assert_allclose(np.hstack(epochs.get_data("mag")), expected)


def write_curry_trials(path, trial_count_per_epoch):
    """Write `DATA` as four epochs of Curry 8 at 100 Hz, which start 100 ms before the trigger."""

    def format_list(key, rows):
        return (
            f"{key} START\n{key} END\n\n{key} START_LIST\n" + "\n".join(rows) + f"\n{key} END_LIST"
        )

    fields = "FileVersion=804 NumSamples=50 NumChannels=16 NumTrials=4 SampleFreqHz=100 "
    fields += "TriggerOffsetUsec=-100000 DataByteOrder=INTEL SampleTimeUsec=10000 AmplifierInfo=x "
    fields += "StartYear=2020 StartMonth=1 StartDay=1 StartHour=1 StartMin=0 StartSec=0 "
    fields += "StartMillisec=0 DEVICE_PARAMETERS DataUnit=uV NumChanThisGroup=16 DEVICE_PARAMETERS"
    points = mne.channels.make_standard_montage("biosemi16").get_positions()["ch_pos"].values()
    lists = {
        "LABELS": NAMES,
        "SENSORS": [f"{-1e3 * x} {-1e3 * y} {1e3 * z}" for x, y, z in points],
        "IMPEDANCE_VALUES": ["5 " * 16],
        "EPOCH_LABELS": ["left", "right"] * 2,
        "EPOCH_INFORMATION": [f"{trial_count_per_epoch} 1 {code} 1 1 0 0" for code in (3, 4, 3, 4)],
    }
    lines = [field.replace("=", " = ") for field in fields.split()]
    lines += [format_list(key, rows) for key, rows in lists.items()]
    path.with_suffix(".cdt.dpa").write_text("\n".join(lines))
    np.hstack(DATA).T.astype("<f4").tofile(path)
    return path


def test_open_recording_reads_curry_trials_and_names_averages_as_unsupported(tmp_path):
    epochs = open_recording(write_curry_trials(tmp_path / "trials.cdt", 1))
    assert epochs.tmin == pytest.approx(-0.1)
    np.testing.assert_allclose(epochs["right"].get_data(), 1e-6 * DATA[1::2])
    x, y, _ = epochs.get_montage().get_positions()["ch_pos"]["Fp1"]
    assert x < 0 < y
    with pytest.raises(ValueError, match="Curry's averages; export the trials"):
        open_recording(write_curry_trials(tmp_path / "averages.cdt", 20))


def test_open_recording_keeps_the_remedy_of_a_reader(tmp_path, monkeypatch):
    raw = mne.io.RawArray(1e-6 * np.hstack(DATA), mne.create_info(NAMES, 100.0, "eeg"))
    raw.set_annotations(mne.Annotations([1], 0, "Tone")).export(path := tmp_path / "run.edf")
    path.write_bytes(path.read_bytes().replace(b"Tone", "Töne".encode("latin-1")))
    with pytest.raises(ValueError, match="encoding='latin1'.*recording.options"):
        open_recording(path)
    assert open_recording(path, encoding="latin1").annotations.description.tolist() == ["Töne"]
    with pytest.raises(ValueError, match="preload must be true or false"):
        open_recording(path, preload=str(path))
    (path := tmp_path / "run.cnt").write_bytes(b"RIFF")
    monkeypatch.setitem(sys.modules, "antio", None)
    with pytest.raises(ValueError, match=r"antio.*sourceimg\[formats\]"):
        open_recording(path)
