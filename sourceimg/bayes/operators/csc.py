"""Compressed sparse column (CSC) matrices for numba kernels."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from ..._utils.jit import add_scaled, dot, inlined


class CscMatrix(NamedTuple):
    """A CSC matrix with sorted rows. Unsigned indices avoid numba's negative-index check."""

    starts: np.ndarray
    rows: np.ndarray
    values: np.ndarray


def to_csc_matrix(matrix: sparse.sparray | None) -> CscMatrix:
    """Convert ``matrix``, sharing its memory where possible. ``None`` gives an empty matrix."""
    packed = sparse.csc_array((0, 0) if matrix is None else matrix, dtype=float)
    if not packed.has_canonical_format:
        packed.sum_duplicates()
    rows = packed.indices.astype(np.int32, copy=False).view(np.uint32)
    return CscMatrix(packed.indptr.astype(np.uint64), rows, packed.data)


def compute_squared_norms(columns: CscMatrix) -> np.ndarray:
    """Return each column's sum of squares."""
    starts, norms = columns.starts.astype(int), np.zeros(len(columns.starts) - 1)
    nonempty = np.flatnonzero(np.diff(starts))
    # In chunks, since a copy of all values may not fit in memory.
    for chunk in np.array_split(nonempty, len(columns.values) // 2**22 + 1):
        if len(chunk):
            first, last = starts[chunk[0]], starts[chunk[-1] + 1]
            norms[chunk] = np.add.reduceat(columns.values[first:last] ** 2, starts[chunk] - first)
    return norms


@inlined
def compute_column_dot(columns: CscMatrix, index: int, vector: np.ndarray) -> float:
    """Return the inner product of column ``index`` with ``vector``."""
    start, stop = columns.starts[index], columns.starts[index + 1]
    rows, values = columns.rows[start:stop], columns.values[start:stop]
    if len(rows) > 8 and rows[-1] - rows[0] == len(rows) - 1:
        return dot(values, vector[rows[0] :], len(rows))
    total = 0.0
    for entry in range(len(rows)):
        total += values[entry] * vector[rows[entry]]
    return total


@inlined
def add_column(columns: CscMatrix, index: int, factor: float, vector: np.ndarray) -> None:
    """Add ``factor`` times column ``index`` to ``vector``."""
    start, stop = columns.starts[index], columns.starts[index + 1]
    rows, values = columns.rows[start:stop], columns.values[start:stop]
    if len(rows) > 8 and rows[-1] - rows[0] == len(rows) - 1:
        add_scaled(vector[rows[0] : rows[-1] + 1], factor, values)
    else:
        for entry in range(len(rows)):
            vector[rows[entry]] += factor * values[entry]
