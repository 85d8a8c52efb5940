from itertools import product

import numpy as np
import pytest
from scipy import stats

from sourceimg.bayes.hbm import collapsed
from sourceimg.bayes.hbm.blocked_gibbs import GibbsChain
from sourceimg.bayes.hbm.chains import make_chains
from sourceimg.bayes.hbm.conditional import compute_posterior_mean, compute_posterior_mean_square
from sourceimg.bayes.hbm.model import make_hierarchical_model


def integrate_posterior(model):
    """The posterior of two log variances on a grid, with the moments of the unknowns."""
    grid = np.exp(np.linspace(-14, 14, 113))
    variances = np.array(list(product(grid, grid)))
    rows = model.gain.reshape(-1, model.gain.shape[2])
    prior = np.repeat(variances, model.gain.shape[1], axis=1)
    covariance = np.eye(rows.shape[1]) + (rows.T * prior[:, None]) @ rows
    solved = np.linalg.solve(covariance, model.data.T)
    log_density = -len(model.data) * np.linalg.slogdet(covariance)[1] / 2
    log_density -= np.sum(solved * model.data.T, axis=(1, 2)) / 2
    log_density += np.sum(stats.invgamma.logpdf(variances, model.alpha, scale=model.beta), axis=1)
    weights = np.exp(log_density - log_density.max()) * variances.prod(axis=1)
    weights /= weights.sum()
    means = prior[..., None] * (rows @ solved)
    conditional_variances = prior - prior**2 * np.einsum(
        "om,kmo->ko", rows, np.linalg.solve(covariance, rows.T)
    )
    squares = np.tensordot(weights, means**2 + conditional_variances[..., None], 1)
    shape = 2, -1, len(model.data)
    return (
        variances,
        weights,
        np.tensordot(weights, means, 1).reshape(shape),
        squares.reshape(shape).sum(1),
    )


@pytest.mark.parametrize(
    ("sampler", "n_orientations", "n_components", "alpha", "beta"),
    [
        ("collapsed", 1, 1, 0.5, 0.01),
        ("collapsed", 3, 2, 0.25, 1e-4),
        ("collapsed", 3, 4, 2.0, 0.3),
        ("collapsed, tempered", 3, 2, 0.25, 1e-4),
        ("gibbs", 1, 1, 0.5, 0.05),
        ("gibbs", 3, 2, 1.0, 0.1),
    ],
)
def test_run_chains_matches_quadrature(
    run_sampler, to_dense, sampler, n_orientations, n_components, alpha, beta
):
    rng = np.random.default_rng(1)
    gain = rng.standard_normal((1, n_orientations, 8)) + 0.5 * rng.standard_normal(
        (2, n_orientations, 8)
    )
    data = 0.8 * rng.standard_normal((n_components, n_orientations)) @ gain[0]
    model = make_hierarchical_model(gain, data + rng.standard_normal(data.shape), alpha, beta)
    variances, weights, mean, mean_square = integrate_posterior(model)

    draws = run_sampler(model, sampler, 2000, thinning=3).draws
    for threshold in np.exp([-2.125, 0.125, 2.125]):  # midway between grid points
        expected = weights @ (variances > threshold)
        np.testing.assert_allclose(
            np.mean(to_dense(draws, 2) > threshold, axis=0), expected, atol=0.03
        )
    scale = np.sqrt(mean_square.max())
    np.testing.assert_allclose(
        compute_posterior_mean(model, draws, model.data), mean, atol=0.04 * scale
    )
    axes = np.tile(np.eye(n_orientations), (2, 1, 1))
    actual = compute_posterior_mean_square(model, draws, model.data, np.ones(n_components), axes)
    np.testing.assert_allclose(actual, mean_square, atol=0.05 * scale**2)


@pytest.mark.parametrize("sampler", ["collapsed", "collapsed, tempered"])
def test_collapsed_chain_matches_gibbs_with_strong_background(
    run_sampler, to_dense, monkeypatch, sampler
):
    monkeypatch.setattr(collapsed, "MAX_EXPECTED_ACTIVE", 1)
    rng = np.random.default_rng(2)
    gain = rng.standard_normal((30, 1, 6))
    model = make_hierarchical_model(gain, 2 * gain[0] + rng.standard_normal((1, 6)), 1.0, 0.02)
    assert model.energy_below[collapsed.find_threshold_index(model)] > 5

    result, reference = run_sampler(model, sampler, 2000, 2), run_sampler(model, "gibbs", 2000, 8)
    for threshold in (0.1, 1, 10):
        probabilities = [
            np.mean(to_dense(run.draws, 30) > threshold, axis=0) for run in (result, reference)
        ]
        np.testing.assert_allclose(*probabilities, atol=0.04)
    likelihoods = [run.activity.log_likelihood.mean() for run in (result, reference)]
    assert likelihoods[0] == pytest.approx(likelihoods[1], abs=0.15)


def test_make_chains_selects_gibbs_for_non_sparse_hyperprior():
    rng = np.random.default_rng(0)
    gain, data, neighbours = (
        rng.standard_normal((200, 1, 6)),
        np.ones((1, 6)),
        np.arange(200)[:, None],
    )
    sparse, diffuse = (
        make_hierarchical_model(gain, data),
        make_hierarchical_model(gain, data, 2.0, 5.0),
    )
    assert isinstance(make_chains(sparse, neighbours, "auto", rng)[0], collapsed.CollapsedChain)
    assert isinstance(make_chains(diffuse, neighbours, "auto", rng)[0], GibbsChain)


@pytest.mark.parametrize("n_locations", [50, 5000])
@pytest.mark.parametrize("unit", [1.0, 1e9])
def test_make_hierarchical_model_default_beta_is_grid_and_unit_invariant(n_locations, unit):
    model = make_hierarchical_model(np.full((n_locations, 1, 4), unit), np.ones((1, 4)))
    assert stats.invgamma.sf(10, model.alpha, scale=model.beta).sum() == pytest.approx(0.3)
