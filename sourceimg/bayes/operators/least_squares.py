"""Least squares by preconditioned conjugate gradients, CGLS (thesis 4.2.1).

The problem is ``min ‖f - A u‖² + Σ stiffness · (target - Dᵀu)²``, as in (4.64) and (4.79).
"""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import fft, linalg, ndimage, sparse

from .matrices import Operator, compute_gram_matrix

# The maximum number of unknowns for which the normal equations are factorized.
MAX_DIRECT_SIZE = 1100
# Above it, the preconditioner includes AᵀA exactly if A has at most these rows and entries.
MAX_WOODBURY_ROWS, MAX_WOODBURY_ENTRIES = 100, 10**7
MAX_STEPS = 10_000


def has_few_rows(operator: Operator) -> bool:
    """Return whether ``operator`` is small enough to be expanded into dense rows."""
    n_data, size = operator.shape
    return n_data <= MAX_WOODBURY_ROWS and n_data * size <= MAX_WOODBURY_ENTRIES


def _estimate_dct_spectrum(operator: Operator, shape: tuple[int, ...]) -> np.ndarray:
    """Estimate the diagonal of ``AᵀA`` in the DCT basis, from two random probes.

    The DCT diagonalizes blurs and differences exactly, and CT operators approximately.
    """
    responses = []
    for signs in np.random.default_rng(0).choice([-1.0, 1.0], (2, *shape)):
        image = operator.T @ (operator @ fft.idctn(signs, norm="ortho").ravel())
        responses.append(signs * fft.dctn(image.reshape(shape), norm="ortho"))
    first, second = responses
    if np.allclose(first, second, rtol=0, atol=1e-9 * np.abs(first).max()):
        return np.abs(first)
    return ndimage.uniform_filter(np.hypot(first, second) / np.sqrt(2), 3 if len(shape) > 1 else 9)


