import struct

import mne
import numpy as np
import pytest

from sourceimg.sensors import filter_band, make_epochs, open_recording, read_events
from sourceimg.sensors.preprocessing.filtering import find_segment_boundaries


def write_discontinuous_file(path, starts, label="Cz", signal=None):
    """Write records of 1 s and 200 samples, each with a pulse and an annotation at 0.25 s."""
    kind, size = path.suffix[1:].upper(), 3 if path.suffix == ".bdf" else 2

    def format_fields(width, *values):
        return b"".join(str(value).encode().ljust(width) for value in values)

    header = (b"\xffBIOSEMI" if size == 3 else b"0       ") + format_fields(80, "X", "X")
    header += format_fields(8, "01.01.20", "10.00.00", 768) + format_fields(44, f"{kind}+D")
    header += format_fields(8, len(starts), 1) + format_fields(4, 2)
    header += format_fields(16, label, f"{kind} Annotations") + format_fields(80, "", "")
    header += format_fields(8, "uV", "", *[-32768, -32768, 32767, 32767] * 2)
    header += format_fields(80, "", "") + format_fields(8, 200, 32) + format_fields(32, "", "")
    signal = np.tile(100 * (np.arange(200) == 50), (len(starts), 1)) if signal is None else signal
    samples = signal.astype("<i4").view(np.uint8).reshape(len(starts), 200, 4)[..., :size]
    lists = (f"+{start:g}\x14\x14\0+{start + 0.25:g}\x14tone\x14\0".encode() for start in starts)
    records = (a.tobytes() + b.ljust(32 * size, b"\0") for a, b in zip(samples, lists, strict=True))
    path.write_bytes(header + b"".join(records))
    return path


@pytest.mark.parametrize("suffix", ["edf", "bdf"])
def test_open_recording_keeps_events_on_their_samples_across_gaps(suffix, tmp_path):
    starts = 0.5 + np.array([0, 1, 2.4, 3.4, 4.4, 600, 601, 602])
    raw = open_recording(write_discontinuous_file(tmp_path / f"run.{suffix}", starts, "頭頂"))
    pulses = np.flatnonzero(raw.get_data("頭頂")[0] > 5e-5).tolist()
    assert read_events(raw).matching(["tone"]).tolist() == pulses == [*range(50, 1600, 200)]
    epochs = make_epochs(raw, "tone", tmin=-0.3, tmax=0.3)
    assert [i for i, log in enumerate(epochs.drop_log) if "across a break" in log] == [2, 5]

    (table := tmp_path / "events.csv").write_text("onset,type\n2.65,a\n100,a\n601.25,a\n")
    with pytest.warns(RuntimeWarning, match="1 rows"):
        assert read_events(raw, table=table).samples.tolist() == [450, 1250]


def test_open_recording_rejects_a_clock_that_restarts(tmp_path):
    with pytest.raises(ValueError, match="record at 3 s starts before the previous"):
        open_recording(write_discontinuous_file(tmp_path / "run.edf", [0, 1, 2, 0, 1]))


def test_open_recording_splits_at_a_biosemi_restart(tmp_path):
    status = np.zeros((4, 200), int)
    status[[0, 2]] = 1 << 16
    path = write_discontinuous_file(tmp_path / "run.bdf", range(4), "Status", status)
    assert find_segment_boundaries(open_recording(path)).tolist() == [0, 400, 800]


def test_open_recording_splits_at_an_erplab_boundary_code(tmp_path):
    raw = mne.io.RawArray(np.zeros((2, 500)), mne.create_info(["Cz", "Pz"], 100.0, "eeg"))
    raw.set_annotations(mne.Annotations([1, 2], 0, ["7", "-99"])).export(tmp_path / "run.set")
    assert find_segment_boundaries(open_recording(tmp_path / "run.set")).tolist() == [0, 200, 500]


# Two channels of 100 Hz with a restart before sample 400, and an event on each side of it.
SIGNAL = np.tile(7 + 100 * np.isin(np.arange(1000), [200, 420, 900]), (2, 1))
EVENT_SAMPLES = [200, 420, 900]


def write_neuroscan(directory, kind=2, dtype="<i2"):
    header = bytearray(900) + 2 * struct.pack("<10s 49x f 8x f", b"Cz", 204.8, 1)
    header[975:977] = b"Pz"
    samples = SIGNAL.T.astype(dtype).tobytes()
    struct.pack_into("<H 4x H", header, 370, 2, 100)
    struct.pack_into("<i 18x i", header, 864, 1000, len(header) + len(samples))
    table = b""
    # MNE puts an event one sample before its offset.
    for code, flags, sample in [(5, 0, 201), (0, 0xE0, 400), (5, 0, 421), (5, 0, 901)]:
        offset = len(header) + sample * len(samples) // 1000
        table += struct.pack("<HxBi" if kind == 1 else "<HxBi11x", code, flags, offset)
    path = directory / "run.cnt"
    path.write_bytes(header + samples + struct.pack("<Bii", kind, len(table), 0) + table)
    return path, "5"


def write_persyst(directory):
    SIGNAL.T.astype("<i2").tofile(directory / "run.dat")
    text = "[FileInfo] File=run.dat SamplingRate=100 Calibration=1 WaveformCount=2 DataType=0 "
    text += "[Patient] Sex=f Hand=r TestDate=01/01/2020 TestTime=23:59:50 [ChannelMap] Cz=1 Pz=2 "
    text += "[SampleTimes] 0=86330.0 200=86332.02 400=86396.0 600=86398.0 900=1.0 [Comments] "
    text += " ".join(f"{sample / 100},0,0,0,tone" for sample in EVENT_SAMPLES)
    (directory / "run.lay").write_text(text.replace(" ", "\n"))
    return directory / "run.lay", "tone"


