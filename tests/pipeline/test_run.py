import hashlib
import json
import os
import subprocess
import sys

import mne
import numpy as np
import pandas as pd
import pytest
from filelock import FileLock
from mne_bids import get_entities_from_fname

import sourceimg
from sourceimg.cli import main


def get_subject_steps(summary):
    return {title for title in summary.computed if not title.startswith("group")}


def test_run_study_saves_the_map_that_localize_computes(study):
    stem = study.out / "sub-a/eeg/sub-a_task-touch"
    (evoked,) = mne.read_evokeds(f"{stem}_desc-hard_ave.fif")
    forward, cov = mne.read_forward_solution(f"{stem}_fwd.fif"), mne.read_cov(f"{stem}_cov.fif")
    direct = sourceimg.localize(evoked, forward, cov, "sloreta", tmin=0.08, tmax=0.12, loose=1.0)
    saved = mne.read_source_estimate(f"{stem}_desc-hard+sloreta_stc.h5")
    assert evoked.nave == 15
    np.testing.assert_allclose(saved.data, direct.data, rtol=1e-3)


def test_run_study_writes_bids_names_and_provenance(study):
    directory = study.out / "sub-b/eeg"
    record = json.loads((directory / "sub-b_task-touch_provenance.json").read_text())
    assert {path.name for path in directory.iterdir()} - {*record["files"]} == {
        "sub-b_task-touch_provenance.json"
    }
    for name in record["files"]:
        entities = get_entities_from_fname(name)
        assert (entities["subject"], entities["task"]) == ("b", "touch")
    sha256 = hashlib.sha256((study.directory / "b-epo.fif").read_bytes()).hexdigest()
    recording, *atlas = record["inputs"]
    assert recording["sha256"] == sha256
    assert [item["path"].split(".")[-1] for item in atlas] == ["annot", "annot", "mgz"]
    assert record["versions"]["mne"] == mne.__version__
    assert record["seeds"] == {"inverse": 0}
    assert record["settings"]["inverse"]["tmax"] == 0.12
    description = json.loads((study.out / "dataset_description.json").read_text())
    assert description["DatasetType"] == "derivative"


def test_run_study_computes_nothing_after_a_move_or_touch(study):
    (study.directory / "a-epo.fif").touch()
    study.edit("[head]", "# a comment\n[head]")
    assert study.run().computed == ()


def test_run_study_imports_no_numerical_library_when_unchanged(study):
    first = study.run()
    command = [sys.executable, "-X", "importtime", "-m", "sourceimg", "run", study.path]
    done = subprocess.run([*command, "--out", study.out], capture_output=True, text=True)
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert done.stdout.strip() == first.text
    assert "sourceimg.pipeline.output.last_run" in imported
    assert not imported & {"numpy", "mne", "pydantic"}


def test_run_study_reruns_only_the_inverse_for_another_method(study):
    study.edit('["sloreta"]', '["mne"]')
    assert {title.split()[1] for title in get_subject_steps(study.run())} == {"mne", "morphing"}
    assert not list(study.out.glob("[!.]*/**/*sloreta*"))
    study.edit('["mne"]', '["sloreta"]')
    assert study.run().computed == ()
    study.assert_same_results(study.out)


def test_run_study_reruns_only_the_overridden_subject_without_its_head(study):
    study.edit("[inverse]", "[subject.b.filter]\nlowpass = 30\n[inverse]")
    computed = get_subject_steps(study.run())
    assert {title.split(":")[0] for title in computed} == {"sub-b"}
    assert "sub-b: noise covariance" in computed
    assert "sub-b: head model" not in computed


def test_run_study_detects_new_content_with_equal_size_and_mtime(study, monkeypatch):
    monkeypatch.setattr("sourceimg._utils.files.checksums._TIMESTAMP_RESOLUTION_NS", 0)
    study.run()
    path = study.directory / "a-epo.fif"
    before = path.stat()
    path.write_bytes((study.directory / "c-epo.fif").read_bytes())
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert path.stat().st_size == before.st_size
    assert "sub-a: sloreta of hard" in study.run().computed


