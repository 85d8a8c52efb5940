"""Temporal whitening: filtered noise has fewer independent values than samples."""

from dataclasses import dataclass

import mne
import numpy as np
from scipy.fft import dct
from scipy.linalg import toeplitz

# Modes below this fraction of the largest variance are in the filter's stopband.
PASSBAND_THRESHOLD = 0.05
# Measured modes below this fraction of the largest indicate a filter that info does not record.
MIN_RELATIVE_VARIANCE = 2e-3
# Power-law exponent of brain noise below the lowest frequency that a baseline resolves.
DRIFT_EXPONENT = 1.25


@dataclass(frozen=True, eq=False)
class TemporalModes:
    """Orthonormal time courses, shape (n_times, n_modes), and the noise variance of each."""

    temporal_basis: np.ndarray
    variances: np.ndarray

    @property
    def whitener(self) -> np.ndarray:
        """The matrix that whitens the noise in time, shape (n_times, n_modes)."""
        return self.temporal_basis / np.sqrt(self.variances)

    @property
    def sample_variances(self) -> np.ndarray:
        """The noise variance at each sample."""
        return self.temporal_basis**2 @ self.variances


def compute_filter_correlation(info: mne.Info, n_times: int) -> np.ndarray:
    """Return the temporal correlation of white noise low-pass filtered at ``info["lowpass"]``."""
    # The transition band of MNE's filters is a quarter of the cut-off frequency.
    bandwidth = min(2 * 1.1 * info["lowpass"] / info["sfreq"], 1.0)
    return toeplitz(np.sinc(bandwidth * np.arange(n_times)))


def compute_temporal_modes(
    correlation: np.ndarray, measured: np.ndarray | None = None
) -> TemporalModes:
    """Return the modes of a measured covariance, or else of the filter's correlation.

    Modes beyond the number that the filter passes are kept only if noise is measured in them.
    """
    variances, basis = np.linalg.eigh(correlation)
    n_modes = np.count_nonzero(variances > PASSBAND_THRESHOLD * variances[-1])
    if measured is not None:
        variances, basis = np.linalg.eigh(measured)
        threshold = 2 * PASSBAND_THRESHOLD * np.median(variances[-n_modes:])
        n_modes = max(n_modes, np.sum(variances > threshold))
        n_modes = min(n_modes, np.count_nonzero(variances > MIN_RELATIVE_VARIANCE * variances[-1]))
    return TemporalModes(basis[:, ::-1][:, :n_modes], variances[::-1][:n_modes])


def compute_segment_covariance(segments: np.ndarray, empirical_weight: float) -> np.ndarray:
    """Return the temporal covariance of `segments`, shape (n_segments, n_times).

    Few segments underestimate the weakest modes, so the empirical covariance, with
    `empirical_weight`, is shrunk towards its stationary (Toeplitz) part.
    """
    measured = segments.T @ segments / len(segments)
    stationary = toeplitz([np.trace(measured, lag) for lag in range(len(measured))])
    return empirical_weight * measured + (1 - empirical_weight) * stationary / len(measured)


class BaselineSpectrum:
    """The cosine transform of a baseline, from which the noise at other times is predicted.

    Subtracting the baseline's mean makes slow noise small in the baseline and large far from it.

    Parameters
    ----------
    data : array, shape (n_rows, n_times)
    samples : array of int
        The sample indices of the baseline.
    """

    def __init__(self, data: np.ndarray, samples: np.ndarray) -> None:
        self._samples = samples
        self._coefficients = dct(data[:, samples], norm="ortho")
        self.variances = np.mean(self._coefficients**2, axis=1)

    def _compute_power(self, weights: np.ndarray) -> np.ndarray:
        return weights @ self._coefficients**2

    def _get_passband_mask(self, power: np.ndarray) -> np.ndarray:
        return power > PASSBAND_THRESHOLD * np.median(power[: max(len(power) // 16, 8)])

    def whiten_coefficients(self, weights: np.ndarray) -> np.ndarray:
        """Return independent values, shape (n_values, n_rows), of weighted variance one."""
        power = self._compute_power(weights)
        passband = self._get_passband_mask(power)
        return (self._coefficients[:, passband] / np.sqrt(power[passband])).T

    def predict_covariance(self, weights: np.ndarray, samples: np.ndarray) -> np.ndarray:
        """Return the covariance in time, at these samples, of the rows' weighted noise."""
        power, size = self._compute_power(weights), len(self._samples)
        first, last = min(samples[0], self._samples[0]), max(samples[-1], self._samples[-1])
        n_steps = 16 * (last - first + 1)
        # Frequencies count half-cycles in the baseline, as the cosine transform does.
        frequencies = (np.arange(n_steps) + 0.5) * size / n_steps
        is_demeaned = power[0] < PASSBAND_THRESHOLD * power[1]
        if is_demeaned:
            spectrum = np.interp(frequencies, np.arange(1, size), power[1:])
            drift_power = max(power[1] - np.median(power[self._get_passband_mask(power)]), 0)
            spectrum += drift_power * np.maximum(frequencies**-DRIFT_EXPONENT - 1, 0)
        else:
            spectrum = np.interp(frequencies, np.arange(size), power)
        autocovariance = dct(spectrum) / (2 * n_steps)

        def get_cross_covariance(left: np.ndarray, right: np.ndarray) -> np.ndarray:
            return autocovariance[np.abs(left[:, None] - right)]

        covariance = get_cross_covariance(samples, samples)
        if is_demeaned:
            mean_covariance = get_cross_covariance(samples, self._samples).mean(axis=1)
            overlap = 1 - np.arange(size) / size
            mean_variance = (2 * overlap @ autocovariance[:size] - autocovariance[0]) / size
            covariance += mean_variance - mean_covariance - mean_covariance[:, None]
        return covariance
