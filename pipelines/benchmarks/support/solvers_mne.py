"""MNE's solvers, each called on one case with one setting, for solvers.py."""

import mne
import numpy as np
from mne.beamformer import apply_lcmv, make_lcmv, rap_music, trap_music
from mne.minimum_norm import apply_inverse, make_inverse_operator

from sourceimg.validation import Amplitudes
from support.cortex_cases import TMAX, TMIN
from support.solvers_cases import SolverCase


def run_minimum_norm(case: SolverCase, method: str, snr: float, depth: float | None):
    """It scales the covariance by ``nave`` itself."""
    evoked = case.window
    operator = make_inverse_operator(evoked.info, case.forward, case.noise_cov, depth=depth)
    return apply_inverse(evoked, operator, snr**-2, method)


def run_lcmv(case: SolverCase, reg: float, weight_norm: str, pick_ori: str | None):
    """The filter comes from the trials, so it takes the covariance of one trial."""
    data_cov = mne.compute_covariance(case.epochs, tmin=TMIN, tmax=TMAX)
    options = dict(pick_ori=pick_ori, weight_norm=weight_norm)
    filters = make_lcmv(case.epochs.info, case.forward, data_cov, reg, case.noise_cov, **options)
    return apply_lcmv(case.window, filters)


def run_gamma_map(case: SolverCase, noise: float, fraction: float, **options):
    """The noise variance is ``noise`` times the stated one, plus a fraction of the data's power."""
    alpha = noise + fraction * np.mean(case.whiten_problem()[1] ** 2)
    try:
        return mne.inverse_sparse.gamma_map(
            case.window, case.forward, case.average_cov, alpha, **options
        )
    except Exception as error:  # it has no narrower type
        if "No active dipoles" not in str(error):
            raise
        return Amplitudes.of([])


def run_mixed_norm(case: SolverCase, **options):
    """Reweighted, as in MNE's example."""
    return mne.inverse_sparse.mixed_norm(
        case.window, case.forward, case.average_cov, n_mxne_iter=10, rng=0, **options
    )


def run_music(case: SolverCase, truncated: bool, n_dipoles: int | None = None):
    """Without ``n_dipoles`` it uses the true number."""
    scan = trap_music if truncated else rap_music
    return scan(case.window, case.forward, case.average_cov, n_dipoles or len(case.sources))
