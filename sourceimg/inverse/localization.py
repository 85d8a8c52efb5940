"""The common entry points of the registered inverse methods."""

from dataclasses import replace
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import mne
import numpy as np
from mne.time_frequency import CrossSpectralDensity

from .._utils.checks import check_type
from .._utils.docs import fill_doc
from .._utils.parallel import thread_pool
from .._utils.warnings import HeadModelWarning
from ..head.compatibility import describe_sensor_mismatch
from ..sensors.noise.whitening import Rank, make_whitener
from ..sensors.preprocessing.channel_selection import (
    select_common_channels,
    select_covariance_channels,
)
from .operator.inverse_operator import InverseOperator, convert_to_covariances
from .orientation import Loose
from .problem import EvokedOrEpochs, emit_warning
from .registry import DEFAULT_LINEAR_METHOD, DEFAULT_METHOD, get_method, get_operator_method
from .solution_space import AnySourceEstimate, SolutionSpace
from .source_table import record_anatomy
from .whitened_forward import WhitenedForward

DEFAULT_LAMBDA2 = 1 / 9


@fill_doc
def localize(
    evoked: EvokedOrEpochs,
    forward: mne.Forward,
    noise_cov: mne.Covariance | None = None,
    method: str = DEFAULT_METHOD,
    *,
    tmin: float | None = None,
    tmax: float | None = None,
    loose: Loose = "auto",
    pick_ori: str | None = None,
    rank: Rank = None,
    lambda2: float | None = None,
    weighting: str | None = None,
    penalty: float | None = None,
    rng: int | np.random.Generator | None = None,
    n_jobs: int | None = None,
    **options: Any,
) -> AnySourceEstimate:
    """Estimate the sources of an evoked response.

    An option that ``method`` does not use raises a `ValueError`, except ``rng``.

    Parameters
    ----------
    %(evoked)s
    %(forward)s
    %(noise_cov)s
    method : str
        ``"hbm-cm"``, ``"hbm-nm"``, ``"hbm-map"``, ``"mne"``, ``"wmne"``, ``"eloreta"`` and
        ``"block-l1"`` return currents in A·m, ``"sloreta"``, ``"dspm"`` and ``"lcmv"`` a
        statistic, and ``"dipole-scan"`` the goodness of fit in percent.
    %(tmin_tmax)s
    %(loose)s
    %(pick_ori)s
    %(rank)s
    lambda2 : float | None
        The regularisation of MNE, WMNE, sLORETA, dSPM and eLORETA: one over the power
        signal-to-noise ratio. ``None`` selects it by the discrepancy principle.
    weighting : "l2" | "l2-reg" | "linf-reg" | None
        The depth weighting. ``None`` is ``"l2-reg"`` for WMNE and ``"l2"`` for block-ℓ1.
    penalty : float | None
        The regularisation of block-ℓ1, as a fraction of the smallest value that gives a zero
        estimate. ``None`` selects it by the discrepancy principle, above the noise threshold.
    %(rng)s
    %(n_jobs)s
    **options
        Further options of ``method``. The HBM methods take ``alpha``, ``beta``, ``weights``,
        ``extent``, ``calibrate``, ``window``, ``sampler`` and ``max_steps``. LCMV takes
        those of `make_inverse_operator`.

    Returns
    -------
    estimate : source estimate
        The MNE class that matches the source space, on all locations of ``forward``.

    Examples
    --------
    >>> stc = sourceimg.localize(evoked, forward, noise_cov, "sloreta", tmin=0.08, tmax=0.11)
    """
    entry = get_method(method)
    options |= dict(tmin=tmin, tmax=tmax, loose=loose, rank=rank, rng=rng)
    options |= dict(lambda2=lambda2, weighting=weighting, penalty=penalty)
    validated = entry.validate_options(options)
    with thread_pool(n_jobs):
        if pick_ori is not None and entry.uses_trials and isinstance(forward, mne.Forward):
            SolutionSpace.from_forward(forward, loose).check_pick_ori(pick_ori)  # before sampling
        result = entry.fit(evoked, forward, noise_cov, validated)
        return entry.get_estimate(result, pick_ori)


def _convert_to_covariance(name: str, matrices: Any) -> mne.Covariance:
    """Return a covariance, or the real part of a cross-spectrum's mean over frequencies."""
    if isinstance(matrices, CrossSpectralDensity):
        return convert_to_covariances(matrices.mean() if len(matrices) > 1 else matrices)[0]
    check_type(name, matrices, mne.Covariance, "an mne.Covariance or a CrossSpectralDensity")
    return matrices


