"""Peak detection, rising phase and alignment of spikes, on whitened data."""

from collections.abc import Sequence

import numpy as np

from .windows import BASELINE, WINDOW, SpikeWindow, get_sample_offsets

# The rising phase, in fractions of the peak amplitude. At its peak a spike has often propagated.
RISING_PHASE = (0.4, 0.85)
N_ALIGNMENT_PASSES = 3
# The interval around the peak, in seconds, on which spikes are aligned.
ALIGNMENT_WINDOW = (-0.04, 0.02)


def find_peak_shift(window: SpikeWindow, whitener: np.ndarray, max_shift: int) -> int:
    """Return the offset in samples from the event to the maximum of the whitened power."""
    baseline = window.event_index + get_sample_offsets(BASELINE, window.sfreq)
    data = window.data[:, window.event_index - max_shift : window.event_index + max_shift + 1]
    whitened = whitener @ (data - window.data[:, baseline].mean(axis=1, keepdims=True))
    return int(np.sum(whitened**2, axis=0).argmax()) - max_shift


def find_rising_phase(whitened: np.ndarray, sfreq: float) -> np.ndarray:
    """Return the sample indices of the rising phase in a whitened ``WINDOW``.

    The amplitude is the noise-corrected norm over channels, so the topography may change during the
    rise. At least one sample before the peak is returned.
    """
    times = get_sample_offsets(WINDOW, sfreq)
    peak, earliest = np.searchsorted(times, [0, round(BASELINE[1] * sfreq)])
    power = np.sum(whitened**2, axis=0)
    noise = min(max(np.median(power[: earliest + 1]), len(whitened)), power[peak] / 2)
    amplitude = np.sqrt(np.maximum(power - noise, 0) / max(power[peak] - noise, 1e-300))
    last = peak - 1
    while last > earliest and amplitude[last] > RISING_PHASE[1]:
        last -= 1
    if amplitude[last] < RISING_PHASE[0] and last + 1 < peak:
        return np.array([last + 1])
    first = last
    # Stop at a local minimum: earlier samples are noise or a preceding wave.
    while first > earliest and RISING_PHASE[0] <= amplitude[first - 1] < amplitude[first]:
        first -= 1
    return np.arange(first, last + 1)


def align_shifts(
    windows: Sequence[SpikeWindow], shifts: np.ndarray, whitener: np.ndarray, max_shift: int
) -> np.ndarray:
    """Align each spike to the mean of the others, and the peak of the mean to time zero."""
    offsets = get_sample_offsets(ALIGNMENT_WINDOW, windows[0].sfreq)
    span = np.arange(offsets[0] - max_shift, offsets[-1] + max_shift + 1)
    zero = -get_sample_offsets(WINDOW, windows[0].sfreq)[0]
    views = []
    for window, shift in zip(windows, shifts, strict=True):
        baseline = window.data[:, window.event_index + shift] - window.extract_epoch(shift)[:, zero]
        whitened = whitener @ (window.data[:, window.event_index + span] - baseline[:, None])
        views.append(np.lib.stride_tricks.sliding_window_view(whitened, len(offsets), axis=1))
    lags = shifts + max_shift
    total = np.sum([view[:, lag] for view, lag in zip(views, lags, strict=True)], axis=0)
    for _ in range(N_ALIGNMENT_PASSES):
        for index, view in enumerate(views):
            # Leave this spike out, or its own noise would bias it towards its current lag.
            total -= view[:, lags[index]]
            lags[index] = np.einsum("rlt,rt->l", view, total).argmax()
            total += view[:, lags[index]]
    return np.clip(
        lags + offsets[np.sum(total**2, axis=0).argmax()] - max_shift, -max_shift, max_shift
    )
