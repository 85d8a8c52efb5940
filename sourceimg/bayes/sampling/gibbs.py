"""The single-component Gibbs sampler (thesis 4.1.5, 4.1.7)."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from ..._utils.docs import fill_doc
from ..._utils.jit import entry_point
from ..checks import check_choice, check_count
from ..model.problem import InverseProblem, Scales
from .chain import ChainState, TransitionKernel
from .directions import DIRECTION_CHOICES, make_directions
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
from .univariate.density import LineDensity, sum_penalties
from .univariate.update import UpdateOptions, draw_step


@entry_point
def _run_sweeps(
    packed: PackedProblem,
    packed_state: PackedState,
    scales: Scales,
    options: UpdateOptions,
    first: int,
    n_updates: int,
    inverse_temperatures: np.ndarray,
    tables: tuple[np.ndarray, np.ndarray, np.ndarray],
    out: np.ndarray,
    rng: Generator,
) -> None:
    """Draw along each direction from its conditional density (thesis 4.1.5, `LineDensity`).

    A row of ``out`` receives the cumulative steps after every ``n_updates`` updates. The scan is
    systematic from direction ``first``, or random if ``first`` is negative.
    """
    table, intervals, values = tables
    n_directions, penalty, index = len(packed_state.steps), packed.penalty, first - 1
    coupled = penalty.power != 1
    for draw in range(len(out)):
        precision = scales.precision * inverse_temperatures[draw]
        regularization = packed.lam * inverse_temperatures[draw]
        total = sum_all_penalties(packed, packed_state, scales.weights) if coupled else 0.0
        for _ in range(n_updates):
            if first < 0:
                index = int(rng.random() * n_directions)
            else:
                index = index + 1 if index + 1 < n_directions else 0
            count = gather_terms(packed, packed_state, scales.weights, index, table)
            offset = (
                max(total - sum_penalties(penalty, table[:count], 0.0), 0.0) if coupled else 0.0
            )
            a = precision * packed.energies[index] / 2
            b = precision * compute_residual_correlation(packed, packed_state, index)
            low, high = compute_step_bounds(packed, packed_state, index)
            line = LineDensity(a, b, regularization, offset, low, high)
            step = draw_step(line, penalty, table[:count], options, intervals, values, rng)
            apply_step(packed, packed_state, index, step)
            if coupled:
                count = gather_terms(packed, packed_state, scales.weights, index, table)
                total = offset + sum_penalties(penalty, table[:count], 0.0)
        copy_steps(packed_state, out[draw])


@dataclass(frozen=True)
class Gibbs:
    """The single-component Gibbs sampler, which supports every problem.

    Attributes
    ----------
    scan : "systematic" | "random"
        The order of the directions: the thesis's SSG or RSG.
    directions : "auto" | "pixels" | "basis" | "multiscale"
        ``"basis"`` is the thesis's choice, in which the prior is a product: steps for 1D
        differences, wavelets for Besov. ``"multiscale"`` uses box indicators of every size, plus
        step functions in 1D. ``"auto"`` is multiscale for 1D differences, the basis for wavelets,
        and otherwise pixels.
    overrelax : int
        The odd number of draws that ordered over-relaxation ranks; 1 disables it.
    split_slices : bool
        Whether to use the thesis's slice sampler throughout. By default, draws are exact for ℓ2,
        ℓ1, ℓ1² and anisotropic TV, and otherwise use slice sampling of the full conditional.
    slice_steps : int
        The number of slice steps per update: the thesis's ``K₀ˢˢ + 1``.
    updates : int | None
        The number of updates per draw; one per direction by default.
    """

    scan: str = "systematic"
    directions: str = "auto"
    overrelax: int = 1
    split_slices: bool = False
    slice_steps: int = 2
    updates: int | None = None

    def __post_init__(self) -> None:
        check_choice(("systematic", "random"), scan=self.scan)
        check_choice(DIRECTION_CHOICES, directions=self.directions)
        check_count(overrelax=self.overrelax, slice_steps=self.slice_steps)
        check_count(updates=1 if self.updates is None else self.updates)
        if self.overrelax % 2 == 0:
            raise ValueError(f"overrelax must be odd, got {self.overrelax}.")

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
        directions = make_directions(problem, self.directions)
        packed = pack_problem(problem, directions)
        options = UpdateOptions(bool(self.split_slices), int(self.slice_steps), int(self.overrelax))
        n_directions, table = len(packed.energies), allocate_term_table(packed)
        n_updates = int(self.updates or n_directions)

        def generate_draws(
            state: ChainState, inverse_temperatures: np.ndarray, rng: Generator
        ) -> np.ndarray:
            first = -1 if self.scan == "random" else state.n_draws * n_updates % n_directions
            tables = np.empty_like(table), np.empty_like(table), np.empty(self.overrelax)
            start = packed, pack_state(problem, packed, state), state.scales, options, first
            steps = np.empty((len(inverse_temperatures), n_directions))
            _run_sweeps(*start, n_updates, inverse_temperatures, tables, steps, rng)
            return state.unknowns + directions.combine(steps)

        return TransitionKernel(generate_draws, n_updates)
