"""Metropolis-Hastings moves of the atoms (Green 1995, Biometrika 82, 711).

Each move takes the current log likelihood and returns the one after it. ``power`` tempers the
likelihood. Extents are proposed reversibly under their prior, so it appears in no ratio.
"""

import math

import numpy as np
from numpy.random import Generator

from ...._utils.jit import expanded, inlined, kernel
from .mixture import propose_from_mixture
from .model import (
    OUTSIDE,
    Atoms,
    JointModel,
    find_site,
)
from .prior import compute_log_prior
from .proposals import Proposal, accept_move, compute_atom_log_density, draw_atom, draw_index
from .scale_moves import switch_scales
from .state import (
    MAX_ATOMS,
    JointState,
    Slots,
    compute_columns,
    compute_log_likelihood,
    get_extent,
    whiten_slot,
)

# The standard deviation of the distance between the halves of a split, in field scales per axis.
SPLIT_STD = 0.3
# The fraction of changes of the number of atoms that shift θ to its mean given that number.
COUPLED_FRACTION = 0.25
GLOBAL, LOCAL, MIXTURE = range(3)


@inlined
def swap_ranks(order: np.ndarray, first: int, second: int) -> None:
    """Exchange two entries of ``order``."""
    order[first], order[second] = order[second], order[first]


@inlined
def _step_normal(score: float, step: float, rng: Generator) -> float:
    """Take a step, of size 0 to 1, that is reversible under the standard normal distribution."""
    return math.sqrt(1 - step * step) * score + step * rng.standard_normal()


@inlined
def _compute_split_log_ratio(atoms: Atoms, deviance: float, weight: float, size: int) -> float:
    """Return the log of the Jacobian and proposal ratio of a split that leaves ``size`` atoms."""
    log_density = -deviance / 2 - 1.5 * math.log(2 * math.pi * (SPLIT_STD * atoms.field_scale) ** 2)
    return math.log(2 / (weight * (1 - weight) * size)) - log_density


@kernel
def _propose_split(atoms: Atoms, slots: Slots, rng: Generator) -> float:
    """Divide the last atom's amplitude between two positions that keep its centroid."""
    size, weight, deviance = slots.size[0], rng.random(), 0.0
    old, first, second = slots.order[size - 1], slots.order[size], slots.order[size + 1]
    if slots.atom[old] >= len(atoms.sites.centers):
        return -np.inf
    for axis in range(3):
        score = rng.standard_normal()
        difference, deviance = SPLIT_STD * atoms.field_scale * score, deviance + score * score
        slots.position[first, axis] = slots.position[old, axis] + (1 - weight) * difference
        slots.position[second, axis] = slots.position[old, axis] - weight * difference
    for slot, fraction in ((first, weight), (second, 1 - weight)):
        slots.log_variance[slot] = slots.log_variance[old] + 2 * math.log(fraction)
        slots.extent_score[slot] = rng.standard_normal()
        slots.atom[slot] = find_site(atoms.sites, slots.position[slot])
        if slots.atom[slot] == OUTSIDE:
            return -np.inf
    return _compute_split_log_ratio(atoms, deviance, weight, size + 1)


@kernel
def _propose_merge(atoms: Atoms, slots: Slots, rng: Generator) -> float:
    """Merge the last two atoms, as the reverse of `_propose_split`."""
    size, position, deviance = slots.size[0], slots.position, 0.0
    first, second, new = slots.order[size - 2], slots.order[size - 1], slots.order[size]
    if max(slots.atom[first], slots.atom[second]) >= len(atoms.sites.centers):
        return -np.inf
    weight = 1 / (1 + math.exp((slots.log_variance[second] - slots.log_variance[first]) / 2))
    slots.log_variance[new] = slots.log_variance[first] - 2 * math.log(weight)
    slots.extent_score[new] = rng.standard_normal()
    for axis in range(3):
        difference = position[first, axis] - position[second, axis]
        position[new, axis] = position[second, axis] + weight * difference
        deviance += (difference / (SPLIT_STD * atoms.field_scale)) ** 2
    slots.atom[new] = find_site(atoms.sites, position[new])
    if slots.atom[new] == OUTSIDE or deviance > 50:  # no split is that wide
        return -np.inf
    return -_compute_split_log_ratio(atoms, deviance, weight, size)


@inlined
def estimate_position_std(model: JointModel, slots: Slots, slot: int) -> float:
    """Return a rough posterior standard deviation of a source's position, in voxels."""
    atoms, n_columns = model.atoms, model.data.n_columns[0]
    energy = n_columns * atoms.n_orientations * math.exp(slots.log_variance[slot])
    extent = atoms.extent * get_extent(atoms, slots, slot)
    noise_variance = atoms.field_scale * atoms.field_scale / (9 + energy)
    return math.sqrt(noise_variance + extent * extent / (2 * n_columns))


