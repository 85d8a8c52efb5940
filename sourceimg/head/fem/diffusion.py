"""Conductivity tensors from the diffusion of water (Tuch et al. 2001; Rullmann et al. 2009).

Ions and water move along the same fibres, so a conductivity tensor is a multiple of the diffusion
tensor. The factor is one for each tissue: it makes the mean determinant that of the tissue's
isotropic conductivity.
"""

import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np
from mne.transforms import apply_trans

from ..._utils.warnings import HeadModelWarning
from ...sensors.channel_names import format_names
from .conductivity import is_positive_definite, resolve_tissue_conductivities, rotate_conductivities
from .mesh.elements import compute_volumes
from .mesh.head_mesh import HeadMesh
from .mesh.reading import read_volume
from .tissues import normalize_tissue_names

# The index of each tensor entry among the six stored components.
_LAYOUTS = {
    "fsl": [[0, 1, 2], [1, 3, 4], [2, 4, 5]],
    "dipy": [[0, 1, 3], [1, 2, 4], [3, 4, 5]],
    "mrtrix": [[0, 3, 4], [3, 1, 5], [4, 5, 2]],
}
# Eigenvalues are clipped to within this factor of the tissue's median, against noisy tensors.
_MAX_EIGENVALUE_RATIO = 5.0
_MIN_VALID_FRACTION, _WARNING_VALID_FRACTION = 0.5, 0.85


def conductivity_from_diffusion(
    mesh: HeadMesh,
    tensors: str | Path | np.ndarray,
    *,
    layout: str | None = None,
    affine: np.ndarray | None = None,
    tissues: str | Iterable[str] = ("grey", "white"),
    conductivity: Mapping[str, float] | None = None,
) -> np.ndarray:
    """Derive a conductivity tensor for each element, to pass to `sourceimg.fem_forward`.

    Parameters
    ----------
    mesh : HeadMesh
        The head mesh.
    tensors : path-like | array
        Diffusion tensors in any unit: a NIfTI file whose affine maps to the mesh's coordinates,
        or an array along the mesh's axes, of shape (n_x, n_y, n_z, 3, 3) or (n_elements, 3, 3).
    layout : "fsl" | "dipy" | "mrtrix"
        The program that wrote the file, which determines the order and axes of the six components.
        DIPY is assumed to have used the b-vectors of an FSL or BIDS file as they are.
    affine : array, shape (4, 4)
        For an array of voxels, from their indices to the mesh's frame in millimetres.
    tissues : str | sequence of str
        The anisotropic tissues. Their elements with no positive definite tensor stay isotropic.
    conductivity : dict | None
        The isotropic conductivities that differ from the defaults.

    Returns
    -------
    conductivity : array, shape (n_elements, 3, 3)
        In S/m.
    """
    isotropic = resolve_tissue_conductivities(mesh, conductivity)
    anisotropic_tissues = normalize_tissue_names(tissues)
    if missing := [name for name in anisotropic_tissues if name not in isotropic]:
        raise ValueError(
            f"The mesh has no {format_names(missing)}; choose the anisotropic tissues among "
            f"{format_names(mesh.tissues, 14)}."
        )
    if isinstance(tensors, str | Path):
        tensors, affine = _read_tensors(Path(tensors), layout)
    diffusion = _sample_tensors(mesh, np.asarray(tensors), affine)
    sigmas = np.array([*isotropic.values()])[mesh.labels, None, None] * np.eye(3)
    for name in anisotropic_tissues:
        indices = np.flatnonzero(mesh.get_tissue_mask(name))
        is_valid = is_positive_definite(diffusion[indices])
        message = (
            f"Only {is_valid.mean():.0%} of the elements of {name} have a positive definite "
            "diffusion tensor; check the layout, and that they are registered to the mesh."
        )
        if is_valid.mean() < _MIN_VALID_FRACTION:
            raise ValueError(message)
        if is_valid.mean() < _WARNING_VALID_FRACTION:
            warnings.warn(f"{message} The others stay isotropic.", HeadModelWarning, stacklevel=2)
        indices = indices[is_valid]
        volumes = compute_volumes(mesh.points, mesh.elements[indices])[0]
        sigmas[indices] = isotropic[name] * _normalize_tensors(diffusion[indices], volumes)
    return sigmas


def _normalize_tensors(tensors: np.ndarray, volumes: np.ndarray) -> np.ndarray:
    eigenvalues, eigenvectors = np.linalg.eigh(tensors)
    median = np.cbrt(np.median(eigenvalues.prod(axis=1)))
    eigenvalues = eigenvalues.clip(median / _MAX_EIGENVALUE_RATIO, median * _MAX_EIGENVALUE_RATIO)
    eigenvalues /= np.cbrt(np.average(eigenvalues.prod(axis=1), weights=volumes))
    return (eigenvectors * eigenvalues[:, None]) @ eigenvectors.mT


def _read_tensors(path: Path, layout: str | None) -> tuple[np.ndarray, np.ndarray]:
    if layout not in _LAYOUTS:
        raise ValueError(
            f"layout is {layout!r}; name the program that wrote the tensors: {', '.join(_LAYOUTS)}."
        )
    values, affine = read_volume(path)
    if values.shape[3:] != (6,):
        raise ValueError(f"{path} has shape {values.shape}; expected 6 tensor entries per voxel.")
    tensors = values[..., _LAYOUTS[layout]]
    if layout == "mrtrix":
        return tensors, affine
    # FSL and DIPY use the b-vector axes: the voxel axes, with the first flipped if right-handed.
    flip = -1 if np.linalg.det(affine) > 0 else 1
    rotated = rotate_conductivities(tensors.reshape(-1, 3, 3), affine * [flip, 1, 1, 1])
    return rotated.reshape(tensors.shape), affine


def _sample_tensors(mesh: HeadMesh, tensors: np.ndarray, affine: np.ndarray | None) -> np.ndarray:
    """Return the tensor of the voxel at each element's centre; zero if there is none."""
    if tensors.shape == (len(mesh.elements), 3, 3):
        sampled = tensors.astype(float)
    elif tensors.shape[3:] == (3, 3) and affine is not None:
        voxels = np.rint(apply_trans(np.linalg.inv(affine), 1e3 * mesh.centres)).astype(int)
        is_inside = ((voxels >= 0) & (voxels < tensors.shape[:3])).all(axis=1)
        sampled = np.zeros((len(voxels), 3, 3))
        sampled[is_inside] = tensors[tuple(voxels[is_inside].T)]
    else:
        raise ValueError(
            f"The tensors have shape {tensors.shape}; give ({len(mesh.elements)}, 3, 3), or "
            "(n_x, n_y, n_z, 3, 3) with an affine."
        )
    sampled[~np.isfinite(sampled).all(axis=(1, 2))] = 0
    return sampled
