"""One chain of the joint sampler."""

import math
from contextlib import AbstractContextManager
from copy import deepcopy
from functools import cache

import numpy as np
from numpy.random import Generator

from ...._utils.compilation import lock_compilation, run_compiler_process
from ...._utils.jit import entry_point, expanded
from ..tempering import INVERSE_TEMPERATURES
from .draws import JointDraws
from .model import N_FIELDS, WIDTH, Atoms, JointModel, Sites, VarianceComponents, group_data
from .moves import (
    GLOBAL,
    LOCAL,
    MIXTURE,
    estimate_position_std,
    replace_atoms,
    swap_ranks,
    update_variances,
)
from .prior import compute_log_prior
from .proposals import Proposal, draw_index, fit_proposal, make_initial_proposal
from .scale_moves import update_scales
from .state import (
    MAX_ATOMS,
    JointState,
    compute_columns,
    compute_log_likelihood,
    get_extent,
    make_state,
    whiten_group,
)

# The moves of one step. Each replacement is a random row of arguments of `replace_atoms`.
N_REPLACEMENTS = 36
REPLACEMENTS = np.array(
    [(0, 1, GLOBAL), (1, 0, GLOBAL)] * 4
    + [(0, 1, MIXTURE), (1, 0, MIXTURE), (1, 2, MIXTURE), (2, 1, MIXTURE)] * 4
    + [(1, 2, LOCAL), (2, 1, LOCAL), (2, 2, MIXTURE)] * 2
    + [(1, 1, GLOBAL), (1, 2, GLOBAL), (2, 1, GLOBAL), (2, 2, MIXTURE)]
)
# Each atom then makes these moves.
SWEEP = np.array([(1, 1, MIXTURE), (1, 1, MIXTURE), (1, 1, LOCAL)] * 3)


@expanded
def _take_step(
    model: JointModel, state: JointState, proposal: Proposal, power: float, rng: Generator
) -> float:
    """Apply one step's moves; return the log likelihood."""
    order, size = state.slots.order, state.slots.size
    current = compute_log_likelihood(model, state, size[0])
    state.slots.log_prior[0] = compute_log_prior(model.atoms, state.slots, size[0])
    for attempt in range(N_REPLACEMENTS):
        if attempt % 6 == 0:
            current = update_scales(model, state, proposal, power, current, rng)
        move = REPLACEMENTS[draw_index(len(REPLACEMENTS), rng)]
        if move[0] <= size[0]:
            for rank in range(size[0] - 1, size[0] - move[0] - 1, -1):
                swap_ranks(order, rank, draw_index(rank + 1, rng))
            current = replace_atoms(model, state, proposal, move, power, current, rng)
    # The order is shuffled first, so that the sweep does not depend on the moves before it.
    for rank in range(size[0] - 1, 0, -1):
        swap_ranks(order, rank, draw_index(rank + 1, rng))
    for rank in range(size[0] - 1, -1, -1):
        swap_ranks(order, rank, size[0] - 1)
        for index in range(len(SWEEP)):
            move = SWEEP[index]  # iteration would give another layout, and a second compilation
            current = replace_atoms(model, state, proposal, move, power, current, rng)
            if move[2] == LOCAL:
                current = update_variances(model, state, power, current, rng)
    return current


