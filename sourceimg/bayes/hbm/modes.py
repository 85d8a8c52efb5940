"""Modes of the hierarchical posterior: the near-mean (NM) and MAP estimates (thesis 4.2.5)."""

from dataclasses import dataclass

import numpy as np

from .activity import compute_activity
from .conditional import ConditionalPosterior, compute_posterior_mean
from .draws import Draws
from .grouping import SourceGeometry, group_sources
from .model import NEGLIGIBLE_ENERGY, HierarchicalModel

TOLERANCE = 1e-6
MAX_ITERATIONS = 2000
N_STARTS = 12
# Modes of the marginal density must include the sources above this posterior probability.
HIGH_PROBABILITY = 0.9


@dataclass(frozen=True, eq=False)
class Mode:
    """The variances at a local maximum, and its log density relative to the empty model."""

    locations: np.ndarray
    variances: np.ndarray
    log_density: float

    def compute_mean(self, model: HierarchicalModel, data: np.ndarray) -> np.ndarray:
        """Return the conditional mean of the unknowns at this mode, as `compute_posterior_mean`."""
        draws = Draws.from_list([(self.locations, self.variances)])
        return compute_posterior_mean(model, draws, data)


def _compute_log_prior(shape: float, beta: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """Return ``log(γ^-shape exp(-beta / γ))``, relative to its maximum."""
    return shape * (1 - np.log(variances * shape / beta)) - beta / variances


def _compute_shape(model: HierarchicalModel, joint: bool) -> float:
    return model.alpha + (1 + model.block_size / 2 if joint else 0)


def find_local_mode(model: HierarchicalModel, start: np.ndarray, joint: bool) -> Mode:
    """Find a local mode by fixed-point iteration from ``start``, one variance per location.

    With ``joint``, the density is ``p(U, γ | F)`` and the step is Algorithm 4.9. Otherwise it is
    ``p(log γ | F)`` and the step is MacKay's form of the condition for a maximum,

        γ_i = (beta + ‖U_i‖² / 2) / (alpha + T tr(γ_i A_iᵀ C⁻¹ A_i) / 2).
    """
    shape = _compute_shape(model, joint)
    locations = np.arange(len(start))
    variances = np.maximum(start, model.beta / shape)
    for _ in range(MAX_ITERATIONS):
        order = np.argsort(variances)
        significant = order[np.cumsum(variances[order]) * model.block_size > NEGLIGIBLE_ENERGY]
        if len(significant) == 0:
            return Mode(locations[:0], variances[:0], 0.0)
        locations, previous = locations[significant], variances[significant]
        conditional = ConditionalPosterior(model, locations[None], previous[None])
        if joint:
            mean, resolved = conditional.compute_mean(model.data), 0.0
        else:
            filters = conditional.compute_filters()
            mean = filters @ model.data.T
            resolution = conditional.compute_resolution(filters)[0]
            resolved = np.einsum("eoo->e", resolution) * len(model.data) / 2
        scale = model.beta[locations] + np.sum(mean[0] ** 2, axis=(1, 2)) / 2
        variances = scale / (shape + resolved)
        if np.allclose(variances, previous, rtol=TOLERANCE, atol=0):
            break
    likelihood = (
        conditional.compute_data_term(mean) if joint else conditional.compute_log_likelihood(mean)
    )
    prior = _compute_log_prior(shape, model.beta[locations], previous).sum()
    return Mode(locations, previous, float(likelihood[0] + prior))


class ModeSearch:
    """Multi-start mode search, initialized from posterior draws.

    Parameters
    ----------
    model : HierarchicalModel
    draws : Draws
    geometry : SourceGeometry
    joint : bool
        Whether to maximize ``p(U, γ | F)``, as the thesis does, or ``p(log γ | F)``.
    """

    def __init__(
        self, model: HierarchicalModel, draws: Draws, geometry: SourceGeometry, joint: bool
    ) -> None:
        self._model, self._draws, self._joint = model, draws, joint
        self._activity = compute_activity(model, draws)
        self._groups = group_sources(model, self._activity, geometry)

    def _find_missing_sources(self, mode: Mode) -> np.ndarray:
        """Return the high-probability sources absent from ``mode``; none for the joint density."""
        if self._joint:
            return np.zeros(0, int)
        active = mode.locations[mode.variances > self._model.active_variance]
        included = self._groups.labels[np.isin(self._activity.active.locations, active)]
        return np.setdiff1d(np.flatnonzero(self._groups.probability > HIGH_PROBABILITY), included)

    def _search_from_best_draws(self) -> list[Mode]:
        model, active = self._model, self._activity.active
        prior = _compute_log_prior(
            _compute_shape(model, self._joint), model.beta[active.locations], active.variances
        )
        score = self._activity.log_likelihood + np.bincount(active.draw_indices, prior, len(active))
        # Also start from the best draws that contain all high-probability sources.
        is_probable = self._groups.probability > HIGH_PROBABILITY
        complete = np.logical_and.reduce(self._groups.present[is_probable])
        order, draws = np.argsort(-score, kind="stable"), list(active)
        starts: dict[bytes, np.ndarray] = {}
        for candidates in (order, order[complete[order]]):
            limit = len(starts) + N_STARTS // 2
            for locations, variances in (draws[index] for index in candidates):
                start = np.bincount(locations, variances, len(model.gain))
                starts.setdefault(np.sort(locations).tobytes(), start)
                if len(starts) == limit:
                    break
        return [find_local_mode(model, start, self._joint) for start in starts.values()]

    def _select_best(self, modes: list[Mode]) -> Mode:
        return max(
            modes, key=lambda mode: (-len(self._find_missing_sources(mode)), mode.log_density)
        )

    def find_near_mean(self) -> Mode:
        """Return the near-mean estimate: the local mode reached from the posterior mean.

        A source with a diffuse posterior mean can shrink to zero. If it has high probability, the
        search is repeated with its variance concentrated at its most probable location.
        """
        model, active = self._model, self._activity.active
        energy = np.sum(compute_posterior_mean(model, self._draws, model.data) ** 2, axis=(1, 2))
        start = (model.beta + energy / 2) / _compute_shape(model, joint=True)
        mode = find_local_mode(model, start, self._joint)
        if len(missing := self._find_missing_sources(mode)) == 0:
            return mode
        for source in missing:
            member = self._groups.labels == source
            location = np.bincount(active.locations[member]).argmax()
            start[location] = np.median(active.variances[member])
        mode = find_local_mode(model, start, self._joint)
        if len(self._find_missing_sources(mode)) == 0:
            return mode
        return self._select_best([mode, *self._search_from_best_draws()])

    def find_map(self) -> Mode:
        """Return the highest mode over all starts that retains the high-probability sources."""
        empty = find_local_mode(self._model, np.zeros(len(self._model.gain)), self._joint)
        return self._select_best([self.find_near_mean(), empty, *self._search_from_best_draws()])
