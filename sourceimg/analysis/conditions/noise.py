"""The noise that the conditions share: trial residuals, and its covariance in time."""

from collections.abc import Sequence

import numpy as np

from ...inverse.problem import WhitenedProblem
from ...inverse.waveforms.noise import MIN_NOISE_VALUES, compute_residuals
from ...sensors.noise.samples import get_baseline_indices
from ...sensors.noise.temporal import (
    BaselineSpectrum,
    TemporalModes,
    compute_filter_correlation,
    compute_segment_covariance,
    compute_temporal_modes,
)
from .trial_sets import TrialSet

# Whitened noise of a smaller variance is absent, as in a simulation.
MIN_NOISE_VARIANCE = 1e-4
N_PROBES, MAX_RESIDUALS = 30, 400


def collect_residuals(sets: Sequence[TrialSet], samples: np.ndarray) -> np.ndarray | None:
    """Return residuals of all sets, shape (n_trials, n_channels, n_samples), if there are any."""
    arrays = [s.trials[..., samples] for s in sets if s.trials is not None and s.has_trial_noise]
    stride = -(-sum(map(len, arrays)) // MAX_RESIDUALS)
    residuals = [compute_residuals(a)[::stride] for a in arrays]
    return np.concatenate(residuals) if residuals else None


def estimate_temporal_modes(
    problem: WhitenedProblem, sets: Sequence[TrialSet], residuals: np.ndarray | None
) -> TemporalModes:
    """Return the modes of one trial's noise along the lead fields, relative to ``noise_cov``.

    They are measured on ``residuals``, or else predicted from the baselines, or else nominal.
    """
    evoked, samples = problem.evoked, problem.samples
    gain = np.vstack(problem.gain[np.linspace(0, len(problem.gain) - 1, N_PROBES).astype(int)])
    probes = gain @ problem.whitener.matrix / np.sqrt(evoked.nave * np.mean(np.vecdot(gain, gain)))
    baseline, covariance = get_baseline_indices(evoked, *problem.times[[0, -1]]), None
    if residuals is not None:
        weight = len(residuals) / (len(residuals) + len(samples) / 4)
        covariance = compute_segment_covariance(np.vstack(probes @ residuals), weight)
    elif len(baseline) >= MIN_NOISE_VALUES:
        rows = np.vstack([np.sqrt(item.count) * probes @ item.mean for item in sets])
        if rows[:, baseline].var(axis=1).mean() >= MIN_NOISE_VARIANCE:
            weights = np.full(len(rows), 1 / len(rows))
            covariance = BaselineSpectrum(rows, baseline).predict_covariance(weights, samples)
    return compute_temporal_modes(compute_filter_correlation(evoked.info, len(samples)), covariance)
