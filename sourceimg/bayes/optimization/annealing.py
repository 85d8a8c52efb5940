"""Simulated annealing: sampling at decreasing temperatures (thesis 4.2.4, A.6)."""

import numpy as np

from ..._utils.docs import fill_doc
from ..._utils.parallel import parallel_map, thread_pool
from ..._utils.progress import make_progress_bar
from ..checks import check_count, check_positive
from ..model.gaussian import compute_initial_guess
from ..model.problem import InverseProblem
from ..sampling.chain import MarkovChain, Sampler
from ..sampling.gibbs import Gibbs
from ..sampling.run import Seed
from .estimate import Estimate

# A chain has converged if the energy range of its last 10% of draws, per unknown, is below this.
ENERGY_TOLERANCE = 1e-6


@fill_doc
def anneal(
    problem: InverseProblem,
    sampler: Sampler | None = None,
    *,
    draws: int = 2000,
    burn_in: int = 200,
    temperatures: tuple[float, float] = (1.0, 1e-10),
    chains: int = 1,
    start: np.ndarray | None = None,
    rng: Seed = None,
    n_jobs: int | None = None,
) -> Estimate:
    """Return the most probable draw of chains that are cooled geometrically (4.100).

    It supports every prior. ``converged`` means only that the best chain's energy is stationary.

    Parameters
    ----------
    problem, sampler, draws, burn_in
        As in `sample`.
    temperatures : (first, last)
        ``burn_in`` draws are taken at ``first``, and ``draws`` while cooling to ``last``.
    chains, start, rng, n_jobs
        As in `sample`.

    Returns
    -------
    %(mode)s
    """
    check_count(draws=draws, chains=chains)
    check_count(0, burn_in=burn_in)
    check_positive(temperatures=temperatures)
    first, last = temperatures
    if not 1e-100 <= last <= first:
        raise ValueError(f"temperatures must satisfy first ≥ last ≥ 1e-100, got {temperatures}.")
    inverse_temperatures = 1 / np.append(np.full(burn_in, first), np.geomspace(first, last, draws))

    def run_chain(generator: np.random.Generator) -> Estimate:
        best, min_energy, energies = point, np.inf, []
        chain = MarkovChain(problem, kernel, point, generator)
        for batch in chain.iter_batches(inverse_temperatures):
            if batch.energy.min() < min_energy:
                best, min_energy = batch.draws[batch.energy.argmin()], batch.energy.min()
            energies.append(batch.energy)
            bar.update(len(batch.energy))
        energy_range = np.ptp(np.concatenate(energies)[-(draws // 10 + 2) :])
        converged = energy_range <= ENERGY_TOLERANCE * problem.size
        return Estimate.at(problem, best, len(inverse_temperatures), converged)

    n_draws = chains * len(inverse_temperatures)
    with thread_pool(n_jobs), make_progress_bar(n_draws, "Annealing") as bar:
        point = problem.clip_to_bounds(compute_initial_guess(problem) if start is None else start)
        kernel = (sampler or Gibbs()).make_kernel(problem)
        estimates = parallel_map(run_chain, np.random.default_rng(rng).spawn(chains))
    return min(estimates, key=lambda estimate: estimate.energy)
