"""Convert opened runs, epochs or averages into named conditions and contrasts."""

import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, compress
from pathlib import Path
from typing import Any

import mne
import numpy as np

from ..._utils.warnings import DataWarning
from ...sensors.averages import (
    PLUS_MINUS,
    choose_averages,
    compute_contrast_nave,
    is_difference,
    pool_averages,
)
from ...sensors.channel_names import format_names, match_pattern
from ...sensors.data_access import Instance, InstanceT, get_data_view, list_metadata
from ...sensors.io.events import NO_CODE, Events, check_events_present, parse_event_code
from ...sensors.preprocessing.decimation import check_trial_memory
from ...sensors.preprocessing.epochs import (
    Baseline,
    cut_trials,
    make_epochs_array,
    plan_trial_samples,
    subtract_baseline,
)
from ...sensors.preprocessing.filtering import Band, filter_band
from ...sensors.preprocessing.head_position import find_central_run, realign_head
from ...sensors.preprocessing.reference import set_reference
from ...sensors.preprocessing.rejection import drop_non_finite_trials, find_bad_trials
from ..config.sensors import SensorConfig, make_condition_names
from .sensor_data import PreprocessingLog, SensorData, TrialSet
from .sensor_runs import get_sensor_names, read_run_events

# Later steps map the stored trials, load them in double precision, and copy their baselines.
_TRIAL_COPIES = 2.5


def pick_sensors(inst: InstanceT, kinds: Sequence[str]) -> InstanceT:
    """Keep the channels of these types, in place."""
    names = get_sensor_names(inst.info, kinds)
    return inst if names == inst.ch_names else inst.pick(names, verbose="error")


def apply_reference(inst: InstanceT, settings: SensorConfig) -> InstanceT:
    """Apply the projectors and the EEG reference, in place."""
    reference = settings.cleaning.reference
    return set_reference(inst, "average" if reference == ["average"] else reference)


def _get_channel_types(settings: SensorConfig, log: PreprocessingLog) -> list[str]:
    """Return the sensor types, and the types that are used only for rejection."""
    return [*log.sensors, *({"eog", "ecg"} & set(settings.epochs.reject))]


def _encode_membership(membership: dict[str, np.ndarray]) -> np.ndarray:
    """Return an event code for each trial; trials in the same conditions get the same code."""
    return np.unique([*membership.values()], axis=1, return_inverse=True)[1].ravel() + 1


def read_trial_events(
    raws: list[Instance], settings: SensorConfig, band: Band, log: PreprocessingLog
) -> list[Events]:
    """Return each run's events, and raise `MemoryError` if the conditions' trials cannot fit."""
    requested = [event for events in settings.conditions.values() for event in events]
    events_by_run, config = read_run_events(settings, raws, requested), settings.epochs
    log.decim, _, n_times = plan_trial_samples(
        raws[0].info, *config.time_limits, band, config.baseline_interval, config.decim
    )
    trial_count = sum(len(run.matching(requested)) for run in events_by_run)
    channel_count = len(get_sensor_names(raws[0].info, log.sensors))
    check_trial_memory(trial_count, channel_count, n_times, _TRIAL_COPIES)
    return events_by_run


def extract_epochs(
    raws: list[Instance],
    events_by_run: list[Events],
    settings: SensorConfig,
    band: Band,
    log: PreprocessingLog,
) -> tuple[mne.BaseEpochs, dict[str, np.ndarray]]:
    """Return the epochs of all conditions, and each condition's event mask."""
    requested = [event for events in settings.conditions.values() for event in events]
    samples = [run.matching(requested) for run in events_by_run]
    membership = {}
    for name, events in settings.conditions.items():
        matches = (run.matching(events) for run in events_by_run)
        membership[name] = np.concatenate([*map(np.isin, samples, matches, strict=True)])
    codes = np.split(_encode_membership(membership), np.cumsum([*map(len, samples)])[:-1])
    epochs = cut_trials(
        [pick_sensors(raw, _get_channel_types(settings, log)) for raw in raws],
        [np.c_[run, 0 * run, code] for run, code in zip(samples, codes, strict=True)],
        *settings.epochs.time_limits,
        band=band,
        baseline=settings.epochs.baseline_interval,
        decim=log.decim,
    )
    return epochs, membership


