"""Whole chains against closed forms, quadrature and theory."""

import numpy as np
import pytest
from scipy import special, stats

from sourceimg import bayes
from sourceimg.validation import optimality

MATRIX, DATA = (
    np.array([[1.0, 0.6, 0.1], [0.2, 1.0, -0.7], [0.0, 0.3, 0.8]]),
    np.array([1, -0.3, 1]),
)
NOISE = bayes.GaussianNoise(0.5)
STEPS = bayes.differences(3)
# Two overlapping blocks of two rows, as isotropic TV has them.
OVERLAPPING = bayes.linear_transform([[1, -1, 0], [1, 0, -1], [0, 1, -1], [0.5, 0, 0]], 2)
SAMPLERS = {
    "default": bayes.Gibbs(),
    "random": bayes.Gibbs("random", "pixels", overrelax=3),
    "slices": bayes.Gibbs(directions="multiscale", split_slices=True),
    "MH-Si": bayes.Metropolis(updates=30),
    "MH-Iso": bayes.Metropolis("all", updates=15),
}


def assert_matches_quadrature(run, energy, bounds=(None, None)):
    edges = np.linspace(bounds[0] or -5 * (bounds[0] is None), bounds[1] or 6, 65)
    points = np.reshape(np.meshgrid(*[(edges[1:] + edges[:-1]) / 2] * 3), (3, -1)).T
    weights = special.softmax(-energy(points))
    mean = weights @ points
    std = np.sqrt(weights @ (points - mean) ** 2)
    np.testing.assert_allclose((run.cm - mean) / std, 0, atol=0.07)
    np.testing.assert_allclose(run.cstd, std, rtol=0.06)


def compute_squared_residuals(points):
    return np.sum((DATA - points @ MATRIX.T) ** 2, axis=1)


@pytest.mark.parametrize("sampler", SAMPLERS)
@pytest.mark.parametrize("bounds", [(None, None), (0, 1.2)])
@pytest.mark.parametrize(
    "prior",
    [
        bayes.Lp(STEPS, 2.0, weights=np.array([0.5, 2.0])),
        bayes.Lp(STEPS, 1.0, q=2),
        bayes.Lp(STEPS, 0.3, p=1.5, q=4),
        bayes.Lp(bayes.identity(3, block_size=3), 3.0),
        bayes.Lp(OVERLAPPING, 2.0),
        bayes.Lp(OVERLAPPING, 1.0, p=2),
        bayes.StudentT(OVERLAPPING, 0.2),
    ],
)
def test_sample_matches_quadrature(prior, bounds, sampler):
    problem = bayes.InverseProblem(MATRIX, DATA, NOISE, prior, bounds)
    run = bayes.sample(problem, SAMPLERS[sampler], draws=8000, burn_in=500, chains=1, rng=0)
    matrix, norms = prior.transform.matrix.toarray(), prior.transform.compute_block_norms
    assert_matches_quadrature(
        run, lambda u: 2 * compute_squared_residuals(u) + prior.energy(norms(u @ matrix.T)), bounds
    )


@pytest.mark.parametrize(
    ("sampler", "p"), [(bayes.Gibbs(), 1), (bayes.Gibbs(), 2), (bayes.BlockedGibbs(), 2)]
)
def test_sample_matches_marginalized_hypermodel_with_unknown_noise(sampler, p):
    noise = bayes.UnknownNoise(bayes.InverseGamma(6, 1.5))
    prior = bayes.Hypermodel(STEPS, bayes.InverseGamma(2, 1.0), p)
    problem = bayes.InverseProblem(MATRIX, DATA, noise, prior)
    run = bayes.sample(problem, sampler, draws=3500, chains=1, rng=0)

    def compute_energy(u):  # (3.52), and likewise for the noise
        implicit = (2 + 1 / p) * np.log1p(np.abs(np.diff(u)) ** p).sum(axis=1)
        return 7.5 * np.log(1.5 + compute_squared_residuals(u) / 2) + implicit

    assert_matches_quadrature(run, compute_energy)


