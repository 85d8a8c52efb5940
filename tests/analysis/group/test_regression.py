import numpy as np
import pytest
from scipy import stats

from sourceimg.analysis.group.regression import fit_regression


def test_fit_regression_equals_least_squares_for_exact_values():
    rng = np.random.default_rng(1)
    ages, values = rng.normal(0, 10, 9), 1e-9 * rng.standard_normal(9)
    design, mask = np.c_[np.ones(9), ages], np.arange(9) > 0
    fit = fit_regression(design, values[None], np.full((1, 9), 1e-30), mask[None])
    expected = stats.linregress(ages[mask], values[mask], alternative="less")
    assert fit.probabilities_positive[0, 1] == pytest.approx(expected.pvalue, abs=1e-3)
    interval = np.quantile(fit.draw_coefficients(100_000, rng)[:, 1], [0.025, 0.975])
    errors = (interval - expected.slope) / expected.stderr
    np.testing.assert_allclose(errors, stats.t(6).interval(0.95), rtol=0.03)


def test_fit_regression_discounts_and_shrinks_an_uncertain_subject():
    values, variances = np.array([[0.9, 1.0, 1.1, 1.05, 0.95, 9.0]]), np.array([[0.01] * 5 + [99]])
    fit = fit_regression(np.ones((6, 1)), values, variances, np.ones((1, 6), bool))
    assert np.median(fit.draw_coefficients(1000, np.random.default_rng(0))) == pytest.approx(
        1, 0.02
    )
    assert fit.pooled_values[0, 5] == pytest.approx(1, abs=0.05)
