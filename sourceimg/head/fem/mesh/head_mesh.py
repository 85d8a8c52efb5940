"""A tetrahedral or hexahedral head mesh with one tissue per element."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from mne.transforms import apply_trans
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from ...surface import Surface
from ..tissues import encode_tissues, normalize_tissue_name, normalize_tissue_names
from .boundary import find_boundary_triangles

FRAMES = ("mri", "scanner", "head")
# A face points into the head if the cosine of its normal and the radial direction is below this.
_MIN_OUTWARD_COSINE = -0.5


@dataclass(frozen=True, eq=False, repr=False)
class HeadMesh:
    """A validated mesh from `read_head_mesh`, `mesh_from_volume` or `mesh_from_elements`.

    Attributes
    ----------
    points : array, shape (n_nodes, 3)
        In metres.
    elements : array of int, shape (n_elements, 4) or (n_elements, 8)
        The nodes of each tetrahedron or hexahedron, in VTK's order.
    labels : array of int, shape (n_elements,)
        The index of each element's tissue.
    tissues : tuple of str
    frame : str
        ``"mri"`` (FreeSurfer's surface coordinates), ``"scanner"`` or ``"head"``.
    """

    points: np.ndarray
    elements: np.ndarray
    labels: np.ndarray
    tissues: tuple[str, ...]
    frame: str = "mri"

    def __post_init__(self) -> None:
        if self.frame not in FRAMES:
            raise ValueError(f"frame is {self.frame!r}; choose one of {', '.join(FRAMES)}.")

    def __repr__(self) -> str:
        return f"<HeadMesh | {self.size} | {', '.join(self.tissues)} | {self.frame} frame>"

    @property
    def size(self) -> str:
        """The node and element counts, as text."""
        kind = "tetrahedra" if self.elements.shape[1] == 4 else "hexahedra"
        return f"{len(self.points):,} nodes, {len(self.elements):,} {kind}"

    @property
    def centres(self) -> np.ndarray:
        """The mean of each element's corners."""
        return self._make_incidence_matrix() @ self.points / self.elements.shape[1]

    @cached_property
    def neighbours(self) -> sparse.csr_array:
        """The adjacency matrix of nodes that share an element, with diagonal and sorted rows."""
        corners = self._make_incidence_matrix()
        return (corners.T.tocsr() @ corners).T.tocsr()

    def _make_incidence_matrix(self) -> sparse.csr_array:
        nodes = self.elements.ravel()
        starts = np.arange(0, len(nodes) + 1, self.elements.shape[1], dtype=nodes.dtype)
        shape = len(self.elements), len(self.points)
        return sparse.csr_array((np.ones(len(nodes), bool), nodes, starts), shape)

    def get_tissue_mask(self, tissues: str | Iterable[str]) -> np.ndarray:
        """Select the elements of tissues.

        Parameters
        ----------
        tissues : str | sequence of str
            The names of the tissues.

        Returns
        -------
        mask : array of bool, shape (n_elements,)
            Whether each element belongs to one of them.
        """
        requested = normalize_tissue_names(tissues)
        return np.array([name in requested for name in self.tissues])[self.labels]

    def find_boundary(self, tissues: str | Iterable[str] | None = None) -> np.ndarray:
        """Find the boundary triangles of tissues.

        Parameters
        ----------
        tissues : str | sequence of str | None
            The names of the tissues. ``None`` is the whole mesh.

        Returns
        -------
        triangles : array of int, shape (n_triangles, 3)
            Indices of ``points``.
        """
        elements = self.elements[slice(None) if tissues is None else self.get_tissue_mask(tissues)]
        return find_boundary_triangles(elements, len(self.points))

    def surface(self, tissues: str | Iterable[str] | None = None) -> Surface:
        """Return the boundary of tissues.

        Parameters
        ----------
        tissues : str | sequence of str | None
            The names of the tissues. ``None`` is the whole mesh.

        Returns
        -------
        surface : Surface
            With ``points`` and ``triangles``, and without unused nodes.
        """
        nodes, triangles = np.unique(self.find_boundary(tissues), return_inverse=True)
        return Surface(self.points[nodes], triangles)

    def scalp(self) -> Surface:
        """Return the outer boundary without the walls of air cavities.

        A closed cavity is a separate connected component. In an open sinus, the wall under the
        skin is recognised by its inward normal.

        Returns
        -------
        scalp : Surface
            Its points are all nodes of the mesh.
        """
        triangles = self.find_boundary()
        edges = np.ones(triangles.size, bool), (triangles.ravel(), triangles[:, [1, 2, 0]].ravel())
        graph = sparse.csr_array(edges, 2 * (len(self.points),))
        components = connected_components(graph, directed=False)[1][triangles[:, 0]]
        normals = Surface(self.points, triangles).compute_area_vectors()
        centres, areas = self.points[triangles].mean(axis=1), np.linalg.norm(normals, axis=1)
        rays = centres - np.average(centres, axis=0, weights=areas)
        radii = np.linalg.norm(rays, axis=1)
        is_outer = components == components[radii.argmax()]
        is_outer &= np.vecdot(normals, rays) > _MIN_OUTWARD_COSINE * areas * radii
        return Surface(self.points, triangles[is_outer])

    def apply_transform(self, matrix: np.ndarray, frame: str | None = None) -> HeadMesh:
        """Transform the nodes.

        Parameters
        ----------
        matrix : array, shape (4, 4)
            An affine transform in metres, with a positive determinant.
        frame : str | None
            The frame that it maps to. ``None`` keeps the present one.

        Returns
        -------
        mesh : HeadMesh
            A transformed copy.
        """
        if np.linalg.det(matrix[:3, :3]) <= 0:
            raise ValueError(
                "The transform mirrors or flattens the mesh; its determinant must be positive."
            )
        return replace(self, points=apply_trans(matrix, self.points), frame=frame or self.frame)

    def rename_tissues(self, names: Mapping[str, str]) -> HeadMesh:
        """Rename tissues, and merge those that get equal names.

        Parameters
        ----------
        names : dict
            The new name of each tissue that changes.

        Returns
        -------
        mesh : HeadMesh
            A relabelled copy.
        """
        new_names = {normalize_tissue_name(old): name for old, name in names.items()}
        table = {index: new_names.get(old, old) for index, old in enumerate(self.tissues)}
        labels, tissues = encode_tissues(self.labels, table)
        return replace(self, labels=labels, tissues=tissues)