def test_run_study_restores_deleted_results_and_damaged_entries(study):
    study.run()
    next(study.out.glob("sub-a/eeg/*_stc.h5")).unlink()
    next(study.out.glob("sub-b/eeg/*_stc.h5")).write_bytes(b"")
    next(study.out.glob(".cache/compute_map-*/*.h5")).write_bytes(b"")
    assert len(study.run().computed) == 1
    study.assert_same_results(study.out)


def test_run_study_isolates_and_reports_a_failed_subject(study, capsys):
    (study.directory / "c-epo.fif").write_bytes((study.directory / "c-epo.fif").read_bytes()[:9000])
    study.edit('["a", "b"]', '["c", "a", "b"]')
    with pytest.raises(SystemExit, match="failed for c"):
        main(["run", str(study.path), "--out", str(study.out), "--n-jobs", "1"])
    assert "2 of 3 subjects are done" in capsys.readouterr().out
    table = pd.read_csv(study.out / "summary.tsv", sep="\t", index_col=0)
    assert table.status.tolist() == ["failed", "done", "done", "done"]
    assert "c-epo.fif" in table.error["sub-c"]
    study.assert_same_results(study.out)


def test_run_study_retains_earlier_results_if_all_subjects_fail(study):
    study.edit("tmax = 0.12", "tmax = 0.3")
    failures = study.run().failures
    assert failures.keys() == {"a", "b"}
    assert "not within the epoch" in failures["a"]
    study.assert_same_results(study.out)


@pytest.mark.parametrize("name", ["dataset_description.json", "report.html"])
def test_run_study_never_replaces_a_user_file(study, name):
    (study.directory / name).write_text("mine")
    with pytest.raises(FileExistsError, match="choose another output directory"):
        study.run(study.directory)
    assert (study.directory / name).read_text() == "mine"


def test_run_study_never_replaces_a_result_used_as_input(study):
    cov = study.out / "sub-a/eeg/sub-a_task-touch_cov.fif"
    before = cov.read_bytes()
    study.edit("[head]", f'[subject.a.noise]\ncovariance = "{cov.as_posix()}"\n[head]')
    assert "is an input" in study.run().failures["a"]
    assert cov.read_bytes() == before


def test_run_study_locks_the_output_directory(study):
    with FileLock(study.out / ".cache/lock"), pytest.raises(OSError, match="Another run"):
        study.run()


def test_run_study_sanitizes_condition_names(study):
    names = ["=1+1", "../<b>ü\tx", "A/b", "ab", "反応", "x" * 300]
    lines = "\n".join(f'{json.dumps(name)} = "hard"' for name in names)
    study.edit("[contrasts]", f"{lines}\n[contrasts]")
    assert not study.run().failures
    averages = list(study.out.glob("sub-a/eeg/*_ave.fif"))
    assert len({path.name.lower() for path in averages}) == len(names) + 3
    record = json.loads((study.out / "sub-a/eeg/sub-a_task-touch_provenance.json").read_bytes())
    assert all(record["conditions"][name].isalnum() for name in names)
    conditions = set(pd.read_csv(study.out / "group/task-touch_sources.tsv", sep="\t").condition)
    assert {"'=1+1", "../<b>ü x", "反応"} < conditions


def test_run_study_relabels_sources_after_an_atlas_download(study, monkeypatch, real_data):
    study.edit('["a", "b"]', '["a"]')
    monkeypatch.setenv("SOURCEIMG_CACHE", str(study.directory / "cache"))
    monkeypatch.setenv("SOURCEIMG_DATA", str(study.directory / "no data"))
    offline = study.run().sources[0]
    assert (offline["label"], offline["anatomical_name"]) == ("", "left parietal lobe")
    # The same directory now has the data, and the retry interval has passed.
    (study.directory / "no data").symlink_to(real_data("fsaverage_labels").parent)
    monkeypatch.setattr("sourceimg.head.anatomy.template._RETRY_INTERVAL", 0)
    assert any(source["label"] for source in study.run().sources)
    assert not study.run().computed
