"""LCMV (Van Veen et al. 1997) and DICS (Gross et al. 2001), with `mne.beamformer`'s weights."""

from dataclasses import replace
from functools import partial
from typing import Any

import mne
import numpy as np
from mne.time_frequency import CrossSpectralDensity

from ..._utils.parallel import thread_pool
from ...sensors.noise.covariance import baseline_covariance
from ...sensors.noise.whitening import get_covariance_matrix
from ...sensors.preprocessing.projectors import merge_projectors
from ...sensors.spectra import DataWindow
from ..operator.inverse_operator import InverseOperator
from ..options import BeamformerOptions
from ..orientation import is_fixed
from ..problem import EvokedOrEpochs, make_problem
from ..result import FitResult
from ..whitened_forward import WhitenedForward

# `mne.beamformer` requires reduce_rank above this condition number of a location's gain, which MEG
# in a sphere exceeds.
MAX_GAIN_CONDITION = 1e6


def _make_projected_info(info: mne.Info, noise_cov: mne.Covariance) -> mne.Info:
    """Return ``info`` with the whitener's projectors, whatever the reference of the data."""
    projectors = merge_projectors(info["projs"], noise_cov["projs"])
    info = mne.Info({**info, "projs": [], "custom_ref_applied": 0})
    evoked = mne.EvokedArray(np.zeros((len(info.ch_names), 1)), info, verbose="error")
    if "eeg" in evoked:
        evoked.set_eeg_reference(projection=True, verbose="error")
    return mne.Info({**evoked.info, "projs": [*evoked.info["projs"], *projectors]})


def _convert_to_cross_spectrum(matrix: np.ndarray, info: mne.Info) -> CrossSpectralDensity:
    values = matrix[np.triu_indices(len(matrix))][:, None]
    return CrossSpectralDensity(values, info.ch_names, [1.0], 1, projs=info["projs"])


def make_beamformer(
    whitened: WhitenedForward,
    forward: mne.Forward,
    noise_cov: mne.Covariance,
    data_cov: mne.Covariance,
    *,
    reg: float,
    weight_norm: str | None,
    max_power: bool,
    is_dics: bool = False,
) -> InverseOperator:
    """Return the beamformer, with free orientations unless ``whitened`` has fixed ones."""
    space, projector = whitened.space, whitened.whitener.projector
    is_free = space.basis.shape[1] == 3
    if max_power and not is_free:
        raise ValueError("max_power requires free orientations; remove it, or set loose=1.")
    if not (is_free or is_fixed(forward)):
        forward = mne.convert_forward_solution(forward, True, True, verbose="error")
    info = _make_projected_info(whitened.info, noise_cov)
    noise, data = (
        projector @ get_covariance_matrix(covariance, info.ch_names) @ projector.T
        for covariance in (noise_cov, data_cov)
    )
    gain = np.linalg.pinv(space.basis) @ whitened.gain if is_free else whitened.gain
    powers = np.linalg.eigvalsh(gain @ gain.mT)
    settings: dict[str, Any] = dict(
        reg=reg,
        pick_ori="max-power" if max_power else None,
        rank=dict(whitened.whitener.ranks),
        reduce_rank=bool(np.any(powers[:, -1] > (MAX_GAIN_CONDITION / 2) ** 2 * powers[:, 0])),
        verbose="error",
    )
    if weight_norm != "auto":
        settings["weight_norm"] = weight_norm
    if is_dics:
        data_csd, noise_csd = (_convert_to_cross_spectrum(matrix, info) for matrix in (data, noise))
        filters = mne.beamformer.make_dics(info, forward, data_csd, noise_csd=noise_csd, **settings)
    else:
        data_cov, noise_cov = (
            mne.Covariance(matrix, info.ch_names, [], info["projs"], 1) for matrix in (data, noise)
        )
        filters = mne.beamformer.make_lcmv(info, forward, data_cov, noise_cov=noise_cov, **settings)

    axes = filters["source_nn"].reshape(-1, 3, 3).astype(float) if is_free else space.basis
    if max_power:
        axes = filters["max_power_ori"].reshape(-1, 1, 3) @ axes
        space = replace(space, normals=axes[:, 0], basis=axes)
    blocks = filters["weights"].reshape(*axes.shape[:2], -1)
    rows = mne.pick_channels(info.ch_names, filters["ch_names"], ordered=True)
    factor = filters["whitener"] @ projector[rows]
    return InverseOperator(whitened.info, projector, space, axes, blocks, (factor,))


make_dics_operator = partial(make_beamformer, is_dics=True)


def fit_lcmv(
    inst: EvokedOrEpochs,
    forward: mne.Forward,
    noise_cov: mne.Covariance | None,
    options: BeamformerOptions,
    n_jobs: int | None,
) -> FitResult:
    """Filter the average with the beamformer of the window's trials, or of itself plus noise."""
    with thread_pool(n_jobs):
        problem = make_problem(inst, forward, noise_cov, **options.problem_options)
        names = problem.evoked.ch_names
        noise_cov = baseline_covariance(inst) if noise_cov is None else noise_cov
        window = DataWindow.from_instance(inst, names, options.tmin, options.tmax)
        matrix = sum(data @ data.T for *_, data in window.iter_chunks())
        matrix /= window.n_trials * window.n_times
        if isinstance(inst, mne.Evoked):  # a window of an average has too few samples of its noise
            matrix += problem.noise_level * get_covariance_matrix(noise_cov, names) / inst.nave
        data_cov = mne.Covariance(matrix, names, [], [], window.n_trials * window.n_times)
        operator = make_beamformer(
            problem.forward, forward, noise_cov, data_cov, **options.method_options
        )
        return FitResult(problem, operator.compute_vectors(problem.sensor_data))
