"""Slice sampling of a line density (thesis 4.1.10, A.4).

With several terms the thesis finds a slice's ends by Newton's method. Shrinking a bracket towards
the current point (Neal 2003, Ann. Statist. 31, 705) gives the same draw without a tolerance, and
is also valid if the slice is not connected. Both kinds of step are reversible.
"""

import math

import numpy as np
from numpy.random import Generator

from ...._utils.jit import kernel
from .density import (
    D,
    E,
    G,
    LineDensity,
    Penalty,
    W,
    evaluate_penalty,
    invert_penalty,
    sum_penalties,
)
from .truncated_normal import draw_truncated_normal

MAX_REJECTIONS = 300


@kernel
def _compute_prior_energy(line: LineDensity, penalty: Penalty, total: float) -> float:
    energy = total if penalty.power == 1 else (total + line.offset) ** penalty.power
    return line.regularization * energy


@kernel
def _bound_slice(
    line: LineDensity, penalty: Penalty, terms: np.ndarray, level: float
) -> tuple[float, float]:
    """Return an interval that contains all feasible steps with prior energy below ``level``.

    For one term the ends are exact: (4.57) to (4.60).
    """
    slack = level / line.regularization
    if penalty.power != 1:
        slack = slack ** (1 / penalty.power) - line.offset
    for j in range(len(terms)):
        if terms[j, G] > 0:
            slack -= terms[j, W] * evaluate_penalty(penalty, terms[j, G])
    low, high = line.low, line.high
    for j in range(len(terms)):
        min_penalty = evaluate_penalty(penalty, terms[j, G]) if terms[j, G] > 0 else 0.0
        square = invert_penalty(penalty, min_penalty + max(slack, 0.0) / terms[j, W])
        half_width = math.sqrt(max(square - terms[j, G], 0.0) / terms[j, D])
        low, high = max(low, terms[j, E] - half_width), min(high, terms[j, E] + half_width)
    return low, high


@kernel
def sample_slice(
    line: LineDensity, penalty: Penalty, terms: np.ndarray, x: float, split: bool, rng: Generator
) -> float:
    """Take one slice-sampling step from ``x``.

    If ``split``, slice the prior and draw from the truncated likelihood (thesis Algorithm 4.5).
    That changes the prior energy by about 1 per step, so it mixes slowly if prior and likelihood
    conflict. Otherwise slice their product (Algorithm 4.4), which is invariant to scale.
    """
    a, b = line.a, line.b
    level = _compute_prior_energy(line, penalty, sum_penalties(penalty, terms, x))
    level += rng.standard_exponential()
    if split or a == 0:
        low, high = _bound_slice(line, penalty, terms, level)
    else:
        # The slice level bounds both the prior energy and the likelihood energy.
        mean = b / (2 * a)
        total_level = level + a * (x - mean) ** 2
        low, high = _bound_slice(line, penalty, terms, total_level)
        likelihood_level = total_level - _compute_prior_energy(line, penalty, 0.0)
        half_width = math.sqrt(max(likelihood_level, 0.0) / a)
        low, high = max(low, mean - half_width), min(high, mean + half_width)
    low, high = min(low, x), max(high, x)
    for _ in range(MAX_REJECTIONS):
        if split:
            proposal, energy = draw_truncated_normal(a, b, low, high, rng), 0.0
            if len(terms) == 1:
                return proposal
        else:
            proposal = low + (high - low) * rng.random()
            energy = (proposal - x) * (a * (proposal + x) - b)
        energy += _compute_prior_energy(line, penalty, sum_penalties(penalty, terms, proposal))
        if energy <= level or proposal == x:
            return proposal
        low, high = (proposal, high) if proposal < x else (low, proposal)
    return x
