"""The conditionally Gaussian model with an inverse-gamma hyperprior (thesis 3.3.3).

    F = A U + E,    U_i | γ_i ~ N(0, γ_i I),    γ_i ~ InverseGamma(alpha, beta_i)

with standard normal ``E``. Each location's gain is scaled to unit RMS column norm, so that a
variance is a signal-to-noise ratio and this package is independent of units.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from ..._utils.parallel import fill_in_chunks

DEFAULT_ALPHA = 0.25
# The default beta makes this the prior expected number of locations above DETECTABLE_VARIANCE.
EXPECTED_SOURCES = 0.3
DETECTABLE_VARIANCE = 10.0
# Variances are treated as zero if their total effect on the log likelihood is below this.
NEGLIGIBLE_ENERGY = 1e-3
# The candidate values for variance thresholds.
VARIANCE_GRID = np.logspace(-12, 12, 97)


def compute_active_variance(n_components: int) -> float:
    """Return the variance above which a location is reported as active."""
    return 3.0 / np.sqrt(n_components)


@dataclass(frozen=True, eq=False)
class HierarchicalModel:
    """A whitened linear problem and its hyperprior. Build it with `make_hierarchical_model`.

    Attributes
    ----------
    gain : array, shape (n_locations, n_orientations, n_rows)
        The gain, divided by ``gain_norms``.
    gain_norms : array, shape (n_locations,)
        Each location's root mean squared column norm.
    data : array, shape (n_components, n_rows)
    alpha : float
    beta : array, shape (n_locations,)
        The hyperprior's scale, times ``gain_norms`` squared.
    """

    gain: np.ndarray
    gain_norms: np.ndarray
    data: np.ndarray
    alpha: float
    beta: np.ndarray

    @property
    def block_size(self) -> int:
        """The number of unknowns that share one variance."""
        return self.gain.shape[1] * len(self.data)

    @property
    def active_variance(self) -> float:
        """The variance above which a location is reported as active."""
        return compute_active_variance(len(self.data))

    @cached_property
    def expected_above(self) -> np.ndarray:
        """The prior expected number of locations above each value of `VARIANCE_GRID`."""
        quantiles = np.quantile(self.beta, (np.arange(200) + 0.5) / 200)
        probability = special.gammainc(self.alpha, quantiles / VARIANCE_GRID[:, None])
        return len(self.beta) * probability.mean(axis=1)

    @cached_property
    def energy_below(self) -> np.ndarray:
        """A bound on the prior expected signal energy of variances below `VARIANCE_GRID`."""
        counts = -np.diff(self.expected_above, prepend=len(self.beta))
        return self.block_size * np.cumsum(counts * VARIANCE_GRID)

    @cached_property
    def negligible_variance(self) -> float:
        """The variance below which a location is treated as zero."""
        index = int(np.searchsorted(self.energy_below, NEGLIGIBLE_ENERGY)) - 1
        return float(min(VARIANCE_GRID[max(index, 0)], NEGLIGIBLE_ENERGY / self.block_size))


def compute_gain_norms(gain: np.ndarray) -> np.ndarray:
    """Return each location's RMS column norm, floored at 1e-9 of the maximum."""
    squares = fill_in_chunks(
        np.empty(len(gain)), lambda chunk: np.vecdot(gain[chunk], gain[chunk]).sum(axis=1)
    )
    gain_norms = np.sqrt(squares / gain.shape[1])
    return np.maximum(gain_norms, 1e-9 * gain_norms.max())


def _compute_relative_beta(
    weights: np.ndarray | None, n_locations: int, alpha: float
) -> np.ndarray:
    # The tail probability of the variance is proportional to beta ** alpha.
    return np.ones(n_locations) if weights is None else (weights / weights.mean()) ** (1 / alpha)


def compute_default_beta(
    gain: np.ndarray, n_locations: int, alpha: float, weights: np.ndarray | None
) -> np.ndarray:
    """Return the automatic ``beta`` of each location, from the whitened gain of some or all."""
    detectable_variance = DETECTABLE_VARIANCE / np.median(compute_gain_norms(gain)) ** 2
    beta = detectable_variance * special.gammaincinv(alpha, EXPECTED_SOURCES / n_locations)
    if beta == 0:
        raise ValueError(f"alpha ({alpha}) makes the default beta underflow; use 0.05 or more.")
    return beta * _compute_relative_beta(weights, n_locations, alpha)


def make_hierarchical_model(
    gain: np.ndarray,
    data: np.ndarray,
    alpha: float | None = None,
    beta: float | np.ndarray | None = None,
    weights: np.ndarray | None = None,
) -> HierarchicalModel:
    """Normalize the gain and set the hyperprior.

    Parameters
    ----------
    gain : array, shape (n_locations, n_orientations, n_rows)
        The whitened gain.
    data : array, shape (n_components, n_rows)
        The whitened data.
    alpha : float | None
    beta : float | array, shape (n_locations,) | None
        The hyperprior, with ``beta`` in the squared unit of the unknowns. The automatic ``beta``
        depends on neither that unit nor the number of locations.
    weights : array, shape (n_locations,) | None
        The relative prior probability that each location is active.
    """
    for name, value in (("alpha", alpha), ("beta", beta)):
        if value is not None and not np.all((value > 0) & np.isfinite(value)):
            raise ValueError(f"{name} must be positive and finite, or None, got {value}.")
    alpha = DEFAULT_ALPHA if alpha is None else float(alpha)
    gain_norms = compute_gain_norms(gain)
    if beta is None:
        beta = compute_default_beta(gain, len(gain), alpha, weights)
    else:
        beta = beta * _compute_relative_beta(weights, len(gain), alpha)
    unit_gain = fill_in_chunks(
        np.empty(gain.shape), lambda chunk: gain[chunk] / gain_norms[chunk, None, None]
    )
    data = np.array(data, float, order="C")
    return HierarchicalModel(unit_gain, gain_norms, data, alpha, beta * gain_norms**2)
