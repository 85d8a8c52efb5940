"""Scene data for the backends: NumPy arrays in the head frame, in millimetres.

A time-varying array has one row per time point, and a last row (`PEAK_FRAME`) with each
location's peak value over the window. A constant array has one row.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from .cameras import VIEW_ALIASES, VIEW_NAMES, VIEWS

PEAK_FRAME = -1
_MAX_CENTER_OFFSET = 15.0  # mm


def get_frame(rows: np.ndarray, frame: int) -> np.ndarray:
    """Return one frame of a time-varying or constant array."""
    return rows[frame if len(rows) > 1 else 0]


def parse_color(color: str) -> np.ndarray:
    """Convert ``"#RRGGBB"`` to three bytes."""
    return np.frombuffer(bytes.fromhex(color[1:]), np.uint8)


@dataclass(frozen=True, eq=False)
class ColorScale:
    """``colors`` (n, 3) span ``low`` to ``high``; magnitudes below ``threshold`` are hidden."""

    label: str
    low: float
    high: float
    threshold: float
    colors: np.ndarray

    def map_colors(self, values: np.ndarray) -> np.ndarray:
        """Map values to RGB bytes, shape (n, 3)."""
        fraction = np.clip((values - self.low) / (self.high - self.low), 0, 1)
        return self.colors[np.round(fraction * (len(self.colors) - 1)).astype(int)]


@dataclass(frozen=True, eq=False)
class ScalarField:
    """``values`` (n_frames, n_locations), and each mesh point's location index, or -1."""

    values: np.ndarray
    location_indices: np.ndarray
    scale: ColorScale


@dataclass(frozen=True, eq=False)
class SurfaceMesh:
    """A triangle mesh of one colour, scaled by ``shading`` (0 to 255), with an optional overlay."""

    name: str
    points: np.ndarray
    triangles: np.ndarray
    color: str
    opacity: float = 1.0
    shading: np.ndarray | None = None
    overlay: ScalarField | None = None
    lit: bool = True

    def to_mesh(self, frame: int) -> SurfaceMesh:
        """Return the mesh itself, whose geometry is the same in all frames."""
        return self

    @cached_property
    def normals(self) -> np.ndarray:
        """The area-weighted unit normal of each point."""
        first, second, third = self.points[self.triangles.T]
        faces = np.cross(second - first, third - first).repeat(3, axis=0)
        sums = [np.bincount(self.triangles.ravel(), axis, len(self.points)) for axis in faces.T]
        return np.transpose(sums / np.maximum(np.linalg.norm(sums, axis=0), 1e-20))

    def get_values(self, frame: int) -> np.ndarray:
        """Return the overlay's value at each point."""
        if self.overlay is None:
            return np.zeros(len(self.points))
        return np.append(get_frame(self.overlay.values, frame), 0)[self.overlay.location_indices]

    def compute_colors(self, frame: int) -> np.ndarray:
        """Return each point's colour as bytes."""
        shading = np.full(len(self.points), 255) if self.shading is None else self.shading
        colors = np.outer(shading / 255, parse_color(self.color)).astype(np.uint8)
        if self.overlay is not None:
            values = self.get_values(frame)
            is_visible = np.abs(values) >= self.overlay.scale.threshold
            colors[is_visible] = self.overlay.scale.map_colors(values[is_visible])
        return colors


@dataclass(frozen=True, eq=False)
class Glyphs:
    """Instances of ``geometry``, which has length 1 along z, at ``positions`` (n, 3).

    ``sizes`` have shape (n_frames, n) and the unit vectors ``directions`` (n_frames, n, 3). The
    geometry's overlay has one value per instance.
    """

    geometry: SurfaceMesh
    positions: np.ndarray
    sizes: np.ndarray
    directions: np.ndarray

    def to_mesh(self, frame: int) -> SurfaceMesh:
        """Merge all instances into one mesh. Instances of size 0 collapse to a point."""
        z_axes = get_frame(self.directions, frame)
        x_axes = np.cross(z_axes, np.where(np.abs(z_axes[:, :1]) < 0.9, [1, 0, 0], [0, 1, 0]))
        x_axes /= np.linalg.norm(x_axes, axis=1, keepdims=True)
        axes = np.stack([x_axes, np.cross(z_axes, x_axes), z_axes], axis=1)
        geometry, instances = self.geometry, np.arange(len(self.positions))
        points = geometry.points @ axes * get_frame(self.sizes, frame)[:, None, None]
        points = (points + self.positions[:, None]).reshape(-1, 3)
        triangles = geometry.triangles + len(geometry.points) * instances[:, None, None]
        if overlay := geometry.overlay:
            overlay = replace(overlay, location_indices=instances.repeat(len(geometry.points)))
        return replace(geometry, points=points, triangles=triangles.reshape(-1, 3), overlay=overlay)


@dataclass(frozen=True, eq=False)
class TextLabel:
    """Foreground text, centred on ``position`` or, as a coloured ``badge``, offset from it."""

    text: str
    position: np.ndarray
    color: str = "#000000"
    badge: bool = False


@dataclass(frozen=True, eq=False)
class TimeCourses:
    """The time courses that can be picked with the mouse."""

    positions: np.ndarray  # (n, 3)
    values: np.ndarray  # (n_frames, n)
    label: str  # the quantity and its unit
    names: tuple[str, ...]
    band: np.ndarray | None = None  # (2, n_frames, n)
    opaque: bool = False  # whether a click picks the frontmost point instead of the largest value


