"""Burn-in and autocorrelation analysis (thesis 4.1.6)."""

import numpy as np
from arviz_stats.base import array_stats

from ..checks import to_real_array


def _validate_trace(trace: np.ndarray) -> np.ndarray:
    chains = np.atleast_2d(to_real_array("the trace", trace))
    if chains.ndim != 2 or chains.shape[1] < 4:
        raise ValueError(f"trace must have shape (n_chains, n_draws ≥ 4), got {chains.shape}.")
    return chains


def autocorrelation(trace: np.ndarray) -> np.ndarray:
    """Return the autocorrelation function, averaged over chains (4.24).

    Parameters
    ----------
    trace : array, shape (n_chains, n_draws)
        One number per draw, such as an entry of `Samples.traces`.

    Returns
    -------
    correlation : array, shape (n_draws,)
        ``R(τ)`` for τ = 0, 1, ...
    """
    covariance = array_stats.autocov(_validate_trace(trace)).mean(axis=0)
    return covariance / covariance[0]


def autocorrelation_time(trace: np.ndarray) -> float:
    """Return the integrated autocorrelation time ``τ_int = 1/2 + Σ R(τ)``, in draws (4.23).

    The effective sample size is ``n / (2 τ_int)``. The sum is truncated by Geyer's rule, which also
    holds for anticorrelated chains.

    Parameters
    ----------
    trace : array, shape (n_chains, n_draws)
        One number per draw, such as an entry of `Samples.traces`.

    Returns
    -------
    time : float
        ``τ_int``, which is 1/2 for independent draws.
    """
    chains = _validate_trace(trace)
    return chains.size / (2 * float(array_stats.ess(chains, method="mean")))


def burn_in_length(energy: np.ndarray) -> int | None:
    """Return the number of draws until the mean energy first reaches its stationary level.

    That level is the mean of the second half, within one standard error of the mean over chains.
    ``None`` means that the energy still drifts in the second half.

    Parameters
    ----------
    energy : array, shape (n_chains, n_draws)
        The energy from the first draw on, of several chains with the same start.

    Returns
    -------
    length : int | None
        The number of draws to discard.
    """
    chains = _validate_trace(energy)
    second_half = chains[:, chains.shape[1] // 2 :]
    third, fourth = np.array_split(second_half, 2, axis=1)
    if abs(third.mean() - fourth.mean()) > fourth.std():
        return None
    gap = chains.mean(axis=0) - second_half.mean()
    return int(np.argmax(np.sign(gap[0]) * gap <= second_half.std() / np.sqrt(len(chains)))) + 1