def _preprocess_epoched(
    insts: list[Instance], settings: SensorConfig, band: Band, log: PreprocessingLog
) -> Baseline:
    """Filter, realign, crop and decimate trials or averages, in place; return the baseline."""
    config, stored_baseline, sfreq = settings.epochs, insts[0].baseline, insts[0].info["sfreq"]
    delay = round(config.delay * sfreq) / sfreq
    reference_info = insts[find_central_run([inst.info for inst in insts])].info.copy()
    for index, inst in enumerate(insts):
        inst = pick_sensors(inst, _get_channel_types(settings, log))
        if band != Band():
            inst = filter_band(inst, band.highpass, band.lowpass, band.line)
        if delay:
            inst.shift_time(-delay)
        insts[index] = realign_head(inst, reference_info)
    start = max(config.tmin or -np.inf, *(inst.times[0] for inst in insts))
    stop = min(config.tmax or np.inf, *(inst.times[-1] for inst in insts))
    for inst in insts:
        if (start, stop) != (inst.times[0], inst.times[-1]):
            inst.crop(start, stop, verbose="error")
    baseline = config.baseline_interval
    # Trials locked to a response, say, have their baseline long before time zero.
    if config.baseline is None and stored_baseline is not None and stored_baseline[1] < 1 / sfreq:
        first, last = max(stored_baseline[0] - delay, start), min(stored_baseline[1] - delay, stop)
        if last - first >= 2 / sfreq:
            baseline = first, last
    if log.kind == "trials" or config.decim != "auto":
        log.decim = plan_trial_samples(insts[0].info, start, stop, band, baseline, config.decim)[0]
    for inst in insts if log.decim > 1 else ():
        inst.decimate(log.decim, verbose="error")
    return baseline


def concatenate_epochs(
    runs: list[Instance], settings: SensorConfig, band: Band, log: PreprocessingLog
) -> tuple[mne.BaseEpochs, dict[str, np.ndarray], list[dict[str, Any]]]:
    """Return the stored epochs of all conditions, each condition's event mask, and the metadata."""
    baseline = _preprocess_epoched(runs, settings, band, log)
    names: list[str] = []
    codes: list[int] = []
    for run in runs:
        name_by_code = {code: name for name, code in run.event_id.items()}
        names += [name_by_code[code] for code in run.events[:, 2]]
        # A name that is a number is the user's code; MNE numbers such events anew.
        user_codes = {code: parse_event_code(name) for code, name in name_by_code.items()}
        user_codes |= {
            c: c
            for c, value in user_codes.items()
            if value == NO_CODE and c not in user_codes.values()
        }
        codes += [user_codes[code] for code in run.events[:, 2].tolist()]
    events = Events(np.arange(len(names)), np.array(names), np.array(codes))
    for requested in settings.conditions.values():
        check_events_present(requested, [events])
    membership = {
        name: np.isin(events.samples, events.matching(requested))
        for name, requested in settings.conditions.items()
    } or {name: events.names == name for name in dict.fromkeys(names)}
    is_used = np.any(list(membership.values()), axis=0)
    membership = {name: value[is_used] for name, value in membership.items()}
    data = np.concatenate([*map(get_data_view, runs)]) if runs[1:] else get_data_view(runs[0])
    samples = np.arange(is_used.sum()) * data.shape[2]
    event_array = np.c_[samples, 0 * samples, _encode_membership(membership)]
    info = runs[0].info
    first = round(runs[0].times[0] * info["sfreq"])
    data = data if is_used.all() else data[is_used]
    epochs = drop_non_finite_trials(
        make_epochs_array(data, info, first, event_array, None, [()] * len(event_array))
    )
    metadata = compress(chain.from_iterable(map(list_metadata, runs)), is_used)
    return subtract_baseline(epochs, baseline), membership, list(metadata)


def average_epochs(
    epochs: mne.BaseEpochs,
    membership: dict[str, np.ndarray],
    settings: SensorConfig,
    log: PreprocessingLog,
) -> SensorData:
    """Re-reference, reject and average the epochs, and add the contrasts."""
    epochs = apply_reference(epochs, settings)
    rejected = find_bad_trials(epochs, **settings.epochs.get_rejection_options(epochs))
    drop_log = list(epochs.drop_log)
    rows, events = np.full(len(drop_log), -1), np.zeros((len(drop_log), 3), int)
    rows[epochs.selection], events[epochs.selection] = np.arange(len(epochs)), epochs.events
    for row, reasons in rejected.items():
        drop_log[epochs.selection[row]], rows[epochs.selection[row]] = reasons, -1

    data, names = get_data_view(epochs), get_sensor_names(epochs.info, log.sensors)
    picks = mne.pick_channels(epochs.ch_names, names, ordered=True)
    if len(picks) < data.shape[1]:  # compact each trial in place, to avoid copying all trials
        for trial in data:
            trial[: len(picks)] = trial[picks]
    members = {name: np.flatnonzero(mask).tolist() for name, mask in membership.items()}
    trials = TrialSet(data[:, : len(picks)], rows, events, drop_log, members)
    averages: dict[str, Any] = {}
    naves: dict[str, float] = {}
    for name in members:
        if not (retained := trials.get_retained_events(name)):
            drop_reasons = Counter(reason for event in members[name] for reason in drop_log[event])
            raise ValueError(
                f"No trial of {name!r} is left (drop reasons: {format_names(list(drop_reasons))}); "
                "check the times and the limits in [epochs], and the bad channels."
            )
        if 2 * len(retained) < len(members[name]):
            message = (
                f"Only {len(retained)} of the {len(members[name])} trials of {name!r} are left."
            )
            warnings.warn(message, DataWarning, stacklevel=2)
        averages[name] = sum(trials.data[row] for row in rows[retained]) / len(retained)
        naves[name] = len(retained)
    trial_counts = {name: dict.fromkeys(trials.get_retained_events(name), 1.0) for name in members}
    first = round(epochs.times[0] * epochs.info["sfreq"])
    info = mne.pick_info(epochs.info, picks, verbose="error")
    result = SensorData(info, first, epochs.baseline, averages, naves, trials=trials)
    return _add_contrasts(result, settings, trial_counts)


