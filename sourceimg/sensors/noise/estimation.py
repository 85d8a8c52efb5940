"""Noise covariance estimation from trials, averages or an empty room, with a held-out check."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import mne
import numpy as np
from scipy.linalg import block_diag

from ..._utils.parallel import thread_pool
from ..channel_types import has_meg
from ..preprocessing.channel_selection import check_compensation, select_covariance_channels
from .covariance import continuous_covariance, estimate_covariance
from .covariance_models import N_FOLDS
from .rank import get_maxwell_rank
from .samples import (
    NoiseSamples,
    compute_trial_residuals,
    ensure_list,
    extract_average_baselines,
    extract_trial_baselines,
    pick_good_channels,
)
from .whitening import Whitener, get_covariance_matrix, make_whitener
from .whitening_check import WhiteningCheck, check_whitener, compute_whitened_spectra

type Responses = mne.BaseEpochs | mne.Evoked | Sequence[mne.BaseEpochs] | Sequence[mne.Evoked]


@thread_pool()
def estimate_noise(
    responses: Responses,
    *,
    empty_room: mne.io.BaseRaw | None = None,
    plus_minus: mne.Evoked | Sequence[mne.Evoked] = (),
    model: str = "shrunk",
    tmin: float | None = None,
    tmax: float | None = None,
) -> WhiteningCheck:
    """Estimate one subject's noise covariance, check it on held-out noise and correct it.

    Parameters
    ----------
    responses : mne.Epochs | mne.Evoked | list of either
        All conditions, uncropped. Their baselines are pooled.
    empty_room : mne.io.Raw | None
        Filtered and cleaned like the responses. It replaces their baselines for MEG.
    plus_minus, model, tmin, tmax
        As in `average_covariance`.

    Returns
    -------
    check : WhiteningCheck
        Its ``noise_cov`` is the result, and its ``given`` the estimate before any correction.
    """
    insts = ensure_list(responses, "responses", mne.BaseEpochs, mne.Evoked)
    info, _ = pick_good_channels([inst.info for inst in insts])

    def extract_baselines() -> NoiseSamples:
        if isinstance(insts[0], mne.BaseEpochs):
            return extract_trial_baselines(insts, tmin, tmax)
        return extract_average_baselines(insts, tmin, tmax, plus_minus)

    if empty_room is not None:
        noise_cov = _estimate_empty_room_covariance(empty_room, info, extract_baselines, model)
        held_out = "eeg" not in info.get_channel_types()
        return _check_covariance(noise_cov, insts, plus_minus, tmin, tmax, held_out=held_out)
    noise = extract_baselines()
    if isinstance(insts[0], mne.BaseEpochs):
        noise_cov = estimate_covariance(noise, model)
        check = _check_covariance(noise_cov, insts, (), tmin, tmax, held_out=True)
        if check.levels:
            return check
    return cross_validate_covariance(noise, model)


@thread_pool()
def check_whitening(
    noise_cov: mne.Covariance,
    responses: Responses,
    *,
    plus_minus: mne.Evoked | Sequence[mne.Evoked] = (),
    tmin: float | None = None,
    tmax: float | None = None,
) -> WhiteningCheck:
    """Check that a covariance whitens the noise of these responses, and correct it if not.

    Trials are checked on their post-baseline residuals, which are held out from any baseline
    covariance. Averages are checked on their baselines; `noise_cov` may have been fitted to those,
    so it fails only if it is too small.

    Parameters
    ----------
    noise_cov : mne.Covariance
        Of one trial. It is not changed.
    responses, plus_minus, tmin, tmax
        As in `estimate_noise`.

    Returns
    -------
    check : WhiteningCheck
        The result of the check, with the covariance to use as ``noise_cov``.
    """
    insts = ensure_list(responses, "responses", mne.BaseEpochs, mne.Evoked)
    ensure_list(noise_cov, "noise_cov", mne.Covariance)
    return _check_covariance(noise_cov, insts, plus_minus, tmin, tmax, held_out=False)


def _make_block_whitener(noise_cov: mne.Covariance, noise: NoiseSamples) -> Whitener:
    return make_whitener(noise.info, noise_cov, 1, None, noise.rank_samples, joint=False)


def _pick_noise_channels(noise: NoiseSamples, names: list[str]) -> NoiseSamples:
    rows = mne.pick_channels(noise.info.ch_names, names, ordered=True)
    info = mne.pick_info(noise.info, rows, verbose="error")
    return NoiseSamples(info, noise.bads, noise.values[rows], noise.rank_samples[rows])


def _check_covariance(
    noise_cov: mne.Covariance,
    responses: list,
    plus_minus: mne.Evoked | Sequence[mne.Evoked],
    tmin: float | None,
    tmax: float | None,
    *,
    held_out: bool,
) -> WhiteningCheck:
    """Check `noise_cov`; `held_out` means that it was not fitted to the baselines."""
    info, _ = pick_good_channels([inst.info for inst in responses])
    if isinstance(responses[0], mne.BaseEpochs):
        noise, held_out = compute_trial_residuals(responses, info, tmax or 0, np.inf), True
    elif plus_minus or (tmin, tmax) != (None, None) or max(e.times[0] for e in responses) < 0:
        noise = extract_average_baselines(responses, tmin, tmax, plus_minus)
    else:
        data = np.sqrt(responses[0].nave) * responses[0].get_data(info.ch_names)
        noise = NoiseSamples(info, [], data[:, :0], data)
    noise = _pick_noise_channels(noise, select_covariance_channels(noise.info.ch_names, noise_cov))
    whitener = _make_block_whitener(noise_cov, noise)
    return check_whitener(noise_cov, whitener, noise, 1, held_out=held_out)


def cross_validate_covariance(noise: NoiseSamples, model: str) -> WhiteningCheck:
    """Fit `model` to all of `noise`, and check it by whitening each fold with a fit to the rest."""
    noise_cov, folds, n_samples = estimate_covariance(noise, model), [], noise.values.shape[1]
    splits = np.array_split(np.arange(n_samples), N_FOLDS) if n_samples >= 3 * N_FOLDS else []
    for fold_indices in splits:
        training = replace(noise, values=np.delete(noise.values, fold_indices, axis=1))
        fitted = estimate_covariance(training, model)
        held_out = replace(noise, values=noise.values[:, fold_indices])
        whitener = _make_block_whitener(fitted, noise)
        folds.append(compute_whitened_spectra(fitted, whitener, held_out, 1))
    whitener = _make_block_whitener(noise_cov, noise)
    return check_whitener(noise_cov, whitener, noise, 1, held_out=bool(folds), folds=folds)


def _estimate_empty_room_covariance(
    room: mne.io.BaseRaw, info: mne.Info, extract_baselines: Callable[[], NoiseSamples], model: str
) -> mne.Covariance:
    """Estimate the MEG covariance from `room`, and any EEG covariance from the baselines."""
    ensure_list(room, "empty_room", mne.io.BaseRaw)
    for label, source_info in ("responses have", info), ("empty-room recording has", room.info):
        if not has_meg(source_info):
            raise ValueError(f"The {label} no MEG channels; estimate the noise from the baseline.")
    if (get_maxwell_rank(info) is None) != (get_maxwell_rank(room.info) is None):
        raise ValueError(
            "Only one of the responses and the empty-room recording is Maxwell-filtered, so their "
            "noise differs; filter both alike (mne.preprocessing.maxwell_filter_prepare_emptyroom "
            "helps), or estimate the noise from the baseline."
        )
    check_compensation(info, room.info, info.ch_names, "empty-room recording")
    meg = continuous_covariance(room, model=model, picks="meg")
    if "eeg" not in info.get_channel_types():
        return meg
    noise = extract_baselines()
    names = [noise.info.ch_names[pick] for pick in mne.pick_types(noise.info, eeg=True)]
    eeg = estimate_covariance(_pick_noise_channels(noise, names), model)
    matrix = block_diag(*(get_covariance_matrix(block, block.ch_names) for block in (meg, eeg)))
    return mne.Covariance(
        np.diag(matrix) if meg["diag"] else matrix,
        meg.ch_names + eeg.ch_names,
        sorted({*meg["bads"], *eeg["bads"]}),
        meg["projs"],
        min(meg.nfree, eeg.nfree),
    )
