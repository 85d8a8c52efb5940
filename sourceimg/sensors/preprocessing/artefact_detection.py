"""Detection of blinks and heartbeats."""

import warnings

import mne
import numpy as np

from ..._utils.checks import check_type
from ..._utils.parallel import thread_pool

_BLINK_BAND, _MIN_BLINK_AMPLITUDE = (1.0, 10.0), 40e-6
_QRS_BAND = (8.0, 25.0)
# In seconds. The duration covers about a hundred beats.
_ECG_DURATION, _MAX_RR_INTERVAL, _MIN_RR_INTERVAL = 120.0, 2.0, 0.3


def find_blinks(raw: mne.io.BaseRaw) -> np.ndarray:
    """Return the samples of the blinks, from the EOG or the two most anterior EEG channels.

    ``mne.preprocessing.find_eog_events`` runs on the channel with the largest peaks from 1 to
    10 Hz. Its default threshold finds events in noise too, so a peak must also exceed 40 µV and
    five robust standard deviations.

    Parameters
    ----------
    raw : mne.io.Raw
        The recording.

    Returns
    -------
    samples : array of int
        Including ``raw.first_samp``, as in MNE's events.
    """
    check_type("raw", raw, mne.io.BaseRaw, "a continuous recording")
    eeg, sfreq = mne.pick_types(raw.info, eeg=True), raw.info["sfreq"]
    anterior = np.array([raw.info["chs"][pick]["loc"][1] for pick in eeg])
    frontal = eeg[np.argsort(-np.nan_to_num(anterior))[:2]] if np.any(anterior > 0) else []
    if not len(picks := [*mne.pick_types(raw.info, eog=True), *frontal]):
        raise ValueError("Finding blinks needs an EOG channel, or EEG with positions; set a type.")
    data = _interpolate_non_finite(raw.get_data(picks))
    amplitudes = np.abs(_filter_traces(data, sfreq, _BLINK_BAND))
    row = np.quantile(amplitudes, 0.995, axis=1).argmax()
    threshold = max(5 * 1.4826 * np.median(amplitudes[row]), _MIN_BLINK_AMPLITUDE)
    if amplitudes[row].max() <= threshold:
        return np.empty(0, int)
    eog = mne.io.RawArray(data[[row]], mne.create_info(1, sfreq, "eog"), verbose="error")
    # MNE convolves two long kernels by many dot products, which multithreaded BLAS slows down.
    with warnings.catch_warnings(), thread_pool(1):
        warnings.filterwarnings("ignore", "filter_length")  # MNE's is 10 s, whatever the data
        peaks = mne.preprocessing.find_eog_events(eog, thresh=threshold, verbose="error")[:, 0]
    return peaks[amplitudes[row, peaks] > threshold] + raw.first_samp


def find_heartbeats(raw: mne.io.BaseRaw) -> np.ndarray:
    """Return the samples of the heartbeats in the first two minutes, from the ECG or the MEG.

    The trace is the first good ECG channel, or else the mean of the magnetometers or, without any,
    of the gradiometers. A beat is a peak from 8 to 25 Hz of at least half the median peak height.
    Segments annotated as bad are skipped. ``mne.preprocessing.find_ecg_events`` is not used: it
    misses beats less than 0.5 s apart, and takes its threshold from the first three seconds.

    Parameters
    ----------
    raw : mne.io.Raw
        The recording.

    Returns
    -------
    samples : array of int
        Including ``raw.first_samp``, as in MNE's events.
    """
    from scipy.signal import find_peaks

    check_type("raw", raw, mne.io.BaseRaw, "a continuous recording")
    choices = [mne.pick_types(raw.info, ecg=True)[:1]]
    choices += [mne.pick_types(raw.info, meg=kind, ref_meg=False) for kind in ("mag", "grad")]
    if (picks := next(filter(len, choices), None)) is None:
        raise ValueError("Finding heartbeats needs an ECG channel or MEG; set a channel's type.")
    sfreq = raw.info["sfreq"]
    stop = round(_ECG_DURATION * sfreq)
    data = raw.get_data(picks, 0, stop, reject_by_annotation="NaN", verbose="error").mean(axis=0)
    # Each valid window contains a beat, so the median of their maxima is robust to artefacts.
    starts = np.arange(0, len(data), round(_MAX_RR_INTERVAL * sfreq))
    valid = np.maximum.reduceat(data, starts) > np.minimum.reduceat(data, starts)
    (trace,) = _filter_traces(_interpolate_non_finite(data[None]), sfreq, _QRS_BAND)
    if not valid.any():
        return np.empty(0, int)
    height, sign = max(
        (np.median(np.maximum.reduceat(sign * trace, starts)[valid]), sign) for sign in (1, -1)
    )
    peaks = find_peaks(sign * trace, height / 2, distance=_MIN_RR_INTERVAL * sfreq)[0]
    return peaks + raw.first_samp


def _interpolate_non_finite(data: np.ndarray) -> np.ndarray:
    """Interpolate NaN linearly, in place; zero-filling would add steps that resemble artefacts."""
    for row, missing in zip(data, ~np.isfinite(data), strict=True):
        if missing.any():
            known = np.flatnonzero(~missing)
            row[missing] = np.interp(missing.nonzero()[0], known, row[known]) if len(known) else 0
    return data


def _filter_traces(data: np.ndarray, sfreq: float, band: tuple[float, float]) -> np.ndarray:
    if sfreq <= 2 * band[1]:
        raise ValueError(f"Detection requires sfreq above {2 * band[1]:g} Hz, got {sfreq:g}.")
    return mne.filter.filter_data(data - data[:, :1], sfreq, *band, verbose="error")
