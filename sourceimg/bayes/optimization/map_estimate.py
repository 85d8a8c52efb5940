"""Select and run the optimizer for the MAP estimate of a problem."""

import numpy as np

from ..._utils.docs import fill_doc
from ..model.gaussian import compute_initial_guess
from ..model.priors import Hypermodel
from ..model.problem import InverseProblem
from ..sampling.run import Seed, sample
from .alternating import alternate, is_convex, select_convex_optimizer
from .annealing import anneal
from .estimate import Estimate

N_STARTS = 4


@fill_doc
def map_estimate(
    problem: InverseProblem,
    *,
    start: np.ndarray | None = None,
    rng: Seed = None,
    n_jobs: int | None = None,
) -> Estimate:
    """Return the maximum a posteriori (MAP) estimate.

    Convex problems use `cgls`, `admm`, `solve_sparse_tv` or `fit_lpq`. Hypermodels use `alternate`,
    from ``start`` or else from the means of several short chains (4.2.5). All others use `anneal`.
    ``rng`` and ``n_jobs`` apply to those chains.

    Parameters
    ----------
    %(problem)s
    %(start)s
    %(rng)s
    %(n_jobs)s

    Returns
    -------
    %(mode)s
    """
    if not is_convex(problem):
        return anneal(problem, chains=N_STARTS, start=start, rng=rng, n_jobs=n_jobs)
    if not problem.hierarchical:
        return select_convex_optimizer(problem)(problem, start=start)
    if start is None and isinstance(problem.prior, Hypermodel):
        starts = sample(problem, draws=200, chains=N_STARTS, rng=rng, n_jobs=n_jobs).chain_means
        estimates = (alternate(problem, point) for point in starts)
        return min(estimates, key=lambda estimate: estimate.energy)
    return alternate(problem, compute_initial_guess(problem) if start is None else start)
