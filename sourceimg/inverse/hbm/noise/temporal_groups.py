"""Temporal components of a window, in groups of similar signal power.

Sources, head-model error and distributed activity all scale with the signal, which is often
concentrated in a few time courses. A singular vector that barely exceeds the noise was selected
by that noise and would create a false source, so only distinct ones are separated.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import chdtri

# Energies relative to the largest that noise alone gives (the Marchenko-Pastur edge). Components
# above the second are separated. The rest is pooled. It is dropped if all of it is below the first
# and the strongest component is above the third, so that it holds little of the signal.
NOISE_THRESHOLD, SIGNAL_THRESHOLD, WEAK_RATIO = 1.1, 1.8, 10.0
# Separated components within this factor of energy share a group. Each group costs a factorization.
GROUP_RATIO, MAX_GROUPS = 6.0, 3
# A run of this many modes, or a power of it, is active if its energy is significant at this level,
# corrected for the number of modes.
RUN_LENGTH, ACTIVITY_LEVEL = 4, 0.02


@dataclass(frozen=True, eq=False)
class TemporalGroups:
    """Orthonormal combinations of the temporal modes, strongest first.

    Attributes
    ----------
    combinations : array, shape (n_modes, n_columns)
    starts : array of int, shape (n_groups + 1,)
    signal_power : array, shape (n_groups,)
        The signal energy per column, relative to the first group's.
    """

    combinations: np.ndarray
    starts: np.ndarray
    signal_power: np.ndarray

    @property
    def energy_fractions(self) -> np.ndarray:
        """Each group's fraction of the signal's energy."""
        energies = np.diff(self.starts) * self.signal_power
        return energies / energies.sum()

    @property
    def mean_power(self) -> float:
        """The mean of ``signal_power``, weighted by energy."""
        return float(self.energy_fractions @ self.signal_power)

    def average_columns(self, values: np.ndarray) -> np.ndarray:
        """Return each group's mean along the last axis of ``values``."""
        return np.add.reduceat(values, self.starts[:-1], axis=-1) / np.diff(self.starts)


def select_active_modes(
    values: np.ndarray, sensitivity: np.ndarray, basis: np.ndarray
) -> np.ndarray:
    """Return orthonormal combinations of the modes that span the times with a signal, or all.

    The other times would dilute a brief source. ``values`` (n_rows, n_modes) are whitened, with the
    time courses ``basis`` (n_times, n_modes), and ``sensitivity`` weights each row.
    """
    # The eigenvectors of the time operator are localized, and in temporal order.
    localized = np.linalg.eigh(basis.T * np.arange(len(basis)) @ basis)[1]
    # Under noise, these have about a chi-squared distribution (Satterthwaite).
    dof = sensitivity.sum() ** 2 / (sensitivity @ sensitivity)
    energies = dof * np.average((values @ localized) ** 2, axis=0, weights=sensitivity)
    is_active, length = np.zeros(len(energies), bool), RUN_LENGTH
    while length < len(energies):
        ones, threshold = np.ones(length), chdtri(length * dof, ACTIVITY_LEVEL / len(energies))
        sums = np.convolve(np.where(is_active, dof, energies), ones, "valid")
        is_active |= np.convolve(sums > threshold, ones) > 0
        length *= RUN_LENGTH
    return localized[:, is_active] if is_active.any() else np.eye(len(energies))


def find_temporal_groups(values: np.ndarray, sensitivity: np.ndarray) -> TemporalGroups:
    """Group the singular vectors of whitened ``values``, shape (n_rows, n_modes).

    ``sensitivity``, from 0 to 1, weights each row.
    """
    n_modes, noise_energy = values.shape[1], sensitivity.sum()
    energies, combinations = np.linalg.eigh(values.T @ (sensitivity[:, None] * values))
    energies, combinations = energies[::-1], combinations[:, ::-1]
    edge = (
        np.sqrt(noise_energy) + np.sqrt(n_modes * sensitivity @ sensitivity / noise_energy)
    ) ** 2
    n_separated = int(np.count_nonzero(energies > SIGNAL_THRESHOLD * edge))
    if n_separated == 0:
        return TemporalGroups(np.eye(n_modes), np.array([0, n_modes]), np.ones(1))
    starts = [0]
    for column in range(1, n_separated):
        if len(starts) < MAX_GROUPS and GROUP_RATIO * energies[column] < energies[starts[-1]]:
            starts.append(column)
    starts.append(n_separated)
    excess = np.where(energies > NOISE_THRESHOLD * edge, energies - noise_energy, 0)
    if n_separated < n_modes and (excess[n_separated:].any() or energies[0] < WEAK_RATIO * edge):
        starts.append(n_modes)
        # A signal within the noise's standard deviation cannot be excluded.
        excess = np.maximum(excess, np.sqrt(2 * sensitivity @ sensitivity))
    power = np.add.reduceat(excess, starts[:-1]) / np.diff(starts)
    return TemporalGroups(combinations[:, : starts[-1]], np.array(starts), power / power[0])
