"""The study files in pipelines/, on the real data."""

import runpy
import shutil
from pathlib import Path

import mne
import numpy as np
import pandas as pd
import pytest

import sourceimg
from sourceimg.pipeline.run import run_study

ROOT = Path(__file__).parents[2]
# mne.fit_dipole on the left and on the right half of the helmet, in MNI coordinates.
AUDITORY_MM = np.array([[-58, -36, 0], [63, -20, 1]])


@pytest.fixture
def example(real_data, tmp_path, monkeypatch):
    """Run a study file without its reports, and return its likely sources."""
    monkeypatch.setenv("SOURCEIMG_DATA", str(real_data("mne_sample").parent))
    for directory in ("pipelines", "data_manifests"):
        others = shutil.ignore_patterns("sample-bids", "*-results", "benchmarks")
        shutil.copytree(ROOT / directory, tmp_path / directory, ignore=others)

    def run_example(name, inverse="", omit=""):
        path = tmp_path / "pipelines" / f"{name}.toml"
        path.write_text(f"report = false\n{path.read_text().replace(omit, '')}{inverse}")
        summary = run_study(path, tmp_path / "out", n_jobs=1)
        assert not summary.failures
        rows = pd.DataFrame(summary.sources)
        return rows[rows.probability > 0.5] if "probability" in rows else rows

    return run_example


def compute_distances(rows, targets, frame="mni_"):
    positions = rows[[f"{frame}{axis}_mm" for axis in "xyz"]].to_numpy()
    return np.linalg.norm(positions[:, None] - targets, axis=2).min(axis=0)


def test_run_study_localizes_auditory_and_visual_responses_from_bids(example, tmp_path):
    runpy.run_path(str(tmp_path / "pipelines/make_sample_bids.py"), run_name="__main__")
    sources = dict(list(example("sample_bids").groupby("condition")))
    assert compute_distances(sources["auditory"][:2], AUDITORY_MM).max() < 15
    assert sources["visual"].mni_y_mm.iloc[0] < -80
    assert compute_distances(sources["auditory - visual"], AUDITORY_MM).max() < 20
    assert sources["auditory - visual"].mni_y_mm.min() < -80
    (evoked,) = mne.read_evokeds(
        tmp_path / "out/sub-sample/meg/sub-sample_task-audiovisual_desc-auditory_ave.fif"
    )
    assert set(evoked.info["bads"]) == {"MEG 2443", "EEG 053"}


def test_run_study_matches_a_dipole_fit_on_the_ctf_average(example):
    sources = example("ctf_somatosensory", 'methods = "hbm-cm"')
    assert compute_distances(sources[:1], [[-56, 6, 96]], frame="") < 15


def test_run_study_finds_posterior_distributed_activity_in_the_eeglab_response(example, tmp_path):
    example("eeglab_visual", 'methods = "hbm-cm"')
    posterior = sourceimg.read_posterior(next(tmp_path.glob("out/**/*_posterior.h5")))
    assert posterior.is_distributed
    energy = np.sum(posterior.distributed().data ** 2, axis=1)
    strongest = posterior.space.positions[np.argsort(energy)[-20:]]
    assert np.median(strongest[:, 1]) < -0.02  # behind the ears


def test_run_study_tests_the_stored_erp_core_contrasts(example, real_data, tmp_path):
    rows = example("erp_core_p3", omit='"hbm-cm", ')  # twenty HBM fits take minutes
    assert rows.groupby("condition").size().tolist() == [5, 5, 5]
    stored = mne.read_evokeds(
        real_data("formats/erp_core_p3/sub-016_ses-P3_task-P3_ave.fif"), 2, baseline=(None, 0)
    ).set_eeg_reference()
    (actual,) = mne.read_evokeds(tmp_path / "out/sub-016/eeg/sub-016_task-P3_desc-oddball_ave.fif")
    np.testing.assert_allclose(actual.data, stored.get_data(actual.ch_names), atol=1e-10)
    stem = tmp_path / "out/group/task-P3_space-fsaverage_desc-oddball"
    assert mne.read_source_estimate(f"{stem}+sloreta_stc.h5").shape == (5124, 40)
    clusters = pd.read_csv(f"{stem}_clusters.tsv", sep="\t")
    assert 1 / 16 <= clusters.p.min() <= 3 / 16
