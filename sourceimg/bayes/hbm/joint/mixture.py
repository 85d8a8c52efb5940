"""A normal distribution for each visited site, for replacing up to two sources at once.

The parameters are a source's offset from the site's center, its log variance and its extent score.
They depend on the site: a deeper source is stronger and wider.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist

from ...._utils.jit import inlined, kernel
from .draws import NO_ATOM, JointDraws
from .model import OUTSIDE, Atoms, Sites
from .state import Slots

N_PARAMETERS, MAX_COMPONENTS = 5, 400
# Standard deviations in voxels: of a jump, of the distance between a pair and the source that
# replaces it, of the distance within such a pair, and of the smoothing of the pairs' counts.
JUMP_STD, MERGE_STD, PAIR_STD, SMOOTHING_STD = 2.0, 3.0, 4.5, 0.6
BIRTH, JUMP, MERGED, FIRST_OF_PAIR, SECOND_OF_PAIR = range(5)


class Mixture(NamedTuple):
    """The component of each atom, or `OUTSIDE`, and each component's site and distribution.

    ``transitions[kind, component]`` accumulates the probabilities of the next component from 0.
    """

    components: np.ndarray
    sites: np.ndarray
    means: np.ndarray
    factors: np.ndarray
    whiteners: np.ndarray
    log_normalizers: np.ndarray
    transitions: np.ndarray


def _fit_transitions(centers: np.ndarray, occupancy: csr_array) -> np.ndarray:
    """``occupancy`` (n_draws, n_components) marks the sources of each draw."""
    squares, counts = cdist(centers, centers, "sqeuclidean"), occupancy.sum(axis=0)
    jump, merge, pair, smoothing = (
        np.exp(-np.minimum(squares / (2 * width**2), 100))
        for width in (JUMP_STD, MERGE_STD, PAIR_STD, SMOOTHING_STD)
    )
    pairs = ((occupancy.T @ occupancy).toarray() - np.diag(counts)) * pair
    isolation = np.exp(-4 * pairs.sum(axis=1) / counts)
    pairs = smoothing @ pairs @ smoothing + 1e-9
    weights = np.zeros((5, len(counts), len(counts) + 1))
    # A birth is seldom accepted beside a source that every draw has.
    vacancy = np.sum(occupancy @ (squares < JUMP_STD**2).astype(float) == 0, axis=0)
    weights[BIRTH, :, 1:] = counts * (vacancy + 0.02 * occupancy.shape[0])
    weights[JUMP, :, 1:] = jump * counts
    weights[MERGED, :, 1:] = merge * counts * isolation
    weights[FIRST_OF_PAIR, :, 1:] = merge * pairs.sum(axis=1)
    weights[SECOND_OF_PAIR, :, 1:] = pairs
    cumulative = np.cumsum(weights, axis=2)
    return cumulative / cumulative[..., -1:]


def fit_mixture(atoms: Atoms, draws: JointDraws) -> Mixture:
    """Fit the sources of ``draws``, at the most visited sites."""
    centers = atoms.sites.centers
    is_source = (draws.atom != NO_ATOM) & (draws.atom < len(centers))
    counts = np.bincount(draws.atom[is_source], minlength=len(centers))
    sites = np.argsort(-counts)[: min(np.count_nonzero(counts), MAX_COMPONENTS)]
    components, counts = np.full(len(atoms.log_intensity), OUTSIDE), counts[sites]
    components[sites] = np.arange(len(sites))
    index = np.nonzero(is_source & (components[draws.atom] != OUTSIDE))
    labels = components[draws.atom[index]]
    scores = np.log(draws.extent[index]) / atoms.extent_log_std
    offsets = draws.position[index] - centers[draws.atom[index]]
    points = np.column_stack([offsets, draws.log_variance[index], scores])
    entries = labels, np.arange(len(labels))
    members = csr_array((1 / counts[labels], entries), (len(sites), len(labels)))
    means, std = members @ points, members @ draws.position_std[index]
    deviations = points - means[labels]
    products = (deviations[:, None] * deviations[..., None]).reshape(-1, N_PARAMETERS**2)
    scatter = (members @ products).reshape(-1, N_PARAMETERS, N_PARAMETERS)
    # Four draws of a default spread regularize a site that has few.
    variances = np.tile([0, 0, 0, 0.4, 0.7], (len(sites), 1))
    variances[:, :3] = np.minimum(std, 0.35)[:, None] ** 2
    weight = (counts / (counts + 4))[:, None, None]
    factors = np.linalg.cholesky(
        1.2 * weight * scatter + (1 - weight) * variances[..., None] * np.eye(N_PARAMETERS)
    )
    # The normalizer of the extent score cancels against that of its prior.
    log_normalizers = np.log(np.linalg.det(factors)) + (N_PARAMETERS - 1) / 2 * np.log(2 * np.pi)
    occupancy = csr_array((np.ones(len(labels)), (index[0], labels)), (len(draws), len(sites)))
    transitions = _fit_transitions(centers[sites], occupancy)
    whiteners = np.linalg.inv(factors)
    return Mixture(components, sites, means, factors, whiteners, log_normalizers, transitions)


@inlined
def find_quantile(cumulative: np.ndarray, rng: Generator) -> int:
    """Draw an index, given the cumulative sum of the probabilities, which starts with 0."""
    threshold, start, end = rng.random(), 0, len(cumulative) - 1
    while end - start > 1:
        middle = (start + end) // 2
        start, end = (middle, end) if cumulative[middle] <= threshold else (start, middle)
    return start


@inlined
def _get_transition(
    mixture: Mixture, slots: Slots, old: np.ndarray, new: np.ndarray, index: int
) -> tuple[int, int]:
    """Return the row of ``transitions`` for ``new[index]``, when slots ``old`` are replaced."""
    if len(old) == 0:
        return BIRTH, 0
    if index == 1:
        return SECOND_OF_PAIR, mixture.components[slots.atom[new[0]]]
    kind = FIRST_OF_PAIR if len(new) == 2 else MERGED if len(old) == 2 else JUMP
    return kind, mixture.components[slots.atom[old[0]]]


@kernel
def _compute_log_density(
    mixture: Mixture, sites: Sites, slots: Slots, old: np.ndarray, new: np.ndarray
) -> float:
    """Return the log density of slots ``new`` given ``old``, over that of their extents' prior."""
    total, point = 0.0, slots.fields[:, 0]
    for index, slot in enumerate(new):
        component = mixture.components[slots.atom[slot]]
        cumulative = mixture.transitions[_get_transition(mixture, slots, old, new, index)]
        total += math.log(cumulative[component + 1] - cumulative[component])
        for axis in range(3):
            point[axis] = slots.position[slot, axis] - sites.centers[slots.atom[slot], axis]
        point[3], point[4] = slots.log_variance[slot], slots.extent_score[slot]
        total += point[4] * point[4] / 2 - mixture.log_normalizers[component]
        for row in range(N_PARAMETERS):
            score = 0.0
            for column in range(row + 1):
                offset = point[column] - mixture.means[component, column]
                score += mixture.whiteners[component, row, column] * offset
            total -= score * score / 2
    return total


