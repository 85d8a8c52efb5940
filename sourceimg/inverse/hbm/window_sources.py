"""Summarise the sources in the draws of one window."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import chndtr

from ..._utils.parallel import multiply_blocks, parallel_map
from ...bayes.hbm.conditional import ConditionalPosterior, iter_batches
from ...bayes.hbm.draws import Draws
from ...bayes.hbm.grouping import UNGROUPED
from ...bayes.hbm.model import HierarchicalModel, make_hierarchical_model
from ..problem import WhitenedProblem
from ..solution_space import SolutionSpace
from .noise.head_error import displace_radially, get_displacement_std
from .window_fit import WindowFit, whiten_window
from .window_sampler import WindowSample

N_MOMENT_DRAWS, N_FILTER_DRAWS = 300, 100
# A source's probability is for this distance, in metres, from its position, or one grid step.
LOCATION_RADIUS = 0.02
# An orientation with this fraction of the largest signal power gets a weight of about one half.
HALF_WEIGHT_POWER = 0.02


@dataclass(frozen=True, eq=False)
class WindowSource:
    """The posterior summary of a source in one window.

    Attributes
    ----------
    present : array of bool, shape (n_draws,)
    probability : float
        That it is present and lies within `LOCATION_RADIUS` of ``centre``.
    energy : float
    centre : array, shape (3,)
    mass : array, shape (n_locations,)
        The distribution of its position.
    mean_moment : array, shape (3, n_times)
    mean_signal : array, shape (n_rows, n_times)
        Whitened as in the problem.
    filters : array, shape (N_FILTER_DRAWS, 3, n_rows)
        Draws of the spatial filter that gives its moment from the problem's whitened rows.
    resolution : array, shape (N_FILTER_DRAWS, 3, 3)
        The response of each filter to a moment of the source in the same draw.
    area_draws, membership : array | None
        As in `Source`.
    """

    present: np.ndarray
    probability: float
    energy: float
    centre: np.ndarray
    mass: np.ndarray
    mean_moment: np.ndarray
    mean_signal: np.ndarray
    filters: np.ndarray
    resolution: np.ndarray
    area_draws: np.ndarray | None = None
    membership: np.ndarray | None = None


@dataclass(frozen=True, eq=False)
class WindowResult:
    """A window's fit, its sources, and the number of ungrouped active locations per draw."""

    fit: WindowFit
    sources: list[WindowSource]
    n_ungrouped: np.ndarray


def _compute_sensitivity_weights(gain: np.ndarray) -> np.ndarray:
    """Return per-location matrices that attenuate the orientations of low sensor gain.

    The field of a radial current in MEG is no larger than the head-model error, so fitting it can
    double a moment.
    """
    powers, axes = np.linalg.eigh(gain @ gain.mT)
    fractions = powers / np.maximum(powers[:, -1:], 1e-300)
    return (
        axes
        * ((1 + HALF_WEIGHT_POWER) * fractions / (fractions + HALF_WEIGHT_POWER))[:, None]
        @ axes.mT
    )


def _sum_moments(
    source_gain: np.ndarray,
    basis: np.ndarray,
    model: HierarchicalModel,
    draws: Draws,
    labels: np.ndarray,
    data: np.ndarray,
) -> tuple[np.ndarray, ...]:
    """Return each source's filter and resolution by draw, and its summed signal."""
    sources = np.arange(labels.max() + 1)
    source_filters = np.zeros((len(sources), len(draws), 3, data.shape[1]))
    resolutions = np.zeros((len(sources), len(draws), 3, 3))
    # The model's error terms can amplify a radial field, so the weights leave them out.
    basis = basis / model.gain_norms[:, None, None]
    weighted_basis = _compute_sensitivity_weights(source_gain) @ basis

    def sum_batch(batch: tuple[np.ndarray, np.ndarray]) -> list[np.ndarray]:
        draw_indices, entries = batch
        locations = draws.locations[entries]
        filters = ConditionalPosterior(model, locations, draws.variances[entries]).compute_filters()
        filters = filters.reshape(len(draw_indices), -1, data.shape[1])
        gain = model.gain[locations].reshape(filters.shape)
        variances = np.repeat(draws.variances[entries], basis.shape[1], axis=1)[..., None]
        moments, signals = filters @ data.T, []
        for source in sources:
            member = np.repeat(labels[entries] == source, basis.shape[1], axis=1)
            axes, full_axes = (
                item[locations].reshape(len(draw_indices), -1, 3) * member[..., None]
                for item in (weighted_basis, basis)
            )
            source_filters[source, draw_indices] = source_filter = axes.mT @ filters
            resolved = source_filter @ (variances * gain).mT
            prior = np.linalg.pinv((variances * full_axes).mT @ full_axes, hermitian=True)
            resolutions[source, draw_indices] = resolved @ full_axes @ prior
            source_locations = locations[labels[entries] == source]
            columns = source_gain[source_locations] / model.gain_norms[source_locations, None, None]
            signals.append(columns.reshape(-1, columns.shape[2]).T @ moments[member])
        return signals

    signals = np.sum(parallel_map(sum_batch, iter_batches(model, draws)), axis=0)
    return source_filters, resolutions, signals


