"""A study's posteriors link to its forward file, instead of containing the gain."""

import shutil

import h5py
import mne
import numpy as np
import pytest

import sourceimg
from sourceimg._utils.warnings import HeadModelWarning
from sourceimg.pipeline.run import run_study

STEM = "sub-01/eeg/sub-01_task-tone"
STUDY = """\
task = "tone"
report = false
recording.file = "{epochs}"
conditions.left = "1"
head = {{ model = "sphere", spacing = {spacing} }}
inverse = {{ tmin = 0.09, tmax = 0.11, methods = ["{method}"] }}
"""


def run_variant(left_dipole, out, spacing=0.02, method="hbm-cm"):
    path = out.with_suffix(".toml")
    path.write_text(STUDY.format(epochs=left_dipole.epo.as_posix(), spacing=spacing, method=method))
    assert not run_study(path, out, n_jobs=1).failures


@pytest.fixture(scope="module")
def original(left_dipole, tmp_path_factory):
    """An output directory that has moved since its run."""
    out = tmp_path_factory.mktemp("linked") / "out"
    run_variant(left_dipole, out)
    return out.parent.rename(f"{out.parent}-moved") / "out"


@pytest.fixture
def out(original, tmp_path):
    return shutil.copytree(original.parent, tmp_path / "study") / "out"


def assert_same_maps(posterior, original, tolerance=1e-9):
    """The standard deviation was computed before the posterior was saved."""
    for name, actual in (("hbmstd", posterior.std()), ("hbmcm", posterior.cm())):
        expected = mne.read_source_estimate(original / f"{STEM}_desc-left+{name}_stc.h5").data
        np.testing.assert_allclose(actual.data, expected, rtol=0, atol=tolerance * expected.max())


def test_run_study_stores_no_gain_in_posteriors(out):
    paths = list(out.rglob("*posterior.h5"))
    assert [".cache" in path.parts for path in sorted(paths)] == [True, False]
    for path in paths:
        with h5py.File(path) as file:
            assert file["posterior/problem/gain"].attrs["kind"] == "GainLink"
        assert_same_maps(sourceimg.read_posterior(path), out)


def test_read_posterior_names_the_missing_forward_file(out, left_dipole, tmp_path):
    path = shutil.copy(out / f"{STEM}_desc-left_posterior.h5", tmp_path)
    with pytest.warns(HeadModelWarning, match="sub-01_task-tone_fwd.fif"):
        posterior = sourceimg.read_posterior(path)
    assert posterior.table()[0]["probability"] > 0.5
    assert posterior.probability().data.any()
    calls = [posterior.cm, posterior.std, posterior.fitted, lambda: posterior.operator]
    for call in (*calls, lambda: posterior.save(tmp_path / "whole.h5")):
        with pytest.raises(FileNotFoundError, match=r"sub-01_task-tone_fwd\.fif"):
            call()

    forward = mne.read_forward_solution(out / f"{STEM}_fwd.fif")
    forward["sol"]["data"] = forward["sol"]["data"].copy()
    forward["sol"]["data"][:, :3] *= 1.1
    for wrong in (forward, left_dipole.forward):
        with pytest.raises(ValueError, match="not the forward solution"):
            sourceimg.read_posterior(path, wrong)
    sourceimg.read_posterior(path, out / f"{STEM}_fwd.fif").save(tmp_path / "whole.h5")
    assert_same_maps(sourceimg.read_posterior(tmp_path / "whole.h5"), out, 0.005)


def test_run_study_retains_the_forward_file_of_a_copied_posterior(out, original, left_dipole):
    copy = shutil.copy(out / f"{STEM}_desc-left_posterior.h5", out / "sub-01/eeg/first.h5")
    for spacing in (0.02, 0.025, 0.03):
        run_variant(left_dipole, out, spacing, "sloreta")
    shutil.rmtree(out / ".cache")
    assert [path.name for path in out.glob(".outdated/*/*/*/*")] == 2 * ["sub-01_task-tone_fwd.fif"]
    assert_same_maps(sourceimg.read_posterior(copy), original)
