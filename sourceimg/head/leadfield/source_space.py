"""Build the source space of an imported lead field, with its surface if it has one."""

import mne
import numpy as np
from mne.io.constants import FIFF
from mne.transforms import Transform, apply_trans
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra

from ..forward import transform_to_head
from ..provenance import IMPORTED, IMPORTED_MNI
from .description import LeadfieldDescription


def build_source_space(
    leadfield: LeadfieldDescription, to_head: np.ndarray, mri_head_t: Transform, is_mni: bool
) -> mne.SourceSpaces:
    """Return the locations in the head frame, in the gain's order."""
    if isinstance(leadfield.positions, mne.SourceSpaces):
        return transform_to_head(leadfield.positions, Transform("mri", "head", to_head))
    triangles = leadfield.triangles
    if triangles is None:
        points, normals = apply_trans(to_head, leadfield.locations), leadfield.directions
        is_used = np.ones(len(points), bool)
        if normals is None:
            # Follow MNE's convention for grids without normals: normals along the MRI's z axis, and
            # at least one unused point.
            points, is_used = np.vstack([points, points.mean(axis=0)]), np.append(is_used, False)
            normals = _rotate_normals(mri_head_t["trans"], np.eye(3)[[2] * len(points)])
        else:
            normals = _rotate_normals(to_head, normals)
        subject = "fsaverage" if is_mni else None
        return mne.SourceSpaces([_make_part(points, normals, is_used, None, subject)])

    points = apply_trans(to_head, leadfield.positions)
    normals = _rotate_normals(to_head, leadfield.normals)
    is_used = np.zeros(len(points), bool)
    is_used[slice(None) if leadfield.used_indices is None else leadfield.used_indices] = True
    subject = IMPORTED_MNI if is_mni else IMPORTED
    split = _find_hemisphere_boundary(points, triangles)
    if split is None or not (is_used[:split].any() and is_used[split:].any()):
        return mne.SourceSpaces([_make_part(points, normals, is_used, triangles, subject)])
    is_left = triangles[:, 0] < split
    left = _make_part(points[:split], normals[:split], is_used[:split], triangles[is_left], subject)
    right = _make_part(
        points[split:], normals[split:], is_used[split:], triangles[~is_left] - split, subject
    )
    left.update(type="surf", id=FIFF.FIFFV_MNE_SURF_LEFT_HEMI)
    right.update(type="surf", id=FIFF.FIFFV_MNE_SURF_RIGHT_HEMI)
    return mne.SourceSpaces([left, right])


def _rotate_normals(transform: np.ndarray, normals: np.ndarray) -> np.ndarray:
    rotated = apply_trans(transform, normals, move=False)
    return rotated / np.maximum(np.linalg.norm(rotated, axis=1, keepdims=True), 1e-300)


def _find_hemisphere_boundary(points: np.ndarray, triangles: np.ndarray) -> int | None:
    """Return the vertex index that splits left from right hemisphere with no triangle across."""
    count = len(points)
    opened = np.bincount(triangles.min(axis=1), minlength=count)
    closed = np.bincount(triangles.max(axis=1), minlength=count)
    splits = np.flatnonzero(np.cumsum(opened - closed)[:-1] == 0) + 1
    if len(splits) == 0:
        return None
    is_left = points[:, 0] < np.median(points[:, 0])
    misplaced = np.cumsum(~is_left)[splits - 1] + is_left.sum() - np.cumsum(is_left)[splits - 1]
    return int(splits[misplaced.argmin()]) if misplaced.min() < 0.1 * count else None


def _make_part(
    points: np.ndarray,
    normals: np.ndarray,
    is_used: np.ndarray,
    triangles: np.ndarray | None,
    subject: str | None,
) -> dict:
    used_triangles = None if triangles is None else _decimate_triangles(points, triangles, is_used)
    return dict(
        type="discrete",
        id=FIFF.FIFFV_MNE_SURF_UNKNOWN,
        coord_frame=FIFF.FIFFV_COORD_HEAD,
        subject_his_id=subject,
        np=len(points),
        rr=points,
        nn=normals,
        nuse=int(is_used.sum()),
        inuse=is_used.astype(int),
        vertno=np.flatnonzero(is_used),
        ntri=0 if triangles is None else len(triangles),
        tris=triangles,
        nuse_tri=0 if used_triangles is None else len(used_triangles),
        use_tris=used_triangles,
        **dict.fromkeys(["nearest", "nearest_dist", "pinfo", "patch_inds", "dist", "dist_limit"]),
    )


def _decimate_triangles(
    points: np.ndarray, triangles: np.ndarray, is_used: np.ndarray
) -> np.ndarray | None:
    """Return triangles among the used vertices, from which MNE derives adjacency.

    Each vertex is mapped to the geodesically nearest used vertex.
    """
    if is_used.all():
        return triangles
    start, end = triangles.ravel(), np.roll(triangles, 1, axis=1).ravel()
    lengths = np.linalg.norm(points[start] - points[end], axis=1) + 1e-9
    graph = csr_array((lengths, (start, end)), shape=(len(points),) * 2)
    _, _, nearest = dijkstra(
        graph, False, np.flatnonzero(is_used), return_predecessors=True, min_only=True
    )
    coarse = nearest[triangles].astype(np.int64)
    coarse = coarse[(coarse >= 0).all(axis=1) & (coarse != np.roll(coarse, 1, axis=1)).all(axis=1)]
    return coarse if len(coarse) else None