@kernel
def propose_from_mixture(
    mixture: Mixture, sites: Sites, slots: Slots, old: np.ndarray, new: np.ndarray, rng: Generator
) -> float:
    """Fill the slots ``new``, which replace ``old``; return the log proposal ratio."""
    point = slots.fields[:, 0]
    for slot in old:
        if mixture.components[slots.atom[slot]] == OUTSIDE:
            return -np.inf
    for index, slot in enumerate(new):
        cumulative = mixture.transitions[_get_transition(mixture, slots, old, new, index)]
        component = find_quantile(cumulative, rng)
        site = slots.atom[slot] = mixture.sites[component]
        for row in range(N_PARAMETERS):
            point[row] = mixture.means[component, row]
        for column in range(N_PARAMETERS):
            score = rng.standard_normal()
            for row in range(column, N_PARAMETERS):
                point[row] += mixture.factors[component, row, column] * score
        for axis in range(3):
            if abs(point[axis]) >= 0.5:
                return -np.inf
            slots.position[slot, axis] = sites.centers[site, axis] + point[axis]
        slots.log_variance[slot], slots.extent_score[slot] = point[3], point[4]
    reverse = _compute_log_density(mixture, sites, slots, new, old)
    return reverse - _compute_log_density(mixture, sites, slots, old, new)
