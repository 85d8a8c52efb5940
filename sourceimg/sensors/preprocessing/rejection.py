"""Trial rejection by annotation, amplitude and variance (thesis 5.4.5)."""

from collections.abc import Mapping

import mne
import numpy as np

from ..._utils.checks import check_type
from ..channel_types import SENSOR_TYPES
from ..data_access import check_has_trials, get_data_view
from .filtering import find_segment_boundaries, get_annotation_spans

LARGEST_VARIANCE = "largest variance"
OUTLIER = "outlier"
_OUT_OF_BOUNDS, _ANNOTATED = "outside the recording", "marked as bad"
_BOUNDARY = "across a break"
_NON_FINITE = "not a number"
# Any other drop_log entry is the name of a channel that exceeded its limit.
DROP_REASONS = (LARGEST_VARIANCE, OUTLIER, _OUT_OF_BOUNDS, _ANNOTATED, _BOUNDARY, _NON_FINITE)
# The median of fewer trials is unreliable.
_MIN_TRIALS_FOR_OUTLIERS = 5
_MAX_AMPLITUDE_LIMITS = {"mag": 1e-6, "grad": 1e-4, "eeg": 0.1, "eog": 0.1, "ecg": 0.1}


def reject_trials(
    epochs: mne.BaseEpochs,
    *,
    amplitude: Mapping[str, float] | None = None,
    fraction: float = 0.0,
    outlier: float = 0.0,
) -> mne.BaseEpochs:
    """Drop trials by amplitude, then outliers, then the fraction with the largest variance.

    Parameters
    ----------
    epochs : mne.Epochs
        The trials. They are not changed.
    amplitude : dict | None
        The largest peak-to-peak amplitude allowed for each channel type, in V, T or T/m.
    fraction : float
        The fraction of trials to drop, rounded to a count, such as 0.2. Trials are
        ranked by the largest variance of any good channel, relative to its sensor type's median.
    outlier : float
        Drop a trial whose largest standard deviation is more than this many times that of the
        median trial with the same event code; 0 for none.

    Returns
    -------
    retained : mne.Epochs
        At least one trial. Its ``drop_log`` has the reason for each dropped trial.
    """
    loaded = epochs if epochs.preload else epochs.copy().load_data()
    check_has_trials(loaded)
    rejected = find_bad_trials(loaded, amplitude=amplitude, fraction=fraction, outlier=outlier)
    return _drop_trials(loaded, rejected)


def check_amplitudes(limits: Mapping[str, float]) -> None:
    """Raise ValueError for `limits` so large that they must be in µV or fT."""
    check_type("amplitude", limits, Mapping, "a limit for each channel type, as {'eeg': 150e-6}")
    for kind, limit in limits.items():
        if limit > _MAX_AMPLITUDE_LIMITS.get(kind, np.inf):
            raise ValueError(
                f"{kind} = {limit:g} would reject nothing; give limits in V, T and T/m, such as "
                "eeg = 150e-6, mag = 4e-12 and grad = 4e-10."
            )


