import mne
import numpy as np
import pytest

from sourceimg.sensors.io.events import check_events_present, read_events

TABLE_FORMATS = {
    "tabs": "onset\tduration\ttrial_type\n1.5\t0\tloud tone\n12.25\tn/a\tflash\n",
    "windows": "\ufeffonset,trial_type\r\n1.5,loud tone\r\n12.25,flash\r\n",
    "full width": "onset,trial_type\n１．５,loud tone\n12.25,flash\n",
    "german": "Onset;Trial Type\n1,5;loud tone\n12,25;flash\n;\n",
    "quoted commas": 'onset,trial_type\n"1,5",loud tone\n"12,25",flash\n',
    "titled": "Run 1\n\ncondition; onset (ms)\nloud tone; 1500\n\nflash; 12250\n",
    "spaces": '# events\nsample  event\n 150  "loud tone"\n1225  flash\n',
}


@pytest.fixture
def raw():
    info = mne.create_info(["Cz", "STI 014"], 100.0, ["eeg", "stim"])
    return mne.io.RawArray(np.zeros((2, 2000)), info, first_samp=700)


def read_events_from_text(raw, tmp_path, text, **options):
    (tmp_path / "events.csv").write_bytes(text.encode())
    return read_events(raw, table=tmp_path / "events.csv", **options)


@pytest.mark.parametrize("form", TABLE_FORMATS)
def test_read_events_accepts_all_table_formats(form, raw, tmp_path):
    events = read_events_from_text(raw, tmp_path, TABLE_FORMATS[form])
    assert events.samples.tolist() == [850, 1925]
    assert events.names.tolist() == ["loud tone", "flash"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("onset,trial_type\n1,5,tone\n", "line 2 has 3 cells, not 2.*decimal commas"),
        ("sample;trial_type\n1,500;tone\n", "line 2: '1,500' is not a plain number"),
        ("sample;trial_type\n1.500;tone\n", "line 2.*thousands separator"),
        ("onset,trial_type\n1500,tone\n", "outside the recording.*in seconds"),
        ("start,trial_type\n1.5,tone\n", "needs a column headed 'onset'.*start, trial_type"),
        ("onset,kind\n1.5,tone\n", "choose a column among onset, kind"),
        ("onset,trial_type\n1.5 s,tone\n2,tone\n", "line 2: '1.5 s' is not a plain number"),
        ("onset,trial_type\n", "no row"),
    ],
)
def test_read_events_rejects_ambiguous_tables(text, cause, raw, tmp_path):
    with pytest.raises(ValueError, match=cause):
        read_events_from_text(raw, tmp_path, text)


def test_read_events_reads_names_codes_or_a_custom_column(raw, tmp_path):
    text = "onset,trial_type,value,side\n1,tone,3,left\n2,tone,4,right\n"
    assert read_events_from_text(raw, tmp_path, text).matching([4]).tolist() == [900]
    assert read_events_from_text(raw, tmp_path, text).matching(["tone"]).tolist() == [
        800,
        900,
    ]
    assert read_events_from_text(raw, tmp_path, text, column="Side").matching(
        ["left"]
    ).tolist() == [800]


def test_read_events_does_not_offset_mne_event_files(raw, tmp_path):
    mne.write_events(tmp_path / "run-eve.fif", np.array([[850, 0, 2]]))
    assert read_events(raw, table=tmp_path / "run-eve.fif").matching([2]).tolist() == [850]


def test_matching_by_name_tag_pattern_or_code(raw):
    names = ["tone/left", "tone/right", "Stimulus/S  7", "7", "Response/R  7"]
    raw.set_annotations(mne.Annotations([1, 2, 3, 4, 5], 0, names))
    events = read_events(raw)
    assert (
        events.samples.tolist()
        == mne.events_from_annotations(raw, {n: 1 for n in names})[0][:, 0].tolist()
    )
    for requested, seconds in {"tone": [1, 2], "LEFT": [1], "*right": [2], 7: [3, 4]}.items():
        assert events.matching([requested]).tolist() == [700 + 100 * second for second in seconds]


def test_read_events_ignores_transitional_trigger_codes(raw):
    raw[1, 100:110] = np.array([1] + [5] * 9)
    raw[1, 300:301] = 1
    events = read_events(raw, stim_channel="sti014")
    assert (events.samples.tolist(), events.codes.tolist()) == ([801, 1000], [5, 1])
    assert read_events(raw, mask=3).codes.tolist() == [1, 1]


def test_read_events_warns_about_unused_events(raw, tmp_path):
    with pytest.warns(RuntimeWarning, match="1 rows of .* have no time"):
        events = read_events_from_text(
            raw, tmp_path, "onset,type\nn/a,tone\n1,tone\n2,Tone\n3,to\xa0ne\n"
        )
    assert events.matching(["tone"]).tolist() == [800, 1000]
    with pytest.warns(RuntimeWarning, match="'Tone' are not used"):
        check_events_present(["tone"], [events])


def test_read_events_rejects_table_samples_that_include_first_samp(raw, tmp_path):
    with pytest.raises(ValueError, match="subtract 700 samples"):
        read_events_from_text(raw, tmp_path, "sample,code\n800,1\n1400,1\n1900,1\n2600,1\n")


