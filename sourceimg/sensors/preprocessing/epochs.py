"""Epoching and baseline correction (thesis 5.4.5)."""

from collections.abc import Sequence

import mne
import numpy as np

from ..._utils.docs import fill_doc
from ..io.events import check_events_present, read_events
from .decimation import Decimation, check_trial_memory, choose_decimation
from .filtering import Band, read_filtered
from .head_position import find_central_run, make_realignment
from .rejection import drop_non_finite_trials, get_drop_reasons

Baseline = tuple[float | None, float | None] | None


def make_epochs(
    raw: mne.io.BaseRaw,
    events: int | str | Sequence[int | str],
    *,
    tmin: float,
    tmax: float,
    band: Band | None = None,
    stim_channel: str | None = None,
    decim: Decimation = "auto",
) -> mne.BaseEpochs:
    """Extract epochs around `events` and subtract each one's mean up to time zero.

    Parameters
    ----------
    raw : mne.io.Raw
        The recording. It is not changed, and need not be in memory.
    events : int | str | sequence of int | str
        Codes, or names of annotations, which may hold ``*``.
    tmin, tmax : float
        The start and end of a trial, in seconds from its event.
    band : Band | None
        The filter. The result equals that of filtering the whole recording.
    stim_channel : str | None
        The channel with the codes, if it is not the one that MNE picks.
    decim : int | "auto"
        Keep every `decim`-th sample, counted from the event; 1 keeps all. "auto" is the largest
        factor that leaves a sampling rate of five times ``band.lowpass``.

    Returns
    -------
    epochs : mne.Epochs
        In memory, without the trials that overlap an annotation starting with "bad". Projectors
        are not applied.
    """
    if np.ndim(events) > 1:
        raise ValueError("events holds codes or names; cut_trials takes MNE's array of events.")
    events = [events] if isinstance(events, str | int | np.integer) else events
    recorded = read_events(raw, stim_channel=stim_channel)
    check_events_present(events, [recorded])
    samples = recorded.matching(events)
    codes = np.zeros(len(samples), int)
    for code, event in reversed(list(enumerate(events, 1))):
        codes[np.isin(samples, recorded.matching([event]))] = code
    event_id = {str(event): code for code, event in enumerate(events, 1)}
    event_array = np.c_[samples, 0 * samples, codes]
    return cut_trials([raw], [event_array], tmin, tmax, band=band, event_id=event_id, decim=decim)


@fill_doc
def cut_trials(
    raws: Sequence[mne.io.BaseRaw],
    events: Sequence[np.ndarray],
    tmin: float,
    tmax: float,
    *,
    band: Band | None = None,
    baseline: Baseline = (None, 0),
    event_id: dict[str, int] | None = None,
    decim: Decimation = "auto",
    n_jobs: int | None = None,
) -> mne.BaseEpochs:
    """Filter and epoch several runs, reading only the required chunks from disk.

    Parameters
    ----------
    raws : sequence of mne.io.Raw
        Runs with the same channels. MEG runs are realigned to the most central head position.
    events : sequence of array, shape (n_events, 3)
        MNE's events for each run, in order of time.
    tmin, tmax, band
        As in `make_epochs`.
    baseline : tuple | None
        The times whose mean is subtracted; ``None`` in it stands for the trial's edge.
    event_id : dict | None
        Names for the codes.
    decim
        As in `make_epochs`.
    %(n_jobs)s

    Returns
    -------
    epochs : mne.Epochs
        Its ``drop_log`` has an entry for each event. Event samples are cumulative over runs.
    """
    if not 0 < len(raws) == len(events):
        raise ValueError(f"events must have one array per run, got {len(events)} for {len(raws)}.")
    if not -np.inf < tmin <= tmax < np.inf:
        raise ValueError(
            f"tmin must not exceed tmax and both must be finite, got {tmin:g}, {tmax:g}."
        )
    band = band or Band()
    info = raws[find_central_run([raw.info for raw in raws])].info
    decim, first, n_times = plan_trial_samples(info, tmin, tmax, band, baseline, decim)
    span = decim * (n_times - 1) + 1
    starts = [
        run[:, 0] + decim * first - raw.first_samp for raw, run in zip(raws, events, strict=True)
    ]
    logs = [get_drop_reasons(raw, run, span) for raw, run in zip(raws, starts, strict=True)]
    usable = [np.array([not reasons for reasons in log], bool) for log in logs]
    if not (n_trials := sum(run.sum() for run in usable)):
        raise ValueError(
            f"No trial from {tmin:g} to {tmax:g} s fits in the good parts of the recording; "
            "check that these times are in seconds."
        )
    check_trial_memory(n_trials, len(info.ch_names), n_times, copies=1)
    data = np.empty((n_trials, len(info.ch_names), n_times))
    kernel = band.make_kernel(info["sfreq"])
    parts = np.split(data, np.cumsum([run.sum() for run in usable])[:-1])
    for raw, start, is_usable, part in zip(raws, starts, usable, parts, strict=True):
        read_filtered(raw, kernel, start[is_usable], part, decim=decim, n_jobs=n_jobs)
        if realign := make_realignment(raw.info, info):
            for trial in part:
                realign(trial)

    ends = np.cumsum([0, *(raw.last_samp + 1 for raw in raws[:-1])])
    joined = np.vstack([run + [end, 0, 0] for run, end in zip(events, ends, strict=True)])
    drop_log = [reasons for log in logs for reasons in log]
    info = mne.Info({**band.make_filtered_info(info), "sfreq": info["sfreq"] / decim})
    epochs = make_epochs_array(data, info, first, joined, event_id, drop_log)
    return subtract_baseline(drop_non_finite_trials(epochs), baseline)


