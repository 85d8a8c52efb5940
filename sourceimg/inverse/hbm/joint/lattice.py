"""A cubic lattice over the source space, on which the gain is interpolated by kriging."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy.sparse import csr_array
from scipy.spatial import KDTree

from ...._utils.parallel import fill_in_chunks
from ....bayes.hbm.joint.model import OUTSIDE, Sites
from ...solution_space import SolutionSpace
from ..noise.head_error import get_head_error_prior

VOXEL_SIZE = 0.008  # in metres; a dipole's field is linear in its position over half of this
SEPARATION = 0.02 / VOXEL_SIZE  # see `Sites`
N_STENCIL_POINTS, N_NEIGHBORS = 30, 33
# A location's prior weight is spread over this many standard deviations.
DENSITY_RADIUS = 3.0
# The kriging kernel's length in steps between its points, and its nugget, for a noisy FEM gain.
KERNEL_LENGTH, NUGGET = 4.0, 1e-4


def compute_effective_count(weights: np.ndarray) -> float:
    """Return the number of equal weights that are as concentrated as ``weights``."""
    return float(weights.sum() ** 2 / (weights @ weights))


def _thin_locations(points: np.ndarray) -> np.ndarray:
    """Return the indices of about one of ``points`` per unit cube, unless they are that sparse."""
    voxels = np.ravel_multi_index(points.astype(int).T, (int(points.max()) + 1,) * 3)
    order = np.argsort(np.sum((points % 1 - 0.5) ** 2, axis=1), kind="stable")
    indices = order[np.unique(voxels[order], return_index=True)[1]]
    return np.arange(len(points)) if 3 * len(indices) > 2 * len(points) else np.sort(indices)


def _compute_kriging_weights(offsets: np.ndarray) -> np.ndarray:
    """Return the weights, shape (n, 4, n_points), of the value and the gradient at the origin.

    ``offsets`` (n, n_points, 3) are in kernel lengths, nearest first.
    """
    squares = np.vecdot(offsets, offsets)
    distances = squares[:, None] + squares[..., None] - 2 * offsets @ offsets.mT
    kernel = 1 / np.sqrt(1 + distances) + NUGGET * np.eye(offsets.shape[1])
    values = 1 / np.sqrt(1 + squares[..., None])
    weights = np.linalg.solve(kernel, np.dstack([values, offsets * values**3])).mT
    weights[..., 0] += [1, 0, 0, 0] - weights.sum(axis=2)  # so that a constant is exact
    return weights


@dataclass(frozen=True, eq=False)
class Lattice:
    """The voxels near the locations; ``position = origin + VOXEL_SIZE * coordinates``.

    Attributes
    ----------
    sites : Sites
    origin : array, shape (3,)
    nodes : array of int
        The locations that the gain is interpolated from.
    weights : sparse array, shape (4 * n_sites, n_nodes)
        Of the value at each voxel's center, and of its derivatives per voxel along x, y and z.
    density : sparse array, shape (n_sites, n_locations)
        The locations' prior weights, spread over the voxels.
    """

    sites: Sites
    origin: np.ndarray
    nodes: np.ndarray
    weights: csr_array
    density: csr_array

    @staticmethod
    def from_space(space: SolutionSpace, location_weights: np.ndarray) -> Lattice:
        """Cover the locations of positive weight, with a margin that closes the gaps in a grid."""
        locations = np.column_stack([space.positions, location_weights]).astype(float).tobytes()
        return make_lattice(locations, space.spacing, get_head_error_prior(space).displacement_std)

    def interpolate_values(self, node_values: np.ndarray, positions: np.ndarray) -> np.ndarray:
        """Return the values at ``positions`` (n, 3) in metres, which must lie in the voxels."""
        coordinates = (positions - self.origin) / VOXEL_SIZE
        sites = KDTree(self.sites.centers).query(coordinates)[1]
        factors = np.column_stack([np.ones(len(sites)), coordinates - self.sites.centers[sites]])
        columns = (4 * sites[:, None] + np.arange(4)).ravel()
        shape = len(sites), self.weights.shape[0]
        taylor = csr_array((factors.ravel(), columns, 4 * np.arange(len(sites) + 1)), shape)
        values = taylor @ self.weights @ node_values.reshape(len(node_values), -1)
        return values.reshape(len(sites), *node_values.shape[1:])


@lru_cache(maxsize=1)
def make_lattice(locations: bytes, spacing: float, displacement_std: float) -> Lattice:
    """Build the lattice of packed rows of x, y, z and weight, which consecutive fits share."""
    rows = np.frombuffer(locations).reshape(-1, 4)
    positions, location_weights = rows[:, :3], rows[:, 3]
    step = max(spacing / VOXEL_SIZE, 1)
    radius, allowed = np.sqrt(3) / 2 * step, np.flatnonzero(location_weights)
    origin = positions.min(axis=0) - VOXEL_SIZE * radius
    points = (positions - origin) / VOXEL_SIZE
    lookup = np.full(np.ceil(points.max(axis=0) + radius).astype(int), OUTSIDE, np.int32)
    centers, tree = np.argwhere(lookup) + 0.5, KDTree(points[allowed])
    centers = centers[np.isfinite(tree.query(centers, distance_upper_bound=radius + 1e-6)[0])]
    lookup[*centers.astype(int).T] = np.arange(len(centers))
    sites_tree = KDTree(centers)

    def query_nearest(tree: KDTree, count: int) -> np.ndarray:
        ranks = np.arange(min(count, tree.n)) + 1
        indices = np.empty((len(centers), len(ranks)), np.int32)
        return fill_in_chunks(indices, lambda chunk: tree.query(centers[chunk], ranks)[1])

    nodes, length = _thin_locations(points), KERNEL_LENGTH * step
    stencils = query_nearest(KDTree(points[nodes]), N_STENCIL_POINTS)
    offsets = (points[nodes[stencils]] - centers[:, None]) / length
    weights = fill_in_chunks(
        np.empty((len(centers), 4, stencils.shape[1])),
        lambda chunk: _compute_kriging_weights(offsets[chunk]),
    )
    weights[:, 1:] /= length
    # The data see a source displaced by the head model's error, so its prior is as well.
    std = np.hypot(step / 2, displacement_std / VOXEL_SIZE)
    pairs = sites_tree.sparse_distance_matrix(tree, DENSITY_RADIUS * std, output_type="ndarray")
    nearby = allowed[pairs["j"]]
    values = location_weights[nearby] * np.exp(-0.5 * (pairs["v"] / std) ** 2)
    density = csr_array((values, (pairs["i"], nearby)), (len(centers), len(points)))
    neighbors = query_nearest(sites_tree, N_NEIGHBORS)
    volume = compute_effective_count(density.sum(axis=1))
    sites = Sites(centers, neighbors, lookup, -origin[0] / VOXEL_SIZE, volume, SEPARATION)
    columns = np.broadcast_to(stencils[:, None], weights.shape).ravel()
    starts = np.arange(0, weights.size + 1, stencils.shape[1])
    matrix = csr_array((weights.ravel(), columns, starts), (len(starts) - 1, len(nodes)))
    return Lattice(sites, origin, nodes, matrix, density)
