"""Hexahedral meshes from a labelled volume."""

import warnings

import numpy as np
from mne.transforms import apply_trans
from scipy import ndimage

from ...._utils.docs import fill_doc
from ...._utils.warnings import HeadModelWarning
from ...forward import format_position
from ..memory import check_mesh_size
from ..tissues import BONE, INSIDE_SKULL, Tissues, encode_tissues, resolve_tissue_table
from .construction import get_unit_scale
from .elements import CORNERS, MIRRORED_CORNERS
from .head_mesh import HeadMesh
from .node_shift import shift_nodes
from .skull_holes import HOLE_POLICIES, close_skull_leaks, find_skull_openings

DEFAULT_STEP = 0.002
_STEP_RANGE = (0.0004, 0.01)
_AIR = "air"
# Small disconnected islands are common in a segmentation. Above this fraction they are an error.
_MAX_ISLAND_FRACTION = 0.01
# The CSF layer must stay connected to carry current. The node shift restores its volume.
_CSF_WEIGHT = 4


@fill_doc
def mesh_from_volume(
    labels: np.ndarray,
    affine: np.ndarray,
    tissues: Tissues = None,
    *,
    unit: str = "mm",
    frame: str = "mri",
    step: float | None = None,
    holes: str = "refuse",
    smooth: bool = True,
) -> HeadMesh:
    """Build a hexahedral head mesh from a segmentation.

    Parameters
    ----------
    labels : array of int, shape (n_x, n_y, n_z)
        The tissue of each voxel. 0 is air, as is any number with the name ``"air"``.
    affine : array, shape (4, 4)
        From the indices of a voxel to its centre, in ``unit``. The z axis points up.
    tissues : dict | "simnibs"
        The name of each number, such as ``{1: "skin", 2: "skull", 3: "brain"}``.
    %(mesh_arrays)s
    step : float | None
        The edge of an element, in metres: by default 2 mm, or the voxels' if that is longer.
        Each element gets its majority tissue, but resampling never opens the skull.
    holes : "refuse" | "close" | "keep"
        What to do where the skin shares a face with the inside of the skull. ``"refuse"`` allows
        that only at the base, where the spinal cord leaves.
    smooth : bool
        Whether to shift interface nodes, which smooths the staircase while each tissue
        keeps its volume.

    Returns
    -------
    mesh : HeadMesh
        One hexahedron per resampled voxel of the head.
    """
    labels, affine = np.asarray(labels), np.array(affine, float)
    _check_arguments(labels, affine, step, holes)
    volume, names = encode_tissues(np.pad(labels, 1), resolve_tissue_table(tissues) | {0: _AIR})
    air = names.index(_AIR)
    volume, affine = _crop_volume(volume, air, affine)
    head_size = (np.subtract(volume.shape, 2) * _get_voxel_size(affine)).max()
    affine[:3] *= get_unit_scale(unit, head_size)
    voxel_size = _get_voxel_size(affine)
    ratios = np.maximum(DEFAULT_STEP / voxel_size, 1) if step is None else step / voxel_size
    check_mesh_size(int((volume != air).sum() / ratios.prod()), 8)

    openings = find_skull_openings(volume, names, affine, holes)
    volume = close_skull_leaks(volume, names, affine, openings)
    volume = _remove_islands(volume, air, affine, warn=True)
    fractions, affine = _compute_volume_fractions(volume, len(names), affine, ratios)
    volume = close_skull_leaks(_assign_majority_labels(fractions, names), names, affine, openings)
    volume = _remove_islands(volume, air, affine, warn=False)
    is_head = volume != air
    nodes, elements = _make_hexahedra(is_head)
    if smooth:
        tissue_fractions = {label: fractions[label] for label in range(len(names)) if label != air}
        nodes = shift_nodes(nodes, elements, volume, tissue_fractions)
    if np.linalg.det(affine) < 0:
        elements = np.ascontiguousarray(elements[:, MIRRORED_CORNERS[8]])
    points = np.ascontiguousarray(apply_trans(affine, nodes - 0.5))
    element_labels, element_tissues = encode_tissues(volume[is_head], dict(enumerate(names)))
    return HeadMesh(points, elements, element_labels, element_tissues, frame)


def _check_arguments(
    labels: np.ndarray, affine: np.ndarray, step: float | None, holes: str
) -> None:
    if labels.ndim != 3:
        raise ValueError(f"The volume has shape {labels.shape}; give one label for each voxel.")
    if affine.shape != (4, 4) or not np.isfinite(affine).all() or not np.linalg.det(affine):
        raise ValueError("The volume's affine must be an invertible 4 × 4 matrix.")
    if step is not None and not _STEP_RANGE[0] <= step <= _STEP_RANGE[1]:
        raise ValueError(
            f"A step of {step:g} m is outside {_STEP_RANGE[0]} to {_STEP_RANGE[1]}; give it in "
            f"metres, such as {DEFAULT_STEP}."
        )
    if holes not in HOLE_POLICIES:
        raise ValueError(f"holes is {holes!r}; choose one of {', '.join(HOLE_POLICIES)}.")


