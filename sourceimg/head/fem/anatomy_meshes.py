"""Finite-element meshes of an anatomy: three tissues from BEM surfaces, five on the template."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import mne
import nibabel
import numpy as np
from scipy import ndimage

from ..anatomy.layers import find_layer_paths
from ..anatomy.subject import Anatomy, find_subjects_dir
from ..surface import Surface, read_surface
from .mesh.voxel_grid import VoxelGrid

if TYPE_CHECKING:
    from .mesh.head_mesh import HeadMesh

DEFAULT_STEP = 0.002
_STEP_RANGE = (0.001, 0.005)
THREE_TISSUES = {1: "skin", 2: "skull", 3: "brain"}
FIVE_TISSUES = {1: "skin", 2: "skull", 3: "csf", 4: "grey", 5: "white"}
_CSF, _GREY = 3, 4
# FreeSurfer's map from fsaverage's MNI space to that of ICBM152, in millimetres.
_TO_ICBM = np.array(
    [
        [0.9975, -0.0073, 0.0176, -0.0429],
        [0.0146, 1.0009, -0.0024, 1.5496],
        [-0.0130, -0.0093, 0.9971, 1.1840],
        [0, 0, 0, 1],
    ]
)


def check_step(step: float) -> float:
    """Return the element size ``step``, or raise if it is outside `_STEP_RANGE`."""
    if not _STEP_RANGE[0] <= step <= _STEP_RANGE[1]:
        raise ValueError(
            f"Elements of {step:g} m are outside {_STEP_RANGE[0]} to {_STEP_RANGE[1]}; give the "
            f"step in metres, such as {DEFAULT_STEP}."
        )
    return step


def make_voxel_grid(points: np.ndarray, step: float) -> VoxelGrid:
    """Return a grid finer than the element size ``step``, to resolve tissue boundaries."""
    return VoxelGrid.from_points(points, max(check_step(step) / 2, _STEP_RANGE[0]))


def bem_mesh(
    subject: str, subjects_dir: str | Path | None = None, *, step: float = DEFAULT_STEP
) -> "HeadMesh":
    """Fill a FreeSurfer subject's BEM surfaces with hexahedra of skin, skull and brain.

    Parameters
    ----------
    subject, subjects_dir
        As in `sourceimg.bem_forward`.
    step : float
        The element size in metres. Where the skull is thinner, it replaces skin.

    Returns
    -------
    mesh : HeadMesh
        For `sourceimg.fem_forward`, with the same subject.

    Examples
    --------
    >>> mesh = sourceimg.bem_mesh("sample", subjects_dir, step=0.003)
    >>> forward = sourceimg.fem_forward(raw.info, mesh, "sample", subjects_dir)
    """
    layers = _read_layers(subject, find_subjects_dir(subject, subjects_dir))
    grid, labels = _label_compartments(layers, step)
    return _make_mesh(grid, labels, THREE_TISSUES, step)


def template_mesh(*, step: float = DEFAULT_STEP) -> "HeadMesh":
    """Build the template head from skin, skull, CSF, grey and white matter, with no download.

    Skin and skull are those of the template's BEM. Inside them, each element has the most probable
    tissue of the ICBM152 maps, or is grey if it lies in the template's cortex.

    Parameters
    ----------
    step : float
        The elements' size in metres.

    Returns
    -------
    mesh : HeadMesh
        For `sourceimg.fem_forward`, with the subject ``"fsaverage"``.

    Examples
    --------
    >>> forward = sourceimg.fem_forward(raw.info, sourceimg.template_mesh(), "fsaverage")
    """
    # Imported here because nilearn takes seconds to load.
    from nilearn.datasets import GM_MNI152_FILE_PATH, WM_MNI152_FILE_PATH

    anatomy = Anatomy.template()
    layers = _read_layers(anatomy.folder.name, anatomy.folder.parent)
    grid, labels = _label_compartments(layers, step)
    is_intracranial = labels == _CSF
    centres = grid.get_centres(is_intracranial)
    grey = _sample_tissue_probability(GM_MNI152_FILE_PATH, centres)
    white = _sample_tissue_probability(WM_MNI152_FILE_PATH, centres)
    labels[is_intracranial] = _CSF + np.argmax([1 - grey - white, grey, white], axis=0)
    outer, inner = anatomy.surface("pial"), anatomy.surface("white")
    if outer and inner:
        is_cortex = grid.voxelize_surface(outer) & ~grid.voxelize_surface(inner)
        labels[is_intracranial & is_cortex] = _GREY
    return _make_mesh(grid, labels, FIVE_TISSUES, step)


def _make_mesh(
    grid: VoxelGrid, labels: np.ndarray, names: dict[int, str], step: float
) -> "HeadMesh":
    # Imported here so that a study file can be validated without the extra "fem".
    from .mesh.segmentation import mesh_from_volume

    return mesh_from_volume(labels, grid.affine, names, unit="m", step=step, holes="close")


def _read_layers(subject: str, subjects_dir: Path) -> list[Surface]:
    """Read the three surfaces, from the inside out."""
    paths = find_layer_paths(subject, subjects_dir, len(THREE_TISSUES))
    layers = [read_surface(path) for path in paths]
    for path, layer in zip(paths, layers, strict=True):
        if (mne.surface.mesh_edges(layer.triangles).data != 2).any():
            raise ValueError(f"{path} is not a closed surface; make it again with watershed_bem.")
    return layers


def _label_compartments(layers: Sequence[Surface], step: float) -> tuple[VoxelGrid, np.ndarray]:
    """Label voxels as in `THREE_TISSUES`. Where surfaces cross, the inner one has priority."""
    grid = make_voxel_grid(np.vstack([layer.points for layer in layers]), step)
    interiors = [grid.voxelize_surface(layer) for layer in layers]
    labels = np.select(interiors, [3, 2, 1]).astype(np.uint8)
    if missing := [name for label, name in THREE_TISSUES.items() if label not in labels]:
        raise ValueError(
            f"The BEM surfaces enclose no voxel of {' or '.join(missing)}; inspect them with "
            "mne.viz.plot_bem."
        )
    return grid, labels


def _sample_tissue_probability(path: Path, points: np.ndarray) -> np.ndarray:
    """Interpolate an ICBM152 probability map at ``points`` in the template's MRI frame."""
    image = nibabel.Nifti1Image.from_filename(path)
    values = image.get_fdata(dtype=np.float32)
    voxels = mne.transforms.apply_trans(np.linalg.inv(image.affine) @ _TO_ICBM, 1e3 * points)
    return ndimage.map_coordinates(values, voxels.T, order=1) / values.max()
