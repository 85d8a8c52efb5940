"""The sensor step: from one subject's recordings to preprocessed conditions and contrasts."""

import io
from collections import Counter
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext, redirect_stdout
from dataclasses import asdict, replace
from pathlib import Path

import mne
import numpy as np

from ..._utils.parallel import thread_pool
from ...sensors.channel_names import format_names, match_names
from ...sensors.channel_types import has_meg
from ...sensors.coils import find_custom_coil_file
from ...sensors.fif_names import escape_channel_names, escape_text, unescape_channel_names
from ...sensors.io.recordings import open_recording
from ...sensors.preprocessing.filtering import Band, filter_band
from ...sensors.preprocessing.head_position import (
    find_central_run,
    head_movement,
    realign_head,
)
from ...sensors.preprocessing.projectors import apply_projectors
from ...sensors.preprocessing.reference import set_compensation
from ...sensors.preprocessing.rejection import DROP_REASONS
from ..config.sensors import SensorConfig
from ..engine.hashing import hash_json
from .sensor_data import PreprocessingLog, SensorData, SensorMetadata, get_evoked_filename
from .sensor_responses import (
    apply_reference,
    average_epochs,
    concatenate_epochs,
    extract_epochs,
    pick_sensors,
    pool_evokeds,
    read_trial_events,
)
from .sensor_runs import fit_cleaning, get_sensor_names, open_runs, read_run_events, reopen_runs


def run_sensor_step(directory: Path, n_jobs: int, settings: SensorConfig) -> SensorMetadata:
    """Step: write one subject's preprocessed trials and averages."""
    preprocess_recordings(settings, n_jobs).save(directory)
    data = SensorData.read(directory)
    names = [*data.conditions, *data.contrasts]
    for index, name in enumerate(names):
        evoked = data.get_evoked(name)
        # FIF stores an integer nave. These files are for the user; the steps use the exact value.
        evoked.nave = max(round(evoked.nave), 1)
        evoked.comment = escape_text(name)
        evoked.save(directory / get_evoked_filename(index))
    datatype, geometry = "meg" if has_meg(data.info) else "eeg", _hash_geometry(data.info)
    return SensorMetadata(names, list(data.contrasts), datatype, geometry, data.notes)


def _hash_geometry(info: mne.Info) -> str:
    """Hash the parts of ``info`` that a forward solution depends on."""
    channels = [
        (ch["ch_name"], ch["kind"], ch["coil_type"], ch["loc"].tolist()) for ch in info["chs"]
    ]
    points = [(point["kind"], point["ident"], point["r"].tolist()) for point in info["dig"] or ()]
    device = info["dev_head_t"] and info["dev_head_t"]["trans"].tolist()
    compensation = [comp["data"]["data"].tolist() for comp in info["comps"]]
    return hash_json(repr([channels, points, device, compensation, sorted(info["bads"])]))


def use_coil_file(path: Path | None) -> AbstractContextManager:
    """Return `mne.use_coil_def` for ``path``, unless one is active: its exit would reset that."""
    return nullcontext() if path is None or find_custom_coil_file() else mne.use_coil_def(path)


def preprocess_recordings(settings: SensorConfig, n_jobs: int | None = None) -> SensorData:
    """Read, clean, epoch and average one subject's recordings.

    Continuous data are read in chunks, so only the epochs are held in memory.
    """
    log = PreprocessingLog()
    # mffpy prints a line for each chunk that it reads.
    with thread_pool(n_jobs), redirect_stdout(io.StringIO()):
        runs = open_runs(settings, log)
        insts = [inst for run in runs for inst in run]
        band = settings.filter.get_band(continuous=log.kind == "continuous")
        has_events = log.kind == "continuous" and settings.conditions
        events_by_run = read_trial_events(insts, settings, band, log) if has_events else []
        fit_cleaning(insts, settings, log)
        reference_info = insts[find_central_run([inst.info for inst in insts])].info
        movement = max(head_movement(inst.info, reference_info) for inst in insts)
        log.head_movement = 0.0 if log.sensors == ["eeg"] else movement
        if log.kind == "averages":
            data = pool_evokeds(runs, settings, band, log)
        elif log.kind == "trials":
            epochs, masks, metadata = concatenate_epochs(insts, settings, band, log)
            data = replace(average_epochs(epochs, masks, settings, log), trial_metadata=metadata)
        elif settings.conditions:
            epochs_and_masks = extract_epochs(insts, events_by_run, settings, band, log)
            data = average_epochs(*epochs_and_masks, settings, log)
        else:
            zeros = np.zeros((reference_info["nchan"], 1))
            placeholder = mne.EvokedArray(zeros, reference_info)
            placeholder = apply_reference(pick_sensors(placeholder, log.sensors), settings)
            data = SensorData(band.make_filtered_info(placeholder.info))
    # All later steps store FIF files. The log has the original channel names.
    info = escape_channel_names(data.info)
    return replace(data, info=info, notes=_complete_log(log, data, settings, band))


