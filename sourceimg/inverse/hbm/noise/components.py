"""The variance components of one window."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import Enum, auto

import numpy as np
from scipy.linalg import eigh, solve_triangular

from ....bayes.hbm.joint.model import VarianceComponents
from .temporal_groups import TemporalGroups

MIN_SCALE, MAX_SCALE = 1e-4, 1e20


class Role(Enum):
    """What a variance component stands for."""

    NOISE = auto()
    ARTIFACT = auto()
    HEAD_ERROR = auto()
    LOCAL_ERROR = auto()
    EEG_ERROR = auto()
    DISTRIBUTED = auto()


NOISE_ROLES = Role.NOISE, Role.ARTIFACT
ERROR_ROLES = Role.HEAD_ERROR, Role.LOCAL_ERROR, Role.EEG_ERROR


@dataclass(frozen=True, eq=False)
class Component:
    """``θ * loadings[g] * matrix`` in group ``g``, with ``minimum < θ < maximum``.

    ``log θ`` has a Student's t prior about 0, of scale ``prior_scale``.
    """

    role: Role
    matrix: np.ndarray
    loadings: np.ndarray
    prior_scale: float
    maximum: float = MAX_SCALE
    minimum: float = MIN_SCALE


def invert_cholesky(covariance: np.ndarray) -> np.ndarray:
    """Return the lower triangular whitener of ``covariance``."""
    return solve_triangular(np.linalg.cholesky(covariance), np.eye(len(covariance)), lower=True)


@dataclass(frozen=True, eq=False)
class WindowComponents:
    """One window's data and variance components, in a basis in which the noise is nearly white.

    Attributes
    ----------
    transform : array, shape (n_used, n_rows)
        From the problem's whitened rows to that basis.
    temporal : array, shape (n_times, n_columns)
        From the samples to the columns of ``data``.
    data : array, shape (n_columns, n_used)
    sample_variances : array, shape (n_times,)
    groups : TemporalGroups
    components : list of Component
    metric : array, shape (n_used, n_used)
        Its inner product with a covariance is the mean variance along the lead fields, relative
        to ``noise_cov / nave``.
    """

    transform: np.ndarray
    temporal: np.ndarray
    data: np.ndarray
    sample_variances: np.ndarray
    groups: TemporalGroups
    components: list[Component]
    metric: np.ndarray

    def to_arrays(self) -> VarianceComponents:
        """Return the components as the sampler takes them, reduced to their diagonals."""
        loadings, prior_scale, minimum, maximum = (
            np.array([getattr(component, name) for component in self.components], float)
            for name in ("loadings", "prior_scale", "minimum", "maximum")
        )
        spectra = np.array([np.diag(component.matrix) for component in self.components]).clip(0)
        bounds = np.log(minimum), np.log(maximum)
        return VarianceComponents(spectra, loadings.T.copy(), prior_scale, *bounds)

    def compute_weights(self, scales: np.ndarray | float, *roles: Role) -> np.ndarray:
        """Return each matrix's mean factor over the groups at ``θ = scales``; 0 for other roles."""
        fractions = self.groups.energy_fractions
        return scales * np.array(
            [(item.role in roles) * fractions @ item.loadings for item in self.components]
        )

    def sum_components(self, scales: np.ndarray | float, *roles: Role) -> np.ndarray:
        """Return the covariance of these roles at ``θ = scales``, averaged over the groups."""
        matrices = [component.matrix for component in self.components]
        return np.tensordot(self.compute_weights(scales, *roles), matrices, 1)

    def compute_masking_factor(self) -> float:
        """Return how much the prior medians of noise and head-model error lower a source's SNR."""
        lead_fields = self.sum_components(1.0, Role.DISTRIBUTED)
        covariance = self.sum_components(1.0, *NOISE_ROLES, *ERROR_ROLES)
        return float(np.trace(lead_fields) / np.trace(np.linalg.solve(covariance, lead_fields)))

    def find_diagonal_basis(self, scales: np.ndarray | float) -> np.ndarray:
        """Return rows that whiten the noise and decorrelate the other components at ``scales``."""
        others = self.sum_components(scales, *ERROR_ROLES, Role.DISTRIBUTED)
        return eigh(others, self.sum_components(scales, *NOISE_ROLES))[1].T

    def compute_signal_energy(self, metric: np.ndarray, scales: np.ndarray) -> float:
        """Return the data's energy per column less the noise's, but at least half of the noise's.

        Ratios to it then stay small if there is no signal.
        """
        noise = np.sum(metric * self.sum_components(scales, *NOISE_ROLES))
        energies = self.groups.average_columns(np.vecdot(self.data @ metric, self.data))
        return float(max(self.groups.energy_fractions @ energies - noise, noise / 2))

    def compute_unspecific_covariance(self) -> np.ndarray:
        """Return the covariance if all of the data's energy were distributed activity."""
        lead_fields = self.sum_components(1.0, Role.DISTRIBUTED)
        lead_fields *= np.mean(self.data**2) / np.mean(lead_fields.diagonal())
        return lead_fields + self.sum_components(1.0, *NOISE_ROLES, *ERROR_ROLES)

    def with_matrices(self, matrices: Mapping[Role, np.ndarray]) -> WindowComponents:
        """Return the same window with these matrices for the components of these roles."""
        components = [
            replace(item, matrix=matrices.get(item.role, item.matrix)) for item in self.components
        ]
        return replace(self, components=components)

    def change_basis(self, basis: np.ndarray) -> WindowComponents:
        """Return the same window with its rows multiplied by ``basis``."""
        inverse = np.linalg.inv(basis)
        return replace(
            self,
            transform=basis @ self.transform,
            data=self.data @ basis.T,
            components=[
                replace(item, matrix=basis @ item.matrix @ basis.T) for item in self.components
            ],
            metric=inverse.T @ self.metric @ inverse,
        )
