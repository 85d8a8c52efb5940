"""The problem and the chain state as arrays for the single-component kernels (thesis A.2).

The cost of an update is linear in the direction's non-zeros in ``A V``, ``Dᵀ V`` and ``V``.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import sparse

from ..._utils.jit import inlined
from ..model.priors import Hypermodel, Lp
from ..model.problem import InverseProblem
from ..operators.blur import Separable
from ..operators.csc import (
    CscMatrix,
    add_column,
    compute_column_dot,
    compute_squared_norms,
    to_csc_matrix,
)
from .chain import ChainState
from .directions import Directions
from .univariate.density import D, E, G, Penalty, W, evaluate_penalty


class PackedProblem(NamedTuple):
    """The read-only arrays that all chains share.

    For a separable operator ``B ⊗ C``, ``signals`` holds ``BᵀB`` and ``across`` holds ``CᵀC``.
    """

    signals: CscMatrix
    across: CscMatrix
    energies: np.ndarray  # ‖A v‖² of each direction
    features: CscMatrix
    block_size: int
    penalty: Penalty
    lam: float
    unknowns: CscMatrix
    lower: np.ndarray
    upper: np.ndarray


class PackedState(NamedTuple):
    """The arrays that the updates of one chain modify.

    For a separable operator, ``residual`` holds ``Aᵀ r`` at the start and ``blurred`` the image of
    the steps since then times ``CᵀC``. The cost of a step is then linear in the kernel width.
    """

    residual: np.ndarray
    blurred: np.ndarray
    features: np.ndarray
    unknowns: np.ndarray
    steps: np.ndarray


def pack_problem(problem: InverseProblem, directions: Directions) -> PackedProblem:
    """Pack a problem for the kernels."""
    operator, prior = directions.signals, problem.prior
    if isinstance(operator, Separable):
        grams = [part.T @ part for part in (operator.down, operator.across)]
        signals, across = map(to_csc_matrix, grams)
        energies = np.outer(*(gram.diagonal() for gram in grams)).ravel().astype(float)
    else:
        signals, across = to_csc_matrix(operator), to_csc_matrix(None)
        energies = compute_squared_norms(signals)
    changed = sparse.csc_array(directions.features, copy=True)
    changed.eliminate_zeros()
    is_unconstrained = (energies == 0) & (np.diff(changed.indptr) == 0)
    if is_unconstrained.any() and not np.isfinite([problem.lower, problem.upper]).all():
        raise ValueError(
            f"Neither the data nor the prior depend on {is_unconstrained.sum()} direction(s), "
            "so the posterior is improper; extend the prior, or bound the unknowns."
        )
    if isinstance(prior, Lp):
        lam, scale, power = prior.lam, 0.0, prior.outer_power
    elif isinstance(prior, Hypermodel):
        lam, scale, power = 1.0, 0.0, 1.0
    else:
        lam, scale, power = (prior.nu + 1) / prior.p, prior.nu * prior.theta, 1.0
    return PackedProblem(
        signals,
        across,
        energies,
        to_csc_matrix(changed),
        int(prior.transform.block_size),
        Penalty(float(prior.p), float(scale), float(power)),
        float(lam),
        to_csc_matrix(directions.unknowns),
        problem.lower,
        problem.upper,
    )


def pack_state(problem: InverseProblem, packed: PackedProblem, state: ChainState) -> PackedState:
    """Return a copy of ``state`` for the kernels to modify."""
    separable = len(packed.across.starts) > 1
    return PackedState(
        problem.operator.T @ state.residual if separable else state.residual.copy(),
        np.zeros(problem.size if separable else 0),
        state.features.copy(),
        state.unknowns.copy(),
        np.zeros(len(packed.energies)),
    )


@inlined
def compute_residual_correlation(
    packed: PackedProblem, packed_state: PackedState, index: int
) -> float:
    """Return ``(A v)ᵀ r``; times the noise precision, this is ``b`` (4.30)."""
    width = len(packed.across.starts) - 1
    if width == 0:
        return compute_column_dot(packed.signals, index, packed_state.residual)
    row, column = divmod(index, width)
    gram, total = packed.signals, packed_state.residual[index]
    for entry in range(gram.starts[row], gram.starts[row + 1]):
        total -= gram.values[entry] * packed_state.blurred[gram.rows[entry] * width + column]
    return total


@inlined
def gather_terms(
    packed: PackedProblem,
    packed_state: PackedState,
    weights: np.ndarray,
    index: int,
    terms: np.ndarray,
) -> int:
    """Write the penalty terms of direction ``index`` to ``terms``, and return their number."""
    columns, features, size = packed.features, packed_state.features, packed.block_size
    entry, stop, count = np.int64(columns.starts[index]), np.int64(columns.starts[index + 1]), 0
    while entry < stop:
        block = np.int64(columns.rows[entry])
        if size == 1:
            d, g = columns.values[entry] ** 2, 0.0
            e = -features[block] / columns.values[entry]
            entry += 1
        else:
            block //= size
            d = cross = square = 0.0
            for row in range(block * size, (block + 1) * size):
                square += features[row] ** 2
                if entry < stop and columns.rows[entry] == row:
                    d += columns.values[entry] ** 2
                    cross += columns.values[entry] * features[row]
                    entry += 1
            e, g = -cross / d, max(square - cross**2 / d, 0.0)
        terms[count, D], terms[count, E], terms[count, G], terms[count, W] = d, e, g, weights[block]
        count += 1
    return count


@inlined
def compute_step_bounds(
    packed: PackedProblem, packed_state: PackedState, index: int
) -> tuple[float, float]:
    """Return the minimum and maximum feasible step along direction ``index``."""
    columns, low, high = packed.unknowns, -math.inf, math.inf
    if len(columns.starts) > 1:
        for entry in range(columns.starts[index], columns.starts[index + 1]):
            row, value = columns.rows[entry], columns.values[entry]
            down = (packed.lower[row] - packed_state.unknowns[row]) / value
            up = (packed.upper[row] - packed_state.unknowns[row]) / value
            low, high = max(low, min(down, up)), min(high, max(down, up))
    return min(low, 0.0), max(high, 0.0)


@inlined
def apply_step(packed: PackedProblem, packed_state: PackedState, index: int, step: float) -> None:
    """Move the state by ``step`` along direction ``index``."""
    width = len(packed.across.starts) - 1
    if width == 0:
        add_column(packed.signals, index, -step, packed_state.residual)
    else:
        row, column = divmod(index, width)
        add_column(packed.across, column, step, packed_state.blurred[row * width :])
    add_column(packed.features, index, step, packed_state.features)
    if len(packed.unknowns.starts) > 1:
        add_column(packed.unknowns, index, step, packed_state.unknowns)
    packed_state.steps[index] += step


@inlined
def copy_steps(packed_state: PackedState, out: np.ndarray) -> None:
    """Copy the cumulative steps to ``out``. A loop compiles faster than a slice assignment."""
    for index in range(len(out)):
        out[index] = packed_state.steps[index]


@inlined
def sum_all_penalties(
    packed: PackedProblem, packed_state: PackedState, weights: np.ndarray
) -> float:
    """Return ``Σ w φ`` over all blocks."""
    total, size = 0.0, packed.block_size
    for block in range(len(weights)):
        square = 0.0
        for row in range(block * size, (block + 1) * size):
            square += packed_state.features[row] ** 2
        total += weights[block] * evaluate_penalty(packed.penalty, square)
    return total


def allocate_term_table(packed: PackedProblem) -> np.ndarray:
    """Allocate a table for the terms of any direction, plus one row."""
    return np.empty((int(np.diff(packed.features.starts).max()) + 1, 4))
