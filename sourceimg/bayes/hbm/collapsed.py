"""The collapsed sampler: ``p(γ | F)`` with the moments of the active locations marginalized.

A step composes reversible-jump moves (`moves`), a background sweep (`background`) and replica
exchanges (`tempering`). The posterior is that of thesis 3.3.3.
"""

import math
from functools import cache

import numpy as np
from numpy.random import Generator
from scipy import special

from ..._utils.jit import entry_point
from .active_set import ActiveSet, CollapsedTarget, make_active_set, make_gram_cache
from .background import BackgroundState, make_background, sweep_background
from .draws import Draws
from .model import VARIANCE_GRID, HierarchicalModel, make_hierarchical_model
from .moves import update_slots
from .proposals import Proposal, fit_proposal, make_proposal
from .tempering import INVERSE_TEMPERATURES, propose_replica_exchange

# The signal energy at the threshold, which rises if the prior expects too many active locations.
THRESHOLD_ENERGY = 0.5
MAX_EXPECTED_ACTIVE = 12
MAX_ACTIVE = 128
UPDATES_PER_STEP = 16


def find_threshold_index(model: HierarchicalModel) -> int:
    """Return the index in `VARIANCE_GRID` of the threshold between background and active."""
    min_index = np.searchsorted(VARIANCE_GRID, THRESHOLD_ENERGY / model.block_size)
    sparse_index = np.count_nonzero(model.expected_above > MAX_EXPECTED_ACTIVE)
    return int(np.clip(sparse_index, min_index, len(VARIANCE_GRID) - 1))


@entry_point
def _run_steps(
    targets: tuple[CollapsedTarget, ...],
    replicas: tuple[ActiveSet, ...],
    n_replicas: int,
    background: BackgroundState,
    proposal: Proposal,
    powers: np.ndarray,
    recorded: np.ndarray,
    rng: Generator,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Take one step per inverse temperature; return the `Draws` arrays of the recorded steps."""
    counts, locations, variances = [0], [0], [0.0]  # placeholders for numba's type inference
    target, active = targets[0], replicas[0]
    for step, power in enumerate(powers):
        for k in range(n_replicas):
            replica_power = power * INVERSE_TEMPERATURES[k]
            for index in range(UPDATES_PER_STEP):
                update_slots(targets[k], replicas[k], proposal, index % 2 == 1, replica_power, rng)
        if power == 1:
            sweep_background(target, active, background, rng)
        for k in range(1, n_replicas):
            propose_replica_exchange(
                (targets[k - 1], targets[k]),
                (replicas[k - 1], replicas[k]),
                (INVERSE_TEMPERATURES[k - 1], INVERSE_TEMPERATURES[k]),
                rng,
            )
        if recorded[step]:
            current, n_previous = target.background.copy(), len(locations)
            for slot in range(active.size[0]):
                current[active.locations[slot]] = math.exp(active.log_variances[slot])
            for location in range(len(current)):
                if current[location] > 0:
                    locations.append(location)
                    variances.append(current[location])
            counts.append(len(locations) - n_previous)
    return np.array(counts)[1:], np.array(locations)[1:], np.array(variances)[1:]


class CollapsedChain:
    """One chain of the collapsed sampler.

    Parameters
    ----------
    model : HierarchicalModel
    neighbours : array, shape (n_locations, n_neighbours)
        The targets of shift moves from each location, by increasing distance, itself first.
    rng : numpy.random.Generator
    """

    def __init__(self, model: HierarchicalModel, neighbours: np.ndarray, rng: Generator) -> None:
        n_locations, n_orientations, _ = model.gain.shape
        threshold = float(VARIANCE_GRID[find_threshold_index(model)])
        mass_below = np.maximum(special.gammaincc(model.alpha, model.beta / threshold), 1e-300)
        negligible = special.gammaincc(model.alpha, model.beta / model.negligible_variance)
        log_odds = special.xlogy(model.alpha, model.beta) - special.gammaln(model.alpha)
        self._rng, self._active_variance = rng, model.active_variance
        cold = CollapsedTarget(
            model.gain,
            model.data.copy(),
            np.zeros(n_locations),
            model.alpha,
            model.beta,
            log_odds - np.log(mass_below),
            float(np.log(threshold)),
            make_gram_cache(n_orientations),
        )
        # Hot replicas have no background, so background updates affect the cold replica only.
        hot = cold._replace(data=model.data, background=np.zeros(n_locations))
        self._targets = (cold, *(hot for _ in INVERSE_TEMPERATURES[1:]))
        shape = min(n_locations, MAX_ACTIVE), n_orientations, len(model.data)
        self._replicas = tuple(make_active_set(*shape) for _ in INVERSE_TEMPERATURES)
        self._n_replicas = 1
        # Where the prior mass below the threshold is near zero, the background is immaterial.
        inclusion_probability = np.where(mass_below > 1e-12, 1 - negligible / mass_below, 0.0)
        self._background = make_background(
            cold, self._replicas[0], inclusion_probability, model.negligible_variance
        )
        self.proposal = make_proposal(neighbours, cold.log_threshold, model.block_size)

    def run_steps(self, powers: np.ndarray, recorded: np.ndarray) -> Draws:
        """Take one step per inverse temperature in ``powers``; return the ``recorded`` draws."""
        state = self._targets, self._replicas, self._n_replicas, self._background, self.proposal
        return Draws(*_run_steps(*state, powers, recorded, self._rng))

    def start_tempering(self) -> None:
        """Enable parallel tempering for all subsequent steps."""
        self._n_replicas = len(INVERSE_TEMPERATURES)

    def adapt_proposal(self, draws: Draws) -> None:
        """Fit the proposal distribution to the active locations in ``draws``."""
        self.proposal = fit_proposal(
            self.proposal, draws.select_entries(draws.variances > self._active_variance)
        )


@cache
def compile_sampler() -> None:
    """Compile or load the kernels in the calling thread, which receives KeyboardInterrupt."""
    model = make_hierarchical_model(np.ones((1, 1, 1)), np.ones((1, 1)))
    chain = CollapsedChain(model, np.zeros((1, 1)), np.random.default_rng(0))
    chain.run_steps(np.ones(0), np.ones(0, bool))
