"""Parallel tempering (Geyer 1991), for modes that the one- and two-slot moves do not connect."""

import math

from numpy.random import Generator

from ..._utils.jit import kernel
from .active_set import ActiveSet, CollapsedTarget, update_factor

# The likelihood exponent of each replica. In the hottest, births and deaths of weak sources mix.
INVERSE_TEMPERATURES = (1.0, 0.7, 0.45)


@kernel
def _swap_replicas(
    targets: tuple[CollapsedTarget, CollapsedTarget], replicas: tuple[ActiveSet, ActiveSet]
) -> None:
    cold, hot = replicas
    for slot in range(max(cold.size[0], hot.size[0])):
        cold.locations[slot], hot.locations[slot] = hot.locations[slot], cold.locations[slot]
        log_variance = cold.log_variances[slot]
        cold.log_variances[slot], hot.log_variances[slot] = hot.log_variances[slot], log_variance
    cold.size[0], hot.size[0] = hot.size[0], cold.size[0]
    update_factor(targets[0], cold, 0)
    update_factor(targets[1], hot, 0)


@kernel
def _compute_tempered_log_likelihood(
    replicas: tuple[ActiveSet, ActiveSet], powers: tuple[float, float]
) -> float:
    cold, hot = replicas
    return (
        powers[0] * cold.log_likelihood[cold.size[0]] + powers[1] * hot.log_likelihood[hot.size[0]]
    )


@kernel
def propose_replica_exchange(
    targets: tuple[CollapsedTarget, CollapsedTarget],
    replicas: tuple[ActiveSet, ActiveSet],
    powers: tuple[float, float],
    rng: Generator,
) -> None:
    """Propose to swap the active sets of two replicas (Geyer 1991).

    The priors cancel, so the acceptance ratio is that of ``Π likelihood_k ** powers[k]`` after and
    before the swap.
    """
    before = _compute_tempered_log_likelihood(replicas, powers)
    _swap_replicas(targets, replicas)
    if not rng.random() < math.exp(_compute_tempered_log_likelihood(replicas, powers) - before):
        _swap_replicas(targets, replicas)
