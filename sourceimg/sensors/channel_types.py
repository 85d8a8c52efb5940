"""The sensor types used for source estimation, and channel selection by type."""

import warnings

import mne

from .._utils.warnings import DataWarning
from .channel_names import format_names

SENSOR_TYPES = ("mag", "grad", "eeg")


def has_meg(info: mne.Info) -> bool:
    """Return whether `info` has a good MEG channel."""
    return len(mne.pick_types(info, meg=True, ref_meg=False)) > 0


def check_intracranial_channels(info: mne.Info) -> list[str]:
    """Return the good sEEG, ECoG and DBS channels with a warning; raise if there is no other."""
    picks = mne.pick_types(info, seeg=True, ecog=True, dbs=True)
    if names := [info.ch_names[pick] for pick in picks]:
        message = f"Intracranial channels ({format_names(names)}) are not supported"
        if not (has_meg(info) or get_eeg_names(info)):
            raise ValueError(
                f"{message}, and the data have no MEG or scalp EEG. MNE types all channels of "
                "Neuralynx and MEF files as sEEG; set the type of scalp electrodes to 'eeg'."
            )
        warnings.warn(f"{message} and are excluded.", DataWarning, stacklevel=3)
    return names


def get_eeg_channels(info: mne.Info) -> list[dict]:
    """Return the entries of ``info["chs"]`` of all EEG channels, bad ones included."""
    return [info["chs"][pick] for pick in mne.pick_types(info, eeg=True, exclude=())]


def get_eeg_names(info: mne.Info) -> list[str]:
    """Return the names of all EEG channels, bad ones included."""
    return [channel["ch_name"] for channel in get_eeg_channels(info)]
