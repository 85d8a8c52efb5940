import numpy as np
import pytest
from scipy import optimize, sparse
from scipy.sparse.linalg import spsolve

from sourceimg import bayes
from sourceimg.bayes.operators.matrices import to_sparse_matrix
from sourceimg.bayes.optimization.block_sparse import BlockSparseSolver
from sourceimg.validation.deblurring.boxcar_model import make_boxcar_problem

SHAPE = (4, 4)
rng = np.random.default_rng(0)
MATRIX = rng.standard_normal((20, 16))
DATA = MATRIX @ np.repeat([0, 1, 1, -0.5], 4) + 0.5 * rng.standard_normal(20)


def make_problem(prior, bounds=(None, None), noise=None, unit=1.0):
    return bayes.InverseProblem(
        MATRIX / unit, DATA, noise or bayes.GaussianNoise(0.5), prior, bounds
    )


def minimize_with_scipy(problem):
    """Minimize with L-BFGS-B, on a smoothed prior with decreasing smoothing."""
    prior, point = problem.prior, np.full(16, 0.1)
    features, size = prior.transform.matrix.toarray(), prior.transform.block_size

    def compute_energy(u, smoothing):
        blocks, residual = (features @ u).reshape(-1, size), MATRIX @ u - DATA
        squares = np.sum(blocks**2, axis=1) + smoothing**2
        terms = prior.weights * squares ** (prior.p / 2)
        value = prior.lam * terms.sum() ** prior.outer_power
        slopes = value * prior.outer_power * prior.p * terms / terms.sum() / squares
        gradient = 4 * MATRIX.T @ residual + features.T @ (slopes[:, None] * blocks).ravel()
        return 2 * residual @ residual + value, gradient

    bounds, options = np.c_[problem.lower, problem.upper], {"ftol": 1e-15, "maxiter": 1500}
    for smoothing in (1e-2, 1e-4, 1e-6):
        point = optimize.minimize(
            compute_energy, point, smoothing, jac=True, bounds=bounds, options=options
        ).x
    return point.reshape(problem.shape)


@pytest.mark.parametrize("bounds", [(None, None), (0, 0.9)])
@pytest.mark.parametrize(
    "prior",
    [
        bayes.Lp(bayes.identity(SHAPE), 9),
        bayes.Lp(bayes.identity(SHAPE, block_size=4), 20),
        bayes.total_variation(SHAPE, 5),
        bayes.total_variation(SHAPE, 5, isotropic=False),
        bayes.total_variation(16, 5, p=1.3),
        bayes.total_variation(16, 5, p=2),
        bayes.total_variation(16, 0.5, q=4),
        bayes.total_variation(16, 9, p=2, q=1),
        bayes.besov(16, 30),
    ],
)
def test_map_estimate_matches_scipy_for_convex_priors(prior, bounds):
    problem = make_problem(prior, bounds)
    actual, expected = bayes.map_estimate(problem), minimize_with_scipy(problem)
    assert actual.converged
    np.testing.assert_allclose(actual.u, expected, atol=2e-3)
    assert actual.energy == pytest.approx(problem.energy(expected), rel=3e-4)


def test_admm_is_unit_invariant():
    unscaled, scaled = (
        bayes.admm(make_problem(bayes.total_variation(SHAPE, 5 / unit), (0, None), unit=unit))
        for unit in (1.0, 1e-9)
    )
    np.testing.assert_allclose(scaled.u * 1e9, unscaled.u, atol=1e-8)


def test_admm_converges_to_constant_for_large_lambda():
    actual = bayes.admm(make_problem(bayes.total_variation(SHAPE, 1e4)))
    sums = MATRIX.sum(axis=1)
    assert actual.converged
    np.testing.assert_allclose(actual.u, sums @ DATA / (sums @ sums), atol=1e-5)


def test_admm_reports_non_convergence():
    actual = bayes.admm(make_problem(bayes.total_variation(SHAPE, 5)), max_iterations=5)
    assert "NOT CONVERGED" in repr(actual)


