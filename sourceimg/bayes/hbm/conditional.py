"""The Gaussian conditional posterior of the unknowns given their variances, batched over draws."""

from collections.abc import Iterator

import numpy as np

from .draws import Draws
from .model import HierarchicalModel

# The number of gain values per batch; a batch fits in the CPU cache.
BATCH_VALUES = 200_000


class ConditionalPosterior:
    """``p(U | γ, F)`` for a batch of draws with the same number of locations.

    With ``B = Γ^½ Aᵀ`` and ``C = I + Bᵀ B``, all results follow from ``B C⁻¹ = (I + B Bᵀ)⁻¹ B``.
    The smaller of the two matrices is the one that is factored.

    Parameters
    ----------
    model : HierarchicalModel
    locations, variances : array, shape (n_draws, n_entries)
    """

    def __init__(
        self, model: HierarchicalModel, locations: np.ndarray, variances: np.ndarray
    ) -> None:
        self._data = model.data
        self._std = np.sqrt(variances)[..., None, None]
        self._blocks = model.gain.take(locations, axis=0)
        self._blocks *= self._std
        self._rows = rows = self._blocks.reshape(len(locations), -1, model.gain.shape[2])
        self._is_overdetermined = rows.shape[1] < rows.shape[2]
        self._system = rows @ rows.mT if self._is_overdetermined else rows.mT @ rows
        self._system += np.eye(self._system.shape[1])

    def _solve_system(self, data: np.ndarray) -> np.ndarray:
        if self._is_overdetermined:
            return np.linalg.solve(self._system, self._rows @ data.T)
        return self._rows @ np.linalg.solve(self._system, data.T)

    def compute_mean(self, data: np.ndarray) -> np.ndarray:
        """Return ``Γ Aᵀ C⁻¹ data``, shape (n_draws, n_entries, n_orientations, len(data))."""
        return self._std * self._solve_system(data).reshape(*self._blocks.shape[:3], len(data))

    def compute_data_term(self, mean: np.ndarray) -> np.ndarray:
        """Return ``(‖F‖² - tr Fᵀ C⁻¹ F) / 2`` for each draw, given the mean for ``F``."""
        projected = (self._rows @ self._data.T).reshape(mean.shape)
        return np.sum(projected * mean / self._std, axis=(1, 2, 3)) / 2

    def compute_log_likelihood(self, mean: np.ndarray) -> np.ndarray:
        """Return ``log p(F | γ) - log p(F | 0)`` for each draw, given the mean for ``F``."""
        log_determinant = np.linalg.slogdet(self._system)[1]
        return self.compute_data_term(mean) - len(self._data) * log_determinant / 2

    def compute_filters(self) -> np.ndarray:
        """Return ``Γ Aᵀ C⁻¹``, shape (n_draws, n_entries, n_orientations, n_rows)."""
        inverse = np.linalg.inv(self._system)
        rows = inverse @ self._rows if self._is_overdetermined else self._rows @ inverse
        return self._std * rows.reshape(self._blocks.shape)

    def compute_resolution(self, filters: np.ndarray) -> np.ndarray:
        """Return each entry's diagonal block of ``Γ Aᵀ C⁻¹ A``, given the filters."""
        return filters @ self._blocks.mT / self._std


def iter_batches(model: HierarchicalModel, draws: Draws) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the draw indices and entry indices for each `ConditionalPosterior` batch."""
    return draws.iter_batches(BATCH_VALUES // model.gain[0].size)


def iter_conditionals(
    model: HierarchicalModel, draws: Draws
) -> Iterator[tuple[np.ndarray, np.ndarray, ConditionalPosterior]]:
    """Yield the draw indices, entry indices and conditional posterior of each batch."""
    for draw_indices, entries in iter_batches(model, draws):
        locations, variances = draws.locations[entries], draws.variances[entries]
        yield draw_indices, entries, ConditionalPosterior(model, locations, variances)


def compute_posterior_mean(model: HierarchicalModel, draws: Draws, data: np.ndarray) -> np.ndarray:
    """Return the mean (n_locations, n_orientations, n_times) for ``data`` (n_times, n_rows)."""
    total = np.zeros((*model.gain.shape[:2], len(data)))
    for _, entries, conditional in iter_conditionals(model, draws):
        np.add.at(total, draws.locations[entries], conditional.compute_mean(data))
    return total / len(draws)


def compute_posterior_mean_square(
    model: HierarchicalModel, draws: Draws, data: np.ndarray, scale: np.ndarray, basis: np.ndarray
) -> np.ndarray:
    """Return the mean of ``‖basisᵀ U‖²`` at each location and time.

    ``scale`` multiplies the noise variance and the prior variance at each time.
    """
    total = np.zeros((len(model.gain), len(data)))
    for _, entries, conditional in iter_conditionals(model, draws):
        locations, filters = draws.locations[entries], conditional.compute_filters()
        axes = basis[locations]
        unresolved = np.eye(axes.shape[2]) - conditional.compute_resolution(filters)
        variance = draws.variances[entries] * np.sum(unresolved @ axes * axes, axis=(2, 3))
        squares = np.sum((axes.mT @ (filters @ data.T)) ** 2, axis=2)
        np.add.at(total, locations, squares + variance[..., None] * scale)
    return total / len(draws)
