"""Build an fsaverage subject directory from the user's copy, or MNE's and nilearn's files."""

import shutil
from pathlib import Path

import mne
import nibabel
import numpy as np
from nibabel.processing import resample_from_to
from scipy.spatial import KDTree

from ..surface import Surface
from .layers import BEM_LAYERS, get_layer_path

TEMPLATE_SUBJECT = "fsaverage"
MNE_FSAVERAGE_DIRECTORY = Path(mne.__file__).parent / "data" / TEMPLATE_SUBJECT
CORTEX_FILES = [
    f"surf/{h}.{name}" for h in ("lh", "rh") for name in ("white", "sphere", "sphere.reg")
]

_COPIED_PATTERNS = (
    *CORTEX_FILES,
    *(f"surf/?h.{name}" for name in ("pial", "inflated", "curv", "sulc")),
    *(f"mri/{name}.mgz" for name in ("T1", "brain", "aseg", "aparc+aseg")),
    "label/*.annot",
)
_MAX_SKULL_THICKNESS = 0.006
_MIN_SKULL_AND_SCALP = 0.006
# The MRI frame of fsaverage is MNI space.
_TALAIRACH = """MNI Transform File

Transform_Type = Linear;
Linear_Transform =
1 0 0 0
0 1 0 0
0 0 1 0;
"""


def write_fsaverage(directory: Path, full_directory: Path | None) -> None:
    """Write a subject directory: copy from ``full_directory`` and synthesize missing files."""
    for part in ("bem", "surf", "label", "mri/transforms"):
        (directory / part).mkdir(parents=True)
    for name in ("head", "fiducials", "trans"):
        filename = f"{TEMPLATE_SUBJECT}-{name}.fif"
        shutil.copyfile(MNE_FSAVERAGE_DIRECTORY / filename, directory / "bem" / filename)
    (directory / "mri/transforms/talairach.xfm").write_text(_TALAIRACH)
    if full_directory is None:
        _write_cortex(directory / "surf")
    else:
        for path in list_copied_paths(full_directory):
            shutil.copyfile(path, directory / path.relative_to(full_directory))
    if not get_layer_path(directory, BEM_LAYERS[0]).exists():
        _write_head_surfaces(directory)
    if not (directory / "mri/T1.mgz").exists():
        _write_mri(directory / "mri/T1.mgz")


def list_copied_paths(full_directory: Path) -> list[Path]:
    """List the files that the template copies from FreeSurfer's fsaverage."""
    paths = [path for pattern in _COPIED_PATTERNS for path in sorted(full_directory.glob(pattern))]
    layers = [get_layer_path(full_directory, layer) for layer in BEM_LAYERS]
    return paths + layers if all(path.is_file() for path in layers) else paths


def _write_head_surfaces(directory: Path) -> None:
    """Write the BEM layers by ray casting from the centre. The outer skull is synthetic."""
    (inner,) = mne.read_bem_surfaces(MNE_FSAVERAGE_DIRECTORY / "fsaverage-inner_skull-bem.fif")
    (scalp,) = mne.read_bem_surfaces(MNE_FSAVERAGE_DIRECTORY / f"{TEMPLATE_SUBJECT}-head.fif")
    centre = inner["rr"].mean(axis=0)
    offsets = _unfold_surface(Surface(inner["rr"] - centre, inner["tris"]))
    to_inner = np.linalg.norm(offsets, axis=1)
    rays = offsets / to_inner[:, None]
    to_scalp = _compute_ray_distances(rays, scalp["rr"][scalp["tris"]] - centre)
    to_scalp = np.maximum(to_scalp, to_inner + _MIN_SKULL_AND_SCALP)
    to_outer = to_inner + np.minimum((to_scalp - to_inner) / 2, _MAX_SKULL_THICKNESS)
    for layer, distance in zip(BEM_LAYERS, (to_inner, to_outer, to_scalp), strict=True):
        points = centre + distance[:, None] * rays
        mne.write_surface(get_layer_path(directory, layer), 1e3 * points, inner["tris"])


def _unfold_surface(surface: Surface) -> np.ndarray:
    """Smooth the vertices until each triangle faces outward; MNE's mesh folds behind the ears."""
    points, triangles = surface.points.copy(), surface.triangles
    edges = mne.surface.mesh_edges(triangles).astype(bool).astype(float)
    while True:
        normals = Surface(points, triangles).compute_area_vectors()
        corners = points[triangles[:, 0]]
        lengths = np.linalg.norm(normals, axis=1) * np.linalg.norm(corners, axis=1)
        is_folded = np.vecdot(normals, corners) < 0.2 * lengths
        if not is_folded.any():
            return points
        neighbours = np.unique(edges[triangles[is_folded].ravel()].indices)
        points[neighbours] = (edges[neighbours] @ points) / edges[neighbours].sum(axis=1)[:, None]


def _compute_ray_distances(rays: np.ndarray, triangles: np.ndarray) -> np.ndarray:
    """Return the distance from the origin to ``triangles`` (n, corner, xyz) along unit ``rays``.

    A ray intersects a triangle if it is a non-negative sum of the corners, at 1 / sum of weights.
    """
    centres = triangles.mean(axis=1)
    candidates = KDTree(centres / np.linalg.norm(centres, axis=1, keepdims=True)).query(rays, 32)[1]
    weights = np.einsum("rd,rtdc->crt", rays, np.linalg.inv(triangles)[candidates])
    return 1 / np.where(weights.min(axis=0) >= -1e-9, weights.sum(axis=0), 0).max(axis=1)


def _write_cortex(directory: Path) -> None:
    # Imported here because nilearn takes seconds to load and is needed only on the first run.
    from nilearn.datasets import fetch_surf_fsaverage

    files = fetch_surf_fsaverage("fsaverage5")
    shapes = {"white": "white", "pial": "pial", "inflated": "infl"}
    shapes |= {"sphere": "sphere", "sphere.reg": "sphere"}
    for hemi, side in (("lh", "left"), ("rh", "right")):
        for name, key in shapes.items():
            points, triangles = nibabel.GiftiImage.from_filename(files[f"{key}_{side}"]).agg_data()
            mne.write_surface(directory / f"{hemi}.{name}", points, triangles)
        for name in ("curv", "sulc"):
            values = nibabel.GiftiImage.from_filename(files[f"{name}_{side}"]).agg_data()
            nibabel.freesurfer.write_morph_data(directory / f"{hemi}.{name}", values)


def _write_mri(path: Path) -> None:
    """Write the ICBM152 brain as a background image, on FreeSurfer's voxel axes at 2 mm."""
    from nilearn.datasets import MNI152_FILE_PATH

    affine = np.array([[-2.0, 0, 0, 128], [0, 0, 2, -128], [0, -2, 0, 128], [0, 0, 0, 1]])
    brain = resample_from_to(nibabel.load(MNI152_FILE_PATH), ((128,) * 3, affine), order=0)
    voxels = brain.get_fdata()
    nibabel.MGHImage((255 * voxels / voxels.max()).astype(np.uint8), affine).to_filename(path)
