"""Reversible-jump moves on the active locations (Green 1995, Biometrika 82, 711).

An update removes one or two slots from the stack and proposes several values for them, while the
other slots stay factorized. Each removed slot is chosen uniformly from the active locations and one
empty slot. Proposals for two slots give joint shifts, splits, merges and paired births.
"""

import math

import numpy as np
from numpy.random import Generator

from ..._utils.jit import kernel
from .active_set import ActiveSet, CollapsedTarget, compute_log_prior_odds, set_slot, update_factor
from .proposals import (
    EMPTY,
    Proposal,
    Slot,
    compute_pair_density,
    compute_proposal_density,
    propose_pair,
    propose_slot,
)

PROPOSALS_PER_UPDATE = 12


@kernel
def _remove_random_slot(active: ActiveSet, rng: Generator) -> tuple[Slot, int]:
    """Remove a random slot from the stack; return it and the lowest index that changed."""
    size = active.size[0]
    index = int(rng.random() * (size + 1))
    if index == size:
        return (EMPTY, 0.0), size
    slot = active.locations[index], active.log_variances[index]
    for higher in range(index + 1, size):
        active.locations[higher - 1] = active.locations[higher]
        active.log_variances[higher - 1] = active.log_variances[higher]
    active.size[0] = size - 1
    return slot, index


@kernel
def _stage_slots(target: CollapsedTarget, active: ActiveSet, slots: tuple[Slot, Slot]) -> int:
    """Evaluate ``slots`` on top of the stack without committing them; return the new size."""
    n_active = active.size[0]
    for location, log_variance in slots:
        if location != EMPTY:
            set_slot(target, active, n_active, location, log_variance)
            n_active += 1
    return n_active


@kernel
def _compute_log_prior(
    target: CollapsedTarget, active: ActiveSet, slots: tuple[Slot, Slot], is_pair: bool
) -> float:
    """Return the log prior odds of ``slots`` plus the log probability of selecting them."""
    total, n_active = 0.0, active.size[0]
    for location, log_variance in slots:
        if location != EMPTY:
            for index in range(active.size[0]):
                if active.locations[index] == location:
                    return -np.inf
            total += compute_log_prior_odds(target, location, log_variance)
            n_active += 1
    first, second = slots[0][0], slots[1][0]
    if n_active > len(active.locations) or (first != EMPTY and first == second):
        return -np.inf
    choices = n_active + 1
    if is_pair:
        choices *= n_active + (first == EMPTY)
    return total - math.log(choices)


@kernel
def update_slots(
    target: CollapsedTarget,
    active: ActiveSet,
    proposal: Proposal,
    is_pair: bool,
    power: float,
    rng: Generator,
) -> None:
    """Update one slot, or two if ``is_pair``, by Metropolis-Hastings steps (Green 1995).

    The acceptance ratio is ``π(new) q(old | new) / (π(old) q(new | old))``, where ``π`` is the
    prior odds times the selection probability times the likelihood raised to ``power``.
    """
    first, lowest = _remove_random_slot(active, rng)
    second = (EMPTY, 0.0)
    if is_pair:
        second, removed_index = _remove_random_slot(active, rng)
        lowest = min(lowest, removed_index)
    update_factor(target, active, lowest)
    old = first, second
    n_active = _stage_slots(target, active, old)
    log_density = _compute_log_prior(target, active, old, is_pair)
    log_density += power * active.log_likelihood[n_active]
    for attempt in range(PROPOSALS_PER_UPDATE):
        is_mode_jump = is_pair and attempt % 3 == 0
        if is_mode_jump:
            if compute_pair_density(proposal, old) == 0:
                continue
            new = propose_pair(proposal, rng)
        else:
            first = propose_slot(proposal, old[0], rng)
            new = first, propose_slot(proposal, old[1], rng) if is_pair else old[1]
        new_log_density = _compute_log_prior(target, active, new, is_pair)
        if new_log_density == -np.inf:
            continue
        new_log_density += power * active.log_likelihood[_stage_slots(target, active, new)]
        ratio = math.exp(new_log_density - log_density)
        if ratio < 1e-30:  # reject early: the proposal ratio cannot compensate
            continue
        if is_mode_jump:
            ratio *= compute_pair_density(proposal, old) / compute_pair_density(proposal, new)
        else:
            for index in range(1 + is_pair):
                ratio *= compute_proposal_density(proposal, new[index], old[index])
                ratio /= compute_proposal_density(proposal, old[index], new[index])
        if rng.random() < ratio:
            old, log_density = new, new_log_density
    active.size[0] = _stage_slots(target, active, old)
