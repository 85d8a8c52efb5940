import json
import shutil
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from sourceimg.validation import scenarios
from sourceimg.validation.deblurring import boxcar_model, spots
from sourceimg.validation.panels import plot_images


@pytest.mark.parametrize(
    ("value", "passed"), [(0.5, True), (2, False), (np.nan, False), (None, False)]
)
def test_run_scenario_passes_only_if_all_checks_pass(tmp_path, monkeypatch, value, passed):
    def run(outcome):
        outcome.add_check("small", value, at_most=1)
        outcome.add_row("Sizes", {"size": 3, "time": None})
        outcome.figures["eye"], outcome.arrays["eye"] = plot_images({"eye": np.eye(3)}), np.eye(3)

    monkeypatch.setitem(sys.modules, "own_scenario", SimpleNamespace(run=run))
    monkeypatch.setitem(scenarios.SCENARIOS, "own", "own_scenario")
    outcome = scenarios.run_scenario("OWN", tmp_path)
    assert outcome.passed == json.loads((tmp_path / "own.json").read_text())["passed"] == passed
    assert ("FAILED small" in (tmp_path / "own.txt").read_text()) != passed
    assert (tmp_path / "own-eye.png").exists()
    np.testing.assert_array_equal(np.load(tmp_path / "own-images.npz")["eye"], np.eye(3))


def test_run_scenario_replaces_only_its_unedited_results(tmp_path, monkeypatch):
    calls = []
    monkeypatch.setitem(sys.modules, "own_scenario", SimpleNamespace(run=calls.append))
    monkeypatch.setitem(scenarios.SCENARIOS, "own", "own_scenario")
    scenarios.run_scenario("own", tmp_path)
    shutil.rmtree(tmp_path / ".written")  # as in version 1
    for rng in (1, 2):
        scenarios.run_scenario("own", tmp_path, rng=rng)
    (tmp_path / "own.txt").write_text("edited")
    with pytest.raises(FileExistsError, match=r"own\.txt was edited"):
        scenarios.run_scenario("own", tmp_path)
    assert len(calls) == 3
    assert json.loads((tmp_path / "own.json").read_text())["rng"] == 2


def test_run_scenario_suggests_closest_name(tmp_path):
    with pytest.raises(ValueError, match="did you mean 'phantom-ct'"):
        scenarios.run_scenario("phantom", tmp_path)


def test_make_ccd_matrix_integrates_linear_function_exactly():
    edges = np.arange(1, 32) / 32
    actual = boxcar_model.make_ccd_matrix(127) @ boxcar_model.make_grid(127)
    np.testing.assert_allclose(actual, np.diff(edges**2) / 2)


def test_make_spots_problem_truth_has_unit_misfit():
    problem, truth = spots.make_spots_problem(63)
    assert problem.misfit(truth) == pytest.approx(1, abs=0.08)
    assert problem.misfit(0 * truth) > 1.5
