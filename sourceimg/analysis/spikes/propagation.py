"""The order and the delays of the sources of a spike."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ...bayes.quantity import Quantity
from ...inverse.source import Source

# The interval around the peak, in seconds, in which the sources of a whole spike are fitted.
PROPAGATION_WINDOW = (-0.06, 0.06)


@dataclass(frozen=True, eq=False)
class Propagation:
    """The sources of a cluster's whole spike. Probabilities are given that all of them exist.

    Attributes
    ----------
    sources : tuple of Source
        Those of probability above 0.5, in the order of their median onsets.
    """

    sources: tuple[Source, ...]

    @classmethod
    def from_sources(cls, sources: tuple[Source, ...]) -> Propagation:
        """Select and order the sources of a posterior."""
        probable = (source for source in sources if source.probability > 0.5)
        return cls(tuple(sorted(probable, key=lambda source: source._get_waveform().onset.median)))

    @cached_property
    def _onset_draws(self) -> np.ndarray:
        return np.array([source._get_waveform().onset.draws for source in self.sources])

    @property
    def delays(self) -> tuple[Quantity, ...]:
        """Each source's onset minus that of the first, in seconds."""
        return tuple(Quantity(draws - self._onset_draws[0]) for draws in self._onset_draws)

    @property
    def order_probability(self) -> np.ndarray:
        """At ``[i, j]``, the probability that source ``i`` starts before source ``j``."""
        draws = self._onset_draws
        return np.array([[Quantity(b - a).probability_positive for b in draws] for a in draws])

    def make_columns(self, index: int) -> dict[str, Any]:
        """Return the cells of a source's row in `SpikeSources.propagation_table`."""
        is_first = self._onset_draws.argmin(axis=0) == index
        previous = float(self.order_probability[index - 1, index]) if index else None
        return self.delays[index].make_columns("delay", "ms", 1e3, 0.9) | {
            "probability_first": float(is_first.mean()),
            "probability_after_previous": previous,
        }
