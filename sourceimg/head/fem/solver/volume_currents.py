"""The secondary magnetic field: the contribution of the volume currents to the MEG channels.

If ``C(r)`` is a coil's primary field for a unit dipole at r, the potential u contributes
``-∫ σ ∇u · C``. As C is divergence-free, isotropic tissue contributes only at conductivity jumps
(Geselowitz 1970), which excludes most nodes. Anisotropic elements contribute throughout.
"""

import numpy as np
from scipy import sparse

from ....sensors.coils import Coils
from ..mesh.head_mesh import HeadMesh
from .stiffness import compute_element_currents

_ELEMENT_CHUNK_SIZE = 100_000
_POSITION_CHUNK_SIZE = 1024


class VolumeCurrents:
    """The currents of a potential, as dipoles at interface nodes and in anisotropic elements."""

    def __init__(self, mesh: HeadMesh, sigmas: np.ndarray) -> None:
        scalars, is_anisotropic = sigmas, np.zeros(len(sigmas), bool)
        if sigmas.ndim == 3:
            scalars = sigmas[:, 0, 0]
            flat = sigmas.reshape(-1, 9)
            is_anisotropic = abs(flat - scalars[:, None] * np.eye(3).ravel()).max(axis=1) > 1e-9
        nodes, moments = _find_interface_moments(mesh, np.where(is_anisotropic, 0, scalars))
        elements = mesh.elements[is_anisotropic]
        currents = compute_element_currents(mesh.points, elements, sigmas[is_anisotropic])
        self._positions = np.vstack([mesh.points[nodes], mesh.centres[is_anisotropic]])
        parts = [(nodes[:, None], moments[..., None]), (elements, currents)]
        blocks = [_make_moment_matrix(*part, len(mesh.points)) for part in parts]
        self._moments = sparse.vstack(blocks, "csr")

    def compute_readout(self, coils: Coils) -> np.ndarray:
        """Return the map from nodal potentials to channels, shape (n_nodes, n_channels)."""
        fields = np.empty((len(self._positions), 3, coils.compensation.shape[0]), np.float32)
        for start in range(0, len(fields), _POSITION_CHUNK_SIZE):
            chunk = slice(start, start + _POSITION_CHUNK_SIZE)
            fields[chunk] = -coils.compute_primary_field(self._positions[chunk]).transpose(1, 2, 0)
        return self._moments.T @ fields.reshape(-1, fields.shape[2])


def _find_interface_moments(mesh: HeadMesh, scalars: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the nodes at which ``∫ σ ∇φ`` is nonzero, and its values there."""
    sums, largest = np.zeros((3, len(mesh.points))), 0.0
    for start in range(0, len(scalars), _ELEMENT_CHUNK_SIZE):
        chunk = slice(start, start + _ELEMENT_CHUNK_SIZE)
        currents = compute_element_currents(mesh.points, mesh.elements[chunk], scalars[chunk])
        largest = max(largest, currents.max())
        for axis in range(3):
            np.add.at(sums[axis], mesh.elements[chunk].ravel(), currents[:, axis].ravel())
    nodes = np.flatnonzero(abs(sums).max(axis=0) > 1e-10 * largest)
    return nodes, sums.T[nodes]


def _make_moment_matrix(nodes: np.ndarray, moments: np.ndarray, n_nodes: int) -> sparse.csr_array:
    """Return one row per dipole and axis, from ``moments`` of shape (dipole, axis, node)."""
    columns = np.repeat(nodes.astype(np.int32), 3, axis=0).ravel()
    starts = np.arange(0, len(columns) + 1, nodes.shape[1], dtype=np.int32)
    values = moments.astype(np.float32).ravel()
    return sparse.csr_array((values, columns, starts), (3 * len(nodes), n_nodes))
