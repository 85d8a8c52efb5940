"""Read an operator file."""

from pathlib import Path

from ..schema import decode_info
from .inverse_operator import InverseOperator
from .schema import OPERATOR_FORMAT, OPERATOR_RECORD, ROOT_NAME


def read_inverse_operator(path: str | Path) -> InverseOperator:
    """Read an operator written by `InverseOperator.save`.

    Parameters
    ----------
    path : path-like
        The HDF5 file.

    Returns
    -------
    operator : InverseOperator
        The stored operator.

    Examples
    --------
    >>> operator.save("sloreta-operator.h5")
    >>> operator = sourceimg.read_inverse_operator("sloreta-operator.h5")
    """
    with OPERATOR_FORMAT.open_file(path) as file:
        values = OPERATOR_FORMAT.read_record(file[ROOT_NAME], OPERATOR_RECORD, tuple)
    fif, *arrays, method, is_noise_normalized, vertex_normals = values
    values = [decode_info(fif), *arrays, vertex_normals, method, is_noise_normalized]
    return InverseOperator(*values)