@pytest.mark.parametrize(
    ("rest", "length", "lines"), [(0, 5, 0), (0, 2000, 0), (255, 5, 0), (64, 5, 64)]
)
def test_read_events_handles_any_idle_code(raw, rest, length, lines):
    sent = [lines + code for code in (10, 20, 10, 30, 20)]
    raw[1, :] = rest
    for start, code in zip(range(100, 1100, 200), sent, strict=True):
        raw[1, start : start + length] = code
    events = read_events(raw)
    assert (events.samples.tolist(), events.codes.tolist()) == ([*range(800, 1800, 200)], sent)


def test_read_events_ignores_a_button_release(raw):
    raw[1, 100:130] = np.repeat([1, 33, 1], 10)
    raw[1, 300:310] = 2
    assert read_events(raw).codes.tolist() == [1, 33, 2]


@pytest.mark.parametrize("names", [["A", "STI 014", "STI101"], ["A", "STI 014", "B"], ["A", "B"]])
@pytest.mark.parametrize("mask", [None, 6])
def test_read_events_matches_mne_on_simple_triggers(names, mask):
    rng = np.random.default_rng(0)
    codes = rng.integers(0, 8, (len(names), 100, 1)) * [0, 0, 1, 1, 0]
    info = mne.create_info(names, 100.0, "stim")
    raw = mne.io.RawArray(codes.reshape(len(names), -1), info, first_samp=30)
    events, lines = read_events(raw, mask=mask), names if names == ["A", "B"] else [None]
    expected = np.vstack([mne.find_events(raw, line, mask=mask, verbose="error") for line in lines])
    assert sorted(zip(events.samples, events.codes, strict=True)) == sorted(
        zip(expected[:, 0], expected[:, 2], strict=True)
    )


def test_read_events_handles_calibration_nan_and_the_sign_bit(raw):
    raw[1, 100:110] = 1 - 1e-7
    raw[1, 200:210] = np.nan
    raw[1, 300:310] = np.array(2**15 + 3, np.uint16).view(np.int16)
    assert read_events(raw).codes.tolist() == [1, 2**15 + 3]
    assert read_events(raw, mask=255).codes.tolist() == [1, 3]


def make_trigger_raw(traces):
    info = mne.create_info(list(traces), 1000.0, "stim")
    return mne.io.RawArray(np.array(list(traces.values()), float), info)


def test_read_events_keeps_trigger_lines_separate():
    left, right = np.zeros((2, 1000))
    left[[100, 500]], right[[300, 500, 700]] = 1, [1, 1, 2]
    events = read_events(make_trigger_raw({"LEFT": left, "RIGHT": right}))
    for requested, expected in {"LEFT": [100, 500], "RIGHT/code 1": [300, 500], 2: [700]}.items():
        assert events.matching([requested]).tolist() == expected
    with pytest.raises(ValueError, match="code 1 occurs on the separate trigger lines LEFT, RIGHT"):
        events.matching([1])


ONSETS = np.arange(1, 11) * 1000


@pytest.mark.parametrize(
    ("idle", "height", "noise", "width", "is_integer"),
    [
        (0, 2.5, 0.01, 50, False),
        (0, 2.5, 0.25, 50, False),
        (0, 0.3, 0, 1, False),
        (0.7, 0.002, 1e-5, 50, False),
        (5, -5, 0.05, 50, False),
        (0, 5, 0.05, 800, False),
        (0, 2500, 3, 50, True),
        (512, 300, 0.4, 50, True),
    ],
)
def test_read_events_finds_one_event_per_analog_pulse(idle, height, noise, width, is_integer):
    trace = np.random.default_rng(0).normal(idle, noise, 12000)
    trace[(ONSETS[:, None] + np.arange(width)).ravel()] += height
    events = read_events(make_trigger_raw({"DIODE": np.rint(trace) if is_integer else trace}))
    assert events.samples.tolist() == ONSETS.tolist()
    assert len(events.event_types) == 1


def test_read_events_times_slow_analog_pulses_at_half_height_and_separates_levels():
    trace = np.random.default_rng(0).normal(0, 0.01, 12000)
    assert not len(read_events(make_trigger_raw({"DIODE": trace})).samples)
    shape = np.interp(np.arange(100), [0, 9, 70, 99], [0, 1, 1, 0])
    trace[ONSETS[:, None] + np.arange(100)] += np.outer([2.5, 5] * 5, shape)
    events = read_events(make_trigger_raw({"DIODE": trace}))
    assert (events.samples.tolist(), events.codes.tolist()) == ([*ONSETS + 5], [2, 5] * 5)


def test_read_events_restores_codes_stored_in_microvolts():
    trace = np.zeros(12000)
    trace[ONSETS] = 1e-6 * np.array([1, 200] * 5)
    assert read_events(make_trigger_raw({"TRIG": trace})).codes.tolist() == [1, 200] * 5


def test_read_events_warns_about_a_table_truncated_between_rows(raw, tmp_path):
    lines = ["onset,type\n", *(f"{second},tone\n" for second in range(1, 20))]
    assert len(read_events_from_text(raw, tmp_path, "".join(lines)).samples) == 19
    with pytest.warns(RuntimeWarning, match="events end at 12.0 s, and the recording at 20.0 s"):
        read_events_from_text(raw, tmp_path, "".join(lines[:13]))