@fill_doc
def make_inverse_operator(
    info: mne.Info,
    forward: mne.Forward,
    noise_cov: mne.Covariance | CrossSpectralDensity | None = None,
    method: str = DEFAULT_LINEAR_METHOD,
    lambda2: float = DEFAULT_LAMBDA2,
    *,
    data_cov: mne.Covariance | CrossSpectralDensity | None = None,
    loose: Loose = "auto",
    rank: Rank = None,
    subjects_dir: str | Path | None = None,
    n_jobs: int | None = None,
    **options: Any,
) -> InverseOperator:
    """Build a linear filter for evoked, epoched and continuous data, and for their spectra.

    Parameters
    ----------
    info : mne.Info
        The measurement info of the data. Its good MEG and EEG channels in ``forward`` are used.
    %(forward)s
    noise_cov : mne.Covariance | CrossSpectralDensity | None
        The single-trial noise. ``None`` is white noise of MNE's ad hoc level per sensor type.
    method : str
        ``"mne"``, ``"wmne"``, ``"dspm"``, ``"sloreta"``, ``"eloreta"``, ``"lcmv"`` or ``"dics"``.
    lambda2 : float
        One over the power signal-to-noise ratio. The beamformers take ``reg`` instead.
    data_cov : mne.Covariance | CrossSpectralDensity | None
        The data's covariance, or its cross-spectrum in the band, for LCMV and DICS.
    %(loose)s
        For a beamformer, any nonzero value leaves the orientation free.
    %(rank)s
    subjects_dir : path-like | None
        The directory of the FreeSurfer subject, for region names and atlases. By default it is
        the one that ``forward`` records, or ``SUBJECTS_DIR``; the template needs none.
    %(n_jobs)s
    **options
        ``weighting`` for WMNE, as in `localize`. The beamformers take ``reg`` and ``weight_norm``,
        with the defaults of `mne.beamformer`, and ``max_power=True`` for one orientation per
        location.

    Returns
    -------
    operator : InverseOperator
        The filter, which can be applied to any data with these channels.

    Examples
    --------
    >>> operator = sourceimg.make_inverse_operator(raw.info, forward, noise_cov, method="sloreta")
    >>> alpha_power = operator.compute_band_power(raw, fmin=8, fmax=12)
    """
    entry = get_operator_method(method)
    check_type("info", info, mne.Info, "the measurement info, such as raw.info")
    check_type("forward", forward, mne.Forward, "the result of mne.read_forward_solution")
    if entry.uses_trials != (data_cov is not None):
        raise ValueError(
            f"data_cov must be given for LCMV and DICS only, and method is {method!r}."
        )
    if lambda2 is None:
        raise ValueError("lambda2 must be a positive number for an operator, got None.")
    if not entry.uses_trials or lambda2 != DEFAULT_LAMBDA2:
        options["lambda2"] = lambda2
    known = entry.options_model.model_fields.keys() - {"tmin", "tmax"}
    if unknown := options.keys() - known:
        raise ValueError(
            f"{entry.label} has no option {min(unknown)!r}; it takes {', '.join(sorted(known))}."
        )
    validated = entry.options_model.from_mapping(options | {"loose": loose, "rank": rank})

    if noise_cov is None:
        noise_cov = mne.make_ad_hoc_cov(info, verbose="error")
    noise_cov = _convert_to_covariance("noise_cov", noise_cov)
    names, arguments = select_common_channels(info, forward, noise_cov), []
    if data_cov is not None:
        arguments = [forward, noise_cov, _convert_to_covariance("data_cov", data_cov)]
        names = select_covariance_channels(names, arguments[-1])
    picks = mne.pick_channels(info.ch_names, names, ordered=True, verbose="error")
    info = mne.pick_info(info, picks, verbose="error")
    if mismatch := describe_sensor_mismatch(forward, info):
        emit_warning(HeadModelWarning(mismatch))
    with thread_pool(n_jobs):
        whitener = make_whitener(info, noise_cov, 1, rank, joint=False)
        space = SolutionSpace.from_forward(forward, loose)
        if subjects_dir is not None:
            space = record_anatomy(space, None, subjects_dir)
        whitened = WhitenedForward.from_forward(forward, info, whitener, space)
        make_operator = resolve_name(str(entry.operator_function))
        operator = make_operator(whitened, *arguments, **validated.method_options)
    # MNE flips signs by the vertices' normals, also where the currents follow those of patches.
    normals = np.vstack([part["nn"][part["vertno"]] for part in forward["src"]]).astype(float)
    return replace(
        operator,
        method=entry.name,
        is_noise_normalized=entry.is_noise_normalized,
        vertex_normals=normals if operator.space is space else None,
    )
