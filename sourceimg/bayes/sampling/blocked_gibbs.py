"""Blocked Gibbs sampling of conditionally Gaussian unknowns (thesis 4.1.2, 4.1.11)."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from ..._utils.docs import fill_doc
from ..model.gaussian import compute_gaussian_stiffness, is_gaussian
from ..model.problem import InverseProblem
from ..operators.least_squares import LeastSquaresSolver, NormalEquations
from .chain import ChainState, TransitionKernel

TOLERANCE = 1e-8


@dataclass(frozen=True)
class BlockedGibbs:
    """Draw the unknowns given their scales by perturbed least squares (4.12), then the scales.

    It requires a Gaussian prior or an ℓ2 hypermodel, and no bounds. With known scales its draws are
    independent.
    """

    @fill_doc
    def make_kernel(self, problem: InverseProblem) -> TransitionKernel:
        """Precompute the transition kernel for ``problem``, which all chains share.

        Parameters
        ----------
        %(problem)s

        Returns
        -------
        kernel : TransitionKernel
            The function that generates draws, and the cost of each.
        """
        if not is_gaussian(problem):
            raise ValueError(
                "BlockedGibbs requires a prior with p = q = 2 and no bounds; use Gibbs, which also "
                "alternates between the unknowns and their scales."
            )
        equations = NormalEquations(problem.operator, problem.prior.transform.matrix, problem.shape)

        def generate_draws(
            state: ChainState, inverse_temperatures: np.ndarray, rng: Generator
        ) -> np.ndarray:
            stiffness = compute_gaussian_stiffness(problem, state.scales)
            solver = LeastSquaresSolver(equations, stiffness, problem.data, state.unknowns)
            draws = np.empty((len(inverse_temperatures), problem.size))
            stds = (inverse_temperatures * state.scales.precision) ** -0.5
            for draw, std in zip(draws, stds, strict=True):
                solver.set_data(problem.data + std * rng.standard_normal(len(problem.data)))
                target = std * rng.standard_normal(len(stiffness)) / np.sqrt(stiffness)
                if not solver.solve(target, TOLERANCE):
                    raise RuntimeError("Least squares did not converge in a draw; use Gibbs.")
                draw[:] = solver.unknowns
            return draws

        return TransitionKernel(generate_draws, problem.size)