def find_bad_trials(
    epochs: mne.BaseEpochs,
    *,
    amplitude: Mapping[str, float] | None = None,
    fraction: float = 0.0,
    outlier: float = 0.0,
) -> dict[int, tuple[str, ...]]:
    """Map the index of each trial that `reject_trials` drops to its channels or its reason."""
    if not 0 <= fraction < 1:
        raise ValueError(f"fraction must be in [0, 1), got {fraction:g}.")
    data, names = get_data_view(epochs), np.array(epochs.ch_names)
    types = np.array(epochs.get_channel_types())
    good = ~np.isin(names, epochs.info["bads"])
    rejected: dict[int, tuple[str, ...]] = {}
    if amplitude:
        check_amplitudes(amplitude)
        if absent := set(amplitude) - set(types):
            raise ValueError(
                f"There are no {min(absent)} channels to reject trials by; the types are "
                f"{', '.join(np.unique(types))}."
            )
        limits = np.where(good, [amplitude.get(kind, np.inf) for kind in types], np.inf)
        exceeds_limit = np.ptp(data, axis=2) > limits
        rejected = {i: tuple(names[m].tolist()) for i, m in enumerate(exceeds_limit) if m.any()}
        if len(rejected) == len(data):
            raise ValueError(
                f"Every trial exceeds the amplitude limits {dict(amplitude)}; check that they "
                "and the data are in V, T and T/m, raise them, or mark the noisy channels as bad."
            )
    if not fraction and not outlier:
        return rejected

    remaining = np.setdiff1d(np.arange(len(data)), list(rejected))
    centred = (data[index] - data[index].mean(axis=1, keepdims=True) for index in remaining)
    variance = np.array([np.einsum("ct,ct->c", trial, trial) for trial in centred])
    groups = [good & (types == kind) for kind in SENSOR_TYPES]
    largest = np.array([variance[:, group].max(axis=1) for group in groups if group.any()])
    codes, is_outlier = epochs.events[remaining, 2], np.zeros(len(remaining), bool)
    for code in np.unique(codes) if outlier else ():
        if (same_code := codes == code).sum() >= _MIN_TRIALS_FOR_OUTLIERS:
            is_outlier[same_code] = _compute_variance_ratio(largest[:, same_code]) > outlier**2
    rejected |= dict.fromkeys(remaining[is_outlier].tolist(), (OUTLIER,))
    remaining, largest = remaining[~is_outlier], largest[:, ~is_outlier]
    if n_dropped := min(round(fraction * len(remaining)), len(remaining) - 1):
        worst = remaining[np.argsort(_compute_variance_ratio(largest))[-n_dropped:]]
        rejected |= dict.fromkeys(worst.tolist(), (LARGEST_VARIANCE,))
    return rejected


def _compute_variance_ratio(largest: np.ndarray) -> np.ndarray:
    """Return each trial's largest variance relative to the median trial, over sensor types."""
    return (largest / np.maximum(np.median(largest, axis=1, keepdims=True), 1e-60)).max(axis=0)


def _drop_trials(epochs: mne.BaseEpochs, rejected: Mapping[int, tuple[str, ...]]) -> mne.BaseEpochs:
    """Return a copy of `epochs` without the `rejected` trials, with their reasons in the log."""
    log = list(epochs.drop_log)
    for index, reasons in rejected.items():
        log[epochs.selection[index]] = reasons
    indices = np.delete(np.arange(len(epochs)), list(rejected))
    retained = epochs[indices] if rejected else epochs.copy()
    retained.drop_log, retained.event_id = tuple(log), dict(epochs.event_id)
    return retained


def get_drop_reasons(
    raw: mne.io.BaseRaw, starts: np.ndarray, n_times: int
) -> list[tuple[str, ...]]:
    """Return the ``drop_log`` entry of each trial of `n_times` samples; empty if it is usable."""
    stops, edges = starts + n_times, find_segment_boundaries(raw)
    spans = get_annotation_spans(raw, ("bad",))
    n_started = np.searchsorted(np.sort(spans[:, 0]), stops)
    n_ended = np.searchsorted(np.sort(spans[:, 1]), starts, side="right")
    masks = {
        _OUT_OF_BOUNDS: (starts < 0) | (stops > raw.n_times),
        _BOUNDARY: np.searchsorted(edges, starts, "right") < np.searchsorted(edges, stops),
        _ANNOTATED: n_started > n_ended,
    }
    return [tuple(reason for reason in masks if masks[reason][i])[:1] for i in range(len(starts))]


def get_usable_mask(raw: mne.io.BaseRaw, starts: np.ndarray, n_times: int) -> np.ndarray:
    """Return whether each trial has no reason to be dropped; see `get_drop_reasons`."""
    return np.array([not reasons for reasons in get_drop_reasons(raw, starts, n_times)], bool)


def drop_non_finite_trials(epochs: mne.BaseEpochs) -> mne.BaseEpochs:
    """Drop trials with NaN or infinity in a good sensor; zero other non-finite channels."""
    sensors = mne.pick_types(epochs.info, meg=True, eeg=True, ref_meg=False)
    rejected = {}
    for index, trial in enumerate(get_data_view(epochs)):
        if (non_finite := ~np.isfinite(trial.sum(axis=1))).any():
            trial[non_finite] = 0
            if non_finite[sensors].any():
                rejected[index] = (_NON_FINITE,)
    if len(rejected) == len(epochs):
        raise ValueError("Every trial contains NaN or infinity; mark the affected channels as bad.")
    return _drop_trials(epochs, rejected) if rejected else epochs
