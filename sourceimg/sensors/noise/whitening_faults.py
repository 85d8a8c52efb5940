"""Detection of faulty channels and of a wrong noise scale, for methods with fixed noise.

The whitened data are modelled as white noise plus a minimum-norm source prior, with both variances
fitted by maximum likelihood. A fault in one channel adds a single known pattern, that channel's
column of the whitener, so its leave-one-out residual under that model identifies it.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import mne
import numpy as np
from scipy.stats import chi2

from ..._utils.parallel import compute_scatter_matrix, multiply_blocks
from .whitening import Whitener, get_covariance_matrix
from .whitening_check import (
    MIN_EFFECTIVE_SAMPLES,
    TOLERANCE,
    count_effective_samples,
    has_few_samples,
)

# Subsampling limits, which bound the cost on large source spaces and long averages.
_MAX_LOCATIONS, _MAX_SAMPLES = 1000, 400
# Candidate ratios of the mean signal variance to the noise variance.
_SIGNAL_RATIOS = np.append(0, np.logspace(-2, 8, 41))
# The residual variance of an outlier relative to the median channel's. It is doubled for a single
# independent sample, where good channels of real averages reach 18.
_OUTLIER_RATIO = 20.0
# The same for an electrode without signal, which is either dead or the reference.
_FLAT_ELECTRODE_RATIO = 3.0
# The variance of a flat channel relative to its nominal one, and the false-positive probability.
_FLAT_RATIO, _FLAT_PROBABILITY = 0.01, 3e-5
# At this whitened signal-to-noise power ratio, head-model error can exceed the noise. It stays
# below this fraction of the strongest channel's amplitude.
_STRONG_SIGNAL_RATIO, _MODEL_ERROR_FRACTION = 20.0, 0.3
# The correlation and amplitude ratio of the two strongest channels over a superficial source.
_MIN_FOCAL_CORRELATION, _MAX_FOCAL_RATIO = 0.9, 4.0
# A larger fraction of outliers indicates a wrong model, not faulty channels.
_MAX_OUTLIER_FRACTION = 0.1
_MIN_ROWS = 12
# The fraction of the whitened power above which its white component is not head-model error.
_MIN_NOISE_FRACTION = 0.05
# No average of real trials has less noise, relative to one trial or to its signal.
_MIN_NOISE_LEVEL = 1e-5
_MIN_NOISE_RANK, _HIGH_RANK = 4, 40
# The variance ratio that indicates a wrong nave. Outside a baseline, drift and distributed activity
# raise the level of real averages up to 36 times, and a diagonal covariance lowers it 7 times.
SCALE_TOLERANCE, _MIN_RESPONSE_LEVEL, _MAX_RESPONSE_LEVEL = 4.0, 1 / 16, 50.0


@dataclass(frozen=True, eq=False)
class _VarianceFit:
    """Whitened ``data`` and their fitted covariance, which is diagonal in ``basis``."""

    basis: np.ndarray
    eigenvalues: np.ndarray
    signal_ratio: float
    noise_level: float
    power: float
    data: np.ndarray

    @property
    def root(self) -> np.ndarray:
        """A square root of the precision, shape (n_rows, n_directions)."""
        return self.basis / np.sqrt(self.noise_level * (1 + self.signal_ratio * self.eigenvalues))

    def standardize(self, patterns: np.ndarray) -> np.ndarray:
        return self.root.T @ patterns


@dataclass(frozen=True, eq=False)
class FaultDetector:
    """Tests of the channels and the noise level of an average.

    Attributes
    ----------
    evoked : mne.Evoked
    whitener : Whitener
    gain : array, shape (n_locations, n_orientations, n_rows)
        Whitened.
    noise_cov : mne.Covariance
    """

    evoked: mne.Evoked
    whitener: Whitener
    gain: np.ndarray
    noise_cov: mne.Covariance

    @cached_property
    def nominal_variances(self) -> np.ndarray:
        """The diagonal of ``noise_cov``."""
        return np.diag(get_covariance_matrix(self.noise_cov, self.evoked.ch_names))

    @cached_property
    def _signal_covariance(self) -> np.ndarray:
        covariance = compute_scatter_matrix(self.gain[:: len(self.gain) // _MAX_LOCATIONS + 1])
        return covariance / (np.diag(covariance).mean() or 1.0)

    @cached_property
    def _signal_spectrum(self) -> tuple[np.ndarray, np.ndarray]:
        return np.linalg.eigh(self._signal_covariance)

    @cached_property
    def _relative_data(self) -> np.ndarray:
        """The data in units of each channel's nominal standard deviation."""
        data = self.evoked.data[:, _subsample(np.arange(len(self.evoked.times)))]
        std = np.sqrt(np.where(self.nominal_variances > 0, self.nominal_variances, np.inf))
        return data / std[:, None]

    @cached_property
    def has_noise(self) -> bool:
        """Whether the data are measured, and not a noise-free simulation."""
        data = self._relative_data
        singular_values = np.linalg.svd(data, compute_uv=False)
        rank = np.sum(singular_values > 1e-6 * singular_values[0])
        n_rows, n_times = len(self.whitener.matrix), data.shape[1]
        if n_rows < _MIN_ROWS or rank < min(n_times, _MIN_NOISE_RANK):
            return False
        level, power = self._measure_noise(np.arange(len(self.evoked.times)))
        # Head-model error also has a white component, but a small one of low temporal rank.
        has_high_rank = rank > min(max(n_times, _MIN_ROWS), n_rows, _HIGH_RANK) / 2
        min_fraction = _MIN_NOISE_LEVEL if has_high_rank else _MIN_NOISE_FRACTION
        return level > max(min_fraction * power, _MIN_NOISE_LEVEL)

    def _fit_variances(
        self, samples: np.ndarray, excluded: list[int], floor: float
    ) -> _VarianceFit:
        """Fit the data without the ``excluded`` channels; ``floor`` bounds the noise level."""
        whitener = self.whitener.matrix
        if excluded:
            complement = np.linalg.qr(whitener[:, excluded], "complete").Q[:, len(excluded) :]
            eigenvalues, basis = np.linalg.eigh(complement.T @ self._signal_covariance @ complement)
            basis = complement @ basis
        else:
            eigenvalues, basis = self._signal_spectrum
        data = whitener @ self.evoked.data[:, _subsample(samples)]
        power = np.mean((basis.T @ data) ** 2, axis=1)
        eigenvalues = np.maximum(eigenvalues, 0)
        shapes = 1 + np.outer(_SIGNAL_RATIOS, eigenvalues)
        scaled_power = np.mean(power / shapes, axis=1)
        levels = np.maximum(scaled_power, max(floor, 1e-30))
        best = np.argmin(scaled_power / levels + np.log(levels) + np.log(shapes).mean(axis=1))
        parameters = _SIGNAL_RATIOS[best], float(levels[best]), float(power.mean())
        return _VarianceFit(basis, eigenvalues, *parameters, data)

    def _measure_noise(self, samples: np.ndarray) -> tuple[float, float]:
        """Return the variance of the white component at ``samples``, and the total power."""
        fit = self._fit_variances(samples, [], 0.0)
        return fit.noise_level, fit.power

    def estimate_noise_level(self, baseline: np.ndarray) -> float:
        """Return the variance of the whitened noise if it is far from 1, and otherwise 1.

        An excess in ``baseline``, which holds sample indices, is left to the whitening check.
        """
        if not self.has_noise:
            return 1.0
        samples = np.arange(len(self.evoked.times))
        response = np.setdiff1d(samples, baseline)
        level, power = self._measure_noise(response if len(response) else samples)
        if count_effective_samples(len(baseline), self.evoked.info) >= MIN_EFFECTIVE_SAMPLES:
            # A covariance that was fitted to the baseline understates only the baseline's level.
            level = max(self._measure_noise(baseline)[1], level / TOLERANCE)
            return level if level < 1 / SCALE_TOLERANCE else 1.0
        # Regularisation overstates the white component of a covariance from few samples.
        is_regularized = has_few_samples(self.noise_cov, self.whitener, self.evoked.info)
        is_low = level < 1 / SCALE_TOLERANCE and (
            power < 1 or (level < _MIN_RESPONSE_LEVEL and not is_regularized)
        )
        is_high = level > max(_MAX_RESPONSE_LEVEL, _MIN_NOISE_FRACTION * power)
        return level if is_low or is_high else 1.0

    def _compute_residuals(self, fit: _VarianceFit) -> tuple[np.ndarray, np.ndarray]:
        """Return each channel's standardized leave-one-out residual variance, and its RMS."""
        patterns = fit.standardize(self.whitener.matrix)
        precisions = np.sum(patterns**2, axis=0)
        precisions[precisions == 0] = np.inf
        variances = np.mean((patterns.T @ fit.standardize(fit.data)) ** 2, axis=1) / precisions
        return variances, np.sqrt(variances / precisions)

    def _is_explained_by_dipole(self, fit: _VarianceFit, channel: int) -> bool:
        """Return whether one dipole fits the data as well as a fault in ``channel``."""
        pattern = fit.standardize(self.whitener.matrix[:, [channel]])[:, 0]
        data = fit.standardize(fit.data)
        time_course = pattern @ data / np.linalg.norm(pattern)
        topography = data @ time_course / np.linalg.norm(time_course)
        gain = multiply_blocks(self.gain, fit.root)
        projections = gain @ topography
        moments = np.linalg.pinv(gain @ gain.mT, 1e-10, True) @ projections[..., None]
        return bool(np.vecdot(moments[..., 0], projections).max() >= time_course @ time_course)

    def find_faulty_channels(self, baseline: np.ndarray, window: np.ndarray) -> dict[str, str]:
        """Return ``"flat"`` or ``"noisy or dead"`` by channel name; the arguments index samples."""
        if len(self.whitener.matrix) < _MIN_ROWS or not self.gain.any():
            return {}
        outliers = self._find_outliers(baseline, self._find_outliers(window, []))
        if not len(baseline) and len(window) < len(self.evoked.times):
            outliers = self._find_outliers(np.arange(len(self.evoked.times)), outliers)
        faults = dict.fromkeys(outliers, "noisy or dead")
        faults |= dict.fromkeys(self._find_flat_channels(outliers), "flat")
        return {self.evoked.ch_names[index]: fault for index, fault in faults.items()}

    def _find_outliers(self, samples: np.ndarray, known: list[int]) -> list[int]:
        """Add to ``known`` the channels that neither the others nor a dipole explain."""
        n_rows, floor = len(self.whitener.matrix), 0.0 if self.has_noise else 1.0
        outliers = known
        if not len(samples):
            return outliers
        types = np.array(self.evoked.get_channel_types())
        projected = self.whitener.projector @ self.evoked.data[:, _subsample(samples)]
        amplitudes = np.sqrt(np.mean(projected**2, axis=1))
        n_effective = max(count_effective_samples(len(samples), self.evoked.info), 1)
        min_ratio = _OUTLIER_RATIO * (1 + 1 / n_effective)
        fit = self._fit_variances(samples, outliers, floor)
        while len(outliers) <= _MAX_OUTLIER_FRACTION * n_rows:
            variances = self._compute_residuals(fit)[0]
            variances[outliers] = 0
            channel = int(variances.argmax())
            # The fault inflates the fitted variances, so it is judged against a fit without it.
            refit = self._fit_variances(samples, [*outliers, channel], floor)
            is_peer = types == types[channel]
            is_peer[[*outliers, channel]] = False
            if not is_peer.any():
                return outliers
            fit = replace(fit, signal_ratio=refit.signal_ratio, noise_level=refit.noise_level)
            variances, residuals = self._compute_residuals(fit)
            typical = max(np.median(self._compute_residuals(refit)[0][is_peer]), 1.0)
            peer = projected[is_peer][amplitudes[is_peer].argmax()]
            is_strong = refit.power > _STRONG_SIGNAL_RATIO * refit.noise_level
            is_small = residuals[channel] < _MODEL_ERROR_FRACTION * amplitudes[is_peer].max()
            can_compare = (
                n_effective >= MIN_EFFECTIVE_SAMPLES
                or refit.power > _STRONG_SIGNAL_RATIO * min(refit.noise_level, 1)
            )
            is_model_error = (is_strong and is_small) or (
                can_compare and _is_focal_peak(projected[channel], peer)
            )
            is_typical = variances[channel] < min_ratio * typical
            if is_typical or is_model_error or self._is_explained_by_dipole(fit, channel):
                return outliers
            outliers, fit = [*outliers, channel], refit
        return known

    def _find_flat_channels(self, outliers: list[int]) -> list[int]:
        """Return the channels without signal, except an electrode that fits as the reference."""
        n_times, data = len(self.evoked.times), self._relative_data
        n_effective = count_effective_samples(n_times, self.evoked.info)
        if not self.has_noise:
            return []
        types, is_flat = np.array(self.evoked.get_channel_types()), ~self.evoked.data.any(axis=1)
        # The mean square detects a disconnected channel, and the variance a saturated one.
        for power, dof in ((np.mean(data**2, axis=1), n_effective), (data.var(1), n_effective - 1)):
            if dof >= 1:
                limit = min(_FLAT_RATIO, chi2.ppf(_FLAT_PROBABILITY, dof) / dof)
                for is_type in types == np.unique(types)[:, None]:
                    is_flat |= is_type & (power < limit * np.quantile(power[is_type], 0.25))
        is_eeg = types == "eeg"
        if self.evoked.info["custom_ref_applied"]:
            # Re-referencing makes the new reference zero, and gives a dead electrode a signal.
            is_flat &= ~is_eeg
        elif (is_flat & is_eeg).any():
            # The reference electrode has no variance in a covariance of the same recording.
            is_flat &= ~is_eeg | (self.nominal_variances > 0)
            excluded = [index for index in outliers if not is_flat[index]]
            fit = self._fit_variances(np.arange(n_times), excluded, 0.0)
            variances = self._compute_residuals(fit)[0]
            is_flat &= ~is_eeg | (variances > _FLAT_ELECTRODE_RATIO * np.median(variances[is_eeg]))
        return np.flatnonzero(is_flat).tolist()


def _is_focal_peak(values: np.ndarray, peer: np.ndarray) -> bool:
    """Return whether ``values`` are a small multiple of ``peer``, as over a focal source."""
    norm, peer_norm = np.linalg.norm(values), np.linalg.norm(peer)
    is_synchronous = abs(values @ peer) > _MIN_FOCAL_CORRELATION * norm * peer_norm
    return bool(is_synchronous and peer_norm < norm < _MAX_FOCAL_RATIO * peer_norm)


def _subsample(samples: np.ndarray) -> np.ndarray:
    return samples[:: len(samples) // (_MAX_SAMPLES + 1) + 1]
