"""Run chains in parallel and summarize their draws (thesis Algorithm 4.1)."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ..._utils.docs import fill_doc
from ..._utils.parallel import parallel_map, thread_pool
from ..._utils.progress import make_progress_bar
from ..checks import check_count, to_real_array
from ..model.gaussian import compute_initial_guess
from ..model.noise import UnknownNoise
from ..model.problem import InverseProblem
from .chain import MarkovChain, Sampler
from .gibbs import Gibbs
from .samples import Samples
from .summaries import RunningMoments, TailOrderStatistics

# Maps a stack of draws, shape (n_draws, ...), to a stack of values.
Feature = Callable[[np.ndarray], np.ndarray]
Seed = int | np.random.Generator | None

BUILTIN_TRACES = ("energy", "projection", "noise_std")


@dataclass(frozen=True, eq=False)
class _ChainSummary:
    """The accumulated statistics and stored draws of one chain."""

    moments: RunningMoments
    sums: dict[str | float, np.ndarray]
    traces: dict[str, np.ndarray]
    burn_in_energy: np.ndarray
    draws: np.ndarray
    last: np.ndarray


def _make_start_points(
    problem: InverseProblem, start: np.ndarray | None, n_chains: int
) -> list[np.ndarray]:
    if start is not None and np.shape(start) == (n_chains, *problem.shape):
        return [problem.clip_to_bounds(point) for point in start]
    point = compute_initial_guess(problem) if start is None else start
    return [problem.clip_to_bounds(point)] * n_chains


def _check_features(features: Mapping[str, Feature], point: np.ndarray, scalar: bool) -> None:
    for name, feature in features.items():
        for count in (1, 2):
            shape = np.shape(feature(np.stack([point] * count)))
            if (shape if scalar else shape[:1]) != (count,):
                raise ValueError(
                    f"Feature {name!r} returned shape {shape} for {count} draw(s); it must return "
                    f"one {'number' if scalar else 'result'} for each draw along the first axis."
                )


@fill_doc
def sample(
    problem: InverseProblem,
    sampler: Sampler | None = None,
    *,
    draws: int = 1000,
    burn_in: int = 200,
    chains: int = 4,
    start: np.ndarray | None = None,
    keep: int = 0,
    interval: float | None = None,
    above: Sequence[float] = (),
    means: Mapping[str, Feature] | None = None,
    traces: Mapping[str, Feature] | None = None,
    rng: Seed = None,
    n_jobs: int | None = None,
) -> Samples:
    """Sample the posterior. Summaries are accumulated online, so the chains are not stored.

    Parameters
    ----------
    %(problem)s
    sampler : Gibbs | BlockedGibbs | Metropolis | None
        ``Gibbs()`` by default.
    draws, burn_in : int
        The number of draws per chain that are used, and that are discarded before them.
    chains : int
        The number of independent chains.
    start : array | None
        One point, or one for each chain. The default is an early-stopped least-squares fit.
    keep : int
        How many of each chain's draws to return, evenly spaced.
    interval : float | None
        The level of the credible intervals, such as 0.9.
    above : sequence of float
        Thresholds, for the probability that each unknown exceeds them.
    means : dict of callable
        Features to average. Each takes a stack of draws, shape (n_draws, ...), and returns a stack.
    traces : dict of callable
        Features to record for the convergence diagnostics. Each returns one number per draw.
    %(rng)s
    %(n_jobs)s

    Returns
    -------
    samples : Samples
        The conditional mean and standard deviation, the traces, and the requested summaries.
    """
    if isinstance(sampler, str | type):
        raise TypeError(f"sampler is {sampler!r}; pass Gibbs(), BlockedGibbs() or Metropolis().")
    check_count(4, draws=draws)
    check_count(0, burn_in=burn_in, keep=keep)
    check_count(chains=chains)
    if keep > draws:
        raise ValueError(f"keep ({keep}) must not exceed draws ({draws}).")
    stored_indices = np.arange(1, keep + 1) * draws // max(keep, 1) - 1
    means, traces, shape = dict(means or {}), dict(traces or {}), problem.shape
    if reserved := set(traces) & set(BUILTIN_TRACES):
        raise ValueError(f"The name {reserved.pop()!r} in traces is reserved; choose another name.")
    thresholds = to_real_array("above", above).ravel().tolist()
    averaged: dict[Any, Feature] = {value: partial(np.less, value) for value in thresholds}
    averaged |= means
    tails = None if interval is None else TailOrderStatistics(interval, problem.size, chains, draws)
    projection = np.random.default_rng(0).standard_normal(problem.size)

    def run_chain(task: tuple[np.ndarray, np.random.Generator]) -> _ChainSummary:
        chain, burn_in_energies = MarkovChain(problem, kernel, *task), [np.empty(0)]
        for batch in chain.iter_batches(np.ones(burn_in)):
            burn_in_energies.append(batch.energy)
            bar.update(len(batch.energy))
        chain.state.adapting = False
        moments, sums, trace_batches = RunningMoments(), dict.fromkeys(averaged, np.zeros(())), []
        stored_draws = np.empty((keep, *shape))
        for flat, energy, precision in chain.iter_batches(np.ones(draws)):
            flat.flags.writeable = False
            stack = flat.reshape(-1, *shape)
            if tails:
                tails.add_draws(flat[-moments.count % tails.stride :: tails.stride])
            draw_range = moments.count, moments.count + len(stack)
            batch_slice = slice(*np.searchsorted(stored_indices, draw_range))
            stored_draws[batch_slice] = stack[stored_indices[batch_slice] - moments.count]
            moments.add_values(stack)
            for name, feature in averaged.items():
                sums[name] = sums[name] + np.sum(feature(stack), axis=0)
            builtin = energy, flat @ projection, precision**-0.5
            requested = [feature(stack) for feature in traces.values()]
            trace_batches.append(np.array([*builtin, *requested]))
            bar.update(len(flat))
        recorded = dict(zip([*BUILTIN_TRACES, *traces], np.hstack(trace_batches), strict=True))
        if not isinstance(problem.noise, UnknownNoise):
            del recorded["noise_std"]
        burn_in_energy = np.concatenate(burn_in_energies)
        return _ChainSummary(moments, sums, recorded, burn_in_energy, stored_draws, stack[-1])

    with thread_pool(n_jobs), make_progress_bar(chains * (burn_in + draws), "Sampling") as bar:
        starts = _make_start_points(problem, start, chains)
        _check_features(means, starts[0].reshape(shape), scalar=False)
        _check_features(traces, starts[0].reshape(shape), scalar=True)
        kernel = (sampler or Gibbs()).make_kernel(problem)
        seeds = np.random.default_rng(rng).spawn(chains)
        summaries = parallel_map(run_chain, zip(starts, seeds, strict=True))
    pooled = RunningMoments()
    for summary in summaries:
        pooled.merge_group(summary.moments.count, summary.moments.mean, summary.moments.squares)
    averages = {
        key: np.sum([summary.sums[key] for summary in summaries], axis=0) / pooled.count
        for key in averaged
    }
    return Samples(
        cm=pooled.mean,
        cstd=np.sqrt(pooled.squares / (pooled.count - 1)),
        chain_means=np.stack([summary.moments.mean for summary in summaries]),
        interval=tails.compute_interval().reshape(2, *shape) if tails else None,
        above={threshold: averages[threshold] for threshold in thresholds},
        means={name: averages[name] for name in means},
        traces={
            key: np.stack([summary.traces[key] for summary in summaries])
            for key in summaries[0].traces
        },
        burn_in_energy=np.stack([summary.burn_in_energy for summary in summaries]),
        draws=np.stack([summary.draws for summary in summaries]),
        last=np.stack([summary.last for summary in summaries]),
    )