def load_continuous_runs(
    settings: SensorConfig, data: SensorData, events: Sequence[int | str]
) -> list[tuple[mne.io.BaseRaw, np.ndarray]]:
    """Load each run, preprocessed like ``data``, with the sample indices of ``events``."""
    raws = reopen_runs(settings)
    if not isinstance(raws[0], mne.io.BaseRaw):
        raise ValueError(f"{settings.recording.file[0]} is not a continuous recording.")
    events_by_run = read_run_events(settings, raws, events)
    info, runs = unescape_channel_names(data.info), []
    for raw, run_events in zip(raws, events_by_run, strict=True):
        cleaned = _preprocess_raw(raw.pick(info.ch_names), settings, info)
        cleaned = apply_reference(realign_head(cleaned, info), settings)
        cleaned.info = escape_channel_names(cleaned.info)
        runs.append((cleaned, run_events.matching(events)))
    return runs


def clean_empty_room(settings: SensorConfig, data: SensorData) -> mne.io.BaseRaw | None:
    """Return the MEG of the empty-room recording, if any, preprocessed like ``data``."""
    if (path := settings.recording.empty_room) is None:
        return None
    if not has_meg(data.info):
        raise ValueError("recording.empty_room requires MEG channels; remove it.")
    raw = open_recording(path, keep_positions=True)
    if not isinstance(raw, mne.io.BaseRaw):
        raise ValueError(f"recording.empty_room must be a continuous recording, got {path}.")
    required = get_sensor_names(data.info, ["mag", "grad"])
    pairs = match_names(required, raw.ch_names)
    if missing := [name for name in required if name not in {*pairs, *data.info["bads"]}]:
        raise ValueError(
            f"The empty-room recording {path} lacks {format_names(missing)}; check that it is "
            "from the same system, or mark those channels as bad."
        )
    raw.rename_channels({room_name: data_name for data_name, room_name in pairs.items()})
    set_compensation(raw, data.info.compensation_grade).pick(list(pairs))
    if room_bads := [name for name in raw.info["bads"] if name not in data.info["bads"]]:
        raise ValueError(
            f"{format_names(room_bads)} is bad in the empty-room recording {path}; add it "
            "to recording.bads."
        )
    # The noise must have the band of the data, which may have been stored already filtered.
    band = settings.filter.get_band(continuous=data.notes.kind == "continuous")
    highpass, lowpass = (data.info[edge] for edge in ("highpass", "lowpass"))
    band = Band(
        band.highpass or (highpass if highpass > 1.1 * raw.info["highpass"] + 0.01 else 0),
        band.lowpass or (lowpass if lowpass < 0.9 * raw.info["lowpass"] else 0),
        band.line,
    )
    return apply_projectors(_preprocess_raw(raw, settings, data.info, band))


def _preprocess_raw(
    raw: mne.io.BaseRaw, settings: SensorConfig, info: mne.Info, band: Band | None = None
) -> mne.io.BaseRaw:
    """Filter ``raw`` and give it the bad channels and projectors of ``info``."""
    band = band or settings.filter.get_band(continuous=True)
    raw = filter_band(raw, band.highpass, band.lowpass, band.line)
    projectors = [p for p in info["projs"] if set(p["data"]["col_names"]) & set(raw.ch_names)]
    bads = [name for name in info["bads"] if name in raw.ch_names]
    raw.info = mne.Info({**raw.info, "projs": projectors, "bads": bads})
    return raw


def _complete_log(
    log: PreprocessingLog, data: SensorData, settings: SensorConfig, band: Band
) -> PreprocessingLog:
    """Add the fields that describe the final data."""
    info, responses = data.info, {}
    for name, nave in data.naves.items():
        responses[name] = {"nave": nave, "weights": data.contrasts.get(name)}
        if data.trials and name in data.trials.members:
            drop_logs = [data.trials.drop_log[event] for event in data.trials.members[name]]
            reasons = [
                drop[0] if drop[0] in DROP_REASONS else "amplitude" for drop in drop_logs if drop
            ]
            responses[name] |= {"events": len(drop_logs), "dropped": dict(Counter(reasons))}
    good = Counter(info.get_channel_types(mne.pick_types(info, meg=True, eeg=True, ref_meg=False)))
    n_times = next((average.shape[1] for average in data.averages.values()), 0)
    montage = settings.recording.montage
    limits = {k: limit for k, limit in settings.epochs.reject.items() if k in (*good, "eog", "ecg")}
    return replace(
        log,
        channels=dict(good),
        sfreq=info["sfreq"],
        montage=montage.name if isinstance(montage, Path) else montage,
        filter=asdict(band),
        projectors=[projector["desc"] for projector in info["projs"]],
        reference=settings.cleaning.reference if "eeg" in good else None,
        times=[data.first / info["sfreq"], (data.first + n_times - 1) / info["sfreq"]],
        baseline=data.baseline,
        rejection=settings.epochs.model_dump(include={"reject_outliers", "reject_fraction"})
        | {"reject": limits},
        responses=responses,
    )
