"""The integrals over the elements that the weak form of ``∇·(σ ∇u) = ∇·J`` needs (thesis 2.12)."""

import numpy as np
from scipy import sparse

from ...._utils.jit import entry_point, inlined
from ..mesh.elements import QuadratureRule, compute_gradients, get_quadrature_rule
from ..mesh.head_mesh import HeadMesh


def assemble_stiffness(mesh: HeadMesh, sigmas: np.ndarray) -> sparse.csr_array:
    """Assemble ``∫ ∇φ_i · σ ∇φ_j``, for one scalar or one tensor ``σ`` per element."""
    pattern = mesh.neighbours
    values = np.zeros(pattern.nnz)
    rule = get_quadrature_rule(mesh.elements.shape[1])
    rows, indptr, indices = _flatten_conductivities(sigmas), pattern.indptr, pattern.indices
    _assemble_entries(mesh.points, mesh.elements, rule, rows, indptr, indices, values)
    return sparse.csr_array((values, pattern.indices.copy(), pattern.indptr.copy()), pattern.shape)


def compute_element_currents(
    points: np.ndarray, elements: np.ndarray, sigmas: np.ndarray
) -> np.ndarray:
    """``∫ σ ∇φ`` over each element, shape (n_elements, 3, n_corners)."""
    rule = get_quadrature_rule(elements.shape[1])
    return _integrate_currents(points, elements, rule, _flatten_conductivities(sigmas))


def _flatten_conductivities(sigmas: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(sigmas.reshape(len(sigmas), 9 if sigmas.ndim == 3 else 1))


@inlined
def _apply_conductivity(
    sigma: np.ndarray, weight: float, gradients: np.ndarray, out: np.ndarray
) -> None:
    """Write ``weight σ ∇φ`` to ``out``; ``sigma`` holds one number, or a tensor's nine."""
    for axis in range(3):
        for corner in range(out.shape[1]):
            if len(sigma) == 1:
                out[axis, corner] = weight * sigma[0] * gradients[axis, corner]
            else:
                out[axis, corner] = weight * (
                    sigma[3 * axis] * gradients[0, corner]
                    + sigma[3 * axis + 1] * gradients[1, corner]
                    + sigma[3 * axis + 2] * gradients[2, corner]
                )


@inlined
def _find_entry_index(indices: np.ndarray, start: int, stop: int, column: int) -> int:
    """Return the index of ``column`` in a sorted row; counting beats bisection on short rows."""
    index = start
    for entry in range(np.uint64(start), np.uint64(stop)):
        index += indices[entry] < column
    return index


@entry_point
def _assemble_entries(
    points: np.ndarray,
    elements: np.ndarray,
    rule: QuadratureRule,
    sigmas: np.ndarray,
    starts: np.ndarray,
    indices: np.ndarray,
    values: np.ndarray,
) -> None:
    count = elements.shape[1]
    gradients, currents = np.empty((3, count)), np.empty((3, count))
    local = np.empty((count, count))
    for index in range(len(elements)):
        element = elements[index]
        local[:] = 0
        for point in range(len(rule.weights)):
            volume = compute_gradients(points, element, rule.derivatives[point], gradients)
            weight = rule.weights[point] * volume
            _apply_conductivity(sigmas[index], weight, gradients, currents)
            for i in range(count):
                x, y, z = currents[0, i], currents[1, i], currents[2, i]
                for j in range(i + 1):
                    local[i, j] += x * gradients[0, j] + y * gradients[1, j] + z * gradients[2, j]
        for i in range(count):
            start, stop = starts[element[i]], starts[element[i] + 1]
            for j in range(count):
                entry = _find_entry_index(indices, start, stop, element[j])
                values[entry] += local[max(i, j), min(i, j)]


@entry_point
def _integrate_currents(
    points: np.ndarray, elements: np.ndarray, rule: QuadratureRule, sigmas: np.ndarray
) -> np.ndarray:
    count = elements.shape[1]
    gradients, currents = np.empty((3, count)), np.empty((3, count))
    totals = np.zeros((len(elements), 3, count))
    for index in range(len(elements)):
        for point in range(len(rule.weights)):
            volume = compute_gradients(points, elements[index], rule.derivatives[point], gradients)
            _apply_conductivity(sigmas[index], rule.weights[point] * volume, gradients, currents)
            for axis in range(3):
                for corner in range(count):
                    totals[index, axis, corner] += currents[axis, corner]
    return totals
