"""Metropolis-Hastings moves of the variance components' scales ``θ``."""

import math

import numpy as np
from numpy.random import Generator

from ...._utils.jit import expanded, inlined, kernel
from .model import JointModel
from .prior import compute_scale_log_prior
from .proposals import Proposal, accept_move, draw_index
from .state import JointState, compute_log_likelihood, whiten_group

MIN_MODE_DISTANCE = 3.0  # in log θ
EXCHANGE, MODE_JUMP, WALK, REDRAW = range(4)
SCALE_MOVES = np.array([EXCHANGE, MODE_JUMP, WALK, REDRAW, REDRAW])


@kernel
def switch_scales(model: JointModel, state: JointState, size: int) -> float:
    """Recompute the groups that a change of ``θ`` affects; return the log ratio of its prior.

    A negative ``size`` switches back to their previous buffers instead.
    """
    components, new, old = model.components, state.log_scales, state.previous_log_scales
    log_ratio = 0.0
    for group, loadings in enumerate(components.loadings):
        for index, loading in enumerate(loadings):
            if loading > 0 and new[index] != old[index]:
                state.whitened.current[group] ^= 1
                if size >= 0:
                    whiten_group(model.data, components, state, group, size)
                break
    for index in range(len(new)):
        if size < 0:
            new[index] = old[index]
        elif new[index] != old[index]:
            log_ratio += compute_scale_log_prior(components, index, new[index])
            log_ratio -= compute_scale_log_prior(components, index, old[index])
    return log_ratio


@inlined
def _propose_exchange(log_scales: np.ndarray, units: np.ndarray, rng: Generator) -> None:
    """Redistribute the sum of two adjacent components, which can describe the same activity.

    Each is in units of ``exp(units)``. The step, in the log of their ratio, has unit Jacobian.
    """
    first = draw_index(len(log_scales) - 1, rng)
    left, right = log_scales[first] - units[first], log_scales[first + 1] - units[first + 1]
    log_sum = math.log(math.exp(left) + math.exp(right))
    log_ratio = left - right + math.exp(2.5 * rng.random()) * rng.standard_normal()
    right = log_sum - math.log1p(math.exp(log_ratio))
    log_scales[first] = units[first] + right + log_ratio
    log_scales[first + 1] = units[first + 1] + right


@inlined
def _propose_mode_jump(log_scales: np.ndarray, draws: np.ndarray, rng: Generator) -> None:
    """Add the large differences between two earlier draws (ter Braak and Vrugt 2008)."""
    first, second = draw_index(len(draws), rng), draw_index(len(draws), rng)
    for index in range(len(log_scales)):
        difference = draws[first, index] - draws[second, index]
        if math.fabs(difference) > MIN_MODE_DISTANCE:
            log_scales[index] += difference


@expanded
def update_scales(
    model: JointModel,
    state: JointState,
    proposal: Proposal,
    power: float,
    log_likelihood: float,
    rng: Generator,
) -> float:
    """Propose one of `SCALE_MOVES`. A walk changes two ``log θ``, and a redraw four."""
    new, size, log_ratio = state.log_scales, state.slots.size[0], 0.0
    for index, old in enumerate(new):
        state.previous_log_scales[index] = old
    kind = SCALE_MOVES[draw_index(len(SCALE_MOVES), rng)]
    if kind == EXCHANGE:
        _propose_exchange(new, proposal.scale_units, rng)
    elif kind == MODE_JUMP:
        _propose_mode_jump(new, proposal.scale_draws, rng)
    for _ in range(2 if kind == WALK else 4 if kind == REDRAW else 0):
        index = draw_index(len(new), rng)
        mean, std = proposal.scale_means[size, index], proposal.scale_std[index]
        score, new_score = (new[index] - mean) / std, rng.standard_normal()
        if kind == WALK:
            new_score = score + new_score * math.exp(1 - 2 * rng.random())
        else:
            log_ratio += (new_score * new_score - score * score) / 2
        new[index] = mean + std * new_score
    log_ratio += switch_scales(model, state, size)
    proposed = compute_log_likelihood(model, state, size)
    if accept_move(log_ratio + power * (proposed - log_likelihood), rng):
        return proposed
    switch_scales(model, state, np.int64(-1))
    return log_likelihood