def write_gdf(directory):
    """Write version 1.25, with ten records of 1 s."""
    header = b"GDF 1.25" + b"X".ljust(160) + b"2020010110000000"
    header += struct.pack("<q 44x q 3I", 768, 10, 1, 1, 2)
    header += b"Cz".ljust(16) + b"Pz".ljust(16) + b" " * 160 + 2 * b"uV".ljust(8)
    header += struct.pack("<4d 4q", *[-32768, -32768, 32767, 32767] * 2) + b" " * 160
    header += struct.pack("<4i 64x", 100, 100, 3, 3)
    records = SIGNAL.reshape(2, 10, 100).transpose(1, 0, 2).astype("<i2").tobytes()
    table = struct.pack("<BB2x I 4I 4H", 1, 100, 4, 201, 401, 421, 901, 5, 0x7FFE, 5, 5)
    (directory / "run.gdf").write_bytes(header + records + table)
    return directory / "run.gdf", "5"


def write_egi(directory):
    header = struct.pack(">i6hi5hih", 4, 2020, 1, 1, 10, 0, 0, 0, 100, 2, 1, 0, 0, 1000, 2)
    lines = [np.isin(np.arange(1000), samples) for samples in ([0, 400], EVENT_SAMPLES)]
    samples = np.vstack([SIGNAL, *lines]).T.astype(">f4").tobytes()
    (directory / "run.raw").write_bytes(header + b"epoctone" + samples)
    return directory / "run.raw", "tone"


def write_mef(directory):
    from pymef.mef_session import MefSession

    session, start = MefSession(str(directory / "run.mefd"), "", False, True), 1_600_000_000 * 10**6
    fields = {"sampling_frequency": 100, "units_conversion_factor": 1, "units_description": b"uV"}
    for name, signal in zip(("Cz", "Pz"), SIGNAL.astype(np.int32), strict=True):
        for segment, (first, stop, delay) in enumerate([(0, 400, 0), (400, 1000, 300)]):
            limits = (start + 10**4 * (sample + delay) for sample in (first, stop))
            metadata = fields | {"start_sample": first}, {"recording_time_offset": 0}
            session.write_mef_ts_segment_metadata(name, segment, "", "", *limits, *metadata)
            session.write_mef_ts_segment_data(name, segment, "", "", 100, signal[first:stop])
    records = [
        {"type": "Note", "time": start + 10**4 * t, "text": "tone"} for t in (200, 720, 1200)
    ]
    session.write_mef_records("", "", start, start + 13 * 10**6, 0, records)
    return directory / "run.mefd", "Note: tone"


WRITERS = {
    "Neuroscan": write_neuroscan,
    "Neuroscan, 32 bits": lambda directory: write_neuroscan(directory, 1, "<i4"),
    "Persyst": write_persyst,
    "GDF": write_gdf,
    "EGI": write_egi,
    "MEF": write_mef,
}


@pytest.mark.parametrize("name", WRITERS)
def test_open_recording_splits_at_a_restart_and_keeps_events_on_their_samples(name, tmp_path):
    path, event = WRITERS[name](tmp_path)
    raw = open_recording(path, keep_positions=True)
    np.testing.assert_allclose(raw.get_data([0, 1]), 1e-6 * SIGNAL, rtol=1e-6)
    assert find_segment_boundaries(raw).tolist() == [0, 400, 1000]
    assert read_events(raw).matching([event]).tolist() == EVENT_SAMPLES
    epochs = make_epochs(raw, event, tmin=-0.3, tmax=0.3)
    assert epochs.drop_log == ((), ("across a break",), ())


def test_open_recording_filters_neuralynx_segments_without_the_zeros_of_a_gap(tmp_path):
    """Two records of 512 samples at 1 kHz on each side of a gap of 500 samples."""
    for number, name in enumerate(("Cz", "Pz")):
        header = (
            "######## Neuralynx Data File Header\n-FileType CSC\n-RecordSize 1044\n"
            '-ApplicationName Cheetah "6.4.0"\n-TimeCreated 2020/01/01 10:00:00\n'
            f"-TimeClosed 2020/01/01 10:00:03\n-AcqEntName {name}\n-ADChannel {number}\n"
            "-AcquisitionSystem AcqSystem1 DigitalLynxSX\n-SamplingFrequency 1000\n"
            "-ADBitVolts 0.000001\n-InputRange 32767\n-InputInverted False\n"
            "-DSPLowCutFilterEnabled False\n-DSPHighCutFilterEnabled False\n"
        )
        records = (
            struct.pack("<Q3I512h", 1000 * start, number, 1000, 512, *[50] * 512)
            for start in (1000, 1512, 2524, 3036)
        )
        content = header.encode().ljust(2**14, b"\0") + b"".join(records)
        (tmp_path / f"{name}.ncs").write_bytes(content)
    raw = open_recording(tmp_path)
    assert find_segment_boundaries(raw).tolist() == [0, 1024, 1524, 2548]
    filtered = filter_band(raw, lowpass=40).get_data()
    np.testing.assert_allclose(np.delete(filtered, np.s_[1024:1524], axis=1), 50e-6)
