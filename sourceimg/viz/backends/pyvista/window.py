"""Interactive window with a time slider and picking. Only the worker process imports it."""

import textwrap
from typing import Any

import numpy as np
import pyvista as pv

from ...cameras import PICK_RADIUS, SNAP_RADIUS
from ...scene_data import PEAK_FRAME, SceneData, TimeCourses
from .plotter import ScenePlotter

_WIDTH, _CONTROLS_HEIGHT = 1100, 190


class InteractivePlotter(ScenePlotter):
    """Panels with linked cameras, above a time slider and the picked time course."""

    def __init__(self, scene: SceneData) -> None:
        self._is_animated = len(scene.times) > 1
        controls_height = _CONTROLS_HEIGHT if self._is_animated else 0
        super().__init__(scene.seen_from("oblique"), _WIDTH, False, controls_height)
        plotter, self._footer = self.plotter, self.plotter.renderer
        self._chart: pv.Chart2D | None = None
        self._press_position = (0, 0)
        plotter.link_views(list(range(len(self.cells))))
        plotter.renderers[0].camera.AddObserver("ModifiedEvent", self.update_side_labels)
        if not self._is_animated:
            return
        hint = "Drag to rotate. Click a source for its time course. M: peak values."
        self.add_text(hint, (0, 0), (8, 26), "#444444", 0.9)
        self._footer.SetInteractive(True)  # required for the slider's events
        slider = plotter.add_slider_widget(
            lambda milliseconds: self.show_frame(scene.at(milliseconds / 1e3).frame),
            1e3 * scene.times[[0, -1]],
            value=1e3 * scene.times[max(scene.frame, 0)],
            title="Time (ms)",
            pointa=(0.04, 0.42),
            pointb=(0.42, 0.42),
            color="#444444",
            interaction_event="always",
            style=None,
            fmt="%.0f",
            title_height=0.06,
            slider_width=0.08,
            tube_width=0.02,
        )
        slider.GetRepresentation().SetLabelHeight(0.06)
        slider.GetRepresentation().SetSliderLength(0.012)
        self.show_frame(scene.frame)
        plotter.add_key_event("m", self._show_peaks)
        plotter.iren.add_observer("LeftButtonPressEvent", self._handle_press)
        plotter.iren.add_observer("LeftButtonReleaseEvent", self._handle_release)

    def _show_peaks(self) -> None:
        self.show_frame(PEAK_FRAME)
        self.plotter.render()

    def _handle_press(self, *_: Any) -> None:
        self._press_position = self.plotter.iren.get_event_position()

    def _handle_release(self, *_: Any) -> None:
        position = self.plotter.iren.get_event_position()
        if np.abs(np.subtract(position, self._press_position)).max() < 3:
            self._pick_location(*position)

    def _pick_location(self, x: int, y: int) -> None:
        """Plot the time course of the location at a pixel, if there is one."""
        for renderer, (panel, _) in zip(self.plotter.renderers, self.cells, strict=False):
            if panel.time_courses is not None and renderer.IsInViewport(x, y):
                offsets = _project_to_screen(renderer, panel.time_courses) - [x, y, 0]
                if (index := _find_picked_index(panel.time_courses, offsets)) is not None:
                    self._plot_time_course(panel.time_courses, index)

    def _plot_time_course(self, time_courses: TimeCourses, index: int) -> None:
        if self._chart is not None:
            self._footer.remove_chart(self._chart)
        self._chart = chart = pv.Chart2D(size=(0.5, 0.76), loc=(0.48, 0))
        chart.x_label, chart.y_label = "Time (ms)", time_courses.label
        chart.title = textwrap.fill(time_courses.names[index], 60)
        chart.border_color = "white"
        times = 1e3 * self.scene.times
        if time_courses.band is not None:
            lower, upper = time_courses.band[:, :-1, index]
            chart.area(times, lower, upper, color="#00000026")
        chart.line(times, time_courses.values[:-1, index], color="black", width=2)
        self._footer.add_chart(chart)
        self.plotter.render()


def _project_to_screen(renderer: Any, time_courses: TimeCourses) -> np.ndarray:
    """Return the pixel coordinates and the depth of each position."""
    aspect, (width, height) = renderer.GetTiledAspectRatio(), renderer.GetSize()
    matrix = renderer.camera.GetCompositeProjectionTransformMatrix(aspect, -1, 1)
    projected = pv.array_from_vtkmatrix(matrix) @ np.insert(time_courses.positions, 3, 1, axis=1).T
    return (projected[:3].T + 1) / 2 * [width, height, 1] + [*renderer.GetOrigin(), 0]


def _find_picked_index(time_courses: TimeCourses, offsets: np.ndarray) -> int | None:
    distances = np.hypot(offsets[:, 0], offsets[:, 1])
    if not np.any(distances < SNAP_RADIUS):
        return None
    if distances.min() >= PICK_RADIUS:
        return int(distances.argmin())
    priority = -offsets[:, 2] if time_courses.opaque else np.abs(time_courses.values[PEAK_FRAME])
    return int(np.where(distances < PICK_RADIUS, priority, -np.inf).argmax())


def show_window(scene: SceneData) -> None:
    """Open the window, and block until it is closed."""
    plotter = InteractivePlotter(scene).plotter
    # VTK silently falls back to these off-screen windows, and would then block forever.
    if plotter.render_window.GetClassName() in ("vtkEGLRenderWindow", "vtkOSOpenGLRenderWindow"):
        raise OSError("the display is unreachable; save the scene as .html or .png")
    plotter.show()
