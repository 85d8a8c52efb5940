"""Localization error metrics (thesis A.7 and 5.4.4). Distances are in metres."""

from dataclasses import dataclass
from typing import Any

import mne
import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from .._utils.docs import fill_doc
from ..bayes.checks import to_real_array
from ..head.channels import get_channel_positions
from ..inverse.source import Source
from .optimal_transport import compute_transport_cost
from .simulation.sources import TrueSource


def _compute_rms(values: np.ndarray) -> np.ndarray:
    """Return the root mean square over time (the last axis) of each row's norm."""
    return np.sqrt(np.sum(values**2, axis=tuple(range(1, values.ndim))) / values.shape[-1])


@dataclass(frozen=True, eq=False)
class Amplitudes:
    """Source positions and amplitudes: the common input format of the error metrics.

    Attributes
    ----------
    positions : array, shape (n, 3)
        In the head frame, in metres.
    values : array, shape (n,)
        Non-negative, in any unit.
    """

    positions: np.ndarray
    values: np.ndarray

    def __post_init__(self) -> None:
        positions, values = to_real_array("positions", self.positions), self.values
        if positions.shape != (len(values), 3) or np.any(to_real_array("amplitudes", values) < 0):
            raise ValueError(
                f"positions must have shape ({len(values)}, 3), got {positions.shape}, and "
                "values must be non-negative."
            )
        if np.any(np.abs(positions) > 1):
            raise ValueError("positions must be in metres, but a coordinate exceeds 1.")

    @classmethod
    def of(cls, given: Any, forward: mne.Forward | None = None) -> Amplitudes:
        """Reduce an estimate or a truth to amplitudes, by the root mean square over time.

        Parameters
        ----------
        given : source estimate | Source | TrueSource | mne.Dipole | array | sequence of them
            A `Source` is weighted by its probability. An array contains the positions of dipoles
            of equal amplitude.
        forward : mne.Forward | None
            Required for a source estimate, to look up the positions of its vertices.

        Returns
        -------
        amplitudes : Amplitudes
            The positions, and the amplitude at each.
        """
        if isinstance(given, Amplitudes):
            return given
        if isinstance(given, TrueSource):
            return cls(given.positions, given.amplitudes)
        if isinstance(given, Source):
            return cls(given.pos[None], given.probability * _compute_rms(given.moment[None]))
        if isinstance(given, mne.Dipole):
            positions, indices = np.unique(given.pos, axis=0, return_inverse=True)
            energy = np.bincount(indices, given.amplitude**2)
            return cls(positions, np.sqrt(energy / len(given.times)))
        if hasattr(given, "vertices"):
            return cls(_get_vertex_positions(given, forward), _compute_rms(given.data))
        if isinstance(given, list | tuple) and not any(map(np.isscalar, given)):
            parts = [cls(np.empty((0, 3)), np.empty(0)), *(cls.of(item, forward) for item in given)]
            values = np.concatenate([part.values for part in parts])
            return cls(np.vstack([part.positions for part in parts]), values)
        if not isinstance(given, list | tuple | np.ndarray):
            raise TypeError(
                "Expected a source estimate, posterior.sources, dipoles, true sources or "
                f"positions, got {type(given).__name__}."
            )
        positions = np.atleast_2d(np.asarray(given, float))
        return cls(positions, np.ones(len(positions)))

    @property
    def peak(self) -> np.ndarray:
        """The position of the largest amplitude; NaN if there is no current."""
        return self.positions[self.values.argmax()] if self.values.any() else np.full(3, np.nan)


def _get_vertex_positions(estimate: Any, forward: mne.Forward | None) -> np.ndarray:
    if forward is None:
        raise ValueError("A source estimate has no positions; pass forward too.")
    pairs = list(zip(forward["src"], estimate.vertices, strict=False))
    if len(forward["src"]) != len(estimate.vertices) or not all(
        np.isin(vertices, part["vertno"]).all() for part, vertices in pairs
    ):
        raise ValueError("The estimate has vertices that are not in the source space of forward.")
    return np.vstack([part["rr"][vertices] for part, vertices in pairs])


def _get_true_amplitudes(truth: Any, forward: mne.Forward | None) -> Amplitudes:
    if not (amplitudes := Amplitudes.of(truth, forward)).values.any():
        raise ValueError("truth must have at least one non-zero amplitude.")
    return amplitudes


@fill_doc
def dipole_localization_error(
    estimate: Any, truth: Any, forward: mne.Forward | None = None
) -> float:
    """Return the distance from the estimate's peak to the nearest true dipole.

    Parameters
    ----------
    %(estimate_truth)s

    Returns
    -------
    distance : float
        In metres; NaN for an estimate with no current.
    """
    true = _get_true_amplitudes(truth, forward)
    offsets = true.positions[true.values > 0] - Amplitudes.of(estimate, forward).peak
    return float(np.linalg.norm(offsets, axis=1).min())


@fill_doc
def earth_movers_distance(estimate: Any, truth: Any, forward: mne.Forward | None = None) -> float:
    """Return the earth mover's distance (Wasserstein-1) between ``estimate`` and ``truth``.

    Both are normalized to sum to one, so blur, false positives and misses all count (A.69).
    The arguments are as in `Amplitudes.of`. An estimate with no current gives NaN.

    Parameters
    ----------
    %(estimate_truth)s

    Returns
    -------
    distance : float
        In metres; NaN for an estimate with no current.
    """
    pair = Amplitudes.of(estimate, forward), _get_true_amplitudes(truth, forward)
    if not pair[0].values.any():
        return np.nan
    estimated, true = (part.values[part.values > 0] / part.values.sum(dtype=float) for part in pair)
    distances = cdist(*(amplitudes.positions[amplitudes.values > 0] for amplitudes in pair))
    return compute_transport_cost(estimated, true, distances)


def get_sensor_positions(info: mne.Info) -> np.ndarray:
    """Return the head-frame positions of the good MEG and EEG sensors."""
    meg, eeg = mne.pick_types(info, meg=True, ref_meg=False), mne.pick_types(info, eeg=True)
    coils = get_channel_positions(info, meg)
    if len(meg):
        coils = mne.transforms.apply_trans(info["dev_head_t"], coils)
    return np.vstack([coils, get_channel_positions(info, eeg)])


def source_depth(positions: np.ndarray, outside: np.ndarray | mne.Info) -> np.ndarray:
    """Return each position's distance to the nearest point of the upper scalp, or sensor.

    Parameters
    ----------
    positions : array, shape (n_positions, 3)
        In the head frame, in metres.
    outside : array, shape (n, 3) | mne.Info
        The points of the upper scalp, or the measurement info with the sensors.

    Returns
    -------
    depths : array, shape (n_positions,)
        In metres.
    """
    points = get_sensor_positions(outside) if isinstance(outside, mne.Info) else outside
    return KDTree(points).query(to_real_array("positions", positions))[0]


def depth_bias(found: np.ndarray, true: np.ndarray, outside: np.ndarray | mne.Info) -> float:
    """Return the fraction of sources localized too deep, which is 0.5 for an unbiased method.

    Parameters
    ----------
    found, true : array, shape (n_cases, 3)
        The peak of each estimate, and its true source.
    outside : array, shape (n, 3) | mne.Info
        As in `source_depth`.

    Returns
    -------
    fraction : float
        Equal depths count as one half.
    """
    if np.shape(found) != np.shape(true):
        raise ValueError(f"found has shape {np.shape(found)}, but true has {np.shape(true)}.")
    excess = source_depth(found, outside) - source_depth(true, outside)
    return float(np.mean((1 + np.sign(excess)) / 2))
