"""Exact draws from ``exp(-a x² + b x - Σ c |x - e|)`` on an interval (thesis 4.1.8, 4.43).

Between its breakpoints ``e`` the density is a truncated normal, so it is sampled as a mixture.
"""

import math

import numpy as np
from numpy.random import Generator

from ...._utils.jit import inlined
from .density import E, W
from .truncated_normal import draw_truncated_normal, find_mode, integrate_tail

# The columns of a table of intervals.
LOW, HIGH, SLOPE, MASS = range(4)
# Beyond this drop in log density, the mass of a log-concave density is below machine precision.
NEGLIGIBLE_DROP = 40.0


@inlined
def _sort_breakpoints(breakpoints: np.ndarray) -> None:
    for j in range(1, len(breakpoints)):
        position, weight, index = breakpoints[j, E], breakpoints[j, W], j
        while index > 0 and breakpoints[index - 1, E] > position:
            breakpoints[index, E] = breakpoints[index - 1, E]
            breakpoints[index, W] = breakpoints[index - 1, W]
            index -= 1
        breakpoints[index, E], breakpoints[index, W] = position, weight


@inlined
def compute_interval_masses(
    a: float, b: float, low: float, high: float, breakpoints: np.ndarray, intervals: np.ndarray
) -> None:
    """Fill ``intervals`` with the limits, slope and cumulative mass of each interval.

    ``breakpoints`` holds ``e`` in column ``E`` and ``c`` in ``W``; ``intervals`` has one more row.
    """
    _sort_breakpoints(breakpoints)
    slope = b
    for j in range(len(breakpoints)):
        slope += breakpoints[j, W]
    left, height, max_height = low, 0.0, 0.0
    for j in range(len(intervals)):
        right = min(max(breakpoints[j, E], low), high) if j < len(breakpoints) else high
        peak = find_mode(a, slope, left, right)
        # Accumulating the log density makes it exactly continuous at the breakpoints.
        if j > 0:
            height += (peak - left) * (slope - a * (peak + left))
        intervals[j, LOW], intervals[j, HIGH], intervals[j, SLOPE] = left, right, slope
        intervals[j, MASS], max_height = height, max(max_height, height)
        if j < len(breakpoints):
            height += (right - peak) * (slope - a * (right + peak))
            slope -= 2 * breakpoints[j, W]
        left = right
    total = 0.0
    for j in range(len(intervals)):
        left, right, slope = intervals[j, LOW], intervals[j, HIGH], intervals[j, SLOPE]
        drop = max_height - intervals[j, MASS]
        if drop < NEGLIGIBLE_DROP and left < right:
            peak = find_mode(a, slope, left, right)
            if left < peak < right:
                mass = integrate_tail(a, 0.0, peak - left) + integrate_tail(a, 0.0, right - peak)
            else:
                mass = integrate_tail(a, abs(slope - 2 * a * peak), right - left)
            total += mass * math.exp(-drop) if drop > 0 else mass
        intervals[j, MASS] = total


@inlined
def draw_from_intervals(a: float, intervals: np.ndarray, rng: Generator) -> float:
    """Draw from the density that `compute_interval_masses` prepared."""
    last, j = len(intervals) - 1, 0
    if last > 0:
        target_mass = rng.random() * intervals[last, MASS]
        while j < last and intervals[j, MASS] <= target_mass:
            j += 1
    return draw_truncated_normal(a, intervals[j, SLOPE], intervals[j, LOW], intervals[j, HIGH], rng)
