"""Reduce a solver's map to a few sources. solvers.py selects the best variant for each peer."""

from dataclasses import dataclass
from functools import lru_cache
from itertools import product

import numpy as np
from scipy.spatial.distance import cdist

from sourceimg.validation import Amplitudes, earth_movers_distance
from support.solvers_cases import SolverCase

# Regularizes the radial direction, to which MEG is insensitive.
RIDGE = 1e-2
# For speed, maps of over MAX_POINTS points are scored at their centroid in each cube of this edge.
MAX_POINTS, CUBE_EDGE = 200, 0.01


@dataclass(frozen=True)
class Postprocessing:
    """The operations applied to a map, in this order. The default is the identity.

    Attributes
    ----------
    radius : float
        In metres. Only the largest value within it remains, at a centre between the grid points.
    merge : bool
        Whether that peak takes the current of the points that are nearest to it.
    threshold : float
        Values below this fraction of the maximum are dropped.
    by_signal : bool
        Whether values are multiplied by the strength of the lead field for the threshold.
    refit : bool
        Whether the amplitudes are those of dipoles fitted to the data at the remaining positions.
    exponent : float
        The power that the values are raised to, before anything else.
    """

    radius: float = 0.0
    merge: bool = False
    threshold: float = 0.0
    by_signal: bool = False
    refit: bool = False
    exponent: float = 1.0


_CUTS = (0.3, 0.5, 0.6, 0.7, 0.8, 0.9)
MAP_POSTPROCESSING = [
    Postprocessing(),
    *(Postprocessing(threshold=cut) for cut in _CUTS),
    *(
        Postprocessing(radius, False, cut, False, refit)
        for radius, cut, refit in product((0.015, 0.025), _CUTS, (False, True))
    ),
]
# For maps on the cortex, where sources may be extended.
CORTEX_POSTPROCESSING = [
    *(Postprocessing(exponent=exponent) for exponent in (0.5, 1, 2, 4, 8)),
    *(Postprocessing(threshold=cut) for cut in (0.1, 0.3, 0.5, 0.7)),
    *(
        Postprocessing(0.025, False, cut, False, refit)
        for cut, refit in product((0.3, 0.7), (False, True))
    ),
]
SPARSE_POSTPROCESSING = [
    Postprocessing(radius, radius > 0, cut, by_signal, refit)
    for radius, cut, by_signal, refit in product(
        (0.0, 0.018, 0.03), (0.0, 0.1, 0.2, 0.3, 0.45), (False, True), (False, True)
    )
    if cut or not by_signal
]


@lru_cache(1)
def _get_whitened_blocks(case: SolverCase) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    gain, data = case.whiten_problem()
    blocks = gain.T.reshape(-1, 3, len(gain))
    norms = np.linalg.norm(blocks, axis=(1, 2))
    return blocks / norms[:, None, None], norms, data


@lru_cache(8)
def _find_peaks(estimate: Amplitudes, radius: float, merge: bool) -> tuple[np.ndarray, np.ndarray]:
    positions, values = (
        estimate.positions[estimate.values > 0],
        estimate.values[estimate.values > 0],
    )
    if radius == 0:
        return positions, values
    distances = cdist(positions, positions)
    peaks = np.flatnonzero(values >= ((distances < radius) * values).max(axis=1))
    if merge:
        weights = (distances[peaks].argmin(axis=0) == np.arange(len(peaks))[:, None]) * values
    else:
        # A steep power keeps the centre of a blurred peak near its top.
        weights = (distances[peaks] < radius) * (values / values.max()) ** 16
    totals = weights.sum(axis=1)
    return weights @ positions / totals[:, None], totals if merge else values[peaks]


def apply_postprocessing(
    case: SolverCase, estimate: Amplitudes, postprocessing: Postprocessing
) -> Amplitudes:
    """Return the postprocessed estimate, using the case's data but not its ground truth."""
    if postprocessing == Postprocessing() or not estimate.values.any():
        return estimate
    if postprocessing.exponent != 1:
        values = (estimate.values / estimate.values.max()) ** postprocessing.exponent
        estimate = Amplitudes(estimate.positions, values)
    positions, values = _find_peaks(estimate, postprocessing.radius, postprocessing.merge)
    if not (postprocessing.by_signal or postprocessing.refit):
        return Amplitudes(positions, values * (values >= postprocessing.threshold * values.max()))
    blocks, norms, data = _get_whitened_blocks(case)
    nearest = cdist(positions, case.forward["source_rr"]).argmin(axis=1)
    sizes = values * norms[nearest] if postprocessing.by_signal else values
    retained = sizes >= postprocessing.threshold * sizes.max()
    if not postprocessing.refit:
        return Amplitudes(positions[retained], values[retained])
    rows = blocks[nearest[retained]].reshape(-1, len(data))
    moments = np.linalg.solve(rows @ rows.T + RIDGE * np.eye(len(rows)), rows @ data)
    lengths = np.linalg.norm(moments.reshape(retained.sum(), -1), axis=1)
    return Amplitudes(positions[retained], lengths / norms[nearest[retained]])


@lru_cache(2)
def _coarsen_map(estimate: Amplitudes) -> Amplitudes:
    positions, values = (
        item[estimate.values > 0] for item in (estimate.positions, estimate.values)
    )
    if len(values) <= MAX_POINTS:
        return estimate
    cubes = np.unique(np.floor(positions / CUBE_EDGE) @ [1, 1e3, 1e6], return_inverse=True)[1]
    totals, *sums = (np.bincount(cubes, values * item) for item in (1, *positions.T))
    return Amplitudes(np.transpose(sums / totals), totals)


def compute_emd_mm(case: SolverCase, estimate: Amplitudes) -> float:
    """Return the earth mover's distance. An empty estimate is scored as uniform."""
    guess = estimate if estimate.values.any() else Amplitudes.of(case.forward["source_rr"])
    pair = guess, case.truth
    return 1e3 * earth_movers_distance(*(map(_coarsen_map, pair) if case.is_cortical else pair))