class NormalEquations:
    """``AᵀA + D diag(stiffness) Dᵀ``, and approximations to its inverse."""

    def __init__(self, operator: Operator, matrix: sparse.sparray, shape: tuple[int, ...]) -> None:
        self.operator, self.matrix, self.shape = operator, matrix, shape
        self.adjoint, self.transposed = operator.T, matrix.T
        self.exact = operator.shape[1] <= MAX_DIRECT_SIZE
        self._likelihood = (
            compute_gram_matrix(operator) if self.exact else _estimate_dct_spectrum(operator, shape)
        )

    @cached_property
    def _prior_spectrum(self) -> np.ndarray:
        return _estimate_dct_spectrum(self.matrix, self.shape)

    @cached_property
    def _dct_rows(self) -> np.ndarray:
        rows = (self.adjoint @ np.eye(self.operator.shape[0])).T.reshape(-1, *self.shape)
        return fft.dctn(rows, axes=range(1, rows.ndim), norm="ortho").reshape(len(rows), -1)

    def _make_woodbury_inverse(self, stiffness: float) -> Callable[[np.ndarray], np.ndarray]:
        """Return the inverse of a diagonal prior plus ``AᵀA`` in the DCT basis (Woodbury)."""
        rows, prior = self._dct_rows, stiffness * self._prior_spectrum.ravel()
        # Diagonal loading regularizes the null space of the prior, such as constants for TV.
        diagonal = prior + 1e-7 * (np.einsum("ij,ij->j", rows, rows) + (self.curvature or 1.0))
        factor = linalg.cho_factor(np.eye(len(rows)) + (rows / diagonal) @ rows.T)

        def apply_inverse(coefficients: np.ndarray) -> np.ndarray:
            solved = linalg.cho_solve(factor, rows @ (coefficients / diagonal), check_finite=False)
            return (coefficients - solved @ rows) / diagonal

        return apply_inverse

    def _make_diagonal_inverse(self, stiffness: float) -> Callable[[np.ndarray], np.ndarray]:
        """Return the inverse of the system's diagonal in the DCT basis."""
        spectrum = (self._likelihood + stiffness * self._prior_spectrum).ravel()
        spectrum = np.maximum(spectrum, 1e-14 * spectrum.max())
        return lambda coefficients: coefficients / spectrum

    @property
    def curvature(self) -> float:
        """An estimate of the mean squared column norm of ``A``."""
        return float(np.mean(np.diag(self._likelihood) if self.exact else self._likelihood))

    def make_preconditioner(self, stiffness: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        """Return a Cholesky preconditioner for small systems, else a DCT or Jacobi one."""
        if self.exact:
            prior = self.transposed @ (sparse.diags_array(stiffness) @ self.matrix)
            total = self._likelihood + prior.toarray()
            # Diagonal loading lets a singular matrix be factorized; the iteration corrects it.
            total[np.diag_indices_from(total)] *= 1 + 1e-13
            total[np.diag_indices_from(total)] += np.diag(total) == 0
            factor = linalg.cho_factor(total, check_finite=False)
            return lambda gradient: linalg.cho_solve(factor, gradient, check_finite=False)
        if stiffness.max() > 1e3 * stiffness.min():
            diagonal = self.curvature + self.transposed.power(2) @ stiffness
            return lambda gradient: gradient / diagonal
        use_woodbury = has_few_rows(self.operator)
        make_inverse = self._make_woodbury_inverse if use_woodbury else self._make_diagonal_inverse
        inverse = make_inverse(stiffness.mean())

        def apply_in_dct_basis(gradient: np.ndarray) -> np.ndarray:
            coefficients = fft.dctn(gradient.reshape(self.shape), norm="ortho")
            coefficients = inverse(coefficients.ravel()).reshape(self.shape)
            return fft.idctn(coefficients, norm="ortho", overwrite_x=True).ravel()

        return apply_in_dct_basis


class _Step(NamedTuple):
    """An update of the unknowns, and the resulting updates of ``A u`` and ``Dᵀu``."""

    unknowns: np.ndarray
    signal: np.ndarray
    features: np.ndarray


class LeastSquaresSolver:
    """A CGLS solver, warm-started when the target, data or stiffness change."""

    def __init__(
        self, equations: NormalEquations, stiffness: np.ndarray, data: np.ndarray, start: np.ndarray
    ) -> None:
        self._equations, self.unknowns, self.n_steps = equations, start.copy(), 0
        self.features = equations.matrix @ start
        self._last: _Step | None = None
        self.set_stiffness(stiffness)
        self.set_data(data)

    def set_stiffness(self, stiffness: np.ndarray) -> None:
        """Replace the feature weights and rebuild the preconditioner."""
        self._stiffness = stiffness
        self._precondition = self._equations.make_preconditioner(stiffness)

    def set_data(self, data: np.ndarray) -> None:
        """Replace the data and recompute the residual."""
        self.residual = data - self._equations.operator @ self.unknowns
        self._data_gradient = self._equations.adjoint @ self.residual

    def _compute_curvature(self, first: _Step, second: _Step) -> float:
        return first.signal @ second.signal + first.features @ (self._stiffness * second.features)

    def _minimize_in_subspace(self, descent: np.ndarray, gradient: np.ndarray) -> None:
        """Minimise over the plane of a descent direction and the last step.

        For a fixed target, this is conjugate gradients. For a slowly changing target, as in ADMM,
        the previous step acts as momentum at no extra cost.
        """
        equations = self._equations
        step = _Step(descent, equations.operator @ descent, equations.matrix @ descent)
        plane = [step] if self._last is None else [step, self._last]
        curvatures = np.array([[self._compute_curvature(u, v) for u in plane] for v in plane])
        scale = np.sqrt(np.diag(curvatures)) + 1e-150
        slopes = np.array([gradient @ vector.unknowns for vector in plane]) / scale
        lengths = np.linalg.lstsq(curvatures / np.outer(scale, scale), slopes, 1e-8)[0] / scale
        self._last = _Step(*(lengths @ np.array(parts) for parts in zip(*plane, strict=True)))
        self.unknowns += self._last.unknowns
        self.features += self._last.features
        self.residual -= self._last.signal
        self._data_gradient = equations.adjoint @ self.residual
        self.n_steps += 1

    def solve(self, target: np.ndarray, tolerance: float, max_steps: int = MAX_STEPS) -> bool:
        """Iterate, and return whether the gradient fell by the factor ``tolerance``."""
        threshold = None
        for _ in range(max_steps):
            gap = target - self.features
            gradient = self._data_gradient + self._equations.transposed @ (self._stiffness * gap)
            descent = self._precondition(gradient)
            squared_norm = gradient @ descent
            if threshold is None:
                rounding_error = 1e-24 * (self._stiffness @ self.features**2)
                threshold = tolerance**2 * squared_norm + rounding_error
            if squared_norm <= threshold:
                return True
            self._minimize_in_subspace(descent, gradient)
        return False
