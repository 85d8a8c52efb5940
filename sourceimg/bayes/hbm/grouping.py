"""Cluster the active locations of all draws into sources, by similarity of their sensor signals."""

import math
from dataclasses import dataclass

import numpy as np

from .activity import Activity
from .draws import Draws
from .model import HierarchicalModel

SAME_SOURCE_COSINE = 0.6
# Entries that co-occur in most draws are separate sources, unless they are near each other and
# their cosine exceeds this.
INSEPARABLE_COSINE = 0.9
# Sources within this distance, in metres, that seldom occur together are positions of one source.
ALTERNATIVE_DISTANCE = 0.03
# Within that distance, synchronous sources whose signals add are parts of one extended source,
# unless they are resolved by this many standard deviations of their positions.
RESOLVED_STDS = 4.0
MIN_PROBABILITY = 0.1
UNGROUPED = -1


@dataclass(frozen=True, eq=False)
class SourceGeometry:
    """The positions of the source locations.

    Attributes
    ----------
    positions : array, shape (n_locations, 3)
    resolution : float
        Sources closer than this that share a time course are merged into one off-grid source.
    """

    positions: np.ndarray
    resolution: float


class SensorSignals:
    """The sensor signals ``A_i U_i`` of many entries, represented implicitly."""

    def __init__(self, model: HierarchicalModel, locations: np.ndarray, moments: np.ndarray):
        visited, self._gain_indices = np.unique(locations, return_inverse=True)
        self._gain = model.gain[visited]
        gram = (self._gain @ self._gain.mT)[self._gain_indices]
        self.energy = np.maximum(np.einsum("eot,eot->e", gram @ moments, moments), 1e-300)
        self._unit = moments / np.sqrt(self.energy)[:, None, None]

    def compute_template(self, mask: np.ndarray) -> np.ndarray:
        """Return the unit-norm mean signal of the entries in ``mask``, (n_rows, n_components)."""
        visited, inverse = np.unique(self._gain_indices[mask], return_inverse=True)
        summed = np.zeros((len(visited), *self._unit.shape[1:]))
        np.add.at(summed, inverse, self._unit[mask])
        signal = np.tensordot(self._gain[visited], summed, ((0, 1), (0, 1)))
        return signal / max(float(np.linalg.norm(signal)), 1e-300)

    def compute_cosines(self, template: np.ndarray) -> np.ndarray:
        """Return the cosine similarity of each entry's signal with a unit-norm ``template``."""
        projected = self._gain.reshape(-1, len(template)) @ template
        projected = projected.reshape(-1, *self._unit.shape[1:])
        return np.einsum("eot,eot->e", projected[self._gain_indices], self._unit)


@dataclass(frozen=True, eq=False)
class SourceGroups:
    """The sources of a set of draws, by decreasing signal energy.

    Attributes
    ----------
    labels : array, shape (n_active,)
        The source of each active entry, or `UNGROUPED`.
    energy_fractions : array, shape (n_active,)
        Each entry's fraction of the signal energy of its source in its draw.
    present : array, shape (n_sources, n_draws)
    energy : array, shape (n_sources,)
        The posterior mean of each source's signal energy.
    n_sources : array, shape (n_draws,)
        The number of sources in each draw, counting each ungrouped entry as one.
    """

    labels: np.ndarray
    energy_fractions: np.ndarray
    present: np.ndarray
    energy: np.ndarray
    n_sources: np.ndarray

    @property
    def probability(self) -> np.ndarray:
        """The fraction of draws that contain each source."""
        return self.present.mean(axis=1)


