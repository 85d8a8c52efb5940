"""A V-cycle on PyAMG's smoothed-aggregation hierarchy, for many right-hand sides at once.

The cycle is bound by memory bandwidth, and one pass over a matrix serves all right-hand sides.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

from ...._utils.jit import entry_point, inlined
from ...._utils.simd import FLOAT_LANES, broadcast_scalar, load_row, store_row
from ..dependencies import pyamg

# Weaker connections are ignored in aggregation, so that aggregates do not cross the skull.
_CONNECTION_THRESHOLD = 0.02
_MAX_COARSE_SIZE = 400


class CsrMatrix(NamedTuple):
    """A single-precision CSR matrix that numba kernels accept."""

    starts: np.ndarray
    columns: np.ndarray
    values: np.ndarray

    @classmethod
    def from_sparse(cls, matrix: sparse.sparray, mask: np.ndarray | None = None) -> CsrMatrix:
        """Convert the entries in ``mask``. Unsigned indices avoid numba's wraparound check."""
        matrix = matrix.tocsr()
        starts, columns, values = matrix.indptr, matrix.indices, matrix.data
        if mask is not None:
            indices = np.flatnonzero(mask)
            starts = np.searchsorted(indices, starts)
            columns, values = columns[indices], values[indices]
        return cls(starts.astype(np.uint32), columns.astype(np.uint32), values.astype(np.float32))


class MultigridLevel(NamedTuple):
    """A matrix ``D + L + U``, split at its diagonal."""

    lower: CsrMatrix
    upper: CsrMatrix
    inverse_diagonal: np.ndarray

    @classmethod
    def from_sparse(cls, matrix: sparse.sparray) -> MultigridLevel:
        """Split ``matrix`` into its strict triangles and its inverse diagonal."""
        matrix = matrix.tocsr()
        rows = np.repeat(np.arange(matrix.shape[0], dtype=np.int32), np.diff(matrix.indptr))
        masks = matrix.indices < rows, matrix.indices > rows
        triangles = (CsrMatrix.from_sparse(matrix, mask) for mask in masks)
        return cls(next(triangles), next(triangles), (1 / matrix.diagonal()).astype(np.float32))


def allocate_rows(count: int) -> np.ndarray:
    """Return zeros of shape (count, FLOAT_LANES), with rows aligned to cache lines."""
    buffer = np.zeros((count + 1) * FLOAT_LANES, np.float32)
    start = -buffer.ctypes.data % 64 // buffer.itemsize
    return buffer[start : start + count * FLOAT_LANES].reshape(count, FLOAT_LANES)


@inlined
def _multiply_row(matrix: CsrMatrix, row: int, x: np.ndarray) -> np.ndarray:
    total = broadcast_scalar(0)
    for entry in range(matrix.starts[row], matrix.starts[row + 1]):
        total = total + broadcast_scalar(matrix.values[entry]) * load_row(x, matrix.columns[entry])
    return total


@entry_point
def _smooth_and_restrict(
    level: MultigridLevel, prolongation: CsrMatrix, b: np.ndarray, x: np.ndarray, coarse: np.ndarray
) -> None:
    """Run a forward Gauss-Seidel sweep from zero, and restrict its residual ``-U x``."""
    for row in range(len(x)):
        remainder = load_row(b, row) - _multiply_row(level.lower, row, x)
        store_row(x, row, broadcast_scalar(level.inverse_diagonal[row]) * remainder)
    coarse[:] = 0
    for row in range(len(x)):
        upper_product = _multiply_row(level.upper, row, x)
        for entry in range(prolongation.starts[row], prolongation.starts[row + 1]):
            column = prolongation.columns[entry]
            weight = broadcast_scalar(prolongation.values[entry])
            store_row(coarse, column, load_row(coarse, column) - weight * upper_product)


@entry_point
def _interpolate_and_smooth(
    level: MultigridLevel, prolongation: CsrMatrix, b: np.ndarray, x: np.ndarray, coarse: np.ndarray
) -> None:
    """Add the coarse correction, and run a backward sweep, which makes the cycle symmetric."""
    for row in range(len(x)):
        store_row(x, row, load_row(x, row) + _multiply_row(prolongation, row, coarse))
    for row in range(len(x) - 1, -1, -1):
        remainder = load_row(b, row) - _multiply_row(level.lower, row, x)
        remainder = remainder - _multiply_row(level.upper, row, x)
        store_row(x, row, broadcast_scalar(level.inverse_diagonal[row]) * remainder)


@dataclass(frozen=True, eq=False)
class Multigrid:
    """An approximate inverse of a symmetric positive definite matrix."""

    levels: list[MultigridLevel]
    prolongations: list[CsrMatrix]
    coarsest_inverse: np.ndarray

    @classmethod
    def from_sparse(cls, matrix: sparse.csr_array) -> Multigrid:
        """Build the hierarchy. With these options PyAMG draws no random numbers."""
        *finer, coarsest = pyamg.smoothed_aggregation_solver(
            matrix,
            symmetry="symmetric",
            strength=("symmetric", {"theta": _CONNECTION_THRESHOLD}),
            smooth=("jacobi", {"omega": 1.7, "weighting": "local"}),
            improve_candidates=None,
            presmoother=None,
            postsmoother=None,
            max_coarse=min(_MAX_COARSE_SIZE, matrix.shape[0] - 1),
        ).levels
        return cls(
            [MultigridLevel.from_sparse(level.A) for level in finer],
            [CsrMatrix.from_sparse(level.P) for level in finer],
            np.linalg.pinv(coarsest.A.toarray(), hermitian=True),
        )

    def apply_v_cycle(self, b: np.ndarray, x: np.ndarray, depth: int = 0) -> None:
        """Write the approximate solution for each column of ``b`` to ``x``."""
        if depth == len(self.levels):
            x[:] = self.coarsest_inverse @ b
            return
        level, prolongation = self.levels[depth], self.prolongations[depth]
        sizes = [*(len(grid.inverse_diagonal) for grid in self.levels), len(self.coarsest_inverse)]
        residual, correction = allocate_rows(sizes[depth + 1]), allocate_rows(sizes[depth + 1])
        _smooth_and_restrict(level, prolongation, b, x, residual)
        self.apply_v_cycle(residual, correction, depth + 1)
        _interpolate_and_smooth(level, prolongation, b, x, correction)
