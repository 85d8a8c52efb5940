"""The trial structure of CTF data sets, which MNE reads as one continuous recording."""

import struct
from pathlib import Path

import mne
import numpy as np

from ..averages import PLUS_MINUS, as_average

# In the .res4 file: trials averaged, samples a trial, trials stored, samples before the trigger.
_HEADER = struct.Struct(">776x h 510x i 20x h 2x i")
_MAX_NOISE_VARIANCE_RATIO = 3.0


def unpack_ctf_trials(raw: mne.io.BaseRaw, directory: Path) -> mne.io.BaseRaw | list[mne.Evoked]:
    """Return the averages of an averaged data set, or else `raw` with its trials annotated.

    Each stored trial gets the annotation ``trial`` at its trigger and a boundary at its end. A
    stored average is followed by its standard deviation or its plus-minus average.
    """
    with next(directory.glob("*.res4")).open("rb") as file:
        n_averaged, n_times, n_stored, n_before = _HEADER.unpack(file.read(_HEADER.size))
    sfreq = raw.info["sfreq"]
    if n_averaged <= 1:
        if n_stored > 1 and n_before > 0:
            starts = raw.first_time + np.arange(0, raw.n_times, n_times) / sfreq
            raw.annotations.append(starts[1:], 0.0, "EDGE of trial")
            raw.annotations.append(starts + n_before / sfreq, 0.0, "trial")
        return raw

    meg = mne.pick_types(raw.info, meg=True, ref_meg=False)
    averages: list[mne.Evoked] = []
    for start in range(0, raw.n_times - n_times + 1, n_times):
        average = as_average(raw, n_before / sfreq, n_averaged, start=start, n_times=n_times)
        if averages and (average.data[meg] >= 0).all():
            continue
        if averages and n_before > 1 and _is_noise(average.data[meg], n_before):
            average.comment = PLUS_MINUS
        elif averages:
            average.comment = f"average {len(averages)}"
        averages.append(average)
    return averages


def _is_noise(data: np.ndarray, n_before: int) -> bool:
    """Return whether the variance of every segment is close to that of the baseline."""
    segments = data[:, : data.shape[1] // n_before * n_before].reshape(len(data), -1, n_before)
    variances = segments.var(axis=2).mean(axis=0)
    return bool(variances.max() < _MAX_NOISE_VARIANCE_RATIO * variances[0])
