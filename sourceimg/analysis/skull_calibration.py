"""Calibrate the skull conductivity from a focal response in EEG and MEG (thesis 5.4.5).

MEG is nearly independent of the skull, and determines a dipole's position and tangential moment.
The amplitude and topography of its EEG then determine the conductivity (Aydin et al. 2014). Here
the dipole and the conductivity are fitted jointly to both.
"""

import warnings
from dataclasses import dataclass
from pathlib import Path

import mne
import numpy as np
from mne.transforms import Transform
from numpy.lib.stride_tricks import sliding_window_view
from scipy.optimize import least_squares

from .._utils.docs import fill_doc
from .._utils.warnings import HeadModelWarning
from ..head.anatomy.coregistration import Trans, coregister
from ..head.anatomy.fsaverage import TEMPLATE_SUBJECT
from ..head.anatomy.source_space import (
    SourceBounds,
    SourceSpaceOptions,
    get_source_positions,
    make_source_space,
)
from ..head.anatomy.subject import Anatomy
from ..head.bem.model import BEM_CONDUCTIVITY, Conductivity, check_conductivity
from ..head.bem.skull_interpolation import SkullInterpolatedBem
from ..head.forward import assemble_forward, pick_positioned_channels, transform_to_head
from ..head.sphere import sphere_forward
from ..inverse.methods.dipole_scan import compute_inverse_sqrt
from ..inverse.problem import EvokedOrEpochs, WhitenedProblem, make_problem
from ..sensors.noise.samples import get_baseline_indices, get_trial_data
from ..sensors.noise.whitening import Rank
from .head_comparison import compute_temporal_whitener

_SEARCH_STEP, _MAX_SHIFT = 0.012, 0.02
# The fraction of the signal energy that one dipole may leave unexplained in MEG or in EEG.
_MAX_UNEXPLAINED = 0.2
# An interval that spans more than this factor does not improve on the literature's values.
_MAX_INTERVAL_RATIO = 2.0
_Z_90 = 1.645


@dataclass(frozen=True, eq=False, repr=False)
class SkullCalibration:
    """The skull conductivity with which one dipole best explains both EEG and MEG.

    Attributes
    ----------
    conductivity : tuple of float
        Of brain, skull and scalp, in S/m, to pass to `sourceimg.bem_forward`.
    interval : tuple of float
        The skull's 90% interval from the noise alone. It excludes errors in the head geometry.
    position : array, shape (3,)
        The dipole's, in the head frame, in metres.
    goodness : dict
        For ``"meg"`` and ``"eeg"``, the percentage of the whitened data's energy explained.
    """

    conductivity: tuple[float, float, float]
    interval: tuple[float, float]
    position: np.ndarray
    goodness: dict[str, float]

    @property
    def skull(self) -> float:
        """The skull's conductivity in S/m."""
        return self.conductivity[1]

    def __repr__(self) -> str:
        return (
            f"<SkullCalibration | {self.skull:.3g} S/m (90%: {self.interval[0]:.3g} to "
            f"{self.interval[1]:.3g}) | fit: MEG {self.goodness['meg']:.0f}%, EEG "
            f"{self.goodness['eeg']:.0f}%>"
        )


