"""The sources that a problem allows, with the dipole and multipole fields of each."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from ...._utils.parallel import fill_in_chunks, multiply_blocks
from ....bayes.hbm.joint.model import N_FIELDS, WIDTH, Sites
from ...problem import WhitenedProblem
from .lattice import SEPARATION, VOXEL_SIZE, Lattice, compute_effective_count


def _combine_fields(fields: np.ndarray, design: np.ndarray, n_orientations: int) -> np.ndarray:
    """Return combinations of ``fields`` (n, N_FIELDS, n_rows) that give an atom's columns.

    The columns of ``design`` give the dipole fields, then their changes with position. The
    multipole fields are the principal components of those changes, less what the dipoles explain.
    """
    gram = design.mT @ (fields @ fields.mT).astype(float) @ design
    dipoles, changes = slice(n_orientations), slice(n_orientations, None)
    own, cross = gram[:, dipoles, dipoles], gram[:, dipoles, changes]
    # The ridge keeps a nearly silent orientation from explaining anything.
    ridge = 0.01 * np.trace(own, axis1=1, axis2=2)[:, None, None] + 1e-30
    projection = np.linalg.solve(own + ridge * np.eye(n_orientations), cross)
    axes = np.linalg.eigh(gram[:, changes, changes] - cross.mT @ projection).eigenvectors
    residuals = design[..., changes] - design[..., dipoles] @ projection
    return np.dstack([design[..., dipoles], residuals @ axes[..., n_orientations - WIDTH :]])


@dataclass(frozen=True, eq=False)
class SourceDictionary:
    """The sites of a problem, and their fields in a basis of its whitened rows.

    Attributes
    ----------
    sites : Sites
    weights : array, shape (n_sites,)
        Their relative prior probability.
    fields, field_indices, combinations
        As in `Atoms`, for an extent of one voxel. The gain is divided by ``unit``.
    unit : float
    lattice : Lattice | None
        ``None`` if the sites are the components of the source model, whose gain cannot be
        interpolated: patches, fixed orientations or isolated locations.
    node_gain : array | None
        The head-frame gain of the lattice's nodes.
    """

    sites: Sites
    weights: np.ndarray
    fields: np.ndarray
    field_indices: np.ndarray
    combinations: np.ndarray
    unit: float
    lattice: Lattice | None
    node_gain: np.ndarray | None

    @classmethod
    def from_problem(cls, problem: WhitenedProblem, vectors: np.ndarray) -> SourceDictionary:
        """Express the gain along ``vectors``, shape (n_used, n_rows)."""
        space, model, (n_sites, width, _) = problem.space, problem.source_model, problem.gain.shape
        weights = np.ones(n_sites) if model.prior_weights is None else model.prior_weights
        is_free = width == 3 and np.linalg.det(space.basis).min() > 1e-6
        lattice = node_gain = None
        if is_free and space.resolution and model.is_identity:
            lattice = Lattice.from_space(space, weights)
            node_gain = np.linalg.inv(space.basis[lattice.nodes]) @ problem.gain[lattice.nodes]
        gain = multiply_blocks(problem.gain if node_gain is None else node_gain, vectors.T)
        unit = float(np.abs(gain).max())
        fields = (gain / unit).astype(np.float32)
        if lattice:
            sites, weights = lattice.sites, lattice.density.sum(axis=1)
            fields = lattice.weights.astype(np.float32) @ fields.reshape(len(fields), -1)
            indices = np.arange(len(weights) * N_FIELDS).reshape(-1, N_FIELDS)
            # The prior of a voxel's orientation is the mean of its locations'.
            covariances = lattice.density @ (space.basis.mT @ space.basis).reshape(-1, 9)
            factors = np.linalg.cholesky((covariances / weights[:, None]).reshape(-1, 3, 3))
            design = np.kron(np.eye(4), factors)
        else:
            centers = space.positions[model.centres] / VOXEL_SIZE
            voxels = np.unique(centers.round(), axis=0, return_inverse=True)[1]
            lookup = np.zeros((0, 0, 0), np.int32)
            volume = compute_effective_count(np.bincount(voxels, weights))
            neighbors = problem.forward.neighbours
            separation = SEPARATION if space.resolution else 0.0
            sites = Sites(centers, neighbors, lookup, 0.0, volume, separation)
            nearest = sites.neighbors.take(np.arange(N_FIELDS // width), axis=1, mode="clip")
            indices = (width * nearest[..., None] + np.arange(width)).reshape(-1, N_FIELDS)
            # Differences between neighbors replace the three derivatives, unless they are isolated.
            count, step = nearest.shape[1] - 1, (space.spacing or np.inf) / VOXEL_SIZE
            differences = np.eye(count + 1) * bool(space.resolution) * np.sqrt(3 / count) / step
            differences[0] = [1, *-differences.diagonal()[1:]]
            design = np.broadcast_to(np.kron(differences, np.eye(width)), (n_sites, 12, 12))
        fields = fields.reshape(-1, len(vectors))
        combinations = fill_in_chunks(
            np.empty((len(indices), N_FIELDS, WIDTH), np.float32),
            lambda chunk: _combine_fields(fields[indices[chunk]], design[chunk], width),
        )
        return cls(sites, weights, fields, indices, combinations, unit, lattice, node_gain)

    def locate_sources(
        self, problem: WhitenedProblem, sites: np.ndarray, coordinates: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the nearest allowed component of each source, and its position in metres."""
        if self.lattice is None:
            return sites, VOXEL_SIZE * self.sites.centers[sites]
        positions, space = self.lattice.origin + VOXEL_SIZE * coordinates, problem.space
        if (weights := problem.source_model.prior_weights) is None:
            return space.index.find_nearest(positions), positions
        allowed = np.flatnonzero(weights)
        return allowed[KDTree(space.positions[allowed]).query(positions)[1]], positions

    def interpolate_gain(self, positions: np.ndarray) -> np.ndarray:
        """Return the whitened head-frame gain at ``positions``, which lie in the lattice."""
        assert self.lattice is not None
        assert self.node_gain is not None
        return self.lattice.interpolate_values(self.node_gain, positions)
