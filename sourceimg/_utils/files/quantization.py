"""Lossy transform coding of many small blocks whose rows share a basis."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..parallel import compute_scatter_matrix, fill_in_chunks, thread_pool

# The step of the refined blocks is smaller by this factor, which is part of the stored format.
REFINEMENT = 128
# The basis is estimated from at least this many of the blocks.
_BASIS_BLOCK_COUNT = 2000


def _decode_signs(codes: np.ndarray) -> np.ndarray:
    signed = ((codes >> 1) ^ -(codes & 1)).view(f"i{codes.itemsize}")
    return signed.astype(np.float32, order="C")


@dataclass(frozen=True, eq=False)
class QuantizedBlocks:
    """An array of shape (n_blocks, n_rows, n_columns), as integer multiples of a basis.

    Attributes
    ----------
    norms : array, shape (n_blocks,)
        The scale of each block.
    basis : array of float32, shape (n_columns, n_columns)
        Each row is one quantization step.
    codes : array of unsigned int, shape (n_columns, n_blocks, n_rows)
        The multiples 0, -1, 1, -2, ... as 0, 1, 2, 3, ..., so that their high bytes compress.
    refined_indices : array of int, shape (n_refined,)
    refinements : array of int8, shape (n_refined, n_rows, n_columns)
        The remainder of those blocks, in steps of ``1 / REFINEMENT``.
    """

    norms: np.ndarray
    basis: np.ndarray
    codes: np.ndarray
    refined_indices: np.ndarray
    refinements: np.ndarray

    @classmethod
    @thread_pool()
    def from_blocks(
        cls,
        blocks: np.ndarray,
        tolerances: Sequence[tuple[np.ndarray, float]],
        refined_indices: np.ndarray,
    ) -> QuantizedBlocks:
        """Quantize ``blocks``.

        Parameters
        ----------
        blocks : array, shape (n_blocks, n_rows, n_columns)
        tolerances : list of (array, float)
            Each matrix, and the relative RMS error that ``blocks @ matrix.T`` may have, with the
            blocks scaled to unit norm. One of the matrices must be invertible.
        refined_indices : array of int
            The blocks whose error is `REFINEMENT` times smaller.
        """
        n_blocks, n_rows, _ = blocks.shape
        norms = np.sqrt(np.einsum("irc,irc->i", blocks, blocks, dtype=float))
        scales = np.divide(1, norms, out=np.zeros(n_blocks), where=norms > 0)
        sample = np.flatnonzero(norms)
        sample = sample[:: max(len(sample) // _BASIS_BLOCK_COUNT, 1)]
        scatter = compute_scatter_matrix(blocks[sample], scales[sample] ** 2) / len(sample)
        # In this metric a step of one, whose error has the variance 1/12, meets every tolerance.
        metric = sum(
            (n_rows * len(matrix) / (12 * tolerance**2 * np.vdot(matrix @ scatter, matrix)))
            * (matrix.T @ matrix)
            for matrix, tolerance in tolerances
        )
        root = np.linalg.cholesky(metric)
        axes = np.linalg.eigh(root.T @ scatter @ root).eigenvectors
        basis = np.linalg.inv(root @ axes).astype(np.float32)
        basis.view(np.uint32)[:] &= 0xFFFFFF00  # any basis will do, and zero bytes compress
        inverse = np.linalg.inv(basis.astype(float))
        limit = int(2 * np.linalg.norm(inverse, axis=0).max()) + 2
        codes = np.empty((blocks.shape[2], n_blocks, n_rows), np.min_scalar_type(limit))

        def transform_blocks(indices: slice | np.ndarray) -> np.ndarray:
            scaled = (blocks[indices] * scales[indices, None, None]).astype(np.float32)
            return np.tensordot(scaled, inverse.astype(np.float32), 1)

        def encode_chunk(chunk: slice) -> np.ndarray:
            multiples = np.rint(transform_blocks(chunk))
            return (2 * np.abs(multiples) - (multiples < 0)).astype(codes.dtype)

        by_block = fill_in_chunks(codes.transpose(1, 2, 0), encode_chunk)
        remainders = transform_blocks(refined_indices) - _decode_signs(by_block[refined_indices])
        refinements = np.clip(np.rint(REFINEMENT * remainders), -127, 127).astype(np.int8)
        return cls(norms, basis, codes, refined_indices, refinements)

    @thread_pool()
    def to_blocks(self) -> np.ndarray:
        """Return the approximation of the original array."""
        codes, refined = self.codes.transpose(1, 2, 0), self.refined_indices

        def expand_multiples(indices: slice | np.ndarray, multiples: np.ndarray) -> np.ndarray:
            return self.norms[indices, None, None] * np.tensordot(multiples, self.basis, 1)

        blocks = fill_in_chunks(
            np.empty(codes.shape),
            lambda chunk: expand_multiples(chunk, _decode_signs(codes[chunk])),
        )
        blocks[refined] += expand_multiples(refined, self.refinements) / REFINEMENT
        return blocks
