"""Fit a scalp to digitised points: rigidly for a subject, and with scaling for the template.

MNE's `Coregistration` matches points to scalp vertices and can stop in a local minimum.
Point-to-surface Gauss-Newton iterations reach a better fit in a fraction of the time.
"""

import mne
import numpy as np
from mne.transforms import apply_trans
from scipy.spatial.transform import Rotation

from ..surface import Surface, read_surface
from .fit_quality import compute_head_transform
from .fsaverage import MNE_FSAVERAGE_DIRECTORY, TEMPLATE_SUBJECT

# Points further than this from the scalp are probably on the nose, or digitisation errors.
_OUTLIER_DISTANCE = 0.01

_SCALE_RANGE = (0.55, 1.4)
# fsaverage's fiducials are further apart than an adult's for the same skull size. Ratios in this
# range do not indicate a smaller skull, and scaling by them would cut off the top of the brain.
_ADULT_FIDUCIAL_RATIOS = (0.85, 1.0)
_FIDUCIAL_WEIGHTS = np.sqrt([1.0, 2.0, 1.0])[:, None]
_INDEPENDENT_POINTS, _ROTATION_PRIOR_STD = 20, np.radians(2)
_MAX_ITERATIONS, _STEP_TOLERANCE = 30, 5e-5


def read_template_fiducials() -> np.ndarray:
    """Read the template's LPA, nasion and RPA, in its MRI frame."""
    path = MNE_FSAVERAGE_DIRECTORY / "fsaverage-fiducials.fif"
    points = mne.io.read_fiducials(path, verbose="error")[0]
    return np.array([point["r"] for point in points], float)


def read_template_scalp() -> Surface:
    """Read the template's scalp, in its MRI frame."""
    return read_surface(MNE_FSAVERAGE_DIRECTORY / f"{TEMPLATE_SUBJECT}-head.fif")


def fit_template(fiducials: np.ndarray | None, head_shape: np.ndarray | None) -> np.ndarray:
    """Fit the template's MRI-to-head matrix, including a uniform scale factor."""
    mri_fiducials = read_template_fiducials()
    matrix = compute_head_transform(mri_fiducials)
    if fiducials is not None:
        if np.allclose(fiducials, apply_trans(matrix, mri_fiducials), atol=1e-4):
            # The positions are defined on the template, as in MNE's fsaverage montages.
            return matrix
        sizes = [np.linalg.norm(points - points.mean(0)) for points in (fiducials, mri_fiducials)]
        ratio = sizes[0] / sizes[1]
        scale = _check_scale(ratio / np.clip(ratio, *_ADULT_FIDUCIAL_RATIOS))
        scaling = np.diag([scale, scale, scale, 1])
        matrix = np.linalg.inv(compute_head_transform(fiducials)) @ scaling @ matrix
    if head_shape is not None:
        scalp = read_template_scalp()
        matrix = fit_scalp(matrix, scalp, mri_fiducials, fiducials, head_shape, scaled=True)
        _check_scale(np.cbrt(np.linalg.det(matrix)))
    return matrix


def fit_scalp(
    matrix: np.ndarray,
    scalp: Surface,
    mri_fiducials: np.ndarray,
    fiducials: np.ndarray | None,
    head_shape: np.ndarray,
    *,
    scaled: bool,
) -> np.ndarray:
    """Refine ``matrix``, which maps ``scalp`` and ``mri_fiducials`` to the digitised points."""
    vertex_normals = scalp.compute_vertex_area_vectors()
    # Without digitised fiducials, their initial positions constrain the rotation.
    target_fiducials = apply_trans(matrix, mri_fiducials) if fiducials is None else fiducials
    fiducial_weights = _FIDUCIAL_WEIGHTS * (0.3 if fiducials is None else 1)
    rotation = np.zeros(3)
    for _ in range(_MAX_ITERATIONS):
        mri_points = apply_trans(np.linalg.inv(matrix), head_shape)
        corners, weights, heights = scalp.project_points(mri_points)
        projections = apply_trans(matrix, np.einsum("pc,pcd->pd", weights, scalp.points[corners]))
        normals = np.einsum("pc,pcd->pd", weights, vertex_normals[corners]) @ matrix[:3, :3].T
        median_distance = np.median(np.abs(heights))
        robust_scale = np.hypot(1, heights / max(_OUTLIER_DISTANCE / 2, 2 * median_distance))
        normals /= (robust_scale * np.linalg.norm(normals, axis=1))[:, None]
        # Each row constrains the displacement of one point along one direction.
        positions = np.vstack([projections, apply_trans(matrix, mri_fiducials).repeat(3, axis=0)])
        directions = np.vstack([normals, np.kron(fiducial_weights, np.eye(3))])
        targets = np.vstack([head_shape, target_fiducials.repeat(3, axis=0)])
        residuals = np.vecdot(targets - positions, directions)
        scale_derivatives = scaled * np.vecdot(positions, directions)
        jacobian = [np.cross(positions, directions), directions, scale_derivatives]
        # Penalise rotation: the remaining misfit is a difference in shape, as with a spherical
        # montage, and rotating to reduce it would displace the brain.
        penalty = median_distance / _ROTATION_PRIOR_STD
        penalty *= np.sqrt(len(head_shape) / _INDEPENDENT_POINTS)
        design = np.vstack([np.column_stack(jacobian), penalty * np.eye(3, 7)])
        step = np.linalg.lstsq(design, np.r_[residuals, -penalty * rotation])[0]
        rotation += step[:3]
        update = mne.transforms.translation(*step[3:6])
        update[:3, :3] = np.exp(step[6]) * Rotation.from_rotvec(step[:3]).as_matrix()
        matrix = update @ matrix
        if np.abs(apply_trans(update, projections) - projections).max() < _STEP_TOLERANCE:
            break
    return matrix


def _check_scale(scale: float) -> float:
    if not _SCALE_RANGE[0] < scale < _SCALE_RANGE[1]:
        raise ValueError(
            f"The digitised points give a head {scale:.3g} times the template's size; check that "
            "they are in metres and that the landmarks are correct."
        )
    return scale
