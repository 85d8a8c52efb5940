"""The discrepancy principle: choose ``lam`` so that the residual matches the noise level."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ..checks import check_positive
from ..model.priors import Lp
from ..model.problem import InverseProblem
from .map_estimate import map_estimate
from .regularization import search_lambda


def discrepancy_principle(
    problem: InverseProblem,
    estimator: Callable[[InverseProblem], np.ndarray] | None = None,
    *,
    misfit: float = 1.0,
    tolerance: float = 0.01,
) -> tuple[float, np.ndarray]:
    """Return the ``lam`` of an ℓp^q prior that gives the target ``misfit``, and its estimate.

    Parameters
    ----------
    problem : InverseProblem
        The search starts at its prior's ``lam``.
    estimator : callable | None
        Maps a problem to unknowns; the MAP estimate by default. For the conditional mean, pass
        ``lambda problem: sample(problem, rng=0).cm``.
    misfit : float
        The target mean squared residual, in units of the noise variance.
    tolerance : float
        The relative error allowed in ``lam``.

    Returns
    -------
    lam : float
        The regularization parameter.
    u : array
        The estimate of the unknowns at ``lam``.
    """
    prior, estimates = problem.prior, dict[float, np.ndarray]()
    if not isinstance(prior, Lp) or problem.hierarchical:
        raise ValueError("The discrepancy principle requires an Lp prior and known noise.")
    check_positive(misfit=misfit, tolerance=tolerance)

    def compute_discrepancy(lam: float) -> float:
        trial = problem.with_prior(replace(prior, lam=lam))
        start = next(reversed(estimates.values()), None)
        u = estimator(trial) if estimator else map_estimate(trial, start=start, rng=0).u
        estimates[lam] = u
        return np.log(max(problem.misfit(u), 1e-300) / misfit)

    lam = search_lambda(compute_discrepancy, prior.lam, tolerance)
    if lam is None:
        last = next(reversed(estimates))
        raise ValueError(
            f"No lam gives a misfit of {misfit:g}; at lam = {last:.3g} the misfit is "
            f"{problem.misfit(estimates[last]):.3g}. Check the noise level."
        )
    return lam, estimates[lam]
