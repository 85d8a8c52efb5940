"""Volume estimates as NIfTI, in the scanner frame of the subject's MRI."""

from pathlib import Path

import nibabel
import numpy as np
from scipy.spatial import KDTree

from .._utils.files.atomic import stage_directory
from .scene.head import MM, HeadGeometry
from .scene.maps import SourceMap

SUFFIXES = (".nii", ".nii.gz")
_MIN_VOXEL_SIZE, _MAX_VOXEL_SIZE = 2.0, 5.0  # mm, for locations that are not on a grid


def get_unsupported_reason(head: HeadGeometry) -> str | None:
    """Return why estimates in ``head`` cannot be written as NIfTI, or ``None`` if they can."""
    if head.n_cortical == len(head.positions):
        return "NIfTI is for volume source spaces; use stc.save() for a cortical estimate."
    if head.anatomy.mri is None:
        return "NIfTI export requires the subject's mri/T1.mgz; pass subject and subjects_dir."
    return None


def write_nifti(
    source_map: SourceMap, head: HeadGeometry, path: Path, overwrite: bool = False
) -> None:
    """Write one volume per sample. The cortical part of a mixed source space is omitted."""
    if reason := get_unsupported_reason(head):
        raise ValueError(reason)
    if not path.name.endswith(SUFFIXES):
        raise ValueError(f"path must end in .nii or .nii.gz, got {path}.")
    if path.exists() and not overwrite:
        raise FileExistsError(f"{path} exists; choose another name, or pass overwrite=True.")
    points = MM * head.anatomy.to_mri(head.positions[head.n_cortical :])
    location_indices, to_surface = _voxelize_locations(points)
    background = np.zeros(len(source_map.times))
    values = np.vstack([source_map.values[head.n_cortical :], background], dtype=np.float32)
    mri = nibabel.MGHImage.from_filename(str(head.anatomy.mri)).header
    affine = mri.get_vox2ras() @ np.linalg.inv(mri.get_vox2ras_tkr()) @ to_surface
    image = nibabel.Nifti1Image(values[location_indices], affine)
    frame = "mni" if head.anatomy.is_template else "scanner"
    image.set_sform(affine, frame)
    image.set_qform(affine, frame)
    header = image.header
    header.set_xyzt_units("mm", "sec")
    header["pixdim"][4] = np.diff(source_map.times).mean() if len(source_map.times) > 1 else 1
    header["toffset"], header["descrip"] = source_map.times[0], source_map.unit.label.encode()
    with stage_directory(path.parent) as temporary_directory:
        image.to_filename(temporary_directory / path.name)


def _voxelize_locations(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each voxel's location index (-1 for none) and the voxel-to-point affine.

    A grid aligned with the MRI's axes gets one voxel per location. Other source spaces are
    resampled to smaller voxels by nearest-neighbour interpolation.
    """
    tree, origin = KDTree(points), points.min(axis=0)
    spacing = float(np.median(tree.query(points, [2])[0])) if len(points) > 1 else _MAX_VOXEL_SIZE
    step, max_distance = spacing, 0.1 * spacing
    cells = (points - origin) / max(spacing, 0.5)
    if spacing < 0.5 or np.abs(cells - cells.round()).max() > 0.02:
        step = float(np.clip(spacing / 2, _MIN_VOXEL_SIZE, _MAX_VOXEL_SIZE))
        max_distance = 0.87 * max(min(spacing, 3 * step), step)
    origin -= step
    shape = np.round(np.ptp(points, axis=0) / step).astype(int) + 3
    centers = origin + step * np.moveaxis(np.indices(tuple(shape)), 0, -1)
    distances, location_indices = tree.query(centers, distance_upper_bound=max_distance)
    affine = nibabel.affines.from_matvec(step * np.eye(3), origin)
    return np.where(np.isinf(distances), -1, location_indices), affine