def _get_voxel_size(affine: np.ndarray) -> np.ndarray:
    return np.linalg.norm(affine[:3, :3], axis=0)


def _make_grid_affine(affine: np.ndarray, first: np.ndarray, ratios: np.ndarray) -> np.ndarray:
    """Return the affine of a grid that starts at index ``first`` with steps of ``ratios``."""
    return affine @ np.vstack([np.column_stack([np.diag(ratios), first]), [0, 0, 0, 1]])


def _crop_volume(padded: np.ndarray, air: int, affine: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Crop to the bounding box of the head, with one voxel of air on each side."""
    if not (boxes := ndimage.find_objects((padded != air).view(np.uint8))):
        raise ValueError("The volume is empty: every voxel is air.")
    box = tuple(slice(side.start - 1, side.stop + 1) for side in boxes[0])
    first = np.array([side.start - 1 for side in box])
    return padded[box], _make_grid_affine(affine, first, np.ones(3))


def _compute_volume_fractions(
    volume: np.ndarray, n_labels: int, affine: np.ndarray, ratios: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each label's fraction of each new voxel, shape (n_labels, ...), and the affine."""
    if np.allclose(ratios, 1, atol=1e-3):
        return volume == np.arange(n_labels)[:, None, None, None], affine
    first = 0.5 - ratios / 2
    windows = list(map(_make_resampling_matrix, volume.shape, first, ratios, strict=True))
    fractions = np.empty((n_labels, *map(len, windows)), np.float32)
    for label in range(n_labels):
        fraction = (volume == label).astype(np.float32)
        for window in windows:
            fraction = np.tensordot(fraction, window, (0, 1))
        fractions[label] = fraction
    return fractions, _make_grid_affine(affine, first, ratios)


def _assign_majority_labels(fractions: np.ndarray, names: tuple[str, ...]) -> np.ndarray:
    """Label each voxel: select the majority layer, then the majority tissue within it."""
    layers = [next((g[0] for g in (BONE, INSIDE_SKULL) if name in g), name) for name in names]
    is_same_layer = np.equal.outer(layers, layers).astype(np.float32)
    scores = 1000 * np.tensordot(is_same_layer, fractions, 1)
    for score, fraction, name in zip(scores, fractions, names, strict=True):
        score += fraction * (_CSF_WEIGHT if name == "csf" else 1)
    return scores.argmax(axis=0).astype(np.uint8)


def _make_resampling_matrix(size: int, first: float, ratio: float) -> np.ndarray:
    """Return the weight of each old voxel (column) in each new voxel (row) along one axis."""
    centres = np.clip(first + ratio * np.arange(np.ceil((size - 2) / ratio) + 2), 0, size - 1)
    # A Gaussian window, unlike a box, rarely gives ties, which argmax would bias to one tissue.
    distances = (centres[:, None] - np.arange(size)) / max(ratio, 1)
    window = np.exp(-0.5 * (distances / 0.35) ** 2) * (abs(distances) < 1.5)
    window[[0, -1]] = np.arange(size) == 0  # The padding stays air.
    return (window / window.sum(axis=1, keepdims=True)).astype(np.float32)


def _remove_islands(volume: np.ndarray, air: int, affine: np.ndarray, *, warn: bool) -> np.ndarray:
    """Keep the largest connected component, and label the others as air."""
    is_tissue = volume != air
    components, count = ndimage.label(is_tissue, np.ones((3, 3, 3)))
    if count == 0:
        raise ValueError("No tissue fills most of any element; give a smaller step.")
    if count == 1:
        return volume
    is_head = components == np.bincount(components[is_tissue]).argmax()
    disconnected = np.argwhere(is_tissue & ~is_head)
    message = (
        f"{len(disconnected):,} voxels are disconnected from the rest of the head (the first is at "
        f"{format_position(apply_trans(affine, disconnected[0]))})"
    )
    if len(disconnected) > _MAX_ISLAND_FRACTION * is_tissue.sum():
        raise ValueError(f"{message}; fill the gap between tissues, or label those voxels as air.")
    if warn:
        warnings.warn(f"{message}, and are left out.", HeadModelWarning, stacklevel=3)
    return np.where(is_head, volume, np.uint8(air))


def _make_hexahedra(is_head: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the grid indices of the nodes, and the node indices of each voxel."""
    strides = np.array([is_head[0].size, is_head.shape[2], 1])
    corners = np.flatnonzero(is_head)[:, None] + CORNERS[8] @ strides
    is_node = np.zeros(is_head.size, bool)
    is_node[corners] = True
    node_indices = np.cumsum(is_node, dtype=np.int32) - 1
    return np.ascontiguousarray(np.argwhere(is_node.reshape(is_head.shape))), node_indices[corners]
