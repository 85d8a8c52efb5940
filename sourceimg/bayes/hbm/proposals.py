"""Birth, death and shift proposals. A slot is empty, or holds a location and its log variance."""

import math
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from ..._utils.jit import kernel
from .draws import Draws

EMPTY = -1
Slot = tuple[int, float]

# Move probabilities for an empty and an occupied slot. The remainder of each is a birth.
STAY_EMPTY_PROBABILITY = 0.2
DEATH_PROBABILITY, SHIFT_PROBABILITY = 0.2, 0.55
# A birth has a uniform location with a diffuse (exponential) log variance, or an adapted location,
# whose log variance is diffuse with DIFFUSE_PROBABILITY and otherwise adapted.
UNIFORM_BIRTH_PROBABILITY = 0.3
DIFFUSE_PROBABILITY = 0.2
DIFFUSE_RATE = 0.25


class Proposal(NamedTuple):
    """The parameters of the proposal distribution. Any values leave the posterior invariant."""

    neighbours: np.ndarray  # nearest first, beginning with the location itself
    neighbour_cdf: np.ndarray
    location_cdf: np.ndarray
    mean_log_variance: np.ndarray
    pairs: np.ndarray  # co-occurring locations, as first * n_locations + second, ascending
    pair_cdf: np.ndarray
    log_threshold: float
    step_size: float  # approximates the posterior std of a log variance


def _compute_cdf(weights: np.ndarray) -> np.ndarray:
    total = np.concatenate([[0.0], np.cumsum(weights)])
    return total / total[-1]


def make_proposal(neighbours: np.ndarray, log_threshold: float, block_size: int) -> Proposal:
    """Return the initial proposal distribution, which is uniform over the locations."""
    n_locations, n_neighbours = neighbours.shape
    return Proposal(
        np.ascontiguousarray(neighbours, np.int32),
        _compute_cdf(1 / (np.arange(n_neighbours) + 3)),
        _compute_cdf(np.ones(n_locations)),
        np.full(n_locations, log_threshold + 5.0),
        np.zeros(1, np.int64),
        _compute_cdf(np.ones(1)),
        log_threshold,
        math.sqrt(3 / block_size),
    )


def fit_proposal(proposal: Proposal, draws: Draws) -> Proposal:
    """Concentrate births at and around the locations in ``draws``."""
    if len(draws.locations) == 0:
        return proposal
    n_locations = len(proposal.neighbours)
    visited, inverse = np.unique(draws.locations, return_inverse=True)
    weights = np.diff(proposal.neighbour_cdf)
    weights[0] += 1

    def scatter_to_neighbours(values: np.ndarray | None) -> np.ndarray:
        weighted = np.bincount(inverse, values)[:, None] * weights
        return np.bincount(proposal.neighbours[visited].ravel(), weighted.ravel(), n_locations)

    count = scatter_to_neighbours(None)
    mean = proposal.mean_log_variance.copy()
    np.divide(scatter_to_neighbours(np.log(draws.variances)), count, out=mean, where=count > 0)
    pair_keys = [proposal.pairs[:1]]
    for _, entries in draws.iter_batches(len(draws.locations)):
        first, second = np.nonzero(~np.eye(entries.shape[1], dtype=bool))
        locations = draws.locations[entries].astype(np.int64)
        pair_keys.append((locations[:, first] * n_locations + locations[:, second]).ravel())
    pairs, pair_count = np.unique(np.concatenate(pair_keys), return_counts=True)
    # The exponent flattens the distribution, so that rarely visited modes get more proposals.
    return proposal._replace(
        location_cdf=_compute_cdf(count**0.75),
        mean_log_variance=mean,
        pairs=pairs,
        pair_cdf=_compute_cdf(pair_count**0.75),
    )


@kernel
def _search_sorted(ascending: np.ndarray, value: float) -> int:
    low, high = 0, len(ascending)
    while high - low > 1:
        middle = (low + high) // 2
        if ascending[middle] <= value:
            low = middle
        else:
            high = middle
    return low


@kernel
def _draw_index(cdf: np.ndarray, rng: Generator) -> int:
    return _search_sorted(cdf, rng.random())


@kernel
def _compute_normal_density(value: float, std: float) -> float:
    return math.exp(-0.5 * (value / std) ** 2) / (std * math.sqrt(2 * math.pi))


