"""Monte Carlo estimates of the probability that the recovery conditions hold (thesis 5.4.6)."""

from dataclasses import dataclass

import numpy as np
from scipy import stats
from scipy.spatial.distance import pdist

from ..._utils.docs import fill_doc
from ..._utils.progress import make_progress_bar
from ..checks import check_count, to_real_array
from .conditions import RecoveryConditions

_MAX_DRAWS = 2000


@dataclass(frozen=True)
class Proportion:
    """A binomial proportion: the number of independent cases in which a condition held."""

    n_successes: int
    n_cases: int

    @property
    def value(self) -> float:
        """The empirical probability."""
        return self.n_successes / self.n_cases

    def interval(self, level: float = 0.95) -> tuple[float, float]:
        """Return the Clopper-Pearson confidence interval at the confidence ``level``."""
        low, high = stats.binomtest(self.n_successes, self.n_cases).proportion_ci(level)
        return float(low), float(high)

    def __str__(self) -> str:
        return "{:.3f} [{:.3f}, {:.3f}]".format(self.value, *self.interval())


@fill_doc
def recovery_probabilities(
    gain: np.ndarray,
    n_sources: int = 2,
    *,
    n_cases: int = 1000,
    normalize: bool = False,
    positions: np.ndarray | None = None,
    min_distance: float = 0,
    rng: int | np.random.Generator | None = None,
) -> dict[str, Proportion]:
    """Test the recovery conditions on sources at random locations.

    Parameters
    ----------
    gain : array, shape (n_rows, n_locations) or (n_rows, n_locations, n_orientations)
        The sources are positive and along the first orientation, such as the cortex's normal.
    n_sources, n_cases : int
        The number of sources in each case, and of cases.
    normalize : bool
        Whether to scale each column to unit norm first.
    positions : array, shape (n_locations, 3) | None
        The locations, required for ``min_distance``.
    min_distance : float
        The minimum distance between the sources of a case, in the unit of ``positions``.
    %(rng)s

    Returns
    -------
    probabilities : dict of Proportion
        Under ``"Tr"``, ``"FuA"``, ``"FuB"`` and ``"SSC+"``, or with several orientations under
        ``"BlkTr"``, ``"BlkFuA"`` and ``"BlkFuB"``.
    """
    check_count(n_sources=n_sources, n_cases=n_cases)
    conditions, rng = RecoveryConditions(gain, normalize=normalize), np.random.default_rng(rng)
    n_locations = conditions.n_locations
    if n_sources > n_locations:
        raise ValueError(f"n_sources is {n_sources}, but gain has only {n_locations} locations.")
    if positions is None and min_distance:
        raise ValueError("min_distance requires positions.")
    positions = np.zeros((n_locations, 3)) if positions is None else positions
    coordinates = to_real_array("positions", positions)
    if coordinates.ndim != 2 or len(coordinates) != n_locations:
        raise ValueError(f"positions must have shape ({n_locations}, 3), got {coordinates.shape}.")

    tests = {"Tr": conditions.tropp, "FuA": conditions.fuchs_a, "FuB": conditions.fuchs_b}
    if conditions.n_orientations == 1:
        tests["SSC+"] = conditions.ssc_plus
    else:
        tests = {f"Blk{name}": test for name, test in tests.items()}
    n_successes = dict.fromkeys(tests, 0)
    with make_progress_bar(n_cases, "Recovery conditions") as bar:
        for _ in range(n_cases):
            support, holds = _draw_support(coordinates, n_sources, min_distance, rng), False
            for name, test in tests.items():
                holds = holds or test(support)  # each condition implies the next
                n_successes[name] += int(holds)
            bar.update()
    return {name: Proportion(total, n_cases) for name, total in n_successes.items()}


def _draw_support(
    positions: np.ndarray, n_sources: int, min_distance: float, rng: np.random.Generator
) -> np.ndarray:
    for _ in range(_MAX_DRAWS):
        support = rng.choice(len(positions), n_sources, replace=False)
        if np.all(pdist(positions[support]) >= min_distance):
            return support
    raise ValueError(f"Found no {n_sources} locations {min_distance:g} apart; reduce min_distance.")
