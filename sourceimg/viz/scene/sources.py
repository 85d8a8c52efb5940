"""Scene of a posterior's sources as cones inside their credible regions."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ...inverse.source import Source
from ...inverse.source_table import make_position_columns
from ..colors import get_source_color
from ..scene_data import Glyphs, Panel, SurfaceMesh, TextLabel, TimeCourses
from .base import Scene
from .frames import select_frame_samples, stack_frames
from .head import MM, HeadGeometry
from .meshes import Triangulation, make_cone, make_envelope, make_sphere

CREDIBLE_REGION_NOTE = (
    "A 90% credible region shows a source's location uncertainty, not its spatial extent."
)
_MAX_CONE_LENGTH, _MIN_CONE_FRACTION = 24.0, 0.4
_TRUTH_NOTE = "+ marks a true source."


def make_markers(name: str, positions: np.ndarray, diameter: float, color: str) -> Glyphs:
    """Return spheres of one colour at ``positions`` (in metres)."""
    sphere, n = SurfaceMesh(name, *make_sphere(32), color), len(positions)
    upright = np.tile([0.0, 0.0, 1.0], (1, n, 1))
    return Glyphs(sphere, MM * positions, np.full((1, n), diameter), upright)


def add_true_positions(scene: Scene, truth: np.ndarray | None) -> Scene:
    """Return the scene with the positions ``truth`` (in metres) marked in every panel."""
    if truth is None:
        return scene
    truth = np.atleast_2d(np.asarray(truth, float))
    if truth.shape[1:] != (3,) or not np.all(np.abs(truth) < 1):
        raise ValueError("truth must have shape (n, 3), in metres, in the head frame.")
    labels = tuple(TextLabel("+", MM * position) for position in truth)
    markers = make_markers("true sources", truth, 2.5, "#000000")
    panels = [
        replace(p, shapes=(*p.shapes, markers), labels=p.labels + labels) for p in scene.panels
    ]
    return replace(scene, panels=tuple(panels), note=f"{scene.note} {_TRUTH_NOTE}".strip())


def make_sources_scene(
    sources: Sequence[Source],
    times: np.ndarray,
    head: HeadGeometry,
    time: float | None = None,
    backdrop: Sequence[SurfaceMesh] | None = None,
) -> Scene:
    """Build a scene of the sources in the transparent brain, or in front of ``backdrop``."""
    background = tuple(backdrop or [head.get_glass_brain()])
    if not sources:
        panel = Panel("", background)
        return Scene((panel,), times[:0], note="No source was found.", axes=head.axes)
    moments = 1e9 * np.array([source.moment for source in sources])
    magnitude = np.abs(moments)
    samples = select_frame_samples(magnitude.max(axis=0), times, time)
    values = stack_frames(moments, samples, magnitude)
    # Each cone scales with its source's moment, from a peak length that has a lower bound.
    peaks = np.maximum(magnitude.max(axis=1), 1e-30)
    fractions = _MIN_CONE_FRACTION + (1 - _MIN_CONE_FRACTION) * peaks / peaks.max()
    sizes = _MAX_CONE_LENGTH * fractions * np.abs(values) / peaks

    shapes: list[SurfaceMesh | Glyphs] = []
    labels = []
    for index, source in enumerate(sources):
        name, color, position = f"source {index + 1}", get_source_color(index), MM * source.pos
        directions = np.where(values[:, index, None, None] < 0, -1, 1) * source.orientation
        is_probable = source.probability > 0.5
        cone_opacity, region_opacity, suffix = (1.0, 0.18, "") if is_probable else (0.45, 0.08, "?")
        cone = SurfaceMesh(name, *make_cone(), color, cone_opacity)
        region = SurfaceMesh(f"{name} region", *_make_region(source, head), color, region_opacity)
        shapes += [Glyphs(cone, position[None], sizes[:, [index]], directions), region]
        labels.append(TextLabel(f"{index + 1}{suffix}", position, color, badge=True))
    bands = 1e9 * np.array([source.band(0.9) for source in sources])
    time_courses = TimeCourses(
        MM * np.array([source.pos for source in sources]),
        values,
        "Moment (nAm)",
        tuple(_describe_source(number, source, head) for number, source in enumerate(sources, 1)),
        np.moveaxis(stack_frames(bands, samples, magnitude), -1, 0),
    )
    panel = Panel("", (*shapes, *background), tuple(labels[::-1]), time_courses=time_courses)
    note = f"Cones show orientation, inside each credible region. {CREDIBLE_REGION_NOTE}"
    if any(source.probability <= 0.5 for source in sources):
        note += " ? marks a probability of 0.5 or less."
    return Scene((panel,), times[samples], note=note, axes=head.axes).at(time)


def _describe_source(number: int, source: Source, head: HeadGeometry) -> str:
    on_cortex = head.n_cortical == len(head.positions)
    name = make_position_columns(source.pos, head.anatomy, on_cortex, source)["anatomical_name"]
    parts = f"Source {number}", f"probability {source.probability:.2f}", name
    return ", ".join(filter(None, [*parts, *head.format_positions(source.pos[None])]))


def _make_region(source: Source, head: HeadGeometry) -> Triangulation:
    points = MM * source.region(0.9)
    # On a cubic grid this radius connects neighbours and approximates their cells' volume.
    radius = float(np.clip(0.65 * MM * head.spacing, 3, 10))
    step = max(radius / 3, np.ptp(points, axis=0).max() / 40)
    return make_envelope(points, max(radius, step), step, closing_radius=radius)
