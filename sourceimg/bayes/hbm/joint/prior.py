"""The prior of the atoms and of the variance components' scales."""

import math

import numpy as np

from ...._utils.jit import inlined, kernel
from .model import Atoms, VarianceComponents
from .state import Slots

# The number of sources is Poisson with an exponentially distributed rate, so it is geometric.
EXPECTED_SOURCES = 0.8
# The number of outlier channels of each kind (noisy, or with a wrong signal) is Poisson.
EXPECTED_OUTLIER_CHANNELS = 0.1
# An atom's signal-to-noise ratio has a Pareto prior: the tail of the thesis's inverse gamma.
PARETO_SHAPE = 0.25
# Given one source, each other one is with these probabilities of a similar variance, anywhere or
# at the homologous position. The last value is the standard deviation of that log variance.
SIMILAR_PROBABILITY, HOMOLOGOUS_PROBABILITY, SIMILAR_STD = 0.45, 0.15, 1.3
# In voxels: the standard deviation from the mirror image, and the least distance from the midline.
HOMOLOGOUS_STD, MIDLINE_GAP = 1.4, 1.5
HOMOLOGOUS_VARIANCE = HOMOLOGOUS_STD**2
HOMOLOGOUS_VOLUME = (2 * math.pi * HOMOLOGOUS_VARIANCE) ** 1.5
# Each pair closer than `Sites.separation` has this factor: one source's extent describes it.
CLOSE_PAIR_FACTOR = 0.03
# The log scales of the variance components have Student's t priors with these degrees of freedom.
SCALE_PRIOR_DOF = 4.0


def compute_log_intensity(weights: np.ndarray, n_channels: int) -> np.ndarray:
    """Return `Atoms.log_intensity` for sites with these relative prior weights."""
    odds = EXPECTED_SOURCES / (1 + EXPECTED_SOURCES)
    channels = np.full(2 * n_channels, EXPECTED_OUTLIER_CHANNELS) / n_channels
    with np.errstate(divide="ignore"):
        return np.log(np.concatenate([odds * weights / weights.sum(), channels]))


@inlined
def _compute_distance_square(slots: Slots, first: int, other: int, x_offset: float) -> float:
    """Return the squared distance between two slots, given their offset along x."""
    y_offset = slots.position[first, 1] - slots.position[other, 1]
    z_offset = slots.position[first, 2] - slots.position[other, 2]
    return x_offset * x_offset + y_offset * y_offset + z_offset * z_offset


@inlined
def _compute_dependence(atoms: Atoms, slots: Slots, size: int, first: int) -> float:
    """Return the density of the other sources given source ``first``, over that on their own."""
    sites, mean = atoms.sites, slots.log_variance[first] - atoms.min_log_variance
    mass = math.sqrt(math.pi / 2) * SIMILAR_STD * math.erfc(-mean / (math.sqrt(2) * SIMILAR_STD))
    product, left = 1.0, slots.position[first, 0] - sites.midline
    for other in slots.order[:size]:
        if other == first or slots.atom[other] >= len(sites.centers):
            continue
        right, weight = slots.position[other, 0] - sites.midline, SIMILAR_PROBABILITY
        if min(left, right) < -MIDLINE_GAP and max(left, right) > MIDLINE_GAP:
            square = _compute_distance_square(slots, first, other, left + right)
            density = math.exp(-square / (2 * HOMOLOGOUS_VARIANCE)) / HOMOLOGOUS_VOLUME
            weight += HOMOLOGOUS_PROBABILITY * sites.volume * density
        excess = slots.log_variance[other] - atoms.min_log_variance
        score = (excess - mean) / SIMILAR_STD
        similarity = math.exp(PARETO_SHAPE * excess - score * score / 2) / (PARETO_SHAPE * mass)
        product *= 1 - SIMILAR_PROBABILITY - HOMOLOGOUS_PROBABILITY + weight * similarity
    return product


@kernel
def compute_log_prior(atoms: Atoms, slots: Slots, size: int) -> float:
    """Return the log prior density of the unordered set ``order[:size]``, without the extents'."""
    sites, total, dependence, n_orders, n_sources = atoms.sites, 0.0, 0.0, 1.0, 0
    min_square = sites.separation * sites.separation
    for rank, slot in enumerate(slots.order[:size]):
        atom, excess = slots.atom[slot], slots.log_variance[slot] - atoms.min_log_variance
        if excess <= 0:
            return -np.inf
        total += atoms.log_intensity[atom] + math.log(PARETO_SHAPE) - PARETO_SHAPE * excess
        for other in slots.order[:rank]:
            if slots.atom[other] == atom:
                return -np.inf
            offset = slots.position[slot, 0] - slots.position[other, 0]
            square = _compute_distance_square(slots, slot, other, offset)
            if max(atom, slots.atom[other]) < len(sites.centers) and square < min_square:
                total += math.log(CLOSE_PAIR_FACTOR)
        if atom < len(sites.centers):
            # Any source may be the first, and the others have (n - 1)! orders.
            dependence += _compute_dependence(atoms, slots, size, slot)
            n_orders, n_sources = n_orders * max(n_sources, 1), n_sources + 1
    return total + (math.log(dependence * n_orders) if n_sources else 0.0)


@inlined
def compute_scale_log_prior(components: VarianceComponents, index: int, log_scale: float) -> float:
    """Return the log prior density of ``log θ[index]``, up to a constant."""
    if not components.lower[index] < log_scale < components.upper[index]:
        return -np.inf
    ratio = log_scale / components.prior_scale[index]
    return -(SCALE_PRIOR_DOF + 1) / 2 * math.log1p(ratio * ratio / SCALE_PRIOR_DOF)
