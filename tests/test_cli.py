import csv
import json
import shutil
import subprocess
import sys

import mne
import numpy as np
import pytest

from sourceimg.cli import main
from sourceimg.inverse.registry import get_option_fields
from sourceimg.pipeline import localize_files


def run_localize(out, *arguments):
    main(["localize", *map(str, arguments), "--out", str(out)])


def test_main_help_loads_no_numerical_library():
    command = [sys.executable, "-X", "importtime", "-m", "sourceimg", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "localize" in done.stdout
    assert "cyclopts" in imported
    assert not imported & {"mne", "numba", "numpy"}


def test_localize_help_lists_the_registry_without_loading_mne():
    command = [sys.executable, "-X", "importtime", "-m", "sourceimg", "localize", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert all(f"--{name.replace('_', '-')}" in done.stdout for name in get_option_fields())
    assert "eloreta" in done.stdout
    assert not imported & {"mne", "numba", "numpy"}


def test_localize_parses_every_kind_of_option(monkeypatch, tmp_path):
    calls = []
    monkeypatch.setattr(localize_files, "localize_files", lambda *args, **_: calls.append(args))
    np.save(tmp_path / "w.npy", [1, 2])
    arguments = ["--tmin", -0.1, "--loose", 0, "--rank", "{eeg = 30}", "--alpha", ".5", "--rng", 4]
    arguments += ["--extent", "--no-calibrate", "--sampler", "gibbs", "--max-steps", 7]
    run_localize(tmp_path, "a-ave.fif", "a-fwd.fif", *arguments, "--weights", tmp_path / "w.npy")
    expected = dict(tmin=-0.1, loose=0, rank={"eeg": 30}, alpha=0.5, rng=4, extent=True)
    expected |= dict(calibrate=False, sampler="gibbs", max_steps=7, weights=(1, 2))
    assert calls[0][3].make_method_options("hbm-cm").model_dump(exclude_defaults=True) == expected


def test_localize_finds_the_source_from_epochs_and_a_forward(left_dipole, tmp_path, capsys):
    window = ["--tmin", 0.09, "--tmax", 0.11]
    run_localize(tmp_path, left_dipole.epo, left_dipole.fwd, "--method", "HBM-NM", *window)
    with open(tmp_path / "sources.tsv", newline="") as file:
        strongest = next(csv.DictReader(file, delimiter="\t"))
    actual = [float(strongest[f"{axis}_mm"]) for axis in "xyz"]
    np.testing.assert_allclose(actual, 1e3 * left_dipole.position, atol=5)
    assert str(tmp_path / "report.html") in capsys.readouterr().out


def test_localize_saves_only_the_selected_methods(left_dipole, tmp_path):
    files = left_dipole.ave, left_dipole.fwd, left_dipole.cov
    run_localize(
        tmp_path, *files, "--method", "sloreta", "dipole-scan", "--tmin", 0.1, "--tmax", 0.1
    )
    maps = {path.name for path in tmp_path.glob("*-stc.h5")}
    assert maps == {"sloreta-stc.h5", "dipole-scan-stc.h5"}
    dipole = mne.read_dipole(tmp_path / "dipoles.dip")
    np.testing.assert_allclose(dipole.pos, [left_dipole.position], atol=1e-4)


@pytest.fixture
def files(left_dipole, tmp_path):
    with_nan, renamed = left_dipole.epochs.average(), left_dipole.epochs.average()
    with_nan.data[3] = np.nan
    with_nan.save(tmp_path / "nan-ave.fif")
    renamed.rename_channels(lambda name: f"X{name}").save(tmp_path / "renamed-ave.fif")
    return vars(left_dipole) | {name: tmp_path / f"{name}-ave.fif" for name in ("nan", "renamed")}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("renamed fwd cov", "channel"),
        ("nan fwd cov", "NaN"),
        ("ave fwd cov --tmin 80 --tmax 110", "seconds"),
        ("ave cov fwd", "cannot be read as"),
        ("ave fwd cov --method slorta", "sloreta"),
        ("ave fwd cov --weighting l3", "l2-reg"),
        ("ave fwd cov --method mne --no-calibrate", "'calibrate' is not used by mne"),
        ("ave fwd cov --max-steps many", "max_steps must be a positive integer"),
        ("ave fwd cov --bads Czz", "'Cz'"),
        ("ave fwd cov --subject nobody --subjects-dir .", "nobody"),
    ],
)
def test_localize_reports_bad_input_in_one_line_and_writes_nothing(
    files, tmp_path, arguments, message
):
    with pytest.raises(SystemExit, match=message) as stop:
        run_localize(tmp_path / "out", *(files.get(word, word) for word in arguments.split()))
    assert "\n" not in stop.value.code
    assert not list(tmp_path.glob("out/*"))


@pytest.fixture
def skip_rendering(monkeypatch):
    monkeypatch.setattr(
        localize_files, "write_subject_report", lambda _, path: path.write_text("r")
    )
    monkeypatch.setattr(localize_files, "write_views", lambda *_: None)


@pytest.mark.parametrize("name", ["sources.tsv", "report.html", "provenance.json"])
def test_localize_refuses_a_user_file_before_the_fit(left_dipole, tmp_path, capsys, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(SystemExit, match=f"{name} is not a result"):
        run_localize(tmp_path, left_dipole.epo, left_dipole.fwd)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {name: "mine"}
    assert "Sampling" not in capsys.readouterr().err


@pytest.mark.usefixtures("skip_rendering")
def test_localize_replaces_only_its_unedited_results(left_dipole, tmp_path):
    arguments = tmp_path, left_dipole.ave, left_dipole.fwd, left_dipole.cov, "--method"
    run_localize(*arguments, "mne")
    shutil.rmtree(tmp_path / ".written")  # as in version 1
    run_localize(*arguments, "mne", "--tmin", 0.1)
    run_localize(*arguments, "dspm")
    assert [path.name for path in tmp_path.glob("*-stc.h5")] == ["dspm-stc.h5"]
    assert len(list(tmp_path.glob(".outdated/*/mne-stc.h5"))) == 2
    assert json.loads((tmp_path / "provenance.json").read_bytes())["format"] == 1
    (tmp_path / "report.html").write_text("edited")
    with pytest.raises(SystemExit, match=r"report\.html was edited"):
        run_localize(*arguments, "dspm")
