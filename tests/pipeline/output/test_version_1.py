"""Output directories in format version 1, as commit d4db08a wrote them, remain usable."""

import io
import json
import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import mne
import numpy as np
import pytest

from sourceimg.pipeline.engine.cache import Step, read_entry
from sourceimg.pipeline.engine.hashing import hash_json
from sourceimg.pipeline.run import run_study

RELEASE = "d4db08a"
STEM = "sub-01/eeg/sub-01_task-x"


@pytest.fixture
def study_path(left_dipole, tmp_path):
    (path := tmp_path / "x.toml").write_text(
        f'report = false\nrecording.file = "{left_dipole.epo.as_posix()}"\n'
        f'head.forward = "{left_dipole.fwd.as_posix()}"\nnoise.model = "diagonal"\n'
        'conditions.a = 1\ninverse = { tmin = 0.09, tmax = 0.11, methods = "sloreta" }'
    )
    return path


@pytest.fixture
def release_directory(tmp_path):
    """The package at the release commit."""
    command = ["git", "-C", Path(__file__).parents[3], "archive", RELEASE, "sourceimg"]
    try:
        archive = subprocess.run(command, capture_output=True, check=True).stdout
    except OSError, subprocess.CalledProcessError:
        pytest.skip(f"needs git and the commit {RELEASE}")
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        tar.extractall(tmp_path / "release")
    return tmp_path / "release"


def list_files(out):
    return {path.relative_to(out).as_posix() for path in out.rglob("*") if path.is_file()}


def list_key_paths(value, prefix=()):
    items = value.items() if isinstance(value, dict) else ()
    return {prefix}.union(*(list_key_paths(item, (*prefix, key)) for key, item in items))


def test_run_study_reruns_into_a_directory_of_the_release(release_directory, study_path, tmp_path):
    out = tmp_path / "out"
    command = [sys.executable, "-m", "sourceimg", "run", study_path, "--out", out, "--n-jobs", "1"]
    environment = os.environ | {"PYTHONPATH": str(release_directory)}
    subprocess.run(command, cwd=release_directory, env=environment, check=True)
    assert list(out.glob(".cache/estimate-*"))  # the release's name of that step
    (out / "sub-01/eeg/notes.txt").write_text("user file")
    old_files = list_files(out)
    copy = shutil.copytree(out, tmp_path / "copy")
    old_map = mne.read_source_estimate(out / f"{STEM}_desc-a+sloreta_stc.h5").data
    old_provenance = json.loads((out / f"{STEM}_provenance.json").read_bytes())

    other_path = study_path.with_name("other.toml")
    other_path.write_text(f'task = "x"\n{study_path.read_text()}')
    with pytest.raises(FileExistsError, match=r"another study file, .*x\.toml"):
        run_study(other_path, out, n_jobs=1)

    summary = run_study(study_path, out, n_jobs=1)
    assert summary.computed
    assert not summary.failures
    assert old_files <= list_files(out)
    added = {name for name in list_files(out) - old_files if not name.startswith(".cache/")}
    assert added == {".bidsignore"}
    new_map = mne.read_source_estimate(out / f"{STEM}_desc-a+sloreta_stc.h5").data
    np.testing.assert_allclose(new_map, old_map, rtol=1e-5)
    provenance = json.loads((out / f"{STEM}_provenance.json").read_bytes())
    assert list_key_paths(old_provenance) <= list_key_paths(provenance)
    for key in ("format", "conditions", "seeds", "inputs", "files"):
        assert provenance[key] == old_provenance[key]
    old_inverse = old_provenance["settings"]["inverse"]
    assert old_inverse.items() <= provenance["settings"]["inverse"].items()
    assert not run_study(study_path, out, n_jobs=1).computed

    (edited_path := copy / f"{STEM}_cov.fif").write_text("edited")
    assert "was edited" in run_study(study_path, copy, n_jobs=1).text
    assert edited_path.read_text() == "edited"
    edited_path.unlink()
    assert not run_study(study_path, copy, n_jobs=1).failures
    assert old_files <= list_files(copy)


def test_run_study_reads_literal_version_1_records(study_path, tmp_path):
    out, study_hash = tmp_path / "out", hash_json(str(study_path))
    files = {
        ".written/study.json": """{"format": 1, "files": {
            "dataset_description.json": ["4f53", 2, 1, 1], "summary.tsv": null}}""",
        ".written/sub-01_task-x.json": """{"format": 1, "files": {
            "sub-01/eeg/sub-01_task-x_desc-a+sloreta_stc.h5":
                ["estimate-1/sloreta-stc.h5", 3, 1, 1],
            "sub-01/eeg/sub-01_task-x_desc-a+mne_stc.h5": ["estimate-2/mne-stc.h5", 3, 1, 1],
            "sub-01/eeg/sub-01_task-x_provenance.json": ["9b2c", 13, 1, 1]}}""",
        f".cache/run-{study_hash}.json": """{"setting": "0", "final": true, "text": "old",
            "sources": [], "seen": {}, "known": {}, "written": {}}""",
        f".cache/used-{study_hash}.json": """{"format": 1,
            "runs": [["estimate-1"], ["estimate-2"], ["estimate-3"]]}""",
        ".cache/estimate-1/step.json": """{"format": 1, "sizes": {"sloreta-stc.h5": 3},
            "cautions": ["Few trials."], "facts": {"peak": {"method": "sloreta"}}}""",
        ".cache/estimate-1/sloreta-stc.h5": "old",
        ".cache/estimate-3/step.json": "{}",
        "dataset_description.json": "{}",
        "summary.tsv": "old",
        f"{STEM}_desc-a+sloreta_stc.h5": "old",
        f"{STEM}_desc-a+mne_stc.h5": "old",
        f"{STEM}_provenance.json": '{"format": 1}',
        "sub-01/eeg/sub-01_task-other_cov.fif": "another study's result",
    }
    for name, text in files.items():
        (out / name).parent.mkdir(parents=True, exist_ok=True)
        (out / name).write_text(text)

    assert not run_study(study_path, out, n_jobs=1).failures
    # Only the deselected method and the entry of the fourth-newest run are removed.
    deleted = {f"{STEM}_desc-a+mne_stc.h5", ".cache/estimate-3/step.json"}
    assert set(files) - list_files(out) == deleted
    assert mne.read_source_estimate(out / f"{STEM}_desc-a+sloreta_stc.h5").data.any()
    # Its content could not be verified, so it was archived.
    assert next(out.glob(f".outdated/*/{STEM}_desc-a+mne_stc.h5")).read_text() == "old"
    assert read_entry(Step("", list_files, ()), out / ".cache/estimate-1") is None  # no checksums
