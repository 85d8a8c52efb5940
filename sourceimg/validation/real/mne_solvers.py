"""MNE's solvers without tuning, for comparison."""

import mne
import numpy as np
from mne.inverse_sparse import gamma_map
from mne.minimum_norm import apply_inverse, make_inverse_operator

from ...head.anatomy.subject import Anatomy
from ...head.bem.model import make_bem
from ..source_errors import Amplitudes

BEM_ICO = 3
# gamma_map's default, 1e-6, converges slowly at the SEP's signal-to-noise ratio.
GAMMA_MAP_TOLERANCE = 1e-4


def run_mne_solvers(
    window: mne.Evoked, forward: mne.Forward, noise_cov: mne.Covariance, anatomy: Anatomy
) -> dict[str, Amplitudes]:
    """Return each solver's estimate for the samples of ``window``.

    ``noise_cov`` is that of one trial. The dipole is fitted at the peak of the whitened field.
    """
    window = window.copy().set_eeg_reference(projection=True)
    # Only apply_inverse divides the covariance by nave.
    average_cov = noise_cov.copy()
    average_cov["data"] = noise_cov.data / window.nave
    operator = make_inverse_operator(window.info, forward, noise_cov)
    peak = window.times[
        np.linalg.norm(mne.cov.whiten_evoked(window, noise_cov).data, axis=0).argmax()
    ]
    bem = make_bem(anatomy.folder.name, anatomy.folder.parent, ico=BEM_ICO)
    dipole, _ = mne.fit_dipole(window.copy().crop(peak, peak), average_cov, bem, anatomy.mri_head_t)
    estimates = {
        "dipole fit": dipole,
        "sLORETA": apply_inverse(window, operator, method="sLORETA"),
        # alpha is the variance of the whitened noise.
        "gamma_map": gamma_map(window, forward, average_cov, alpha=1.0, tol=GAMMA_MAP_TOLERANCE),
    }
    return {name: Amplitudes.of(estimate, forward) for name, estimate in estimates.items()}
