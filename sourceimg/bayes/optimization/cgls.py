"""The MAP estimate for a Gaussian prior, by CGLS (thesis 4.2.1)."""

import numpy as np

from ..._utils.docs import fill_doc
from ..._utils.parallel import thread_pool
from ..model.gaussian import compute_gaussian_stiffness, is_gaussian
from ..model.problem import InverseProblem
from ..operators.least_squares import LeastSquaresSolver, NormalEquations
from .estimate import Estimate


@fill_doc
def cgls(
    problem: InverseProblem, *, start: np.ndarray | None = None, tolerance: float = 1e-8
) -> Estimate:
    """Return the MAP estimate, which equals the conditional mean, for a Gaussian prior (4.63).

    Parameters
    ----------
    %(problem)s
    %(start)s
    tolerance : float
        The relative tolerance of the conjugate gradient iteration.

    Returns
    -------
    %(mode)s
    """
    if problem.hierarchical or not is_gaussian(problem):
        raise ValueError(
            "cgls requires Lp with p = q = 2, known noise and no bounds; use map_estimate."
        )
    point = problem.clip_to_bounds(np.zeros(problem.size) if start is None else start)
    with thread_pool(1):
        stiffness = compute_gaussian_stiffness(problem, problem.estimate_scales(point))
        equations = NormalEquations(problem.operator, problem.prior.transform.matrix, problem.shape)
        solver = LeastSquaresSolver(equations, stiffness, problem.data, point)
        converged = solver.solve(np.zeros(len(stiffness)), tolerance)
    return Estimate.at(problem, solver.unknowns, solver.n_steps, converged)
