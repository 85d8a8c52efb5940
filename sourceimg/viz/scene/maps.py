"""Source maps in the transparent brain: cones for vector estimates, spheres otherwise."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ...inverse.registry import Unit
from ..colors import MapStyle, get_map_label, get_map_unit, make_color_scale
from ..scene_data import ColorScale, Glyphs, Panel, ScalarField, SurfaceMesh, TimeCourses
from .base import Scene
from .frames import select_frame_samples, stack_frames
from .head import MM, HeadGeometry
from .meshes import make_cone, make_sphere

# More glyphs would occlude each other and the peak.
_MAX_GLYPHS = 500
_DEFAULT_THRESHOLD = 0.1


@dataclass(frozen=True, eq=False)
class SourceMap:
    """A method's values on all locations, of shape (n, n_times) or (n, 3, n_times)."""

    method: str
    data: np.ndarray
    times: np.ndarray
    style: MapStyle = MapStyle()

    @cached_property
    def unit(self) -> Unit:
        """The label of `values`, and the factor that converts `data` to them."""
        return get_map_unit(self.method, self.data, self.style.unit)

    @cached_property
    def values(self) -> np.ndarray:
        """The scalar values in display units, shape (n, n_times)."""
        scaled = self.unit.scale * self.data
        return np.linalg.norm(scaled, axis=1) if scaled.ndim == 3 else scaled

    @cached_property
    def magnitude(self) -> np.ndarray:
        """The magnitude of `values`."""
        return np.abs(self.values)

    def select_samples(self, time: float | None) -> np.ndarray:
        """Return the indices of the samples that become frames."""
        return select_frame_samples(self.magnitude.max(axis=0), self.times, time)

    def apply_threshold(self, max_count: int) -> tuple[np.ndarray, ColorScale]:
        """Return the visible locations (by default ``max_count`` at most) and their scale."""
        peaks = self.magnitude.max(axis=1)
        threshold, vlim = self.style.threshold, self.style.vlim
        low, high = (0, float(peaks.max()) or 1.0) if vlim is None else map(float, vlim)
        if threshold is not None:
            cutoff = threshold * high
        elif vlim is not None:
            cutoff = _DEFAULT_THRESHOLD * high * (low < 0)
        else:
            count_threshold = float(np.sort(peaks)[-max_count]) if len(peaks) > max_count else 0.0
            cutoff = min(max(_DEFAULT_THRESHOLD * high, count_threshold), 0.95 * high)
        cutoff, is_signed = max(cutoff, low, 1e-6 * high), bool(min(self.values.min(), low) < 0)
        scale = make_color_scale(self.unit.label, cutoff, high, is_signed, self.style.cmap)
        return np.flatnonzero(peaks >= cutoff), scale

    def get_frames(self, rows: np.ndarray, samples: np.ndarray) -> np.ndarray:
        """Return the values at the locations ``rows``, shape (n_frames, n)."""
        return stack_frames(self.values[rows], samples, self.magnitude[rows])


def share_limits(maps: Sequence[SourceMap]) -> list[SourceMap]:
    """Return the maps with the colour limits of the largest."""
    if len(units := dict.fromkeys(source_map.unit.label for source_map in maps)) > 1:
        raise ValueError(f"vlim='shared' requires maps of one unit, got {', '.join(units)}.")
    high = max(float(source_map.magnitude.max()) for source_map in maps) or 1.0
    low = _DEFAULT_THRESHOLD * high * (maps[0].style.threshold is None)
    vlim = -high if any(source_map.values.min() < 0 for source_map in maps) else low, high
    return [replace(entry, style=replace(entry.style, vlim=vlim)) for entry in maps]


def make_glass_scene(
    maps: Sequence[SourceMap], head: HeadGeometry, time: float | None = None
) -> Scene:
    """Build a scene with one panel per map. The maps must have identical times."""
    first, is_comparison = maps[0], len(maps) > 1
    samples = first.select_samples(time)
    glass = head.get_glass_brain(5_000 if is_comparison else 20_000)
    panels = tuple(
        _make_glyph_panel(source_map, samples, head, glass, is_comparison) for source_map in maps
    )
    scale = None if is_comparison else panels[0].scale
    hidden = describe_threshold(scale) if scale else "Values below a colour bar's range are hidden."
    note = f"Size and colour encode magnitude, at all depths. {hidden}"
    scene = Scene(panels, first.times[samples], note=note, axes=head.axes).at(time)
    return scene.seen_from("above", "behind") if is_comparison else scene


def _make_glyph_panel(
    source_map: SourceMap,
    samples: np.ndarray,
    head: HeadGeometry,
    glass: SurfaceMesh,
    is_small: bool,
) -> Panel:
    rows, scale = source_map.apply_threshold(max(_MAX_GLYPHS, len(head.positions) // 8))
    title = get_map_label(source_map.method)
    if not len(rows):
        state = "below the threshold" if source_map.data.any() else "all zero"
        return Panel(f"{title}: {state}", (glass,))
    rows = rows[np.argsort(source_map.magnitude[rows].max(axis=1))]
    rows = rows[_decimate_locations(head.positions[rows])]
    values, positions = source_map.get_frames(rows, samples), MM * head.positions[rows]
    fraction = (np.abs(values) - scale.threshold) / (scale.high - scale.threshold)
    sizes = np.where(fraction >= -1e-6, 0.3 + 0.7 * np.minimum(fraction, 1), 0)
    # Few glyphs can be larger without occlusion.
    max_size = 15.0 if len(rows) < 50 else 10.0
    if source_map.data.ndim == 3:
        geometry, sizes = make_cone(n_sides=8), 1.6 * max_size * sizes
        currents = source_map.unit.scale * source_map.data[rows]
        vectors = stack_frames(currents, samples, source_map.magnitude[rows])
        directions = np.where(values[..., None] > 0, vectors, [0, 0, 1])
        directions /= np.linalg.norm(directions, axis=-1, keepdims=True)
    else:
        geometry, sizes = make_sphere(14 if is_small and len(rows) >= 50 else 40), max_size * sizes
        directions = np.tile([0.0, 0.0, 1.0], (1, len(rows), 1))
    # Transparent spheres are drawn in order, so the largest values are on top in every view.
    opacity = 1.0 if source_map.data.ndim == 3 else 0.99
    overlay = ScalarField(values, np.arange(len(rows)), scale)
    mesh = SurfaceMesh(title, *geometry, "#FFFFFF", opacity, overlay=overlay)
    glyphs = Glyphs(mesh, positions, sizes, directions)
    names = head.format_positions(head.positions[rows])
    time_courses = TimeCourses(positions, values, scale.label, names)
    return Panel(title, (glass, glyphs), (), scale, time_courses)


def _decimate_locations(positions: np.ndarray) -> np.ndarray:
    """Return the index of the last location in each grid cell, preserving the map's extent."""
    indices, step = np.arange(len(positions)), 0.003
    while len(indices) > 1.4 * _MAX_GLYPHS:
        cells = np.floor(positions[::-1] / step)
        indices = np.sort(len(positions) - 1 - np.unique(cells, axis=0, return_index=True)[1])
        step *= 1.2
    return indices


def describe_threshold(scale: ColorScale) -> str:
    """State the threshold, because a high one makes a diffuse map look focal."""
    if scale.threshold < 1e-3 * scale.high:
        return ""
    return f"Magnitudes below {scale.threshold / scale.high:.0%} of the scale's maximum are hidden."