def pool_evokeds(
    runs: list[list[Instance]], settings: SensorConfig, band: Band, log: PreprocessingLog
) -> SensorData:
    """Preprocess the stored averages, pool those of each condition, and add the contrasts."""
    if settings.epochs.reject or settings.epochs.reject_fraction:
        raise ValueError("Averages have no trials to reject; remove reject and reject_fraction.")
    insts = [inst for run in runs for inst in run]
    baseline = _preprocess_epoched(insts, settings, band, log)
    for inst in insts:
        inst.data[np.isin(inst.ch_names, inst.info["bads"]) & np.isnan(inst.data.sum(1))] = 0
        subtract_baseline(apply_reference(inst, settings), baseline)
    spans = np.split(np.arange(len(insts)), np.cumsum([*map(len, runs)])[:-1])
    files = [[int(i) for i in span if insts[i].comment != PLUS_MINUS] for span in spans]
    indices_by_file = dict(zip(settings.recording.file, files, strict=True))
    selected = {}
    for name, requested in settings.conditions.items():
        matches = (i for item in requested for i in _find_evokeds(insts, indices_by_file, item))
        selected[name] = list(dict.fromkeys(matches))
    for file in [] if settings.conditions else files:
        for index, name in zip(file, make_condition_names([insts[i] for i in file]), strict=True):
            selected.setdefault(name, []).append(index)
    trial_counts = {name: {i: insts[i].nave for i in indices} for name, indices in selected.items()}
    pooled = {
        name: pool_averages([insts[i] for i in indices]) for name, indices in selected.items()
    }
    differences = [
        name
        for name, indices in selected.items()
        if any(is_difference(insts[i], insts) for i in indices)
    ]
    if len(differences) == len(selected):  # their baselines are then the only noise data
        differences = []
    data = SensorData(
        insts[0].info,
        round(insts[0].times[0] * insts[0].info["sfreq"]),
        insts[0].baseline and tuple(map(float, insts[0].baseline)),
        {name: average.data for name, average in pooled.items()},
        {name: float(average.nave) for name, average in pooled.items()},
        {name: {} for name in differences},
        noise_only=[(item.data, float(item.nave)) for item in insts if item.comment == PLUS_MINUS],
    )
    return _add_contrasts(data, settings, trial_counts)


def _find_evokeds(
    averages: list[mne.Evoked], indices_by_file: dict[Path, list[int]], requested: int | str
) -> list[int]:
    """Return the indices of the averages that match an index, a comment or a file name."""
    files = list(indices_by_file.values())
    if isinstance(requested, str):
        matching_files = [
            f for f in files if any(match_pattern(averages[i].comment or "", requested) for i in f)
        ]
        named = [f for path, f in indices_by_file.items() if match_pattern(path.name, requested)]
        if named and not matching_files:
            matching_files, requested = named, "*"
        files = matching_files or [[index for file in files for index in file]]
    matches = [f[i] for f in files for i in choose_averages([averages[i] for i in f], [requested])]
    return [index for index in matches if not is_difference(averages[index], averages)] or matches


def _add_contrasts(
    data: SensorData, settings: SensorConfig, trial_counts: dict[str, dict[int, float]]
) -> SensorData:
    """Add the contrasts. ``trial_counts`` gives the counts of each condition's constituents."""
    averages, naves = dict(data.averages), dict(data.naves)
    for name, weights in settings.contrasts.items():
        averages[name] = np.sum(
            [weight * data.averages[condition] for condition, weight in weights.items()], axis=0
        )
        naves[name] = compute_contrast_nave(weights, trial_counts)
    contrasts = data.contrasts | settings.contrasts
    return replace(data, averages=averages, naves=naves, contrasts=contrasts)
