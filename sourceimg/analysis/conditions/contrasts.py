"""Contrasts: weighted sums of conditions."""

from collections.abc import Mapping, Sequence
from itertools import combinations

import numpy as np

type Weights = Mapping[str, float]
# By name: the weights, or a pair of conditions for the first minus the second.
type Contrasts = Mapping[str, Weights | Sequence[str]]


def make_weight_vector(weights: Weights, conditions: Sequence[str]) -> np.ndarray:
    """Return the weight of each of ``conditions``."""
    for name in weights:
        if name not in conditions:
            raise ValueError(f"There is no condition {name!r}; choose from {list(conditions)}.")
    vector = np.array([weights.get(name, 0) for name in conditions], float)
    if not (np.isfinite(vector).all() and vector.any()):
        raise ValueError(f"A contrast needs finite weights that are not all 0, got {weights}.")
    return vector


def make_difference_weights(pair: Sequence[str]) -> dict[str, float]:
    """Return the weights of the first condition minus the second."""
    if isinstance(pair, str) or len(pair) != 2 or pair[0] == pair[1]:
        raise ValueError(f"A contrast needs two different conditions or weights, got {pair!r}.")
    return {pair[0]: 1.0, pair[1]: -1.0}


def resolve_contrasts(contrasts: Contrasts | None, conditions: Sequence[str]) -> dict[str, Weights]:
    """Return the validated weights of each contrast. ``None`` selects every pair."""
    if contrasts is None:
        contrasts = {f"{a} - {b}": (a, b) for a, b in combinations(conditions, 2)}
    resolved = {}
    for name, value in contrasts.items():
        if name in conditions:
            raise ValueError(f"{name!r} is both a condition and a contrast; rename one.")
        resolved[name] = value if isinstance(value, Mapping) else make_difference_weights(value)
        make_weight_vector(resolved[name], conditions)
    return resolved


def is_difference(weights: np.ndarray) -> bool:
    """Return whether the weights sum to zero, up to the rounding of a weight such as 0.333."""
    return bool(abs(weights.sum()) < 1e-3 * np.abs(weights).sum())


def format_weights(weights: Weights) -> str:
    """Format a contrast, as in ``target − standard`` or ``0.5 × a + 0.5 × b − c``."""
    terms = [
        f"{'−' if weight < 0 else '+'} {f'{abs(weight):g} × ' * (abs(weight) != 1)}{name}"
        for name, weight in weights.items()
    ]
    return " ".join(terms).removeprefix("+ ")