@entry_point
def _run_steps(
    model: JointModel,
    replicas: tuple[JointState, ...],
    ladder: np.ndarray,
    proposal: Proposal,
    powers: np.ndarray,
    recorded: np.ndarray,
    output: tuple[np.ndarray, ...],
    rng: Generator,
) -> None:
    """Take a step for each power; write the recorded ones into the arrays of a `JointDraws`.

    ``ladder`` lists the replicas in use, coldest first. They exchange temperatures (Geyer 1991).
    """
    atom, position, log_variance, extent, position_std, log_scales = output
    draw = 0
    for index in ladder:  # the model may have changed since the last call
        state = replicas[index]
        for slot in state.slots.order[: state.slots.size[0]]:
            compute_columns(model.atoms, state.slots, slot)
        for group in range(len(model.data.blocks)):
            whiten_group(model.data, model.components, state, group, state.slots.size[0])
    for step, power in enumerate(powers):
        colder = 0.0
        for level in range(len(ladder)):
            current = _take_step(
                model, replicas[ladder[level]], proposal, power * INVERSE_TEMPERATURES[level], rng
            )
            gap = INVERSE_TEMPERATURES[max(level - 1, 0)] - INVERSE_TEMPERATURES[level]
            if level > 0 and rng.random() < math.exp(gap * (current - colder)):
                swap_ranks(ladder, level - 1, level)
            else:
                colder = current
        if recorded[step]:
            state = replicas[ladder[0]]
            slots = state.slots
            for rank, slot in enumerate(slots.order[: slots.size[0]]):
                atom[draw, rank] = slots.atom[slot]
                log_variance[draw, rank] = slots.log_variance[slot]
                extent[draw, rank] = get_extent(model.atoms, slots, slot)
                position_std[draw, rank] = estimate_position_std(model, slots, slot)
                for axis in range(3):
                    position[draw, rank, axis] = slots.position[slot, axis]
            for index, value in enumerate(state.log_scales):
                log_scales[draw, index] = value
            draw += 1


class JointChain:
    """A chain that starts without atoms, at the prior median of ``θ``.

    Between runs, ``model`` may be replaced by one with another basis of the rows.
    """

    def __init__(self, model: JointModel, rng: Generator) -> None:
        self.model, self._rng, self.proposal = model, rng, make_initial_proposal(model)
        self._replicas = (make_state(model),) * len(INVERSE_TEMPERATURES)
        self._ladder = np.arange(1)

    def run_steps(self, powers: np.ndarray, recorded: np.ndarray) -> JointDraws:
        """Take a step for each power of the likelihood; return the draws after recorded steps."""
        n_scales = len(self.model.components.spectra)
        draws = JointDraws.allocate(int(np.count_nonzero(recorded)), MAX_ATOMS, n_scales)
        state = self.model, self._replicas, self._ladder, self.proposal
        _run_steps(*state, powers, recorded, tuple(vars(draws).values()), self._rng)
        return draws

    def adapt_proposal(self, draws: JointDraws) -> None:
        """Fit the proposals to these draws."""
        self.proposal = fit_proposal(self.model, self.proposal.bin_width, draws, self._rng)

    def start_tempering(self) -> None:
        """From now on, exchange temperatures with hotter replicas."""
        if len(self._ladder) == 1:
            self._replicas = tuple(map(deepcopy, self._replicas))
            self._ladder = np.arange(len(self._replicas))


@cache
def compile_joint_sampler() -> None:
    """Compile the kernels, or load them. Ctrl-C is handled here, but not in a worker thread."""
    one, matrix, indices = np.ones(1), np.ones((1, 1)), np.zeros((1, N_FIELDS), np.int32)
    sites = Sites(np.zeros((1, 3)), indices, indices[None], 0.0, 1.0, 0.0)
    dictionary = matrix.astype(np.float32), indices, np.ones((1, N_FIELDS, WIDTH), np.float32)
    model = JointModel(
        group_data(matrix, np.arange(2), one),
        Atoms(*dictionary, 1, one, one, 0.0, 1.0, 1.0, 1.0, sites),
        VarianceComponents(matrix, matrix, one, -one, one),
    )
    with lock_compilation(_run_steps):
        JointChain(model, np.random.default_rng(0)).run_steps(np.ones(0), np.ones(0, bool))


def compile_in_background(n_jobs: int | None) -> AbstractContextManager[None]:
    """Return a context during which another process compiles the kernels, if none has yet."""
    return run_compiler_process(compile_joint_sampler, _run_steps, n_jobs)
