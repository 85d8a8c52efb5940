"""Holes in the skull of a labelled volume.

Elements that share a single node are electrically coupled, so skin must not touch intracranial
tissue even at a corner. Such a leak is a discretisation artefact, and is always closed.
"""

import numpy as np
from mne.transforms import apply_trans
from scipy import ndimage

from ...forward import format_position
from ..tissues import BONE, INSIDE_SKULL, OUTSIDE_SKULL

HOLE_POLICIES = ("refuse", "close", "keep")
# The spinal cord leaves the skull within this distance of the brain's lowest point, or below it.
_SKULL_BASE_HEIGHT = 0.015
# In m²: an upper bound on the axial cross-section of the spinal cord and its CSF.
_MAX_SPINAL_CANAL_AREA = 10e-4


def _dilate_mask(mask: np.ndarray, *, at_corners: bool) -> np.ndarray:
    """Dilate ``mask`` by one voxel, with 26-connectivity if ``at_corners`` and else 6."""
    if at_corners:
        return ndimage.maximum_filter(mask, 3, mode="constant")
    return np.logical_or.reduce([ndimage.maximum_filter1d(mask, 3, axis) for axis in range(3)])


def _get_compartment_masks(volume: np.ndarray, names: tuple[str, ...]) -> list[np.ndarray]:
    return [np.isin(names, group)[volume] for group in (INSIDE_SKULL, OUTSIDE_SKULL)]


def _find_skull_base(inside: np.ndarray, affine: np.ndarray) -> float:
    """Return the height at which the intracranial cross-section exceeds the spinal canal's."""
    heights = np.argwhere(inside) @ affine[2, :3] + affine[2, 3]
    thickness = np.abs(affine[2, :3]).max()
    counts = np.bincount(np.rint((heights - heights.min()) / thickness).astype(int))
    areas = counts * abs(np.linalg.det(affine)) / thickness
    return heights.min() + thickness * np.argmax(areas > _MAX_SPINAL_CANAL_AREA)


def find_skull_openings(
    volume: np.ndarray, names: tuple[str, ...], affine: np.ndarray, holes: str
) -> np.ndarray:
    """Return the positions of the openings to keep, in metres, by the policy ``holes``."""
    if not set(names) & set(BONE):
        return np.empty((0, 3))
    inside, outside = _get_compartment_masks(volume, names)
    contacts = outside & _dilate_mask(inside, at_corners=False)
    positions = apply_trans(affine, np.argwhere(contacts))
    if holes == "keep" or not len(positions):
        return positions
    if holes == "close":
        return positions[:0]
    is_hole = positions[:, 2] > _find_skull_base(inside, affine) + _SKULL_BASE_HEIGHT
    if is_hole.any():
        contacts[contacts] = is_hole
        components = ndimage.label(contacts, np.ones((3, 3, 3)))[0][contacts]
        largest = positions[is_hole][components == np.bincount(components).argmax()]
        count = f"{components.max()} holes" if components.max() > 1 else "a hole"
        raise ValueError(
            f"The skull has {count}: the skin touches the inside of the skull in {is_hole.sum():,} "
            f"voxels, most of them around {format_position(np.median(largest, axis=0))}. Current "
            "would leak through; give holes='close' to fill that with bone, or holes='keep' if it "
            "is real, as after surgery or where a nerve leaves."
        )
    return positions


def close_skull_leaks(
    volume: np.ndarray, names: tuple[str, ...], affine: np.ndarray, openings: np.ndarray
) -> np.ndarray:
    """Relabel as bone the outer voxels that touch intracranial ones, except at ``openings``."""
    if not (bones := [name for name in BONE if name in names]):
        return volume
    inside, outside = _get_compartment_masks(volume, names)
    leaks = outside & _dilate_mask(inside, at_corners=True)
    if len(openings):
        is_open = np.zeros(volume.shape, bool)
        voxels = np.rint(apply_trans(np.linalg.inv(affine), openings)).astype(int)
        is_open[tuple(np.clip(voxels, 0, np.array(volume.shape) - 1).T)] = True
        leaks &= ~_dilate_mask(is_open, at_corners=True)
    return np.where(leaks, np.uint8(names.index(bones[0])), volume)
