"""Split a long interval into half-overlapping windows, and blend their results."""

from collections.abc import Iterable

import mne
import numpy as np

MAX_SAMPLES = 2000
MAX_WINDOWS = 1000
# The independent samples of a default window. More would mask a brief, weak source.
DEFAULT_INDEPENDENT_SAMPLES = 256


def split_windows(samples: np.ndarray, info: mne.Info, length: float | None) -> list[np.ndarray]:
    """Split samples into windows of ``length`` seconds; up to 1.5 lengths form one window."""
    sfreq = info["sfreq"]
    if length is None:
        rate = min(2 * info["lowpass"], sfreq)
        length = min(DEFAULT_INDEPENDENT_SAMPLES / rate, MAX_SAMPLES // 1.5 / sfreq)
    size = max(round(min(length * sfreq, len(samples))), 1)
    if len(samples) <= 1.5 * size:
        size = len(samples)
    if size > MAX_SAMPLES:
        raise ValueError(
            f"A window of {size} samples is over the limit of {MAX_SAMPLES}; shorten window, or "
            "decimate the data."
        )
    n_windows = round((len(samples) - size) / max(size / 2, 1)) + 1
    if n_windows > MAX_WINDOWS:
        raise ValueError(
            f"The time from tmin to tmax needs {n_windows} windows, over the limit of "
            f"{MAX_WINDOWS}; fit a shorter time and use posterior.apply for the rest."
        )
    starts = np.linspace(0, len(samples) - size, n_windows).round().astype(int)
    return [samples[start : start + size] for start in starts]


def blend_windows(windows: list[np.ndarray], values: Iterable[np.ndarray | None]) -> np.ndarray:
    """Overlap-add the windows' values along the last axis, with a normalised sin² taper.

    A value of ``None`` counts as zeros.
    """
    first, size = windows[0][0], len(windows[0])
    taper = np.sin(np.pi * (np.arange(size) + 0.5) / size) ** 2
    weight = np.bincount(np.concatenate(windows) - first, np.tile(taper, len(windows)))
    total = np.zeros(0)
    for window, value in zip(windows, values, strict=True):
        if value is not None:
            if total.size == 0:
                total = np.zeros((*value.shape[:-1], len(weight)))
            span = slice(window[0] - first, window[0] - first + size)
            total[..., span] += value * (taper / weight[span])
    return total
