"""Source maps overlaid on the white or inflated cortex, and on MRI slices."""

from dataclasses import replace

import nibabel
import numpy as np
from nibabel.affines import apply_affine
from scipy.ndimage import map_coordinates
from scipy.spatial import KDTree

from ...head.anatomy.atlas import HEMISPHERES
from ..colors import get_map_label
from ..scene_data import Panel, ScalarField, SurfaceMesh, TimeCourses
from .base import Scene
from .head import MM, HeadGeometry
from .maps import SourceMap, describe_threshold
from .meshes import decimate_mesh, make_sphere

_POINTS_PER_HEMISPHERE = 20_000
_PIXEL_SIZE, _MARGIN, _POINT_RADIUS = 1.25, 8.0, 7.0  # mm


def make_cortex_scene(
    source_map: SourceMap, head: HeadGeometry, inflated: bool | None, time: float | None = None
) -> Scene:
    """Overlay a map on each hemisphere, in a lateral and a medial view.

    A volume map is sampled at the white surface. ``inflated=None`` inflates if possible.
    """
    if not head.cortex:
        raise ValueError(
            "A cortical overlay requires the cortical surfaces; pass subject and subjects_dir, or "
            "use kind='glass'."
        )
    rows, scale = source_map.apply_threshold(len(head.positions) // 5 + 1)
    samples, peaks = source_map.select_samples(time), source_map.magnitude.max(axis=1)
    is_volume = not (head.cortical or head.surfaces)
    has_sides = head.cortical or (is_volume and len(head.cortex) == 2)
    titles = ("Left hemisphere", "Right hemisphere") if has_sides else ("Cortex",)
    offsets = np.cumsum([0, *map(len, head.vertices)])
    # In a map of isolated locations, such as the NM, each would cover too few points to be seen.
    separations = KDTree(head.positions[rows]).query(head.positions[rows], [2])[0]
    is_point_map = bool(len(rows) and np.all(separations > 2 * head.spacing))
    panels = []
    for index, name in enumerate(titles):
        white, triangles = head.cortex[index]
        distances, vertices = KDTree(white).query(head.positions)
        if is_volume:
            part_indices = np.flatnonzero(distances < 0.87 * head.spacing)
        else:
            part_indices = np.arange(offsets[index], offsets[index + 1])
        point_indices, triangles = decimate_mesh(white, triangles, _POINTS_PER_HEMISPHERE)
        mesh = SurfaceMesh(name, MM * white[point_indices], triangles, "#D8D8D8")
        positions, points = MM * head.positions[part_indices], mesh.points
        max_distance = (1.0 if is_volume else 2.0) * MM * head.spacing
        inflated_points = _read_inflated_points(head, index) if has_sides else None
        if inflated and inflated_points is None:
            raise ValueError(
                "There is no inflated surface (surf/lh.inflated) that matches the source space; "
                "pass subject and subjects_dir, or use kind='white'."
            )
        displayed = positions
        if inflated is not False and inflated_points is not None:
            shading = _read_curvature_shading(head, index, point_indices)
            mesh = replace(mesh, points=inflated_points[point_indices], shading=shading)
            displayed = inflated_points[vertices[part_indices]]
            if not is_volume:  # distances on the inflated surface do not cross sulci
                positions, points, max_distance = displayed, mesh.points, 1.5 * max_distance
        nearest = _assign_locations(points, positions, peaks[part_indices], max_distance)
        is_visible = np.isin(part_indices, rows)
        values = source_map.get_frames(part_indices[is_visible], samples)
        nearest = _renumber_locations(nearest, is_visible)
        if is_point_map:
            visible_peaks = peaks[part_indices[is_visible]]
            discs = _assign_locations(points, positions[is_visible], visible_peaks, _POINT_RADIUS)
            nearest = np.where(nearest < 0, discs, nearest)
        overlay = ScalarField(values, nearest, scale)
        names = head.format_positions(head.positions[part_indices[is_visible]])
        time_courses = TimeCourses(displayed[is_visible], values, scale.label, names, opaque=True)
        hemisphere = ("left", "right")[index] if has_sides else None
        shapes = (replace(mesh, overlay=overlay),)
        panels.append(Panel(name, shapes, (), scale, time_courses, hemisphere))
    has_deep_locations = is_volume or bool(offsets[len(titles)] < offsets[-1])
    volume_note = " Sources off the cortex are not shown." * has_deep_locations
    note = f"{get_map_label(source_map.method)} map. {describe_threshold(scale)}{volume_note}"
    note += f" Point sources are drawn with a radius of {_POINT_RADIUS:g} mm." * is_point_map
    scene = Scene(tuple(panels), source_map.times[samples], note=note, axes=head.axes)
    return scene.seen_from("left", "right").at(time)


def _read_inflated_points(head: HeadGeometry, index: int) -> np.ndarray | None:
    """Return a hemisphere's inflated points in mm, shifted off the midline, if they exist."""
    surface = head.anatomy.surface("inflated", HEMISPHERES[index])
    if surface is None or len(surface.points) != len(head.cortex[index][0]):
        return None
    lateral_coordinates = surface.points @ head.axes[0]
    edge = lateral_coordinates.min() if index else lateral_coordinates.max()
    shift = head.axes[0] * (head.axes[0] @ head.positions.mean(axis=0) - edge)
    return MM * (surface.points + shift)


def _read_curvature_shading(
    head: HeadGeometry, index: int, point_indices: np.ndarray
) -> np.ndarray | None:
    """Return grey levels that darken the sulci, or ``None`` without a curvature file."""
    path = head.anatomy.folder / "surf" / f"{HEMISPHERES[index]}.curv"
    if not path.is_file():
        return None
    curvature = nibabel.freesurfer.read_morph_data(path)
    return np.where(curvature[point_indices] > 0, 185, 255).astype(np.uint8)


def _assign_locations(
    points: np.ndarray, positions: np.ndarray, peaks: np.ndarray, max_distance: float
) -> np.ndarray:
    """Return each point's nearest location index, preserving peaks that lie between points."""
    distances, indices = KDTree(positions).query(points, distance_upper_bound=max_distance)
    indices[np.isinf(distances)] = -1
    if len(positions):
        order = np.argsort(peaks)
        order = order[~np.isin(order, indices)]
        nearest = KDTree(points).query(positions[order])[1]
        stronger = peaks[order] > peaks[indices[nearest]]
        indices[nearest[stronger]] = order[stronger]
    return indices


def _renumber_locations(indices: np.ndarray, is_visible: np.ndarray) -> np.ndarray:
    """Convert location indices to indices into the visible locations, or -1."""
    return np.append(np.where(is_visible, np.cumsum(is_visible) - 1, -1), -1)[indices]


def make_mri_slices(head: HeadGeometry, center: np.ndarray) -> list[SurfaceMesh]:
    """Return three orthogonal MRI slices through ``center`` (in metres), without the face."""
    if head.anatomy.mri is None:
        raise ValueError(
            "kind='slices' requires the subject's mri/T1.mgz; pass subject and subjects_dir, or "
            "use kind='glass'."
        )
    image = nibabel.MGHImage.from_filename(head.anatomy.mri)
    voxels, to_voxel = np.asarray(image.dataobj), np.linalg.inv(image.header.get_vox2ras_tkr())
    brain = np.vstack([head.get_glass_brain(2_000).points, MM * head.positions]) @ head.axes.T
    middle = MM * head.axes @ center
    directions = 2 * make_sphere(200)[0]
    limits = (brain @ directions.T).max(axis=0) + _MARGIN
    bounds = zip(brain.min(axis=0) - _MARGIN, brain.max(axis=0) + _MARGIN, strict=True)
    coordinates = [np.arange(low, high, _PIXEL_SIZE) for low, high in bounds]
    planes = []
    for axis in range(3):
        plane_coordinates = [*coordinates[:axis], middle[[axis]], *coordinates[axis + 1 :]]
        grid = np.stack(np.meshgrid(*plane_coordinates, indexing="ij"), axis=-1).squeeze(axis)
        points, triangles = grid.reshape(-1, 3), _triangulate_grid(*grid.shape[:2])
        inside = (points @ directions.T < limits).all(axis=1)
        triangles = (np.cumsum(inside) - 1)[triangles[inside[triangles].all(axis=1)]]
        points = points[inside] @ head.axes
        voxel_coordinates = apply_affine(to_voxel, MM * head.anatomy.to_mri(points / MM))
        planes.append((points, triangles, map_coordinates(voxels, voxel_coordinates.T, float, 1)))
    white_level = np.percentile(np.concatenate([gray for *_, gray in planes]), 99) or 1
    meshes, names = [], ("sagittal slice", "coronal slice", "axial slice")
    for name, (points, triangles, gray) in zip(names, planes, strict=True):
        shading = (235 * np.clip(gray / white_level, 0, 1)).astype(np.uint8)
        meshes.append(SurfaceMesh(name, points, triangles, "#FFFFFF", shading=shading, lit=False))
    return meshes


def _triangulate_grid(n_rows: int, n_columns: int) -> np.ndarray:
    corners = np.arange(n_rows * n_columns).reshape(n_rows, n_columns)[:-1, :-1].reshape(-1, 1)
    return (corners + [0, 1, n_columns, 1, n_columns + 1, n_columns]).reshape(-1, 3)


def make_slices_scene(
    source_map: SourceMap, head: HeadGeometry, time: float | None = None
) -> Scene:
    """Overlay a map on three slices through its peak, over the window or at ``time``."""
    samples, peaks = source_map.select_samples(time), source_map.magnitude.max(axis=1)
    if time is not None:
        peaks = source_map.magnitude[:, np.abs(source_map.times - time).argmin()]
    center = head.positions[peaks.argmax()]
    rows, scale = source_map.apply_threshold(len(peaks) // 10 + 1)
    slices = make_mri_slices(head, center)
    tree, max_distance = KDTree(MM * head.positions), min(max(0.87 * MM * head.spacing, 3), 14)
    nearest = [tree.query(mesh.points, distance_upper_bound=max_distance)[1] for mesh in slices]
    is_visible = np.isin(np.arange(len(peaks)), np.intersect1d(rows, np.concatenate(nearest)))
    values = source_map.get_frames(np.flatnonzero(is_visible), samples)
    meshes = tuple(
        replace(mesh, overlay=ScalarField(values, _renumber_locations(indices, is_visible), scale))
        for mesh, indices in zip(slices, nearest, strict=True)
    )
    positions = head.positions[is_visible]
    names = head.format_positions(positions)
    time_courses = TimeCourses(MM * positions, values, scale.label, names, opaque=True)
    panel = Panel(get_map_label(source_map.method), meshes, (), scale, time_courses)
    (peak_position,) = head.format_positions(center[None])
    note = f"Slices through the peak at {peak_position}. {describe_threshold(scale)}"
    scene = Scene((panel,), source_map.times[samples], note=note, axes=head.axes)
    return set_slice_views(scene, head, center).at(time)


def set_slice_views(scene: Scene, head: HeadGeometry, center: np.ndarray) -> Scene:
    """Return the scene with views perpendicular to the slices through ``center``."""
    is_left = scene.axes[0] @ (MM * center - scene.bounds[0]) < 0
    views = "left half" if is_left else "right half", "behind", "above"
    frame, (point,) = head.get_coordinates(center[None])
    titles = tuple(
        f"{frame} {axis} = {value:z.0f} mm".replace("-", "−")
        for axis, value in zip("xyz", point, strict=True)
    )
    return replace(scene, panels=(replace(scene.panels[0], slice_titles=titles),), views=views)


def make_panels_scene(
    source_map: SourceMap, head: HeadGeometry, time: float | None = None
) -> Scene:
    """Overlay a map on the lateral and medial cortex and on MRI slices, at one colour scale."""
    cortex = make_cortex_scene(source_map, head, None, time)
    scale = cortex.panels[0].scale
    assert scale is not None
    style = replace(source_map.style, threshold=scale.threshold / scale.high)
    slices = make_slices_scene(replace(source_map, style=style), head, time)
    panels = *cortex.panels, replace(slices.panels[0], scale=scale, views=slices.views)
    return replace(cortex, panels=panels, note=f"{slices.panels[0].title} map. {slices.note}")