def plan_trial_samples(
    info: mne.Info, tmin: float, tmax: float, band: Band, baseline: Baseline, decim: Decimation
) -> tuple[int, int, int]:
    """Return the decimation factor, and the first index and the count of the retained samples."""
    start, stop = baseline or (None, None)
    baseline_duration = (tmax if stop is None else stop) - (tmin if start is None else start)
    decim = choose_decimation(decim, info, band, tmax - tmin, baseline_duration)
    first, last = (round(time * info["sfreq"]) for time in (tmin, tmax))
    first, last = -(-first // decim), last // decim
    if last < first:
        raise ValueError(f"decim={decim} leaves no sample from {tmin:g} to {tmax:g} s.")
    return decim, first, last - first + 1


def make_epochs_array(
    data: np.ndarray,
    info: mne.Info,
    first: int,
    events: np.ndarray,
    event_id: dict[str, int] | None,
    drop_log: Sequence[Sequence[str]],
) -> mne.BaseEpochs:
    """Wrap `data`, the trials of the events with an empty `drop_log` entry, without a copy."""
    selection = np.flatnonzero([not reasons for reasons in drop_log])
    return mne.EpochsArray(
        data,
        info,
        events[selection],
        first / info["sfreq"],
        event_id,
        proj=False,
        on_missing="ignore",
        selection=selection,
        drop_log=tuple(map(tuple, drop_log)),
        verbose="error",
    )


def subtract_baseline(
    inst: mne.BaseEpochs | mne.Evoked, baseline: Baseline = (None, 0)
) -> mne.BaseEpochs | mne.Evoked:
    """Subtract each trial's mean over the baseline with ``inst.apply_baseline``.

    Parameters
    ----------
    inst : mne.Epochs | mne.Evoked
        The data, which are modified in place.
    baseline : tuple | None
        The interval in seconds, in which ``None`` is the trial's edge. ``None`` subtracts nothing.

    Returns
    -------
    inst : mne.Epochs | mne.Evoked
        The same object.
    """
    if baseline is None:
        return inst
    start = inst.times[0] if baseline[0] is None else baseline[0]
    stop = inst.times[-1] if baseline[1] is None else baseline[1]
    tolerance = 1e-3 / inst.info["sfreq"]
    inside = np.flatnonzero((inst.times >= start - tolerance) & (inst.times <= stop + tolerance))
    if len(inside) < 2:
        raise ValueError(
            f"The data, from {inst.times[0]:g} to {inst.times[-1]:g} s, have no baseline from "
            f"{start:g} to {stop:g} s; give their time zero, or another baseline."
        )
    if isinstance(inst, mne.BaseEpochs):
        inst.load_data()
    # MNE compares times exactly, so it would omit an edge sample stored in single precision.
    inst.apply_baseline(tuple(inst.times[inside[[0, -1]]]), verbose="error")
    inst.baseline = (float(max(start, inst.times[0])), float(min(stop, inst.times[-1])))
    return inst
