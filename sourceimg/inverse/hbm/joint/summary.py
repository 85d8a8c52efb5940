"""Convert draws of the joint model to draws on the locations, and to one noise model."""

import numpy as np

from ....bayes.hbm.draws import Draws
from ....bayes.hbm.joint.draws import JointDraws
from ..noise.components import ERROR_ROLES, NOISE_ROLES, Role, invert_cholesky
from ..noise.head_error import MEDIAN_EXTENT
from ..noise.window_noise import WindowNoise
from .model import WindowModel

# A channel is reported as discounted if outlier terms lower its precision by more than this factor.
DISCOUNT_FACTOR = 5.0
N_MULTIPOLE_SITES = 200


def extract_sources(joint: WindowModel, draws: JointDraws) -> tuple[Draws, np.ndarray]:
    """Return the sources' variances, in (A·m)² at their nearest locations, and their positions."""
    mask, window = joint.get_source_mask(draws), joint.window
    sites, power = draws.atom[mask], window.groups.mean_power * window.sample_variances.mean()
    variances = power * np.exp(draws.log_variance[mask]) / joint.gain_norms[sites] ** 2
    nearest, positions = joint.dictionary.locate_sources(joint.problem, sites, draws.position[mask])
    return Draws(mask.sum(axis=1), nearest, variances), positions


def _compute_multipole_covariance(
    joint: WindowModel, draws: JointDraws, squared_extents: np.ndarray | float
) -> np.ndarray:
    """Return the mean covariance of the sources' multipole fields, at these relative extents."""
    atoms, mask = joint.model.atoms, joint.get_source_mask(draws)
    variances = (np.exp(draws.log_variance) * squared_extents)[mask]
    totals = np.bincount(draws.atom[mask], variances, len(joint.gain_norms))
    sites = np.argsort(-totals)[:N_MULTIPOLE_SITES]
    stds = np.sqrt(joint.window.groups.mean_power * totals[sites] / len(draws))
    rows = stds[:, None, None] * joint.get_columns(sites)[:, atoms.n_orientations :]
    return np.tensordot(rows, rows, ((0, 1), (0, 1)))


def _compute_channel_covariance(joint: WindowModel, draws: JointDraws) -> np.ndarray:
    """Return the covariance of the outlier channels, at their posterior median variance."""
    channels, mask = joint.channels, draws.atom >= len(joint.gain_norms)
    is_noisy, indices = np.divmod(draws.atom[mask] - len(joint.gain_norms), len(channels))
    values = np.where(is_noisy, 1, joint.window.groups.mean_power) * np.exp(
        draws.log_variance[mask]
    )
    variances = np.zeros((len(draws), len(channels)))
    np.add.at(variances, (np.nonzero(mask)[0], indices), values)
    return channels.T * np.median(variances, axis=0) @ channels


def summarize_noise(joint: WindowModel, draws: JointDraws) -> WindowNoise:
    """Return the noise at the posterior median of ``θ``, averaged over the temporal groups."""
    window, channels = joint.window, joint.channels
    scales = np.exp(np.median(draws.log_scales, axis=0))

    multipoles = _compute_multipole_covariance(joint, draws, draws.extent**2)
    regular = window.sum_components(scales, Role.NOISE, Role.DISTRIBUTED, *ERROR_ROLES) + multipoles
    if joint.dictionary.lattice:  # the maps move each source to its nearest location
        offset = joint.problem.space.spacing / np.sqrt(12) / MEDIAN_EXTENT
        regular += _compute_multipole_covariance(joint, draws, offset**2)
    outliers = window.sum_components(scales, Role.ARTIFACT) + _compute_channel_covariance(
        joint, draws
    )
    whitener = invert_cholesky(regular + outliers)
    # A patch explains its own multipoles, so theirs are at the prior median: the conductor's error.
    patch_whitener = invert_cholesky(
        window.sum_components(scales, Role.NOISE, Role.DISTRIBUTED, Role.HEAD_ERROR, Role.EEG_ERROR)
        + window.sum_components(1.0, Role.LOCAL_ERROR)
        + _compute_multipole_covariance(joint, draws, 1.0)
        + outliers
    )
    precision, regular_precision = (
        np.sum((matrix @ channels.T) ** 2, axis=0)
        for matrix in (whitener, invert_cholesky(regular))
    )
    discounted = np.array(joint.problem.evoked.ch_names)[
        DISCOUNT_FACTOR * precision < regular_precision
    ]

    noise, error = (
        np.sum(window.metric * window.sum_components(scales, *roles))
        for roles in (NOISE_ROLES, ERROR_ROLES)
    )
    error += np.sum(window.metric * multipoles)
    signal = window.compute_signal_energy(window.metric, scales)
    # Distributed activity is measured against the noise, so that it is not masked by background.
    metric = np.linalg.inv(window.sum_components(scales, *NOISE_ROLES) + outliers)
    distributed = np.sum(metric * window.sum_components(scales, Role.DISTRIBUTED))
    distributed /= window.compute_signal_energy(metric, scales)
    # The level goes to the spatial part, so that a prior variance keeps its unit.
    level = window.sample_variances.mean()
    return WindowNoise(
        whitener @ window.transform / np.sqrt(level),
        window.temporal * np.sqrt(level),
        window.sample_variances / level,
        float(level * noise),
        float(np.sqrt(error / signal)),
        float(level * window.compute_weights(scales, Role.DISTRIBUTED).sum()),
        float(min(distributed, 1.0)),
        tuple(discounted.tolist()),
        patch_whitener @ window.transform / np.sqrt(level),
    )
