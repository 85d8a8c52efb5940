"""A chain's state, and its likelihood with the moments integrated out.

With ``N`` the sum of the variance components in one group, ``Z`` the active atoms' columns times
their standard deviations, ``F`` the ``T`` columns of data and ``Uᵀ U = I + Zᵀ N⁻¹ Z``,

    2 log p(F) = ‖U⁻ᵀ Zᵀ N⁻¹ F‖² - tr(Fᵀ N⁻¹ F) - T log det(N) - 2 T log det(U).
"""

import math
from typing import NamedTuple

import numpy as np

from ...._utils.jit import add_scaled, dot, inlined, kernel
from ...._utils.simd import allocate_aligned, broadcast_scalar, load_row, store_row
from .blocks import multiply_block, solve_block
from .model import N_FIELDS, WIDTH, Atoms, GroupedData, JointModel, VarianceComponents

MAX_ATOMS = 24
N_SLOTS = MAX_ATOMS + 2  # a move proposes up to two atoms


class Slots(NamedTuple):
    """Storage for atoms. ``order[: size[0]]`` are the slots in use."""

    size: np.ndarray
    log_prior: np.ndarray  # of the slots in use
    order: np.ndarray
    atom: np.ndarray
    position: np.ndarray
    log_variance: np.ndarray
    extent_score: np.ndarray  # standard normal under the prior
    version: np.ndarray  # identifies a slot's content; the last entry is the latest version
    columns: np.ndarray
    fields: np.ndarray  # work arrays, like the next
    combination: np.ndarray


class Whitened(NamedTuple):
    """All that depends on ``θ``. Each group has two buffers, of which ``current`` is in use."""

    current: np.ndarray
    precision: np.ndarray
    gram: np.ndarray  # of each pair of slots
    projection: np.ndarray  # of each slot and block of data
    weighted: np.ndarray  # a work array
    identity: np.ndarray


class Factors(NamedTuple):
    """Each buffer's latest factorization, by rank. A new one reuses its leading unchanged atoms."""

    version: np.ndarray
    stds: np.ndarray  # the last row is ones
    upper: np.ndarray
    solved: np.ndarray
    log_likelihood: np.ndarray  # with the first 0, 1, 2, ... atoms


class JointState(NamedTuple):
    """The parameters, and what was computed from them."""

    slots: Slots
    log_scales: np.ndarray
    previous_log_scales: np.ndarray
    whitened: Whitened
    factors: Factors


def make_state(model: JointModel) -> JointState:
    """Allocate a state without atoms."""
    n_groups, n_blocks, n_rows, _ = model.data.blocks.shape
    n_buffers, n_padded = 2 * n_groups, WIDTH * math.ceil(n_rows / WIDTH)
    slots = Slots(
        np.zeros(1, np.int64),
        np.zeros(1),
        np.arange(N_SLOTS),
        np.zeros(N_SLOTS, np.int64),
        np.zeros((N_SLOTS, 3)),
        np.zeros(N_SLOTS),
        np.zeros(N_SLOTS),
        np.zeros(N_SLOTS + 1, np.int64),
        allocate_aligned(N_SLOTS, n_padded, WIDTH),
        allocate_aligned(N_FIELDS, n_padded),
        allocate_aligned(N_FIELDS, WIDTH),
    )
    whitened = Whitened(
        np.arange(0, n_buffers, 2),
        np.zeros((n_buffers, n_rows)),
        allocate_aligned(n_buffers, N_SLOTS, N_SLOTS, WIDTH, WIDTH),
        allocate_aligned(n_buffers, N_SLOTS, n_blocks, WIDTH, WIDTH),
        allocate_aligned(n_rows, WIDTH),
        np.eye(WIDTH),
    )
    factors = Factors(
        np.zeros((n_buffers, N_SLOTS), np.int64),
        np.ones((n_buffers, N_SLOTS + 1, WIDTH)),
        allocate_aligned(n_buffers, N_SLOTS, N_SLOTS * WIDTH, WIDTH),
        allocate_aligned(n_buffers, n_blocks, N_SLOTS * WIDTH, WIDTH),
        np.zeros((n_buffers, N_SLOTS)),
    )
    log_scales = np.minimum(model.components.upper - 0.1, 0)
    return JointState(slots, log_scales, log_scales.copy(), whitened, factors)


@inlined
def get_extent(atoms: Atoms, slots: Slots, slot: int) -> float:
    """Return a slot's extent, relative to the prior's median."""
    return math.exp(atoms.extent_log_std * slots.extent_score[slot])


