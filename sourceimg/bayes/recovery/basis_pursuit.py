"""Basis pursuit as a linear program, the reference for the recovery conditions."""

import numpy as np
from scipy import linalg, optimize

from .blocks import RANK_TOLERANCE


def is_recovered(gain: np.ndarray, sources: np.ndarray, *, positive: bool = False) -> bool:
    """Return whether ``sources`` is the minimizer of ``‖u‖₁`` subject to ``A u = A sources``.

    With ``positive``, no component of ``u`` may be negative.
    """
    rows = linalg.orth(gain.T, RANK_TOLERANCE).T  # the same equations, well conditioned
    constraints = rows if positive else np.hstack([rows, -rows])
    result = optimize.linprog(np.ones(constraints.shape[1]), A_eq=constraints, b_eq=rows @ sources)
    if not result.success:
        raise RuntimeError(f"Basis pursuit failed: {result.message}")
    solution = result.x if positive else np.subtract(*np.split(result.x, 2))
    return np.allclose(solution, sources, atol=1e-4 * np.abs(sources).max())
