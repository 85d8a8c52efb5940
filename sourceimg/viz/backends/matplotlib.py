"""Matplotlib backend: rasterized views, with titles, labels and colour bars as text."""

import textwrap
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap, Normalize
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patheffects import withStroke

from ..cameras import CLIP_MARGIN, VIEWS
from ..fonts import VectorTextFigure, format_legend_label
from ..scene_data import ColorScale, Panel, SceneData, TextLabel
from .rasterizer import rasterize_meshes

# In inches. The default width is that of a two-column journal page.
_WIDTH, _MAX_CELL_WIDTH = 7.2, 3.0
_LINE_HEIGHT, _COLORBAR_HEIGHT, _SIDE_LABEL_WIDTH, _CHARACTER_WIDTH = 0.19, 0.5, 0.13, 0.075
_FONT_SIZE, _LEGEND_ENTRY_WIDTH = 8, 1.4
_BADGE_OFFSETS = 11 * np.array([(1, 1), (-1, 1), (1, -1), (-1, -1)])  # points


@dataclass(frozen=True, eq=False)
class _Cell:
    """One view of one panel. The rows of ``camera`` point right, up and to the eye."""

    panel: Panel
    view: str
    camera: np.ndarray
    center: np.ndarray
    half_widths: np.ndarray
    edge_labels: str


def _make_cells(scene: SceneData) -> list[_Cell]:
    get_bounds = cache(lambda panel: replace(scene, panels=(panel,)).bounds)
    cells = []
    for panel, view in scene.list_cells():
        eye, up = np.array(VIEWS[view].eye, float), VIEWS[view].up
        right = np.cross(up, eye) / np.linalg.norm(np.cross(up, eye))
        camera = np.array([right, np.cross(eye, right), eye])
        center, half = get_bounds(panel)
        axis = np.abs(right).argmax()
        edges = ("LR", "PA", "IS")[axis][:: 1 if right[axis] > 0 else -1]
        half_widths = np.linalg.norm(camera[:2] * half, axis=1) + 3
        cells.append(_Cell(panel, view, camera @ scene.axes, center, half_widths, edges))
    return cells


