"""Rejection sampling of ``exp(-a x² + b x - Σ c |x - e|)`` (thesis 4.43) for a weak likelihood.

On fine grids ``a x²`` is nearly linear where the prior has mass. Replacing it by its tangent gives
a piecewise exponential envelope, which is sampled without the error function.
"""

import math

import numpy as np
from numpy.random import Generator

from ...._utils.jit import inlined
from .density import E, W

MAX_PROPOSALS = 3


@inlined
def draw_by_tangent(
    a: float, b: float, low: float, high: float, breakpoints: np.ndarray, rng: Generator
) -> float:
    """Draw by rejection, for one or two breakpoints; return NaN if inefficient or rejected.

    An accepted proposal is exact, so any other exact sampler may take over after a NaN.
    """
    if not 1 <= len(breakpoints) <= 2:
        return math.nan
    first = len(breakpoints) - 1 if breakpoints[-1, E] < breakpoints[0, E] else 0
    left, width = breakpoints[first, E], abs(breakpoints[-1, E] - breakpoints[0, E])
    total = breakpoints[0, W] + (breakpoints[1, W] if len(breakpoints) == 2 else 0.0)
    middle = left + width / 2
    slope = b - 2 * a * middle
    left_rate, right_rate = total + slope, total - slope
    min_rate = min(left_rate, right_rate)
    if not (min_rate > 0 and a < min_rate**2 and a * width**2 < 4):
        return math.nan
    # The masses below, between and above the breakpoints, for a density of one at the higher one.
    inner_slope = left_rate - 2 * breakpoints[first, W]
    drop = abs(inner_slope) * width
    decay = -math.expm1(-drop) if drop > 0 else 0.0
    below = (1 - decay if inner_slope > 0 else 1.0) / left_rate
    inner = decay / abs(inner_slope) if drop > 0 else width
    above = (1.0 if inner_slope > 0 else 1 - decay) / right_rate
    for _ in range(MAX_PROPOSALS):
        quantile = rng.random() * (below + inner + above)
        if quantile < below:
            x = left - rng.standard_exponential() / left_rate
        elif quantile < below + inner:
            quantile = (quantile - below) / inner
            distance = (
                -math.log1p(-quantile * decay) / abs(inner_slope) if drop > 0 else quantile * width
            )
            x = left + (width - distance if inner_slope > 0 else distance)
        else:
            x = left + width + rng.standard_exponential() / right_rate
        if low <= x <= high and a * (x - middle) ** 2 <= rng.standard_exponential():
            return x
    return math.nan
