"""The features ``Dᵀu`` that a prior penalises: values, differences or wavelets (thesis 3.2.4)."""

from dataclasses import dataclass
from functools import reduce
from itertools import product
from math import prod

import numpy as np
from scipy import sparse

from ..._utils.docs import fill_doc
from ..checks import check_count
from .matrices import Operator, to_sparse_matrix, validate_operator

Shape = int | tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Transform:
    """A linear map from the unknowns to features, whose rows form blocks of equal size.

    Parameters
    ----------
    matrix : sparse array, shape (n_blocks * block_size, n_unknowns)
        Maps the flattened unknowns to the features.
    shape : tuple of int
        The shape of the unknowns.
    block_size : int
        The number of consecutive rows that are penalised together, by their Euclidean norm.
    kind : "identity" | "differences" | "orthonormal" | "general"
        The structure that samplers and optimizers may exploit.
    """

    matrix: sparse.sparray
    shape: tuple[int, ...]
    block_size: int = 1
    kind: str = "general"

    def __post_init__(self) -> None:
        check_count(block_size=self.block_size)
        n_rows, n_columns = self.matrix.shape
        if n_rows % self.block_size or n_columns != prod(self.shape):
            raise ValueError(
                f"A {n_rows} × {n_columns} transform does not map unknowns of shape {self.shape} "
                f"to blocks of {self.block_size}."
            )

    @property
    def n_blocks(self) -> int:
        """The number of penalised norms."""
        return self.matrix.shape[0] // self.block_size

    @fill_doc
    def compute_block_norms(self, features: np.ndarray) -> np.ndarray:
        """Return the Euclidean norm of each block of features.

        Parameters
        ----------
        features : array, shape (..., n_blocks * block_size)
            The transformed unknowns.

        Returns
        -------
        %(norms)s
        """
        if self.block_size == 1:
            return np.abs(features)
        size = self.block_size
        return np.sqrt(sum(features[..., row::size] ** 2 for row in range(size)))

    def __repr__(self) -> str:
        return f"<Transform | {self.kind} of {self.shape}, blocks of {self.block_size}>"


def _validate_shape(shape: Shape) -> tuple[int, ...]:
    sides = tuple(np.atleast_1d(shape).tolist())
    for side in sides:
        check_count(**{"each entry of shape": side})
    return sides


def _compute_kronecker_product(factors: list[sparse.sparray]) -> sparse.csr_array:
    return sparse.csr_array(reduce(lambda left, right: sparse.kron(left, right, "csr"), factors))


def linear_transform(
    matrix: Operator, block_size: int = 1, shape: Shape | None = None
) -> Transform:
    """Return the transform whose features are the rows of ``matrix``.

    Parameters
    ----------
    matrix : array | sparse matrix | LinearOperator, shape (n_features, n_unknowns)
        Maps the flattened unknowns to the features.
    block_size : int
        The number of consecutive features that are penalised together.
    shape : int | tuple of int | None
        The shape of the unknowns. ``None`` is a vector.

    Returns
    -------
    transform : Transform
        Of kind ``"general"``.
    """
    entries = to_sparse_matrix(validate_operator(matrix, "the transform"))
    sides = _validate_shape(entries.shape[1] if shape is None else shape)
    return Transform(entries, sides, block_size)


@fill_doc
def identity(shape: Shape, block_size: int = 1) -> Transform:
    """Return the transform whose features are the unknowns.

    Parameters
    ----------
    %(shape)s
    block_size : int
        The number of consecutive features that are penalised together.

    Returns
    -------
    transform : Transform
        Of kind ``"identity"``.
    """
    sides = _validate_shape(shape)
    return Transform(sparse.eye_array(prod(sides), format="csr"), sides, block_size, "identity")


@fill_doc
def differences(shape: Shape, isotropic: bool = True) -> Transform:
    """Return forward differences along every axis, with Neumann boundaries (3.22, 3.24).

    Parameters
    ----------
    %(shape)s
    isotropic : bool
        Whether a pixel's differences form one block.

    Returns
    -------
    transform : Transform
        Of kind ``"differences"``.
    """
    sides = _validate_shape(shape)
    parts = []
    for axis, side in enumerate(sides):
        inner = (np.arange(side) < side - 1).astype(float)
        factors = [sparse.eye_array(length) for length in sides]
        factors[axis] = sparse.diags_array([-inner, inner[:-1]], offsets=[0, 1], shape=(side, side))
        parts.append(_compute_kronecker_product(factors))
    by_pixel = np.arange(len(sides) * prod(sides)).reshape(len(sides), -1).T.ravel()
    matrix = sparse.vstack(parts, "csr")[by_pixel]
    matrix.eliminate_zeros()
    if isotropic and len(sides) > 1:
        return Transform(matrix, sides, len(sides), "differences")
    return Transform(matrix[np.diff(matrix.indptr) > 0], sides, 1, "differences")


def compute_haar_scales(shape: Shape) -> np.ndarray:
    """Return the scale ``j`` of each row of `haar`: its support has ``2⁻ʲ`` of a side."""
    sides = _validate_shape(shape)
    scales = np.arange(sides[0].bit_length() - 1)
    counts = (2 ** len(sides) - 1) * 2 ** (len(sides) * scales)
    return np.append(0, np.repeat(scales, counts))


def haar(shape: Shape) -> Transform:
    """Return the coefficients in the orthonormal Haar basis, from coarse to fine.

    Parameters
    ----------
    shape : int | tuple of int
        The shape of the unknowns, whose sides are the same power of two.

    Returns
    -------
    transform : Transform
        Of kind ``"orthonormal"``.
    """
    sides = _validate_shape(shape)
    side = sides[0]
    if set(sides) != {side} or side.bit_count() != 1 or side == 1:
        raise ValueError(f"haar requires a shape with equal sides of 2, 4, 8, ...; got {sides}.")
    parts = []
    for scale in range(side.bit_length() - 1):
        width = side >> scale
        taps = [np.repeat([[1, sign]], width // 2, 1) / width**0.5 for sign in (1, -1)]
        filters = [_compute_kronecker_product([sparse.eye_array(2**scale), row]) for row in taps]
        # The all-lowpass product is the scaling function, included at the coarsest scale only.
        shapes = list(product(filters, repeat=len(sides)))[scale > 0 :]
        parts += [_compute_kronecker_product(list(factors)) for factors in shapes]
    return Transform(sparse.vstack(parts, "csr"), sides, 1, "orthonormal")
