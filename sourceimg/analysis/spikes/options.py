"""The options of `localize_spikes`, separate so that validating a study file loads no solver."""

from ...inverse.registry import DIPOLE_SCAN, POSTERIOR_FIT

METHODS = (POSTERIOR_FIT, DIPOLE_SCAN)
SEARCH, MAX_SEARCH = 0.04, 0.09
CLUSTER_DISTANCE = 0.03


def check_spike_options(method: str, search: float, cluster_distance: float) -> None:
    """Raise `ValueError` if an option of `localize_spikes` is out of range."""
    if method not in METHODS:
        raise ValueError(f"method must be {' or '.join(map(repr, METHODS))}, got {method!r}.")
    if not 0 <= search <= MAX_SEARCH:
        raise ValueError(f"search must be from 0 to {MAX_SEARCH:g} s, got {search:g}.")
    if not 0 < cluster_distance <= 0.2:
        raise ValueError(f"cluster_distance must be in (0, 0.2] m, got {cluster_distance:g}.")
