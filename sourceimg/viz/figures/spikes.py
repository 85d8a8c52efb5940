"""Figures of localised spikes: their positions, the clusters' averages, and onset and peak maps."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from textwrap import fill

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ...analysis.spikes.propagation import Propagation
from ...analysis.spikes.results import Spike, SpikeCluster
from ...inverse.waveforms.peaks import ONSET_FRACTION
from ..colors import get_source_color
from ..fonts import VectorTextFigure
from ..scene.base import Scene
from ..scene.head import MM, HeadGeometry
from ..scene.maps import SourceMap, make_glass_scene
from ..scene.overlays import make_cortex_scene, make_slices_scene
from ..scene.sources import make_markers
from ..scene_data import Panel, TextLabel
from .layout import get_line_style, resize_figure, set_plain_title
from .sensors import SENSOR_UNITS, draw_topographies, pick_by_type
from .waveforms import draw_moment

MAX_AVERAGES = 6
_WIDTH, _ROW_HEIGHT = 10, 2.5  # inches


def make_spikes_scene(
    spikes: Sequence[Spike], clusters: Sequence[SpikeCluster], head: HeadGeometry
) -> Scene:
    """Build a scene of the spikes by cluster, and of the sources of the clusters' averages."""
    shapes, labels, legend = [], [], []
    for number in (*range(1, len(clusters) + 1), None):
        color = get_source_color(number - 1) if number else "#000000"
        name = f"Cluster {number}" if number else "No cluster"
        if positions := [s.source.pos for s in spikes if s.source and s.cluster == number]:
            shapes.append(make_markers(name, np.array(positions), 5, color))
            legend.append((name, color))
        if number and (source := clusters[number - 1].source):
            labels.append(TextLabel("+", MM * source.pos))
            labels.append(TextLabel(str(number), MM * source.pos, color, badge=True))
    panel = Panel("", (*shapes, head.get_glass_brain()), tuple(labels))
    note = (
        "Each sphere is one spike; their scatter is mostly noise. + marks the source of a "
        "cluster's average."
    )
    return Scene((panel,), np.empty(0), note=note, legend=tuple(legend), axes=head.axes)


def plot_spikes(
    spikes: Sequence[Spike],
    clusters: Sequence[SpikeCluster],
    head: HeadGeometry,
    size: tuple[float, float] | None = None,
    dpi: float = 100,
    axes: Axes | None = None,
) -> Figure:
    """Plot the spikes in the transparent brain, in ``axes`` or above the clusters' averages."""
    if axes is None:
        figure = plot_averages(dict(enumerate(clusters[:MAX_AVERAGES])), top_margin=3.6)
        fraction = 3.6 / figure.get_figheight()
        axes = figure.add_axes((0, 1 - fraction, 1, fraction))
        resize_figure(figure, size, dpi)
    scene = replace(make_spikes_scene(spikes, clusters, head), dpi=max(dpi, 200))
    return scene.plot(axes)


def plot_averages(clusters: Mapping[int, SpikeCluster], top_margin: float = 0) -> Figure:
    """Plot a row for each cluster index and channel type: the average, and two topographies."""
    rows = [
        (index, cluster, kind, picks)
        for index, cluster in clusters.items()
        for kind, picks in reversed(pick_by_type(cluster.evoked.info).items())
    ]
    size = np.array([_WIDTH, _ROW_HEIGHT * len(rows) + top_margin])
    figure = VectorTextFigure(figsize=tuple(size))
    for row, (index, cluster, kind, picks) in enumerate(reversed(rows)):
        ax, *map_axes = (
            figure.add_axes((*[left, _ROW_HEIGHT * row + 0.55] / size, *[width, 1.6] / size))
            for left, width in ((0.8, 4), (5.1, 1.8), (7, 1.8), (9, 0.12))
        )
        (name, unit, factor), evoked = SENSOR_UNITS[kind], cluster.evoked
        ax.plot(1e3 * evoked.times, factor * evoked.data[picks].T, color="0.25", linewidth=0.5)
        half_step = 0.5 / evoked.info["sfreq"]
        start, end = 1e3 * (np.array(cluster.rising_phase) + [-half_step, half_step])
        ax.axvspan(start, end, color=get_source_color(index), alpha=0.35, linewidth=0)
        ax.set(xlabel="Time from peak (ms)", ylabel=f"{name} ({unit})", xmargin=0)
        ax.spines[["top", "right"]].set_visible(False)
        set_plain_title(ax, f"Cluster {index + 1}: {len(cluster.members)} spikes")
        onset, peak = evoked.time_as_index([np.mean(cluster.rising_phase), 0], use_rounding=True)
        topographies = {"Onset": evoked.data[picks, onset], "Peak": evoked.data[picks, peak]}
        draw_topographies(map_axes, topographies, evoked, kind, picks)
    return figure


def plot_propagation(propagation: Propagation, names: Sequence[str | None]) -> Figure:
    """Plot the waveforms of a spike's sources in one panel, each with its onset's interval."""
    figure = VectorTextFigure(figsize=(_WIDTH, 2.8))
    ax = figure.add_axes((0.08, 0.2, 0.55, 0.75))
    for index, (source, name) in enumerate(zip(propagation.sources, names, strict=True)):
        waveform, style = source._get_waveform(), get_line_style(index)
        line = draw_moment(ax, waveform, 1e9, 0.9, style)
        line.set_label(fill(f"{index + 1}: {name or 'source'}", 40))
        onset, height = waveform.onset, 1e9 * ONSET_FRACTION * waveform.peak_amplitude.median
        ax.hlines(height, *1e3 * np.array(onset.interval(0.9)), color="black", zorder=3)
        ax.plot(1e3 * onset.median, height, "o", color=style["color"], mec="black", zorder=4)
    ax.axhline(0, color="0.5", linewidth=0.8)
    ax.set(xlabel="Time from peak (ms)", ylabel="Moment (nAm)", xmargin=0)
    ax.spines[["top", "right"]].set_visible(False)
    ax.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return figure


def plot_stage(source_map: SourceMap, head: HeadGeometry, title: str, dpi: float) -> Figure:
    """Plot a map on the cortex, or else in the transparent brain, above its MRI slices."""
    if head.cortex:
        scenes, heights = [make_cortex_scene(source_map, head, None)], [2.5]
    else:
        scenes, heights = [make_glass_scene([source_map], head)], [1.9]
    if head.anatomy.mri:
        panels = tuple(replace(panel, scale=None) for panel in scenes[0].panels)  # one colour bar
        scenes = [replace(scenes[0], panels=panels), make_slices_scene(source_map, head)]
        heights.append(1.8)
    figure = VectorTextFigure(figsize=(3.7, sum(heights) + 0.3))
    grid = figure.add_gridspec(len(heights), height_ratios=heights, hspace=0)
    grid.update(left=0, right=1, bottom=0, top=1 - 0.3 / figure.get_figheight())
    for index, scene in enumerate(scenes):
        replace(scene, dpi=dpi).plot(figure.add_subplot(grid[index]))
    figure.suptitle(title, weight="bold", size=10, y=0.99)
    return figure
