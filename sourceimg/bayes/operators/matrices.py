"""Validation and conversion of operators: arrays, sparse matrices and linear operators."""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator

from ..checks import to_real_array
from .blur import Separable

type Operator = Any

# The maximum number of entries computed to convert a LinearOperator to an explicit matrix.
MAX_ENTRIES = 3 * 10**8
COLUMNS_PER_CHUNK = 256


def validate_operator(operator: Operator, name: str = "the operator") -> Operator:
    """Return ``operator`` as a real, finite, two-dimensional object with ``@`` and ``.T``."""
    if isinstance(operator, LinearOperator):
        to_real_array(name, operator @ np.ones(operator.shape[1]))
        return operator
    if sparse.issparse(operator):
        matrix = sparse.csc_array(operator)
        to_real_array(name, matrix.data)
        return matrix.astype(float, copy=False)
    matrix = to_real_array(name, operator)
    if matrix.ndim != 2:
        raise ValueError(f"Expected a 2D array for {name}, got shape {matrix.shape}.")
    return matrix


def to_sparse_matrix(operator: Operator) -> sparse.csc_array:
    """Return ``operator`` as an explicit CSC matrix."""
    if not isinstance(operator, LinearOperator):
        return sparse.csc_array(operator)
    n_rows, n_columns = operator.shape
    separable = isinstance(operator, Separable)
    if (operator.down.nnz * operator.across.nnz if separable else n_rows * n_columns) > MAX_ENTRIES:
        raise ValueError(
            f"The explicit matrix of the {n_rows} × {n_columns} operator exceeds "
            f"{MAX_ENTRIES:,} entries; pass it as a sparse matrix, or use a coarser grid."
        )
    if separable:
        return sparse.kron(operator.down, operator.across, "csc")
    chunks = []
    for start in range(0, n_columns, COLUMNS_PER_CHUNK):
        unit_vectors = np.eye(n_columns, min(COLUMNS_PER_CHUNK, n_columns - start), -start)
        chunks.append(sparse.csc_array(operator @ unit_vectors))
    return sparse.hstack(chunks, "csc")


def compute_gram_matrix(operator: Operator) -> np.ndarray:
    """Return ``AᵀA`` as a dense array."""
    if isinstance(operator, Separable):
        down, across = compute_gram_matrix(operator.down), compute_gram_matrix(operator.across)
        return np.kron(down, across)
    if isinstance(operator, np.ndarray):
        return operator.T @ operator
    matrix = to_sparse_matrix(operator)
    return (matrix.T @ matrix).toarray()
