"""The cortex as a graph of cells, one around each location."""

from dataclasses import dataclass

import mne
import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra

from ....head.surface import Surface
from ...solution_space import SolutionSpace

# A vertex belongs to its nearest location along the mesh, within this many grid steps.
MAX_CELL_RADIUS = 2.0
N_AREA_TRIANGLES = 10_000


def _make_graph(points: np.ndarray, edges: np.ndarray) -> csr_array:
    """Return the lengths of ``edges``, shape (2, n), which may repeat."""
    graph = csr_array((np.ones(edges.shape[1]), tuple(edges)), (len(points),) * 2)
    first, second = graph.nonzero()
    graph.data = np.linalg.norm(points[first] - points[second], axis=1)
    return graph


def _divide_surface(part: dict, spacing: float) -> tuple[np.ndarray, np.ndarray]:
    """Return each location's area and area vector, shape (n, 4), and the adjacent pairs."""
    is_decimated = part.get("use_tris") is not None and len(part["use_tris"]) >= part["nuse"]
    triangles = np.asarray(part["use_tris"] if is_decimated else part["tris"], np.int32)
    points, vertices = np.asarray(part["rr"], float), part["vertno"]
    vectors = Surface(points, triangles).compute_area_vectors()
    areas = np.linalg.norm(vectors, axis=1)
    # A coarse triangle has the area vector of the folds that it cuts across, but less area.
    probes = part["tris"][:: len(part["tris"]) // N_AREA_TRIANGLES + 1]
    fine_areas = np.linalg.norm(Surface(points, probes).compute_area_vectors(), axis=1)
    areas *= fine_areas.mean() * len(part["tris"]) / areas.sum()
    edges = np.stack([triangles.ravel(), np.roll(triangles, 1, axis=1).ravel()])
    options = dict(min_only=True, return_predecessors=True, limit=MAX_CELL_RADIUS * spacing)
    nearest = dijkstra(_make_graph(points, edges), False, vertices, **options)[2]
    # The vertices of no cell get the label len(vertices).
    labels = np.where(nearest < 0, len(vertices), np.searchsorted(vertices, nearest))[edges]
    cells = [
        np.bincount(labels[0], np.repeat(values / 3, 3), len(vertices) + 1)[:-1]
        for values in (areas, *vectors.T)
    ]
    is_border = (labels[0] != labels[1]) & (labels.max(axis=0) < len(vertices))
    return np.column_stack(cells), labels[:, is_border]


@dataclass(frozen=True, eq=False)
class Cortex:
    """The cells of all locations. Those on no triangulated surface have zero area.

    Attributes
    ----------
    areas : array, shape (n_locations,)
    area_vectors : array, shape (n_locations, 3)
        The integral of the normal over the cell, in the head frame.
    graph : sparse array, shape (n_locations, n_locations)
        The distances between adjacent cells.
    """

    areas: np.ndarray
    area_vectors: np.ndarray
    graph: csr_array

    @classmethod
    def from_source_spaces(cls, src: mne.SourceSpaces, space: SolutionSpace) -> Cortex:
        """Divide the surfaces of a forward model's ``src``, whose locations are ``space``."""
        cells, edges, start = np.zeros((len(space.positions), 4)), [np.zeros((2, 0), int)], 0
        for part in src:
            if part["nuse"] and part.get("tris") is not None and len(part["tris"]):
                cells[start : start + part["nuse"]], pairs = _divide_surface(part, space.spacing)
                edges += [start + pairs, start + pairs[::-1]]
            start += part["nuse"]
        return cls(cells[:, 0], cells[:, 1:], _make_graph(space.positions, np.hstack(edges)))

    def compute_enclosed_areas(
        self, centers: np.ndarray, locations: np.ndarray, limit: float
    ) -> np.ndarray:
        """Return the area of the geodesic disc from each center to each of ``locations``.

        ``centers`` index ``locations``, which paths stay in. The area is infinite beyond the
        distance ``limit``.
        """
        distances = dijkstra(self.graph[locations][:, locations], indices=centers, limit=limit)
        order = np.argsort(distances, axis=1)
        areas, enclosed = self.areas[locations][order], np.empty(distances.shape, np.float32)
        np.put_along_axis(enclosed, order, np.cumsum(areas, axis=1) - areas / 2, axis=1)
        return np.where(np.isfinite(distances), enclosed, np.float32(np.inf))
