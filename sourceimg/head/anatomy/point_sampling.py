"""Sample evenly spaced points on a surface or in a volume."""

from collections.abc import Callable

import numpy as np
from scipy.spatial import KDTree

# Maps points, shape (n, 3), to a boolean mask.
PointFilter = Callable[[np.ndarray], np.ndarray]

# At this ratio of covering radius to spacing, the median neighbour distance equals the spacing.
_COVERING_RADIUS_RATIO = 0.85
_MIN_STEP = 0.0015
_MAX_ITERATIONS = 16


def sample_farthest_points(
    points: np.ndarray, count: int, spacing: float | None = None
) -> np.ndarray:
    """Return indices by farthest-point sampling, up to ``count`` or down to ``spacing``."""
    tree, distances = KDTree(points), np.ones(len(points))
    selected_indices: list[int] = []
    for _ in range(min(count, len(points))):
        index = int(distances.argmax())
        if spacing and distances[index] < _COVERING_RADIUS_RATIO * spacing:
            break
        selected_indices.append(index)
        neighbours = np.array(tree.query_ball_point(points[index], distances[index]))
        new_distances = np.linalg.norm(points[neighbours] - points[index], axis=1)
        distances[neighbours] = np.minimum(distances[neighbours], new_distances)
        distances[index] = -1
    return np.array(selected_indices, int)


def find_grid_step(
    count: int, point_filter: PointFilter, centre: np.ndarray, radius: float
) -> float:
    """Find the step of a grid through the origin at which about ``count`` points pass the filter.

    The count is not monotonic in the step, so the best iterate is returned.
    """
    step, count_errors = radius / max(count, 2000) ** (1 / 3), {}
    for iteration in range(_MAX_ITERATIONS):
        point_count = point_filter(_make_lattice(step, centre, radius)).sum()
        count_errors[step] = abs(point_count - count)
        if count_errors[step] <= 0.002 * count:
            break
        # Damping prevents later iterations from oscillating between two steps.
        step *= (max(point_count, 1) / count) ** (1 / max(3, iteration))
        if step < _MIN_STEP:
            raise ValueError(
                f"n_locations is {count:,}, which would put them less than "
                f"{1e3 * _MIN_STEP} mm apart; ask for fewer."
            )
    return min(count_errors, key=count_errors.__getitem__)


def _make_lattice(step: float, centre: np.ndarray, radius: float) -> np.ndarray:
    axes = [np.arange((c - radius) // step, (c + radius) // step + 1) for c in centre]
    points = step * np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, 3)
    return points[np.linalg.norm(points - centre, axis=1) <= radius]
