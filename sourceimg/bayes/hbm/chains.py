"""Run several chains in parallel until the convergence diagnostics pass."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from time import perf_counter
from typing import Any, Protocol, Self

import numpy as np

from ..._utils.parallel import parallel_map, run_round_robin
from ..diagnostics import MIN_ESS, Diagnostics, compute_diagnostics
from ..progress import ProgressCallback
from .activity import Activity, compute_activity
from .blocked_gibbs import GibbsChain
from .collapsed import CollapsedChain, find_threshold_index
from .draws import Draws
from .grouping import SourceGeometry, SourceGroups, group_sources
from .model import HierarchicalModel

N_CHAINS = 4
# The number of draws in each chain.
MIN_DRAWS, MAX_DRAWS = 160, 400
# The target duration of a time slice, in seconds. Cancellation is checked between slices.
TIME_SLICE = 0.015
# Tempering triples the cost of a step, so it starts only below this effective sample size.
TEMPERING_ESS = 100
# Inverse temperatures: warm-up starts near the prior, to overdisperse the chains, and anneals.
WARM_UP_POWERS = np.concatenate([np.geomspace(0.01, 1, 40), np.ones(20)])
# Above this prior background energy, the collapsed sampler mixes slowly.
MAX_BACKGROUND_ENERGY = 300


class DrawSequence(Protocol):
    """The draws of any sampler."""

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self: ...
    def __len__(self) -> int: ...
    def select_draws(self, indices: np.ndarray) -> Self: ...


class VarianceChain[D: DrawSequence](Protocol):
    """A Markov chain on the variances ``γ``."""

    proposal: Any

    def run_steps(self, powers: np.ndarray, recorded: np.ndarray) -> D: ...
    def adapt_proposal(self, draws: D) -> None: ...
    def start_tempering(self) -> None: ...


class Diagnosed(Protocol):
    """A summary of draws."""

    @property
    def diagnostics(self) -> Diagnostics: ...


@dataclass(frozen=True, eq=False)
class SamplingResult:
    """The retained draws of all chains, concatenated, and the summaries computed from them."""

    draws: Draws
    activity: Activity
    groups: SourceGroups
    diagnostics: Diagnostics


def make_chains(
    model: HierarchicalModel, neighbours: np.ndarray, sampler: str, rng: np.random.Generator
) -> list[VarianceChain[Draws]]:
    """Create chains. ``"auto"`` is the collapsed sampler, unless the hyperprior is not sparse."""
    if sampler == "auto":
        energy = model.energy_below[find_threshold_index(model)] / len(model.data)
        sampler = "collapsed" if energy < MAX_BACKGROUND_ENERGY else "gibbs"
    if sampler == "gibbs":
        return [GibbsChain(model, stream) for stream in rng.spawn(N_CHAINS)]
    if sampler == "collapsed":
        return parallel_map(partial(CollapsedChain, model, neighbours), rng.spawn(N_CHAINS))
    raise ValueError(f"sampler must be 'auto', 'collapsed' or 'gibbs', got {sampler!r}.")


def _iter_time_slices[D: DrawSequence](
    chain: VarianceChain[D],
    powers: np.ndarray,
    thinning: int,
    progress_callback: Callable[[int], object],
) -> Iterator[D]:
    """Run ``chain`` in time slices; the draws do not depend on the slice lengths."""
    n_completed, n_steps, total = 0, 4, len(powers) * thinning
    while n_completed < total:
        steps, start = np.arange(n_completed, min(n_completed + n_steps, total)), perf_counter()
        draws = chain.run_steps(powers[steps // thinning], (steps + 1) % thinning == 0)
        elapsed = perf_counter() - start + 1e-6
        n_steps = int(np.clip(n_steps * TIME_SLICE / elapsed, 1, 8 * n_steps))
        n_completed += len(steps)
        progress_callback(len(steps))
        yield draws


def run_chains[D: DrawSequence](
    chains: Sequence[VarianceChain[D]],
    powers: np.ndarray,
    thinning: int,
    progress_callback: Callable[[int], object],
) -> list[D]:
    """Take one draw per chain and inverse temperature in ``powers``, ``thinning`` steps apart."""
    tasks = [_iter_time_slices(chain, powers, thinning, progress_callback) for chain in chains]
    return [slices[0].concatenate(slices) for slices in run_round_robin(tasks)]


def _adapt_proposals[D: DrawSequence](chains: Sequence[VarianceChain[D]], draws: D) -> None:
    """Fit one proposal distribution, which all chains share."""
    chains[0].adapt_proposal(draws)
    for chain in chains:
        chain.proposal = chains[0].proposal


def run_warm_up[D: DrawSequence](
    chains: Sequence[VarianceChain[D]],
    powers: np.ndarray,
    progress_callback: Callable[[int], object],
) -> D:
    """Return the last two thirds of the draws of a run, and adapt the proposals to them."""
    runs = run_chains(chains, powers, 1, progress_callback)
    draws = runs[0].concatenate(
        [run.select_draws(np.arange(len(run) // 3, len(run))) for run in runs]
    )
    _adapt_proposals(chains, draws)
    return draws


def _compute_traces(
    activity: Activity, groups: SourceGroups, geometry: SourceGeometry
) -> dict[str, np.ndarray]:
    """Return the value of each monitored quantity in every draw."""
    active, draw_indices = activity.active, activity.active.draw_indices
    traces = {"log_likelihood": activity.log_likelihood, "n_sources": groups.n_sources}
    coordinates = dict(zip("xyz", geometry.positions.T, strict=True))
    for index, present in enumerate(groups.present):
        member = groups.labels == index
        member_draws, weights = draw_indices[member], groups.energy_fractions[member]
        values = {
            name: np.bincount(member_draws, weights * column[active.locations[member]], len(active))
            for name, column in coordinates.items()
        }
        power = np.bincount(member_draws, active.variances[member], len(active))
        values["log_power"] = np.log(power + ~present)
        traces[f"source{index + 1}_present"] = present.astype(float)
        for name, trace in values.items():
            # The value is undefined in draws without the source, so impute the mean.
            traces[f"source{index + 1}_{name}"] = np.where(present, trace, trace[present].mean())
    return traces


def summarize_draws(
    model: HierarchicalModel, draws: Draws, n_chains: int, geometry: SourceGeometry
) -> SamplingResult:
    """Group the concatenated draws of equal-length chains into sources, and diagnose them."""
    activity = compute_activity(model, draws)
    groups = group_sources(model, activity, geometry)
    traces = _compute_traces(activity, groups, geometry)
    by_chain = {name: trace.reshape(n_chains, -1) for name, trace in traces.items()}
    return SamplingResult(draws, activity, groups, compute_diagnostics(by_chain))


def sample_until_converged[D: DrawSequence, Result: Diagnosed](
    chains: Sequence[VarianceChain[D]],
    summarize: Callable[[D], Result],
    max_steps: int,
    progress_callback: ProgressCallback = lambda *progress: None,
    warm_up_powers: np.ndarray = WARM_UP_POWERS,
    tempering_ess: float = TEMPERING_ESS,
) -> Result:
    """Sample in rounds, until the diagnostics pass or ``max_steps`` is reached.

    Each round extends the chains by as much as the effective sample size so far suggests, at most
    twofold. When they grow too long they lose their oldest quarter, as warm-up, and are thinned.
    The proposal distribution adapts between rounds only.

    Parameters
    ----------
    chains : list of VarianceChain
    summarize : callable
        Diagnoses the retained draws of all chains, concatenated.
    max_steps : int
        The limit for each chain, which the first round may exceed.
    progress_callback : callable
        Called with the number of steps after each time slice of a chain, and with 0 and the
        diagnostics after each round.
    warm_up_powers : array
        The inverse temperature of each warm-up step.
    tempering_ess : float
        Tempering starts if the effective sample size after the first rounds is below this, or
        too low to pass within ``max_steps``.
    """
    empty = run_warm_up(chains, warm_up_powers, progress_callback).select_draws(np.arange(0))
    runs, thinning, n_steps, n_draws = [empty] * len(chains), 1, 0, MIN_DRAWS
    while True:
        new_runs = run_chains(chains, np.ones(n_draws), thinning, progress_callback)
        runs = [empty.concatenate(pair) for pair in zip(runs, new_runs, strict=True)]
        draws, n_steps = empty.concatenate(runs), n_steps + thinning * n_draws
        result = summarize(draws)
        progress_callback(0, result.diagnostics)
        length, ess = len(runs[0]), result.diagnostics.ess
        n_draws = int(length * np.clip(1.2 * MIN_ESS / max(1, ess) - 1, 0.3, 1))
        if length + n_draws > MAX_DRAWS:
            runs = [run.select_draws(np.arange(length // 4, length, 2)) for run in runs]
            n_draws, thinning = (n_draws + length // 4) // 2, 2 * thinning
        n_draws = min(n_draws, (max_steps - n_steps) // thinning)
        if result.diagnostics.converged or n_draws < MIN_DRAWS // 10:
            return result
        is_slow = ess < max(tempering_ess, 1.5 * MIN_ESS * n_steps / max_steps)
        _adapt_proposals(chains, draws)
        if n_steps > 2 * MIN_DRAWS and is_slow:
            for chain in chains:
                chain.start_tempering()