@kernel
def _propose_shift(atoms: Atoms, slots: Slots, std: float, rng: Generator) -> float:
    """Move the last atom by a random-walk step, or to a neighboring site."""
    old, new, sites = slots.order[slots.size[0] - 1], slots.order[slots.size[0]], atoms.sites
    if slots.atom[old] >= len(sites.centers):
        return -np.inf
    slots.log_variance[new] = slots.log_variance[old]
    slots.extent_score[new] = slots.extent_score[old]
    if sites.lookup.size:
        std *= math.exp(1.8 * rng.random() - 0.9)
        for axis in range(3):
            slots.position[new, axis] = slots.position[old, axis] + std * rng.standard_normal()
        slots.atom[new] = find_site(sites, slots.position[new])
        return -np.inf if slots.atom[new] == OUTSIDE else 0.0
    count, n_forward, n_reverse = 1 + draw_index(sites.neighbors.shape[1], rng), 0, 0
    slots.atom[new] = sites.neighbors[slots.atom[old], draw_index(count, rng)]
    for axis in range(3):  # the offset does not change the gain
        slots.position[new, axis] = sites.centers[slots.atom[new], axis] + rng.random() - 0.5
    for index in range(count):
        n_forward += sites.neighbors[slots.atom[old], index] == slots.atom[new]
        n_reverse += sites.neighbors[slots.atom[new], index] == slots.atom[old]
    return math.log(n_reverse / n_forward)


@kernel
def replace_atoms(
    model: JointModel,
    state: JointState,
    proposal: Proposal,
    move: np.ndarray,
    power: float,
    log_likelihood: float,
    rng: Generator,
) -> float:
    """Propose to replace the last ``move[0]`` atoms by ``move[1]`` new ones.

    By ``move[2]`` they come from `draw_atom`; a shift, split or merge; or `propose_from_mixture`.
    The caller selects the last atoms at random, and tries the reverse of each move equally often.
    """
    atoms, slots, order = model.atoms, state.slots, state.slots.order
    size, n_added, kind = slots.size[0], move[1], move[2]
    n_retained = size - move[0]
    new_size, log_ratio = n_retained + n_added, 0.0
    if new_size > MAX_ATOMS:
        return log_likelihood
    if kind == MIXTURE and not len(proposal.mixture.sites):  # before the first adaptation
        kind = LOCAL if n_added == move[0] == 1 else GLOBAL
    old, new = order[n_retained:size], order[size : size + n_added]
    if kind != LOCAL:  # the removed atoms were selected in order
        log_ratio = math.lgamma(size + 1) - math.lgamma(new_size + 1)
    if kind == GLOBAL:
        for slot in old:
            log_ratio += compute_atom_log_density(atoms, proposal, slots, slot)
        for slot in new:
            draw_atom(atoms, proposal, slots, slot, rng)
            log_ratio -= compute_atom_log_density(atoms, proposal, slots, slot)
    elif kind == MIXTURE:
        log_ratio += propose_from_mixture(proposal.mixture, atoms.sites, slots, old, new, rng)
    elif new_size == size:
        std = estimate_position_std(model, slots, order[size - 1])
        log_ratio = _propose_shift(atoms, slots, std, rng)
    elif new_size > size:
        log_ratio = _propose_split(atoms, slots, rng)
    else:
        log_ratio = _propose_merge(atoms, slots, rng)
    if log_ratio == -np.inf:
        return log_likelihood
    # The removed slots stay intact behind the added ones, in case the move is rejected.
    for index in range(n_added):
        swap_ranks(order, n_retained + index, size + index)
    log_prior = compute_log_prior(atoms, slots, new_size)
    log_ratio += log_prior - slots.log_prior[0]
    if log_ratio > -np.inf:
        for rank in range(n_retained, new_size):
            compute_columns(atoms, slots, order[rank])
            for group in range(len(model.data.blocks)):
                whiten_slot(model.data, slots, state.whitened, group, rank)
        # Activity that atoms no longer explain goes to the variance components, and the reverse.
        is_coupled = new_size != size and rng.random() < COUPLED_FRACTION
        if is_coupled:
            means = proposal.scale_means
            for index, old_scale in enumerate(state.log_scales):
                state.previous_log_scales[index] = old_scale
                state.log_scales[index] += means[new_size, index] - means[size, index]
            log_ratio += switch_scales(model, state, new_size)
        proposed = compute_log_likelihood(model, state, new_size)
        if accept_move(log_ratio + power * (proposed - log_likelihood), rng):
            slots.size[0], slots.log_prior[0] = new_size, log_prior
            return proposed
        if is_coupled:
            switch_scales(model, state, np.int64(-1))
    for index in range(n_added - 1, -1, -1):
        swap_ranks(order, n_retained + index, size + index)
    return log_likelihood


@expanded
def update_variances(
    model: JointModel, state: JointState, power: float, log_likelihood: float, rng: Generator
) -> float:
    """Propose a step of the last atom's log variance and extent."""
    slots, size = state.slots, state.slots.size[0]
    slot = slots.order[size - 1]
    old = slots.log_variance[slot], slots.extent_score[slot], slots.version[slot]
    slots.log_variance[slot] += math.exp(0.7 - 1.7 * rng.random()) * rng.standard_normal()
    slots.extent_score[slot] = _step_normal(old[1], rng.random(), rng)
    slots.version[slot] = slots.version[-1] = slots.version[-1] + 1
    log_prior = compute_log_prior(model.atoms, slots, size)
    if log_prior > -np.inf:
        proposed = compute_log_likelihood(model, state, size)
        if accept_move(log_prior - slots.log_prior[0] + power * (proposed - log_likelihood), rng):
            slots.log_prior[0] = log_prior
            return proposed
    slots.log_variance[slot], slots.extent_score[slot], slots.version[slot] = old
    return log_likelihood
