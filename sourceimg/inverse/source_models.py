"""Source models: the components (dipoles, cortical patches) that each have one prior variance."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from scipy.sparse import csr_array

AREA = "area"  # the attribute of cortical patches, in m²


@dataclass(frozen=True, eq=False)
class SourceModel:
    """A sparse basis over the source locations.

    Attributes
    ----------
    basis : sparse array, shape (n_components, n_locations)
        The fraction of each component's moment at each location. Rows sum to one.
    centres : array of int, shape (n_components,)
        The location that represents each component.
    attributes : dict of array, shape (n_components,)
        The `AREA` of the cortical discs in a posterior file of version 1 or 2.
    prior_weights : array, shape (n_components,) | None
        The relative prior probability of being active; ``None`` is uniform.
    """

    basis: csr_array
    centres: np.ndarray
    attributes: Mapping[str, np.ndarray] = field(default_factory=dict)
    prior_weights: np.ndarray | None = None

    @classmethod
    def from_members(
        cls,
        centres: np.ndarray,
        starts: np.ndarray,
        members: np.ndarray,
        attributes: Mapping[str, np.ndarray],
    ) -> SourceModel:
        """Distribute component ``k`` uniformly over ``members[starts[k] : starts[k + 1]]``."""
        sizes = np.diff(starts)
        shape = len(sizes), centres.max() + 1
        basis = csr_array((np.repeat(1 / sizes, sizes), members, starts), shape)
        return cls(basis, centres, attributes)

    @classmethod
    def from_locations(cls, n_locations: int) -> SourceModel:
        """Return the model with one dipole per location."""
        indices = np.arange(n_locations)
        return cls.from_members(indices, np.arange(n_locations + 1), indices, {})

    @property
    def is_identity(self) -> bool:
        """Whether component ``k`` is location ``k``, so that products can be skipped."""
        n_components, n_locations = self.basis.shape
        indices = self.basis.indices
        return n_components == n_locations and np.array_equal(indices, np.arange(n_locations))

    def with_prior_weights(self, location_weights: Sequence[float] | None) -> SourceModel:
        """Assign to each component the prior weight of its centre."""
        if location_weights is None:
            return self
        weights, n_locations = np.array(location_weights), self.basis.shape[1]
        if len(weights) != n_locations or not 0 < weights.sum() < np.inf:
            raise ValueError(
                f"weights must have {n_locations} values, one for each location of forward, and a "
                f"positive sum, got {len(weights)} values with sum {weights.sum():g}."
            )
        return replace(self, prior_weights=weights[self.centres])

    def average_locations(self, values: np.ndarray) -> np.ndarray:
        """Return each component's weighted mean of per-location values."""
        if self.is_identity:
            return values
        return (self.basis @ values.reshape(len(values), -1)).reshape(-1, *values.shape[1:])

    def scatter_components(self, values: np.ndarray, power: int = 1) -> np.ndarray:
        """Distribute per-component values over the locations, with the weights ``basis**power``."""
        if self.is_identity:
            return values
        basis = self.basis
        weights = csr_array((basis.data**power, basis.indices, basis.indptr), basis.shape)
        return (weights.T @ values.reshape(len(values), -1)).reshape(-1, *values.shape[1:])