@pytest.mark.parametrize("log_range", [0, 4])
def test_cgls_on_many_unknowns_matches_a_direct_solve(log_range):
    rng, shape = np.random.default_rng(0), (36, 36)
    blur, data = bayes.gaussian_blur(shape, 0.6), rng.standard_normal(shape)
    transform = bayes.differences(shape, isotropic=False)
    weights = 10 ** (log_range * rng.random(transform.n_blocks))
    prior = bayes.Lp(transform, 0.1, p=2, weights=weights)
    actual = bayes.cgls(bayes.InverseProblem(blur, data, bayes.GaussianNoise(1), prior))
    matrix, features = to_sparse_matrix(blur), transform.matrix
    normal = matrix.T @ matrix + features.T @ sparse.diags_array(0.2 * weights) @ features
    np.testing.assert_allclose(
        actual.u.ravel(), spsolve(normal, matrix.T @ data.ravel()), atol=1e-6
    )


def test_admm_on_many_unknowns_matches_the_closed_form_of_denoising():
    data, prior = np.random.default_rng(0).standard_normal(2048), bayes.besov(2048, 20)
    problem = bayes.InverseProblem(sparse.eye_array(2048), data, bayes.GaussianNoise(0.3), prior)
    wavelets = prior.transform.matrix
    coefficients, threshold = wavelets @ data, 0.09 * 20 * prior.weights
    expected = wavelets.T @ (coefficients - np.clip(coefficients, -threshold, threshold))
    np.testing.assert_allclose(bayes.admm(problem).u, expected, atol=1e-3)


def test_admm_converges_with_poor_preconditioner():
    gains = np.geomspace(0.03, 3, 1200)
    data = np.random.default_rng(0).standard_normal(1200)
    prior, noise = bayes.Lp(bayes.identity(1200), 0.1), bayes.GaussianNoise(1)
    actual = bayes.admm(bayes.InverseProblem(sparse.diags_array(gains), data, noise, prior))
    assert actual.converged
    fitted = data - np.clip(data, -0.1 / gains, 0.1 / gains)
    np.testing.assert_allclose(gains * actual.u, fitted, atol=0.01)


@pytest.mark.parametrize(("lam", "q"), [(0.1, 1), (200, 1), (1e5, 1), (100, 2)])
def test_map_estimate_satisfies_kkt_conditions_for_sparse_tv(lam, q):
    weights = np.linspace(1, 2, 2046)
    problem = make_boxcar_problem(bayes.Lp(bayes.differences(2047), lam, q=q, weights=weights))
    u = bayes.map_estimate(problem).u
    jumps = np.diff(u)
    # KKT conditions: the scaled correlations lie in [-1, 1], and equal the sign at each jump.
    correlations = (1e6 * problem.operator.T @ problem.compute_residuals(u))[::-1].cumsum()[::-1]
    correlations /= q * lam * (weights @ np.abs(jumps)) ** (q - 1)
    subgradient, is_jump = correlations[1:] / weights, np.abs(jumps) > 1e-9
    assert abs(correlations[0]) < 1e-6
    assert np.abs(subgradient).max() < 1.001
    np.testing.assert_allclose(subgradient[is_jump], np.sign(jumps[is_jump]), atol=1e-3)


@pytest.mark.parametrize("transform", [bayes.identity((36, 36)), bayes.differences((36, 36))])
def test_cgls_with_few_data_needs_few_steps_to_match_a_direct_solve(transform):
    rng = np.random.default_rng(0)
    matrix, data = rng.random((40, 1296)) * np.geomspace(1, 1e-3, 40)[:, None], rng.random(40)
    prior = bayes.Lp(transform, 0.5, p=2)
    actual = bayes.cgls(bayes.InverseProblem(matrix, data, bayes.GaussianNoise(0.01), prior))
    normal = 1e4 * matrix.T @ matrix + (transform.matrix.T @ transform.matrix).toarray()
    expected = np.linalg.solve(normal, 1e4 * matrix.T @ data)
    np.testing.assert_allclose(actual.u.ravel(), expected, atol=1e-4 * np.abs(expected).max())
    assert actual.iterations <= 10


