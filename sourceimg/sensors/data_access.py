"""In-place access to the samples of Raw, Epochs and Evoked objects."""

import json
from collections.abc import Callable
from typing import Any, TypeVar

import mne
import numpy as np

type Instance = mne.io.BaseRaw | mne.BaseEpochs | mne.Evoked
# For functions whose return type is that of their argument.
InstanceT = TypeVar("InstanceT", mne.io.BaseRaw, mne.BaseEpochs, mne.Evoked)

_CHUNK_SIZE = 2048


def get_data_view(inst: mne.BaseEpochs | mne.Evoked) -> np.ndarray:
    """Return a view of the data, shape (n_trials, n_channels, n_times)."""
    if isinstance(inst, mne.Evoked):
        return inst.data[None]
    return inst.load_data().get_data(copy=False, verbose="error")


def check_has_trials(inst: Instance) -> None:
    """Raise ValueError if `inst` is an Epochs object whose trials were all dropped."""
    if isinstance(inst, mne.BaseEpochs) and len(inst.events) == 0:
        raise ValueError("The epochs hold no trial; see epochs.drop_log for the reasons.")


def transform_data(inst: Instance, function: Callable[[np.ndarray], np.ndarray]) -> None:
    """Apply `function` to each chunk or trial, shape (n_channels, n_times), in place."""
    if isinstance(inst, mne.io.BaseRaw):
        inst.load_data(verbose="error")
        for start in range(0, inst.n_times, _CHUNK_SIZE):
            stop = min(start + _CHUNK_SIZE, inst.n_times)
            inst[:, start:stop] = function(inst.get_data(start=start, stop=stop))
    else:
        for trial in get_data_view(inst):
            trial[:] = function(trial)


def list_metadata(epochs: mne.BaseEpochs) -> list[dict[str, Any]]:
    """Return each trial's metadata as JSON-like values; empty if the epochs have none."""
    if hasattr(metadata := epochs.metadata, "to_json"):  # without pandas it is already a list
        return json.loads(
            metadata.to_json(orient="records", date_format="iso", double_precision=15)
        )
    return metadata or [{}] * len(epochs)
