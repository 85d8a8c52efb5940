"""``sourceimg init``: draft a study file, and choose its window by running the sensor step."""

import warnings
from pathlib import Path

import mne
import numpy as np

from .._utils.files.toml import validate_table
from .._utils.warnings import ConfigurationWarning
from .config.init import make_study_draft
from .config.sensors import SensorConfig
from .steps.sensors import preprocess_recordings


def write_study(recording: Path, target: Path) -> None:
    """Write a commented study file for a recording, with its most frequent events as conditions.

    The window is centred on the peak of the first condition. A setting that cannot be inferred,
    such as the montage, is marked in the file and reported by a `ConfigurationWarning`.

    Parameters
    ----------
    recording : Path
        A recording's file or directory, or the root of a BIDS data set or of its derivatives.
    target : Path
        The new study file. An existing file is never replaced.
    """
    if target.exists():
        raise FileExistsError(f"{target} already exists; delete it or choose another path.")
    draft, window = make_study_draft(recording, target), None
    if not draft.missing:
        with warnings.catch_warnings(action="ignore"):  # `sourceimg run` reports them
            try:
                data = preprocess_recordings(validate_table(SensorConfig, draft.settings, target))
                first = (data.conditions or [*data.contrasts])[0]
                window = _find_peak_window(data.get_evoked(first))
            except (ValueError, MemoryError) as error:
                draft.missing.append(f"a correction, as preprocessing failed: {error}")
    text = draft.format_text(window)
    target.absolute().parent.mkdir(parents=True, exist_ok=True)
    with target.open("x", encoding="utf-8") as file:
        file.write(text)
    for setting in draft.missing:
        message = f"{target} is incomplete: it needs {setting.rstrip('.')}."
        warnings.warn(message, ConfigurationWarning, stacklevel=2)


def _find_peak_window(evoked: mne.Evoked) -> tuple[float, float]:
    """Return a short window around the post-stimulus peak of the normalised signal power."""
    evoked.pick("data", exclude="bads")
    types, times, power = np.array(evoked.get_channel_types()), evoked.times, 0.0
    for kind in {"mag", "grad", "eeg"} & set(types):
        squares = np.mean(evoked.data[types == kind] ** 2, axis=0)
        power = power + squares / (squares.mean() or 1)
    # The first milliseconds often contain a stimulus artefact.
    is_candidate = (times >= min(0.015, times[-1] / 2)) & (times <= 0.9 * times[-1])
    peak = times[np.where(is_candidate, power, -1).argmax()]
    half_width = max(min(0.015, peak / 8), 1 / evoked.info["sfreq"])
    tmax = min(round(peak + half_width, 3), np.floor(1e3 * times[-1]) / 1e3)
    return round(max(peak - half_width, 0), 3), tmax
