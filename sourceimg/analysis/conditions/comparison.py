"""One source's contrast between conditions."""

from dataclasses import dataclass

import numpy as np

from ...bayes.quantity import Quantity, compute_interval
from ...inverse.source import Source


@dataclass(frozen=True, eq=False)
class Comparison:
    """A source's contrast, such as condition ``a`` minus ``b``.

    Attributes
    ----------
    source : Source
    waveform : array, shape (n_times,)
        The contrast of the moments, in A·m, at ``source.times``.
    waveform_draws : array, shape (n_draws, n_times)
    amplitude : Quantity
        The contrast of the amplitudes, in A·m.
    latency : Quantity
        The contrast of the peak latencies, in seconds.
    """

    source: Source
    waveform: np.ndarray
    waveform_draws: np.ndarray
    amplitude: Quantity
    latency: Quantity

    @property
    def probability_greater(self) -> float:
        """The probability that the amplitude is greater in ``a`` than in ``b``."""
        return self.amplitude.probability_positive

    @property
    def probability_earlier(self) -> float:
        """The probability that the peak is earlier in ``a`` than in ``b``."""
        return 1 - self.latency.probability_positive

    def band(self, level: float = 0.95) -> tuple[np.ndarray, np.ndarray]:
        """Return the lower and upper credible bound of `waveform` at each sample, in A·m."""
        lower, upper = compute_interval(self.waveform_draws, level)
        return lower, upper

    def __repr__(self) -> str:
        lower, upper = 1e9 * np.array(self.amplitude.interval())
        return (
            f"<Comparison | amplitude {1e9 * self.amplitude.median:+.3g} nAm ({lower:+.3g} to "
            f"{upper:+.3g}), P(greater) {self.probability_greater:.3f}, P(earlier) "
            f"{self.probability_earlier:.3f}>"
        )