@kernel
def compute_columns(atoms: Atoms, slots: Slots, slot: int) -> None:
    """Compute a slot's columns from its atom and position."""
    atom, fields, combination = slots.atom[slot], slots.fields, slots.combination
    for index in range(N_FIELDS):
        source, target = atoms.fields[atoms.field_indices[atom, index]], fields[index]
        for row in range(len(source)):
            target[row] = source[row]
        for lane in range(WIDTH):
            combination[index, lane] = atoms.combinations[atom, index, lane]
    if atoms.sites.lookup.size and atom < len(atoms.sites.centers):
        for index in range(3, N_FIELDS):
            axis = index // 3 - 1
            offset = slots.position[slot, axis] - atoms.sites.centers[atom, axis]
            for lane in range(3):
                combination[index, lane] = offset * combination[index % 3, lane]
    for first in range(0, fields.shape[1], WIDTH):
        multiply_block(fields[:, first:], combination, N_FIELDS, slots.columns[slot, first:])
    slots.version[slot] = slots.version[-1] = slots.version[-1] + 1


@kernel
def whiten_slot(data: GroupedData, slots: Slots, whitened: Whitened, group: int, rank: int) -> None:
    """Multiply the slot ``order[rank]`` with the data and the slots up to it, under ``N⁻¹``."""
    buffer, slot, weighted = whitened.current[group], slots.order[rank], whitened.weighted
    precision, columns, gram = whitened.precision[buffer], slots.columns, whitened.gram[buffer]
    n_rows = len(precision)
    for row in range(n_rows):
        store_row(weighted, row, load_row(columns[slot], row) * broadcast_scalar(precision[row]))
    for index in range(data.n_blocks[group]):
        out = whitened.projection[buffer, slot, index]
        multiply_block(weighted, data.blocks[group, index], n_rows, out)
    for other in slots.order[: rank + 1]:
        block, mirrored = gram[other, slot], gram[slot, other]
        multiply_block(weighted, columns[other], n_rows, mirrored)
        multiply_block(mirrored, whitened.identity, WIDTH, block)  # transposes


@kernel
def whiten_group(
    data: GroupedData, components: VarianceComponents, state: JointState, group: int, size: int
) -> None:
    """Recompute a group's current buffer from ``log_scales``, with the slots ``order[:size]``."""
    buffer = state.whitened.current[group]
    values, deviance = state.whitened.precision[buffer], 0.0
    for row in range(len(values)):
        values[row] = 0.0
    for index, loading in enumerate(components.loadings[group]):
        if loading > 0:
            scale = loading * math.exp(state.log_scales[index])
            add_scaled(values, scale, components.spectra[index])
    for first in range(0, len(values), 8):  # one logarithm for several rows, without overflow
        product = 1.0
        for row in range(first, min(first + 8, len(values))):
            product *= values[row]
        deviance += data.n_columns[group] * math.log(product)
    for row in range(len(values)):
        values[row] = 1 / values[row]
    deviance += dot(values, data.row_energy[group], len(values))
    state.factors.log_likelihood[buffer, 0], state.factors.version[buffer, 0] = -deviance / 2, -1
    for rank in range(size):
        whiten_slot(data, state.slots, state.whitened, group, rank)


@kernel
def compute_log_likelihood(model: JointModel, state: JointState, size: int) -> float:
    """Return the log likelihood with the slots ``order[:size]``; NaN if it cannot be computed."""
    slots, factors, data, atoms = state.slots, state.factors, model.data, model.atoms
    first_noisy, total = (len(atoms.log_intensity) + len(atoms.sites.centers)) // 2, 0.0
    for group, buffer in enumerate(state.whitened.current):
        versions, stds, upper = factors.version[buffer], factors.stds[buffer], factors.upper[buffer]
        for rank in range(size):
            slot = slots.order[rank]
            if versions[rank] == slots.version[slot]:
                continue
            versions[rank], versions[rank + 1] = slots.version[slot], -1
            # The variance of a noisy channel does not follow the signal.
            power = 1.0 if slots.atom[slot] >= first_noisy else data.signal_power[group]
            std = math.sqrt(power * math.exp(slots.log_variance[slot]))
            extent = get_extent(atoms, slots, slot)
            for lane in range(WIDTH):
                stds[rank, lane] = std if lane < atoms.n_orientations else std * extent
            for other in range(rank + 1):
                block = state.whitened.gram[buffer, slots.order[other], slot]
                solve_block(upper[other], other, block, stds, rank, upper[rank], other == rank)
            product, energy = 1.0, 0.0
            for lane in range(WIDTH):
                product *= upper[rank, rank * WIDTH + lane, lane]
            for index in range(data.n_blocks[group]):
                block = state.whitened.projection[buffer, slot, index]
                solve_block(
                    upper[rank], rank, block, stds, N_SLOTS, factors.solved[buffer, index], False
                )
                rows = factors.solved[buffer, index, rank * WIDTH :]
                for row in range(WIDTH):
                    energy += dot(rows[row], rows[row], WIDTH)
            gain = energy / 2 + data.n_columns[group] * math.log(product)
            factors.log_likelihood[buffer, rank + 1] = factors.log_likelihood[buffer, rank] + gain
        total += factors.log_likelihood[buffer, size]
    return total
