"""Geometry-adapted hexahedra: shift nodes to the tissue boundaries (after Camacho et al. 1997).

Each node first moves to the mean centre of its incident interface faces. That preserves a flat
interface and maps a 45° staircase to a plane. But it shrinks thin layers, as coarsening does, and
a loss of a third of the CSF volume raises EEG amplitudes by a tenth. So further iterations move
each tissue boundary along its normal until the local tissue volume matches the segmentation.
"""

from itertools import product

import numpy as np
from scipy import ndimage

from .elements import compute_volumes

# The factor on the initial displacement. At 1, the corners of some elements become degenerate.
_SHIFT_FACTOR = 0.9
# Displacements are reduced until each element's det J is at least this fraction of a voxel's.
_MIN_VOLUME_FRACTION = 0.1
# The standard deviation, in voxels, of the Gaussian window in which volumes are compared.
_SMOOTHING_STD = 2.0
_ITERATION_COUNT = 4
# In voxels, per iteration.
_MAX_DISPLACEMENT = 0.2


def shift_nodes(
    nodes: np.ndarray, elements: np.ndarray, volume: np.ndarray, fractions: dict[int, np.ndarray]
) -> np.ndarray:
    """Return the shifted node positions, in voxels.

    ``nodes`` are grid indices: node (i, j, k) is the low corner of voxel (i, j, k). ``volume`` has
    each voxel's label, and ``fractions`` each voxel's volume fraction for each label except air.
    """
    flat_indices = np.ravel_multi_index(tuple(nodes.T), volume.shape)
    offsets = np.ravel_multi_index(tuple(np.indices((2, 2, 2))), volume.shape)
    adjacent_labels = volume.ravel()[flat_indices - offsets[::-1, ::-1, ::-1, None]]
    is_moving = (adjacent_labels != adjacent_labels[0, 0, 0]).any(axis=(0, 1, 2))
    adjacent_labels, flat_indices = adjacent_labels[..., is_moving], flat_indices[is_moving]
    elements = elements[is_moving[elements].any(axis=1)]
    voxels = np.ravel_multi_index(tuple(nodes[elements[:, 0]].T), volume.shape)
    tissues = [
        _TissueBoundary(adjacent_labels == label, flat_indices, volume == label, fractions[label])
        for label in fractions
    ]
    all_areas = sum(tissue.areas for tissue in tissues) + 1e-9

    points, displacements = nodes.astype(float), np.zeros(nodes.shape)
    displacements[is_moving] = _compute_initial_displacements(adjacent_labels)
    voxel_volumes = np.ones(volume.shape, np.float32)
    for _ in range(_ITERATION_COUNT):
        points, volumes = _apply_displacements(points, elements, displacements)
        voxel_volumes.ravel()[voxels] = volumes
        corrections = sum(tissue.compute_volume_correction(voxel_volumes) for tissue in tissues)
        displacements[is_moving] = np.transpose(corrections / all_areas)
    return _apply_displacements(points, elements, displacements)[0]


def _compute_initial_displacements(adjacent_labels: np.ndarray) -> np.ndarray:
    """Return the initial shifts, from ``adjacent_labels`` of shape (2, 2, 2, n_nodes)."""
    n_nodes = adjacent_labels.shape[-1]
    displacements, n_faces = np.zeros((3, n_nodes)), np.zeros(n_nodes)
    for axis in range(3):
        below, above = np.moveaxis(adjacent_labels, axis, 0)
        for sides in product((0, 1), repeat=2):
            is_interface = below[sides] != above[sides]
            n_faces += is_interface
            displacements += np.insert(np.subtract(sides, 0.5), axis, 0)[:, None] * is_interface
    return (_SHIFT_FACTOR * displacements / n_faces).T


class _TissueBoundary:
    """One tissue's surface, as an outward area vector at each moving node."""

    def __init__(
        self,
        adjacent_labels: np.ndarray,
        flat_indices: np.ndarray,
        is_tissue: np.ndarray,
        fractions: np.ndarray,
    ) -> None:
        self._flat_indices, self._is_tissue, self._fractions = flat_indices, is_tissue, fractions
        halves = [np.moveaxis(adjacent_labels, axis, 0).mean(axis=(1, 2)) for axis in range(3)]
        self._normals = np.array([below - above for below, above in halves])
        self.areas = np.linalg.norm(self._normals, axis=0)
        areas = np.zeros(fractions.shape, np.float32)
        areas.ravel()[flat_indices] = self.areas
        self._local_areas = self._smooth_at_nodes(areas) + 1e-9

    def _smooth_at_nodes(self, values: np.ndarray) -> np.ndarray:
        smoothed = ndimage.gaussian_filter(values, _SMOOTHING_STD, mode="constant", truncate=3)
        return smoothed.ravel()[self._flat_indices]

    def compute_volume_correction(self, voxel_volumes: np.ndarray) -> np.ndarray:
        """Return the displacement that restores the local volume, times the node's area."""
        missing = self._smooth_at_nodes(self._fractions - voxel_volumes * self._is_tissue)
        distances = np.clip(missing / self._local_areas, -_MAX_DISPLACEMENT, _MAX_DISPLACEMENT)
        return self._normals * distances


def _apply_displacements(
    points: np.ndarray, elements: np.ndarray, displacements: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return shifted nodes and element volumes; halve shifts that make elements degenerate."""
    displacements = displacements.copy()
    volumes, min_volumes = compute_volumes(points + displacements, elements)
    while (is_degenerate := min_volumes < _MIN_VOLUME_FRACTION).any():
        is_damped = np.zeros(len(points), bool)
        is_damped[elements[is_degenerate]] = True
        displacements[is_damped] *= np.where(abs(displacements[is_damped]) > 0.02, 0.5, 0)
        changed = is_damped[elements].any(axis=1)
        shifted = points + displacements
        volumes[changed], min_volumes[changed] = compute_volumes(shifted, elements[changed])
    return points + displacements, volumes
