"""Each one-dimensional sampler against quadrature, through problems with a single unknown."""

import numpy as np
import pytest
from scipy import integrate, special, stats

from sourceimg import bayes
from sourceimg.bayes.sampling.scales import draw_scales

ONE_FEATURE, THREE_FEATURES = bayes.identity(1), bayes.linear_transform([[1.0], [-2.0], [0.5]])
SAMPLERS = {
    "default": bayes.Gibbs(slice_steps=15),
    "slices": bayes.Gibbs(split_slices=True, slice_steps=30),
    "over-relaxed": bayes.Gibbs(overrelax=5, slice_steps=4, updates=7),
}


def make_scalar_problem(prior, mean, std, bounds=(None, None), gain=1.0):
    return bayes.InverseProblem([[gain]], [mean], bayes.GaussianNoise(std), prior, bounds)


def sample_draws(problem, sampler, count=4000):
    return bayes.sample(problem, sampler, draws=count, keep=count, chains=1, rng=0).draws.ravel()


def compute_ks_distance(draws, energy, low=-np.inf, high=np.inf):
    """The Kolmogorov distance to ``exp(-energy)``, on a grid well beyond the draws."""
    margin = 2 * np.ptp(draws)
    grid = np.linspace(max(draws.min() - margin, low), min(draws.max() + margin, high), 50_001)
    energies = energy(grid)
    mass = integrate.cumulative_trapezoid(np.exp(energies.min() - energies), initial=0)
    return stats.kstest(draws, lambda x: np.interp(x, grid, mass / mass[-1])).statistic


@pytest.mark.parametrize("sampler", SAMPLERS)
@pytest.mark.parametrize("bounds", [(-np.inf, np.inf), (-0.1, 0.6), (0.5, np.inf)])
@pytest.mark.parametrize(
    ("prior", "energy"),
    [
        (bayes.Lp(ONE_FEATURE, 2, p=2), lambda x: 2 * x**2),
        (bayes.Lp(ONE_FEATURE, 2), lambda x: 2 * abs(x)),
        (bayes.Lp(THREE_FEATURES, 1), lambda x: 3.5 * abs(x)),
        (bayes.Lp(ONE_FEATURE, 2, p=1.3), lambda x: 2 * abs(x) ** 1.3),
        (bayes.Lp(ONE_FEATURE, 3, p=0.5), lambda x: 3 * abs(x) ** 0.5),
        (bayes.Lp(ONE_FEATURE, 2, q=2), lambda x: 2 * x**2),
        (bayes.Lp(THREE_FEATURES, 0.01, q=10), lambda x: 0.01 * (3.5 * x) ** 10),
        (bayes.cauchy(ONE_FEATURE, 0.01), lambda x: np.log1p(100 * x**2)),
        (bayes.StudentT(ONE_FEATURE, 0.1, nu=2, p=1), lambda x: 3 * np.log1p(5 * abs(x))),
    ],
)
def test_gibbs_univariate_update_matches_quadrature(prior, energy, bounds, sampler):
    draws = sample_draws(make_scalar_problem(prior, 1.0, 0.7, bounds), SAMPLERS[sampler])
    distance = compute_ks_distance(draws, lambda x: energy(x) + (x - 1) ** 2 / 0.98, *bounds)
    assert distance < 0.032


@pytest.mark.parametrize("p", [1, 1.2])
@pytest.mark.parametrize(
    ("a", "b", "c", "bounds"),
    [
        (1e-12, 3e-1, 1.0, (-np.inf, np.inf)),
        (6.6e6, 9.9e5, 1e6, (0, np.inf)),
        (1.0, 9e7, 1e8, (-np.inf, np.inf)),
        (1e40, 1e20, 2e20, (-np.inf, np.inf)),
        (1.0, 1e4, 1.0, (-np.inf, np.inf)),
        (1.0, -1e6, 10.0, (-1e-6, 1.0)),
        (1.0, 1.0, 1.0, (-1e-12, 2e-12)),
        (1e-30, 1e-15, 1e-15, (-np.inf, np.inf)),
    ],
)
def test_gibbs_matches_quadrature_for_extreme_parameters(a, b, c, bounds, p):
    problem = make_scalar_problem(bayes.Lp(ONE_FEATURE, c, p), b / (2 * a), (2 * a) ** -0.5, bounds)
    draws = sample_draws(problem, bayes.Gibbs(slice_steps=4), 3000)
    distance = compute_ks_distance(draws, lambda x: (a * x - b) * x + c * abs(x) ** p, *bounds)
    assert distance < 0.036


