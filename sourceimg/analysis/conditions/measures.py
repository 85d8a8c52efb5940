"""The amplitude and the latency of a source in each condition."""

from dataclasses import dataclass

import numpy as np

from ...inverse.waveforms.waveform import Waveform

# A condition whose peak is this many standard errors below zero has the opposite polarity.
OPPOSITE_POLARITY_Z = 3.0
N_DRAWS = 2000


@dataclass(frozen=True, eq=False)
class AmplitudeMeasure:
    """The definition of one source's amplitude, which all conditions share.

    Attributes
    ----------
    sample_weights : array, shape (n_times,)
        The amplitude is the inner product of the fitted interval with them.
    polarity : float
        The sign of the peak.
    """

    sample_weights: np.ndarray
    polarity: float

    @classmethod
    def from_waveform(cls, waveform: Waveform, set_weights: np.ndarray) -> AmplitudeMeasure:
        """Define it for the conditions that the rows of ``set_weights`` select."""
        conditions = [waveform._reweight_averages(row) for row in set_weights]
        values = np.array([[item.moment, item.noise_variance] for item in conditions])
        return cls.from_moments(*values[..., waveform.interval].swapaxes(0, 1))

    @classmethod
    def from_moments(cls, waveforms: np.ndarray, variances: np.ndarray) -> AmplitudeMeasure:
        """Define it from the conditions' means and variances, shape (n_conditions, n_times).

        The noise of the precision-weighted mean is independent of the conditions' differences, so
        a definition that depends only on that mean favours no trial count.
        """
        variances = np.maximum(variances.mean(axis=1), 1e-12 * np.mean(waveforms**2) + 1e-300)
        scores = waveforms / np.sqrt(variances)[:, None]
        reference = scores[np.linalg.norm(scores, axis=1).argmax()]
        slopes = scores @ reference / max(reference @ reference, 1e-300)
        is_opposite = slopes * np.abs(reference).max() < -OPPOSITE_POLARITY_Z
        pooled = np.where(is_opposite, -1, 1) / variances @ waveforms
        pooled /= np.sqrt(np.sum(1 / variances))
        polarity = 1.0 if pooled.max() >= -pooled.min() else -1.0
        return cls(np.tanh(pooled) / len(pooled), polarity)

    def compute_amplitudes(self, waveforms: np.ndarray) -> np.ndarray:
        """Return the mean over the last axis, rectified by the sign of the pooled waveform."""
        return waveforms @ self.sample_weights


def draw_measures(waveform: Waveform, set_weights: np.ndarray) -> np.ndarray:
    """Return draws of the amplitude and the peak latency, shape (2, n_conditions, N_DRAWS)."""
    measure, values = AmplitudeMeasure.from_waveform(waveform, set_weights), []
    for condition in map(waveform._reweight_averages, set_weights):
        draws = condition.draw_moments(N_DRAWS)[:, waveform.interval]
        values.append([measure.compute_amplitudes(draws), condition._draw_peaks(N_DRAWS)[1]])
    return np.swapaxes(values, 0, 1)
