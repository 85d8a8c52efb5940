"""Resolve labels, region names and atlases to source locations, and to rows of a kernel."""

from collections.abc import Sequence
from functools import reduce
from typing import TYPE_CHECKING

import mne
import numpy as np

from ..._utils.checks import check_type
from ...sensors.spectra import DataWindow
from ..orientation import TEMPLATE_SUBJECTS
from ..solution_space import SolutionSpace
from ..source_table import find_anatomy
from .kernel import FactoredKernel

if TYPE_CHECKING:
    from ...head.anatomy.subject import Anatomy

type Label = str | mne.Label | mne.BiHemiLabel
type Labels = Label | Sequence[Label]

DEFAULT_ATLAS = "aparc"


def _get_cortex_mask(space: SolutionSpace) -> np.ndarray:
    """Return the mask of the locations on the two cortical surfaces."""
    parts = space.vertices[:2] if space.kind in ("surface", "mixed") else ()
    return np.arange(len(space.positions)) < sum(map(len, parts))


def _find_subject_anatomy(space: SolutionSpace) -> "Anatomy":
    is_unknown = space.subjects_dir is None and space.subject not in (None, *TEMPLATE_SUBJECTS)
    subjects_dir = mne.get_config("SUBJECTS_DIR") if is_unknown else None
    if (anatomy := find_anatomy(space, None, subjects_dir)) is None:
        raise ValueError(
            "These labels require the anatomy; pass subjects_dir, with a forward model of a "
            "FreeSurfer subject or of the template."
        )
    return anatomy


def find_label_indices(
    space: SolutionSpace, labels: Labels, atlas: str
) -> list[tuple[str, np.ndarray]]:
    """Return the name and the location indices of each label.

    A single string may be an atlas, which stands for its regions that contain a location.
    """
    items = list(labels) if isinstance(labels, list | tuple | np.ndarray) else [labels]
    if not items:
        raise ValueError("labels is empty; pass mne.Label objects, region names or an atlas.")
    for item in items:
        check_type("A label", item, Label.__value__, "an mne.Label, a region name or an atlas")
    on_cortex = _get_cortex_mask(space)
    if on_cortex.any() and not any(isinstance(item, str) for item in items):
        return [(item.name, np.flatnonzero(space.get_label_mask(item))) for item in items]  # type: ignore[union-attr]
    # This loads nibabel, which mne.Label objects on a surface do not need.
    from ...head.anatomy.labels import make_label_filter

    anatomy = _find_subject_anatomy(space)
    parts = np.split(anatomy.to_mri(space.positions), [on_cortex.sum()])
    if is_atlas := isinstance(labels, str) and (
        labels.startswith(DEFAULT_ATLAS) or (anatomy.folder / f"label/lh.{labels}.annot").is_file()
    ):
        atlas = str(labels)
    names = np.full(len(on_cortex), "")
    if any(isinstance(item, str) for item in items):
        cortex = anatomy.get_region_names(parts[0], atlas, on_cortex=True)
        names = np.concatenate([cortex, anatomy.get_region_names(parts[1], atlas)])
    if is_atlas:
        items = sorted(set(names) - {""})

    def find_indices(item: Label) -> tuple[str, np.ndarray]:
        name = item if isinstance(item, str) else item.name
        if not (isinstance(item, str) and item and (mask := names == item).any()):
            is_inside = make_label_filter(anatomy, item, atlas)
            mask = np.concatenate([is_inside(parts[0], True), is_inside(parts[1], False)])
        if not mask.any():
            raise ValueError(f"The label {name!r} contains no location; use a finer source space.")
        return name, np.flatnonzero(mask)

    return [find_indices(item) for item in items]


def _compute_sign_flip(normals: np.ndarray) -> np.ndarray:
    """Return the signs that align ``normals`` with their principal axis, as in MNE."""
    projections = normals @ np.linalg.eigh(normals.T @ normals)[1][:, -1]
    return np.sign(projections) * (-1 if projections.mean() < 0 else 1)


def make_label_kernel(
    kernel: FactoredKernel, labels: Labels, atlas: str, *windows: DataWindow
) -> np.ndarray:
    """Return the map from sensor data to label time courses, shape (n_labels, n_channels).

    A label without normals takes the direction in which its mean current varies most over
    ``windows``.
    """
    space = kernel.space
    members = [indices for _, indices in find_label_indices(space, labels, atlas)]
    has_normal = _get_cortex_mask(space) | (space.basis.shape[1] == 1)
    normals = space.normals if kernel.vertex_normals is None else kernel.vertex_normals
    is_free = np.array([not has_normal[indices].all() for indices in members])
    rows = np.zeros((len(members), 3, kernel.blocks.shape[2]))
    for index, indices in enumerate(members):
        axes = kernel.axes[indices] / len(indices)
        if not is_free[index]:
            flipped = _compute_sign_flip(normals[indices])[:, None] * space.normals[indices]
            axes = axes @ flipped[..., None]
        rows[index, : axes.shape[2]] = np.tensordot(axes, kernel.blocks[indices], ((0, 1), (0, 1)))
    rows = reduce(np.matmul, kernel.factors, np.vstack(list(rows))).reshape(len(rows), 3, -1)
    if is_free.any():
        rows[is_free, 0] = _project_on_principal_axes(rows[is_free], windows)
    return rows[:, 0]


def _project_on_principal_axes(rows: np.ndarray, windows: Sequence[DataWindow]) -> np.ndarray:
    """Combine each label's three ``rows`` along the direction of its largest variance."""
    scatter = np.zeros((len(rows), 3, 3))
    for window in windows:
        for *_, data in window.iter_chunks():
            # A constant offset of the sensors is no activity, unless it is the only sample.
            offset = data.mean(axis=1, keepdims=True) if data.shape[1] > 1 else 0
            currents = np.tensordot(rows, data - offset, 1)
            scatter += currents @ currents.mT
    directions = np.linalg.eigh(scatter)[1][..., -1]
    directions *= np.sign(np.take_along_axis(directions, np.abs(directions).argmax(1)[:, None], 1))
    return np.vecmat(directions, rows)
