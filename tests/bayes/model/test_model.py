import numpy as np
import pytest
from scipy import optimize, sparse, stats
from scipy.sparse.linalg import aslinearoperator

from sourceimg import bayes

PRIOR, NOISE = bayes.Lp(bayes.identity(2), 1.0), bayes.GaussianNoise(1.0)


@pytest.mark.parametrize("size", [1e-8, 0.3, 1e5])
@pytest.mark.parametrize(
    ("hyperprior", "distribution"),
    [
        (bayes.InverseGamma(0.5, 0.1), stats.invgamma(0.5, scale=0.1)),
        (bayes.Gamma(4, 0.1), stats.gamma(4, scale=0.1)),
        (bayes.Gamma(1, 2), stats.gamma(1, scale=2)),
        (bayes.LogNormal(-2, 3), stats.lognorm(3, scale=np.exp(-2))),
    ],
)
def test_hyperprior_mode_maximizes_conditional_density(hyperprior, distribution, size):
    def compute_energy(log_scale):
        return size * np.exp(-log_scale) + 1.5 * log_scale - distribution.logpdf(np.exp(log_scale))

    peak = optimize.minimize_scalar(compute_energy, bounds=(-40, 20), options={"xatol": 1e-9}).x
    assert np.log(hyperprior.mode(np.array(size), 1.5)) == pytest.approx(peak, abs=1e-5)


@pytest.mark.parametrize("form", [np.array, sparse.csr_matrix, aslinearoperator])
@pytest.mark.parametrize("correlated", [False, True])
def test_energy_is_negative_log_density(form, correlated):
    rng = np.random.default_rng(0)
    matrix, data, points = rng.random((3, 2)), rng.random(3), rng.random((2, 2))
    std = np.array([0.1, 1.0, 2.0])
    covariance = np.diag(std**2) + 0.05 * correlated
    noise = bayes.GaussianNoise(covariance=covariance) if correlated else bayes.GaussianNoise(std)
    prior = bayes.StudentT(bayes.identity(2), theta=4, nu=3)
    problem = bayes.InverseProblem(form(matrix), data, noise, prior)
    log_densities = stats.multivariate_normal(data, covariance).logpdf(points @ matrix.T)
    log_densities += stats.t(3, scale=2).logpdf(points).sum(axis=1)
    assert problem.energy(points[0]) - problem.energy(points[1]) == pytest.approx(
        log_densities[1] - log_densities[0]
    )


def make_problem(operator=((1, 0), (0, 1)), data=(1, 2), noise=NOISE, prior=PRIOR, **options):
    return bayes.InverseProblem(operator, data, noise, prior, **options)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: make_problem(data=[1, np.nan]), "NaN or infinity in the data"),
        (lambda: make_problem(data=[1, 2j]), "complex"),
        (lambda: make_problem(data=[1, 2, 3]), "2 rows, but data has 3 values"),
        (lambda: make_problem(operator=np.ones((2, 3))), "3 columns"),
        (lambda: make_problem(noise=0.1), "GaussianNoise"),
        (lambda: make_problem(noise=bayes.GaussianNoise(covariance=np.ones((2, 2)))), "definite"),
        (lambda: make_problem(noise=bayes.GaussianNoise(np.eye(2) + 1)), "the shape of data"),
        (lambda: make_problem(bounds=(1, 0)), "lower < upper"),
        (lambda: make_problem(operator=np.ones((0, 2)), data=[]), "must not be empty"),
        (lambda: bayes.sample(make_problem(), "gibbs"), "pass Gibbs"),
        (lambda: bayes.gaussian_blur(20, 1), "height, width"),
        (lambda: bayes.GaussianNoise(0), "std must be positive.*got 0"),
        (lambda: bayes.Lp(np.eye(2), 1), "linear_transform"),
        (lambda: bayes.total_variation(5, -1), "lam must be positive.*got -1"),
        (lambda: bayes.identity(5, block_size=3), "blocks of 3"),
        (lambda: bayes.besov((12, 12), 1), "2, 4, 8"),
    ],
)
def test_model_constructors_reject_invalid_input(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make()
