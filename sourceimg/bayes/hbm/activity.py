"""The log likelihood and the active locations of variance draws."""

from dataclasses import dataclass

import numpy as np

from ..._utils.parallel import parallel_map
from .conditional import ConditionalPosterior, iter_batches
from .draws import Draws
from .model import HierarchicalModel


@dataclass(frozen=True, eq=False)
class Activity:
    """The log likelihood of each draw, and the locations that are active in it.

    Attributes
    ----------
    log_likelihood : array, shape (n_draws,)
    active : Draws
        The entries whose variance exceeds `HierarchicalModel.active_variance`.
    moments : array, shape (n_active, n_orientations, n_components)
        Their conditional means.
    """

    log_likelihood: np.ndarray
    active: Draws
    moments: np.ndarray


def compute_activity(model: HierarchicalModel, draws: Draws) -> Activity:
    """Compute the log likelihood of ``draws`` and the conditional means of active entries."""
    is_active = draws.variances > model.active_variance
    active_index = np.cumsum(is_active) - 1
    log_likelihood = np.zeros(len(draws))
    moments = np.empty((is_active.sum(), model.gain.shape[1], len(model.data)))

    def evaluate_batch(batch: tuple[np.ndarray, np.ndarray]) -> None:
        draw_indices, entries = batch
        locations, variances = draws.locations[entries], draws.variances[entries]
        conditional = ConditionalPosterior(model, locations, variances)
        mean = conditional.compute_mean(model.data)
        log_likelihood[draw_indices] = conditional.compute_log_likelihood(mean)
        moments[active_index[entries[is_active[entries]]]] = mean[is_active[entries]]

    parallel_map(evaluate_batch, iter_batches(model, draws))
    return Activity(log_likelihood, draws.select_entries(is_active), moments)
