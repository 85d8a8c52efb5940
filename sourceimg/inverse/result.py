"""The result of an inverse method's fit function."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import mne
import numpy as np

from .problem import WhitenedProblem
from .solution_space import AnySourceEstimate

if TYPE_CHECKING:
    from .hbm.posterior import Posterior


@dataclass(frozen=True, eq=False, repr=False)
class FitResult:
    """A fit and its quality checks. It has either ``problem`` and ``vectors``, or ``posterior``.

    Attributes
    ----------
    problem : WhitenedProblem | None
    vectors : array, shape (n_locations, 3, n_times) | None
        The estimate, as head-frame vectors.
    values : array, shape (n_locations, n_times) | None
        The estimate for ``pick_ori=None``, if it is unsigned even for fixed orientations.
    posterior : Posterior | None
    dipoles : mne.Dipole | None
        The best-fitting dipole at each sample.
    warnings : tuple of Warning
        The failed quality checks. The fit function also emits those that invalidate the result.
    """

    problem: WhitenedProblem | None = None
    vectors: np.ndarray | None = None
    values: np.ndarray | None = None
    posterior: "Posterior | None" = None
    dipoles: mne.Dipole | None = None
    warnings: tuple[Warning, ...] = ()

    def make_estimate(self, pick_ori: str | None = None) -> AnySourceEstimate:
        """Return ``vectors`` as an MNE source estimate."""
        if self.problem is None or self.vectors is None:
            raise ValueError("This result has several estimates; use InverseMethod.get_estimate.")
        if pick_ori is None and self.values is not None:
            return self.problem.make_estimate(self.values)
        return self.problem.make_vector_estimate(self.vectors, pick_ori)
