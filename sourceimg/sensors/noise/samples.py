"""Noise-only samples of trials and averages, scaled to single-trial variance."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import mne
import numpy as np

from .rank import RANK_SAMPLES_PER_CHANNEL, subsample_trials

# An average with a smaller relative residual after regression on the others is their combination.
COMBINATION_TOLERANCE = 1e-3
# More residual samples do not improve the whitening check.
MAX_RESIDUALS = 3000


@dataclass(frozen=True, eq=False)
class NoiseSamples:
    """Samples of noise.

    Attributes
    ----------
    info : mne.Info
        Their channels.
    bads : list of str
        The channels that were left out as bad.
    values : array, shape (n_channels, n_samples)
        In the order of time, with the variance of one trial.
    rank_samples : array, shape (n_channels, n)
        Samples from all of the data, signal included, for rank estimation.
    """

    info: mne.Info
    bads: list[str]
    values: np.ndarray
    rank_samples: np.ndarray


def ensure_list(items: Any, name: str, *kinds: type) -> list:
    """Return one MNE object, or several of one kind, as a list."""
    values = list(items) if isinstance(items, list | tuple) else [items]
    if not any(all(isinstance(item, kind) for item in values) for kind in kinds):
        expected = " or ".join(f"mne.{kind.__name__.removeprefix('Base')}" for kind in kinds)
        actual = " and ".join(sorted({type(item).__name__ for item in values}))
        raise TypeError(f"{name} is of type {actual}; pass {expected}, or a list of one kind.")
    return values


def pick_good_channels(
    infos: Sequence[mne.Info], *, meg: bool = True, eeg: bool = True
) -> tuple[mne.Info, list[str]]:
    """Return the info of the MEG and EEG channels that are good in all `infos`, and the bads."""
    if not infos:
        raise ValueError("There are no data to estimate the noise from; give epochs or averages.")
    bads = {name for info in infos for name in info["bads"]}
    common = set.intersection(*(set(info.ch_names) for info in infos)) - bads
    first = infos[0]
    picks = mne.pick_types(first, meg=meg, eeg=eeg, ref_meg=False)
    picks = [pick for pick in picks if first.ch_names[pick] in common]
    if not picks:
        raise ValueError(
            "The data have no good MEG or EEG channel; check the channel types and the list of "
            "bad channels."
        )
    return mne.pick_info(first, picks, verbose="error"), sorted(bads)


def get_trial_data(epochs: mne.BaseEpochs, names: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """Return all the trials, uncopied if they are in memory, and the rows of these channels."""
    # Reading epochs that are not in memory drops the bad ones in place, hence the copy.
    data = (epochs if epochs.preload else epochs.copy()).get_data(copy=False, verbose="error")
    return data, mne.pick_channels(epochs.ch_names, names, ordered=True)


def _get_baseline_slice(times: np.ndarray, tmin: float | None, tmax: float | None) -> slice:
    tolerance = 1e-6  # times may be stored in single precision
    first = 0 if tmin is None else np.searchsorted(times, tmin - tolerance)
    end = np.searchsorted(times, -tolerance if tmax is None else tmax + tolerance)
    if first >= end:
        interval = f"from {times[0] if tmin is None else tmin:g} to {tmax or 0:g} s"
        raise ValueError(
            f"The data run from {times[0]:g} to {times[-1]:g} s, so they have no baseline "
            f"{interval} to estimate the noise from; change tmin and tmax or give a noise "
            "covariance."
        )
    return slice(first, end)


def extract_trial_baselines(
    epochs: mne.BaseEpochs | Sequence[mne.BaseEpochs], tmin: float | None, tmax: float | None
) -> NoiseSamples:
    """Return the baseline of each distinct trial."""
    groups = ensure_list(epochs, "epochs", mne.BaseEpochs)
    info, bads = pick_good_channels([group.info for group in groups])
    baselines, rank_samples, visited = [], [], set[bytes]()
    for group in groups:
        times = _get_baseline_slice(group.times, tmin, tmax)
        data, picks = get_trial_data(group, info.ch_names)
        # One sample of all channels identifies a trial; event samples repeat across runs.
        keys = [trial[picks, times.start].tobytes() for trial in data]
        baselines += [data[i][picks, times] for i, key in enumerate(keys) if key not in visited]
        visited.update(keys)
        rank_samples.append(subsample_trials(data, picks, RANK_SAMPLES_PER_CHANNEL * len(picks)))
    values = np.hstack([rank_samples[0][:, :0], *baselines])
    return NoiseSamples(info, bads, values, np.hstack(rank_samples))


def compute_trial_residuals(
    groups: Sequence[mne.BaseEpochs], info: mne.Info, start: float, end: float
) -> NoiseSamples:
    """Return the trials minus their group's average, from `start` to `end` seconds."""
    residuals, rank_samples = [], []
    for group in groups:
        data, picks = get_trial_data(group, info.ch_names)
        rank_samples.append(subsample_trials(data, picks, RANK_SAMPLES_PER_CHANNEL * len(picks)))
        times = np.flatnonzero((group.times >= start) & (group.times <= end))
        if (n_trials := len(data)) > 1 and len(times):
            stride = -(-n_trials * len(times) * len(groups) // MAX_RESIDUALS)
            part = data[..., times[min(stride, len(times)) // 2 :: stride]][:, picks]
            residuals += list((part - part.mean(axis=0)) * np.sqrt(n_trials / (n_trials - 1)))
    values = np.hstack([rank_samples[0][:, :0], *residuals])
    return NoiseSamples(info, [], values, np.hstack(rank_samples))


def get_baseline_indices(evoked: mne.Evoked, first: float, last: float) -> np.ndarray:
    """Return the sample indices of ``evoked.baseline``, for a window from `first` to `last` s.

    A baseline that may contain the response is cut at time zero and at `first`.
    """
    start, end = evoked.baseline or (-np.inf, np.inf)
    half_step = 0.5 / evoked.info["sfreq"]
    mask = (evoked.times > start - half_step) & (evoked.times < end + half_step)
    if end > half_step and start <= last:
        mask &= evoked.times < min(0, first) - half_step
    return np.flatnonzero(mask)


def select_independent_averages(
    evokeds: Sequence[mne.Evoked], names: list[str]
) -> list[mne.Evoked]:
    """Exclude standard errors, and averages that are linear combinations of the others.

    In ``a - b = c`` each is a combination of the other two. The one whose ``nave`` follows from
    the others' is excluded, or else the last.
    """
    averages = [evoked for evoked in evokeds if evoked.kind == "average"]
    if len(averages) < 2:
        return averages
    start = max(average.times[0] for average in averages)
    length = min(len(average.times) for average in averages)
    segments = [e.get_data(names)[:, e.times > start - 1e-6][:, :length] for e in averages]
    data = np.array([segment[:, : min(p.shape[1] for p in segments)] for segment in segments])
    if not (data.size and np.isfinite(data).all()):
        return averages
    data -= data.mean(axis=2, keepdims=True)
    data /= np.maximum(data.std(axis=(0, 2), keepdims=True), 1e-30)
    columns = np.asarray(np.linalg.qr(data.reshape(len(averages), -1).T, mode="r"))
    while len(averages) > 1:
        naves, mismatch = np.array([average.nave for average in averages], float), {}
        for index, column in enumerate(columns.T):
            others = np.delete(columns, index, axis=1)
            weights = np.linalg.lstsq(others, column, rcond=COMBINATION_TOLERANCE / 10)[0]
            residual = np.linalg.norm(column - others @ weights)
            if residual <= COMBINATION_TOLERANCE * np.linalg.norm(column):
                ratio = naves[index] * np.sum(weights**2 / np.delete(naves, index))
                mismatch[index] = round(abs(np.log(max(ratio, 1e-9))), 2)
        if not mismatch:
            break
        derived = min(reversed(mismatch), key=mismatch.__getitem__)
        del averages[derived]
        columns = np.delete(columns, derived, axis=1)
    return averages


def extract_average_baselines(
    evokeds: mne.Evoked | Sequence[mne.Evoked],
    tmin: float | None,
    tmax: float | None,
    plus_minus: mne.Evoked | Sequence[mne.Evoked] = (),
) -> NoiseSamples:
    """Return the independent averages' baselines, and the whole of any plus-minus averages."""
    averages = ensure_list(evokeds, "evokeds", mne.Evoked)
    noise_averages = ensure_list(plus_minus, "plus_minus", mne.Evoked)
    info, bads = pick_good_channels([evoked.info for evoked in (*averages, *noise_averages)])
    for evoked in (*averages, *noise_averages):
        if not evoked.nave > 0:
            raise ValueError(f"nave is {evoked.nave}; set it to the number of trials averaged.")
    values, rank_samples = [], []
    for evoked in select_independent_averages(averages, info.ch_names):
        rank_samples.append(np.sqrt(evoked.nave) * evoked.get_data(info.ch_names))
        # With a plus-minus average, an average that starts at zero needs no baseline.
        if not (noise_averages and tmin is None and tmax is None and evoked.times[0] >= 0):
            values.append(rank_samples[-1][:, _get_baseline_slice(evoked.times, tmin, tmax)])
    for evoked in noise_averages:
        rank_samples.append(np.sqrt(evoked.nave) * evoked.get_data(info.ch_names))
        offset = 0 if evoked.baseline else rank_samples[-1].mean(1, keepdims=True)
        values.append(rank_samples[-1] - offset)
    if not values:
        raise ValueError("All of evokeds are standard errors; give the averages themselves.")
    return NoiseSamples(info, bads, np.hstack(values), np.hstack(rank_samples))
