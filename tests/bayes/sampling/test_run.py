import tracemalloc

import numpy as np
import pytest
from scipy import signal, sparse

from sourceimg import bayes
from sourceimg.validation.deblurring.boxcar_model import make_boxcar_problem
from sourceimg.validation.metrics import summarize_diagnostics

PROBLEM = make_boxcar_problem(bayes.total_variation(63, 200))


def test_sample_online_summaries_match_stored_draws():
    options = {
        "means": {"jumps": lambda u: abs(np.diff(u))},
        "traces": {"third": lambda u: u[:, 2]},
    }
    run = bayes.sample(
        PROBLEM, draws=900, keep=900, chains=3, interval=0.8, above=[0], rng=0, **options
    )
    draws = run.draws.reshape(-1, 63)
    np.testing.assert_allclose(run.cm, draws.mean(axis=0))
    np.testing.assert_allclose(run.cstd, draws.std(axis=0, ddof=1))
    np.testing.assert_allclose(run.interval, np.quantile(draws, [0.1, 0.9], 0, method="weibull"))
    np.testing.assert_allclose(run.above[0], np.mean(draws > 0, axis=0))
    np.testing.assert_allclose(run.means["jumps"], abs(np.diff(draws)).mean(axis=0))
    np.testing.assert_array_equal(run.traces["third"], run.draws[..., 2])
    assert run.traces["energy"][1, 7] == pytest.approx(PROBLEM.energy(run.draws[1, 7]))
    assert run.diagnostics.converged


def test_sample_is_independent_of_n_jobs():
    one, two = (bayes.sample(PROBLEM, draws=50, interval=0.5, rng=3, n_jobs=n) for n in (1, 2))
    np.testing.assert_array_equal(one.cm, two.cm)
    np.testing.assert_array_equal(one.interval, two.interval)


def test_sample_reports_non_convergence():
    run = bayes.sample(PROBLEM, bayes.Gibbs("random", "basis"), draws=200, rng=0)
    assert "NOT CONVERGED" in repr(run)


def test_sample_monte_carlo_error_for_independent_draws():
    prior, noise = bayes.Lp(bayes.identity(2000), 0.5, p=2), bayes.GaussianNoise(1)
    problem = bayes.InverseProblem(sparse.eye_array(2000), np.ones(2000), noise, prior)
    run = bayes.sample(problem, draws=100, burn_in=1, chains=2, rng=0)
    actual = summarize_diagnostics(run)
    assert actual["effective draws a pixel"] == pytest.approx(200, rel=0.1)
    assert actual["CM's relative error"] == pytest.approx(2 * np.std(run.cm - 0.5), rel=0.1)


def test_sample_memory_is_independent_of_draws():
    prior, noise, peaks = bayes.Lp(bayes.identity(20_000), 1, p=2), bayes.GaussianNoise(1), []
    problem = bayes.InverseProblem(sparse.eye_array(20_000), np.ones(20_000), noise, prior)
    for draws in (4, 24, 120):
        tracemalloc.start()
        bayes.sample(problem, draws=draws, burn_in=0, chains=1)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.2 * peaks[1]


@pytest.mark.parametrize("coefficient", [0.9, 0.0, -0.3])
def test_autocorrelation_matches_an_autoregression(coefficient):
    trace = signal.lfilter(
        [1], [1, -coefficient], np.random.default_rng(0).standard_normal((4, 100_000))
    )
    np.testing.assert_allclose(
        bayes.autocorrelation(trace)[:4], coefficient ** np.arange(4), atol=0.02
    )
    assert bayes.autocorrelation_time(trace) == pytest.approx(
        0.5 + coefficient / (1 - coefficient), rel=0.1
    )


def test_burn_in_length_detects_end_of_drift():
    noise = np.random.default_rng(0).standard_normal((16, 400))
    assert bayes.burn_in_length(noise + np.maximum(100 - np.arange(400), 0)) in range(99, 104)
    assert bayes.burn_in_length(noise - np.arange(400)) is None


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"draws": 1e3}, "draws must be an integer"),
        ({"interval": 90}, "probability"),
        ({"interval": 0.999, "draws": 10}, "increase draws"),
        ({"start": np.zeros(5)}, "start must have shape"),
        ({"means": {"total": np.sum}}, "for each draw"),
        ({"sampler": bayes.BlockedGibbs()}, "p = q = 2"),
    ],
)
def test_sample_rejects_invalid_options(options, message):
    with pytest.raises(ValueError, match=message):
        bayes.sample(PROBLEM, **options)


@pytest.mark.parametrize(
    ("matrix", "transform"),
    [([[1.0, 0.0]], bayes.linear_transform([[1.0, 0.0]])), ([[1.0, -1.0]], bayes.differences(2))],
)
def test_sample_rejects_improper_posterior(matrix, transform):
    problem = bayes.InverseProblem(matrix, [1.0], bayes.GaussianNoise(1), bayes.Lp(transform, 1))
    with pytest.raises(ValueError, match="posterior is improper"):
        bayes.sample(problem)