def test_sample_recovers_unknown_noise_level():
    data = 3 + 0.2 * np.random.default_rng(0).standard_normal(400)
    noise = bayes.UnknownNoise(bayes.LogNormal(0, 5))
    problem = bayes.InverseProblem(np.ones((400, 1)), data, noise, bayes.Lp(bayes.identity(1), 1))
    stds = bayes.sample(problem, draws=500, chains=1, rng=0).traces["noise_std"]
    assert stds.mean() == pytest.approx(data.std(ddof=1), rel=0.01)
    assert stds.std() == pytest.approx(0.2 / np.sqrt(800), rel=0.2)


def make_blur_problem(prior, bounds=(None, None)):
    rng, shape = np.random.default_rng(0), prior.transform.shape
    blur = bayes.Separable(rng.random((3, shape[0])), np.eye(shape[1]) + np.eye(shape[1], k=1))
    return bayes.InverseProblem(blur, rng.random((3, shape[1])) * 4, NOISE, prior, bounds)


@pytest.mark.parametrize(
    ("prior", "sampler"),
    [
        (bayes.total_variation((3, 4), 2.0, p=2), bayes.Gibbs()),
        (bayes.total_variation((3, 4), 2.0, p=2), bayes.Metropolis(updates=300)),
        (bayes.total_variation((3, 4), 2.0, p=2), bayes.BlockedGibbs()),
        (bayes.besov((4, 4), 20.0, p=2), bayes.Gibbs()),
    ],
)
def test_sample_matches_gaussian_closed_form(prior, sampler):
    problem = make_blur_problem(prior)
    matrix, features = problem.operator @ np.eye(problem.size), prior.transform.matrix.toarray()
    covariance = np.linalg.inv(
        4 * matrix.T @ matrix + 2 * prior.lam * (features.T * prior.weights) @ features
    )
    distribution = stats.norm(
        covariance @ matrix.T @ problem.data * 4, np.sqrt(np.diag(covariance))
    )
    run = bayes.sample(problem, sampler, draws=3000, chains=2, interval=0.9, above=[0.5], rng=0)
    np.testing.assert_allclose(distribution.cdf(run.cm.ravel()), 0.5, atol=0.03)
    np.testing.assert_allclose(run.cstd.ravel(), distribution.std(), rtol=0.05)
    np.testing.assert_allclose(
        distribution.cdf(run.interval.reshape(2, -1)).T - [0.05, 0.95], 0, atol=0.015
    )
    np.testing.assert_allclose(run.above[0.5].ravel(), distribution.sf(0.5), atol=0.03)
    np.testing.assert_allclose(bayes.cgls(problem).u.ravel(), distribution.mean(), atol=1e-9)


@pytest.mark.parametrize(
    "prior",
    [
        bayes.total_variation((4, 4), 2.0),
        bayes.total_variation((4, 4), 2.0, isotropic=False),
        bayes.besov((4, 4), 8.0),
    ],
)
def test_sample_mean_and_map_satisfy_optimality_conditions(prior):
    problem = make_blur_problem(prior)
    run = bayes.sample(problem, draws=6000, keep=6000, chains=2, rng=0)
    draws, cm, mode = run.draws[0].reshape(6000, -1), run.chain_means[1], bayes.admm(problem).u
    assert optimality.compute_optimality_residual(problem, draws) < 2
    assert optimality.compute_optimality_residual(problem, 0.95 * draws) > 4
    assert optimality.compute_expected_squared_error(
        draws, cm
    ) < optimality.compute_expected_squared_error(draws, mode)
    distances = [
        optimality.compute_expected_bregman_distance(problem, draws, candidate)
        for candidate in (mode, cm)
    ]
    assert 0 < distances[0] < distances[1]


def test_gibbs_wavelet_directions_respect_bounds_and_match_pixels():
    problem = make_blur_problem(bayes.besov((4, 4), 8.0), (0, None))
    wavelets, pixels = (
        bayes.sample(
            problem, bayes.Gibbs(directions=candidate), draws=20_000, keep=99, chains=1, rng=0
        )
        for candidate in ("basis", "pixels")
    )
    assert wavelets.draws.min() > 0
    np.testing.assert_allclose((wavelets.cm - pixels.cm) / pixels.cstd, 0, atol=0.15)
