"""Online summaries of draws, which avoid storing the chains."""

from threading import Lock

import numpy as np

# The limits for credible intervals: stored values (512 MB), and draws used.
MAX_INTERVAL_VALUES, MAX_INTERVAL_DRAWS = 2**26, 20_000


class RunningMoments:
    """The count, mean and summed squared deviations of arrays (Chan et al. 1983)."""

    def __init__(self) -> None:
        self.count, self.mean, self.squares = 0, np.zeros(()), np.zeros(())

    def merge_group(self, count: int, mean: np.ndarray, squares: np.ndarray | float) -> None:
        """Merge the moments of another group of values."""
        shift, fraction = mean - self.mean, count / (self.count + count)
        self.squares = self.squares + squares + shift**2 * (self.count * fraction)
        self.mean, self.count = self.mean + shift * fraction, self.count + count

    def add_values(self, values: np.ndarray) -> None:
        """Update the moments with ``values``, stacked along the first axis."""
        if len(values) == 1:
            return self.merge_group(1, values[0], 0.0)
        mean = values.mean(axis=0)
        deviations = values - mean
        squares = np.einsum("i...,i...->...", deviations, deviations)
        return self.merge_group(len(values), mean, squares)


class TailOrderStatistics:
    """The lowest and highest draws of each unknown, as needed for a central credible interval.

    All chains share one instance. To stay within the memory limit, callers pass only every
    ``stride``-th draw.
    """

    def __init__(self, level: float, size: int, n_chains: int, n_draws: int) -> None:
        if not 0 < level < 1:
            raise ValueError(f"interval must be a probability between 0 and 1, got {level}.")
        self._tail = (1 - level) / 2
        max_draws = min(MAX_INTERVAL_DRAWS, MAX_INTERVAL_VALUES / (3 * size * self._tail))
        self.stride = int(np.ceil(n_chains * n_draws / max_draws))
        count = n_chains * len(range(0, n_draws, self.stride))
        # The k-th of n ordered draws has, on average, k / (n + 1) of the mass below it.
        self._rank = self._tail * (count + 1) - 1
        if self._rank < -1e-9:
            raise ValueError(
                f"interval={level} requires {1 / self._tail - 1:.0f} draws, got {count}; "
                "increase draws or reduce interval."
            )
        self._tail_size = int(self._rank) + 2
        self._values, self._filled, self._lock = np.empty((size, 3 * self._tail_size)), 0, Lock()

    def add_draws(self, draws: np.ndarray) -> None:
        """Update the order statistics with flattened ``draws``."""
        tail_size, values = self._tail_size, self._values
        with self._lock:
            while len(draws):
                if self._filled == 3 * tail_size:
                    values.sort(axis=1)
                    values[:, tail_size : 2 * tail_size] = values[:, 2 * tail_size :]
                    self._filled = 2 * tail_size
                chunk, draws = np.split(draws, [3 * tail_size - self._filled])
                values[:, self._filled : self._filled + len(chunk)] = chunk.T
                self._filled += len(chunk)

    def compute_interval(self) -> np.ndarray:
        """Return the lower and upper limits, shape (2, size)."""
        values = self._values[:, : self._filled]
        values.sort(axis=1)
        rank, fraction = int(self._rank), self._rank - int(self._rank)
        outer, inner = values[:, [rank, -1 - rank]], values[:, [rank + 1, -2 - rank]]
        return (outer + fraction * (inner - outer)).T
