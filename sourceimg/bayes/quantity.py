"""The posterior of a scalar."""

from dataclasses import dataclass

import numpy as np


def check_level(level: float) -> None:
    """Raise `ValueError` unless ``level`` is a probability."""
    if not 0 < level < 1:
        raise ValueError(f"level must be between 0 and 1, such as 0.9, got {level}.")


def compute_interval(draws: np.ndarray, level: float) -> np.ndarray:
    """Return the equal-tailed credible interval along the first axis."""
    check_level(level)
    return np.quantile(draws, [(1 - level) / 2, (1 + level) / 2], axis=0)


@dataclass(frozen=True, eq=False)
class Quantity:
    """The posterior of a scalar, in SI units.

    Attributes
    ----------
    draws : array, shape (n_draws,)
    """

    draws: np.ndarray

    @property
    def median(self) -> float:
        """The posterior median."""
        return float(np.median(self.draws))

    @property
    def probability_positive(self) -> float:
        """The probability of a value above zero. A value of exactly zero counts as one half."""
        return float(1 + np.sign(self.draws).mean()) / 2

    def interval(self, level: float = 0.95) -> tuple[float, float]:
        """Return the equal-tailed credible interval of probability ``level``."""
        lower, upper = compute_interval(self.draws, level).tolist()
        return lower, upper

    def make_columns(
        self, name: str, unit: str = "", scale: float = 1.0, level: float = 0.95
    ) -> dict[str, float]:
        """Return the median and the interval, times ``scale``, as cells of a table row."""
        keys = ("_".join(filter(None, [name, bound, unit])) for bound in ("", "low", "high"))
        values = self.median, *self.interval(level)
        return {key: scale * value for key, value in zip(keys, values, strict=True)}

    def __repr__(self) -> str:
        lower, upper = self.interval()
        return f"<Quantity | {self.median:.3g}, 95% interval {lower:.3g} to {upper:.3g}>"
