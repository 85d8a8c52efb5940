"""Validate the conditions, and split them into sets of trials with independent noise."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from hashlib import sha256
from typing import Any

import mne
import numpy as np

from ..._utils.checks import check_type
from ...inverse.problem import EvokedOrEpochs
from ...inverse.waveforms.noise import Average
from ...sensors.data_access import check_has_trials, list_metadata


@dataclass(frozen=True, eq=False)
class TrialSet(Average):
    """The trials that belong to the same ``conditions``, or one stored average."""

    conditions: tuple[str, ...]


def load_conditions(conditions: Mapping[str, EvokedOrEpochs]) -> dict[str, EvokedOrEpochs]:
    """Return the conditions with their trials in memory, after checking types and times."""
    check_type("conditions", conditions, Mapping, "a dict of mne.Epochs or mne.Evoked by name")
    if len(conditions) < 2:
        raise ValueError(f"conditions has {len(conditions)} entries; pass two or more, or fit_hbm.")
    loaded: dict[str, EvokedOrEpochs] = {}
    for name, inst in conditions.items():
        check_type(f"The key {name!r} of conditions", name, str, "the condition's name as a string")
        check_type(f"conditions[{name!r}]", inst, mne.Evoked | mne.BaseEpochs, "Epochs or Evoked")
        if isinstance(inst, mne.BaseEpochs):
            inst = inst if inst.preload else inst.copy().load_data()
            check_has_trials(inst)
        elif inst.kind != "average" or not 0 < inst.nave < np.inf:
            raise ValueError(
                f"conditions[{name!r}] has kind={inst.kind!r} and nave={inst.nave}; pass an "
                "average, with its number of trials as nave."
            )
        first_name, first = next(iter(loaded.items()), (name, inst))
        if inst.times.shape != first.times.shape or not np.allclose(
            inst.times, first.times, 0, 1e-6
        ):
            raise ValueError(
                f"The times of the conditions {first_name!r} and {name!r} differ; crop and "
                "resample them to the same samples."
            )
        loaded[name] = inst
    return loaded


def split_trial_sets(conditions: Mapping[str, EvokedOrEpochs], names: list[str]) -> list[TrialSet]:
    """Group the trials of the channels ``names`` by their conditions, so that each counts once."""
    sets, owners, trials = [], defaultdict(list), {}
    for name, inst in conditions.items():
        data = inst.get_data(names)
        if not np.isfinite(data).all():
            raise ValueError(f"conditions[{name!r}] contains NaN or infinity; repair or drop it.")
        if isinstance(inst, mne.Evoked):
            sets.append(TrialSet(data, inst.nave, None, (name,)))
            continue
        occurrences: Counter[bytes] = Counter()
        for trial in data:
            occurrences[digest := sha256(trial.tobytes()).digest()] += 1
            owners[digest, occurrences[digest]].append(name)
            trials[digest, occurrences[digest]] = trial
    members = defaultdict(list)
    for key, trial in trials.items():
        members[tuple(owners[key])].append(trial)
    for owner_names, rows in members.items():
        sets.append(TrialSet(np.mean(rows, axis=0), len(rows), np.array(rows), owner_names))
    return sets


def list_trial_records(
    name: str, epochs: mne.BaseEpochs, metadata: Sequence[dict[str, Any]]
) -> list[dict[str, Any]]:
    """Return each trial's condition, index, event and metadata.

    ``metadata``, unless empty, replaces that of ``epochs``. It is indexed by their ``selection``.
    """
    records = [metadata[index] for index in epochs.selection] if metadata else list_metadata(epochs)
    events = epochs.selection.tolist(), epochs.events[:, 0].tolist(), records
    return [
        {"condition": name, "epoch": index, "event_sample": sample, "metadata": record}
        for index, sample, record in zip(*events, strict=True)
    ]
