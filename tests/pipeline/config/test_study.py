import inspect
import json

import numpy as np
import pytest

import sourceimg
from sourceimg.pipeline.config.study import read_study
from sourceimg.pipeline.run import run_study

STUDY = """\
[recording]
file = "raw.fif"
[conditions]
tones = [1, 2]
[inverse]
tmin = 0.08
tmax = 0.11
"""


@pytest.fixture
def path(tmp_path):
    (tmp_path / "raw.fif").touch()
    return tmp_path / "n100.toml"


def test_read_study_resolves_paths_relative_to_the_file(path):
    path.write_text(STUDY)
    study = read_study(path)
    assert study.subjects[0].analysis.recording.file == [path.parent / "raw.fif"]
    assert study.title == "n100"


def test_read_study_accepts_a_bom_and_crlf(path):
    path.write_text(STUDY)
    expected = read_study(path)
    path.write_text(STUDY, encoding="utf-8-sig", newline="\r\n")
    assert read_study(path) == expected


def test_read_study_accepts_a_single_method_in_any_case(path):
    path.write_text(STUDY + 'methods = "sLORETA"')
    assert read_study(path).subjects[0].analysis.inverse.methods == ["sloreta"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("file", "fiel", "recording: Unknown key 'fiel'.* is 'file'"),
        ("[inverse]", "[invers]", "Unknown key 'invers'.* is 'inverse'"),
        ("tmin = 0.08", "", "inverse.tmin: This key is required"),
        ("0.11", "110", "in seconds"),
        ("0.11", "0.05", "is empty"),
        ("0.11", "0,11", "not valid TOML.*line 7"),
        ("0.11", "0.11\nmethods = ['slorta']", "inverse.methods: .*sloreta"),
        ("0.11", "0.11\n[filter]\nhighpass = 50", "must be less than"),
        ("[inverse]\ntmin = 0.08\ntmax = 0.11", "", r"no \[inverse\] table"),
        ("raw.fif", "{subject}.fif", "lists none"),
        ("[rec", "subjects = ['a', 'b']\n[rec", "a and b have the same recording"),
        ("[rec", "subjects = ['s_1', 'S1']\n[rec", "map to one directory"),
        ("[rec", "subjects = ['01']\n[subject.1.filter]\n[rec", "no such subject.* '01'"),
        ("[rec", "[subject.a.filtre]\n[rec", "subject.a: Unknown key 'filtre'.* is 'filter'"),
        ("[rec", "[group]\nmethod = 'hbm-nm'\n[rec", "group.method: .*sloreta"),
        ("0.11", "0.11\nlamda2 = 1", "inverse: Unknown key 'lamda2'.* is 'lambda2'"),
        ("0.11", "0.11\noptions = {}", "inverse: Unknown key 'options'"),
        ("0.11", "0.11\npenalty = 0.5", "'penalty' is not used by hbm-cm.*block-l1"),
        ("0.11", "0.11\nmethods = 'mne'\nextent = true", "'extent' is not used by mne"),
        ("0.11", "0.11\nmax_steps = 0", "max_steps must be a positive integer, got 0"),
        ("0.11", "0.11\nweights = 'absent.npy'", "weights must be .*absent.npy"),
        ("raw.fif", "data:raw.fif", "add the key manifest"),
        ("raw.fif", r"new\raw.fif", "with / between directories"),
        ("raw.fif", "absent.fif", "recording.file: .*absent.fif does not exist"),
    ],
)
def test_read_study_names_each_error(path, old, new, message):
    path.write_text(STUDY.replace(old, new))
    with pytest.raises((ValueError, FileNotFoundError), match=message):
        read_study(path)


def test_read_study_overrides_only_a_subjects_keys(path):
    for name in "12":
        (path.parent / f"s{name}.fif").touch()
    overrides = "[filter]\nhighpass = 1\nlowpass = 30\n[subject.2.filter]\nlowpass = 20"
    path.write_text("subjects = [1, 2]\n" + STUDY.replace("raw", "s{subject}") + overrides)
    first, second = (subject.analysis for subject in read_study(path).subjects)
    assert (first.filter.lowpass, second.filter.lowpass, second.filter.highpass) == (30, 20, 1)
    assert second.recording.file == [path.parent / "s2.fif"]


def test_run_study_checks_all_files_before_any_step(path):
    path.write_text("subjects = ['raw', 'lost']\n" + STUDY.replace("raw", "{subject}"))
    with pytest.raises(FileNotFoundError, match="subject lost, recording.file: .*lost.fif"):
        run_study(path, path.parent / "out")
    assert not (path.parent / "out").exists()