@pytest.mark.parametrize("overrelax", [1, 3])
@pytest.mark.parametrize(
    ("breakpoints", "weights", "a", "b", "bounds"),
    [
        ((-0.3, 0.8), (2.0, 2.0), 0.0, 0.0, (-np.inf, np.inf)),
        ((-0.3, 0.8), (3.0, 1.0), 1.5, 0.5, (-np.inf, np.inf)),
        ((0.8, -0.3), (3.0, 1.0), 3.0, 2.5, (-np.inf, np.inf)),
        ((0.8, -0.3), (900.0, 1.0), 0.1, -1.0, (0.799, np.inf)),
        ((0.1, 0.1), (1.0, 2.0), 2.0, -1.0, (-np.inf, 0.0)),
    ],
)
def test_draw_by_tangent_matches_quadrature(breakpoints, weights, a, b, bounds, overrelax):
    # The bounds fix the outer two unknowns at the breakpoints.
    box = np.array(
        [
            [breakpoints[0], bounds[0], breakpoints[1]],
            [breakpoints[0] + 1e-12, bounds[1], breakpoints[1] + 1e-12],
        ]
    )
    prior, gain = bayes.Lp(bayes.differences(3), 1, weights=np.array(weights)), np.sqrt(2 * a)
    noise = bayes.GaussianNoise(1)
    problem = bayes.InverseProblem([[0, gain, 0]], [b / (gain or 1)], noise, prior, box)
    sampler = bayes.Gibbs(directions="pixels", overrelax=overrelax, updates=21)
    draws = sample_draws(problem, sampler, 20_000)[1::3]

    def compute_energy(x):
        return (a * x - b) * x + np.abs(x[:, None] - breakpoints) @ weights

    assert compute_ks_distance(draws, compute_energy, *bounds) < 0.014


@pytest.mark.parametrize("edge", [3.0, 40.0, 1e4])
def test_draw_truncated_normal_matches_scipy_in_far_tails(edge):
    problem = make_scalar_problem(bayes.Lp(ONE_FEATURE, 1e-30), 0.0, 1.0, (edge, None))
    draws = sample_draws(problem, bayes.Gibbs())
    survival = np.exp(special.log_ndtr(-draws) - special.log_ndtr(-edge))
    assert stats.kstest(survival, "uniform").statistic < 0.03


def test_gibbs_samples_prior_for_zero_gain():
    draws = sample_draws(
        make_scalar_problem(bayes.Lp(ONE_FEATURE, 4), 1.0, 1.0, gain=0.0), bayes.Gibbs()
    )
    assert stats.kstest(draws, stats.laplace(scale=0.25).cdf).statistic < 0.03


@pytest.mark.parametrize("inverse_temperature", [1.0, 5.0])
@pytest.mark.parametrize("size", [1e-9, 2.0])
@pytest.mark.parametrize(
    ("hyperprior", "distribution"),
    [
        (bayes.InverseGamma(0.5, 1e-10), stats.invgamma(0.5, scale=1e-10)),
        (bayes.Gamma(0.7, 3), stats.gamma(0.7, scale=3)),
        (bayes.LogNormal(-2, 3), stats.lognorm(3, scale=np.exp(-2))),
    ],
)
def test_draw_scales_matches_quadrature(hyperprior, distribution, size, inverse_temperature):
    rng, scales = np.random.default_rng(0), np.ones(3000)
    for _ in range(25):
        scales = draw_scales(hyperprior, scales, np.full(3000, size), 0.5, inverse_temperature, rng)

    def compute_energy(log_scale):
        return (
            inverse_temperature
            * (size * np.exp(-log_scale) + 0.5 * log_scale - distribution.logpdf(np.exp(log_scale)))
            - log_scale
        )

    assert compute_ks_distance(np.log(scales), compute_energy) < 0.036
