"""Detect permuted rows from a matrix of assignment costs."""

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

# Swapping neighbours in a dense array can lower the cost by chance, but not to this fraction.
_MAX_COST_RATIO = 0.25


def find_permuted_rows(costs: np.ndarray, min_cost: float) -> dict[int, int]:
    """Map rows to columns, for each cycle of the optimal assignment that beats the identity.

    ``costs[i, j]`` is the squared misfit of row ``i`` to column ``j``. Costs below ``min_cost`` are
    negligible.
    """
    rows, columns = linear_sum_assignment(costs)
    _, cycles = connected_components(csr_array((np.ones(len(rows)), (rows, columns))))
    before = np.bincount(cycles, costs.diagonal())
    after = np.bincount(cycles, costs[rows, columns] + _MAX_COST_RATIO * min_cost)
    moved = np.flatnonzero((after < _MAX_COST_RATIO * before)[cycles] & (rows != columns))
    return {int(row): int(columns[row]) for row in moved}
