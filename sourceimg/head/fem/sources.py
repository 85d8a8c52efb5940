"""Source spaces that satisfy the Venant constraint, on a grid or the cortex (thesis 5.4.3)."""

import warnings
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import mne
import numpy as np
from mne.transforms import Transform
from scipy.spatial import KDTree

from ..._utils.warnings import HeadModelWarning
from ..anatomy.point_sampling import sample_farthest_points
from ..anatomy.source_space import (
    CORTEX_LOCATIONS,
    SourceBounds,
    SourceSpaceOptions,
    make_source_space,
    select_vertices,
)
from ..anatomy.subject import Anatomy
from .mesh.head_mesh import HeadMesh
from .solver.venant import VenantRule

# Cortical vertices with no admissible node within this distance are excluded.
MAX_DISPLACEMENT = 0.005
# In (5.6), a tangential displacement has twice the weight of a normal one.
_THETA = 2 / 3
_CANDIDATE_COUNT = 16
_MAX_EXCLUDED_FRACTION = 0.05


def fem_sources(
    mesh: HeadMesh,
    anatomy: Anatomy | None = None,
    source_tissues: str | Iterable[str] | None = None,
    **locations: Any,
) -> mne.SourceSpaces:
    """Create a source space in a mesh, which head models of the same geometry can share.

    Parameters
    ----------
    mesh : HeadMesh
        In the anatomy's MRI frame.
    anatomy : Anatomy | None
        Gives the cortex and the labels. With none, the cortex is the mesh's white surface.
    source_tissues, **locations
        As in `sourceimg.fem_forward`.

    Returns
    -------
    src : mne.SourceSpaces
        In the MRI frame.
    """
    anatomy = anatomy or Anatomy(None, None, Transform("mri", "head"))
    options, rule = SourceSpaceOptions(**locations), VenantRule(mesh, source_tissues)
    kind = None if options.is_precomputed else options.resolve_kind(anatomy.subject is not None)
    centre = (rule.nodes.min(axis=0) + rule.nodes.max(axis=0)) / 2
    radius = np.linalg.norm(rule.nodes - centre, axis=1).max() + MAX_DISPLACEMENT
    if kind == "volume" or (kind == "grey" and "grey" in rule.tissues):
        grid = replace(options, sources="volume")
        return make_source_space(anatomy, SourceBounds(rule.is_admissible, centre, radius), grid)
    projector = _SourceProjector(rule)
    if kind == "cortex" and anatomy.subject is None:
        return _sample_white_surface(mesh, projector, options)
    point_filter = rule.is_admissible if kind == "grey" else projector.can_project
    bounds = SourceBounds(point_filter, centre, radius)
    src = make_source_space(anatomy, bounds, options)
    parts = [_apply_venant_constraint(part, projector) for part in src]
    if not any(part["nuse"] for part in parts):
        raise ValueError("No location satisfies the Venant constraint; check the sources' frame.")
    if surfaces := [part["rr"][::5] for part in parts if part["type"] == "surf"]:
        _warn_excluded_cortex(np.vstack(surfaces), projector)
    return mne.SourceSpaces([part for part in parts if part["nuse"] or part["type"] == "surf"])


class _SourceProjector:
    """Moves cortical points to nearby positions that satisfy the Venant constraint."""

    def __init__(self, rule: VenantRule) -> None:
        self.rule, self._tree = rule, KDTree(rule.nodes, balanced_tree=False)

    def can_project(self, points: np.ndarray) -> np.ndarray:
        is_near = np.isfinite(self._tree.query(points, distance_upper_bound=MAX_DISPLACEMENT)[0])
        is_near[~is_near] = self.rule.is_admissible(points[~is_near])
        return is_near

    def project_points(self, points: np.ndarray, normals: np.ndarray) -> np.ndarray:
        """Step towards the admissible node that is nearest by (5.6), until admissible."""
        points, pending = points.astype(float), np.flatnonzero(~self.rule.is_admissible(points))
        distances, neighbours = self._tree.query(
            points[pending], _CANDIDATE_COUNT, distance_upper_bound=MAX_DISPLACEMENT
        )
        rays = self.rule.nodes[neighbours % len(self.rule.nodes)] - points[pending, None]
        normal_offsets = np.vecdot(rays, normals[pending, None])
        costs = _THETA**2 * distances**2 + ((1 - _THETA) ** 2 - _THETA**2) * normal_offsets**2
        steps = rays[np.arange(len(rays)), costs.argmin(axis=1)] / 8
        for _ in range(8):
            points[pending] += steps
            is_pending = ~self.rule.is_admissible(points[pending])
            pending, steps = pending[is_pending], steps[is_pending]
        return points


def _warn_excluded_cortex(cortex: np.ndarray, projector: _SourceProjector) -> None:
    if (fraction := 1 - projector.can_project(cortex).mean()) > _MAX_EXCLUDED_FRACTION:
        warnings.warn(
            f"{fraction:.0%} of the cortex has no locations, because no node within "
            f"{1e3 * MAX_DISPLACEMENT:.0f} mm is surrounded by "
            f"{' or '.join(projector.rule.tissues)}; use a finer mesh, or name more "
            "source_tissues, such as grey and white.",
            HeadModelWarning,
            stacklevel=3,
        )


def _apply_venant_constraint(part: dict, projector: _SourceProjector) -> dict:
    """Move the locations of a surface, or drop the inadmissible locations of a volume."""
    used = part["vertno"]
    if part["type"] != "surf":
        return select_vertices(part, projector.rule.is_admissible(part["rr"][used]))
    points = part["rr"].astype(float)
    points[used] = projector.project_points(points[used], part["nn"][used])
    return part | {"rr": points}


def _sample_white_surface(
    mesh: HeadMesh, projector: _SourceProjector, options: SourceSpaceOptions
) -> mne.SourceSpaces:
    """Sample locations on the mesh's white surface, with locally averaged normals (5.7)."""
    if "white" not in mesh.tissues or isinstance(options.spacing, str) or options.labels:
        raise ValueError(
            "With no subject, the cortex is the surface of the mesh's white matter, with "
            "n_locations or a spacing in metres and no labels; give a subject, or sources='volume'."
        )
    white = mesh.surface("white")
    is_near = projector.can_project(white.points)
    points, areas = white.points[is_near], white.compute_vertex_area_vectors()[is_near]
    if len(points) < (options.n_locations or 2):
        raise ValueError(
            f"Only {len(points):,} nodes of the white surface can be locations; ask for fewer, or "
            "use a finer mesh."
        )
    max_count = options.n_locations or (len(points) if options.spacing else CORTEX_LOCATIONS)
    selected = points[np.sort(sample_farthest_points(points, max_count, options.spacing))]
    widths = KDTree(selected).query(selected, [2])[0] / 2
    distances, neighbours = KDTree(points).query(selected, min(64, len(points)))
    normals = np.vecdot(np.exp(-0.5 * (distances / widths) ** 2)[:, None], areas[neighbours].mT)
    normals /= np.maximum(np.linalg.norm(normals, axis=1, keepdims=True), 1e-300)
    sources = dict(rr=projector.project_points(selected, normals), nn=normals)
    return mne.setup_volume_source_space(pos=sources, verbose="error")
