"""Separable blur operators (thesis 2.2.2)."""

import numpy as np
from scipy import sparse, special
from scipy.sparse.linalg import LinearOperator

from ..checks import check_count, check_positive, to_real_array

TRUNCATION_RADIUS = 4.5  # in standard deviations; the truncated mass is below 1e-5
ROWS_PER_BLOCK = 48


class _BlockRowMatrix:
    """A banded matrix stored as row blocks, each trimmed to its non-zero columns for BLAS."""

    def __init__(self, matrix: sparse.sparray) -> None:
        matrix, self._blocks = sparse.csr_array(matrix), []
        for first in range(0, matrix.shape[0], ROWS_PER_BLOCK):
            block = matrix[first : first + ROWS_PER_BLOCK]
            columns = slice(block.indices.min(), block.indices.max() + 1) if block.nnz else slice(0)
            block = block[:, columns]
            # Per entry, BLAS is about ten times faster than a sparse product.
            dense = 10 * block.nnz >= np.prod(block.shape)
            self._blocks.append((block.toarray() if dense else block, columns))

    def __matmul__(self, image: np.ndarray) -> np.ndarray:
        return np.vstack([block @ image[columns] for block, columns in self._blocks])


class Separable(LinearOperator):
    """The operator ``U ↦ down @ U @ across.T`` on flattened images.

    The matrix is never formed, and the cost of a Gibbs step is linear in the kernel width.

    Parameters
    ----------
    down, across : array
        The matrices that act along the image's columns, and along its rows.
    """

    def __init__(self, down: np.ndarray, across: np.ndarray) -> None:
        self.down, self.across = sparse.csr_array(down), sparse.csr_array(across)
        to_real_array("the operator", np.append(self.down.data, self.across.data))
        (rows, height), (columns, width) = self.down.shape, self.across.shape
        self.image_shape = (height, width)
        super().__init__(float, (rows * columns, height * width))
        self._forward = _BlockRowMatrix(self.down), _BlockRowMatrix(self.across)
        self._backward = _BlockRowMatrix(self.down.T), _BlockRowMatrix(self.across.T)

    def _matvec(self, values: np.ndarray) -> np.ndarray:
        down, across = self._forward
        return (down @ (across @ values.reshape(self.image_shape).T).T).ravel()

    def _rmatvec(self, values: np.ndarray) -> np.ndarray:
        down, across = self._backward
        return (down @ (across @ values.reshape(self.down.shape[0], -1).T).T).ravel()


def _make_blur_matrix(size: int, std: float) -> sparse.csr_array:
    """Return the 1D Gaussian blur matrix, averaged over pixels, with reflecting boundaries."""
    radius = int(TRUNCATION_RADIUS * std) + 1
    # The second difference of the twice integrated Gaussian integrates over both pixels.
    edges = -np.abs(np.arange(-radius - 1, radius + 2)) / std
    density = np.exp(-(edges**2) / 2) / np.sqrt(2 * np.pi)
    double_integral = std * (edges * special.ndtr(edges) + density)
    offsets = np.arange(-radius, radius + 1)
    kernel = np.diff(double_integral, 2) + (offsets == 0)
    rows = np.repeat(np.arange(size), len(offsets))
    columns = (rows + np.tile(offsets, size)) % (2 * size)
    columns = np.minimum(columns, 2 * size - 1 - columns)
    return sparse.csr_array((np.tile(kernel / kernel.sum(), size), (rows, columns)), (size, size))


def gaussian_blur(shape: tuple[int, int], std: float) -> Separable:
    """Return the blur by a Gaussian, with Neumann boundaries.

    Parameters
    ----------
    shape : (int, int)
        The image's height and width.
    std : float
        The standard deviation, in pixels.

    Returns
    -------
    operator : Separable
        It acts on flattened images.
    """
    if np.shape(shape) != (2,):
        raise ValueError(f"shape must be (height, width), got {shape}.")
    height, width = shape
    check_count(height=height, width=width)
    check_positive(std=std)
    if std > max(shape):
        raise ValueError(f"std ({std}) is in pixels and must not exceed the image size {shape}.")
    return Separable(_make_blur_matrix(height, std), _make_blur_matrix(width, std))
