"""Root finding for the regularization parameter ``λ``."""

from collections.abc import Callable
from functools import cache

import numpy as np
from scipy.optimize import brentq

# Relative to a signal covariance of mean variance one. The maximum corresponds to an amplitude SNR
# of 0.1; without it, the discrepancy principle gives a zero estimate for weak data.
MIN_REGULARIZATION, MAX_REGULARIZATION = 1e-10, 1e2
# Steps in log λ; their sum is 13 orders of magnitude.
BRACKET_STEPS = (1.0, 1.0, 2.0, 2.0, 4.0, 4.0, 8.0, 8.0)


def find_discrepancy_regularization(eigenvalues: np.ndarray, power: np.ndarray) -> float:
    """Return the ``λ`` at which a Gaussian prior leaves a residual of mean variance one.

    ``eigenvalues`` are those of the prior signal covariance ``A Γ Aᵀ``, scaled to mean one.
    ``power`` is the whitened data's mean square along each eigenvector.
    """
    # The residual in the null space of the signal covariance does not depend on λ; exclude it.
    in_signal_subspace = eigenvalues > 100 * MIN_REGULARIZATION
    eigenvalues, power = eigenvalues[in_signal_subspace], power[in_signal_subspace]

    def compute_discrepancy(log_lambda: float) -> float:
        return np.mean(power / (1 + eigenvalues / np.exp(log_lambda)) ** 2) - 1

    low, high = np.log([MIN_REGULARIZATION, MAX_REGULARIZATION])
    if compute_discrepancy(high) <= 0:
        return MAX_REGULARIZATION
    if compute_discrepancy(low) >= 0:
        return MIN_REGULARIZATION
    return float(np.exp(brentq(compute_discrepancy, low, high)))


def search_lambda(
    function: Callable[[float], float], guess: float, tolerance: float
) -> float | None:
    """Return an evaluated ``λ`` near the root of the increasing ``function``, or ``None``."""
    log_function = cache(lambda logarithm: function(float(np.exp(logarithm))))
    near = float(np.log(guess))
    sign = -1.0 if log_function(near) > 0 else 1.0
    for step in BRACKET_STEPS:
        far = near + sign * step
        if sign * log_function(far) >= 0:
            return float(np.exp(brentq(log_function, near, far, xtol=tolerance)))
        near = far
    return None
