"""Noise covariance from the baseline of trials or of averages, or from a continuous recording."""

from collections.abc import Sequence
from typing import Literal

import mne
import numpy as np

from ..._utils.parallel import thread_pool
from ..preprocessing.channel_selection import compute_projection_basis
from ..preprocessing.projectors import remove_subspace
from .covariance_models import N_FOLDS, FoldScatters, check_covariance_model, fit_covariance
from .rank import RANK_SAMPLES_PER_CHANNEL, ROUNDING_TOLERANCE
from .samples import (
    NoiseSamples,
    extract_average_baselines,
    extract_trial_baselines,
    pick_good_channels,
)

# Continuous data are read and demeaned in chunks of this many seconds.
CHUNK_DURATION = 10.0


@thread_pool()
def baseline_covariance(
    epochs: mne.BaseEpochs | Sequence[mne.BaseEpochs],
    *,
    model: str = "shrunk",
    tmin: float | None = None,
    tmax: float | None = None,
) -> mne.Covariance:
    """Estimate the noise covariance of one trial from the trials' baseline.

    Parameters
    ----------
    epochs : mne.Epochs | list of mne.Epochs
        They are pooled, and not changed. A trial that several of them contain counts once.
    model : "shrunk" | "bounded" | "diagonal" | "iid"
        The first two are full: MEG and EEG are each shrunk towards white noise, ``"shrunk"`` by
        the amount that best predicts held-out samples, ``"bounded"`` just enough for a condition
        number of 10⁴. Both keep the covariance between MEG and EEG as far as it
        predicts held-out samples, and preserve the null space left by referencing, projectors,
        ICA or SSS. ``"diagonal"`` is the diagonal of ``"bounded"``, and ``"iid"``
        its geometric mean for each sensor type.
    tmin, tmax : float | None
        The baseline, in seconds. By default it is all the time before zero.

    Returns
    -------
    noise_cov : mne.Covariance
        For the MEG and EEG channels that are good throughout, after their projectors and the
        average EEG reference.
    """
    return estimate_covariance(extract_trial_baselines(epochs, tmin, tmax), model)


@thread_pool()
def average_covariance(
    evokeds: mne.Evoked | Sequence[mne.Evoked],
    *,
    model: str = "shrunk",
    tmin: float | None = None,
    tmax: float | None = None,
    plus_minus: mne.Evoked | Sequence[mne.Evoked] = (),
) -> mne.Covariance:
    """Estimate the noise covariance of one trial when only averages exist.

    Each baseline is scaled by the root of its ``nave``, and all are pooled.

    Parameters
    ----------
    evokeds : mne.Evoked | list of mne.Evoked
        One subject's averages, uncropped. Standard errors are excluded, as are contrasts and
        other linear combinations of the rest, which repeat the same noise.
    model, tmin, tmax
        As in `baseline_covariance`.
    plus_minus : mne.Evoked | list of mne.Evoked
        Averages with alternating signs. They contain only noise, so all their samples are used.

    Returns
    -------
    noise_cov : mne.Covariance
        Of one trial.
    """
    return estimate_covariance(extract_average_baselines(evokeds, tmin, tmax, plus_minus), model)


@thread_pool()
def continuous_covariance(
    raw: mne.io.BaseRaw, *, model: str = "shrunk", picks: Literal["meg", "eeg"] | None = None
) -> mne.Covariance:
    """Estimate the noise covariance from a recording of noise, such as an empty room.

    Parameters
    ----------
    raw : mne.io.Raw
        Filtered and cleaned like the data. Segments annotated as bad are excluded. It is read in
        chunks, so it need not be in memory.
    model : str
        As in `baseline_covariance`.
    picks : "meg" | "eeg" | None
        One modality; both by default.

    Returns
    -------
    noise_cov : mne.Covariance
        Of one sample of the good channels.
    """
    info, bads = pick_good_channels([raw.info], meg=picks != "eeg", eeg=picks != "meg")
    rows = mne.pick_channels(raw.ch_names, info.ch_names, ordered=True)
    masked = raw.get_data(rows[:1], reject_by_annotation="NaN", verbose="error")[0]
    usable = np.flatnonzero(~np.isnan(masked))
    _check_sample_count(len(usable), "The recording's good segments have")
    folds, size = np.array_split(usable, N_FOLDS), round(CHUNK_DURATION * raw.info["sfreq"])
    stride = max(len(usable) // (RANK_SAMPLES_PER_CHANNEL * len(rows)), 1)
    scatters, rank_samples = np.zeros((N_FOLDS, len(rows), len(rows))), []
    for scatter, fold in zip(scatters, folds, strict=True):
        for segment in np.split(fold, np.flatnonzero(np.diff(fold) > 1) + 1):
            for chunk in np.array_split(segment, -(-len(segment) // size)):
                data = raw.get_data(rows, chunk[0], chunk[-1] + 1, verbose="error")
                data = data - data.mean(axis=1, keepdims=True)
                scatter += data @ data.T
                rank_samples.append(data[:, ::stride].copy())
    counts = np.array([len(fold) for fold in folds])
    statistics = FoldScatters(scatters, counts)
    return _fit_projected_covariance(statistics, np.hstack(rank_samples), info, bads, model)


def estimate_covariance(noise: NoiseSamples, model: str) -> mne.Covariance:
    """Fit a noise model to samples of noise."""
    _check_sample_count(noise.values.shape[1], "The baseline has")
    folds = FoldScatters.from_samples(noise.values)
    return _fit_projected_covariance(folds, noise.rank_samples, noise.info, noise.bads, model)


def _check_sample_count(n_samples: int, message_prefix: str) -> None:
    if n_samples < 2 * N_FOLDS:
        raise ValueError(
            f"{message_prefix} only {n_samples} samples, too few to estimate the noise from "
            f"(minimum {2 * N_FOLDS}); use more data or give a noise covariance."
        )


def _fit_projected_covariance(
    folds: FoldScatters, rank_samples: np.ndarray, info: mne.Info, bads: list[str], model: str
) -> mne.Covariance:
    types, variances = np.array(info.get_channel_types()), np.diag(folds.covariance)
    if len(non_finite := np.flatnonzero(~np.isfinite(variances + rank_samples.sum(axis=1)))):
        raise ValueError(
            f"The data contain NaN or infinity, first in {info.ch_names[non_finite[0]]}; mark such "
            "channels as bad or drop those trials."
        )
    # Regularising depends on the reference and the projectors, so they must come first.
    removed = compute_projection_basis(info, info["projs"])
    scatters = [remove_subspace(removed, remove_subspace(removed, s).T) for s in folds.scatters]
    folds = FoldScatters(np.array(scatters), folds.counts)
    rank_samples = remove_subspace(removed, rank_samples)
    projected_variances = np.diag(folds.covariance)
    for kind in np.unique(types):
        mask = types == kind
        if not projected_variances[mask].sum() > ROUNDING_TOLERANCE * variances[mask].sum():
            raise ValueError(
                f"The {kind} channels are zero or identical in the noise samples, so their "
                "covariance cannot be estimated; drop them or give a noise covariance."
            )
    matrix = fit_covariance(folds, rank_samples, types, check_covariance_model(model))
    return mne.Covariance(matrix, info.ch_names, bads, info["projs"], int(folds.counts.sum()) - 1)
