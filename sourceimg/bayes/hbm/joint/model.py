"""The joint model. In temporal group ``g``, each column of the data has the covariance

    C_g = Σ_k loadings[g, k] θ_k Q_k + Σ_i λ_g γ_i (B_i B_iᵀ + s_i² E_i E_iᵀ).

``Q_k`` are diagonal variance components and ``λ_g`` is the group's relative signal power. An atom
is a source, with the dipole fields ``B_i`` and the multipole fields ``E_i`` of its extent ``s_i``,
or one channel's unit vector.
"""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ...._utils.jit import inlined
from ...._utils.simd import DOUBLE_LANES, allocate_aligned

OUTSIDE = -1
# An atom has this many columns: its dipole fields, then its multipole fields, then zeros.
WIDTH = DOUBLE_LANES
# They are combined from this many fields. On a lattice, those are the three dipole fields at a
# voxel's center, then their derivatives along x, y and z.
N_FIELDS = 12
# A group's covariance counts as that of at most this many columns. More would resolve the error of
# the noise's estimated covariance, and fit it with sources.
MAX_COLUMNS = 24


class Sites(NamedTuple):
    """Where sources can be. The unit of length is a voxel's edge.

    Attributes
    ----------
    centers : array, shape (n_sites, 3)
    neighbors : array of int32, shape (n_sites, n_neighbors)
        Nearest first, beginning with the site itself.
    lookup : array of int32, shape (n_x, n_y, n_z)
        The site of each voxel, or `OUTSIDE`. If it is empty, sources lie at the centers. Otherwise
        they lie anywhere in their voxel, and the gain is linear within it.
    midline, volume : float
        The x coordinate of the plane between the hemispheres, and the prior's volume in voxels.
    separation : float
        The prior discourages sources that are closer than this.
    """

    centers: np.ndarray
    neighbors: np.ndarray
    lookup: np.ndarray
    midline: float
    volume: float
    separation: float


class Atoms(NamedTuple):
    """The dictionary: a source at each site, then each channel as a wrong signal, then as noisy.

    Attributes
    ----------
    fields : array of float32, shape (n_fields, n_rows)
    field_indices : array of int32, shape (n_atoms, N_FIELDS)
    combinations : array of float32, shape (n_atoms, N_FIELDS, WIDTH)
        From an atom's fields to its columns at the median extent. The dipole fields have unit mean
        square norm under the nominal noise.
    n_orientations : int
    log_intensity : array, shape (n_atoms,)
        The log prior odds of each atom.
    proposal_weights : array, shape (n_atoms,)
        The probabilities with which atoms are proposed before any draws are known.
    min_log_variance : float
        The lower bound of the Pareto prior.
    extent_log_std : float
        Of the log-normal prior of an extent.
    extent, field_scale : float
        The median extent, and the distance over which a field changes. They only scale proposals.
    sites : Sites
    """

    fields: np.ndarray
    field_indices: np.ndarray
    combinations: np.ndarray
    n_orientations: int
    log_intensity: np.ndarray
    proposal_weights: np.ndarray
    min_log_variance: float
    extent_log_std: float
    extent: float
    field_scale: float
    sites: Sites


class VarianceComponents(NamedTuple):
    """The ``Q_k``, and the priors of ``log θ_k``, which are centered on 0 and truncated.

    Attributes
    ----------
    spectra : array, shape (n_components, n_rows)
        The diagonals.
    loadings : array, shape (n_groups, n_components)
    prior_scale, lower, upper : array, shape (n_components,)
    """

    spectra: np.ndarray
    loadings: np.ndarray
    prior_scale: np.ndarray
    lower: np.ndarray
    upper: np.ndarray


class GroupedData(NamedTuple):
    """The data of each temporal group.

    Attributes
    ----------
    blocks : array, shape (n_groups, n_blocks, n_rows, WIDTH)
        A factor of ``F Fᵀ``, in blocks of columns, padded with zeros.
    row_energy : array, shape (n_groups, n_rows)
    n_blocks, n_columns : array of int, shape (n_groups,)
    signal_power : array, shape (n_groups,)
    """

    blocks: np.ndarray
    row_energy: np.ndarray
    n_blocks: np.ndarray
    n_columns: np.ndarray
    signal_power: np.ndarray


class JointModel(NamedTuple):
    """Data and priors."""

    data: GroupedData
    atoms: Atoms
    components: VarianceComponents


def group_data(data: np.ndarray, starts: np.ndarray, signal_power: np.ndarray) -> GroupedData:
    """Arrange ``data`` (n_columns, n_rows); group ``g`` is ``data[starts[g] : starts[g + 1]]``."""
    counts = np.minimum(np.diff(starts), MAX_COLUMNS)
    factors = [
        np.linalg.qr(data[start:end], mode="r") * math.sqrt(count / (end - start))
        for count, (start, end) in zip(counts, pairwise(starts), strict=True)
    ]
    n_blocks = np.array([math.ceil(len(factor) / WIDTH) for factor in factors])
    padded = np.zeros((len(factors), n_blocks.max() * WIDTH, data.shape[1]))
    for target, factor in zip(padded, factors, strict=True):
        target[: len(factor)] = factor
    blocks = allocate_aligned(len(factors), n_blocks.max(), data.shape[1], WIDTH)
    blocks[...] = padded.reshape(len(factors), -1, WIDTH, data.shape[1]).mT
    return GroupedData(blocks, np.sum(padded**2, axis=1), n_blocks, counts, signal_power)


@inlined
def find_site(sites: Sites, position: np.ndarray) -> int:
    """Return the site whose voxel contains ``position``, or `OUTSIDE`."""
    for axis in range(3):
        if not 0 <= position[axis] < sites.lookup.shape[axis]:
            return OUTSIDE
    return sites.lookup[int(position[0]), int(position[1]), int(position[2])]
