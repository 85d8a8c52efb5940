"""Export a scene as VTK PolyData, for PyVista and ParaView. OpenGL is not required."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ...scene_data import SceneData, SurfaceMesh
from .renderer import INSTALL_HINT

if TYPE_CHECKING:
    import pyvista


def make_poly_data(mesh: SurfaceMesh, frame: int) -> "pyvista.PolyData":
    """Convert a mesh to PolyData with an RGB array per point."""
    import pyvista

    data = pyvista.PolyData.from_regular_faces(mesh.points, mesh.triangles)
    data.point_data["colour"] = mesh.compute_colors(frame)
    return data


def write_vtk(scene: SceneData, path: Path) -> None:
    """Write the current frame as one surface; the array ``shape`` indexes ``shape_names``."""
    try:
        import pyvista
    except ImportError as error:
        raise RuntimeError(f"VTK files require PyVista; {INSTALL_HINT}.") from error

    names, parts = list[str](), []
    for panel in scene.panels:
        for mesh in (shape.to_mesh(scene.frame) for shape in panel.shapes):
            parts.append(data := make_poly_data(mesh, scene.frame))
            data.point_data["opacity"] = np.full(data.n_points, mesh.opacity)
            data.point_data["value"] = mesh.get_values(scene.frame).astype(float)
            data.point_data["shape"] = np.full(data.n_points, len(names))
            unit = mesh.overlay.scale.label if mesh.overlay else ""
            names.append(", ".join(dict.fromkeys(filter(None, [panel.title, mesh.name, unit]))))
    merged = pyvista.PolyData().append_polydata(*parts)
    note = f"Head frame, mm. {scene.format_captions()[scene.frame]} {scene.note}"
    for key, texts in (("shape_names", names), ("note", [note])):
        merged.field_data[key] = [
            text.encode("ascii", "backslashreplace").decode() for text in texts
        ]
    merged.save(path)
