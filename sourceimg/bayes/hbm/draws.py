"""Sparse storage for draws of the variances."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

# One draw: the locations whose variance is not negligible, and those variances.
SparseVariances = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True, eq=False)
class Draws:
    """Concatenated sparse draws: draw ``k`` has ``counts[k]`` entries in the other two arrays."""

    counts: np.ndarray
    locations: np.ndarray
    variances: np.ndarray

    @classmethod
    def from_list(cls, draws: Sequence[SparseVariances]) -> Draws:
        """Build from a sequence of ``(locations, variances)`` pairs."""
        locations, variances = zip((np.zeros(0, int), np.zeros(0)), *draws, strict=True)
        counts = np.array([len(indices) for indices in locations[1:]], int)
        return cls(counts, np.concatenate(locations), np.concatenate(variances))

    @classmethod
    def concatenate(cls, parts: Sequence[Draws]) -> Draws:
        """Concatenate several runs."""
        return cls(
            np.concatenate([part.counts for part in parts]),
            np.concatenate([part.locations for part in parts]),
            np.concatenate([part.variances for part in parts]),
        )

    def __len__(self) -> int:
        return len(self.counts)

    def __iter__(self) -> Iterator[SparseVariances]:
        ends = np.cumsum(self.counts)
        for start, end in zip(ends - self.counts, ends, strict=True):
            yield self.locations[start:end], self.variances[start:end]

    @property
    def draw_indices(self) -> np.ndarray:
        """The index of the draw that each entry belongs to."""
        return np.repeat(np.arange(len(self)), self.counts)

    def compress_locations(self, required_location: int) -> tuple[np.ndarray, Draws]:
        """Return the visited locations plus ``required_location``, and draws that index them."""
        visited = np.union1d(self.locations, required_location)
        return visited, Draws(self.counts, np.searchsorted(visited, self.locations), self.variances)

    def select_draws(self, indices: np.ndarray) -> Draws:
        """Return the draws at ``indices``, which must be strictly increasing."""
        selected = self.select_entries(np.isin(self.draw_indices, indices))
        return Draws(selected.counts[indices], selected.locations, selected.variances)

    def select_entries(self, mask: np.ndarray) -> Draws:
        """Return all draws, restricted to the entries where ``mask`` is true."""
        counts = np.bincount(self.draw_indices[mask], minlength=len(self))
        return Draws(counts, self.locations[mask], self.variances[mask])

    def iter_batches(self, batch_size: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield draw and entry indices of equal-size draws, about ``batch_size`` entries each."""
        starts = np.cumsum(self.counts) - self.counts
        for size in np.unique(self.counts[self.counts > 0]):
            members = np.flatnonzero(self.counts == size)
            step = max(1, batch_size // size)
            for first in range(0, len(members), step):
                indices = members[first : first + step]
                yield indices, starts[indices, None] + np.arange(size)
