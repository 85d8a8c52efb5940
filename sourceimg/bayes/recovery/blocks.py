"""The gain matrix in block form: one block of columns per location."""

import numpy as np

from ..._utils.checks import check_type
from ..checks import to_real_array

# Lead fields are computed and stored in single precision, so smaller values are rounding error.
RANK_TOLERANCE = 1e-6


def to_blocks(gain: np.ndarray, *, normalize: bool) -> np.ndarray:
    """Validate ``gain`` and return it with shape (n_locations, n_orientations, n_rows)."""
    check_type("gain", gain, np.ndarray, 'an array, such as forward["sol"]["data"]')
    gain = to_real_array("gain", gain)
    if gain.ndim not in (2, 3) or gain.shape[1] < 2 or not gain.size:
        raise ValueError(
            f"gain must have shape (n_rows, n_locations) or (n_rows, n_locations, n_orientations) "
            f"with n_locations ≥ 2, got {gain.shape}."
        )
    blocks = np.ascontiguousarray(np.atleast_3d(gain).transpose(1, 2, 0))
    if not normalize:
        return blocks
    norms = np.linalg.norm(blocks, axis=2, keepdims=True)
    is_zero = norms <= RANK_TOLERANCE * norms.max(axis=1, keepdims=True)
    zero_gain = np.flatnonzero(is_zero.any(axis=1))
    if len(zero_gain):
        raise ValueError(
            f"{len(zero_gain)} locations (the first is {zero_gain[0]}) have a zero column, "
            "which cannot be normalized; exclude those locations or, for MEG in a sphere model, "
            "the radial orientation."
        )
    return blocks / norms


def compute_spectral_norms(matrices: np.ndarray) -> np.ndarray:
    """Return the largest singular value of each matrix in a stack."""
    if matrices.shape[-1] == 1:
        return np.linalg.norm(matrices[..., 0], axis=-1)
    return np.sqrt(np.linalg.eigvalsh(matrices.mT @ matrices)[..., -1])
