"""One source's moment over an epoch, with draws that are correlated in time as the noise is."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.fft import dct

from ..._utils.docs import fill_doc
from ...bayes.quantity import Quantity, compute_interval
from .peaks import measure_peaks, smooth_draws

N_DRAWS, N_PEAK_DRAWS = 300, 1000
# The degrees of freedom given to noise that is not measured on trials.
MODELED_NOISE_DOF = 20


@dataclass(frozen=True, eq=False)
class WaveformModel:
    """The output of a source's filter for each of some independent averages, and its errors.

    Attributes
    ----------
    estimates : array, shape (n_averages, n_sources, n_times)
        The moments in A·m: first that of this source, then those of the others.
    noise_factors : tuple of array, shape (n_rows, n_times)
        For each average, ``R`` such that ``RᵀR`` is the covariance of its independent noise.
    noise_dofs : array, shape (n_averages,)
        The degrees of freedom of each of those covariances.
    residual_factors : array, shape (n_averages, n_rows, n_times)
        The same for activity that the sources do not explain, which the averages may share.
    scales : array, shape (n_filters,)
        The gain of each draw of the filter.
    leakage : array, shape (n_filters, n_sources)
        The further weight of each row of ``estimates`` in that draw.
    log_gain_std : float
        The uncertainty of the moment's scale that the head model causes.
    seed : int
    """

    estimates: np.ndarray
    noise_factors: tuple[np.ndarray, ...]
    noise_dofs: np.ndarray
    residual_factors: np.ndarray
    scales: np.ndarray
    leakage: np.ndarray
    log_gain_std: float
    seed: int

    def list_factors(self, weights: np.ndarray) -> list[np.ndarray]:
        """Return the independent noise factors of a weighted sum of the averages."""
        factors = [np.float64(w) * f for w, f in zip(weights, self.noise_factors, strict=True)]
        return [*factors, np.tensordot(weights, self.residual_factors, 1)]

    def draw_factors(self, weights: np.ndarray, n_draws: int) -> tuple[np.ndarray, np.ndarray]:
        """Draw a weighted sum of the averages at unit gain, and the gains that multiply it.

        The random numbers are the same for all weights.
        """
        if n_draws < 2 or n_draws % 2:
            raise ValueError(f"n_draws must be a positive even number, got {n_draws}.")
        rng, n_pairs = np.random.default_rng(self.seed), n_draws // 2
        noise = np.zeros((n_pairs, self.estimates.shape[2]))
        dofs = *self.noise_dofs, MODELED_NOISE_DOF
        for factor, dof in zip(self.list_factors(weights), dofs, strict=True):
            multipliers = rng.standard_normal((n_pairs, len(factor)))
            noise += multipliers * np.sqrt(dof / rng.chisquare(dof, (n_pairs, 1))) @ factor
        filters = rng.integers(len(self.scales), size=(n_pairs, 1))
        estimates = np.tensordot(weights, self.estimates, 1)
        # Antithetic pairs center the draws on the estimate.
        signs = np.array([[1], [-1]])
        draws = estimates[0] + signs * noise[:, None] + self.leakage[filters] @ estimates
        gains = np.exp(signs.T * rng.normal(0, self.log_gain_std, (n_pairs, 1)))
        return draws.reshape(2 * n_pairs, -1), np.ravel(self.scales[filters] * gains)


@dataclass(frozen=True, eq=False)
class Waveform:
    """A source's moment along its orientation over a whole epoch, given that the source exists.

    Attributes
    ----------
    times : array, shape (n_times,)
    start, stop : int
        The slice of ``times`` that was fitted, in which the peak is searched.
    """

    times: np.ndarray
    start: int
    stop: int
    _model: WaveformModel
    _weights: np.ndarray

    @property
    def interval(self) -> slice:
        """The fitted samples."""
        return slice(self.start, self.stop)

    @property
    def moment(self) -> np.ndarray:
        """The estimate in A·m, shape (n_times,). It is linear in the data, and not smoothed."""
        return self._weights @ self._model.estimates[:, 0]

    @property
    def noise_variance(self) -> np.ndarray:
        """The variance of the noise in `moment`, shape (n_times,)."""
        return np.sum(np.vstack(self._model.list_factors(self._weights)) ** 2, axis=0)

    def draw_moments(self, n_draws: int = N_DRAWS) -> np.ndarray:
        """Return posterior draws of the moment, which are correlated in time as its errors are.

        Parameters
        ----------
        n_draws : int
            An even number. The same number always gives the same draws.

        Returns
        -------
        draws : array, shape (n_draws, n_times)
            In A·m.
        """
        draws, gains = self._model.draw_factors(self._weights, n_draws)
        return gains[:, None] * draws

    @fill_doc
    def band(self, level: float = 0.9) -> tuple[np.ndarray, np.ndarray]:
        """Return the credible interval of the moment at each sample.

        Parameters
        ----------
        %(level)s

        Returns
        -------
        lower, upper : array, shape (n_times,)
            In A·m.
        """
        lower, upper = compute_interval(self.draw_moments(), level)
        return lower, upper

    def _draw_peaks(self, n_draws: int) -> np.ndarray:
        """Return joint draws of the onset, the peak latency and the peak amplitude."""
        spectra = dct(np.vstack(self._model.list_factors(self._weights)), norm="ortho") ** 2
        rng = np.random.default_rng([self._model.seed, 1])
        draws, gains = self._model.draw_factors(self._weights, n_draws)
        draws = smooth_draws(self.moment, draws, spectra.sum(axis=0), rng)
        return measure_peaks(self.times, gains[:, None] * draws, self.interval)

    @cached_property
    def _peak_draws(self) -> np.ndarray:
        return self._draw_peaks(N_PEAK_DRAWS)

    @property
    def onset(self) -> Quantity:
        """The last time before the peak at which the moment is half the peak's, in seconds."""
        return Quantity(self._peak_draws[0])

    @property
    def peak_latency(self) -> Quantity:
        """The time of the largest moment in the fitted interval, in seconds."""
        return Quantity(self._peak_draws[1])

    @property
    def peak_amplitude(self) -> Quantity:
        """The largest moment in the fitted interval, in A·m."""
        return Quantity(self._peak_draws[2])

    def _reweight_averages(self, weights: np.ndarray) -> Waveform:
        return replace(self, _weights=weights)

    def _negate_moment(self) -> Waveform:
        return replace(self, _model=replace(self._model, estimates=-self._model.estimates))

    def __repr__(self) -> str:
        start, end = 1e3 * self.times[[0, -1]]
        return (
            f"<Waveform | {start:.0f} to {end:.0f} ms, peak {1e9 * self.peak_amplitude.median:.3g} "
            f"nAm at {1e3 * self.peak_latency.median:.0f} ms>"
        )
