"""The block-ℓ1 MAP estimate of an underdetermined problem, by Newton's method on the variances.

The minimiser of ``‖F - A U‖² / 2 + λ Σ ‖U_i‖`` is ``U = Γ Aᵀ R``, with the residual
``R = (I + A Γ Aᵀ)⁻¹ F`` and the ``γ ≥ 0`` that minimise ``tr(Fᵀ R) + λ² Σ γ_i``. That function is
smooth and convex, and has one variable per block. Unlike ADMM or coordinate descent, Newton's
method on it is not slowed by highly coherent columns.
"""

from typing import NamedTuple

import numpy as np
from scipy import linalg, optimize

from ..._utils.parallel import multiply_blocks

TOLERANCE = 1e-7
MAX_STEPS = 500
MIN_CANDIDATES = 12


class _Fit(NamedTuple):
    """The Cholesky factor of ``I + A Γ Aᵀ``, the residual ``R``, and the misfit ``tr(Fᵀ R)``."""

    cholesky_factor: np.ndarray
    residual: np.ndarray
    misfit: float


class BlockSparseSolver:
    """An active-set Newton solver, warm-started from the previous ``λ``.

    ``gain`` has shape (n_blocks, block_size, n_rows), and ``data`` (n_rows, n_components).
    """

    def __init__(self, gain: np.ndarray, data: np.ndarray) -> None:
        self._gain, self._data = gain, data
        self._active, self._variances = np.zeros(0, int), np.zeros(0)
        self._fit = self._compute_fit(self._active, self._variances)
        self._correlations = self._compute_correlations(gain)
        # The smallest λ at which the estimate is zero.
        self.lambda_max = float(self._correlations.max())

    @property
    def residual(self) -> np.ndarray:
        """``F - A U``."""
        return self._fit.residual

    def compute_solution(self) -> np.ndarray:
        """Return ``U``, shape (n_blocks, block_size, n_components)."""
        unknowns, active = np.zeros((*self._gain.shape[:2], self._data.shape[1])), self._active
        unknowns[active] = self._variances[:, None, None] * (self._gain[active] @ self.residual)
        return unknowns

    def _compute_correlations(self, blocks: np.ndarray) -> np.ndarray:
        """Return ``‖A_iᵀ R‖``; at the optimum it is ``λ`` where ``γ_i > 0``, and at most ``λ``."""
        correlations = multiply_blocks(blocks, self.residual)
        return np.sqrt(np.einsum("idt,idt->i", correlations, correlations))

    def _compute_fit(self, blocks: np.ndarray, variances: np.ndarray) -> _Fit:
        n_rows = len(self._data)
        rows = (self._gain[blocks] * np.sqrt(variances)[:, None, None]).reshape(-1, n_rows)
        factor = linalg.cholesky(rows.T @ rows + np.eye(n_rows), lower=True, check_finite=False)
        residual = linalg.cho_solve((factor, True), self._data, check_finite=False)
        return _Fit(factor, residual, float(np.vdot(self._data, residual)))

    def _try_newton_step(self, blocks: np.ndarray, lam: float) -> bool:
        """Update the variances of ``blocks`` (active first); return whether a step was accepted."""
        count, size = len(blocks), self._gain.shape[1]
        current = np.append(self._variances, np.zeros(count - len(self._variances)))
        rows = self._gain[blocks].reshape(count * size, -1)
        correlations = rows @ self.residual
        factor = self._fit.cholesky_factor
        whitened = linalg.solve_triangular(factor, rows.T, lower=True, check_finite=False)
        products = (whitened.T @ whitened) * (correlations @ correlations.T)
        hessian = 2 * products.reshape(count, size, count, size).sum(axis=(1, 3))
        gradient = lam**2 - np.sum(correlations.reshape(count, -1) ** 2, axis=1)
        # The quadratic model's minimum over γ ≥ 0 is a non-negative least-squares problem.
        scale = np.sqrt(np.diag(hessian))
        factor = linalg.cholesky(hessian / np.outer(scale, scale) + 1e-9 * np.eye(count))
        scaled_gradient = linalg.solve_triangular(factor, gradient / scale, trans="T")
        target = factor @ (scale * current) - scaled_gradient
        step = optimize.nnls(factor, target, maxiter=50 * count)[0] / scale - current
        for length in 0.5 ** np.arange(30):
            trial = current + length * step
            is_positive = trial > 0
            fit = self._compute_fit(blocks[is_positive], trial[is_positive])
            change = fit.misfit - self._fit.misfit + lam**2 * length * step.sum()
            if change <= 1e-4 * length * gradient @ step + 1e-13 * fit.misfit:
                self._active, self._variances = blocks[is_positive], trial[is_positive]
                self._fit = fit
                return True
        return False

    def solve(self, lam: float) -> None:
        """Minimize for ``lam`` until the KKT conditions hold for every block."""
        n_steps = 0
        while (violation := _compute_violation(self._correlations, self._active, lam)) > TOLERANCE:
            # A scan of all blocks costs many steps, so iterate on a working set.
            working_set = np.union1d(self._active, np.argsort(self._correlations)[-256:])
            working_gain, correlations = self._gain[working_set], self._correlations[working_set]
            target_violation = max(violation / 30, TOLERANCE / 2)
            while True:
                active_indices = np.searchsorted(working_set, self._active)
                if _compute_violation(correlations, active_indices, lam) <= target_violation:
                    break
                correlations[active_indices] = 0
                n_candidates = max(MIN_CANDIDATES, len(active_indices) // 2)
                candidates = np.argsort(correlations)[-n_candidates:]
                violating = candidates[correlations[candidates] > lam]
                blocks = np.append(self._active, working_set[violating])
                if (n_steps := n_steps + 1) > MAX_STEPS or not self._try_newton_step(blocks, lam):
                    raise RuntimeError("The block-ℓ1 estimate did not converge; increase penalty.")
                correlations = self._compute_correlations(working_gain)
            self._correlations = self._compute_correlations(self._gain)


def _compute_violation(correlations: np.ndarray, active_indices: np.ndarray, lam: float) -> float:
    """Return the largest relative violation of the KKT conditions."""
    active_violation = np.abs(correlations[active_indices] / lam - 1).max(initial=0)
    return max(correlations.max() / lam - 1, active_violation)
