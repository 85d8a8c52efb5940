"""The noise of a filtered average, as factors ``R`` whose ``RᵀR`` is its covariance in time."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import mne
import numpy as np
from scipy.fft import idct

# Fewer trials, or fewer samples of a baseline, do not measure the noise.
MIN_NOISE_VALUES = 5
# More rows of a noise factor are summed in batches, which bounds the size of a saved waveform.
MAX_NOISE_ROWS = 100
N_RESIDUAL_ROWS = 32


@dataclass(frozen=True, eq=False)
class Average:
    """The mean of ``count`` trials, shape (n_channels, n_times), and those trials if known."""

    mean: np.ndarray
    count: float
    trials: np.ndarray | None

    @cached_property
    def has_trial_noise(self) -> bool:
        """Whether the trials are numerous enough to measure the noise, and differ."""
        if (trials := self.trials) is None or len(trials) < MIN_NOISE_VALUES:
            return False
        return any((trial != trials[0]).any() for trial in trials)

    def crop_samples(self, span: slice) -> Average:
        """Return a view of some consecutive samples."""
        trials = None if self.trials is None else self.trials[..., span]
        return Average(self.mean[:, span], self.count, trials)


def compute_residuals(trials: np.ndarray) -> np.ndarray:
    """Return the trials minus their mean, scaled to the variance of one trial's noise."""
    return (trials - trials.mean(axis=0)) * np.sqrt(len(trials) / (len(trials) - 1))


def measure_trial_factor(trials: np.ndarray) -> np.ndarray:
    """Return a noise factor of the mean of filtered ``trials``, shape (n_trials, n_times)."""
    starts = np.linspace(0, len(trials), min(len(trials), MAX_NOISE_ROWS), endpoint=False)
    batches = np.add.reduceat(trials - trials.mean(axis=0), starts.astype(int))
    return compute_residuals(batches) / len(trials)


def make_passband_factor(info: mne.Info, n_times: int, rng: np.random.Generator) -> np.ndarray:
    """Return a factor of white noise of unit variance, low-pass filtered as ``info`` states."""
    modes = np.arange(np.clip(round(2 * n_times * info["lowpass"] / info["sfreq"]), 1, n_times))
    coefficients = np.zeros((min(len(modes), MAX_NOISE_ROWS), n_times))
    coefficients[modes % MAX_NOISE_ROWS, modes] = rng.choice([-1, 1], len(modes))
    return np.sqrt(n_times / len(modes)) * idct(coefficients, norm="ortho")


def make_residual_filters(probes: np.ndarray, fields: np.ndarray) -> np.ndarray:
    """Return filters along the lead fields ``probes`` that pass none of the sources' ``fields``.

    All rows are in the whitened space of the fit. The result has a total squared norm of one, so
    that it passes as much noise as a source's filter of unit norm.
    """
    probes, fields = (
        rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-300) for rows in (probes, fields)
    )
    residuals = probes - probes @ np.linalg.pinv(fields, 1e-6) @ fields
    _, stds, vectors = np.linalg.svd(residuals, full_matrices=False)
    stds = stds[stds > 1e-4][:N_RESIDUAL_ROWS]
    return (stds / np.linalg.norm(stds))[:, None] * vectors[: len(stds)]


def measure_residual_factors(averages: Sequence[Average], filters: np.ndarray) -> np.ndarray:
    """Return what the residual ``filters`` pass of each average, (n_averages, n_rows, n_times).

    That is noise, head-model error and the activity of sources that were not found. Where trials
    measure the noise, only the components above the noise of their plus-minus average are kept.
    """
    factors = np.array([filters @ item.mean for item in averages])
    outputs, noise = {}, []
    for index, item in enumerate(averages):
        if item.trials is not None and item.has_trial_noise:
            signs = compute_residuals((-1.0) ** np.arange(item.count))
            outputs[index] = np.sqrt(item.count) * factors[index]
            noise.append(filters @ np.tensordot(signs, item.trials, 1) / np.sqrt(item.count))
    if outputs and len(filters):
        vectors, values, _ = np.linalg.svd(np.hstack([*outputs.values()]), full_matrices=False)
        ratios = np.linalg.norm(np.hstack(noise), 2) / np.maximum(values, 1e-100)
        weights = np.sqrt(1 - np.minimum(ratios, 1) ** 2)
        factors[[*outputs]] = vectors * weights @ vectors.T @ factors[[*outputs]]
    return factors