def _split_group(
    signals: SensorSignals, members: np.ndarray, draw_indices: np.ndarray, positions: np.ndarray
) -> list[np.ndarray]:
    """Return the template of ``members``; split it by 2-means if two sources co-occur in it."""
    counts = np.bincount(draw_indices[members])
    multiple = np.flatnonzero(counts > 1)
    if 2 * len(multiple) > np.count_nonzero(counts):
        pair = np.flatnonzero(members & (draw_indices == multiple[len(multiple) // 2]))
        strongest = pair[np.argsort(-signals.energy[pair])[:2]]
        clusters = [np.arange(len(members)) == entry for entry in strongest]
        for _ in range(5):
            first, second = map(signals.compute_template, clusters)
            nearer_first = signals.compute_cosines(first) > signals.compute_cosines(second)
            clusters = [members & nearer_first, members & ~nearer_first]
        shared = np.intersect1d(draw_indices[clusters[0]], draw_indices[clusters[1]])
        co_occur = 2 * len(shared) > np.count_nonzero(counts)
        if co_occur and (
            np.sum(first * second) < INSEPARABLE_COSINE
            or math.dist(*(positions[mask].mean(axis=0) for mask in clusters))
            > ALTERNATIVE_DISTANCE
        ):
            left, right = (
                _split_group(signals, mask, draw_indices, positions) for mask in clusters
            )
            return left + right
    return [signals.compute_template(members)]


def _find_templates(
    signals: SensorSignals, activity: Activity, positions: np.ndarray
) -> list[np.ndarray]:
    """Cluster greedily from the most visited location, until the remainder is improbable."""
    locations, draw_indices = activity.active.locations, activity.active.draw_indices
    unassigned = np.ones(len(locations), bool)
    min_count = MIN_PROBABILITY * len(activity.active)
    templates: list[np.ndarray] = []
    n_failures = 0
    while unassigned.sum() >= min_count and n_failures < 4:
        most_visited = np.bincount(locations[unassigned]).argmax()
        members = seed = unassigned & (locations == most_visited)
        for _ in range(3):
            template = signals.compute_template(members)
            members = unassigned & (signals.compute_cosines(template) > SAME_SOURCE_COSINE)
        unassigned &= ~(members | seed)
        if len(np.unique(draw_indices[members])) >= min_count:
            templates += _split_group(signals, members, draw_indices, positions[locations])
        else:
            n_failures += 1
    return templates


def _merge_groups(
    labels: np.ndarray,
    templates: list[np.ndarray],
    signals: SensorSignals,
    active: Draws,
    geometry: SourceGeometry,
) -> np.ndarray:
    """Merge each group into a stronger one if they are unresolved or mutually exclusive."""
    positions, draw_indices = geometry.positions[active.locations], active.draw_indices
    time_courses = [np.linalg.svd(template, full_matrices=False).Vh[0] for template in templates]
    energy = np.bincount(labels + 1, signals.energy, len(templates) + 1)[1:]
    merged = labels.copy()
    retained: list[tuple[int, np.ndarray, float]] = []
    for label in np.argsort(-energy)[: np.count_nonzero(energy)]:
        members = labels == label
        centre = np.average(positions[members], axis=0, weights=signals.energy[members])
        variance = float(positions[members].var(axis=0).mean())
        for stronger, stronger_centre, stronger_variance in retained:
            distance = np.linalg.norm(centre - stronger_centre)
            is_synchronous = abs(time_courses[label] @ time_courses[stronger]) > INSEPARABLE_COSINE
            cosine = np.sum(templates[label] * templates[stronger])
            overlap = np.isin(draw_indices[members], draw_indices[merged == stronger]).mean()
            is_near = geometry.resolution > 0 and distance < ALTERNATIVE_DISTANCE
            is_alternative = (cosine > SAME_SOURCE_COSINE or is_near) and overlap < 0.5
            margin = (
                RESOLVED_STDS * math.sqrt(variance + stronger_variance) * (is_near and cosine > 0)
            )
            if is_alternative or (is_synchronous and distance < geometry.resolution + margin):
                merged[members] = stronger
                break
        else:
            retained.append((label, centre, variance))
            is_nearby = np.linalg.norm(positions - centre, axis=1) < geometry.resolution
            merged[is_nearby & (merged == UNGROUPED)] = label
    return merged


def group_sources(
    model: HierarchicalModel, activity: Activity, geometry: SourceGeometry
) -> SourceGroups:
    """Group the active entries of all draws into sources."""
    active = activity.active
    locations, draw_indices, n_draws = active.locations, active.draw_indices, len(active)
    signals = SensorSignals(model, locations, activity.moments)
    templates = _find_templates(signals, activity, geometry.positions)
    threshold = np.full(len(locations), SAME_SOURCE_COSINE)
    labels = np.argmax([threshold, *map(signals.compute_cosines, templates)], axis=0) - 1
    labels = _merge_groups(labels, templates, signals, active, geometry)
    # The last row, which is index UNGROUPED, collects the entries of no source.
    energy = np.zeros((len(templates) + 1, n_draws))
    np.add.at(energy, (labels, draw_indices), signals.energy)
    energy_fractions = signals.energy / energy[labels, draw_indices]
    order = np.argsort(-energy[:-1].sum(axis=1), kind="stable")
    order = order[(energy[order] > 0).mean(axis=1) >= MIN_PROBABILITY]
    relabeling = np.full(len(energy), UNGROUPED)
    relabeling[order] = np.arange(len(order))
    labels, present = relabeling[labels], energy[order] > 0
    n_ungrouped = np.bincount(draw_indices[labels == UNGROUPED], minlength=n_draws)
    n_sources = present.sum(axis=0) + n_ungrouped
    return SourceGroups(labels, energy_fractions, present, energy[order].mean(axis=1), n_sources)