@pytest.mark.parametrize(("name", "save"), [("w.npy", np.save), ("w.txt", np.savetxt)])
def test_read_study_accepts_every_option_of_fit_hbm(path, name, save):
    save(path.parent / name, [1.0, 0.0])
    options = dict(loose=0, rank="info", alpha=2.0, beta=1e-18, weights=name, extent=True)
    options |= dict(calibrate=False, window=0.1, sampler="gibbs", max_steps=5, rng=3)
    path.write_text(STUDY + "\n".join(f"{key} = {json.dumps(options[key])}" for key in options))
    inverse = read_study(path).subjects[0].analysis.inverse
    expected = options | {"tmin": 0.08, "tmax": 0.11, "weights": (1.0, 0.0)}
    assert inverse.make_method_options("hbm-cm").model_dump() == expected
    assert inverse.list_inputs() == [path.parent / name]
    parameters = set(inspect.signature(sourceimg.fit_hbm).parameters)
    assert parameters - set(expected) == {"evoked", "forward", "noise_cov", "n_jobs"}


def test_read_study_accepts_an_option_that_only_the_group_method_uses(path):
    (path.parent / "other.fif").touch()
    text = STUDY.replace("raw", "{subject}") + "methods = 'hbm-cm'\nlambda2 = 0.1"
    path.write_text(f"subjects = ['raw', 'other']\n{text}")
    inverse = read_study(path).subjects[0].analysis.inverse
    assert inverse.make_method_options("sloreta").lambda2 == 0.1
    path.write_text(f"subjects = ['raw']\n{text}")
    with pytest.raises(ValueError, match="'lambda2' is not used"):
        read_study(path)


@pytest.fixture
def bids(path):
    """Read a study of a BIDS directory of empty files, with some more lines in its bids table."""
    for name in (
        "sub-01/ses-a/meg/sub-01_ses-a_task-x_run-10_meg.fif",
        "sub-01/ses-a/meg/sub-01_ses-a_task-x_run-2_split-01_meg.fif",
        "sub-01/ses-a/meg/sub-01_ses-a_task-x_run-2_split-02_meg.fif",
        "sub-01/ses-a/meg/sub-01_ses-a_task-x_run-2_events.tsv",
        "sub-01/ses-a/meg/sub-01_ses-a_task-y_meg.fif",
        "sub-01/ses-a/meg/sub-01_ses-a_task-y_events.tsv",
        "sub-01/ses-a/meg/sub-01_ses-a_acq-crosstalk_meg.fif",
        "sub-02/ses-a/meg/sub-02_ses-a_task-x_run-2_meg.fif",
        "sub-03/ses-a/meg/sub-03_ses-a_task-y_meg.fif",
        "sub-emptyroom/ses-1/meg/sub-emptyroom_ses-1_task-noise_meg.fif",
        "task-x_meg.json",
        "participants.tsv",
    ):
        (path.parent / name).parent.mkdir(parents=True, exist_ok=True)
        (path.parent / name).touch()

    def read_bids_study(lines):
        table = f'[bids]\nroot = "."\n{lines}'
        path.write_text(STUDY.replace('[recording]\nfile = "raw.fif"', table))
        return read_study(path)

    return read_bids_study


def test_read_study_finds_bids_subjects_runs_and_sidecars(bids):
    first, second = bids('task = "x"').subjects
    assert second.entities == {"sub": "02", "ses": "a", "task": "x"}
    runs = [file.name.partition("run-")[2] for file in first.analysis.recording.file]
    assert runs == ["2_split-01_meg.fif", "10_meg.fif"]
    sidecars = {file.name for file in first.sidecars}
    assert sidecars == {"task-x_meg.json", "sub-01_ses-a_task-x_run-2_events.tsv"}


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("", r"more than one task; set task to one of \['x', 'y'\]"),
        ('task = "X"', "no task 'X'.* is 'x'"),
        ('task = "x"\nruns = 10', "sub-02 has no run 10"),
    ],
)
def test_read_study_rejects_an_ambiguous_bids_selection(bids, lines, message):
    with pytest.raises(ValueError, match=message):
        bids(lines)


def test_read_study_separates_subjects_that_differ_only_in_non_ascii_letters(tmp_path):
    for name in ("患者1", "対照1", "Müller"):
        (tmp_path / f"{name}.fif").touch()
    text = 'subjects = ["患者1", "対照1", "Müller"]\nrecording.file = "{subject}.fif"\n'
    (tmp_path / "study.toml").write_text(text + "inverse = { tmin = 0, tmax = 0.1 }", "utf-8")
    ids = [subject.id for subject in read_study(tmp_path / "study.toml").subjects]
    assert (len(set(ids)), ids[2]) == (3, "sub-Muller")
