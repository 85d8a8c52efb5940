"""The result of an optimizer."""

from dataclasses import dataclass

import numpy as np

from ..._utils.docs import fill_doc
from ..model.problem import InverseProblem


@dataclass(frozen=True, eq=False)
class Estimate:
    """A mode of the posterior.

    Attributes
    ----------
    u : array
        In the shape of the unknowns, and within their bounds.
    energy : float
        `InverseProblem.energy` at ``u``.
    iterations : int
    converged : bool
        Whether the optimiser met its tolerance. Unless the prior is convex, the mode may be local.
    """

    u: np.ndarray
    energy: float
    iterations: int
    converged: bool

    @classmethod
    @fill_doc
    def at(
        cls, problem: InverseProblem, unknowns: np.ndarray, iterations: int, converged: bool
    ) -> Estimate:
        """Build the estimate for ``unknowns``, clipped to the bounds of ``problem``.

        Parameters
        ----------
        %(problem)s
        unknowns : array
            In their shape or flattened.
        iterations : int
            The number of iterations.
        converged : bool
            Whether the optimizer met its tolerance.

        Returns
        -------
        %(mode)s
        """
        u = problem.clip_to_bounds(unknowns).reshape(problem.shape)
        return cls(u, problem.energy(u), iterations, bool(converged))

    def __repr__(self) -> str:
        status = "converged" if self.converged else "NOT CONVERGED"
        return (
            f"<Estimate | {self.u.shape}, energy {self.energy:.8g}, {status} after "
            f"{self.iterations} iterations>"
        )
