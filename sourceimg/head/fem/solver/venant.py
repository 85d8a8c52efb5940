"""The St. Venant dipole model: monopole loads on the adjacent nodes (Buchner et al. 1997)."""

from collections.abc import Iterable

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from ....sensors.channel_names import format_names
from ..mesh.boundary import is_on_boundary
from ..mesh.head_mesh import HeadMesh
from ..tissues import SOURCE_TISSUES, normalize_tissue_names

# Relaxes the second-moment constraints at nodes with too few neighbours to satisfy them all.
_REGULARIZATION = 1e-4
_CHUNK_SIZE = 2048


def _build_node_tree(mesh: HeadMesh) -> KDTree:
    """Return a k-d tree of the mesh's nodes."""
    return KDTree(mesh.points, balanced_tree=False, compact_nodes=False)


class VenantRule:
    """The Venant constraint: all elements at a source's nearest node must be of source tissues.

    Parameters
    ----------
    mesh : HeadMesh
        The head mesh.
    source_tissues : str | sequence of str | None
        As in `sourceimg.fem_forward`.

    Attributes
    ----------
    tissues : tuple of str
    nodes : array, shape (n_nodes, 3)
        The positions of the nodes that such elements surround.
    """

    def __init__(self, mesh: HeadMesh, source_tissues: str | Iterable[str] | None = None) -> None:
        self.tissues = _resolve_source_tissues(mesh, source_tissues)
        elements = mesh.elements[mesh.get_tissue_mask(self.tissues)]
        self._is_inner = np.zeros(len(mesh.points), bool)
        self._is_inner[elements] = True
        self._is_inner &= ~is_on_boundary(elements, len(mesh.points))
        if not self._is_inner.any():
            raise ValueError(
                f"No node is surrounded by {format_names(self.tissues)}, as the Venant source "
                "model needs; use a finer mesh, or name more source_tissues."
            )
        self.nodes, self._tree = mesh.points[self._is_inner], _build_node_tree(mesh)

    def is_admissible(self, points: np.ndarray) -> np.ndarray:
        """Test positions against the constraint.

        Parameters
        ----------
        points : array, shape (n_points, 3)
            In the mesh's frame, in metres.

        Returns
        -------
        mask : array of bool, shape (n_points,)
            Whether each point satisfies it.
        """
        is_allowed = ((points > self._tree.mins) & (points < self._tree.maxes)).all(axis=1)
        is_allowed[is_allowed] = self._is_inner[self._tree.query(points[is_allowed])[1]]
        return is_allowed


def _resolve_source_tissues(
    mesh: HeadMesh, source_tissues: str | Iterable[str] | None
) -> tuple[str, ...]:
    if source_tissues is None:
        names = tuple(name for name in SOURCE_TISSUES if name in mesh.tissues)
    else:
        names = normalize_tissue_names(source_tissues)
    if not names or set(names) - set(mesh.tissues):
        raise ValueError(
            f"source_tissues is {format_names(names or SOURCE_TISSUES)}, but the mesh's tissues "
            f"are {format_names(mesh.tissues, 14)}; choose among those."
        )
    return names


def compute_venant_loads(mesh: HeadMesh, positions: np.ndarray) -> sparse.csr_array:
    """The nodal currents of unit dipoles along x, y and z, shape (3 * n_positions, n_nodes).

    They enter the nearest node and its neighbours. About the dipole, their sum is zero, their
    first moment is the dipole's, and their second moments vanish. Of all such currents, these are
    the smallest in a norm that grows with distance.
    """
    nearest = _build_node_tree(mesh).query(positions)[1]
    chunks = np.array_split(np.arange(len(positions)), len(positions) // _CHUNK_SIZE + 1)
    blocks = [_compute_chunk_loads(mesh, positions[chunk], nearest[chunk]) for chunk in chunks]
    return sparse.vstack(blocks, "csr")


def _compute_chunk_loads(
    mesh: HeadMesh, positions: np.ndarray, nearest: np.ndarray
) -> sparse.csr_array:
    patches = mesh.neighbours[nearest]
    counts = np.diff(patches.indptr)
    is_used = np.arange(counts.max()) < counts[:, None]
    nodes = np.zeros(is_used.shape, np.int32)
    nodes[is_used] = patches.indices
    rays = (mesh.points[nodes] - positions[:, None]) * is_used[..., None]
    sizes = np.sqrt(np.vecdot(rays, rays).sum(axis=1) / counts)[:, None, None]
    rays /= sizes
    first, second = np.triu_indices(3)
    squares = rays[..., first] * rays[..., second] * np.where(first == second, 1, np.sqrt(2))
    moments = np.concatenate([is_used[..., None], rays, squares], axis=-1)
    weighted = moments / (0.1 + np.vecdot(rays, rays))[..., None]
    system = moments.mT @ weighted + np.diag([0] * 4 + [_REGULARIZATION] * 6)
    loads = (weighted @ np.linalg.solve(system, np.eye(10)[:, 1:4]) / sizes).mT
    is_used, nodes = (np.repeat(array[:, None], 3, axis=1) for array in (is_used, nodes))
    starts = np.r_[0, np.cumsum(np.repeat(counts, 3))]
    shape = 3 * len(positions), len(mesh.points)
    return sparse.csr_array((loads[is_used], nodes[is_used], starts), shape)
