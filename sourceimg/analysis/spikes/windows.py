"""Read windows around the events of a continuous recording, and noise windows between them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import mne
import numpy as np

from ..._utils.spelling import find_closest_match
from ...sensors.noise.samples import NoiseSamples
from ...sensors.preprocessing.rejection import get_drop_reasons

# In seconds from a spike's peak: the epoch, and a baseline that ends before any rising phase.
WINDOW, BASELINE = (-0.2, 0.15), (-0.2, -0.1)
# Noise windows exclude this interval around each event, which covers the slow wave.
GUARD = (-0.2, 0.6)
# Noise is sampled at the latencies of a rising phase, since baseline correction makes its variance
# depend on latency.
NOISE_TIMES = np.linspace(-0.05, 0, 6)
NOISE_STEP = 0.1
MIN_NOISE_WINDOWS, MAX_NOISE_WINDOWS = 30, 1500
MAX_SPIKES = 5000


def to_event_samples(raw: mne.io.BaseRaw, events: Any) -> np.ndarray:
    """Return sorted sample numbers from an annotation name, an events array or sample numbers."""
    if isinstance(events, str):
        names = sorted(set(map(str, raw.annotations.description)))
        if events not in names:
            hint = (
                f"did you mean {find_closest_match(events, names)!r}?" if names else "it has none."
            )
            raise ValueError(f"The recording has no annotation {events!r}; {hint}")
        events, _ = mne.events_from_annotations(raw, {events: 1}, regexp=None, verbose="error")
    samples = np.asarray(events)
    if samples.size and (samples.dtype.kind not in "iu" or samples.shape[1:] not in ((), (3,))):
        raise ValueError(
            "events must be an annotation name, an MNE events array or integer sample numbers; "
            "convert seconds with raw.time_as_index(times) + raw.first_samp."
        )
    samples = np.sort(samples[:, 0] if samples.ndim == 2 else samples.ravel()).astype(int)
    if len(outside := samples[(samples < raw.first_samp) | (samples > raw.last_samp)]):
        raise ValueError(
            f"The event at sample {outside[0]} is outside the recording ({raw.first_samp} to "
            f"{raw.last_samp}); sample numbers include raw.first_samp, as in MNE's events."
        )
    return samples


def _read_windows(
    raw: mne.io.BaseRaw, names: list[str], samples: np.ndarray, start: int, end: int
) -> Iterator[tuple[int, np.ndarray]]:
    """Yield each distinct sample whose window avoids breaks and bad segments, with its data."""
    samples, n_times = np.unique(samples), int(end - start + 1)
    starts = samples + start - raw.first_samp
    rows = mne.pick_channels(raw.ch_names, names, ordered=True)
    drop_reasons = get_drop_reasons(raw, starts, n_times)
    for sample, first, reason in zip(samples.tolist(), starts.tolist(), drop_reasons, strict=True):
        if not reason:
            yield sample, raw.get_data(rows, first, first + n_times, verbose="error")


def get_sample_offsets(times: tuple[float, float], sfreq: float) -> np.ndarray:
    """Return the sample offsets from time zero that span the interval ``times``."""
    return np.arange(round(times[0] * sfreq), round(times[1] * sfreq) + 1)


@dataclass(frozen=True, eq=False)
class SpikeWindow:
    """The data around one event, padded so that it can be recentred on the spike's peak.

    Attributes
    ----------
    data : array, shape (n_channels, n_times)
    event_index : int
        The index of the event's sample in ``data``.
    sfreq : float
    """

    data: np.ndarray
    event_index: int
    sfreq: float

    def extract_epoch(self, shift: int) -> np.ndarray:
        """Return the baseline-corrected ``WINDOW`` at ``shift`` samples from the event."""
        centre = self.event_index + shift
        baseline = self.data[:, centre + get_sample_offsets(BASELINE, self.sfreq)].mean(
            axis=1, keepdims=True
        )
        return self.data[:, centre + get_sample_offsets(WINDOW, self.sfreq)] - baseline


def read_spike_windows(
    raw: mne.io.BaseRaw, names: list[str], samples: np.ndarray, max_shift: int
) -> list[SpikeWindow | None]:
    """Return each event's window, padded by ``max_shift`` samples; None if it is unusable."""
    sfreq = raw.info["sfreq"]
    start, end = get_sample_offsets(WINDOW, sfreq)[[0, -1]] + [-max_shift, max_shift]
    windows = dict(_read_windows(raw, names, samples, start, end))
    usable = {sample for sample, data in windows.items() if np.isfinite(data).all()}
    return [
        SpikeWindow(windows[sample], -start, sfreq) if sample in usable else None
        for sample in samples
    ]


def _find_spike_free_samples(raw: mne.io.BaseRaw, event_samples: np.ndarray) -> np.ndarray:
    sfreq = raw.info["sfreq"]
    lead = -get_sample_offsets(BASELINE, sfreq)[0]
    centres = np.arange(raw.first_samp + lead, raw.last_samp, max(round(NOISE_STEP * sfreq), 1))
    first = np.searchsorted(event_samples, centres - lead - GUARD[1] * sfreq)
    return centres[first == np.searchsorted(event_samples, centres - GUARD[0] * sfreq)]


def collect_noise_samples(
    runs: Sequence[mne.io.BaseRaw],
    event_samples: Sequence[np.ndarray],
    info: mne.Info,
    bads: list[str],
) -> NoiseSamples:
    """Return noise samples from spike-free windows, baseline-corrected like the spikes."""
    sfreq, values = info["sfreq"], []
    baseline = get_sample_offsets(BASELINE, sfreq)
    indices = np.unique(np.round(NOISE_TIMES * sfreq).astype(int)) - baseline[0]
    spike_free = [
        _find_spike_free_samples(raw, events)
        for raw, events in zip(runs, event_samples, strict=True)
    ]
    stride = max(-(-sum(map(len, spike_free)) // MAX_NOISE_WINDOWS), 1)
    for raw, centres in zip(runs, spike_free, strict=True):
        for _, data in _read_windows(raw, info.ch_names, centres[::stride], baseline[0], 0):
            if np.isfinite(data).all():
                values.append(
                    data[:, indices] - data[:, : len(baseline)].mean(axis=1, keepdims=True)
                )
    if len(values) < MIN_NOISE_WINDOWS:
        raise ValueError(
            f"Only {len(values) * NOISE_STEP:.1f} s of good data lie between the spikes, but the "
            f"noise covariance requires {MIN_NOISE_WINDOWS * NOISE_STEP:g} s; pass a longer "
            "recording."
        )
    samples = np.hstack(values)
    return NoiseSamples(info, bads, samples, samples)
