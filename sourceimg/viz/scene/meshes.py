"""Generation and decimation of triangle meshes, with NumPy and SciPy only."""

from functools import cache

import numpy as np
from scipy import ndimage, sparse
from scipy.spatial import ConvexHull

Triangulation = tuple[np.ndarray, np.ndarray]


@cache
def make_sphere(n_points: int) -> Triangulation:
    """Return a sphere of diameter 1, with its points on a Fibonacci spiral."""
    z = np.linspace(-1, 1, 2 * n_points + 1)[1::2]
    angle, radius = np.pi * (3 - np.sqrt(5)) * np.arange(n_points), np.sqrt(1 - z**2)
    points = np.column_stack([radius * np.cos(angle), radius * np.sin(angle), z]) / 2
    triangles = ConvexHull(points).simplices
    inward = np.linalg.det(points[triangles]) < 0
    triangles[inward] = triangles[inward, ::-1]
    return points, triangles


@cache
def make_cone(radius: float = 0.24, length: float = 1.0, n_sides: int = 12) -> Triangulation:
    """Return a cone along +z, centred at half its length."""
    sides = np.arange(n_sides)
    angle, next_sides = 2 * np.pi * sides / n_sides, np.roll(sides, -1)
    rim = np.column_stack([np.cos(angle), np.sin(angle), np.zeros(n_sides)]) * radius
    # The lateral surface and the base share no points, so that their edge is shaded sharply.
    points = np.vstack([rim, np.tile([0, 0, length], (n_sides, 1)), rim, [0, 0, 0]])
    lateral = np.column_stack([sides, next_sides, sides + n_sides])
    base = np.column_stack([next_sides, sides, np.full(n_sides, n_sides)]) + 2 * n_sides
    return points - [0, 0, length / 2], np.vstack([lateral, base])


def make_envelope(
    points: np.ndarray, radius: float, step: float, closing_radius: float = 0.0
) -> Triangulation:
    """Return a smooth surface at distance ``radius`` from ``points``, on a grid of size ``step``.

    Concavities are filled by morphological closing with ``closing_radius``.
    """
    margin = int((radius + closing_radius) / step) + 2
    origin = points.min(axis=0) - margin * step
    cells = np.round((points - origin) / step).astype(int)
    empty = np.ones(cells.max(axis=0) + margin + 1, bool)
    empty[tuple(cells.T)] = False
    dilated = ndimage.distance_transform_edt(empty) <= (radius + closing_radius) / step
    depth = ndimage.distance_transform_edt(ndimage.binary_fill_holes(dilated))
    corners, triangles = _extract_boundary_faces(depth > closing_radius / step)
    return _smooth_mesh(origin + step * (corners - 0.5), triangles), triangles


def _extract_boundary_faces(inside: np.ndarray) -> Triangulation:
    """Return the outward-oriented faces of a voxel mask, whose border must be empty."""
    quads = []
    for axis in range(3):
        normal, first, second = np.roll(np.eye(3, dtype=int), -axis, axis=0)
        square = normal + np.array([0 * first, first, first + second, second])
        change = np.diff(inside.astype(np.int8), axis=axis)
        quads += [np.argwhere(change < 0)[:, None] + square]
        quads += [np.argwhere(change > 0)[:, None] + square[::-1]]
    shape = np.add(inside.shape, 1)
    flat = np.ravel_multi_index(tuple(np.concatenate(quads).reshape(-1, 3).T), shape)
    corners, corner_indices = np.unique(flat, return_inverse=True)
    triangles = corner_indices.reshape(-1, 4)[:, [0, 1, 2, 0, 2, 3]].reshape(-1, 3)
    return np.column_stack(np.unravel_index(corners, shape)), triangles


def _smooth_mesh(points: np.ndarray, triangles: np.ndarray, n_iterations: int = 20) -> np.ndarray:
    """Apply Taubin smoothing: alternating positive and negative Laplacian steps."""
    edges = triangles.ravel(), np.roll(triangles, 1, axis=1).ravel()
    adjacency = sparse.csr_array((np.ones(triangles.size), edges), shape=(len(points),) * 2)
    mean = sparse.diags_array(1 / adjacency.sum(axis=1)) @ adjacency
    for weight in (0.6, -0.61) * n_iterations:
        points = points + weight * (mean @ points - points)
    return points


def decimate_mesh(points: np.ndarray, triangles: np.ndarray, n_points: int) -> Triangulation:
    """Decimate a mesh to about ``n_points`` points by vertex clustering.

    Returns the indices of the retained points, and the triangles that index into them.
    """
    if len(points) <= 1.3 * n_points:
        return np.arange(len(points)), triangles
    corners = points[triangles]
    faces = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    step = np.sqrt(np.linalg.norm(faces, axis=1).sum() / n_points)
    cells = ((points - points.min(axis=0)) / step).astype(int)
    cell = np.ravel_multi_index(tuple(cells.T), cells.max(axis=0) + 1)
    # Only points connected within a cell are merged, which keeps the banks of a sulcus separate.
    start, end = triangles.ravel(), np.roll(triangles, 1, axis=1).ravel()
    joined = cell[start] == cell[end]
    adjacency = sparse.coo_array((joined[joined], (start[joined], end[joined])), (len(points),) * 2)
    groups = sparse.csgraph.connected_components(adjacency, directed=False)[1]
    centers = np.column_stack([np.bincount(groups, axis) for axis in points.T])
    offsets = points - (centers / np.bincount(groups)[:, None])[groups]
    order = np.argsort(np.sum(offsets**2, axis=1))
    merged = groups[triangles]
    is_nondegenerate = (merged != np.roll(merged, 1, axis=1)).all(axis=1)
    return order[np.unique(groups[order], return_index=True)[1]], merged[is_nondegenerate]
