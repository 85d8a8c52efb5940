"""Triangulated surfaces, and the projection of points onto them."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import NamedTuple

import mne
import numpy as np
from scipy.spatial import KDTree

# The nearest triangle is searched among this many with the nearest centroids.
_CANDIDATE_COUNT = 8
_CHUNK_SIZE = 4096


class SurfaceProjection(NamedTuple):
    """Per point: the nearest triangle's vertices, barycentric weights and signed distance."""

    corners: np.ndarray
    weights: np.ndarray
    heights: np.ndarray


@dataclass(frozen=True, eq=False)
class Surface:
    """A mesh whose triangles run anticlockwise, seen from outside.

    Attributes
    ----------
    points : array, shape (n_vertices, 3)
        In metres.
    triangles : array of int, shape (n_triangles, 3)
    """

    points: np.ndarray
    triangles: np.ndarray

    def apply_transform(self, matrix: np.ndarray) -> Surface:
        """Return a copy transformed by the 4 × 4 ``matrix``."""
        return Surface(mne.transforms.apply_trans(matrix, self.points), self.triangles)

    def compute_vertex_area_vectors(self) -> np.ndarray:
        """Return a third of the summed area vectors of each vertex's triangles."""
        sums = np.zeros_like(self.points)
        np.add.at(sums, self.triangles, self.compute_area_vectors()[:, None] / 3)
        return sums

    def compute_area_vectors(self) -> np.ndarray:
        """Return each triangle's outward normal times its area."""
        first, second, third = self.points[self.triangles.T]
        return np.cross(second - first, third - first) / 2

    @cached_property
    def _search_index(self) -> tuple[np.ndarray, np.ndarray, KDTree]:
        corners = self.points[self.triangles]
        return corners, self.compute_area_vectors(), KDTree(corners.mean(axis=1))

    def project_points(self, points: np.ndarray) -> SurfaceProjection:
        """Project ``points`` onto the nearest point of the surface."""
        corners, normals, tree = self._search_index
        parts = []
        for chunk in np.array_split(points, len(points) // _CHUNK_SIZE + 1):
            candidates, rows = tree.query(chunk, _CANDIDATE_COUNT)[1], np.arange(len(chunk))
            weights, offsets = _project_onto_triangles(chunk[:, None, None] - corners[candidates])
            distances = np.linalg.norm(offsets, axis=-1)
            best = rows, distances.argmin(axis=1)
            # At an edge or a vertex, the sign comes from the summed normals of the incident
            # triangles.
            is_incident = distances <= distances[best][:, None] + 1e-9
            side = np.einsum("pd,pt,ptd->p", offsets[best], is_incident, normals[candidates])
            side = np.sign(side)
            parts.append((self.triangles[candidates[best]], weights[best], side * distances[best]))
        return SurfaceProjection(*map(np.concatenate, zip(*parts, strict=True)))

    def compute_signed_distances(self, points: np.ndarray) -> np.ndarray:
        """Return the distance of each point from the surface, negative inside it."""
        return self.project_points(points).heights


def _project_onto_triangles(rays: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return barycentric weights and offsets, from corner-to-point ``rays`` (..., corner, xyz)."""
    next_rays = np.roll(rays, -1, axis=-2)
    edges = rays - next_rays
    normals = np.cross(edges[..., :1, :], edges[..., 1:2, :])
    areas = np.roll(np.vecdot(np.cross(rays, next_rays), normals), -1, axis=-1)

    squared_lengths = np.maximum(np.vecdot(edges, edges), 1e-300)
    edge_fractions = np.clip(np.vecdot(rays, edges) / squared_lengths, 0, 1)
    edge_offsets = rays - edge_fractions[..., None] * edges
    is_nearest = np.vecdot(edge_offsets, edge_offsets).argmin(axis=-1)[..., None] == np.arange(3)
    end_weights = np.roll(is_nearest * edge_fractions, 1, axis=-1)
    edge_weights = is_nearest * (1 - edge_fractions) + end_weights

    weights = np.where((areas > 0).all(axis=-1, keepdims=True), areas, edge_weights)
    weights /= weights.sum(axis=-1, keepdims=True)
    return weights, np.einsum("...c,...cd->...d", weights, rays)


def read_surface(path: Path) -> Surface:
    """Read a FreeSurfer surface, or the first surface in a FIF file."""
    state = path.stat()
    return _read_cached_surface(path, state.st_mtime_ns, state.st_size)


@lru_cache(maxsize=8)
def _read_cached_surface(path: Path, *state: int) -> Surface:
    try:
        if path.suffix == ".fif":
            first = mne.read_bem_surfaces(path, on_defects="ignore", verbose="error")[0]
            points, triangles = first["rr"], first["tris"]
        else:
            points, triangles = mne.read_surface(path, verbose="error")
            points = points / 1e3
    except Exception as error:  # The readers raise almost any type on a damaged file.
        raise ValueError(f"{path} is damaged or is not a surface ({error}).") from error
    return Surface(points.astype(float), triangles.astype(int))
