"""The marginal likelihood of the active locations, by incremental Cholesky factorization.

With ``B`` the active columns, ``W`` their variances and ``L Lᵀ = W⁻¹ + Bᵀ B``,

    log p(F | W) - log p(F | 0) = ‖L⁻¹ Bᵀ F‖² / 2 - T log det(L W^½).

The rows of ``L`` for one location depend only on the locations below it in the stack, so
evaluating a proposal in the top slot costs ``O(m k d²)`` and a rejection needs no rollback.
"""

import math
from typing import NamedTuple

import numpy as np

from ..._utils.jit import dot, inlined, kernel, multiply_transposed

# The number of cached Gram blocks; the table fits in the CPU cache.
GRAM_CACHE_SIZE = 4093


class GramCache(NamedTuple):
    """A direct-mapped cache of the Gram blocks ``A_iᵀ A_j`` of recently proposed pairs."""

    pairs: np.ndarray  # as i * n_locations + j
    blocks: np.ndarray


def make_gram_cache(n_orientations: int) -> GramCache:
    """Allocate an empty `GramCache`."""
    blocks = np.zeros((GRAM_CACHE_SIZE, n_orientations, n_orientations))
    return GramCache(np.full(GRAM_CACHE_SIZE, -1), blocks)


class CollapsedTarget(NamedTuple):
    """The target density: the posterior of the active locations, given the background."""

    gain: np.ndarray
    data: np.ndarray  # minus the background signal
    background: np.ndarray  # the background variance of each location
    alpha: float
    beta: np.ndarray
    log_odds: np.ndarray  # log(hyperprior normalizing constant / mass below the threshold)
    log_threshold: float
    gram_cache: GramCache


class ActiveSet(NamedTuple):
    """A stack of active locations; ``log_likelihood[k]`` is that of the lowest ``k`` slots."""

    size: np.ndarray
    locations: np.ndarray
    log_variances: np.ndarray
    factor: np.ndarray  # L, with its diagonal inverted
    solved: np.ndarray  # (L⁻¹ Bᵀ F)ᵀ
    log_likelihood: np.ndarray


def make_active_set(capacity: int, n_orientations: int, n_components: int) -> ActiveSet:
    """Allocate an empty `ActiveSet` with ``capacity`` slots."""
    n_rows = capacity * n_orientations
    return ActiveSet(
        np.zeros(1, np.int64),
        np.zeros(capacity, np.int64),
        np.zeros(capacity),
        np.zeros((n_rows, n_rows)),
        np.zeros((n_components, n_rows)),
        np.zeros(capacity + 1),
    )


@kernel
def compute_log_prior_odds(target: CollapsedTarget, location: int, log_variance: float) -> float:
    """Return the log prior density of ``log_variance``, relative to an inactive location."""
    if log_variance <= target.log_threshold:
        return -np.inf
    scale = target.beta[location] * math.exp(-log_variance)
    return target.log_odds[location] - target.alpha * log_variance - scale


@inlined
def _cache_gram_block(target: CollapsedTarget, first: int, second: int) -> int:
    """Cache the Gram block of locations ``first`` and ``second``, and return its cache index."""
    pair, gram_cache = first * len(target.gain) + second, target.gram_cache
    index = pair % GRAM_CACHE_SIZE
    if gram_cache.pairs[index] != pair:
        gram_cache.pairs[index] = pair
        multiply_transposed(target.gain[first], target.gain[second], gram_cache.blocks[index])
    return index


@inlined
def _copy_gram_blocks(target: CollapsedTarget, active: ActiveSet, slot: int) -> None:
    """Copy the rows of ``Bᵀ B`` that belong to ``slot`` into the factor."""
    size, blocks = target.gain.shape[1], target.gram_cache.blocks
    for lower in range(slot + 1):
        block = blocks[_cache_gram_block(target, active.locations[slot], active.locations[lower])]
        for row in range(size):
            for column in range(size):
                active.factor[slot * size + row, lower * size + column] = block[row, column]


@inlined
def _solve_forward_step(factor: np.ndarray, row: np.ndarray, column: int) -> None:
    """Take one step of forward substitution in a row."""
    row[column] = (row[column] - dot(factor[column], row, column)) * factor[column, column]


@kernel
def set_slot(
    target: CollapsedTarget, active: ActiveSet, slot: int, location: int, log_variance: float
) -> None:
    """Assign ``slot`` and update its rows of ``L``, given the slots below it."""
    factor, solved = active.factor, active.solved
    active.locations[slot] = location
    active.log_variances[slot] = log_variance
    variance = math.exp(log_variance) - target.background[location]
    top, end = slot * target.gain.shape[1], (slot + 1) * target.gain.shape[1]
    multiply_transposed(target.gain[location], target.data, solved.T[top:, :])
    _copy_gram_blocks(target, active, slot)
    data_term, determinant = 0.0, 1.0
    # In column order, the updates of the new rows have no data dependencies between them.
    for column in range(end):
        if column >= top:
            pivot_row = factor[column]
            schur_complement = max(pivot_row[column] - dot(pivot_row, pivot_row, column), 0.0)
            pivot_row[column] = 1 / math.sqrt(schur_complement + 1 / variance)
            determinant *= 1 + variance * schur_complement
            for component in range(len(solved)):
                _solve_forward_step(factor, solved[component], column)
                data_term += solved[component, column] ** 2
        for row in range(max(top, column + 1), end):
            _solve_forward_step(factor, factor[row], column)
    change = (data_term - len(solved) * math.log(determinant)) / 2
    active.log_likelihood[slot + 1] = active.log_likelihood[slot] + change


@kernel
def update_factor(target: CollapsedTarget, active: ActiveSet, first: int) -> None:
    """Recompute ``L`` and the log likelihoods from slot ``first`` upwards."""
    for slot in range(first, active.size[0]):
        set_slot(target, active, slot, active.locations[slot], active.log_variances[slot])
