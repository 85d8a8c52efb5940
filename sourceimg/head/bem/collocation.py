"""The boundary-element equations, by linear collocation (de Munck 1992).

The discretisation is MNE's, so the two agree to rounding. The solid angles are independent of
the conductivities, and can be reused for several.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy.linalg

from ..._utils.jit import entry_point, inlined, kernel
from ..._utils.parallel import parallel_map, thread_pool
from ..._utils.progress import make_progress_bar
from ..surface import Surface

# Below this ratio of skull to brain conductivity, use the isolated-skull approach (Hämäläinen and
# Sarvas 1989); otherwise errors in the brain's potentials dominate the small ones outside it.
ISOLATED_SKULL_RATIO = 0.1
_CHUNK_SIZE = 64


def compute_solid_angles(surfaces: Sequence[Surface]) -> np.ndarray:
    """Return the solid angle of each vertex's hat function (column) at each vertex (row)."""
    points = np.vstack([surface.points for surface in surfaces])
    angles, blocks = np.empty((len(points), len(points))), _get_vertex_slices(surfaces)
    with thread_pool(), make_progress_bar(len(points), "Boundary elements") as bar:
        hats = [_make_hat_functions(surface) for surface in surfaces]

        def fill_rows(start: int) -> None:
            rows = slice(start, start + _CHUNK_SIZE)
            for surface_hats, columns in zip(hats, blocks, strict=True):
                angles[rows, columns] = _integrate_hat_functions(surface_hats, points[rows])
            bar.update(len(points[rows]))

        parallel_map(fill_rows, range(0, len(points), _CHUNK_SIZE))
    for surface, block in zip(surfaces, blocks, strict=True):
        _correct_auto_solid_angles(angles[block, block], surface.triangles)
    return angles


def apply_solution_matrix(
    rows: np.ndarray | None,
    surfaces: Sequence[Surface],
    angles: np.ndarray,
    sigmas: Sequence[float],
) -> np.ndarray:
    """Return ``rows`` times the solution matrix, for surfaces listed from the outside in.

    ``None`` gives the matrix itself, in single precision. That halves the time, and changes a gain
    by a few millionths.
    """
    inner_sigmas = np.asarray(sigmas, float)
    outer_sigmas = np.r_[0, inner_sigmas[:-1]]
    sizes = [len(surface.points) for surface in surfaces]
    dtype = np.float32 if rows is None else float
    system = np.multiply(angles, np.repeat(inner_sigmas - outer_sigmas, sizes), dtype=dtype)
    system /= np.repeat(inner_sigmas + outer_sigmas, sizes)[:, None].astype(dtype)
    result = _solve_deflated(rows, system)
    if len(surfaces) > 1 and (ratio := inner_sigmas[-2] / inner_sigmas[-1]) <= ISOLATED_SKULL_RATIO:
        brain = _get_vertex_slices(surfaces)[-1]
        brain_columns = (
            np.eye(len(angles), sizes[-1], -brain.start, dtype) if rows is None else rows[:, brain]
        )
        isolated_rows = float(1 + 1 / ratio) * brain_columns - 2 * result[:, brain]
        result[:, brain] += _solve_deflated(isolated_rows, angles[brain, brain].astype(dtype))
        result *= ratio
    return result


def _solve_deflated(rows: np.ndarray | None, coupling: np.ndarray) -> np.ndarray:
    """Return ``rows (I - coupling / 2π + 1 / n)⁻¹``; ``1 / n`` deflates the constant mode."""
    coupling /= -2 * np.pi
    coupling += 1 / len(coupling)
    coupling[np.diag_indices_from(coupling)] += 1
    factors = scipy.linalg.lu_factor(coupling.T, overwrite_a=True)
    if rows is not None:
        return scipy.linalg.lu_solve(factors, rows.T).T
    return scipy.linalg.lapack.sgetri(*factors, lwork=512 * len(coupling), overwrite_lu=True)[0].T


def _get_vertex_slices(surfaces: Sequence[Surface]) -> list[slice]:
    ends = np.cumsum([len(surface.points) for surface in surfaces])
    return [slice(end - len(s.points), end) for s, end in zip(surfaces, ends, strict=True)]


class _HatFunctions(NamedTuple):
    """A surface's hat functions φ. Side k of a triangle lies opposite its corner k."""

    vertices: np.ndarray
    triangles: np.ndarray
    # The two ends of each edge, its length, and the edge of each triangle's sides.
    ends: np.ndarray
    lengths: np.ndarray
    edges: np.ndarray
    # Each triangle's normal n and twice its area.
    normals: np.ndarray
    twice_areas: np.ndarray
    # ∇φ of each corner, and its part along the outward normal m of each side, within the plane.
    gradients: np.ndarray
    outward_gradients: np.ndarray


