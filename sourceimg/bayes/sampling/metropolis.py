"""Random-walk Metropolis, the thesis's baselines MH-Iso and MH-Si (4.1.4)."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from ..._utils.docs import fill_doc
from ..._utils.jit import entry_point, kernel
from ..checks import check_choice, check_count, check_positive
from ..model.problem import InverseProblem, Scales
from .chain import ChainState, TransitionKernel
from .directions import make_directions
from .packed import (
    PackedProblem,
    PackedState,
    allocate_term_table,
    apply_step,
    compute_residual_correlation,
    compute_step_bounds,
    copy_steps,
    gather_terms,
    pack_problem,
    pack_state,
    sum_all_penalties,
)
from .univariate.density import sum_penalties

# Indices into ChainState.tuning.
WIDTH, ACCEPTED, PROPOSED = range(3)
PROPOSALS_PER_ADAPTATION = 1000
LOW_RATE, HIGH_RATE = 0.1841, 0.2841


@kernel
def _adjust_width(tuning: np.ndarray, accepted: bool) -> None:
    """Rescale the proposals by the piecewise linear function of the acceptance rate (5.1.2)."""
    tuning[ACCEPTED] += accepted
    tuning[PROPOSED] += 1
    if tuning[PROPOSED] % PROPOSALS_PER_ADAPTATION:
        return
    rate = tuning[ACCEPTED] / tuning[PROPOSED]
    if rate < LOW_RATE:
        tuning[WIDTH] *= 0.375 + (0.95 - 0.375) * rate / LOW_RATE
    elif rate > HIGH_RATE:
        tuning[WIDTH] *= 1.05 + (2.5 - 1.05) * (rate - HIGH_RATE) / (1 - HIGH_RATE)
    else:
        return
    tuning[ACCEPTED] = tuning[PROPOSED] = 0


@entry_point
def _run_random_walk(
    packed: PackedProblem,
    packed_state: PackedState,
    scales: Scales,
    single: bool,
    n_proposals: int,
    inverse_temperatures: np.ndarray,
    tuning: np.ndarray,
    adapting: bool,
    tables: tuple[np.ndarray, np.ndarray],
    out: np.ndarray,
    rng: Generator,
) -> None:
    """Run MH-Si if ``single``, else MH-Iso (thesis 4.1.4).

    A Gaussian step is accepted with probability ``min(1, exp(-Δenergy / temperature))``. A row of
    ``out`` receives the cumulative steps after every ``n_proposals`` proposals.
    """
    table, steps = tables
    size, penalty = len(packed_state.steps), packed.penalty
    for draw in range(len(out)):
        total = sum_all_penalties(packed, packed_state, scales.weights)
        for _ in range(n_proposals):
            first = int(rng.random() * size) if single else 0
            last = first if single else size - 1
            misfit, proposed, feasible = 0.0, total, True
            for index in range(first, last + 1):
                step = steps[index] = tuning[WIDTH] * rng.standard_normal()
                low, high = compute_step_bounds(packed, packed_state, index)
                feasible &= low <= step <= high
                correlation = compute_residual_correlation(packed, packed_state, index)
                misfit += step * (step * packed.energies[index] / 2 - correlation)
                terms = table[: gather_terms(packed, packed_state, scales.weights, index, table)]
                proposed += sum_penalties(penalty, terms, step) - sum_penalties(penalty, terms, 0.0)
                if index < last:
                    apply_step(packed, packed_state, index, step)
            prior = proposed - total
            if penalty.power != 1:
                prior = max(proposed, 0.0) ** penalty.power - max(total, 0.0) ** penalty.power
            energy_change = scales.precision * misfit + packed.lam * prior
            energy_change *= inverse_temperatures[draw]
            accepted = feasible and energy_change < rng.standard_exponential()
            if accepted:
                apply_step(packed, packed_state, last, steps[last])
                total = proposed
            else:
                for index in range(first, last):
                    apply_step(packed, packed_state, index, -steps[index])
            if adapting:
                _adjust_width(tuning, accepted)
        copy_steps(packed_state, out[draw])


@dataclass(frozen=True)
class Metropolis:
    """Gaussian random-walk proposals, whose width adapts during burn-in only.

    Attributes
    ----------
    components : "single" | "all"
        Whether a proposal changes one unknown (MH-Si) or all (MH-Iso).
    width : float | None
        The initial proposal standard deviation; by default, that of the likelihood alone.
    updates : int | None
        The number of proposals per draw; one per unknown by default.
    """

    components: str = "single"
    width: float | None = None
    updates: int | None = None

    def __post_init__(self) -> None:
        check_choice(("single", "all"), components=self.components)
        check_positive(width=1 if self.width is None else self.width)
        check_count(updates=1 if self.updates is None else self.updates)

    @fill_doc
    def make_kernel(self, problem: InverseProblem) -> TransitionKernel:
        """Precompute the transition kernel for ``problem``, which all chains share.

        Parameters
        ----------
        %(problem)s

        Returns
        -------
        kernel : TransitionKernel
            The function that generates draws, and the cost of each.
        """
        packed = pack_problem(problem, make_directions(problem, "pixels"))
        single, n_proposals = self.components == "single", int(self.updates or problem.size)
        energy = (packed.energies.mean() if single else packed.energies.sum()) or 1.0
        table = allocate_term_table(packed)

        def generate_draws(
            state: ChainState, inverse_temperatures: np.ndarray, rng: Generator
        ) -> np.ndarray:
            if state.tuning is None:
                width = self.width or 1 / np.sqrt(state.scales.precision * energy)
                state.tuning = np.array([width, 0.0, 0.0])
            start = packed, pack_state(problem, packed, state), state.scales, single, n_proposals
            tables = np.empty_like(table), np.empty(problem.size)
            steps = np.empty((len(inverse_temperatures), problem.size))
            _run_random_walk(
                *start, inverse_temperatures, state.tuning, state.adapting, tables, steps, rng
            )
            return state.unknowns + steps

        return TransitionKernel(generate_draws, n_proposals * (1 if single else problem.size))
