"""Electrode positions from a standard montage or a file, matched by name or by order."""

from pathlib import Path
from typing import Literal

import mne
from mne.io.constants import FIFF

from ..._utils.checks import check_type
from ..._utils.spelling import find_closest_match
from ..channel_names import format_names, match_names
from ..channel_types import get_eeg_channels, get_eeg_names, has_meg
from .derivations import find_active_electrodes
from .digitization import Digitization, has_position
from .formats import read_digitization
from .head_frame import HeadFrameMontage, convert_to_head_frame
from .standard import match_labels

# The key in info["temp"] of the reason why stored positions were removed.
REJECTION_KEY = "position_error"


def read_positions(source: str | Path) -> mne.channels.DigMontage:
    """Read electrode positions, and convert them to metres in the head frame.

    The unit and axes are those that the format or header declares. The frame is then set by the
    fiducials, or else by the electrodes with 10-05 names. Measured positions keep their size.
    Positions whose unit or frame is ambiguous raise ValueError.

    Parameters
    ----------
    source : str | Path
        The name of one of MNE's standard montages, a table of name, x, y and z, or a digitizer or
        cap file in any format that MNE reads.

    Returns
    -------
    montage : mne.channels.DigMontage
        In the head frame.
    """
    if isinstance(source, str) and not (Path(source).is_file() or Path(source).suffix == ".mff"):
        montage = mne.channels.make_standard_montage(resolve_montage_name(source))
        return convert_to_head_frame(Digitization.from_montage(source, montage, unit="m"))
    return convert_to_head_frame(read_digitization(Path(source)))


def resolve_montage_name(name: str) -> str:
    """Return the name of the built-in MNE montage that matches `name`."""
    known = mne.channels.get_builtin_montages()
    if not (matches := match_names([name], known)):
        raise ValueError(
            f"{name!r} is neither a file nor one of MNE's montages; did you mean "
            f"{find_closest_match(name, known)!r}?"
        )
    return matches[name]


def place_electrodes(
    info: mne.Info, montage: mne.channels.DigMontage, match: Literal["name", "order"] = "name"
) -> dict[str, str]:
    """Set the positions of the EEG channels from `montage`, in place.

    Parameters
    ----------
    info : mne.Info
        Channels that the montage lacks are left without a position. Landmarks, head coils and
        head shape that were digitised with MEG are kept.
    montage : mne.channels.DigMontage
        From `read_positions`. Any other montage is first converted in the same way.
    match : "name" | "order"
        Name matching ignores case and whitespace, and ``EEG Fp1-REF`` or ``EEG Fp1-A1`` matches
        ``Fp1``. Channels without a common reference, such as a bipolar chain, are rejected.
        By order, there must be one position for each EEG channel, or for each channel.

    Returns
    -------
    pairs : dict
        The montage's name for each channel that received a position.
    """
    check_type("montage", montage, mne.channels.DigMontage, "the result of read_positions")
    if not isinstance(montage, HeadFrameMontage):
        montage = convert_to_head_frame(Digitization.from_montage("montage", montage, unit="m"))
    eeg, positions = get_eeg_names(info), montage.get_positions()["ch_pos"]
    electrodes = find_active_electrodes(eeg, list(positions))
    if match == "name":
        labels = match_labels(electrodes.values(), list(positions))
        pairs = {name: labels[active] for name, active in electrodes.items() if active in labels}
    else:
        pairs = _match_by_order(info, eeg, list(positions))
    pairs = {name: label for name, label in pairs.items() if has_position(positions[label])}
    if 2 * len(pairs) <= len(eeg) or not pairs:
        raise ValueError(
            f"Only {len(pairs)} of the {len(eeg)} EEG channels ({format_names(eeg, 4)}) are among "
            f"the positions ({format_names(list(positions), 4)}); choose the cap's own "
            'montage, give channels that are not on it another type, or set match to "order" if '
            "only the names differ."
        )
    apply_montage(info, montage, pairs)
    return pairs


def apply_montage(info: mne.Info, montage: HeadFrameMontage, pairs: dict[str, str]) -> None:
    """Give each EEG channel in `pairs` the position of its label in `montage`, in place."""
    points = montage.get_positions()
    positions, eeg = points.pop("ch_pos"), set(get_eeg_names(info))
    channel_positions = {
        name: positions[label]
        for name, label in pairs.items()
        if name in eeg and has_position(positions[label])
    }
    head_points = [point for point in info["dig"] or () if point["kind"] != FIFF.FIFFV_POINT_EEG]
    for channel in get_eeg_channels(info):
        channel["loc"][3:6] = 0  # the reference's position in the previous frame
    matched_montage = mne.channels.make_dig_montage(channel_positions, **points)
    info.set_montage(matched_montage, on_missing="ignore", verbose="error")
    if has_coregistered_meg(info) and head_points:
        # These points coregister the MEG sensors; the montage's fiducials are not the subject's.
        electrodes = [point for point in info["dig"] if point["kind"] == FIFF.FIFFV_POINT_EEG]
        info["dig"][:] = head_points + electrodes
    if get_rejection_reason(info):
        del info["temp"]


def has_coregistered_meg(info: mne.Info) -> bool:
    """Return whether the head frame of `info` also locates MEG sensors."""
    return has_meg(info) and info["dev_head_t"] is not None


def get_rejection_reason(info: mne.Info) -> str | None:
    """Return why the stored positions were removed from `info`, or None."""
    return info["temp"].get(REJECTION_KEY) if isinstance(info.get("temp"), dict) else None


def find_electrodes_without_position(info: mne.Info) -> list[str]:
    """Return the names of the EEG channels without a position."""
    return [c["ch_name"] for c in get_eeg_channels(info) if not has_position(c["loc"][:3])]


def _match_by_order(info: mne.Info, eeg: list[str], labels: list[str]) -> dict[str, str]:
    types = dict(zip(info.ch_names, info.get_channel_types(), strict=True))
    electric = [name for name, kind in types.items() if kind in ("eeg", "eog", "ecg", "emg")]
    for names in (eeg, electric, [name for name, kind in types.items() if kind != "stim"]):
        if len(names) == len(labels):
            return {name: label for name, label in zip(names, labels, strict=True) if name in eeg}
    raise ValueError(
        f"{len(labels)} positions cannot be matched by order to {len(eeg)} EEG channels; give the "
        "channels that are not on the cap another type, or match by name."
    )