@fill_doc
def calibrate_skull(
    evoked: EvokedOrEpochs,
    noise_cov: mne.Covariance | None = None,
    *,
    tmin: float | None,
    tmax: float | None,
    subject: str = TEMPLATE_SUBJECT,
    subjects_dir: str | Path | None = None,
    trans: Trans = None,
    conductivity: Conductivity = BEM_CONDUCTIVITY,
    ico: int | None = None,
    max_distance: float | None = None,
    rank: Rank = None,
) -> SkullCalibration:
    """Find the skull's conductivity from a response with one source, such as the N20.

    Parameters
    ----------
    evoked : mne.Evoked | mne.Epochs
        The response in MEG and EEG, with the source's peak between ``tmin`` and ``tmax``.
    %(noise_cov)s
    %(tmin_tmax)s
    subject, subjects_dir, trans
        As in `sourceimg.bem_forward`; the template by default. The result also compensates for the
        mesh and for a wrong thickness of the skull, so use it with the same ones.
    conductivity : sequence of float
        Of brain, skull and scalp. The skull's is the initial value; the others are fixed.
    ico, max_distance
        As in `sourceimg.bem_forward`; the template by default. The result also compensates for the
        mesh and for a wrong thickness of the skull, so use it with the same ones.
    %(rank)s

    Returns
    -------
    calibration : SkullCalibration
        A response that is not focal, or is insensitive to the skull, gives a warning.

    Examples
    --------
    >>> calibration = sourceimg.calibrate_skull(epochs, tmin=0.018, tmax=0.022)
    """
    info, sigmas = pick_positioned_channels(evoked.info), check_conductivity(conductivity)
    kinds = ({"meg": True, "ref_meg": False}, {"eeg": True})
    if len(sigmas) == 1 or not all(len(mne.pick_types(info, **kind)) for kind in kinds):
        raise ValueError(
            "Calibration needs MEG and EEG of the same response, and three conductivity values "
            "(brain, skull, scalp); in one modality, source amplitude and skull conductivity are "
            "confounded."
        )
    anatomy = coregister(info, subject, subjects_dir, trans=trans, max_distance=max_distance)
    # Validate the window and covariance before the expensive BEM solutions.
    probe = sphere_forward(info, spacing=0.03)
    make_problem(
        evoked, probe, noise_cov, tmin=tmin, tmax=tmax, loose=1, rank=rank, joint_noise=True
    )
    heads = SkullInterpolatedBem(info, anatomy, sigmas, ico or anatomy.default_ico)
    return fit_skull(evoked, noise_cov, heads, tmin=tmin, tmax=tmax, rank=rank)


def fit_skull(
    evoked: EvokedOrEpochs,
    noise_cov: mne.Covariance | None,
    heads: SkullInterpolatedBem,
    *,
    tmin: float | None,
    tmax: float | None,
    rank: Rank = None,
) -> SkullCalibration:
    """Calibrate with precomputed BEM solutions, which several responses can share."""
    brain, start, scalp = heads.conductivity
    start = float(np.clip(start, 1.01 * heads.limits[0], 0.99 * heads.limits[1]))
    forward = _make_coarse_forward(evoked.info, heads, start)
    problem = make_problem(evoked, forward, noise_cov, tmin=tmin, tmax=tmax, loose=1, rank=rank)
    modes = compute_temporal_whitener(problem)
    data = problem.data @ modes
    position, skull, weights, residual = _fit_dipole_and_conductivity(problem, data, heads, start)
    nominal_variance = max(np.mean(residual**2), 1.0) * np.sum(weights**2)
    sensor_weights = problem.whitener.matrix.T @ weights @ modes.T
    measured_variance = _measure_variance(sensor_weights, problem, evoked)
    std = min(np.sqrt(max(nominal_variance, measured_variance)), 10.0)

    n_meg = problem.whitener.ranks["meg"]
    parts = {"meg": (data[:n_meg], residual[:n_meg]), "eeg": (data[n_meg:], residual[n_meg:])}
    goodness = {
        kind: float(100 * (1 - np.sum(misfit**2) / np.sum(values**2)))
        for kind, (values, misfit) in parts.items()
    }
    interval = skull * float(np.exp(-_Z_90 * std)), skull * float(np.exp(_Z_90 * std))
    result = SkullCalibration((brain, skull, scalp), interval, position, goodness)
    if reason := _diagnose_fit(result, heads, list(parts.values())):
        warnings.warn(f"{reason}, so {result} is unreliable.", HeadModelWarning, stacklevel=3)
    return result


