"""Open one subject's runs, and give them the same channels, bad channels and projectors."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import mne
import numpy as np

from ..._utils.warnings import DataWarning
from ...sensors.averages import as_average, set_time_zero
from ...sensors.channel_names import format_names, match_names
from ...sensors.channel_types import SENSOR_TYPES, check_intracranial_channels
from ...sensors.data_access import Instance
from ...sensors.file_readers import call_reader, mark_bad_channels
from ...sensors.io.bids import find_events_table
from ...sensors.io.events import Events, check_events_present, read_events
from ...sensors.io.gaps import get_gaps
from ...sensors.io.recordings import equalize_channels, open_recording
from ...sensors.montage.channel_setup import drop_electrodes_without_position, set_up_channels
from ...sensors.montage.positions import read_positions
from ...sensors.preprocessing.artefact_projectors import (
    blink_projectors,
    heartbeat_projectors,
    ica_projectors,
)
from ...sensors.preprocessing.bad_channels import compute_montage_agreement, find_bad_channels
from ...sensors.preprocessing.projectors import match_projectors, merge_projectors
from ...sensors.preprocessing.reference import set_compensation
from ..config.sensors import CleaningConfig, RecordingConfig, SensorConfig
from .sensor_data import PreprocessingLog

# In the real recordings, correct montages scored over 0.9 and wrong ones at most 0.45.
_MIN_MONTAGE_AGREEMENT = 0.6


def open_runs(settings: SensorConfig, log: PreprocessingLog) -> list[list[Instance]]:
    """Return each file's raw data, epochs or averages, with channel types and montage set."""
    recording = settings.recording
    runs = [_open_run(path, recording) for path in recording.file]
    if len({_get_data_kind(run[0]) for run in runs}) > 1:
        raise ValueError("The files mix continuous data, trials and averages; give one kind.")
    insts = [inst for run in runs for inst in run]
    equalize_channels(insts)
    requested = {*recording.sensors, *(("mag", "grad") if "meg" in recording.sensors else ())}
    montage = recording.montage and (not requested or "eeg" in requested)
    positions = read_positions(recording.montage) if recording.montage and montage else None
    for inst in insts:
        log.types = set_up_channels(
            inst, types=recording.types, montage=positions, match=recording.match
        )
    log.intracranial = check_intracranial_channels(insts[0].info)
    present = set(insts[0].get_channel_types())
    for kind in (*recording.sensors, *settings.epochs.reject):
        if kind not in insts[0]:
            raise ValueError(
                f"{recording.file[0]} has no {kind} channels, only {', '.join(sorted(present))}; "
                f"remove {kind} from recording.sensors and epochs.reject."
            )
    sensors = [kind for kind in SENSOR_TYPES if kind in present & (requested or present)]
    if not sensors:
        raise ValueError(f"{recording.file[0]} has no MEG or EEG channels; set their types.")
    if sensors != ["eeg"]:
        _check_meg_geometry(insts[0].info, recording.file[0])
    log.kind, log.runs, log.sensors = _get_data_kind(insts[0]), len(runs), sensors

    grade = settings.cleaning.compensation
    log.compensation = grade = insts[0].compensation_grade if grade is None else grade
    for inst in insts:
        if grade is not None and sensors != ["eeg"]:
            set_compensation(inst, grade)
        mark_bad_channels(inst.info, recording.bads)
        if "eeg" in sensors:
            log.unplaced = drop_electrodes_without_position(inst)
    equalize_channels(insts)
    if unplaced := log.unplaced:
        message = f"The EEG channels {format_names(unplaced)} have no position and are excluded."
        if match_names(settings.cleaning.reference, unplaced):
            raise ValueError(
                f"{message} Remove cleaning.reference; source estimates do not depend on it."
            )
        warnings.warn(message, DataWarning, stacklevel=2)
    return runs


def reopen_runs(settings: SensorConfig) -> list[Instance]:
    """Open the runs for a later step, without repeating the warnings of the sensor step."""
    with warnings.catch_warnings(action="ignore"):
        return [inst for run in open_runs(settings, PreprocessingLog()) for inst in run]


def _check_meg_geometry(info: mne.Info, path: Path) -> None:
    picks = mne.pick_types(info, meg=True, ref_meg=False, exclude=())
    if not any(np.isfinite(info["chs"][pick]["loc"][:3]).all() for pick in picks):
        raise ValueError(
            f"The MEG channels of {path} have no positions; for FieldTrip data, give the original "
            'recording, as in recording.options = { info = "run.ds" }.'
        )


def _get_data_kind(inst: Instance) -> str:
    """Return "continuous", "trials" or "averages"."""
    if isinstance(inst, mne.io.BaseRaw):
        return "continuous"
    return "averages" if isinstance(inst, mne.Evoked) else "trials"


def get_sensor_names(info: mne.Info, kinds: Sequence[str]) -> list[str]:
    """Return the channels of these types, plus the reference sensors for CTF compensation."""
    if info["comps"] and {"mag", "grad"} & set(kinds):
        kinds = [*kinds, "ref_meg"]
    pairs = zip(info.ch_names, info.get_channel_types(), strict=True)
    return [name for name, kind in pairs if kind in kinds]


