"""The directions ``V`` along which single-component samplers move (thesis 4.1.7, A.2)."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from ..checks import check_choice
from ..model.problem import InverseProblem
from ..operators.blur import Separable
from ..operators.matrices import MAX_ENTRIES, Operator, to_sparse_matrix

DIRECTION_CHOICES = ("auto", "pixels", "basis", "multiscale")
# Step functions make A V dense, so they are included only up to this number of entries.
MAX_STEP_BASIS_ENTRIES = 10**7


@dataclass(frozen=True, eq=False)
class Directions:
    """Update directions ``V``, and their images under the operator and the transform."""

    signals: Operator  # A V, a sparse array or a Separable
    features: sparse.sparray  # Dᵀ V
    unknowns: sparse.sparray | None  # V, if the problem has bounds
    # Maps steps (n_draws, n_directions) to changes (n_draws, n_unknowns).
    combine: Callable[[np.ndarray], np.ndarray]


def _make_pixel_directions(problem: InverseProblem) -> Directions:
    operator = problem.operator
    signals = operator if isinstance(operator, Separable) else to_sparse_matrix(operator)
    unknowns = sparse.eye_array(problem.size) if problem.bounded else None
    return Directions(signals, problem.prior.transform.matrix, unknowns, lambda steps: steps)


def _make_column_directions(
    problem: InverseProblem, matrix: sparse.sparray, features: sparse.sparray | None = None
) -> Directions:
    return Directions(
        to_sparse_matrix(problem.operator) @ matrix,
        problem.prior.transform.matrix @ matrix if features is None else features,
        matrix if problem.bounded else None,
        lambda steps: (matrix @ steps.T).T,
    )


def _make_step_directions(problem: InverseProblem) -> Directions:
    """Return the constant and the step functions (A.8), each of which changes one increment."""
    size = problem.size
    if size * len(problem.data) > MAX_ENTRIES:
        raise ValueError("operator is too large for the step basis; use directions='multiscale'.")
    signals = to_sparse_matrix(problem.operator).toarray()[:, ::-1].cumsum(axis=1)[:, ::-1]
    features = sparse.eye_array(size - 1, size, k=1)
    return Directions(sparse.csc_array(signals), features, None, lambda steps: steps.cumsum(axis=1))


def _make_box_indicators(shape: tuple[int, ...]) -> sparse.csc_array:
    """Return indicators of boxes with sides 1, 2, 4, ... pixels; each size tiles the grid."""
    pixels, parts = np.indices(shape).reshape(len(shape), -1), []
    for level in range((max(shape) - 1).bit_length() + 1):
        # A second tiling, shifted by half a box, moves the borders of the first.
        for shift in (0, 2**level // 2) if level else (0,):
            boxes = np.ravel_multi_index(tuple((pixels + shift) >> level), np.add(shape, 1))
            # With int64 indices, a product with the operator would copy it and upcast its indices.
            box_indices = np.unique(boxes, return_inverse=True)[1].astype(np.int32)
            rows = np.arange(len(box_indices), dtype=np.int32)
            parts.append(sparse.csc_array((np.ones(len(box_indices)), (rows, box_indices))))
    return sparse.hstack(parts, "csc")


def _merge_directions(first: Directions, second: Directions) -> Directions:
    """Merge two sets in random order; in grid order, adjacent step functions nearly cancel."""
    split = first.signals.shape[1]
    order = np.random.default_rng(0).permutation(split + second.signals.shape[1])
    first_indices, second_indices = np.split(np.argsort(order), [split])
    return Directions(
        sparse.hstack([first.signals, second.signals], "csc")[:, order],
        sparse.hstack([first.features, second.features], "csc")[:, order],
        None,
        lambda steps: (
            first.combine(steps[:, first_indices]) + second.combine(steps[:, second_indices])
        ),
    )


def make_directions(problem: InverseProblem, choice: str) -> Directions:
    """Return the directions for ``choice``; see `Gibbs`."""
    check_choice(DIRECTION_CHOICES, directions=choice)
    transform = problem.prior.transform
    increments = transform.kind == "differences" and len(transform.shape) == 1
    has_steps = increments and not problem.bounded
    if choice == "multiscale" or (choice == "auto" and increments):
        boxes = _make_column_directions(problem, _make_box_indicators(transform.shape))
        include_steps = has_steps and problem.size * len(problem.data) <= MAX_STEP_BASIS_ENTRIES
        return _merge_directions(_make_step_directions(problem), boxes) if include_steps else boxes
    if choice != "pixels" and transform.kind == "orthonormal":
        return _make_column_directions(problem, transform.matrix.T, sparse.eye_array(problem.size))
    if choice == "basis" and has_steps:
        return _make_step_directions(problem)
    if choice == "basis" and transform.kind != "identity":
        raise ValueError(
            "directions='basis' requires a prior on values, on wavelets, or on 1D differences "
            "without bounds; use 'auto'."
        )
    return _make_pixel_directions(problem)
