"""Nearest-neighbour queries on the source locations, and distributions of positions over them."""

from functools import cached_property

import numpy as np
from scipy.spatial import KDTree

from .._utils.parallel import fill_in_chunks

N_NEIGHBOURS = 48


class LocationIndex:
    """A k-d tree of positions, shape (n_locations, 3), in metres."""

    def __init__(self, positions: np.ndarray) -> None:
        self.positions = positions
        self._tree = KDTree(positions)

    @cached_property
    def neighbours(self) -> np.ndarray:
        """Each location's nearest neighbours, starting with itself."""
        ranks = np.arange(min(N_NEIGHBOURS, len(self.positions))) + 1
        neighbours = np.empty((len(self.positions), len(ranks)), np.int32)
        return fill_in_chunks(
            neighbours, lambda chunk: self._tree.query(self.positions[chunk], ranks)[1]
        )

    def compute_spacing(self, locations: np.ndarray | slice = slice(None)) -> float:
        """Return the median nearest-neighbour distance of these locations."""
        points = self.positions[locations]
        distances = fill_in_chunks(
            np.empty((len(points), 1)), lambda chunk: self._tree.query(points[chunk], [2])[0]
        )
        return float(np.median(np.nan_to_num(distances, posinf=0)))

    def find_nearest(self, points: np.ndarray) -> np.ndarray:
        """Return the index of the location nearest to each point."""
        return self._tree.query(points)[1]

    def compute_cell_area(self) -> float:
        """Return the median surface area per location, from the distance to the sixth neighbour."""
        distances = self._tree.query(self.positions, [7])[0]
        return float(np.pi * np.median(np.nan_to_num(distances, posinf=0)) ** 2 / 6)

    def compute_cell_probabilities(
        self, points: np.ndarray, weights: np.ndarray, std: float
    ) -> np.ndarray:
        """Return the probability that each location is the nearest to a displaced point.

        The point is drawn from ``points`` with these ``weights``. Its displacement is normal, with
        the standard deviation ``std`` along each axis.
        """
        nearest, labels = np.unique(self.find_nearest(points), return_inverse=True)
        mass = np.bincount(labels, weights)
        means = np.column_stack([np.bincount(labels, weights * axis) / mass for axis in points.T])
        # Integrating over a cell adds the variance of a uniform distribution.
        width = np.hypot(std, self.compute_spacing(nearest) / np.sqrt(12))
        pairs = KDTree(means).sparse_distance_matrix(self._tree, 4 * width, output_type="ndarray")
        density = np.exp(-0.5 * (pairs["v"] / width) ** 2)
        density *= mass[pairs["i"]] / np.bincount(pairs["i"], density)[pairs["i"]]
        return np.bincount(pairs["j"], density, len(self.positions)) / density.sum()
