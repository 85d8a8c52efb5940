"""Render a scene with PyVista. Only the worker process imports this module."""

import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
import pyvista as pv
from vtkmodules.vtkRenderingAnnotation import vtkScalarBarActor
from vtkmodules.vtkRenderingCore import vtkCoordinate, vtkTextActor, vtkTextRenderer

from ...cameras import CLIP_MARGIN, MAX_SIDE_LABEL_COSINE, VIEWS, CameraView
from ...fonts import resolve_font
from ...scene_data import ColorScale, Glyphs, Panel, SceneData, SurfaceMesh, TextLabel, parse_color
from .vtp import make_poly_data

_FONT_DIRECTORY = Path(matplotlib.get_data_path(), "fonts", "ttf")
_CAMERA_DISTANCE = 600.0  # mm
_CORNERS = ((1, 1), (-1, 1), (1, -1), (-1, -1))
# Margins above and below a panel, in lines of text.
_TOP_MARGIN, _COLORBAR_MARGIN = 1.4, 3.0


class ScenePlotter:
    """A grid of viewports, one per panel and view, above a footer with the time and the note.

    ``controls_height`` is the number of pixels reserved below the note.
    """

    def __init__(
        self,
        scene: SceneData,
        width: int,
        off_screen: bool,
        controls_height: int = 0,
    ) -> None:
        self.scene, self.frame = scene, scene.frame
        self.cells = scene.list_cells()
        n_views = max(len(self.cells) // len(scene.panels), 1)
        max_columns = 4 if n_views == 1 else 6
        n_columns = n_views * min(len(scene.panels), max(max_columns // n_views, 1))
        n_rows = -(-len(self.cells) // n_columns)
        self.font_size = font = 15 if not off_screen else 20 if n_columns < 5 else 16
        has_colorbar = any(panel.scale for panel in scene.panels)
        self._bottom_margin = font * (_COLORBAR_MARGIN if has_colorbar else 0.3)
        self._cell_size = min(width // n_columns, 520)
        height = int(self._cell_size + font * _TOP_MARGIN + self._bottom_margin)
        width = width if not off_screen else max(self._cell_size * n_columns, 800)
        lines = textwrap.wrap(scene.note, int(width / (0.52 * font)))
        footer_height = int(1.45 * font * (len(lines) + 1.3)) + controls_height
        total_height = n_rows * height + footer_height
        footer_group: Any = [(n_rows, np.s_[:])]
        self.plotter: Any = pv.Plotter(
            shape=(n_rows + 1, n_columns),
            groups=footer_group,
            row_weights=[height] * n_rows + [footer_height],
            window_size=[width // 2 * 2, total_height // 2 * 2],  # even, for H.264
            off_screen=off_screen,
            notebook=False,
            border=False,
            lighting="none",
            title="sourceimg",
        )
        self.plotter.disable_anti_aliasing()
        vtkTextRenderer.GetInstance().SetDefaultBackend(vtkTextRenderer.FreeType)  # no $math$
        self._data: dict[SurfaceMesh | Glyphs, pv.PolyData] = {}
        self._side_labels: list[tuple[Any, vtkTextActor]] = []
        for index, (panel, view) in enumerate(self.cells):
            self.plotter.subplot(*divmod(index, n_columns))
            self._draw_panel(panel, VIEWS[view])
            self._set_camera(VIEWS[view], height)
            self.add_text(panel.format_title(view) if off_screen else panel.title, (0.5, 1))
            if panel.scale is not None and index % n_views == (n_views - 1) // 2:
                self._draw_colorbar(panel.scale, height)
        self.plotter.subplot(n_rows, 0)
        self.plotter.renderer.SetInteractive(False)
        self._caption = self.add_text("", (0, 1), (8, -4), bold=True)
        self._draw_legend()
        self.add_text("\n".join(lines), (0, 1), (8, -1.45 * font - 4), "#444444", 0.95)
        self.show_frame(scene.frame)

    def show_frame(self, frame: int) -> None:
        """Update the glyphs and overlays to ``frame``."""
        if frame != self.frame:
            for shape, data in self._data.items():
                if isinstance(shape, Glyphs) or shape.overlay is not None:
                    data.copy_from(_make_poly_data_with_normals(shape, frame), deep=False)
        self.frame = frame
        self._caption.SetInput(self.scene.format_captions()[frame])
        self.update_side_labels()

    def update_side_labels(self, *_: Any) -> None:
        """Hide the label of the far side in viewports where L and R would overlap."""
        for renderer, actor in self._side_labels:
            cosine = self.scene.axes[0] @ renderer.GetActiveCamera().GetDirectionOfProjection()
            sign = 1 if actor.GetInput() == "R" else -1
            actor.SetVisibility(bool(sign * cosine < MAX_SIDE_LABEL_COSINE))

    def add_text(
        self,
        text: str,
        position: Sequence[float] | np.ndarray,
        offset: Sequence[float] = (0, -4),
        color: str = "#000000",
        size: float = 1.0,
        bold: bool = False,
    ) -> vtkTextActor:
        """Add text at ``position``: 3D world coordinates or 2D normalized viewport coordinates."""
        anchor, actor = vtkCoordinate(), vtkTextActor()
        text, fallback = resolve_font(text, single_font=True)
        default_file = _FONT_DIRECTORY / ("DejaVuSans-Bold.ttf" if bold else "DejaVuSans.ttf")
        style = actor.GetTextProperty()
        style.SetFontFamily(4)  # from a file; VTK's own fonts lack µ and ●
        style.SetFontFile(str(fallback.fname if fallback else default_file))
        style.SetFontSize(round(size * self.font_size))
        style.SetLineSpacing(1.2)
        style.ShadowOff()
        style.SetColor(*parse_color(color) / 255)
        if len(position) == 3:
            anchor.SetCoordinateSystemToWorld()
            style.SetJustificationToCentered()
            style.SetVerticalJustificationToCentered()
        else:
            anchor.SetCoordinateSystemToNormalizedViewport()
            style.SetJustification(round(2 * position[0]))
            style.SetVerticalJustificationToTop()
        anchor.SetValue(*position)
        actor.GetPositionCoordinate().SetReferenceCoordinate(anchor)
        actor.SetPosition(*offset)
        actor.SetInput(text)
        self.plotter.renderer.AddViewProp(actor)
        return actor

    def _draw_panel(self, panel: Panel, view: CameraView) -> None:
        renderer = self.plotter.renderer
        renderer.set_background("white")
        renderer.SetUseOIT(False)  # slower, and desaturates colours behind the cortex
        renderer.add_light(pv.Light(light_type="headlight"))
        for shape in panel.shapes:
            geometry = shape if isinstance(shape, SurfaceMesh) else shape.geometry
            if shape not in self._data:
                self._data[shape] = _make_poly_data_with_normals(shape, self.frame)
            actor = pv.Actor(pv.DataSetMapper(self._data[shape]))
            actor.mapper.color_mode, actor.mapper.scalar_visibility = "direct", True
            actor.prop.opacity, actor.prop.lighting = geometry.opacity, geometry.lit
            actor.prop.ambient, actor.prop.diffuse = 0.35, 0.65
            actor.prop.interpolation = "gouraud"
            renderer.AddViewProp(actor)
        self._draw_labels(panel.labels, view)
        for side in self.scene.side_labels:
            text = self.add_text(side.text, side.position, (0, 0), bold=True)
            self._side_labels.append((renderer, text))

    def _draw_labels(self, labels: Sequence[TextLabel], view: CameraView) -> None:
        center, half = self.scene.bounds
        eye, up = view.eye @ self.scene.axes, view.up @ self.scene.axes
        to_pixels = np.array([np.cross(up, eye), up]) * self._cell_size / (2 * half.max())
        occupied = np.full((1, 2), np.inf)
        for label in labels:
            if view.clipped and eye @ (label.position - center) < -CLIP_MARGIN:
                continue
            if not label.badge:
                for offset in _CORNERS:  # white outline, for contrast on a dark peak
                    self.add_text(label.text, label.position, offset, "#FFFFFF", 1.1, bold=True)
                self.add_text(label.text, label.position, (0, 0), label.color, 1.1, bold=True)
                continue
            offsets = 1.7 * self.font_size * np.array(_CORNERS)
            candidates = to_pixels @ label.position + offsets
            clearance = np.abs(candidates[:, None] - occupied).max(axis=2).min(axis=1)
            best = np.minimum(clearance, 2 * self.font_size).argmax()  # the first unoccupied corner
            occupied = np.vstack([occupied, candidates[best]])
            padded = f" {label.text} "
            text = self.add_text(padded, label.position, offsets[best], "#FFFFFF", bold=True)
            text.GetTextProperty().SetBackgroundColor(*parse_color(label.color) / 255)
            text.GetTextProperty().SetBackgroundOpacity(1)

    def _set_camera(self, view: CameraView, height: int) -> None:
        center, half = self.scene.bounds
        camera = self.plotter.renderer.camera
        camera.focal_point, camera.up = center, view.up @ self.scene.axes
        camera.position = center + _CAMERA_DISTANCE * (view.eye @ self.scene.axes)
        far_plane = _CAMERA_DISTANCE + (CLIP_MARGIN if view.clipped else 400)
        camera.clipping_range = 0.3 * _CAMERA_DISTANCE, far_plane
        camera.enable_parallel_projection()
        camera.parallel_scale = (half.max() + 5) * height / self._cell_size
        camera.SetWindowCenter(0, (self.font_size * _TOP_MARGIN - self._bottom_margin) / height)
        self.plotter.renderer.camera_set = True

    def _draw_colorbar(self, scale: ColorScale, height: int) -> None:
        table = pv.LookupTable(values=np.insert(scale.colors, 3, 255, axis=1))
        bar = vtkScalarBarActor()
        bar.SetLookupTable(table)
        bar.SetOrientationToHorizontal()
        bar.DrawTickLabelsOff()
        bar.SetBarRatio(1)
        top = self._bottom_margin / height
        bar.SetPosition(0.22, top - 0.8 * self.font_size / height)
        bar.SetPosition2(0.56, 0.7 * self.font_size / height)
        self.plotter.renderer.AddViewProp(bar)
        for value, fraction, offset in ((scale.low, 0.22, -4), (scale.high, 0.78, 4)):
            tick_label = self.add_text(f"{value:.3g}", (fraction, top), (offset, 0), size=0.85)
            tick_label.GetTextProperty().SetJustification(2 if offset < 0 else 0)
        self.add_text(scale.label, (0.5, top), (0, -1.1 * self.font_size), size=0.85)

    def _draw_legend(self) -> None:
        left = 8.0
        for name, color in self.scene.legend:
            self.add_text("●", (0, 1), (left, -4), color)
            actor, size = self.add_text(name, (0, 1), (left + 1.1 * self.font_size, -4)), [0.0, 0.0]
            actor.GetSize(self.plotter.renderer, size)
            left += size[0] + 2.2 * self.font_size

    def render_image(self) -> np.ndarray:
        """Render, and return a uint8 image of shape (height, width, 3)."""
        window = self.plotter.render_window
        window.Render()
        return pv.plotting.utilities.regression.image_from_window(window, ignore_alpha=True)


def _make_poly_data_with_normals(shape: SurfaceMesh | Glyphs, frame: int) -> pv.PolyData:
    """Convert one frame of a shape, with area-weighted vertex normals."""
    mesh = shape.to_mesh(frame)
    data = make_poly_data(mesh, frame)
    data.point_data.active_normals = mesh.normals
    return data


def render_movie_frames(scene: SceneData, width: int, n_rotation_frames: int) -> list[np.ndarray]:
    """Render one image per time point, or a full rotation if the scene is static."""
    is_static = len(scene.times) < 2
    scene_plotter = ScenePlotter(
        scene.seen_from("oblique") if is_static else scene, width, off_screen=True
    )
    images = []
    for index in range(n_rotation_frames if is_static else len(scene.times)):
        for renderer in scene_plotter.plotter.renderers if is_static else ():
            renderer.camera.Azimuth(360 / n_rotation_frames)
        scene_plotter.show_frame(scene.frame if is_static else index)
        images.append(scene_plotter.render_image())
    scene_plotter.plotter.close()
    return images
