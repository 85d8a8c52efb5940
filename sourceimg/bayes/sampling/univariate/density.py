"""The conditional posterior along one direction, as a density of the step ``x`` (thesis 4.1.7).

    p(x) ∝ exp(-a x² + b x - regularization · (offset + Σ w φ(d (x - e)² + g))^power)

The sum runs over the prior's blocks that the direction changes; ``d (x - e)² + g`` is a block's
squared norm. This form covers (4.34) to (4.43).
"""

import math
from typing import NamedTuple

import numpy as np

from ...._utils.jit import inlined

# The columns of a table of terms, which has one row for each changed block.
D, E, G, W = range(4)


class Penalty(NamedTuple):
    """``φ(t²)`` is ``tᵖ``, or ``log(1 + tᵖ / scale)`` if ``scale`` is positive."""

    p: float
    scale: float
    power: float


class LineDensity(NamedTuple):
    """The other parameters of the density, and its support ``[low, high]``."""

    a: float
    b: float
    regularization: float
    offset: float
    low: float
    high: float


@inlined
def evaluate_penalty(penalty: Penalty, square: float) -> float:
    """Return the penalty of a block from its squared norm."""
    if penalty.p == 1:
        size = math.sqrt(square)
    else:
        size = square if penalty.p == 2 else square ** (penalty.p / 2)
    return math.log1p(size / penalty.scale) if penalty.scale > 0 else size


@inlined
def invert_penalty(penalty: Penalty, value: float) -> float:
    """Return the squared norm of a block from its penalty."""
    size = penalty.scale * math.expm1(value) if penalty.scale > 0 else value
    if penalty.p == 1:
        return size * size
    return size if penalty.p == 2 else size ** (2 / penalty.p)


@inlined
def sum_penalties(penalty: Penalty, terms: np.ndarray, x: float) -> float:
    """Return ``Σ w φ`` after the step ``x``."""
    total = 0.0
    for j in range(len(terms)):
        square = terms[j, D] * (x - terms[j, E]) ** 2 + terms[j, G]
        total += terms[j, W] * evaluate_penalty(penalty, square)
    return total
