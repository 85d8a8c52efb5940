"""MAP estimates for ℓp^q priors, as those of the ℓp prior with a fitted ``λ`` (thesis 4.2.3)."""

from dataclasses import replace

import numpy as np

from ..._utils.docs import fill_doc
from ..model.gaussian import compute_initial_guess
from ..model.priors import Lp
from ..model.problem import InverseProblem
from .admm import admm
from .estimate import Estimate
from .regularization import search_lambda
from .sparse_tv import is_sparse_tv, solve_sparse_tv


def minimize_lp(
    problem: InverseProblem, *, start: np.ndarray | None = None, tolerance: float = 1e-4
) -> Estimate:
    """Return the MAP estimate for ``p = q ≥ 1``."""
    if is_sparse_tv(problem):
        return solve_sparse_tv(problem)
    return admm(problem, start=start, tolerance=tolerance)


@fill_doc
def fit_lpq(
    problem: InverseProblem, *, start: np.ndarray | None = None, tolerance: float = 1e-4
) -> Estimate:
    """Return the MAP estimate for ``p ≥ 1`` and ``q ≥ 1``, by inverting (4.96).

    Parameters
    ----------
    %(problem)s
    %(start)s
    tolerance : float
        The relative tolerance of the search for λ, and of each ℓp problem.

    Returns
    -------
    %(mode)s
    """
    prior = problem.prior
    if not isinstance(prior, Lp) or min(prior.p, prior.q or prior.p) < 1 or problem.hierarchical:
        raise ValueError("fit_lpq requires Lp with p, q ≥ 1 and known noise; use map_estimate.")
    point = problem.clip_to_bounds(compute_initial_guess(problem) if start is None else start)
    estimates: dict[float, Estimate] = {}

    def compute_log_slope(unknowns: np.ndarray) -> float:
        """Return the log of the prior energy's derivative with respect to ``Σ tᵖ``."""
        features = problem.compute_features(unknowns.ravel())
        total = prior.total(prior.transform.compute_block_norms(features))
        power = prior.outer_power
        return np.log(prior.lam * power) + (power - 1) * np.log(max(float(total), 1e-300))

    def compute_mismatch(lam: float) -> float:
        lp_problem = problem.with_prior(replace(prior, lam=lam, q=None))
        latest = next(reversed(estimates.values())).u if estimates else point
        estimates[lam] = minimize_lp(lp_problem, start=latest, tolerance=tolerance)
        return np.log(lam) - compute_log_slope(estimates[lam].u)

    # The initial λ is the slope at the start point, clipped because a poor start inflates it.
    guess = np.exp(np.clip(compute_log_slope(point), *np.log(prior.lam) + [-14, 14]))
    lam = search_lambda(compute_mismatch, guess, tolerance)
    best = min(estimates.values(), key=lambda estimate: problem.energy(estimate.u))
    iterations = sum(estimate.iterations for estimate in estimates.values())
    return Estimate.at(problem, best.u, iterations, lam is not None and estimates[lam].converged)