def _make_hat_functions(surface: Surface) -> _HatFunctions:
    vertices, triangles = surface.points.copy(), surface.triangles.copy()
    pairs = triangles[:, [[1, 2], [2, 0], [0, 1]]]
    ends, edges = np.unique(np.sort(pairs).reshape(-1, 2), axis=0, return_inverse=True)
    lengths, edges = np.linalg.norm(np.subtract(*vertices[ends.T]), axis=1), edges.reshape(-1, 3)
    twice_areas = 2 * np.linalg.norm(surface.compute_area_vectors(), axis=1)
    normals = 2 * surface.compute_area_vectors() / twice_areas[:, None]
    inward = np.cross(normals[:, None], vertices[pairs[..., 1]] - vertices[pairs[..., 0]])
    gradients = inward / twice_areas[:, None, None]
    outward_gradients = gradients @ -(inward / lengths[edges][..., None]).mT
    topology = vertices, triangles, ends, lengths, edges
    return _HatFunctions(*topology, normals, twice_areas, gradients, outward_gradients)


@entry_point
def _integrate_hat_functions(hats: _HatFunctions, points: np.ndarray) -> np.ndarray:
    """Integrate each hat function over the solid angle seen from each point x.

    One triangle gives ``φ(x) Ω - h Σ_e (∇φ · m_e) ∫_e dl / r``, where Ω is its solid angle and h
    its plane's height over x.
    """
    angles, rays = np.zeros((len(points), len(hats.vertices))), np.empty(hats.vertices.shape)
    distances, edge_integrals = np.empty(len(rays)), np.empty(len(hats.ends))
    for point in range(len(points)):
        for vertex in range(len(rays)):
            for axis in range(3):
                rays[vertex, axis] = hats.vertices[vertex, axis] - points[point, axis]
            distances[vertex] = math.sqrt(_compute_dot(rays[vertex], rays[vertex]))
        for edge in range(len(edge_integrals)):
            distance_sum = distances[hats.ends[edge, 0]] + distances[hats.ends[edge, 1]]
            length = hats.lengths[edge]
            ratio = (distance_sum + length) / max(distance_sum - length, 1e-30)
            edge_integrals[edge] = math.log(ratio)
        _add_triangles(hats, rays, distances, edge_integrals, angles[point])
    return angles


@kernel
def _add_triangles(
    hats: _HatFunctions,
    rays: np.ndarray,
    distances: np.ndarray,
    edge_integrals: np.ndarray,
    out: np.ndarray,
) -> None:
    for t in range(len(hats.triangles)):
        i, j, k = hats.triangles[t, 0], hats.triangles[t, 1], hats.triangles[t, 2]
        a, b, c = distances[i], distances[j], distances[k]
        if a * b * c == 0:  # a triangle subtends no solid angle at its corners
            continue
        height = _compute_dot(hats.normals[t], rays[i])
        # Van Oosterom and Strackee (1983).
        cosines = a * _compute_dot(rays[j], rays[k]) + b * _compute_dot(rays[k], rays[i])
        cosines += c * _compute_dot(rays[i], rays[j])
        angle = 2 * math.atan2(hats.twice_areas[t] * height, a * b * c + cosines)
        for corner in range(3):
            vertex, flux = hats.triangles[t, corner], 0.0
            for side in range(3):
                edge = hats.edges[t, side]
                flux += hats.outward_gradients[t, corner, side] * edge_integrals[edge]
            hat_value = 1 - _compute_dot(hats.gradients[t, corner], rays[vertex])
            out[vertex] += hat_value * angle - height * flux


@inlined
def _compute_dot(left: np.ndarray, right: np.ndarray) -> float:
    return left[0] * right[0] + left[1] * right[1] + left[2] * right[2]


def _correct_auto_solid_angles(angles: np.ndarray, triangles: np.ndarray) -> None:
    """Make each row sum to 2π: add half of the deficit to the vertex, half to its 1-ring."""
    deficit = 2 * np.pi - angles.sum(axis=1)
    vertices, neighbours = triangles.ravel(), np.roll(triangles, 1, axis=1).ravel()
    angles[vertices, neighbours] += (deficit / (2 * np.bincount(vertices)))[vertices]
    angles[np.diag_indices_from(angles)] += deficit / 2