def plot_scene(scene: SceneData, axes: Axes | None = None) -> Figure:
    """Draw the views of ``scene`` at one scale, into ``axes`` or a new figure."""
    cells = _make_cells(scene)
    scales = [panel.scale for panel in scene.panels if panel.scale]
    has_shared_bar = len({(s.label, s.low, s.high, s.threshold) for s in scales}) == 1
    group_size = len(cells) // len(scene.panels) if scales and not has_shared_bar else 1
    size: Any = scene.size if axes is None else np.divide(axes.bbox.size, axes.figure.dpi)
    width = min(_WIDTH, _MAX_CELL_WIDTH * len(cells)) if size is None else size[0]
    n_legend_columns = max(int(width / _LEGEND_ENTRY_WIDTH), 1)
    footer = _LINE_HEIGHT * -(-len(scene.legend) // n_legend_columns)
    footer += _COLORBAR_HEIGHT * has_shared_bar
    bar_height = _COLORBAR_HEIGHT * bool(scales and not has_shared_bar)
    extent = 2 * np.max([cell.half_widths for cell in cells], axis=0)

    def wrap_titles(n_columns: int) -> tuple[list[str], float]:
        """Return the titles on at most two lines, and their height."""
        length = max(int(width / n_columns / _CHARACTER_WIDTH), 8)
        titles = [cell.panel.format_title(cell.view) for cell in cells]
        titles = [textwrap.fill(title, length, max_lines=2, placeholder="…") for title in titles]
        return titles, _LINE_HEIGHT * (1.1 + 0.8 * any("\n" in title for title in titles))

    def compute_scale(n_columns: int) -> float:
        """Return the largest scale that fits, in inches per mm."""
        scale = (width / n_columns - 2 * _SIDE_LABEL_WIDTH) / extent[0]
        if size is None:
            return scale
        row_height = (size[1] - footer) / -(-len(cells) // n_columns)
        return min(scale, (row_height - wrap_titles(n_columns)[1] - bar_height) / extent[1])

    candidates = range(group_size, len(cells) + 1, group_size)
    n_columns = min(len(cells), 4) if size is None else max(candidates, key=compute_scale)
    if (scale := compute_scale(n_columns)) <= 0:
        raise ValueError(f"size={size} inches is too small for {len(cells)} views; enlarge it.")
    titles, title_height = wrap_titles(n_columns)
    step = np.array([width / n_columns, scale * extent[1] + title_height + bar_height])
    content_height = -(-len(cells) // n_columns) * step[1] + footer
    size = np.array([width, content_height] if size is None else size)
    if axes is None:
        axes = VectorTextFigure(figsize=tuple(size), dpi=scene.dpi).add_axes((0, 0, 1, 1))
    axes.set_axis_off()
    top = (size[1] + content_height) / 2

    def add_axes(center: Any, inches: Any) -> Axes:
        return axes.inset_axes((*(center - np.divide(inches, 2)) / size, *inches / size))

    to_mesh = cache(lambda shape: shape.to_mesh(scene.frame))
    for index, cell in enumerate(cells):
        row, column = divmod(index, n_columns)
        n_in_row = min(n_columns, len(cells) - row * n_columns)
        x = width / 2 + step[0] * (column - (n_in_row - 1) / 2)
        y = top - row * step[1] - title_height - scale * extent[1] / 2
        meshes = list(map(to_mesh, cell.panel.shapes))
        min_depth = -CLIP_MARGIN if VIEWS[cell.view].clipped else -np.inf
        geometry = cell.camera, cell.center, cell.half_widths, 1 / (scale * scene.dpi), min_depth
        ax = add_axes((x, y), scale * extent)
        _draw_cell(ax, cell, rasterize_meshes(meshes, scene.frame, *geometry), extent)
        ax.set_title(titles[index], size=_FONT_SIZE + 1, y=1, pad=3, parse_math=False)
        _draw_labels(ax, cell, min_depth, 72 * scale)
        if bar_height and cell.panel.scale and index % group_size == 0:
            x += step[0] * (group_size - 1) / 2
            bar_size = min(0.6 * group_size * step[0], 2), 0.08
            bar = add_axes((x, top - (row + 1) * step[1] + bar_height - 0.08), bar_size)
            _draw_colorbar(bar, cell.panel.scale)
    if has_shared_bar:
        bar = add_axes((width / 2, top - content_height + footer - 0.08), (min(width / 2, 2), 0.08))
        _draw_colorbar(bar, scales[0])
    if scene.legend:
        handles = [Line2D([], [], ls="", marker="o", color=color) for _, color in scene.legend]
        names = [format_legend_label(name) for name, _ in scene.legend]
        style = {"frameon": False, "fontsize": _FONT_SIZE, "borderaxespad": 0, "handletextpad": 0}
        axes.legend(handles, names, loc="lower center", ncols=n_legend_columns, **style)
    figure = axes.get_figure(root=True)
    assert figure is not None
    return figure


def _draw_cell(ax: Axes, cell: _Cell, image: np.ndarray, extent: np.ndarray) -> None:
    x, y = cell.half_widths
    ax.imshow(image, origin="lower", extent=(-x, x, -y, y), interpolation="none", aspect="auto")
    ax.set(xlim=(-extent[0] / 2, extent[0] / 2), ylim=(-extent[1] / 2, extent[1] / 2))
    ax.set_axis_off()
    for text, edge, alignment in zip(cell.edge_labels, (-x, x), ("right", "left"), strict=True):
        weight = "bold" if text in "LR" else "normal"
        ax.text(edge, 0, text, size=_FONT_SIZE, ha=alignment, va="center", weight=weight)


def _draw_labels(ax: Axes, cell: _Cell, min_depth: float, points_per_mm: float) -> None:
    """Draw the visible labels, with each badge in the least occupied corner of its position."""
    occupied = points_per_mm * np.outer([-1, 1], [cell.half_widths[0] + 3, 0])  # the edge labels
    for label in cell.panel.labels:
        x, y, depth = cell.camera @ (label.position - cell.center)
        if depth < min_depth:
            continue
        if not label.badge:
            outline = [withStroke(linewidth=2.5, foreground="white")]
            ax.plot(x, y, "+", color=label.color, markersize=6, path_effects=outline)
            continue
        candidates = points_per_mm * np.array([x, y]) + _BADGE_OFFSETS
        clearances = np.abs(candidates[:, None] - occupied).max(axis=2).min(axis=1)
        corner = np.minimum(clearances, 14).argmax()
        occupied = np.vstack([occupied, candidates[corner]])
        _draw_badge(ax, label, (x, y), tuple(_BADGE_OFFSETS[corner]))


def _draw_badge(ax: Axes, label: TextLabel, position: tuple, offset: tuple) -> None:
    badge = ax.annotate(label.text, position, offset, textcoords="offset points", color="white")
    badge.set(ha="center", va="center", size=_FONT_SIZE, weight="bold")
    badge.set_bbox({"boxstyle": "round,pad=0.2", "color": label.color})


def _draw_colorbar(ax: Axes, scale: ColorScale) -> None:
    mappable = ScalarMappable(Normalize(scale.low, scale.high), ListedColormap(scale.colors / 255))
    ticks = np.linspace(scale.low, scale.high, 3)
    bar = ax.figure.colorbar(mappable, cax=ax, orientation="horizontal")
    rounded = [float(f"{tick:.3g}") if abs(tick) > 2e-6 * scale.high else 0 for tick in ticks]
    labels = [f"{tick:g}".replace("-", "−") for tick in rounded]
    bar.set_ticks(list(ticks), labels=labels, size=_FONT_SIZE)
    bar.set_label(scale.label, size=_FONT_SIZE, labelpad=1, parse_math=False)
    ax.tick_params(length=2, pad=2)