@kernel
def _draw_adapted(proposal: Proposal, location: int, rng: Generator) -> Slot:
    jitter = (proposal.step_size + 0.3) * rng.standard_normal()
    return location, proposal.mean_log_variance[location] + jitter


@kernel
def _compute_adapted_density(proposal: Proposal, slot: Slot) -> float:
    deviation = slot[1] - proposal.mean_log_variance[slot[0]]
    return _compute_normal_density(deviation, proposal.step_size + 0.3)


@kernel
def _draw_birth(proposal: Proposal, rng: Generator) -> Slot:
    if rng.random() < UNIFORM_BIRTH_PROBABILITY:
        location = int(rng.random() * len(proposal.neighbours))
    else:
        location = _draw_index(proposal.location_cdf, rng)
        if rng.random() >= DIFFUSE_PROBABILITY:
            return _draw_adapted(proposal, location, rng)
    return location, proposal.log_threshold - math.log(1 - rng.random()) / DIFFUSE_RATE


@kernel
def _compute_birth_density(proposal: Proposal, slot: Slot) -> float:
    location, log_variance = slot
    diffuse = DIFFUSE_RATE * math.exp(DIFFUSE_RATE * (proposal.log_threshold - log_variance))
    adapted = _compute_adapted_density(proposal, slot)
    location_probability = proposal.location_cdf[location + 1] - proposal.location_cdf[location]
    mixture = DIFFUSE_PROBABILITY * diffuse + (1 - DIFFUSE_PROBABILITY) * adapted
    uniform = UNIFORM_BIRTH_PROBABILITY * diffuse / len(proposal.neighbours)
    return uniform + (1 - UNIFORM_BIRTH_PROBABILITY) * (location_probability * mixture)


@kernel
def propose_slot(proposal: Proposal, slot: Slot, rng: Generator) -> Slot:
    """Propose the next value of ``slot``: a death, a shift to a neighbour, or a birth."""
    location, log_variance = slot
    choice = rng.random()
    if choice < (STAY_EMPTY_PROBABILITY if location == EMPTY else DEATH_PROBABILITY):
        return EMPTY, 0.0
    if location != EMPTY and choice < DEATH_PROBABILITY + SHIFT_PROBABILITY:
        neighbour = int(proposal.neighbours[location, _draw_index(proposal.neighbour_cdf, rng)])
        return neighbour, log_variance + proposal.step_size * rng.standard_normal()
    return _draw_birth(proposal, rng)


@kernel
def compute_proposal_density(proposal: Proposal, old: Slot, new: Slot) -> float:
    """Return the density ``q(new | old)`` of `propose_slot`."""
    if new[0] == EMPTY:
        return STAY_EMPTY_PROBABILITY if old[0] == EMPTY else DEATH_PROBABILITY
    birth = _compute_birth_density(proposal, new)
    if old[0] == EMPTY:
        return (1 - STAY_EMPTY_PROBABILITY) * birth
    neighbour_probability = 0.0
    for rank in range(proposal.neighbours.shape[1]):
        if proposal.neighbours[old[0], rank] == new[0]:
            neighbour_probability += proposal.neighbour_cdf[rank + 1] - proposal.neighbour_cdf[rank]
    shift = neighbour_probability * _compute_normal_density(new[1] - old[1], proposal.step_size)
    return SHIFT_PROBABILITY * shift + (1 - DEATH_PROBABILITY - SHIFT_PROBABILITY) * birth


@kernel
def propose_pair(proposal: Proposal, rng: Generator) -> tuple[Slot, Slot]:
    """Propose two sources that co-occurred in earlier draws: a mode-jumping move."""
    key = proposal.pairs[_draw_index(proposal.pair_cdf, rng)]
    first, second = divmod(key, len(proposal.neighbours))
    return _draw_adapted(proposal, first, rng), _draw_adapted(proposal, second, rng)


@kernel
def compute_pair_density(proposal: Proposal, slots: tuple[Slot, Slot]) -> float:
    """Return the density of `propose_pair` at ``slots``."""
    first, second = slots
    key = first[0] * len(proposal.neighbours) + second[0]
    index = _search_sorted(proposal.pairs, key)
    if EMPTY in (first[0], second[0]) or proposal.pairs[index] != key:
        return 0.0
    probability = proposal.pair_cdf[index + 1] - proposal.pair_cdf[index]
    density = probability * _compute_adapted_density(proposal, first)
    return density * _compute_adapted_density(proposal, second)
