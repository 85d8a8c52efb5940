"""Build and validate a `HeadMesh` from node and element arrays."""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from ...._utils.docs import fill_doc
from ....sensors.channel_names import format_names
from ...forward import format_position
from ...leadfield.geometry import METRES, is_finite_and_bounded
from ..memory import check_mesh_size
from ..tissues import Tissues, encode_tissues
from .elements import MIRRORED_CORNERS, compute_volumes
from .head_mesh import HeadMesh

# The longest side of the bounding box, from a newborn's brain to an adult's head and neck.
_HEAD_SIZE_RANGE = (0.05, 0.45)
# An element below this fraction of the median volume is degenerate.
_MIN_RELATIVE_VOLUME = 1e-12


@fill_doc
def mesh_from_elements(
    points: np.ndarray,
    elements: np.ndarray,
    numbers: np.ndarray,
    tissues: Tissues = None,
    *,
    unit: str = "mm",
    frame: str = "mri",
) -> HeadMesh:
    """Build a validated head mesh from labelled tetrahedra or hexahedra.

    Parameters
    ----------
    points : array, shape (n_nodes, 3)
        The node positions.
    elements : array of int, shape (n_elements, 4) or (n_elements, 8)
        Indices of ``points``, from 0. Hexahedra have VTK's order of corners.
    numbers : array of int, shape (n_elements,)
        The tissue of each element.
    tissues : dict | "simnibs"
        The name of each number, such as ``{1: "skin", 2: "skull", 3: "brain"}``.
    %(mesh_arrays)s

    Returns
    -------
    mesh : HeadMesh
        The elements keep their order. The nodes are renumbered, without the unused ones.
    """
    points, elements, numbers = np.asarray(points, float), np.asarray(elements), np.ravel(numbers)
    _check_arrays(points, elements, numbers)
    used = np.flatnonzero(np.bincount(elements.ravel().astype(np.intp)))
    check_mesh_size(len(used), elements.shape[1])
    scale = get_unit_scale(unit, np.ptp(points[used], axis=0).max())
    # Sort the nodes spatially: memory locality makes the solver several times faster.
    cells = np.floor(points[used] / np.ptp(points[used], axis=0).max() * np.cbrt(len(used)))
    used = used[np.lexsort(cells.T)]
    new_indices = np.zeros(len(points), np.int32)
    new_indices[used] = np.arange(len(used))
    points, elements = scale * points[used], np.ascontiguousarray(new_indices[elements])
    # The corner orientation depends on the program, but is consistent within a mesh.
    if np.median(compute_volumes(points, elements)[0]) < 0:
        elements = np.ascontiguousarray(elements[:, MIRRORED_CORNERS[elements.shape[1]]])
    mesh = HeadMesh(points, elements, *encode_tissues(numbers, tissues), frame)
    _check_shapes(mesh)
    _check_connected(mesh)
    return mesh


def get_unit_scale(unit: str, size: float) -> float:
    """Return metres per ``unit``; raise if ``size`` units is not a plausible head size."""
    if unit not in METRES:
        raise ValueError(f"unit is {unit!r}; choose one of {', '.join(METRES)}.")
    low, high = _HEAD_SIZE_RANGE
    plausible = [name for name, metres in METRES.items() if low < size * metres < high]
    if unit not in plausible:
        remedy = f"give unit={plausible[0]!r}" if plausible else "scale it to millimetres"
        raise ValueError(
            f"The head is {size:.3g} {unit} long, so its unit is wrong: a head measures "
            f"{1e3 * low:.0f} to {1e3 * high:.0f} mm; {remedy}."
        )
    return METRES[unit]


def _check_arrays(points: np.ndarray, elements: np.ndarray, numbers: np.ndarray) -> None:
    if points.shape[1:] != (3,) or elements.shape[1:] not in [(4,), (8,)] or not elements.size:
        raise ValueError(
            f"The points have shape {points.shape} and the elements {elements.shape}; they must "
            "be (n_nodes, 3), and (n_elements, 4) for tetrahedra or (n_elements, 8) for hexahedra."
        )
    if len(numbers) != len(elements):
        raise ValueError(f"Got {len(numbers):,} tissue labels for {len(elements):,} elements.")
    if elements.dtype.kind not in "iu" or elements.min() < 0 or elements.max() >= len(points):
        raise ValueError(
            f"The elements must hold integers from 0 to {len(points) - 1}, but hold "
            f"{elements.dtype} from {elements.min()} to {elements.max()}."
        )
    if not is_finite_and_bounded(points):
        raise ValueError("points contains NaN, infinite or out-of-range values.")


def _describe_elements(mesh: HeadMesh, is_bad: np.ndarray) -> str:
    first, names = is_bad.argmax(), [mesh.tissues[i] for i in np.unique(mesh.labels[is_bad])]
    centre = mesh.points[mesh.elements[first]].mean(axis=0)
    return f"in {format_names(names)}; the first is element {first} at {format_position(centre)}"


def _check_shapes(mesh: HeadMesh) -> None:
    volumes, min_volumes = compute_volumes(mesh.points, mesh.elements)
    if (is_bad := min_volumes <= _MIN_RELATIVE_VOLUME * abs(np.median(volumes))).any():
        raise ValueError(
            f"{is_bad.sum():,} of the {len(is_bad):,} elements are inverted or flat "
            f"({_describe_elements(mesh, is_bad)}); remesh the head, or use one corner orientation "
            "for all elements."
        )


def _check_connected(mesh: HeadMesh) -> None:
    first, others = mesh.elements[:, 0], mesh.elements[:, 1:]
    edges = np.ones(others.size, bool), (np.repeat(first, others.shape[1]), others.ravel())
    graph = sparse.csr_array(edges, 2 * (len(mesh.points),))
    count, components = connected_components(graph, directed=False)
    if count > 1:
        is_disconnected = components[first] != np.bincount(components).argmax()
        raise ValueError(
            f"{is_disconnected.sum():,} elements are disconnected from the rest of the head "
            f"({_describe_elements(mesh, is_disconnected)}); remove them, or merge the nodes where "
            "tissues meet."
        )
