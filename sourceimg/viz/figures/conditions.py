"""The waveforms of jointly fitted conditions, and of their contrasts."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ...analysis.conditions.contrasts import Weights
from ...analysis.conditions.result import ConditionsResult
from .layout import make_figure_grid, resize_figure, set_plain_title
from .waveforms import plot_waveforms


def plot_conditions(
    result: ConditionsResult,
    contrasts: Mapping[str, Weights],
    unit: str,
    size: tuple[float, float] | None,
    dpi: float,
    axes: Sequence[Axes] | None,
) -> Figure:
    """Plot one row for each source: the conditions, then the contrasts, with 95% bands."""
    if not result.sources:
        raise ValueError("The result has no source to plot.")
    columns = [{name: result.get_sources(name) for name in result.conditions}]
    for name, weights in contrasts.items():
        sources = tuple(
            replace(
                item.source, moment=item.waveform, moment_draws=item.waveform_draws, waveform=None
            )
            for item in result.compute_contrast(weights)
        )
        columns.append({name: sources})
    n_columns, n_axes = len(columns), len(columns) * len(result.sources)
    if axes is None:
        figure, grid = make_figure_grid(n_axes, n_columns, (2.4, 1.7), above=0.45)
        resize_figure(figure, size, dpi)
    elif len(grid := np.ravel(np.array(axes))) != n_axes:
        raise ValueError(
            f"axes must have {len(result.sources)} rows of {n_columns}, got {len(grid)} axes."
        )
    for index, column in enumerate(columns):
        plot_waveforms(column, level=0.95, unit=unit, axes=list(grid[index::n_columns]))
        for number, ax in enumerate(grid[index::n_columns], 1):
            set_plain_title(ax, f"Source {number}" + f": {next(iter(column))[:30]}" * (index > 0))
    return grid[0].get_figure(root=True)
