"""Optimality conditions of the posterior mean and MAP under an ℓp prior (thesis 6.1.2).

Each function takes posterior draws, shape (n_draws, n_unknowns), of a problem without bounds.
"""

import numpy as np

from ..bayes.model.noise import GaussianNoise
from ..bayes.model.priors import Lp
from ..bayes.model.problem import InverseProblem

N_BATCHES = 20


def _evaluate_prior(problem: InverseProblem, unknowns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the prior's energy ``λ J`` and its gradient, along the last axis."""
    prior, features = problem.prior, problem.compute_features(unknowns)
    assert isinstance(prior, Lp)
    norms = prior.transform.compute_block_norms(features)
    outer = prior.lam * prior.outer_power * prior.total(norms)[..., None] ** (prior.outer_power - 1)
    slopes = outer * prior.weights * prior.p * np.where(norms > 0, norms, 1) ** (prior.p - 2)
    feature_gradients = np.repeat(slopes, prior.transform.block_size, axis=-1) * features
    return prior.energy(norms), (prior.transform.matrix.T @ feature_gradients.T).T


def compute_optimality_residual(problem: InverseProblem, draws: np.ndarray) -> float:
    """Return the left side of (6.20) in Monte Carlo standard errors: about 1 if it is zero."""
    assert isinstance(problem.noise, GaussianNoise)
    data_gradient = (problem.operator.T @ problem.compute_residuals(draws).T).T
    gradients = _evaluate_prior(problem, draws)[1] - problem.noise.precision * data_gradient
    means = np.array([batch.mean(axis=0) for batch in np.array_split(gradients, N_BATCHES)])
    variance = means.var(axis=0, ddof=1).sum() / N_BATCHES
    return float(np.linalg.norm(means.mean(axis=0)) / np.sqrt(variance))


def compute_expected_squared_error(draws: np.ndarray, estimate: np.ndarray) -> float:
    """Return ``E ‖estimate - u‖²``, as in (6.21)."""
    return float(np.mean(np.sum((draws - estimate.ravel()) ** 2, axis=1)))


def compute_expected_bregman_distance(
    problem: InverseProblem, draws: np.ndarray, estimate: np.ndarray
) -> float:
    """Return ``λ E D_J(estimate, u)``, as in (6.22)."""
    energies, gradients = _evaluate_prior(problem, draws)
    tangents = energies + np.sum(gradients * (estimate.ravel() - draws), axis=1)
    return float(_evaluate_prior(problem, estimate.ravel())[0] - tangents.mean())
