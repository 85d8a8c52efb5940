"""One Gibbs update, by direct or slice sampling, with optional over-relaxation (thesis 4.3.1)."""

import math
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from ...._utils.jit import inlined
from .density import D, E, G, LineDensity, Penalty, W
from .direct_l1 import compute_interval_masses, draw_from_intervals
from .slice_sampling import sample_slice
from .tangent_rejection import draw_by_tangent


class UpdateOptions(NamedTuple):
    """The options of a univariate update; see `Gibbs`."""

    split_slices: bool
    slice_steps: int
    overrelax: int


@inlined
def _is_piecewise_gaussian(penalty: Penalty, terms: np.ndarray) -> bool:
    if penalty.p != 1 or not (penalty.power == 1 or (penalty.power == 2 and len(terms) == 1)):
        return False
    for j in range(len(terms)):  # noqa: SIM110 (numba has no generator expressions)
        if terms[j, G] > 0:
            return False
    return True


@inlined
def _convert_to_breakpoints(
    line: LineDensity, penalty: Penalty, terms: np.ndarray
) -> tuple[float, float, int]:
    """Convert ``terms`` to breakpoints in place; return ``a``, ``b`` and their count or -1."""
    a, b = line.a, line.b
    if len(terms) == 0:
        return a, b, 0
    if penalty.scale > 0:
        return a, b, -1
    if penalty.p == 2 and penalty.power == 1:  # (4.44)
        for j in range(len(terms)):
            curvature = line.regularization * terms[j, W] * terms[j, D]
            a, b = a + curvature, b + 2 * curvature * terms[j, E]
        return a, b, 0
    if not _is_piecewise_gaussian(penalty, terms):
        return a, b, -1
    for j in range(len(terms)):
        slope = terms[j, W] * math.sqrt(terms[j, D])
        terms[j, W] = line.regularization * slope
        if penalty.power == 2:  # (4.49)
            curvature = line.regularization * slope**2
            a, b = a + curvature, b + 2 * curvature * terms[j, E]
            terms[j, W] *= 2 * line.offset
    return a, b, len(terms)


@inlined
def _select_mirrored_rank(values: np.ndarray) -> float:
    """Return the value whose rank mirrors that of 0, the current point (Algorithm 4.10)."""
    target_rank = len(values)
    for value in values:
        target_rank -= value < 0
    for candidate in values:
        rank = int(candidate > 0)
        for value in values:
            rank += value < candidate
        if rank == target_rank:
            return candidate
    return 0.0


@inlined
def draw_step(
    line: LineDensity,
    penalty: Penalty,
    terms: np.ndarray,
    options: UpdateOptions,
    intervals: np.ndarray,
    values: np.ndarray,
    rng: Generator,
) -> float:
    """Return a step that leaves the line density invariant. The three arrays are overwritten."""
    a, b, low, high, n_breakpoints = line.a, line.b, line.low, line.high, -1
    if not options.split_slices or len(terms) == 0:
        a, b, n_breakpoints = _convert_to_breakpoints(line, penalty, terms)
    count = options.overrelax
    if n_breakpoints >= 0:
        breakpoints, has_masses = terms[:n_breakpoints], False
        for k in range(count):
            x = math.nan if has_masses else draw_by_tangent(a, b, low, high, breakpoints, rng)
            if math.isnan(x):
                if not has_masses:
                    compute_interval_masses(
                        a, b, low, high, breakpoints, intervals[: n_breakpoints + 1]
                    )
                x, has_masses = draw_from_intervals(a, intervals[: n_breakpoints + 1], rng), True
            values[k] = x
    else:
        # Slice draws are not independent. With the current point at a random index of their
        # reversible chain, ordered over-relaxation is still exact.
        restart_index, x = int(rng.random() * (count + 1)) if count > 1 else 0, 0.0
        for k in range(count):
            x = 0.0 if k == restart_index else x
            for _ in range(options.slice_steps):
                x = sample_slice(line, penalty, terms, x, options.split_slices, rng)
            values[k] = x
    return values[0] if count == 1 else _select_mirrored_rank(values[:count])
