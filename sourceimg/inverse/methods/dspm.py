"""dSPM (Dale et al. 2000): the minimum-norm estimate divided by its noise standard deviation."""

from functools import partial

import numpy as np

from ..._utils.parallel import fill_in_chunks
from ..operator.inverse_operator import InverseOperator
from ..whitened_forward import WhitenedForward
from .minimum_norm import Lambda2, fit_linear, make_mne_operator


def make_dspm_operator(forward: WhitenedForward, lambda2: Lambda2) -> InverseOperator:
    """Return the operator that equals MNE-Python's dSPM with ``depth=None``."""
    operator = make_mne_operator(forward, lambda2)
    precision = operator.factors[0] @ operator.factors[1]

    def compute_noise_std(chunk: slice) -> np.ndarray:
        kernel = forward.space.basis[chunk].mT @ np.tensordot(forward.gain[chunk], precision, 1)
        return np.linalg.norm(kernel, axis=(1, 2))

    noise_std = fill_in_chunks(np.empty(len(forward.gain)), compute_noise_std)
    return operator.scale_locations(1 / np.where(noise_std > 0, noise_std, np.inf))


fit_dspm = partial(fit_linear, make_dspm_operator, is_noise_normalized=True)
