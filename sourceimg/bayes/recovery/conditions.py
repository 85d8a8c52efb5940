"""Non-uniform recovery conditions for a given support: Tr, FuA, FuB and SSC+ (thesis 3.5.2)."""

import numpy as np
from numpy.typing import ArrayLike

from ..._utils.docs import fill_doc
from ..checks import to_real_array
from .blocks import RANK_TOLERANCE, compute_spectral_norms, to_blocks
from .dual_vector import MARGIN, has_dual_vector


class RecoveryConditions:
    """Tests of whether basis pursuit recovers given sources from their noiseless data.

    Each of `tropp`, `fuchs_a`, `fuchs_b` and `ssc_plus` implies the next. With several
    orientations per location they are the block forms, for the sum of the locations' ℓ2 norms.

    Parameters
    ----------
    gain : array, shape (n_rows, n_locations) or (n_rows, n_locations, n_orientations)
        Whitened, or with its sensor types on one scale.
    normalize : bool
        Whether to scale each column to unit norm first.
    """

    def __init__(self, gain: np.ndarray, *, normalize: bool = False) -> None:
        self._blocks = to_blocks(gain, normalize=normalize)
        self.n_locations, self.n_orientations, n_rows = self._blocks.shape
        # (FuB) depends only on the span of the rows. An orthonormal basis makes it well posed.
        basis, values, _ = np.linalg.svd(self._blocks.reshape(-1, n_rows), full_matrices=False)
        self._min_singular_value = RANK_TOLERANCE * values[0]
        self.rank = int(np.sum(values > self._min_singular_value))
        shape = self.n_locations, self.n_orientations, self.rank
        self._whitened_blocks = basis[:, : self.rank].reshape(shape).copy()

    @fill_doc
    def tropp(self, support: ArrayLike) -> bool:
        """(Tr) or (BlkTr): whether ``Σ_i ‖(A_I⁺ A_j)_i‖₂ < 1`` at every other location ``j``.

        Parameters
        ----------
        %(support)s

        Returns
        -------
        holds : bool
            Whether the condition holds.
        """
        support, size = self._validate_support(support), self.n_orientations
        if not self._is_injective(support):
            return False
        coefficients = self._compute_coefficients(support)
        coefficients = coefficients.reshape(self.n_locations, size, -1, size).swapaxes(1, 2)
        # The largest entry is a lower bound on the spectral norm, and usually rejects early.
        if not _is_below_one(np.abs(coefficients).max(axis=(2, 3)).sum(axis=1), support):
            return False
        return _is_below_one(compute_spectral_norms(coefficients).sum(axis=1), support)

    @fill_doc
    def fuchs_a(self, support: ArrayLike, moments: ArrayLike | None = None) -> bool:
        """(FuA) or (BlkFuA): whether the minimum-norm dual vector satisfies (FuB).

        Parameters
        ----------
        %(support)s
        moments : array, shape (n_sources,) or (n_sources, n_orientations) | None
            Only their signs or directions matter. By default they are along the first orientation.

        Returns
        -------
        holds : bool
            Whether the condition holds.
        """
        support = self._validate_support(support)
        directions = self._normalize_moments(support, moments)
        if not self._is_injective(support):
            return False
        correlations = self._compute_coefficients(support) @ directions.ravel()
        correlations = correlations.reshape(self.n_locations, -1)
        return _is_below_one(np.linalg.norm(correlations, axis=1), support)

    def fuchs_b(self, support: ArrayLike, moments: ArrayLike | None = None) -> bool:
        """(FuB) or (BlkFuB), the strong source condition.

        With one orientation it holds if and only if these sources are the unique solution of basis
        pursuit.

        Parameters
        ----------
        support, moments : array
            As in `fuchs_a`.

        Returns
        -------
        holds : bool
            Whether the condition holds.
        """
        support = self._validate_support(support)
        directions = self._normalize_moments(support, moments)
        if not self._is_injective(support):
            return False
        return has_dual_vector(self._whitened_blocks, support, directions)

    @fill_doc
    def ssc_plus(self, support: ArrayLike) -> bool:
        """(SSC+): whether positive sources are recovered under a non-negativity constraint.

        Parameters
        ----------
        %(support)s

        Returns
        -------
        holds : bool
            Whether the condition holds.
        """
        if self.n_orientations != 1:
            raise ValueError(f"ssc_plus requires one orientation, got {self.n_orientations}.")
        support = self._validate_support(support)
        return self._is_injective(support) and has_dual_vector(
            self._whitened_blocks, support, np.ones((len(support), 1)), one_sided=True
        )

    def _compute_coefficients(self, support: np.ndarray) -> np.ndarray:
        """Return ``(A_I⁺ A)ᵀ``."""
        columns = self._blocks.reshape(-1, self._blocks.shape[2])
        return columns @ np.linalg.pinv(self._blocks[support].reshape(-1, columns.shape[1]))

    def _is_injective(self, support: np.ndarray) -> bool:
        count = len(support) * self.n_orientations
        columns = self._blocks[support].reshape(count, -1)
        return bool(np.linalg.matrix_rank(columns, tol=self._min_singular_value) == count)

    def _validate_support(self, support: ArrayLike) -> np.ndarray:
        indices = np.atleast_1d(support)
        is_valid = indices.dtype.kind in "iu" and indices.shape == np.unique(indices).shape != (0,)
        if not is_valid or indices.min() < 0 or indices.max() >= self.n_locations:
            raise ValueError(
                f"support must be distinct indices from 0 to {self.n_locations - 1}, "
                f"got {support!r}."
            )
        return indices

    def _normalize_moments(self, support: np.ndarray, moments: ArrayLike | None) -> np.ndarray:
        shape = len(support), self.n_orientations
        if moments is None:
            return np.broadcast_to(np.eye(shape[1])[0], shape)
        vectors = to_real_array("moments", moments)
        vectors = vectors.reshape(-1, 1) if shape[1] == 1 and vectors.ndim < 2 else vectors
        if vectors.shape != shape or not vectors.any(axis=1).all():
            raise ValueError(f"moments must have shape {shape} and no zero rows.")
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)

    def __repr__(self) -> str:
        shape = f"{self.n_locations} locations × {self.n_orientations}"
        return f"<RecoveryConditions: {shape}, rank {self.rank}>"


def _is_below_one(norms: np.ndarray, support: np.ndarray) -> bool:
    return bool(np.delete(norms, support).max(initial=0) < 1 - MARGIN / 2)