@pytest.mark.parametrize(("final_temperature", "p"), [(1e-10, 1), (1e-50, 1), (1e-10, 1.3)])
def test_anneal_finds_convex_minimum(final_temperature, p):
    problem = make_boxcar_problem(bayes.total_variation(63, 200, p=p))
    actual = bayes.anneal(problem, temperatures=(1, final_temperature), rng=0)
    assert actual.converged
    assert actual.energy == pytest.approx(bayes.admm(problem, tolerance=1e-7).energy, abs=1e-3)


@pytest.mark.parametrize(
    "prior",
    [
        bayes.Lp(bayes.identity(1), 4, p=0.5),
        bayes.cauchy(bayes.identity(1), 0.01),
        bayes.Hypermodel(bayes.identity(1), bayes.InverseGamma(0.5, 0.01)),
        bayes.Hypermodel(bayes.identity(1), bayes.LogNormal(0, 1), p=1),
    ],
)
@pytest.mark.parametrize("datum", [2.0, 7.0])
def test_map_estimate_finds_global_mode(prior, datum):
    problem = bayes.InverseProblem([[1.0]], [datum], bayes.GaussianNoise(1), prior)
    grid = np.linspace(0, datum, 20_001)[:, None]
    best = grid[np.argmin((grid[:, 0] - datum) ** 2 / 2 + prior.energy(grid))]
    np.testing.assert_allclose(bayes.map_estimate(problem, rng=0).u, best, atol=3e-3)


def test_alternate_finds_joint_mode_of_unknowns_scales_and_noise():
    prior = bayes.Hypermodel(bayes.differences(16), bayes.Gamma(2, 0.1))
    problem = make_problem(prior, noise=bayes.UnknownNoise(bayes.InverseGamma(2, 1)))

    def compute_joint_energy(values):
        u, logs, log_variance = values[:16], values[16:-1], values[-1]
        noise = (1 + np.sum((MATRIX @ u - DATA) ** 2) / 2) / np.exp(log_variance)
        scales = np.diff(u) ** 2 / np.exp(logs) + np.exp(logs) / 0.1 + (0.5 - 1) * logs
        return noise + (3 + 10) * log_variance + scales.sum()

    expected, actual = (
        optimize.minimize(compute_joint_energy, np.zeros(32)),
        bayes.alternate(problem, np.zeros(16)),
    )
    np.testing.assert_allclose(actual.u, expected.x[:16], atol=1e-3)
    assert actual.energy == pytest.approx(expected.fun, abs=1e-4)


def test_discrepancy_principle_matches_noise_level_or_raises():
    problem = make_problem(bayes.total_variation(16, 1e-3))
    lam, estimate = bayes.discrepancy_principle(problem)
    assert np.mean((MATRIX @ estimate - DATA) ** 2) == pytest.approx(0.25, rel=0.02)
    expected = minimize_with_scipy(make_problem(bayes.total_variation(16, lam)))
    np.testing.assert_allclose(estimate, expected, atol=2e-3)
    with pytest.raises(ValueError, match="noise level"):
        bayes.discrepancy_principle(problem, misfit=1e4)


@pytest.mark.parametrize("fraction", [1.1, 0.5, 0.01])
def test_block_sparse_solver_matches_admm(fraction):
    rng = np.random.default_rng(0)
    gain, data = rng.standard_normal((30, 3, 8)).cumsum(axis=0), rng.standard_normal((8, 2))
    solver = BlockSparseSolver(gain, data)
    solver.solve(fraction * solver.lambda_max)
    matrix = np.kron(gain.reshape(90, 8).T, np.eye(2))
    prior = bayes.Lp(bayes.identity((30, 3, 2), block_size=6), fraction * solver.lambda_max)
    problem = bayes.InverseProblem(matrix, data, bayes.GaussianNoise(1), prior)
    np.testing.assert_allclose(
        solver.compute_solution(), bayes.admm(problem, tolerance=1e-7).u, atol=1e-4
    )
