import numpy as np
import pytest

from sourceimg.bayes.hbm.activity import compute_activity
from sourceimg.bayes.hbm.draws import Draws
from sourceimg.bayes.hbm.grouping import SourceGeometry, group_sources
from sourceimg.bayes.hbm.model import make_hierarchical_model

N_DRAWS, CENTERS = 200, np.array([0.039, 0.061])


@pytest.mark.parametrize(
    ("position_std", "second_course", "n_expected"),
    [(0.004, [1, 0], 1), (0.001, [1, 0], 2), (0.004, [-1, 0], 2), (0.004, [1, 1], 2)],
    ids=["unresolved", "resolved", "opposite", "asynchronous"],
)
def test_group_sources_merges_only_unresolved_parts_of_one_response(
    position_std, second_course, n_expected
):
    """Two sources lie 22 mm apart on a line, under sensors with a Gaussian sensitivity."""
    coordinates, rng = np.arange(100) / 1000, np.random.default_rng(0)
    gain = np.exp(-0.5 * ((coordinates[:, None] - coordinates[::2]) / 0.01) ** 2)
    data = 20 * np.transpose([[1, 0], second_course]) @ gain[(1000 * CENTERS).round().astype(int)]
    model = make_hierarchical_model(gain[:, None], data, beta=1.0)
    locations = (1000 * rng.normal(CENTERS, position_std, (N_DRAWS, 2))).round().astype(int)
    draws = Draws(np.full(N_DRAWS, 2), locations.ravel(), np.full(2 * N_DRAWS, 4000.0))
    geometry = SourceGeometry(np.outer(coordinates, [1, 1, 1]) / np.sqrt(3), 0.012)
    groups = group_sources(model, compute_activity(model, draws), geometry)
    assert len(groups.energy) == n_expected
    assert groups.probability.min() > 0.95