def _make_coarse_forward(info: mne.Info, heads: SkullInterpolatedBem, skull: float) -> mne.Forward:
    identity = Transform("mri", "head")
    bounds = SourceBounds.from_inner_skull(heads.inner_skull)
    options = SourceSpaceOptions(spacing=_SEARCH_STEP)
    src = make_source_space(Anatomy(None, None, identity), bounds, options)
    src = transform_to_head(src, identity)
    gain = heads.compute_gain(get_source_positions(src), skull)
    return assemble_forward(gain.reshape(len(gain), -1), heads.names, src, info, identity)


def _fit_dipole_and_conductivity(
    problem: WhitenedProblem, data: np.ndarray, heads: SkullInterpolatedBem, start: float
) -> tuple[np.ndarray, float, np.ndarray, np.ndarray]:
    """Return position, conductivity, the gradient of its logarithm in the data, and residual."""
    rows = [heads.names.index(name) for name in problem.evoked.ch_names]

    def compute_residual(unknowns: np.ndarray) -> np.ndarray:
        gain = heads.compute_gain(unknowns[None, :3], np.exp(unknowns[3]))[rows, 0]
        basis = np.linalg.qr(problem.whitener.matrix @ gain)[0]
        return (data - basis @ (basis.T @ data)).ravel()

    explained = compute_inverse_sqrt(problem.gain @ problem.gain.mT) @ (problem.gain @ data)
    scan_peak = problem.space.positions[np.sum(explained**2, axis=(1, 2)).argmax()]
    limits = np.column_stack([scan_peak + [[-_MAX_SHIFT], [_MAX_SHIFT]], np.log(heads.limits)])
    initial = np.r_[scan_peak, np.log(start)]
    fit = least_squares(compute_residual, initial, bounds=limits, x_scale=[0.01, 0.01, 0.01, 1])
    weights = np.linalg.pinv(fit.jac)[3].reshape(data.shape)
    return fit.x[:3], float(np.exp(fit.x[3])), weights, fit.fun.reshape(data.shape)


def _measure_variance(
    weights: np.ndarray, problem: WhitenedProblem, recording: EvokedOrEpochs
) -> float:
    """Return the empirical noise variance of a weighted sum over the window; 0 if unavailable.

    Background activity is autocorrelated, so it averages out more slowly than the covariance and
    filter band imply. It also resembles a source, so the residual does not show it.
    """
    evoked = problem.evoked
    if isinstance(recording, mne.BaseEpochs) and evoked.nave > 1:
        data, rows = get_trial_data(recording, evoked.ch_names)
        trials = data[..., problem.samples][:, rows]
        return float(np.tensordot(trials, weights).var(ddof=1) / len(trials))
    baseline = evoked.data[:, get_baseline_indices(evoked, *problem.times[[0, -1]])]
    if baseline.shape[1] < weights.shape[1]:
        return 0.0
    windows = sliding_window_view(baseline, weights.shape[1], axis=1)
    return float(np.mean(np.einsum("cwt,ct->w", windows, weights) ** 2))


def _diagnose_fit(
    result: SkullCalibration,
    heads: SkullInterpolatedBem,
    parts: list[tuple[np.ndarray, np.ndarray]],
) -> str | None:
    """Return the reason that the calibration is unreliable, or None."""
    for data, residual in parts:
        # The expected energy of unit-variance noise, and three standard deviations of it.
        noise, tolerance = data.size, 3 * np.sqrt(2 * data.size)
        signal = np.sum(data**2) - noise
        if signal < tolerance:
            return "The response is not above the noise level in both MEG and EEG"
        if np.sum(residual**2) - noise > _MAX_UNEXPLAINED * signal + tolerance:
            return "One dipole does not explain the response"
    if heads.inner_skull.compute_signed_distances(result.position[None])[0] > 0:
        return "The dipole lies outside the brain"
    if np.isclose(result.skull, heads.limits, rtol=0.02).any():
        return "The best conductivity is at the edge of the plausible range"
    if result.interval[1] > _MAX_INTERVAL_RATIO * result.interval[0]:
        return "The response is too weak, deep or radial to constrain the skull conductivity"
    return None
