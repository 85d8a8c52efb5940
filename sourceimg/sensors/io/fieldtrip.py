"""FieldTrip's continuous data, trials and averages in a MATLAB file."""

import re
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import mne
import numpy as np

from ..._utils.warnings import DataWarning
from ..channel_names import match_names
from ..data_access import Instance, transform_data
from ..montage.digitization import UNIT_SCALES, find_fiducial_names

_CHANNEL_TYPES = {
    **dict.fromkeys(("meg", "megmag", "meggrad", "megaxial"), "mag"),
    **dict.fromkeys(("megref", "refmag", "refgrad"), "ref_meg"),
    **{kind: kind for kind in ("eeg", "eog", "ecg", "emg", "seeg", "ecog", "dbs")},
    "megplanar": "grad",
    "trigger": "stim",
}
# Frames with x to the nose and y to the left.
_ALS_FRAMES = ("als", "ctf", "4d", "bti", "eeglab", "eeglab-hj")
# FieldTrip keeps the unit of the source file, mostly µV, and records none reliably.
_MAX_EEG_STD_IN_VOLTS = 0.05


def read_fieldtrip(
    path: Path,
    read_original: Callable[[Path], Any],
    *,
    info: str | Path | mne.Info | None = None,
    data_name: str | None = None,
    trialinfo_column: int = 0,
) -> mne.io.BaseRaw | mne.BaseEpochs | list[mne.Evoked]:
    """Read the variable `data_name`: by default the only data structure, or all averages.

    `info` is the original recording, which `read_original` opens. MEG has no geometry without it.
    """
    from pymatreader import read_mat

    structures = {
        name: value
        for name, value in read_mat(path, ignore_fields=["previous"]).items()
        if isinstance(value, dict) and "label" in value and {"avg", "trial"} & set(value)
    }
    names = [name for name in structures if data_name in (None, name)]
    if not names or (names[1:] and any("avg" not in structures[name] for name in names)):
        raise ValueError(
            f"its FieldTrip data structures are {list(structures)}; data_name='...' must name one"
        )
    insts = []
    for name in names:
        structure = structures[name]
        labels = np.atleast_1d(structure["label"]).tolist()
        if info is None:
            channels = _make_info(structure, labels, path)
        else:
            original = info if isinstance(info, mne.Info) else read_original(Path(info))
            channels = _adapt_original_info(original, structure, labels)
        if "avg" in structure:
            inst = mne.read_evoked_fieldtrip(path, channels, name, name)
            inst.nave = max(round(np.nanmedian(structure.get("dof", 1))), 1)
        elif isinstance(structure["trial"], list) or np.ndim(structure["trial"]) == 3:
            inst = mne.read_epochs_fieldtrip(path, channels, name, trialinfo_column)
        else:
            inst = mne.io.read_raw_fieldtrip(path, channels, name)
        insts.append(_convert_to_volts(inst))
    return insts if isinstance(insts[0], mne.Evoked) else insts[0]


def _make_info(structure: dict[str, Any], labels: list[str], path: Path) -> mne.Info:
    """Return channel types and electrode positions. MNE would misplace the MEG sensors."""
    electrodes, coils = structure.get("elec") or {}, structure.get("grad") or {}
    declared = dict.fromkeys(electrodes.get("label", ()), "eeg")
    declared |= dict.fromkeys(coils.get("label", ()), "meg")
    for source in (structure.get("hdr") or {}, electrodes, coils):
        pairs = zip(source.get("label", ()), source.get("chantype", ()), strict=False)
        declared |= {label: kind for label, kind in pairs if kind != "unknown"}
    default = "misc" if coils else "eeg"
    types = [_CHANNEL_TYPES.get(declared.get(label, default), "misc") for label in labels]
    info = mne.create_info(labels, 1.0, types)  # MNE's readers set the sampling rate
    info = mne.Info({**info, "lowpass": np.inf})
    if {"mag", "grad"} & set(types):
        warnings.warn(
            f"The MEG channels of {path} have no geometry and cannot be localised; set the reader "
            "option info to the path of the original recording.",
            DataWarning,
            stacklevel=2,
        )
    if electrodes and "eeg" in types:
        _set_positions(info, electrodes)
    return info


def _set_positions(info: mne.Info, electrodes: dict[str, Any]) -> None:
    points: dict[str, np.ndarray] = {}
    for source in (electrodes, electrodes.get("fid") or {}):
        key = next((key for key in ("chanpos", "elecpos", "pos", "pnt") if key in source), None)
        if key and len(source[key]) == len(source["label"]):
            scale = UNIT_SCALES.get(str(electrodes.get("unit")), 1.0)
            points |= dict(zip(source["label"], scale * np.asarray(source[key]), strict=True))
    landmarks = {key: points[name] for key, name in find_fiducial_names(points).items()}
    if len(landmarks) == 3:
        montage = mne.channels.make_dig_montage(points, **landmarks)
        info.set_montage(montage, on_missing="ignore", verbose="error")
        return
    is_als = str(electrodes.get("coordsys")).lower() in _ALS_FRAMES
    for channel, kind in zip(info["chs"], info.get_channel_types(), strict=True):
        if kind == "eeg" and channel["ch_name"] in points:
            x, y, z = points[channel["ch_name"]]
            channel["loc"][:3] = (-y, x, z) if is_als else (x, y, z)


def _adapt_original_info(original: Any, structure: dict[str, Any], labels: list[str]) -> mne.Info:
    """Return the original info with FieldTrip's channel names and CTF compensation grade."""
    original = original[0] if isinstance(original, list) else original
    info = (original if isinstance(original, mne.Info) else original.info).copy()
    pairs = match_names(labels, info.ch_names)
    if 2 * len(pairs) <= len(labels):
        raise ValueError(f"the recording in info= has {len(pairs)} of its {len(labels)} channels")
    balance = str((structure.get("grad") or {}).get("balance", {}).get("current"))
    if info["comps"] and (match := re.fullmatch(r"G([123])BR|none", balance)):
        raw = mne.io.RawArray(np.zeros((len(info.ch_names), 1)), info)
        info = raw.apply_gradient_compensation(int(match[1] or 0)).info
    return info.rename_channels({name: label for label, name in pairs.items()})


def _convert_to_volts(inst: Instance) -> Instance:
    """Rescale potentials that are in µV, in place, and limit ``lowpass`` to the Nyquist rate."""
    lowpass = min(inst.info["lowpass"], inst.info["sfreq"] / 2)
    inst.info = mne.Info({**inst.info, "lowpass": lowpass})
    if "eeg" in inst and np.nanmedian(inst.get_data("eeg").std(axis=-1)) > _MAX_EEG_STD_IN_VOLTS:
        factors = np.where(np.isin(inst.get_channel_types(), ["eeg", "eog", "ecg", "emg"]), 1e-6, 1)
        transform_data(inst, lambda data: data * factors[:, None])
    return inst