def read_run_events(
    settings: SensorConfig, raws: Sequence[mne.io.BaseRaw], requested: Sequence[int | str]
) -> list[Events]:
    """Read each run's events from the source in ``settings``; raise if one is in no run."""
    config, events_by_run = settings.epochs, []
    has_codes = any(isinstance(event, int) for event in requested)
    for index, (raw, path) in enumerate(zip(raws, settings.recording.file, strict=True)):
        table = config.table[index] if config.table else None
        # mne-bids drops the last events of a recording with gaps, as beyond its end.
        lacks_events = config.stim_channel is None and (has_codes or len(get_gaps(raw)))
        needs_table = config.column or lacks_events
        if table is None and settings.recording.bids and needs_table:
            table = find_events_table(path)
        options = config.model_dump(include={"column", "stim_channel", "mask"})
        events = read_events(raw, table=table, **options)
        delay = round(config.delay * raw.info["sfreq"])
        events_by_run.append(replace(events, samples=events.samples + delay))
    check_events_present(requested, events_by_run)
    return events_by_run


def fit_cleaning(insts: Sequence[Instance], settings: SensorConfig, log: PreprocessingLog) -> None:
    """Mark the same bad channels and add the same projectors in every run, in place."""
    cleaning, info = settings.cleaning, insts[0].info
    used = get_sensor_names(info, log.sensors)
    marked = dict.fromkeys((name for inst in insts for name in inst.info["bads"]), "marked")
    _set_bads(insts, marked)
    detected = _detect_bad_channels(insts, used) if cleaning.find_bads else {}
    _set_bads(insts, marked | detected)
    by_order = "eeg" in log.sensors and settings.recording.match == "order"
    if by_order and compute_montage_agreement(insts[0]) < _MIN_MONTAGE_AGREEMENT:
        raise ValueError(
            "Electrodes that are neighbours in the montage do not have similar signals, so its "
            "order is not that of the channels; give the positions the channels' names, and match "
            "by name."
        )

    projectors = merge_projectors(*(inst.info["projs"] for inst in insts))
    projectors = merge_projectors(projectors, _read_projectors(cleaning, info))
    bads = dict.fromkeys(info["bads"], "not in the ICA") | marked | detected
    _set_bads(insts, bads)
    log.bads = {name: reason for name, reason in bads.items() if name in used}
    if set(used) <= set(bads):
        raise ValueError("Every MEG and EEG channel is marked as bad, or is flat.")
    _set_projectors(insts, projectors)
    artefacts = (blink_projectors, cleaning.blinks), (heartbeat_projectors, cleaning.heartbeat)
    for compute, n in artefacts:
        if n and log.kind != "continuous":
            raise ValueError(
                "Blinks and heartbeats can be found only in continuous data; give a file of "
                "projectors or an ICA solution instead."
            )
        if n:
            projectors += compute(insts, n)
            _set_projectors(insts, projectors)
    _set_projectors(insts, [p for p in projectors if set(p["data"]["col_names"]) & set(used)])


def _open_run(path: Path, recording: RecordingConfig) -> list[Instance]:
    content = open_recording(path, **recording.reader_options)
    zero, n_trials = recording.time_zero, recording.n_trials
    if isinstance(content, mne.io.BaseRaw) and (zero is not None or n_trials is not None):
        if zero is None or n_trials is None:
            raise ValueError(
                f"{path} is stored as continuous data; if it is an average, give both "
                "recording.time_zero and recording.n_trials."
            )
        return [as_average(content, zero, n_trials)]
    insts = content if isinstance(content, list) else [content]
    for inst in insts:
        if zero is not None:
            set_time_zero(inst, zero)
        if n_trials is not None:
            if not isinstance(inst, mne.Evoked):
                raise ValueError(f"{path} contains single trials; remove recording.n_trials.")
            inst.nave = n_trials
    return insts


def _detect_bad_channels(insts: Sequence[Instance], used: list[str]) -> dict[str, str]:
    bads = (item for inst in insts for item in find_bad_channels(inst).items())
    detected = {name: reason for name, reason in bads if name in used}
    if detected:
        reasons = [f"{name} ({reason})" for name, reason in detected.items()]
        message = f"Detected and excluded unmarked bad channels: {format_names(reasons, 12)}."
        warnings.warn(message, DataWarning, stacklevel=2)
    return detected


def _read_projectors(cleaning: CleaningConfig, info: mne.Info) -> list[mne.Projection]:
    projectors = []
    for path in cleaning.projectors:
        stored = call_reader(mne.read_proj, path, "projectors (-proj.fif)")
        if not (matched := match_projectors(stored, info)):
            raise ValueError(f"{path} has no projector for this recording's channels.")
        projectors += matched
    if cleaning.ica is not None and cleaning.ica_exclude != []:
        ica = call_reader(mne.preprocessing.read_ica, cleaning.ica, "an ICA solution (-ica.fif)")
        projectors += ica_projectors(ica, info, cleaning.ica_exclude)
    return projectors


def _set_bads(insts: Sequence[Instance], bads: dict[str, str]) -> None:
    for inst in insts:
        inst.info["bads"] = list(bads)


def _set_projectors(insts: Sequence[Instance], projectors: list[mne.Projection]) -> None:
    for inst in insts:
        inst.info = mne.Info({**inst.info, "projs": list(projectors)})
