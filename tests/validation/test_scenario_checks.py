"""Run each deblurring and CT scenario at a reduced size, with the bounds of its quick form."""

import pytest
from matplotlib.figure import Figure

from sourceimg.validation import run_scenario
from sourceimg.validation.ct import measured_ct, phantom_ct
from sourceimg.validation.deblurring import boxcar_priors, boxcar_samplers, spots


@pytest.fixture(autouse=True)
def skip_rendering(monkeypatch):
    """Build the figures but skip their slow rendering, which test_scenarios.py covers."""
    monkeypatch.setattr(Figure, "savefig", lambda *args, **kwargs: None)


@pytest.fixture
def set_sizes(monkeypatch):
    def set_constants(module, **sizes):
        for name, value in sizes.items():
            monkeypatch.setattr(module, name, value)

    return set_constants


def assert_checks_pass(outcome, n_checks):
    assert outcome.passed, str(outcome)
    assert len(outcome.checks) == n_checks


def test_run_scenario_boxcar(tmp_path, set_sizes):
    set_sizes(
        boxcar_samplers,
        QUICK_COLUMNS=boxcar_samplers.QUICK_COLUMNS[:3],
        QUICK_SLICES={"5.5a": (8,)},
        N_NOISE_DRAWS=1,
        CHAIN_LENGTH_FACTOR=40,
        MAX_UPDATES={False: 5e6},
    )
    set_sizes(
        boxcar_priors,
        QUICK_GRIDS={4095: (100, 60), 16383: (60, 40)},
        QUICK_HYPERMODEL_SIZES=(63,),
        THESIS_LAMBDAS={2: boxcar_priors.THESIS_LAMBDAS[2]},
        P_TV_CASES=((1.4, "MAP"), (1.4, "CM"), (0.8, "CM")),
        SEARCH_DRAWS=100,
    )
    outcome = run_scenario("boxcar", tmp_path)
    assert len(outcome.checks) == 24
    # These two need the median over several noise realizations, and this run has one.
    assert {check.name for check in outcome.checks if not check.passed} <= {
        "RSG's autocorrelation time over the thesis's, n = 63, lam = 400",
        "RSG's autocorrelation time over the thesis's, n = 255, lam = 400",
    }, str(outcome)


def test_run_scenario_spots(tmp_path, set_sizes):
    set_sizes(spots, QUICK_SIDE=49, QUICK_POWERS=(5,))
    assert_checks_pass(run_scenario("spots", tmp_path), 8)


def test_run_scenario_phantom_ct(tmp_path, set_sizes):
    # At 64 × 64 the discretization error exceeds the bounds, so only the chains are shortened.
    set_sizes(phantom_ct, DRAWS={phantom_ct.COARSEST: 6}, QUICK_SLICE_DRAWS=8)
    assert_checks_pass(run_scenario("phantom-ct", tmp_path), 7)


def test_run_scenario_measured_ct(tmp_path, set_sizes, real_data, monkeypatch):
    real_data("ct_htc2022")
    monkeypatch.setenv("SOURCEIMG_DATA", str(real_data("ct_tooth").parent))
    set_sizes(measured_ct, QUICK_SIDE=64, QUICK_SAMPLING={"draws": 20, "burn_in": 10})
    assert_checks_pass(run_scenario("measured-ct", tmp_path), 7)
