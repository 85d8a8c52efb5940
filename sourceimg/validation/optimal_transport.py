"""Exact optimal transport from many locations to a few targets.

The network simplex is quadratic in the number of locations. Given the targets' dual potentials,
most locations have a clear cheapest target, so they are aggregated by target before solving.
"""

import numpy as np

_MAX_PIVOTS = 10**8
_INITIAL_SIZE = 2000
_TOLERANCE = 1e-9


def _solve_transport(
    masses: np.ndarray, targets: np.ndarray, costs: np.ndarray
) -> tuple[float, np.ndarray]:
    """Return the minimum cost and the targets' dual potentials."""
    import ot  # takes a second to load

    cost, log = ot.emd2(masses / masses.sum(), targets, costs, numItermax=_MAX_PIVOTS, log=True)
    return float(cost), log["v"]


def compute_transport_cost(masses: np.ndarray, targets: np.ndarray, costs: np.ndarray) -> float:
    """Return the minimum cost of moving ``masses`` to ``targets``, each positive with sum one."""
    size = _INITIAL_SIZE
    if len(masses) <= 2 * size or not 1 < len(targets) < size / 10:
        return _solve_transport(masses, targets, costs)[0]
    indices = np.searchsorted(np.cumsum(masses), (np.arange(size) + 0.5) / size)
    potentials = _solve_transport(np.ones(size), targets, costs[indices])[1]
    while size < len(masses):
        net = costs - potentials
        margins = np.diff(np.partition(net, 1, axis=1)[:, :2], axis=1).ravel()
        groups = net.argmin(axis=1)
        groups[np.argpartition(margins, size)[:size]] = len(targets) + np.arange(size)
        groups = np.unique(groups, return_inverse=True)[1]
        totals = np.bincount(groups, masses)
        sums = np.column_stack([np.bincount(groups, masses * column) for column in costs.T])
        cost, potentials = _solve_transport(totals, targets, sums / totals[:, None])
        # Any dual potentials give a lower bound.
        duality_gap = cost - masses @ (costs - potentials).min(axis=1) - targets @ potentials
        if duality_gap <= _TOLERANCE * cost:
            return cost
        size *= 2
    return _solve_transport(masses, targets, costs)[0]
