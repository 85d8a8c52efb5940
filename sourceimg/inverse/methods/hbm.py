"""The hierarchical Bayesian model (HBM), whose CM, NM and MAP estimates share one posterior."""

import mne

from ..hbm.fit import sample_posterior
from ..options import HBMOptions
from ..problem import EvokedOrEpochs
from ..result import FitResult


def fit_posterior(
    inst: EvokedOrEpochs,
    forward: mne.Forward,
    noise_cov: mne.Covariance | None,
    options: HBMOptions,
    n_jobs: int | None,
) -> FitResult:
    """Sample the posterior."""
    posterior = sample_posterior(inst, forward, noise_cov, options, n_jobs)
    return FitResult(posterior=posterior, warnings=posterior.warnings)
