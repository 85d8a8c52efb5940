"""Trials and averages of EGI, KIT, Curry, BrainVision and EEGLAB, with their time zero."""

import re
import struct
from pathlib import Path
from typing import Any

import mne
import numpy as np

from ..averages import as_average, set_time_zero

# In a KIT file: the offset of the acquisition parameters, which is the ninth directory entry.
_KIT_DIRECTORY = struct.Struct("<128x I")
# The acquisition type, the samples before the trigger, and the trial count.
_KIT_ACQUISITION = struct.Struct("<i 12x i 4x i")
_KIT_EPOCHS = 3


def read_mff(path: Path, **options: Any) -> mne.io.BaseRaw | mne.BaseEpochs | list[mne.Evoked]:
    """Read a continuous, segmented or averaged MFF directory."""
    if not (path / "categories.xml").exists():
        return mne.io.read_raw_egi(path, **options)
    from mffpy import Reader

    categories = Reader(str(path)).categories.categories
    segments = [(name, segment) for name, items in categories.items() for segment in items]
    if not segments:
        return mne.io.read_raw_egi(path, **options)
    # Times are in microseconds.
    zeros = [(segment["evtBegin"] - segment["beginTime"]) / 1e6 for _, segment in segments]
    has_trial_counts = any("#seg" in (segment.get("keys") or ()) for _, segment in segments)
    if has_trial_counts or len(segments) == len(categories):
        averages = mne.read_evokeds_mff(path, **options)
        return [set_time_zero(*pair) for pair in zip(averages, zeros, strict=True)]

    raw = mne.io.read_raw_egi(path, **options)
    sfreq, event_id = raw.info["sfreq"], {name: code for code, name in enumerate(categories, 1)}
    before = round(min(zeros) * sfreq)
    after = round(min(s["endTime"] - s["evtBegin"] for _, s in segments) / 1e6 * sfreq) - 1
    events = sorted(
        (round(segment["beginTime"] / 1e6 * sfreq) + round(zero * sfreq), 0, event_id[name])
        for (name, segment), zero in zip(segments, zeros, strict=True)
        if segment["status"] != "bad"
    )
    limits = -before / sfreq, after / sfreq
    settings: dict[str, Any] = {"proj": False, "preload": True, "reject_by_annotation": False}
    return mne.Epochs(
        raw, np.array(events), event_id, *limits, None, on_missing="ignore", **settings
    )


def read_kit(path: Path, **options: Any) -> mne.io.BaseRaw | mne.BaseEpochs:
    """Read continuous data or trials. Without the option ``events``, all trials have code 1."""
    with path.open("rb") as file:
        file.seek(*_KIT_DIRECTORY.unpack(file.read(_KIT_DIRECTORY.size)))
        kind, before, trial_count = _KIT_ACQUISITION.unpack(file.read(_KIT_ACQUISITION.size))
    if kind != _KIT_EPOCHS:
        return mne.io.read_raw_kit(path, **options)
    events = np.c_[np.arange(trial_count), np.tile([0, 1], (trial_count, 1))]
    epochs = mne.read_epochs_kit(path, **{"events": events} | options).drop_bad()
    return set_time_zero(epochs, before / epochs.info["sfreq"])


def read_curry(path: Path, **options: Any) -> mne.io.BaseRaw | mne.BaseEpochs:
    """Read continuous data, or trials with the header's trigger offset."""
    try:
        recording = mne.io.read_raw_curry(path, **options)
    except NotImplementedError as error:
        raise ValueError("MNE does not read Curry's averages; export the trials instead") from error
    if isinstance(recording, mne.BaseEpochs):
        data_path = path.with_suffix("") if path.stem.endswith(".cdt") else path
        headers = (data_path.with_suffix(suffix) for suffix in (".cdt.dpa", ".cdt.dpo", ".dap"))
        text = next(filter(Path.exists, headers), path).read_text("latin-1")
        if offset := re.search(r"Trigger_?Offset_?Usec\s*=\s*(\S+)", text, re.I):
            recording.load_data().shift_time(float(offset[1]) / 1e6, relative=False)
    return recording


def read_brainvision(path: Path, **options: Any) -> mne.io.BaseRaw | list[mne.Evoked]:
    """Read continuous or segmented data, or an average that Analyzer exported."""
    raw = mne.io.read_raw_brainvision(path, **options)
    header = path.read_text("latin-1")
    zeros = [item["onset"] for item in raw.annotations if item["description"].startswith("Time 0")]
    if len(zeros) != 1 or not re.search(r"^Averaged=YES", header, re.M | re.I):
        return raw
    trial_count = re.search(r"^AveragedSegments=([1-9]\d*)", header, re.M)
    return [as_average(raw, zeros[0], int(trial_count[1]) if trial_count else 1)]


def read_eeglab_trials(path: Path, **options: Any) -> mne.BaseEpochs:
    """Read an epoched ``.set`` file.

    MNE names a trial after all the events in it, so one that is locked to ``standard`` and ends
    after the next ``target`` would count as both.
    """
    epochs = mne.read_epochs_eeglab(path, **options)
    if not any("/" in name for name in epochs.event_id):
        return epochs
    from pymatreader import read_mat

    stored = read_mat(path, variable_names=["EEG", "event"])
    events = stored.get("EEG", stored)["event"]
    zeros = np.arange(len(epochs)) * len(epochs.times) + np.abs(epochs.times).argmin()
    latencies = np.array(events["latency"], float) - 1
    names = [events["type"][np.abs(latencies - zero).argmin()] for zero in zeros]
    names = [name if isinstance(name, str) else f"{name:g}" for name in names]
    epochs.event_id = {name: code for code, name in enumerate(dict.fromkeys(names), 1)}
    epochs.events[:, 2] = [epochs.event_id[name] for name in names]
    return epochs
