"""Figures of label spectra, label time courses and connectivity."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure

from ...head.anatomy.region_names import spell_out_label
from .layout import format_legend_label, get_line_style, make_figure_grid, set_plain_title


def plot_label_curves(
    x: np.ndarray,
    curves: np.ndarray,
    labels: Sequence[str],
    selected: Sequence[int],
    *,
    bands: Mapping[str, tuple[float, float]] | None = None,
    **properties: str,
) -> Figure:
    """Draw the ``selected`` rows of ``curves`` in colour and the others in grey; shade bands."""
    figure, (ax,) = make_figure_grid(1, 1, (6.0, 2.8), left=0.9, right=2.6)
    ax.plot(x, curves.T, color="0.85", linewidth=0.6)
    for rank, index in enumerate(selected):
        name = format_legend_label(spell_out_label(labels[index]).name)
        ax.plot(x, curves[index], label=name, **get_line_style(rank))
    for limits in (bands or {}).values():
        ax.axvspan(*limits, color="0.95", zorder=0)
    ax.set(**properties)
    ax.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize=9)
    return figure


def plot_connectivity(matrix: np.ndarray, labels: Sequence[str], title: str) -> Figure:
    """Draw a connectivity matrix, with the labels grouped by hemisphere."""
    order = np.argsort(
        [name.endswith("-rh") or name.startswith("Right") for name in labels], kind="stable"
    )
    size = float(np.clip(0.11 * len(labels), 3, 9))
    figure, (ax,) = make_figure_grid(1, 1, (size, size), left=2.0, below=2.0, right=1.1)
    image = ax.imshow(matrix[np.ix_(order, order)], cmap="viridis", vmin=0)
    names = [format_legend_label(labels[index]) for index in order]
    ax.set_xticks(range(len(names)), names, rotation=90, fontsize=7)
    ax.set_yticks(range(len(names)), names, fontsize=7)
    figure.colorbar(image, cax=ax.inset_axes((1.03, 0, 0.03, 1)))
    set_plain_title(ax, title)
    return figure
