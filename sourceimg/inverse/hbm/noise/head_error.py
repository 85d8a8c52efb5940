"""The approximation error of the head model, as covariances between sensors (thesis 3.6.2).

Each term's amplitude is inferred. The constants are the parameters of its prior: medians of the
error's RMS relative to the signal's, and correlation lengths in metres. Those for a subject's head
follow an ensemble of finite-element heads, and the template's were set on another subject's
anatomy. See docs/validation.md.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import mne
import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import expit

from ...orientation import TEMPLATE_SUBJECTS
from ...solution_space import SolutionSpace

# No sensor is calibrated, and no gain interpolated, to better than the lower bound.
MIN_RELATIVE_STD, MAX_RELATIVE_STD = 0.01, 0.5
# Gain and position errors of single sensors. One fraction of their variance is the same everywhere;
# the rest follows the signal. An electrode's position error is its gain error times the length.
SENSOR_STD, UNIFORM_FRACTION, POSITION_ERROR_LENGTH = 0.03, 0.25, 0.1
SCALP_CORRELATION_LENGTH = 0.05
# The skull base and the neck affect the electrodes below this height above the lowest sources.
INFERIOR_HEIGHT, INFERIOR_TRANSITION = 0.02, 0.015
# A source's extent is its quadrupole moment over its dipole moment. It stands for its size,
# and for the error of the conductor near it. The median, and the standard deviation of its log.
MEDIAN_EXTENT, EXTENT_LOG_STD = 0.003, 0.7
# With MEG, the skull makes a source's EEG differ from what its MEG implies, by this fraction.
EEG_MISMATCH_STD = 0.25
# Without MEG, the skull's conductivity scales a source's distance from the center of the head.
# The data cannot identify that factor either. Its standard deviation, and MNE's default center.
EEG_RADIAL_STD, HEAD_CENTER = 0.07, (0.0, 0.0, 0.04)
# The displacement with MEG, which the skull does not affect, relative to that of EEG alone.
MEG_DISPLACEMENT_RATIO = 0.6
# A source's higher multipoles are the fields of dipoles this far from it, along each axis.
NEIGHBORHOOD_STD = 0.015
# The logarithm of a lead field's norm changes by one over this displacement.
GAIN_LENGTH = 0.035


@dataclass(frozen=True)
class HeadErrorPrior:
    """The parameters that depend on the anatomy.

    Attributes
    ----------
    scalp_std : float
        Of the smooth error of EEG: the skull's conductivity and thickness, and the CSF.
    inferior_std : float
        Of the error on the face and the neck.
    local_std : float
        Of the higher multipoles, which stand for the error of the conductor near a source.
    displacement_std : float
        Per axis, in metres, of the part of the error that equals a shift of the source. The data
        cannot identify that shift, so its posterior is this prior.
    skull_gain_std : float
        Of the logarithm of the factor by which the skull scales the EEG. The data cannot identify
        that either.
    """

    scalp_std: float
    inferior_std: float
    local_std: float
    displacement_std: float
    skull_gain_std: float


SUBJECT_PRIOR = HeadErrorPrior(0.02, 0.05, 0.06, 0.003, 0.23)
TEMPLATE_PRIOR = HeadErrorPrior(0.07, 0.14, 0.08, 0.005, 0.45)


def get_head_error_prior(space: SolutionSpace) -> HeadErrorPrior:
    """Return the prior for the anatomy of ``space``."""
    return TEMPLATE_PRIOR if space.subject in TEMPLATE_SUBJECTS else SUBJECT_PRIOR


def has_meg(info: mne.Info) -> bool:
    """Return whether any channel is not EEG."""
    return set(info.get_channel_types()) != {"eeg"}


def get_displacement_std(info: mne.Info, space: SolutionSpace) -> float:
    """Return `HeadErrorPrior.displacement_std` for these sensors."""
    std = get_head_error_prior(space).displacement_std
    return MEG_DISPLACEMENT_RATIO * std if has_meg(info) else std


def compute_log_gain_std(space: SolutionSpace, eeg_fraction: float, limit: float = np.inf) -> float:
    """Return the standard deviation of a moment's logarithm that the lead fields' scale causes.

    EEG contributes ``eeg_fraction`` of the moment, and the skull's part is at most ``limit``.
    """
    prior = get_head_error_prior(space)
    skull_std = min(prior.skull_gain_std * np.sqrt(eeg_fraction), limit)
    return float(np.hypot(prior.displacement_std / GAIN_LENGTH, skull_std))


def displace_radially(
    points: np.ndarray, weights: np.ndarray, info: mne.Info, space: SolutionSpace
) -> tuple[np.ndarray, np.ndarray]:
    """Spread weighted positions over `EEG_RADIAL_STD`, by Gauss-Hermite quadrature."""
    if has_meg(info) or not space.resolution:
        return points, weights
    scores, fractions = np.polynomial.hermite_e.hermegauss(3)
    shifts = EEG_RADIAL_STD * scores[:, None, None] * (points - HEAD_CENTER)
    return np.vstack(points + shifts), np.outer(fractions / fractions.sum(), weights).ravel()


@dataclass(frozen=True, eq=False)
class ErrorTerm:
    """An error of the channels ``picks``, of covariance ``matrix * (relative_std * RMS)²``."""

    picks: np.ndarray
    matrix: np.ndarray
    relative_std: float


def _make_sensor_term(picks: np.ndarray, power: np.ndarray) -> ErrorTerm:
    variances = UNIFORM_FRACTION + (1 - UNIFORM_FRACTION) * power / max(power.mean(), 1e-300)
    return ErrorTerm(picks, np.diag(variances), SENSOR_STD)


def _compute_squared_slopes(distances: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return the mean squared difference quotient between each electrode and those near it."""
    distances = np.maximum(distances, 1e-3)
    weights = np.exp(-0.5 * (distances / np.median(np.sort(distances)[:, :3].max(axis=1))) ** 2)
    return np.average(cdist(values, values, "sqeuclidean") / distances**2, axis=1, weights=weights)


def iter_error_terms(
    info: mne.Info, signal: np.ndarray, space: SolutionSpace
) -> Iterator[ErrorTerm]:
    """Yield the terms for sensor data ``signal``, shape (n_channels, n_columns)."""
    types, prior = np.array(info.get_channel_types()), get_head_error_prior(space)
    for channel_type in np.unique(types):
        picks = np.flatnonzero(types == channel_type)
        positions = np.array([info["chs"][pick]["loc"][:3] for pick in picks])
        power = np.sum(signal[picks] ** 2, axis=1)
        if channel_type != "eeg" or not (np.isfinite(positions).all() and positions.any()):
            yield _make_sensor_term(picks, power)
            continue
        distances = cdist(positions, positions)
        slopes = _compute_squared_slopes(distances, signal[picks])
        yield _make_sensor_term(picks, power + POSITION_ERROR_LENGTH**2 * slopes)
        scaled = np.sqrt(3) * distances / SCALP_CORRELATION_LENGTH
        matern = (1 + scaled) * np.exp(-scaled)
        yield ErrorTerm(picks, matern, prior.scalp_std)
        boundary = np.quantile(space.positions[:, 2], 0.02) + INFERIOR_HEIGHT
        weights = expit((boundary - positions[:, 2]) / INFERIOR_TRANSITION)
        yield ErrorTerm(picks, np.outer(weights, weights) * matern, prior.inferior_std)
