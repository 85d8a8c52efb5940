"""Events of stimulus channels: ``mne.find_events``, with corrections for real trigger lines."""

import mne
import numpy as np

from ..._utils.checks import check_type
from ..channel_names import find_channels
from .analog_triggers import find_pulses, is_analog

# Neuromag sums its trigger lines in one of these, as a signed 16-bit integer.
_COMPOSITE_CHANNELS = ("STI101", "STI 014")
_UINT16_MASK = 0xFFFF
# A channel that never returns to zero has an idle code if one fills this fraction of the time.
_MIN_IDLE_FRACTION = 0.9


def read_triggers(
    raw: mne.io.BaseRaw, channel: str | None, mask: int | None
) -> dict[str, np.ndarray]:
    """Return a row (sample, code) for each event of `channel`, or of each stimulus channel."""
    if channel is not None:
        check_type("stim_channel", channel, str, "the name of one channel")
        names = find_channels([channel], raw.ch_names)
    else:
        names = [raw.ch_names[pick] for pick in mne.pick_types(raw.info, stim=True, exclude=())]
        names = [name for name in _COMPOSITE_CHANNELS if name in raw.ch_names][:1] or names
    if not names:
        return {}
    traces = raw.get_data(np.array([raw.ch_names.index(name) for name in names]))
    is_bdf = str(raw.filenames[0]).lower().endswith(".bdf")
    events = {}
    for name, trace in zip(names, traces, strict=True):
        trace[~np.isfinite(trace)] = 0
        if 0 < np.abs(trace).max() < 1e-6 * _UINT16_MASK and not is_analog(1e6 * trace):
            trace *= 1e6  # codes that were stored with the unit µV
        if mask is None and is_analog(trace):
            events[name] = find_pulses(trace, raw.info["sfreq"])
        else:
            # BioSemi stores the amplifier's status in the higher bits.
            bits = _UINT16_MASK if mask is None and is_bdf else mask
            events[name] = _select_onsets(_find_steps(trace, name, bits))
    return {name: rows + [raw.first_samp, 0] for name, rows in events.items()}


def _find_steps(trace: np.ndarray, name: str, mask: int | None) -> np.ndarray:
    """Return a row (sample, previous code, code) for each step to a non-zero code."""
    # MNE truncates, and calibration can turn a stored 1 into 0.99999.
    codes = np.rint(trace)
    stim = mne.io.RawArray(codes[None], mne.create_info([name], 1.0, "stim"), verbose="error")
    signed = name in _COMPOSITE_CHANNELS and codes.min() < 0
    return mne.find_events(
        stim, name, consecutive=True, shortest_event=1, mask=mask, uint_cast=signed, verbose="error"
    )


def _select_onsets(steps: np.ndarray) -> np.ndarray:
    idle = _infer_idle_code(steps)
    onsets = steps if idle is None else steps[(steps[:, 2] ^ idle) > (steps[:, 1] ^ idle)]
    # Trigger lines that rise one sample apart produce a spurious transitional code.
    is_valid = np.ones(len(onsets), bool)
    is_valid[:-1] = (onsets[1:, 0] > onsets[:-1, 0] + 1) | (onsets[1:, 1] != onsets[:-1, 2])
    return onsets[is_valid, ::2]


def _infer_idle_code(steps: np.ndarray) -> int | None:
    """Return the code between events, or None if the channel holds each code until the next."""
    if len(steps) < 3 or (steps[1:, 1] == 0).any():
        return 0
    codes, inverse = np.unique(steps[:-1, 2], return_inverse=True)
    durations = np.bincount(inverse, np.diff(steps[:, 0]))
    is_dominant = durations.max() > _MIN_IDLE_FRACTION * durations.sum()
    return int(codes[durations.argmax()]) if is_dominant else None
