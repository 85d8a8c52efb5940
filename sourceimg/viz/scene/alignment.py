"""Scene of the head surfaces and sensors, for checking the coregistration."""

from dataclasses import replace

import numpy as np

from ..colors import BLUE, GREEN, ORANGE, SKY
from ..scene_data import Glyphs, Panel, SurfaceMesh
from .base import Scene
from .head import MM, HeadGeometry
from .meshes import decimate_mesh, make_cone
from .sources import make_markers

_LAYER_COLORS = {"inner_skull": "#7A7A7A", "outer_skull": "#C8B400", "scalp": "#C9A07E"}
# Legend label, diameter in mm and colour.
_POINT_STYLES = {
    "electrodes": ("electrodes", 7.0, BLUE),
    "head_shape": ("digitised points", 4.0, GREEN),
    "fiducials": ("fiducials", 9.0, ORANGE),
}
_SCALP_NOTE = "Electrodes and digitised points should lie on the scalp, and MEG sensors outside it."
_NO_SCALP_NOTE = "This head has no scalp surface; the sensors should surround the source space."


def make_alignment_scene(head: HeadGeometry) -> Scene:
    """Build a scene of the available head surfaces, sensors and digitised points."""
    brain = replace(head.get_glass_brain(5_000), opacity=1.0, color="#D5D5DC")
    shapes: list[SurfaceMesh | Glyphs] = [brain]
    for layer, color in _LAYER_COLORS.items():
        name = layer.replace("_", " ")
        if name != brain.name and (surface := head.anatomy.surface(layer)) is not None:
            point_indices, triangles = decimate_mesh(surface.points, surface.triangles, 2_000)
            opacity = 0.22 if layer == "scalp" else 0.08
            points = MM * surface.points[point_indices]
            shapes.append(SurfaceMesh(name, points, triangles, color, opacity))
    for key, (name, diameter, color) in _POINT_STYLES.items():
        if len(points := head.sensors.get(key, np.empty(0))):
            shapes.append(make_markers(name, points, diameter, color))
    if len(coils := head.sensors.get("coils", np.empty(0))):
        disc = SurfaceMesh("MEG sensors", *make_cone(radius=0.5, length=0.1), SKY, 0.35)
        sizes, normals = np.full((1, len(coils)), 18.0), head.sensors["coil_normals"][None]
        shapes.append(Glyphs(disc, MM * coils, sizes, normals))
    meshes = [shape.to_mesh(0) for shape in shapes]
    legend = tuple((mesh.name, mesh.color) for mesh in meshes)
    note = _SCALP_NOTE if any(mesh.name == "scalp" for mesh in meshes) else _NO_SCALP_NOTE
    scene = Scene(
        (Panel("", tuple(shapes)),), np.empty(0), note=note, legend=legend, axes=head.axes
    )
    return scene.seen_from("left", "above", "front")
