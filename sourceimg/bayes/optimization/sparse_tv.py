"""The 1D TV MAP estimate for few data on a fine grid, as a sparse sum of step functions (A.8).

It has at most as many jumps as there are data. ADMM's iteration count grows as the grid is
refined, whereas `BlockSparseSolver` iterates on the active jumps only.
"""

import numpy as np
from scipy import linalg

from ..._utils.parallel import thread_pool
from ..model.noise import GaussianNoise
from ..model.priors import Lp
from ..model.problem import InverseProblem
from ..operators.least_squares import MAX_DIRECT_SIZE, has_few_rows
from .block_sparse import BlockSparseSolver
from .estimate import Estimate


def is_sparse_tv(problem: InverseProblem) -> bool:
    """Return whether `solve_sparse_tv` applies to an ℓp ``problem`` with known noise."""
    prior = problem.prior
    is_1d_tv = prior.p == 1 and prior.transform.kind == "differences" and len(problem.shape) == 1
    is_underdetermined = problem.size > MAX_DIRECT_SIZE and has_few_rows(problem.operator)
    return is_1d_tv and is_underdetermined and not problem.bounded


def solve_sparse_tv(problem: InverseProblem) -> Estimate:
    """Return the MAP estimate."""
    prior, noise = problem.prior, problem.noise
    assert isinstance(prior, Lp)
    assert isinstance(noise, GaussianNoise)
    signals = (problem.operator.T @ np.eye(len(problem.data)))[::-1].cumsum(axis=0)[::-1]
    constant, weights = signals[:1], np.broadcast_to(prior.weights, problem.size - 1)
    # The constant is not penalized, so project its signal out of the data and the gain.
    complement = linalg.null_space(constant) * np.sqrt(noise.precision)
    with thread_pool(1):
        gain = (signals[1:] @ complement / weights[:, None])[:, None]
        solver = BlockSparseSolver(gain, (problem.data @ complement)[:, None])
        solver.solve(prior.lam)
    jumps = solver.compute_solution().ravel() / weights
    offset = np.linalg.lstsq(constant.T, problem.data - jumps @ signals[1:])[0]
    return Estimate.at(problem, np.append(offset, jumps).cumsum(), 1, True)
