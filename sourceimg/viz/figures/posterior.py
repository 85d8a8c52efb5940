"""Figures of a posterior: source count and MCMC traces."""

import re
from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ..colors import get_source_color
from .layout import make_figure_grid, set_plain_title

# Axis label and unit factor, by the suffix of a monitored quantity's name.
_TRACE_UNITS = {
    "log_likelihood": ("Log likelihood", 1.0),
    "n_sources": ("Number of sources", 1.0),
    "present": ("Present (0 or 1)", 1.0),
    "log_power": ("Log power", 1.0),
    "area": ("Area (cm²)", 1e4),
    **{axis: (f"{axis} (mm)", 1e3) for axis in "xyz"},
}
_MAX_DRAWS = 400


def plot_source_count(probability: np.ndarray) -> Figure:
    """Plot the posterior distribution of the number of sources."""
    figure, (ax,) = make_figure_grid(1, 1, (4, 1.6), above=0.15)
    ax.bar(np.arange(len(probability)), probability, color="0.4")
    ax.set(xlabel="Number of sources", ylabel="Probability", ylim=(0, 1))
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return figure


def plot_traces(traces: Mapping[str, np.ndarray]) -> Figure:
    """Plot the three traces (n_chains, n_draws) with the largest between-chain variation."""

    def compute_chain_variation(name: str) -> float:
        return traces[name].mean(axis=1).std() / (traces[name].std() or 1)

    names = sorted(traces, key=compute_chain_variation, reverse=True)[:3]
    figure, axes = make_figure_grid(len(names), len(names), (2.4, 1.5))
    for ax, name in zip(axes, names, strict=True):
        quantity = re.sub(r"(window|source)\d+_", "", name)
        label, factor = _TRACE_UNITS.get(quantity, (quantity, 1.0))
        draws = np.arange(0, traces[name].shape[1], 1 + traces[name].shape[1] // _MAX_DRAWS)
        for index, chain in enumerate(traces[name]):
            ax.plot(draws, factor * chain[draws], color=get_source_color(index), lw=0.6, alpha=0.7)
        ax.set(xlabel="Draw", ylabel=label)
        prefixes = re.findall(r"(window|source)(\d+)_", name)
        # Source numbers in traces precede ranking and linking, so they differ from the table's.
        parts = ["one source" if kind == "source" else f"window {n}" for kind, n in prefixes]
        set_plain_title(ax, (", ".join(parts) or "whole model").capitalize())
    return figure
