"""Source waveforms with their credible bands, by condition."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from ...analysis.conditions.result import ConditionsResult
from ...inverse.solution_space import SolutionSpace
from ...inverse.source import Source
from ...inverse.source_table import make_source_table
from ...inverse.waveforms.waveform import Waveform
from ..colors import get_map_unit
from ..fonts import format_legend_label
from .layout import get_line_style, make_figure_grid, set_plain_title

# In metres. Sources of separate fits share a panel if they are closer than this.
_MAX_MATCH_DISTANCE = 0.02


def plot_waveforms(
    conditions: Any,
    *,
    level: float = 0.9,
    whole_epoch: bool = False,
    unit: str = "nAm",
    ylim: tuple[float, float] | None = None,
    size: tuple[float, float] | None = None,
    dpi: float = 300,
    axes: Axes | Sequence[Axes] | None = None,
) -> Figure:
    """Plot each source's moment with its credible band, one line per condition, at one scale.

    Sources of different conditions share a panel if they are within 2 cm, and then get the sign of
    the first one's orientation.

    Parameters
    ----------
    conditions : ConditionsResult | Posterior | dict
        The result of `sourceimg.fit_conditions`, one posterior, or a posterior or a sequence of
        `sourceimg.Source` for each condition name.
    level : float
        The probability of the credible band.
    whole_epoch : bool
        Whether to draw each source's ``waveform``, with the fitted interval shaded.
    unit : "Am" | "µAm" | "nAm" | "pAm"
        The unit of the moments.
    ylim : tuple of float | None
        The limits of all panels, in ``unit``.
    size : tuple of float | None
        The width and height of a new figure, in inches.
    dpi : float
        The resolution of a new figure.
    axes : matplotlib.axes.Axes | list of Axes | None
        One axes for each source to draw, strongest first. ``None`` creates a figure of all.

    Returns
    -------
    figure : matplotlib.figure.Figure
        The new figure, or that of ``axes``.
    """
    by_name = conditions if isinstance(conditions, Mapping) else {"": conditions}
    space = None
    if isinstance(conditions, ConditionsResult):
        by_name = {name: conditions.get_sources(name) for name in conditions.conditions}
        space = conditions.space
    label, factor = get_map_unit("", np.empty(0), unit)
    if label == unit:
        raise ValueError(f"unit must be 'Am', 'µAm', 'nAm' or 'pAm', got {unit!r}.")
    if not (panels := _match_sources(by_name, space)):
        raise ValueError("conditions have no source to plot.")
    if axes is None:
        n_columns = 2 if len(panels) == 4 else min(len(panels), 3)
        n_rows, above = -(-len(panels) // n_columns), 0.45 + 0.3 * (len(by_name) > 1)
        margins = np.array([1, 0.55 + above])
        cell = (2.4, 1.7) if size is None else np.divide(size, [n_columns, n_rows]) - margins
        if min(cell) <= 0:
            raise ValueError(f"size={size} inches is too small for {len(panels)} sources.")
        figure, grid = make_figure_grid(len(panels), n_columns, (cell[0], cell[1]), above=above)
        figure.set_dpi(dpi)
    else:
        grid = np.ravel(np.array(axes))[: len(panels)]

    handles = {}
    for number, (ax, panel) in enumerate(zip(grid, panels, strict=False), 1):
        (name, first), *_ = panel.values()
        for index, (_, source) in panel.items():
            sign = factor * (1 if source.orientation @ first.orientation >= 0 else -1)
            style = get_line_style(index if len(by_name) > 1 else number - 1)
            series = (source.waveform if whole_epoch else None) or source
            handles[index] = draw_moment(ax, series, sign, level, style)
        if whole_epoch and first.waveform and len(first.waveform.times) > len(first.times):
            ax.axvspan(*1e3 * first.times[[0, -1]], color="0.92", zorder=0)
        ax.axhline(0, color="0.5", linewidth=0.8)
        ax.set(xlabel="Time (ms)", ylabel=f"Moment ({unit})")
        probability = f", probability {first.probability:.2f}" * (len(by_name) == 1)
        set_plain_title(ax, f"Source {number}{probability}\n{name}".strip())
    lows, highs = np.transpose([ax.dataLim.intervaly for ax in grid])
    for ax in grid:
        ax.set_ylim(ylim or (1.05 * lows.min(), 1.05 * highs.max()))
    if len(by_name) > 1:
        names = [format_legend_label(str(list(by_name)[index])) for index in handles]
        layout = {"loc": "upper center", "ncols": 2 * n_columns} if axes is None else {}
        owner = grid[0].figure if axes is None else grid[0]
        owner.legend(handles.values(), names, frameon=False, fontsize=8, **layout)
    return grid[0].get_figure(root=True)


def draw_moment(
    ax: Axes, series: Source | Waveform, factor: float, level: float, style: Mapping[str, Any]
) -> Line2D:
    """Draw ``factor`` times the moment against milliseconds, with its credible band."""
    times, (lower, upper) = 1e3 * series.times, factor * np.array(series.band(level))
    if len(times) == 1:
        ax.vlines(times, lower, upper, alpha=0.25, linewidth=12, color=style["color"])
        ax.set_xticks(times.round())
    else:
        ax.fill_between(times, lower, upper, alpha=0.25, linewidth=0, color=style["color"])
    return ax.plot(times, factor * series.moment, marker="." * (len(times) < 30), **style)[0]


def _match_sources(
    conditions: Mapping[str, Any], shared_space: SolutionSpace | None
) -> list[dict[int, tuple[str, Source]]]:
    """Return for each panel the anatomical name and the source, by condition index."""
    panels: list[dict[int, tuple[str, Source]]] = []
    for index, result in enumerate(conditions.values()):
        sources = getattr(result, "sources", result)
        if not isinstance(sources, Sequence) or not all(isinstance(s, Source) for s in sources):
            raise TypeError(
                "conditions must be a Posterior, or a dict of posteriors or of lists of sources, "
                f"got {type(result).__name__}."
            )
        space = getattr(result, "space", shared_space)
        rows = make_source_table(sources, space, None, None) if space else [{}] * len(sources)
        for source, row in zip(sources, rows, strict=True):
            distances = [
                np.inf if index in panel else np.linalg.norm(source.pos - panel[min(panel)][1].pos)
                for panel in panels
            ]
            panel_index = int(np.argmin([*distances, _MAX_MATCH_DISTANCE]))
            panels += [{}] * (panel_index == len(panels))
            panels[panel_index][index] = row.get("anatomical_name", ""), source
    return panels