def _locate_source(
    points: np.ndarray, weights: np.ndarray, std: float, space: SolutionSpace
) -> tuple[np.ndarray, float]:
    """Return the center of the ball that most probably holds a source, and that probability.

    The source is at one of ``points``, displaced by ``std`` along each axis. The center is the
    mean of the points in its ball, found by mean shift.
    """
    radius = max(LOCATION_RADIUS, space.spacing)
    distances = np.linspace(0, radius + 5 * std, 64)
    profile = chndtr((radius / std) ** 2, 3, (distances / std) ** 2)

    def compute_weights(centres: np.ndarray) -> np.ndarray:
        return weights * np.interp(cdist(centres, points), distances, profile)

    candidates = points[:: max(len(points) // 50, 1)]
    centre = candidates[compute_weights(candidates).sum(axis=1).argmax()]
    for _ in range(4):
        inside = compute_weights(centre[None])[0]
        centre = inside @ points / inside.sum()
    return centre, float(inside.sum() / weights.sum())


def summarize_window(
    problem: WhitenedProblem, sample: WindowSample, rng: np.random.Generator
) -> WindowResult:
    """Summarize each source of ``sample``."""
    fit, model, groups = sample.fit, sample.model, sample.result.groups
    samples, noise, active = fit.samples, fit.noise, sample.result.activity.active
    result = WindowResult(fit, [], active.select_entries(groups.labels == UNGROUPED).counts)
    if len(groups.energy) == 0:
        return result
    is_active = fit.draws.variances > model.active_variance
    labels = np.full(len(is_active), UNGROUPED)
    labels[is_active] = groups.labels
    draw_indices = np.linspace(0, len(active) - 1, N_MOMENT_DRAWS).astype(int)
    draw_indices = np.union1d(draw_indices, groups.present.argmax(axis=1))
    draws = fit.draws.select_draws(draw_indices)
    is_selected = np.isin(fit.draws.draw_indices, draw_indices)
    basis = problem.source_model.average_locations(problem.space.basis)[fit.visited]
    gain, dictionary = problem.gain[fit.visited], sample.dictionary
    if dictionary and dictionary.lattice:  # each entry becomes a location
        basis, norms = basis[draws.locations], model.gain_norms[draws.locations]
        gain = basis @ dictionary.interpolate_gain(sample.positions[is_selected])
        model = make_hierarchical_model(
            multiply_blocks(gain, noise.transform.T), model.data, beta=1.0
        )
        variances = draws.variances * (model.gain_norms / norms) ** 2
        draws = Draws(draws.counts, np.arange(len(gain)), variances)
    data = whiten_window(problem, samples, noise)
    filters, resolutions, signals = _sum_moments(
        gain, basis, model, draws, labels[is_selected], data
    )
    means, std = filters @ data.T, get_displacement_std(problem.evoked.info, problem.space)
    displace = partial(displace_radially, info=problem.evoked.info, space=problem.space)
    for source, present in enumerate(groups.present):
        present_indices = np.flatnonzero(present[draw_indices])
        repeated = rng.permutation(np.resize(present_indices, N_MOMENT_DRAWS))[:N_FILTER_DRAWS]
        is_member = groups.labels == source
        points, weights = sample.positions[is_active][is_member], groups.energy_fractions[is_member]
        # A source that is several dipoles in a draw lies at their centroid.
        centroids = np.zeros((len(present), 3))
        np.add.at(centroids, active.draw_indices[is_member], weights[:, None] * points)
        centre, concentration = _locate_source(
            *displace(centroids[present], np.ones(present.sum())), std, problem.space
        )
        result.sources.append(
            WindowSource(
                present,
                float(present.mean() * concentration),
                float(groups.energy[source]),
                centre,
                problem.space.index.compute_cell_probabilities(*displace(points, weights), std),
                means[source, present_indices].mean(axis=0),
                signals[source] / len(present_indices),
                filters[source, repeated] @ noise.transform,
                resolutions[source, repeated],
            )
        )
    return result
