"""Find the dual certificate of (FuB), (BlkFuB) and (SSC+), or prove infeasibility (thesis 4.4).

The thesis passes all constraints to an interior-point solver. Few are active, so this is a
cutting-plane method: find the minimum-norm vector for the current constraints, add the violated
ones, and repeat. A ball ``‖A_jᵀ w‖ ≤ 1`` is represented by tangent planes. Each round is a
non-negative least-squares problem (Lawson and Hanson's least-distance programming).
"""

import numpy as np
from scipy import optimize

# The strict "< 1" of the conditions is read as "≤ 1 - MARGIN" when no vector is found.
MARGIN = 1e-6
_MAX_NORM = 1e5
_PLANES_PER_ROUND = 64
_MAX_ROUNDS = 2000


def has_dual_vector(
    blocks: np.ndarray, support: np.ndarray, directions: np.ndarray, *, one_sided: bool = False
) -> bool:
    """Whether some ``w`` has ``A_Iᵀ w = directions``, and ``‖A_jᵀ w‖ < 1`` everywhere else.

    ``blocks`` (n_locations, n_orientations, rank) form a matrix with orthonormal rows and
    independent columns on ``support``. ``directions`` has shape (n_sources, n_orientations).
    ``one_sided`` requires only ``A_jᵀ w < 1``.
    """
    count, size, rank = blocks.shape
    columns = blocks.reshape(-1, rank)
    span, triangle = np.linalg.qr(blocks[support].reshape(-1, rank).T)
    start = span @ np.linalg.solve(triangle.T, directions.ravel())
    # With orthonormal rows, ‖w‖² is the sum of all locations' ‖A_jᵀ w‖².
    max_norm = _MAX_NORM if one_sided else np.sqrt(count)
    vector, planes = start, np.empty((0, rank + 1))
    for _ in range(_MAX_ROUNDS):
        correlations = (columns @ vector).reshape(count, size)
        if one_sided:
            norms = correlations[:, 0].copy()
        else:
            norms = np.sqrt(np.einsum("jd,jd->j", correlations, correlations))
        norms[support] = 0
        violated = np.flatnonzero(norms >= 1 - MARGIN / 2)
        if not len(violated):
            return True
        worst = violated[np.argsort(norms[violated])[-_PLANES_PER_ROUND:]]
        normals = np.einsum("jd,jdr->jr", correlations[worst] / norms[worst, None], blocks[worst])
        new = np.column_stack([normals - normals @ span @ span.T, 1 - MARGIN - normals @ start])
        planes = np.vstack([planes, new / np.linalg.norm(new, axis=1, keepdims=True)])
        step, is_active = _solve_least_distance(planes, max_norm)
        if step is None:
            return False
        vector, planes = start + step, planes[is_active]
    raise RuntimeError(f"The search for a dual vector did not converge in {_MAX_ROUNDS} rounds.")


def _solve_least_distance(
    planes: np.ndarray, max_norm: float
) -> tuple[np.ndarray | None, np.ndarray]:
    """Return the minimum-norm ``x`` with ``nᵀ x ≤ b`` for all rows ``(n, b)``, and the active rows.

    ``x`` is ``None`` if no feasible vector has a norm below ``max_norm``.
    """
    target = np.zeros(planes.shape[1])
    target[-1] = -1
    weights, misfit = optimize.nnls(planes.T, target, maxiter=50 * len(planes))
    if misfit**2 * (1 + max_norm**2) < 1:
        return None, weights > 0
    return -(weights @ planes[:, :-1]) / misfit**2, weights > 0
