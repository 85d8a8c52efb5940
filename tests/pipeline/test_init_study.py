import shutil
import tomllib

import mne
import numpy as np
import pytest

from sourceimg._utils.warnings import ConfigurationWarning
from sourceimg.pipeline.config.study import read_study
from sourceimg.pipeline.init_study import write_study
from sourceimg.sensors import open_recording

RECORDINGS = {
    "mne_sample/MEG/sample/test_raw.fif": ("event 1", None),
    "ctf_somatosensory/somMDYO-18av.ds": ("average", None),
    "formats/erp_core_p3/sub-015_ses-P3_task-P3_ave.fif": ("contrast2", None),
    "formats/eeglab/test_raw.set": ("square", "test_chans.locs"),
    "formats/brainvision/test.vhdr": ("Stimulus/S255", "test.hpts"),
    "formats/edf/test.bdf": ("event 128", "fsaverage_1005"),
    "formats/tiny_bids": ("show_stimulus", None),
}


@pytest.mark.parametrize("name", RECORDINGS)
def test_write_study_infers_events_and_montage_of_each_format(name, real_data, tmp_path):
    condition, montage = RECORDINGS[name]
    write_study(real_data(name), tmp_path / "study.toml")
    read_study(tmp_path / "study.toml")
    study = tomllib.loads((tmp_path / "study.toml").read_text(encoding="utf-8"))
    assert condition in study["conditions"]
    assert study["recording"].get("montage", "").rpartition("/")[2] == (montage or "")
    if "sample" in name:
        assert study["inverse"]["tmin"] < 0.093 < study["inverse"]["tmax"]


def test_write_study_rejects_a_montage_that_the_signals_contradict(real_data, tmp_path):
    with pytest.warns(ConfigurationWarning, match="needs electrode positions"):
        write_study(real_data("formats/edf/test.edf"), tmp_path / "study.toml")
    assert "montage" not in tomllib.loads((tmp_path / "study.toml").read_text())["recording"]


def test_write_study_escapes_names_and_does_not_overwrite(tmp_path):
    names = mne.channels.make_standard_montage("biosemi16").ch_names
    data = 1e-5 * np.random.default_rng(0).standard_normal((16, 1000))
    raw = mne.io.RawArray(data, mne.create_info(names, 100.0, "eeg"))
    event = 'say "hi" \\ {x}\n[head]'
    raw.set_annotations(mne.Annotations([2, 4], 0, event)).save(tmp_path / "é's_raw.fif")
    write_study(tmp_path / "é's_raw.fif", tmp_path / "study.toml")
    study = tomllib.loads((tmp_path / "study.toml").read_text(encoding="utf-8"))
    assert (study["recording"]["file"], study["conditions"]) == ("é's_raw.fif", {event: event})
    with pytest.raises(FileExistsError):
        write_study(tmp_path / "é's_raw.fif", tmp_path / "study.toml")


def simulate_raw(descriptions, onsets, durations=0):
    names = mne.channels.make_standard_montage("biosemi16").ch_names
    data = 1e-5 * np.random.default_rng(0).standard_normal((16, 1000))
    raw = mne.io.RawArray(data, mne.create_info(names, 100.0, "eeg")).set_montage("fsaverage_1005")
    return raw.set_annotations(mne.Annotations(onsets, durations, descriptions))


def write_and_parse_study(recording, directory):
    write_study(recording, directory / "study.toml")
    return tomllib.loads((directory / "study.toml").read_text(encoding="utf-8"))


def test_write_study_counts_only_usable_trials(tmp_path):
    names, onsets = ["BAD", *["setup"] * 3, "tone", "tone"], [0, 0.3, 0.4, 0.5, 3, 5]
    simulate_raw(names, onsets, [1, 0, 0, 0, 0, 0]).save(tmp_path / "a_raw.fif")
    assert write_and_parse_study(tmp_path / "a_raw.fif", tmp_path)["conditions"] == {"tone": "tone"}


@pytest.mark.parametrize(
    ("kind", "scale", "cause"),
    [("ecg", 1, "only ecg"), ("seeg", 1, "intracranial"), ("eeg", 0, "preprocessing failed")],
)
def test_write_study_marks_what_prevents_a_run(kind, scale, cause, tmp_path):
    raw = simulate_raw("tone", [3, 5]).apply_function(lambda data: scale * data)
    raw.set_channel_types(dict.fromkeys(raw.ch_names, kind)).save(tmp_path / "a_raw.fif")
    with pytest.warns(ConfigurationWarning, match=cause):
        write_and_parse_study(tmp_path / "a_raw.fif", tmp_path)
    lines = (tmp_path / "study.toml").read_text(encoding="utf-8").splitlines()
    assert any(line.startswith("# TO FILL IN") and cause in line for line in lines)


def test_write_study_recognises_pipeline_derivatives(tmp_path):
    epochs = mne.Epochs(simulate_raw("tone", [3, 5]), preload=True)
    for subject in ("01", "02", "average"):
        (directory := tmp_path / "root" / f"sub-{subject}" / "eeg").mkdir(parents=True)
        for ending in ("epo", "proc-clean_epo"):
            epochs.save(directory / f"sub-{subject}_task-a_{ending}.fif")
    (tmp_path / "root" / "dataset_description.json").write_text('{"DatasetType": "derivative"}')
    write_study(tmp_path / "root", tmp_path / "study.toml")
    subjects = read_study(tmp_path / "study.toml").subjects
    assert [subject.analysis.recording.file[0].name for subject in subjects] == [
        f"sub-{subject}_task-a_proc-clean_epo.fif" for subject in ("01", "02")
    ]


def test_write_study_finds_kit_files_and_averages_several_markers(real_data, tmp_path):
    source = real_data("formats/other_systems/KIT/MQKIT_125.mrk").parent
    directory = shutil.copytree(source, tmp_path / "kit", copy_function=shutil.copyfile)
    directory.chmod(0o755)
    with pytest.warns(ConfigurationWarning, match="no usable event"):
        write_study(directory / "MQKIT_125_2sec.con", path := tmp_path / "study.toml")
    markers = mne.io.kit.read_mrk(source / "MQKIT_125.mrk")
    np.savetxt(tmp_path / "after.txt", markers + [0, 0, 0.004])
    translations = []
    for text in (path.read_text(), path.read_text().replace('125.mrk"', '125.mrk", "after.txt"')):
        path.write_text(text)
        config = read_study(path).subjects[0].analysis.recording
        raw = open_recording(config.file[0], **config.reader_options)
        translations.append(raw.info["dev_head_t"]["trans"][:3, 3])
    assert np.linalg.norm(np.subtract(*translations)) == pytest.approx(0.002, abs=1e-6)
