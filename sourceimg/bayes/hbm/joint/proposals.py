"""Proposal distributions, fitted to earlier draws. They leave the posterior unchanged."""

import math
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from ...._utils.jit import inlined, kernel
from .draws import NO_ATOM, JointDraws
from .mixture import Mixture, find_quantile, fit_mixture
from .model import Atoms, JointModel
from .state import N_SLOTS, Slots

N_VARIANCE_BINS, MAX_ENTRIES = 16, 2000
# The weight of the earlier draws in the proposal of a new atom.
ADAPTED_FRACTION = 0.75


class Proposal(NamedTuple):
    """A histogram of atoms and log variances, and a normal distribution of each ``log θ``.

    Attributes
    ----------
    cumulative : array, shape (n_atoms * N_VARIANCE_BINS + 1,)
    bin_width : float
        The first bin starts at the prior's lower bound.
    scale_means : array, shape (N_SLOTS, n_variance_components)
        Given the number of atoms.
    scale_std : array, shape (n_variance_components,)
    scale_units : array, shape (n_variance_components,)
        The ``log θ`` at which the components are equally large, relative to the data.
    scale_draws : array, shape (n_draws, n_variance_components)
    mixture : Mixture
    """

    cumulative: np.ndarray
    bin_width: float
    scale_means: np.ndarray
    scale_std: np.ndarray
    scale_units: np.ndarray
    scale_draws: np.ndarray
    mixture: Mixture


def _accumulate_histogram(histogram: np.ndarray) -> np.ndarray:
    cumulative = np.concatenate([[0], np.cumsum(histogram)])
    return cumulative / cumulative[-1]


def _make_initial_histogram(atoms: Atoms) -> np.ndarray:
    decay = 1 / np.arange(2, N_VARIANCE_BINS + 2)
    return np.outer(atoms.proposal_weights, decay / decay.sum()).ravel()


def _compute_scale_units(model: JointModel) -> np.ndarray:
    data, components = model.data, model.components
    precision = 1 / (1 + data.row_energy / data.n_columns[:, None])
    return -np.log(np.sum(components.loadings * (precision @ components.spectra.T), axis=0) + 1e-9)


def make_initial_proposal(model: JointModel) -> Proposal:
    """Return the proposal for a chain without draws."""
    data, prior_scale = model.data, model.components.prior_scale
    energy = data.row_energy.sum() / (data.n_columns @ data.signal_power)
    span = float(max(np.log1p(energy) + 2 - model.atoms.min_log_variance, 4.0))
    cumulative = _accumulate_histogram(_make_initial_histogram(model.atoms))
    mixture = fit_mixture(model.atoms, JointDraws.allocate(0, 1, 1))
    means = np.zeros((N_SLOTS, len(prior_scale)))
    units = _compute_scale_units(model)
    return Proposal(cumulative, span / N_VARIANCE_BINS, means, prior_scale, units, means, mixture)


def fit_proposal(
    model: JointModel, bin_width: float, draws: JointDraws, rng: Generator
) -> Proposal:
    """Smooth the atoms of ``draws`` over neighboring sites and bins."""
    atoms, sites = model.atoms, model.atoms.sites
    entries = np.argwhere(draws.atom != NO_ATOM)
    index = tuple(rng.permutation(entries)[:MAX_ENTRIES].T)
    atom, std = draws.atom[index][:, None], draws.position_std[index][:, None]
    is_source = atom < len(sites.centers)
    site = np.where(is_source, atom, 0)
    neighbors = sites.neighbors[site[:, 0]]
    offsets = sites.centers[neighbors] - sites.centers[site]
    weights = np.exp(-np.vecdot(offsets, offsets) / (2 * (0.3 + 0.4 * std) ** 2))
    # Weak sources have broad posteriors and come and go, so they need most of the proposals.
    weights *= std / weights.sum(axis=1, keepdims=True)
    log_variances = rng.normal(draws.log_variance[index][:, None], 0.5, weights.shape)
    bins = np.abs(log_variances - atoms.min_log_variance) / bin_width
    cells = np.where(is_source, neighbors, atom) * N_VARIANCE_BINS
    cells += np.minimum(bins.astype(int), N_VARIANCE_BINS - 1)
    histogram = (1 - ADAPTED_FRACTION) * _make_initial_histogram(atoms)
    np.add.at(histogram, cells.ravel(), ADAPTED_FRACTION * weights.ravel() / weights.sum())
    counts = np.count_nonzero(draws.atom != NO_ATOM, axis=1)
    # A number of atoms that has few draws takes its mean from the nearest numbers.
    similarity = 0.03 ** np.abs(np.arange(N_SLOTS)[:, None] - counts)
    means = similarity @ draws.log_scales / similarity.sum(axis=1, keepdims=True)
    scale_std = np.maximum(1.2 * np.std(draws.log_scales - means[counts], axis=0), 0.03)
    cumulative, units = _accumulate_histogram(histogram), _compute_scale_units(model)
    mixture, scales = fit_mixture(atoms, draws), np.ascontiguousarray(draws.log_scales)
    return Proposal(cumulative, bin_width, means, scale_std, units, scales, mixture)


@inlined
def draw_index(size: int, rng: Generator) -> int:
    """Draw uniformly from ``range(size)``."""
    return int(rng.random() * size)


@inlined
def accept_move(log_ratio: float, rng: Generator) -> bool:
    """Return whether a proposal with this log Metropolis-Hastings ratio is accepted."""
    return math.log(1 - rng.random()) < log_ratio


@kernel
def draw_atom(atoms: Atoms, proposal: Proposal, slots: Slots, slot: int, rng: Generator) -> None:
    """Draw the content of a slot. Its extent comes from the prior, which cancels in a ratio."""
    cell = find_quantile(proposal.cumulative, rng)
    atom = slots.atom[slot] = cell // N_VARIANCE_BINS
    excess = (cell % N_VARIANCE_BINS + rng.random()) * proposal.bin_width
    slots.log_variance[slot] = atoms.min_log_variance + excess
    slots.extent_score[slot] = rng.standard_normal()
    if atom < len(atoms.sites.centers):
        for axis in range(3):
            slots.position[slot, axis] = atoms.sites.centers[atom, axis] + rng.random() - 0.5


@inlined
def compute_atom_log_density(atoms: Atoms, proposal: Proposal, slots: Slots, slot: int) -> float:
    """Return the log density with which `draw_atom` gives the content of a slot."""
    index = int((slots.log_variance[slot] - atoms.min_log_variance) / proposal.bin_width)
    if index >= N_VARIANCE_BINS:
        return -np.inf
    cell = slots.atom[slot] * N_VARIANCE_BINS + index
    mass = proposal.cumulative[cell + 1] - proposal.cumulative[cell]
    return math.log(mass / proposal.bin_width)
