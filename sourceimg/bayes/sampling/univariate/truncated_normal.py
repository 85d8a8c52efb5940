"""The density ``exp(-a x² + b x)`` on an interval, stable in the far tails (thesis A.3).

Draws and integrals are computed relative to the mode within the interval, which avoids overflow
and cancellation. ``a`` may be zero, as for an unknown in the null space of the operator.
"""

import math

from numpy.random import Generator

from ...._utils.jit import kernel

SQRT_PI = math.sqrt(math.pi)


@kernel
def _erfcx(x: float) -> float:
    """Return ``exp(x²) erfc(x)`` for ``x ≥ 0``."""
    if x < 25:
        return math.exp(x * x) * math.erfc(x)
    t = 0.5 / (x * x)
    return (1 - t * (1 - 3 * t * (1 - 5 * t * (1 - 7 * t * (1 - 9 * t))))) / (x * SQRT_PI)


@kernel
def integrate_tail(a: float, slope: float, width: float) -> float:
    """Return the integral of ``exp(-a t² - slope · t)`` from 0 to ``width``, for ``slope ≥ 0``."""
    if width == 0:
        return 0.0
    drop = math.inf if width == math.inf else width * (a * width + slope)
    if drop < 1e-5:
        return width * math.exp(-width * (a * width / 3 + slope / 2))
    if a == 0:
        return -math.expm1(-drop) / slope
    sqrt_a = math.sqrt(a)
    start = slope / (2 * sqrt_a)
    if slope == 0:
        return SQRT_PI / (2 * sqrt_a) * (math.erf(sqrt_a * width) if drop < 40 else 1.0)
    remainder = math.exp(-drop) * _erfcx(start + sqrt_a * width) if drop < 40 else 0.0
    return SQRT_PI / (2 * sqrt_a) * (_erfcx(start) - remainder)


@kernel
def find_mode(a: float, b: float, low: float, high: float) -> float:
    """Return the mode of the density within ``[low, high]``."""
    return min(max(b / (2 * a) if b != 0 else 0.0, low), high)


@kernel
def _draw_tail(a: float, slope: float, width: float, rng: Generator) -> float:
    """Draw from ``exp(-a t² - slope · t)`` up to ``width`` (Robert 1995, Stat. Comput. 5, 121)."""
    mean = 2 / (slope + math.sqrt(slope * slope + 8 * a))
    while True:
        if width < mean:
            t = width * rng.random()
            cost = t * (a * t + slope)
        else:
            t = mean * rng.standard_exponential()
            cost = a * (t - mean) ** 2
        # Written so that NaN ends the loop.
        if not (t > width or rng.standard_exponential() < cost):
            return t


@kernel
def draw_truncated_normal(a: float, b: float, low: float, high: float, rng: Generator) -> float:
    """Draw exactly, by rejection sampling with an acceptance rate of at least 1/3."""
    peak = find_mode(a, b, low, high)
    if peak == low:
        return min(low + _draw_tail(a, max(2 * a * low - b, 0.0), high - low, rng), high)
    if peak == high:
        return max(high - _draw_tail(a, max(b - 2 * a * high, 0.0), high - low, rng), low)
    if a * (high - low) ** 2 < 2:
        while True:
            x = low + (high - low) * rng.random()
            if not rng.standard_exponential() < a * (x - peak) ** 2:
                return x
    std = math.sqrt(0.5 / a)
    while True:
        x = peak + std * rng.standard_normal()
        if not (x < low or x > high):
            return x
