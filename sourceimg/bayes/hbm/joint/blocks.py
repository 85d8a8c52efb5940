"""Products and Cholesky steps on matrices of `WIDTH` columns, whose rows are SIMD vectors."""

import math

import numpy as np

from ...._utils.jit import inlined, kernel
from ...._utils.simd import broadcast_scalar, load_row, store_row
from .model import WIDTH


@kernel
def multiply_block(left: np.ndarray, right: np.ndarray, size: int, out: np.ndarray) -> None:
    """Write ``left[:size, :WIDTH].T @ right[:size]`` into the first rows of ``out``."""
    a = b = c = d = e = f = g = h = broadcast_scalar(0.0)
    for index in range(size):
        row = load_row(right, index)
        a = a + broadcast_scalar(left[index, 0]) * row
        b = b + broadcast_scalar(left[index, 1]) * row
        c = c + broadcast_scalar(left[index, 2]) * row
        d = d + broadcast_scalar(left[index, 3]) * row
        e = e + broadcast_scalar(left[index, 4]) * row
        f = f + broadcast_scalar(left[index, 5]) * row
        g = g + broadcast_scalar(left[index, 6]) * row
        h = h + broadcast_scalar(left[index, 7]) * row
    store_row(out, 0, a)
    store_row(out, 1, b)
    store_row(out, 2, c)
    store_row(out, 3, d)
    store_row(out, 4, e)
    store_row(out, 5, f)
    store_row(out, 6, g)
    store_row(out, 7, h)


@inlined
def solve_block(
    factor: np.ndarray,
    rank: int,
    block: np.ndarray,
    stds: np.ndarray,
    lane_index: int,
    solution: np.ndarray,
    is_diagonal: bool,
) -> None:
    """Extend the forward substitution ``Uᵀ solution = right-hand side`` by block row ``rank``.

    ``factor`` is block column ``rank`` of the upper Cholesky factor ``U``, with its diagonal
    inverted. The right-hand side is ``block``, with its rows scaled by ``stds[rank]`` and its
    columns by ``stds[lane_index]``. If ``is_diagonal``, the identity is added, and ``solution`` is
    ``factor`` itself, which this completes.
    """
    first, lane_stds = rank * WIDTH, load_row(stds, lane_index)
    diagonal, rows = factor[first:], solution[first:]
    multiply_block(factor, solution, first, rows)
    for row in range(WIDTH):
        scaled = load_row(block, row) * lane_stds * broadcast_scalar(stds[rank, row])
        values = scaled - load_row(rows, row)
        for other in range(row):
            values = values - broadcast_scalar(diagonal[other, row]) * load_row(rows, other)
        inverse = diagonal[row, row]
        if is_diagonal:
            store_row(rows, row, values)
            inverse = 1 / math.sqrt(1 + rows[row, row])
        store_row(rows, row, values * broadcast_scalar(inverse))
        if is_diagonal:
            rows[row, row] = inverse
