"""Alternating minimization over the unknowns and their scales (thesis 4.2.5, Algorithm 4.9)."""

from collections.abc import Callable
from copy import copy
from dataclasses import replace

import numpy as np

from ..._utils.docs import fill_doc
from ..._utils.progress import make_progress_bar
from ..checks import check_count, check_positive
from ..model.gaussian import is_gaussian
from ..model.hyperpriors import Gamma
from ..model.noise import GaussianNoise
from ..model.priors import Hypermodel, Lp
from ..model.problem import InverseProblem
from .cgls import cgls
from .estimate import Estimate
from .parameter_fitting import fit_lpq, minimize_lp

INNER_TOLERANCE = 1e-5


def is_convex(problem: InverseProblem) -> bool:
    """Return whether the energy is convex in the unknowns, given their scales."""
    prior = problem.prior
    if isinstance(prior, Lp):
        return min(prior.p, prior.q or prior.p) >= 1
    return isinstance(prior, Hypermodel) and prior.p >= 1


def select_convex_optimizer(problem: InverseProblem) -> Callable[..., Estimate]:
    """Return the optimiser for a convex problem whose scales are known."""
    if is_gaussian(problem):
        return cgls
    coupled = isinstance(problem.prior, Lp) and problem.prior.outer_power != 1
    return fit_lpq if coupled else minimize_lp


def _with_fixed_scales(problem: InverseProblem, unknowns: np.ndarray) -> InverseProblem:
    """Return ``problem`` with its scales fixed at their conditional modes given ``unknowns``."""
    scales = problem.estimate_scales(unknowns)
    fixed, prior = copy(problem), problem.prior
    fixed.noise = GaussianNoise(scales.precision**-0.5)
    lp_prior = prior if isinstance(prior, Lp) else Lp(prior.transform, 1.0, prior.p)
    return fixed.with_prior(replace(lp_prior, weights=scales.weights))


@fill_doc
def alternate(
    problem: InverseProblem,
    start: np.ndarray,
    *,
    tolerance: float = 1e-6,
    max_iterations: int = 1000,
) -> Estimate:
    """Find a joint local mode of the unknowns and their scales.

    Parameters
    ----------
    %(problem)s
    start : array
        The initial unknowns. The conditional mean gives the near-mean (NM) estimate.
    tolerance : float
        The decrease of the energy in one iteration below which it stops.
    max_iterations : int
        The maximum number of iterations.

    Returns
    -------
    %(mode)s
    """
    prior = problem.prior
    if not is_convex(problem):
        raise ValueError("alternate requires a Hypermodel or Lp with p ≥ 1 and q ≥ 1; use anneal.")
    check_positive(tolerance=tolerance)
    check_count(max_iterations=max_iterations)
    if (
        isinstance(prior, Hypermodel)
        and isinstance(prior.hyperprior, Gamma)
        and prior.hyperprior.alpha < 1 + prior.count
    ):
        raise ValueError(
            f"With a Gamma hyperprior and alpha below {1 + prior.count:g}, the density is infinite "
            "at zero and has no finite mode; increase alpha, or use sample."
        )
    best = Estimate.at(problem, start, 0, False)
    with make_progress_bar(max_iterations, "Alternating") as bar:
        for iteration in range(1, max_iterations + 1):
            fixed = _with_fixed_scales(problem, best.u.ravel())
            inner = select_convex_optimizer(fixed)(fixed, start=best.u, tolerance=INNER_TOLERANCE)
            latest = Estimate.at(problem, inner.u, iteration, False)
            decrease, best = best.energy - latest.energy, min(latest, best, key=lambda e: e.energy)
            if decrease < tolerance:
                return replace(best, converged=inner.converged)
            bar.update()
    return best
