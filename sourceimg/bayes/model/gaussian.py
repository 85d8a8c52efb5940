"""The least-squares form of an inverse problem, which samplers and optimizers share."""

import numpy as np
from scipy.sparse.linalg import lsqr

from .noise import GaussianNoise
from .priors import Hypermodel, Lp
from .problem import InverseProblem, Scales

LSQR_STEPS = 8


def is_gaussian(problem: InverseProblem) -> bool:
    """Return whether the unknowns are Gaussian, given their scales."""
    prior = problem.prior
    is_lp = isinstance(prior, Lp) and prior.outer_power == 1
    return (is_lp or isinstance(prior, Hypermodel)) and prior.p == 2 and not problem.bounded


def compute_gaussian_stiffness(problem: InverseProblem, scales: Scales) -> np.ndarray:
    """Return each feature's prior precision divided by the noise precision."""
    lam = problem.prior.lam if isinstance(problem.prior, Lp) else 1.0
    stiffness = 2 * lam * scales.weights / scales.precision
    return np.repeat(stiffness, problem.prior.transform.block_size)


def compute_initial_guess(problem: InverseProblem) -> np.ndarray:
    """Return a start point: a few unregularized LSQR steps, stopped at the noise level."""
    data, noise = problem.data, problem.noise
    noise_norm = np.sqrt(len(data) / noise.precision) if isinstance(noise, GaussianNoise) else 0.0
    relative_noise = noise_norm / (np.linalg.norm(data) or 1.0)
    if relative_noise >= 1:
        return np.zeros(problem.size)
    return lsqr(problem.operator, data, atol=0, btol=relative_noise, iter_lim=LSQR_STEPS)[0]
