"""Linear tetrahedra and trilinear hexahedra, with their corners in VTK's order."""

from functools import cache
from typing import NamedTuple

import numpy as np

from ...._utils.jit import entry_point, inlined
from ..dependencies import skfem

CORNERS = {
    4: np.array([[0, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 1]]),
    8: np.array([[x, y, z] for z in (0, 1) for x, y in ((0, 0), (1, 0), (1, 1), (0, 1))]),
}
# Each runs anticlockwise, seen from outside.
FACES = {
    4: np.array([[0, 2, 1], [0, 1, 3], [1, 2, 3], [0, 3, 2]]),
    8: np.array(
        [[0, 3, 2, 1], [4, 5, 6, 7], [0, 1, 5, 4], [1, 2, 6, 5], [2, 3, 7, 6], [3, 0, 4, 7]]
    ),
}
MIRRORED_CORNERS = {4: [0, 2, 1, 3], 8: [4, 5, 6, 7, 0, 1, 2, 3]}


class QuadratureRule(NamedTuple):
    """A quadrature rule: the reference element's ∇φ at each point, (point, axis, corner)."""

    derivatives: np.ndarray
    weights: np.ndarray


@cache
def get_quadrature_rule(n_corners: int) -> QuadratureRule:
    """Return scikit-fem's basis at points that integrate an undistorted element exactly."""
    if n_corners == 4:
        element, points, weights = skfem.ElementTetP1(), np.full((3, 1), 0.25), np.array([1 / 6])
    else:
        element = skfem.ElementHex1()
        points, weights = skfem.quadrature.get_quadrature(element, 3)
    order = [element.doflocs.tolist().index(corner) for corner in CORNERS[n_corners].tolist()]
    derivatives = np.array([element.lbasis(points, index)[1] for index in order], float)
    return QuadratureRule(np.ascontiguousarray(derivatives.T), weights)


@inlined
def _compute_tangent(points: np.ndarray, element: np.ndarray, derivatives: np.ndarray) -> tuple:
    x = y = z = 0.0
    for corner in range(len(element)):
        node, derivative = element[corner], derivatives[corner]
        x += derivative * points[node, 0]
        y += derivative * points[node, 1]
        z += derivative * points[node, 2]
    return x, y, z


@inlined
def _compute_cross(a: tuple, b: tuple) -> tuple:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@inlined
def compute_gradients(
    points: np.ndarray, element: np.ndarray, derivatives: np.ndarray, gradients: np.ndarray
) -> float:
    """Write ``J⁻ᵀ ∇φ`` of each corner at one point to ``gradients``, and return ``det J``."""
    u = _compute_tangent(points, element, derivatives[0])
    v = _compute_tangent(points, element, derivatives[1])
    w = _compute_tangent(points, element, derivatives[2])
    a, b, c = _compute_cross(v, w), _compute_cross(w, u), _compute_cross(u, v)
    determinant = u[0] * a[0] + u[1] * a[1] + u[2] * a[2]
    inverse = 1 / determinant
    for corner in range(len(element)):
        p, q, r = (derivatives[0, corner], derivatives[1, corner], derivatives[2, corner])
        gradients[0, corner] = (p * a[0] + q * b[0] + r * c[0]) * inverse
        gradients[1, corner] = (p * a[1] + q * b[1] + r * c[1]) * inverse
        gradients[2, corner] = (p * a[2] + q * b[2] + r * c[2]) * inverse
    return determinant


@entry_point
def _integrate_volumes(points: np.ndarray, elements: np.ndarray, rule: QuadratureRule) -> tuple:
    volumes, min_volumes = np.zeros(len(elements)), np.full(len(elements), np.inf)
    gradients, reference_volume = np.empty((3, elements.shape[1])), rule.weights.sum()
    for index in range(len(elements)):
        for point in range(len(rule.weights)):
            determinant = compute_gradients(
                points, elements[index], rule.derivatives[point], gradients
            )
            volumes[index] += rule.weights[point] * determinant
            min_volumes[index] = min(min_volumes[index], reference_volume * determinant)
    return volumes, min_volumes


def compute_volumes(points: np.ndarray, elements: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each element's signed volume, and the volume at its minimum ``det J``."""
    return _integrate_volumes(points, elements, get_quadrature_rule(elements.shape[1]))
