"""Updates of the background: the locations whose variance is below the threshold.

Each location has a background variance from the hyperprior truncated at the threshold, and a
background moment with that variance. An active location adds an independent moment with the
remaining variance. Background moments are sampled and active ones marginalized, so the active set
is always conditioned on white noise and the joint chain leaves the exact posterior invariant.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from ..._utils.jit import add_scaled, dot, kernel
from .active_set import ActiveSet, CollapsedTarget, update_factor


class BackgroundState(NamedTuple):
    """Background moments and work arrays; the variances are in `CollapsedTarget.background`."""

    inclusion_probability: np.ndarray  # that a background variance is non-negligible
    log_negligible: float
    moments: np.ndarray
    residual: np.ndarray
    change: np.ndarray
    new_moment: np.ndarray
    active_moments: np.ndarray


def make_background(
    target: CollapsedTarget, active: ActiveSet, inclusion_probability: np.ndarray, negligible: float
) -> BackgroundState:
    """Allocate a `BackgroundState` with zero moments."""
    block = (target.gain.shape[1], len(target.data))
    return BackgroundState(
        inclusion_probability,
        math.log(negligible),
        np.zeros((len(inclusion_probability), *block)),
        np.zeros_like(target.data),
        np.zeros_like(target.data),
        np.zeros(block),
        np.zeros_like(active.solved),
    )


@kernel
def _draw_variance(alpha: float, beta: float, low: float, high: float, rng: Generator) -> float:
    """Draw an inverse-gamma variance with logarithm in ``[low, high]``, by rejection."""
    mode = min(max(math.log(beta / alpha), low), high)
    peak = -alpha * mode - beta * math.exp(-mode)
    while True:
        log_variance = low + (high - low) * rng.random()
        variance = math.exp(log_variance)
        if rng.random() < math.exp(-alpha * log_variance - beta / variance - peak):
            return variance


@kernel
def _draw_residual(
    target: CollapsedTarget, active: ActiveSet, background: BackgroundState, rng: Generator
) -> None:
    """Draw the active moments ``L⁻ᵀ (L⁻¹ Bᵀ F + noise)`` and subtract their signal from ``F``."""
    n_orientations = target.gain.shape[1]
    n_moments = active.size[0] * n_orientations
    for component in range(len(target.data)):
        residual, moments = background.residual[component], background.active_moments[component]
        for row in range(len(residual)):
            residual[row] = target.data[component, row]
        for row in range(n_moments - 1, -1, -1):
            value = active.solved[component, row] + rng.standard_normal()
            for later in range(row + 1, n_moments):
                value -= active.factor[later, row] * moments[later]
            moments[row] = value * active.factor[row, row]
            column = target.gain[active.locations[row // n_orientations], row % n_orientations]
            add_scaled(residual, -moments[row], column)


@kernel
def _propose_moment(
    target: CollapsedTarget,
    background: BackgroundState,
    location: int,
    variance: float,
    rng: Generator,
) -> None:
    """Take an independence Metropolis-Hastings step (thesis 4.1.4) for one background moment.

    The proposal is the prior ``N(0, variance I)``, so the log acceptance ratio is the change in log
    likelihood, ``δᵀ r - ‖δ‖² / 2``, for the signal change ``δ`` and the residual ``r``.
    """
    moment, new_moment = background.moments[location], background.new_moment
    n_components, n_rows = target.data.shape
    log_ratio = 0.0
    for component in range(n_components):
        change = background.change[component]
        for row in range(n_rows):
            change[row] = 0.0
        for axis in range(len(moment)):
            new_moment[axis, component] = math.sqrt(variance) * rng.standard_normal()
            step = new_moment[axis, component] - moment[axis, component]
            add_scaled(change, step, target.gain[location, axis])
        log_ratio += dot(change, background.residual[component], n_rows)
        log_ratio -= dot(change, change, n_rows) / 2
    if rng.random() < math.exp(log_ratio):
        target.background[location] = variance
        for component in range(n_components):
            add_scaled(background.residual[component], -1.0, background.change[component])
            add_scaled(target.data[component], -1.0, background.change[component])
            for axis in range(len(moment)):
                moment[axis, component] = new_moment[axis, component]


@kernel
def _resample_moment_split(
    target: CollapsedTarget,
    active: ActiveSet,
    background: BackgroundState,
    slot: int,
    variance: float,
    rng: Generator,
) -> None:
    """Resample an active location's background moment, conditional on its total moment.

    With ``w = variance / γ``, the conditional is ``N(w · total, (1 - w) · variance)``.
    """
    location = active.locations[slot]
    moment = background.moments[location]
    fraction = variance * math.exp(-active.log_variances[slot])
    target.background[location] = variance
    for component in range(len(target.data)):
        for axis in range(len(moment)):
            old = moment[axis, component]
            total = old + background.active_moments[component, slot * len(moment) + axis]
            new = fraction * total + math.sqrt(variance * (1 - fraction)) * rng.standard_normal()
            moment[axis, component] = new
            add_scaled(target.data[component], old - new, target.gain[location, axis])


@kernel
def sweep_background(
    target: CollapsedTarget, active: ActiveSet, background: BackgroundState, rng: Generator
) -> None:
    """Propose a background variance and moment from the prior for every location."""
    _draw_residual(target, active, background, rng)
    low, high = background.log_negligible, target.log_threshold
    for location in range(len(background.inclusion_probability)):
        is_zero = rng.random() >= background.inclusion_probability[location]
        if is_zero and target.background[location] == 0:
            continue
        beta = target.beta[location]
        variance = 0.0 if is_zero else _draw_variance(target.alpha, beta, low, high, rng)
        for slot in range(active.size[0]):
            if active.locations[slot] == location:
                _resample_moment_split(target, active, background, slot, variance, rng)
                break
        else:
            _propose_moment(target, background, location, variance, rng)
    update_factor(target, active, 0)
