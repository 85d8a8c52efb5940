"""A registry entry is all that the study file, the command line and the report need."""

import json

import mne
import numpy as np
import pandas as pd
import pytest

import sourceimg
from sourceimg._utils.warnings import ConvergenceWarning
from sourceimg.cli import main
from sourceimg.inverse.methods import dipole_scan
from sourceimg.inverse.options import MethodOptions
from sourceimg.inverse.registry import METHODS, InverseMethod
from sourceimg.inverse.result import FitResult

STEM = "sub-01/eeg/sub-01_task-x"


class AdjointOptions(MethodOptions):
    gain_factor: float = 1.0

    def describe(self):
        return [f"The adjoint was scaled by {self.gain_factor:g}."]


def fit_adjoint(problem, options):
    currents = problem.forward.compute_currents(options.gain_factor * problem.gain @ problem.data)
    return FitResult(problem, currents, warnings=(ConvergenceWarning("Only one iteration."),))


@pytest.fixture
def adjoint_method(monkeypatch):
    monkeypatch.setattr(dipole_scan, "fit_adjoint", fit_adjoint, raising=False)
    method = InverseMethod(
        name="adjoint",
        label="Adjoint map",
        fit_function=f"{dipole_scan.__name__}:fit_adjoint",
        description="back-projection (Doe, 2000)",
        citations=("Doe J (2000). Back-projection.",),
        options_model=AdjointOptions,
    )
    monkeypatch.setitem(METHODS, method.name, method)


@pytest.fixture(params=["run", "localize"])
def run_command(request, left_dipole, tmp_path):
    """Run methods by one of the two commands; return the saved maps and the report."""
    out, window = tmp_path / "out", {"tmin": 0.09, "tmax": 0.11}

    def run_study_file(methods, **options):
        table = {"methods": methods} | window | options
        (tmp_path / "x.toml").write_text(
            f'recording.file = "{left_dipole.ave.as_posix()}"\n'
            f'head.forward = "{left_dipole.fwd.as_posix()}"\n'
            f'noise = {{ covariance = "{left_dipole.cov.as_posix()}", on_failure = "keep" }}\n'
            "epochs.baseline = false\nconditions.a = 0\n[inverse]\n"
            + "\n".join(f"{key} = {json.dumps(value)}" for key, value in table.items())
        )
        main(["run", str(tmp_path / "x.toml"), "--out", str(out), "--n-jobs", "1"])
        return read_outputs(f"{STEM}_desc-a+{name.replace('-', '')}_stc.h5" for name in methods)

    def run_localize(methods, **options):
        flags = [f"--{key.replace('_', '-')}={value}" for key, value in (window | options).items()]
        files = map(str, (left_dipole.ave, left_dipole.fwd, left_dipole.cov))
        main(["localize", *files, "--out", str(out), *flags, "--method", *methods])
        return read_outputs(f"{name}-stc.h5" for name in methods)

    def read_outputs(names):
        maps = [mne.read_source_estimate(out / name).data for name in names]
        return maps, (out / "report.html").read_text(encoding="utf-8")

    return run_study_file if request.param == "run" else run_localize


def assert_matches_localize(actual, left_dipole, method, **options):
    inputs = left_dipole.epochs.average(), left_dipole.forward, mne.read_cov(left_dipole.cov)
    expected = sourceimg.localize(*inputs, method, tmin=0.09, tmax=0.11, **options).data
    np.testing.assert_allclose(actual, expected, atol=1e-3 * expected.max())


def test_main_runs_a_newly_registered_method(adjoint_method, run_command, left_dipole, capsys):
    (actual,), report = run_command(["adjoint"], gain_factor=2)
    assert_matches_localize(actual, left_dipole, "adjoint", gain_factor=2)
    for text in ("Adjoint map", "back-projection (Doe, 2000)", "Doe J (2000)", "scaled by 2."):
        assert text in report
    assert "Only one iteration." in report
    assert "Only one iteration." in capsys.readouterr().out
    with pytest.raises(SystemExit, match="'gain_factor' is not used by sloreta"):
        run_command(["sloreta"], gain_factor=2)


def test_main_runs_dspm_and_eloreta(run_command, left_dipole):
    maps, report = run_command(["dspm", "eloreta"], lambda2=0.1)
    for method, actual in zip(("dspm", "eloreta"), maps, strict=True):
        assert_matches_localize(actual, left_dipole, method, lambda2=0.1)
    for text in ("dSPM", "Dale", "eLORETA", "λ² = 0.1"):
        assert text in report


def test_main_runs_the_dipole_scan_once(run_command, left_dipole, tmp_path, monkeypatch):
    fit_dipoles, calls = dipole_scan._fit_dipoles, []

    def record_call(*arguments):
        calls.append(arguments)
        return fit_dipoles(*arguments)

    monkeypatch.setattr(dipole_scan, "_fit_dipoles", record_call)
    (goodness,), _ = run_command(["dipole-scan"])
    assert len(calls) == 1
    (path,) = [path for path in tmp_path.rglob("*dipoles.dip") if ".cache" not in path.parts]
    dipoles = mne.read_dipole(path)
    np.testing.assert_allclose(dipoles.gof, goodness.max(axis=0), atol=0.01)
    np.testing.assert_allclose(dipoles.pos[2], left_dipole.position, atol=1e-4)


def test_run_study_passes_hbm_options_and_writes_patch_areas(study):
    study.edit('["a", "b"]\nreport = false', '["a"]')
    study.edit('soft = "soft"\n\n[contrasts]\nforce = ["hard", "soft"]', "")
    study.edit('["sloreta"]', '"hbm-cm"\nextent = true\ncalibrate = false\nmax_steps = 500')
    assert not study.run().failures
    stem = study.out / "sub-a/eeg/sub-a_task-touch_desc-hard"
    settings = sourceimg.read_posterior(f"{stem}_posterior.h5").settings
    assert (settings["extent"], settings["calibrate"]) == (True, False)
    assert (pd.read_csv(f"{stem}_sources.tsv", sep="\t").area_cm2 > 0).any()