@dataclass(frozen=True, eq=False)
class Panel:
    """The shapes of one viewport. Transparent shapes are drawn in order, after the opaque ones."""

    title: str
    shapes: tuple[SurfaceMesh | Glyphs, ...]
    labels: tuple[TextLabel, ...] = ()
    scale: ColorScale | None = None
    time_courses: TimeCourses | None = None
    hemisphere: str | None = None  # "left" or "right", if the panel shows only one
    views: tuple[str, ...] = ()  # if any, they replace the scene's views
    slice_titles: tuple[str, ...] = ()  # of the MRI slices perpendicular to x, y and z

    def resolve_view(self, name: str) -> list[str]:
        """Return the keys of `VIEWS` that a view name denotes for this panel."""
        if name not in ("lateral", "medial"):
            return [VIEW_ALIASES.get(name, name)]
        sides = ["left", "right"]
        if self.hemisphere:
            return [side for side in sides if (side == self.hemisphere) == (name == "lateral")]
        if name == "medial":
            raise ValueError("The view 'medial' requires kind='white' or 'inflated'.")
        return sides

    def format_title(self, view: str) -> str:
        """Return the title of this panel in the named camera view."""
        if self.slice_titles and (eye := np.abs(VIEWS[view].eye)).max() == 1:
            return self.slice_titles[eye.argmax()]
        if self.hemisphere and view in ("left", "right"):
            return f"{self.hemisphere.title()} {'lateral' if view == self.hemisphere else 'medial'}"
        caption = VIEWS[view].caption
        return f"{self.title}, {caption.lower()}" if self.title else caption


@dataclass(frozen=True, repr=False, eq=False)
class SceneData:
    """The input of every backend. `Scene` documents the attributes."""

    panels: tuple[Panel, ...]
    times: np.ndarray
    frame: int = PEAK_FRAME
    views: tuple[str, ...] = ("left half", "above", "right half")
    note: str = ""
    legend: tuple[tuple[str, str], ...] = ()
    axes: np.ndarray = field(default_factory=lambda: np.eye(3))
    title: str = ""
    size: tuple[float, float] | None = None
    dpi: float = 300

    def seen_from(self, *views: str) -> Self:
        """Select the camera views of images and movies.

        Parameters
        ----------
        views : str
            Names such as ``"lateral"``, ``"medial"`` and ``"dorsal"``.

        Returns
        -------
        scene : Scene
            A copy with these views.
        """
        if not views or set(views) - set(VIEW_NAMES):
            raise ValueError(f"views must be among {', '.join(VIEW_NAMES)}, got {views}.")
        panels = tuple(replace(panel, views=()) for panel in self.panels)
        return replace(self, panels=panels, views=views)

    def list_cells(self) -> list[tuple[Panel, str]]:
        """List the cells of an image.

        Returns
        -------
        cells : list of (Panel, str)
            The panel and the camera view of each.
        """
        return [
            (panel, view)
            for panel in self.panels
            for name in panel.views or self.views
            for view in panel.resolve_view(name)
        ]

    def at(self, time: float | None) -> Self:
        """Select the displayed time.

        Parameters
        ----------
        time : float | None
            In seconds. ``None`` shows each location's peak.

        Returns
        -------
        scene : Scene
            A copy at the nearest sample.
        """
        if time is None or not len(self.times):
            return replace(self, frame=PEAK_FRAME)
        start, end = self.times[[0, -1]]
        tolerance = max(np.diff(self.times).max(initial=0), 0.005)
        if not start - tolerance <= time <= end + tolerance:
            raise ValueError(f"time must be between {start:.4g} and {end:.4g} s, got {time:g}.")
        return replace(self, frame=int(np.abs(self.times - time).argmin()))

    def format_captions(self) -> list[str]:
        """Describe the time of each frame.

        Returns
        -------
        captions : list of str
            One per sample, and last that of the peak values.
        """
        captions = [f"At {1e3 * time:z.4g} ms" for time in self.times]
        if len(captions) < 2:
            return 2 * captions or [""]
        start, end = 1e3 * self.times[[0, -1]]
        return [*captions, f"Peak values in {start:z.0f} to {end:z.0f} ms"]

    @property
    def caption(self) -> str:
        """The displayed time and the note, which figures leave out."""
        time = self.format_captions()[self.frame]
        return f"{time and f'{time}.'} {self.note}".strip()

    @cached_property
    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """The centre of the bounding box and its half-widths along `axes`, in millimetres."""
        shapes = {shape for panel in self.panels for shape in panel.shapes}
        points = np.vstack([shape.to_mesh(PEAK_FRAME).points for shape in shapes]) @ self.axes.T
        low, high = points.min(axis=0), points.max(axis=0)
        # Centre unilateral geometry on the midline, so that it is not mistaken for a whole head.
        if abs(low[0] + high[0]) > 2 * _MAX_CENTER_OFFSET:
            high[0] = max(high[0], -low[0])
            low[0] = -high[0]
        return (low + high) / 2 @ self.axes, (high - low) / 2

    @property
    def side_labels(self) -> tuple[TextLabel, TextLabel]:
        """The L and R labels, superior and anterior to the ears, in view at any rotation."""
        center, half = self.bounds
        left, right = center + half.max() * ([[-0.9, 0.36, 0.36], [0.9, 0.36, 0.36]] @ self.axes)
        return TextLabel("L", left), TextLabel("R", right)
