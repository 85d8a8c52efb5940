"""Axial, coronal and sagittal projections of source locations."""

import numpy as np
from matplotlib.axes import Axes

# The horizontal and vertical coordinate, and the labels of the left and right edges.
PROJECTIONS = {
    "Axial": ([0, 1], "Left", "Right"),
    "Coronal": ([0, 2], "Left", "Right"),
    "Sagittal": ([1, 2], "Posterior", "Anterior"),
}


def draw_projection(ax: Axes, view: str, positions: np.ndarray) -> list[int]:
    """Draw ``positions`` (in metres) in grey; return the indices of the two plotted coordinates."""
    points = 1e3 * positions
    dimensions = set_projection_axes(ax, view, points.min(axis=0), points.max(axis=0))
    ax.plot(*points[:, dimensions].T, ".", color="0.86", markersize=4, zorder=0)
    ax.set_title(view)
    return dimensions


def set_projection_axes(ax: Axes, view: str, low: np.ndarray, high: np.ndarray) -> list[int]:
    """Set limits and labels for the box ``low`` to ``high``; return the plotted coordinates."""
    dimensions, left, right = PROJECTIONS[view]
    center = (low + high)[dimensions] / 2
    limits = np.array([-1, 1]) * ((high - low).max() / 2 + 8)
    ax.set(xlim=center[0] + limits, ylim=center[1] + limits, aspect="equal")
    ax.set(xlabel=f"{'xyz'[dimensions[0]]} (mm)", ylabel=f"{'xyz'[dimensions[1]]} (mm)")
    ax.text(0.02, 0.98, left, transform=ax.transAxes, va="top", weight="bold")
    ax.text(0.98, 0.98, right, transform=ax.transAxes, va="top", ha="right", weight="bold")
    return dimensions
