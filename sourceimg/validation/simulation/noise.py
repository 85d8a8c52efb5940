"""Simulated sensor noise, background brain activity, and noise from a recording."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import mne
import numpy as np
from scipy.linalg import toeplitz

from ..._utils.docs import fill_doc
from ...bayes.checks import check_positive, to_real_array
from .sources import Seed, get_channel_indices

# The longest period in the noise spectrum, in seconds, even if the trial is shorter.
_MAX_PERIOD = 4.0
# Up to this length, drawing a trial's few temporal modes is faster than filtering.
_MAX_MODAL_SAMPLES = 512


class Noise(ABC):
    """A noise generator. Independent generators combine with ``+``."""

    @abstractmethod
    @fill_doc
    def draw(self, n_trials: int, n_times: int, sfreq: float, rng: Seed = None) -> np.ndarray:
        """Draw independent trials.

        Parameters
        ----------
        %(noise_trials)s
        %(rng)s

        Returns
        -------
        trials : array, shape (n_trials, n_channels, n_times)
            The noise.
        """

    def __add__(self, other: Noise) -> Noise:
        return _NoiseSum(self, other)


@dataclass(frozen=True, eq=False)
class _NoiseSum(Noise):
    first: Noise
    second: Noise

    def draw(self, n_trials: int, n_times: int, sfreq: float, rng: Seed = None) -> np.ndarray:
        arguments = n_trials, n_times, sfreq, np.random.default_rng(rng)
        first, second = self.first.draw(*arguments), self.second.draw(*arguments)
        if first.shape != second.shape:
            raise ValueError(
                f"Cannot add noise with {first.shape[1]} and {second.shape[1]} channels."
            )
        return first + second


@dataclass(frozen=True, eq=False)
class GaussianNoise(Noise):
    """Independent processes of unit variance, mixed into the channels.

    Attributes
    ----------
    mixing : array, shape (n_channels, n_processes) or (n_channels,)
        A vector is each channel's standard deviation.
    lowpass : float | None
        In Hz. The transition band is 25% of ``lowpass`` wide, as in MNE's filters.
    pink : bool
        Whether the power falls as 1/f above 1 Hz.
    """

    mixing: np.ndarray
    lowpass: float | None = None
    pink: bool = False

    def __post_init__(self) -> None:
        if to_real_array("mixing", self.mixing).ndim not in (1, 2):
            raise ValueError(f"mixing must be 1D or 2D, got shape {np.shape(self.mixing)}.")
        if self.lowpass is not None:
            check_positive(lowpass=self.lowpass)

    @classmethod
    @fill_doc
    def white(
        cls, std: Sequence[float] | np.ndarray, lowpass: float | None = None
    ) -> GaussianNoise:
        """Create spatially white noise.

        Parameters
        ----------
        std : array, shape (n_channels,)
            The standard deviation of each channel.
        %(lowpass)s

        Returns
        -------
        noise : GaussianNoise
            The noise model.
        """
        return cls(np.array(std, float), lowpass)

    @classmethod
    @fill_doc
    def of_covariance(
        cls, noise_cov: mne.Covariance, ch_names: Sequence[str], lowpass: float | None = None
    ) -> GaussianNoise:
        """Create noise with a spatial covariance.

        Parameters
        ----------
        noise_cov : mne.Covariance
            The covariance, of any rank.
        ch_names : sequence of str
            The channels, in output order.
        %(lowpass)s

        Returns
        -------
        noise : GaussianNoise
            The noise model.
        """
        rows = get_channel_indices(ch_names, noise_cov.ch_names, "The covariance")
        if noise_cov.data.ndim == 1:
            return cls(np.sqrt(noise_cov.data[rows]), lowpass)
        matrix = noise_cov.data[np.ix_(rows, rows)]
        # Standardize first: mixed volts and teslas make the eigendecomposition ill-conditioned.
        std = np.sqrt(np.where(np.diag(matrix) > 0, np.diag(matrix), 1))
        return cls(std[:, None] * _factor_covariance(matrix / np.outer(std, std), 1e-12), lowpass)

    @classmethod
    @fill_doc
    def background(cls, fields: np.ndarray, lowpass: float | None = None) -> GaussianNoise:
        """Create 1/f background activity.

        Parameters
        ----------
        fields : array, shape (n_channels, n_dipoles)
            The RMS topography of each independent dipole.
        %(lowpass)s

        Returns
        -------
        noise : GaussianNoise
            The noise model.
        """
        return cls(np.asarray(fields), lowpass, pink=True)

    @property
    def covariance(self) -> np.ndarray:
        """The covariance between the channels at one sample."""
        return np.diag(self.mixing**2) if self.mixing.ndim == 1 else self.mixing @ self.mixing.T

    def _compute_power_spectrum(self, frequencies: np.ndarray) -> np.ndarray:
        power = 1 / np.maximum(frequencies, 1) if self.pink else np.ones(len(frequencies))
        if self.lowpass is None:
            return power
        return power * np.clip(5 - 4 * frequencies / self.lowpass, 0, 1) ** 2

    def _draw_processes(
        self, shape: tuple[int, int], n_times: int, sfreq: float, rng: np.random.Generator
    ) -> np.ndarray:
        if self.lowpass is None and not self.pink:
            return rng.standard_normal((*shape, n_times))
        min_period = n_times if n_times > _MAX_MODAL_SAMPLES else 2 * n_times
        period = max(round(_MAX_PERIOD * sfreq), min_period)
        power = self._compute_power_spectrum(np.fft.rfftfreq(period, 1 / sfreq))
        power[0] = 0
        autocovariance = np.fft.irfft(power, period)
        if n_times <= _MAX_MODAL_SAMPLES:
            modes = _factor_covariance(toeplitz(autocovariance[:n_times] / autocovariance[0]), 1e-6)
            return rng.standard_normal((*shape, modes.shape[1])) @ modes.T
        amplitudes = np.sqrt(power / autocovariance[0])
        spectrum = np.fft.rfft(rng.standard_normal((*shape, period))) * amplitudes
        return np.fft.irfft(spectrum, period)[..., :n_times]

    def draw(self, n_trials: int, n_times: int, sfreq: float, rng: Seed = None) -> np.ndarray:
        shape = n_trials, self.mixing.shape[-1]
        values = self._draw_processes(shape, n_times, sfreq, np.random.default_rng(rng))
        return self.mixing[:, None] * values if self.mixing.ndim == 1 else self.mixing @ values


def _factor_covariance(covariance: np.ndarray, tolerance: float) -> np.ndarray:
    variances, modes = np.linalg.eigh(covariance)
    return modes[:, variances > tolerance] * np.sqrt(variances[variances > tolerance])


class RecordedNoise(Noise):
    """Segments of a recording, with random signs that cancel any evoked response.

    The segments of one draw do not overlap, and exclude those annotated as bad.

    Parameters
    ----------
    raw : mne.io.Raw
        Filtered and resampled to match the simulation.
    ch_names : sequence of str | None
        The channels, in output order; by default all.
    """

    def __init__(self, raw: mne.io.BaseRaw, ch_names: Sequence[str] | None = None) -> None:
        rows = get_channel_indices(ch_names or raw.ch_names, raw.ch_names, "The recording")
        data = raw.get_data(rows, reject_by_annotation="NaN", verbose="error")
        self._data, self._sfreq = data - np.nanmean(data, axis=1, keepdims=True), raw.info["sfreq"]

    def draw(self, n_trials: int, n_times: int, sfreq: float, rng: Seed = None) -> np.ndarray:
        if not np.isclose(sfreq, self._sfreq):
            raise ValueError(f"raw is sampled at {self._sfreq:g} Hz; resample it to {sfreq:g} Hz.")
        generator, length = np.random.default_rng(rng), self._data.shape[1]
        starts = np.arange(generator.integers(length % n_times + 1), length - n_times + 1, n_times)
        samples = starts[:, None] + np.arange(n_times)
        samples = samples[np.isfinite(self._data[0, samples]).all(axis=1)]
        if len(samples) < n_trials:
            raise ValueError(
                f"raw has {len(samples)} good segments of {n_times} samples, but n_trials is "
                f"{n_trials}; reduce n_trials or n_times."
            )
        trials = self._data[:, generator.choice(samples, n_trials, replace=False)].swapaxes(0, 1)
        return generator.choice([-1, 1], (n_trials, 1, 1)) * trials
