"""Channel types and electrode positions of an open recording."""

import re
from collections.abc import Container, Mapping
from typing import Literal

import mne

from ..._utils.docs import fill_doc
from ..channel_names import find_channels, format_names, normalize_name
from ..channel_types import get_eeg_names
from ..data_access import Instance
from .derivations import find_active_electrodes
from .positions import find_electrodes_without_position, get_rejection_reason, place_electrodes

_NOT_EEG = re.compile(r"eog|ecg|ekg|emg")


@fill_doc
def set_up_channels(
    inst: Instance,
    *,
    types: Mapping[str, str] | None = None,
    montage: mne.channels.DigMontage | None = None,
    match: Literal["name", "order"] = "name",
) -> dict[str, str]:
    """Set channel types and electrode positions, in place.

    An EEG channel is retyped as EOG, ECG or EMG if its name or its montage label contains that
    type, unless `types` lists it.

    Parameters
    ----------
    %(inst_in_place)s
    types : dict | None
        MNE's channel type for each name or ``*`` pattern.
    montage : mne.channels.DigMontage | None
        From `read_positions`.
    match : "name" | "order"
        How channels are paired with positions.

    Returns
    -------
    changed : dict
        The new type of each channel that got one.
    """
    explicit_types = {
        name: kind
        for pattern, kind in (types or {}).items()
        for name in find_channels([pattern], inst.ch_names)
    }
    changed = _set_channel_types(inst, explicit_types)
    labels = {name: name for name in get_eeg_names(inst.info)}
    changed |= _set_channel_types(inst, _infer_channel_types(labels, explicit_types))
    if montage is not None and "eeg" in inst:
        labels = place_electrodes(inst.info, montage, match)
        changed |= _set_channel_types(inst, _infer_channel_types(labels, explicit_types))
    return changed


def drop_electrodes_without_position(inst: Instance) -> list[str]:
    """Drop the EEG channels without a position, in place; return those not marked as bad."""
    find_active_electrodes(get_eeg_names(inst.info))  # raises without a common reference
    missing = find_electrodes_without_position(inst.info)
    good = [name for name in missing if name not in inst.info["bads"]]
    if missing and 2 * len(missing) >= len(get_eeg_names(inst.info)):
        message = (
            f"The EEG channels {format_names(missing, 4)} have no positions; give a montage or a "
            "file of positions" + (', or set sensors to "meg".' if "meg" in inst else ".")
        )
        raise ValueError(" ".join(filter(None, [get_rejection_reason(inst.info), message])))
    if missing:
        inst.drop_channels(missing)
    return good


def _infer_channel_types(labels: Mapping[str, str], exclude: Container[str]) -> dict[str, str]:
    matches = {name: _NOT_EEG.search(normalize_name(label)) for name, label in labels.items()}
    matches = {name: match for name, match in matches.items() if name not in exclude}
    return {name: match[0].replace("ekg", "ecg") for name, match in matches.items() if match}


def _set_channel_types(inst: Instance, types: dict[str, str]) -> dict[str, str]:
    if types:
        inst.set_channel_types(types, on_unit_change="ignore")
    return dict(types)
