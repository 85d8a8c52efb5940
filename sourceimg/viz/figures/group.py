"""Group time courses in anatomical labels."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure

from ...head.anatomy.region_names import spell_out_label
from ..colors import get_map_unit
from .layout import format_legend_label, get_line_style, make_figure_grid, set_plain_title

_MAX_LABELS = 6


def plot_label_time_courses(
    time_courses: Mapping[str, tuple[Sequence[str], np.ndarray, np.ndarray, str]],
) -> Figure:
    """Plot each condition's mean and standard error in the labels with the largest mean."""
    peaks: dict[str, float] = {}
    for names, _, values, _ in time_courses.values():
        for name, peak in zip(names, np.abs(values.mean(axis=0)).max(axis=1), strict=True):
            peaks[name] = max(peaks.get(name, 0), peak)
    top_labels = sorted(peaks, key=peaks.__getitem__, reverse=True)[:_MAX_LABELS]
    figure, axes = make_figure_grid(len(top_labels), 3, (2.4, 1.7), above=0.6)
    handles = {}
    for ax, label in zip(axes, top_labels, strict=True):
        for index, (condition, (names, times, values, method)) in enumerate(time_courses.items()):
            if label not in names:
                continue
            unit, factor = get_map_unit(method, values)
            subject_values = factor * values[:, list(names).index(label)]
            style = get_line_style(index)
            mean, marker = subject_values.mean(axis=0), "o" if len(times) == 1 else ""
            (line,) = ax.plot(1e3 * times, mean, marker=marker, **style)
            handles[format_legend_label(condition)] = line
            if len(subject_values) > 1:
                error = subject_values.std(axis=0, ddof=1) / np.sqrt(len(subject_values))
                ax.fill_between(1e3 * times, mean - error, mean + error, alpha=0.2, lw=0, **style)
            ax.set(xlabel="Time (ms)", ylabel=unit)
        set_plain_title(ax, spell_out_label(label).name)
    figure.legend(handles.values(), handles, loc="upper center", ncols=6, frameon=False, fontsize=9)
    return figure
