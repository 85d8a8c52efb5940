"""The decimation of low-pass filtered trials, and the memory that they take."""

from typing import Literal

import mne

from ..._utils.memory import check_memory
from .filtering import Band

type Decimation = int | Literal["auto"]

# Samples per period of the low-pass edge. MNE's stopband starts at 1.25 times the edge.
_AUTO_SAMPLES_PER_PERIOD, _MIN_SAMPLES_PER_PERIOD = 5.0, 2.5
_MIN_INTERVAL_SAMPLES = 10


def choose_decimation(decim: Decimation, info: mne.Info, band: Band, *durations: float) -> int:
    """Return the decimation factor for data with `info` after the filter `band`.

    "auto" leaves each of `durations`, in seconds, at least ten samples. It ignores
    ``info["lowpass"]``, which may describe a shallow analogue filter.
    """
    sfreq = info["sfreq"]
    if decim == "auto":
        limits = [duration * sfreq / _MIN_INTERVAL_SAMPLES for duration in durations]
        limits.append(sfreq / (_AUTO_SAMPLES_PER_PERIOD * band.lowpass) if band.lowpass else 1)
        return max(int(min(limits) + 1e-9), 1)
    if isinstance(decim, str) or decim < 1 or decim % 1:
        raise ValueError(f"decim must be 'auto' or a positive integer, got {decim!r}.")
    max_lowpass = sfreq / decim / _MIN_SAMPLES_PER_PERIOD
    if decim > 1 and band.make_filtered_info(info)["lowpass"] > max_lowpass:
        raise ValueError(
            f"decim={decim} would cause aliasing at {sfreq / decim:g} Hz; lower decim, or set "
            f"lowpass to at most {max_lowpass:g} Hz."
        )
    return int(decim)


def check_trial_memory(trial_count: int, channel_count: int, n_times: int, copies: float) -> None:
    """Raise `MemoryError` unless `copies` of the trials fit in memory in double precision."""
    check_memory(
        copies * 8 * int(trial_count) * channel_count * n_times,
        f"Processing {trial_count:,} trials of {channel_count} channels and {n_times:,} samples",
        'set a lower lowpass with decim "auto", shorten tmin to tmax, or select fewer events',
    )
