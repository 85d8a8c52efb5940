import shutil

import mne
import numpy as np
import pytest

import sourceimg
from sourceimg.validation import Amplitudes, run_scenario
from sourceimg.validation.emeg import background, cases, noise_models, setup, sim_emeg
from sourceimg.validation.emeg.thesis_tables import THESIS_MEANS


@pytest.fixture(scope="module")
def small_setup(left_dipole):
    return setup.StudySetup.from_forwards(left_dipole.forward)


def test_make_thesis_info_and_source_spaces_match_thesis(real_data, monkeypatch):
    monkeypatch.setenv("SOURCEIMG_DATA", str(real_data("fsaverage_labels").parent))
    info = setup.make_thesis_info()
    coils, electrodes = np.array([channel["loc"] for channel in info["chs"]]).reshape(2, 63, 12)
    assert info.get_channel_types() == ["mag"] * 63 + ["eeg"] * 63
    outward = (coils - electrodes)[:, :3]
    np.testing.assert_allclose(np.linalg.norm(outward, axis=1), 0.03)
    assert np.vecdot(outward / 0.03, coils[:, 9:]).min() > 0.7
    (grid,), (true,) = setup.make_grey_matter_grid(), setup.draw_off_grid_sources(200)
    assert grid["nuse"] == pytest.approx(1336, rel=0.01)
    gaps = np.linalg.norm(true["rr"][:, None] - grid["rr"][grid["vertno"]], axis=2).min(axis=1)
    assert 0.004 < gaps.mean() < 0.0055


def test_simulate_case_has_snr_20_and_matching_covariance(small_setup):
    rng, noise = np.random.default_rng(0), []
    for _ in range(30):
        case = cases.simulate_case(small_setup, 2, rng)
        field = sum(source.field - source.field.mean() for source in case.sources)
        np.testing.assert_allclose(np.diag(case.noise_cov.data), np.mean(field**2) / 400)
        noise.append((case.evoked.data[:, 0] - field) / np.sqrt(np.mean(field**2)))
    assert np.std(noise) == pytest.approx(1 / 20, rel=0.08)


def test_estimate_sources_matches_localize(small_setup):
    case = cases.simulate_case(small_setup, 2, rng := np.random.default_rng(1))
    estimates, _ = cases.estimate_sources(small_setup, case, cases.CLASSICAL_METHODS, rng)
    for name, method, options, power in [
        ("MNE", "mne", {}, 1),
        ("WMNE-linf-reg", "wmne", {"weighting": "linf-reg"}, 1),
        ("sLORETA", "sloreta", {}, 2),
        ("block-l1", "block-l1", {"weighting": "l2"}, 1),
    ]:
        stc = sourceimg.localize(
            case.evoked, small_setup.forward, case.noise_cov, method, **options
        )
        np.testing.assert_allclose(estimates[name].values, stc.data[:, 0] ** power, rtol=1e-5)


def test_compute_errors_scores_empty_estimate_as_uniform(small_setup):
    sources = small_setup.pool.dipoles(1, 0)
    errors = cases.compute_errors(small_setup, Amplitudes.of([]), sources)
    mean_distance = (
        1e3 * np.linalg.norm(small_setup.forward["source_rr"] - sources[0].pos, axis=1).mean()
    )
    assert (errors["dle"], errors["emd"], errors["empty"]) == pytest.approx(
        (mean_distance, mean_distance, 1)
    )


def test_make_noise_models_preserves_trace_and_spectrum(small_setup):
    root = 1e-6 * (rng := np.random.default_rng(0)).standard_normal((32, 40))
    measured = root @ root.T
    models = noise_models.make_noise_models(measured, small_setup.info, rng)
    iid, diagonal, full, permuted = (model.covariance for model in models.values())
    np.testing.assert_allclose(full, 32 * measured / np.trace(measured), atol=1e-10)
    np.testing.assert_allclose([iid, diagonal], [np.eye(32), np.diag(np.diag(full))], atol=1e-10)
    np.testing.assert_allclose(np.linalg.eigvalsh(permuted), np.linalg.eigvalsh(full))
    assert np.linalg.norm(permuted - full) > 0.5 * np.linalg.norm(full)


def test_simulate_background_cases_scales_to_fraction_of_peak(small_setup):
    disturbed = background.simulate_background_cases(small_setup, np.random.default_rng(0))
    baseline, *others = (case.evoked.data for case in disturbed.values())
    fractions = [np.abs(data - baseline).max() / np.abs(baseline).max() for data in others]
    np.testing.assert_allclose(fractions, [0.1, 0.2, 0.1, 0.2])


def test_run_scenario_sim_emeg_passes_and_resumes(left_dipole, tmp_path, capsys, monkeypatch):
    options = {"forward": left_dipole.fwd, "cases": 3, "n_jobs": 1}
    first = run_scenario("sim-emeg", tmp_path, **options)
    assert first.passed, str(first)
    assert f"({THESIS_MEANS['2 dipoles, EEG', 'HBM-NM', 'emd']})" in str(first)
    assert (tmp_path / "sim-emeg-masking.png").exists()
    assert len((tmp_path / "sim-emeg-cases.tsv").read_text().splitlines()) == 1 + 9 * 12
    errors = {
        method: np.mean([row["emd"] for row in first.cases if row["method"] == method])
        for method in cases.METHODS
    }
    assert errors["nearest location"] < errors["HBM-CM"] < errors["MNE"]

    steps = (tmp_path / ".cache").glob("run_cases-*/step.json")
    shutil.rmtree(next(path for path in steps if "1 dipole" in path.read_text()).parent)
    capsys.readouterr()
    monkeypatch.setattr(sim_emeg, "plot_examples", lambda *args: {})  # they are never cached
    assert run_scenario("sim-emeg", tmp_path, **options).cases == first.cases
    progress = capsys.readouterr().err
    assert "Single dipoles" in progress
    assert "Pairs" not in progress


@pytest.mark.parametrize(("name", "n_conditions"), [("noise-models", 10), ("background", 5)])
def test_run_scenario_sensitivity_studies_with_user_forward(
    left_dipole, tmp_path, name, n_conditions
):
    options = {"forward": left_dipole.fwd, "cases": 2, "n_jobs": 1}
    if name == "noise-models":
        options["noise_cov"] = tmp_path / "own-cov.fif"
        mne.compute_covariance(left_dipole.epochs, verbose="error").save(options["noise_cov"])
    outcome = run_scenario(name, tmp_path, **options)
    assert outcome.passed, str(outcome)
    errors = [row["dle"] for row in outcome.cases if row["method"] == "HBM-NM"]
    assert len(errors) == 2 * n_conditions
    assert 14 < np.median(errors) < 30  # the nearest location is 15 mm away


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("sim-emeg", ["forward", "truth"], "has the locations of"),
        ("sim-emeg", ["truth"], "requires forward"),
        ("noise-models", ["forward"], "needs forward and noise_cov"),
        ("boxcar", ["forward"], "boxcar does not accept forward"),
    ],
)
def test_run_scenario_rejects_incompatible_options(left_dipole, tmp_path, name, options, message):
    with pytest.raises((ValueError, RuntimeError), match=message):
        run_scenario(name, tmp_path, n_jobs=1, **dict.fromkeys(options, left_dipole.fwd))
