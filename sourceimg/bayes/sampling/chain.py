"""A Markov chain that alternates between the unknowns and their inferred scales."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from numpy.random import Generator

from ..._utils.parallel import raise_if_cancelled
from ..model.problem import InverseProblem, Scales
from .scales import resample_scales

# The approximate number of values per batch of draws, which amortizes the Python overhead.
VALUES_PER_BATCH = 2**17


@dataclass
class ChainState:
    """The state of a chain. The sampler may update ``tuning`` while ``adapting`` is true."""

    unknowns: np.ndarray
    residual: np.ndarray
    features: np.ndarray
    scales: Scales
    n_draws: int = 0
    adapting: bool = True
    tuning: np.ndarray | None = None


class TransitionKernel(NamedTuple):
    """The transition kernel of a sampler for one problem."""

    # Maps a state, one inverse temperature per draw and a generator to flattened draws.
    generate_draws: Callable[[ChainState, np.ndarray, Generator], np.ndarray]
    cost: int  # the approximate number of single-component updates per draw


class Sampler(Protocol):
    """The sampler interface of `sample` and `anneal`."""

    def make_kernel(self, problem: InverseProblem) -> TransitionKernel:
        """Precompute the transition kernel for ``problem``, which all chains share."""


class DrawBatch(NamedTuple):
    """Consecutive flattened draws, with the energy and the noise precision of each."""

    draws: np.ndarray
    energy: np.ndarray
    precision: np.ndarray


class MarkovChain:
    """A Markov chain from ``start``, a flattened point within the bounds."""

    def __init__(
        self, problem: InverseProblem, kernel: TransitionKernel, start: np.ndarray, rng: Generator
    ) -> None:
        self._problem, self._kernel, self._rng = problem, kernel, rng
        residual, features = problem.compute_residuals(start), problem.compute_features(start)
        self.state = ChainState(start, residual, features, problem.estimate_scales(start))

    def _update_state(
        self, inverse_temperatures: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
        problem, state = self._problem, self.state
        draws = self._kernel.generate_draws(state, inverse_temperatures, self._rng)
        if problem.bounded:
            np.clip(draws, problem.lower, problem.upper, out=draws)  # for rounding only
        # Recomputing these from the draws prevents the accumulation of rounding error.
        residuals, features = problem.compute_residuals(draws), problem.compute_features(draws)
        state.unknowns, state.residual, state.features = draws[-1], residuals[-1], features[-1]
        state.n_draws += len(draws)
        if problem.hierarchical:
            current = state.scales, state.residual, state.features
            state.scales = resample_scales(problem, *current, inverse_temperatures[-1], self._rng)
        return draws, residuals, features, state.scales.precision

    def iter_batches(self, inverse_temperatures: np.ndarray) -> Iterator[DrawBatch]:
        """Yield one draw for each inverse temperature, in batches."""
        problem = self._problem
        values_per_draw = max(problem.size, len(problem.data), self._kernel.cost)
        batch_size = max(VALUES_PER_BATCH // values_per_draw, 1)
        for first in range(0, len(inverse_temperatures), batch_size):
            raise_if_cancelled()
            chunk = inverse_temperatures[first : first + batch_size]
            if problem.hierarchical:
                steps = [self._update_state(single) for single in chunk[:, None]]
                draws, residuals, features, precision = map(np.vstack, zip(*steps, strict=True))
            else:
                draws, residuals, features, known_precision = self._update_state(chunk)
                precision = np.full(len(chunk), known_precision)
            energy = problem.compute_energy(residuals, features)
            if not np.isfinite(energy).all():
                raise RuntimeError(
                    "The energy of a draw is not finite; check that the posterior is proper, and "
                    "that the prior's parameters match the scale of the unknowns."
                )
            yield DrawBatch(draws, energy, precision.ravel())
