"""Read a BIDS recording with its sidecars."""

import shutil
import tempfile
from pathlib import Path
from types import ModuleType
from typing import Any

import mne

from ..channel_types import get_eeg_names, has_meg
from ..file_readers import call_reader
from ..montage.bids_sidecars import find_electrode_tables, read_electrode_sidecars, read_json
from ..montage.head_frame import convert_to_head_frame
from ..montage.positions import find_electrodes_without_position, place_electrodes
from ..montage.stored import discard_invalid_positions, set_stored_positions
from .readers import read_bti

# mne-bids reads other formats as continuous data, even if their RecordingType is "epoched".
_EPOCHED_SUFFIXES = (".set", ".edf", ".bdf", ".vhdr")
_KIT_OPTIONS = ("mrk", "elp", "hsp")


def import_mne_bids() -> ModuleType:
    """Import the optional dependency mne-bids."""
    try:
        import mne_bids
    except ImportError as error:
        raise ImportError("Reading BIDS requires mne-bids; run: pip install mne-bids") from error
    return mne_bids


def read_bids(path: Path, **options: Any) -> mne.io.BaseRaw | mne.BaseEpochs:
    """Open a BIDS data file, with the sidecars' channel types, bad channels, events and positions.

    Parameters
    ----------
    path : Path
        The data file, or the directory of a CTF or 4D run, inside its data set.
    **options
        For MNE's reader.
    """
    mne_bids = import_mne_bids()
    tables = find_electrode_tables(path)
    kit_files = {key: options.pop(key) for key in _KIT_OPTIONS if key in options}

    def read_with_sidecars(path: Path, verbose: str) -> Any:
        name = mne_bids.get_bids_path_from_fname(path, verbose=verbose)
        if is_bti := path.is_dir() and path.suffix in ("", ".pdf"):
            name.update(extension=".pdf")
        sidecar = name.find_matching_sidecar(name.datatype, ".json", on_error="ignore")
        is_epoched = sidecar and read_json(Path(sidecar)).get("RecordingType") == "epoched"
        if is_epoched and path.suffix.lower() in _EPOCHED_SUFFIXES:
            return mne_bids.read_epochs_bids(name, options, verbose=verbose)
        # By default mne-bids accepts MaxShield data, which are distorted until Maxwell-filtered.
        defaults = {"allow_maxshield": False} if path.suffix == ".fif" else {}
        raw = mne_bids.read_raw_bids(name, defaults | options, verbose=verbose)
        # mne-bids omits the digitization of 4D and KIT, and replaces any other by electrodes.tsv.
        if is_bti:
            _copy_geometry(read_bti(Path(raw.filenames[0]), verbose=verbose, **options).info, raw)
        elif path.suffix.lower() in (".con", ".sqd"):
            with tempfile.TemporaryDirectory() as directory:
                files = _collect_kit_files(path, Path(directory)) | kit_files
                original = mne.io.read_raw_kit(path, verbose=verbose, **files, **options)
            _copy_geometry(original.info, raw)
        elif tables and (has_meg(raw.info) or not _count_positions(raw.info)):
            _copy_geometry(mne.io.read_raw(path, verbose=verbose, **options).info, raw)
        return raw

    recording = call_reader(read_with_sidecars, path, "a BIDS recording")
    info = recording.info
    # With MEG, the recording's own positions are in the frame of its sensors.
    if get_eeg_names(info) and not (has_meg(info) and _count_positions(info)):
        with discard_invalid_positions(info):
            if digitization := next(filter(None, map(read_electrode_sidecars, tables)), None):
                place_electrodes(info, convert_to_head_frame(digitization))
                return recording
    set_stored_positions(info, path)
    return recording


def find_events_table(path: Path) -> Path | None:
    """Return the ``events.tsv`` of a BIDS data file, or None."""
    name = import_mne_bids().get_bids_path_from_fname(path, verbose="error")
    table = name.find_matching_sidecar("events", ".tsv", on_error="ignore")
    return table and Path(table)


def _count_positions(info: mne.Info) -> int:
    return len(get_eeg_names(info)) - len(find_electrodes_without_position(info))


def _collect_kit_files(path: Path, temporary_directory: Path) -> dict[str, Any]:
    """Return the marker, ELP and HSP sidecars of a KIT recording, or nothing unless all exist."""
    entities = set(path.name.split("_"))

    def find_files(pattern: str) -> list[Path]:
        return [
            file
            for file in sorted(path.parent.glob(pattern))
            if all(p in entities or p.startswith("acq-") for p in file.name.split("_")[:-1])
        ]

    markers, elp, hsp = map(
        find_files, ("*_markers.*", "*_acq-ELP_headshape.*", "*_acq-HSP_headshape.*")
    )
    if not (markers and elp and hsp):
        return {}
    files: dict[str, Any] = {"mrk": markers}
    # BIDS renames Polhemus files to .pos, but MNE selects their reader by the extension.
    for key, file in (("elp", elp[0]), ("hsp", hsp[0])):
        suffix = key if b"%F" in file.read_bytes() else "txt"
        files[key] = shutil.copyfile(file, temporary_directory / f"{key}.{suffix}")
    return files


def _copy_geometry(source: mne.Info, raw: mne.io.BaseRaw) -> None:
    """Copy the digitization, transforms and sensor locations from `source` to `raw`."""
    keys = ("dig", "dev_head_t", "ctf_head_t", "dev_ctf_t", "hpi_results")
    raw.info = mne.Info({**raw.info, **{key: source[key] for key in keys}})
    by_name = dict(zip(source.ch_names, source["chs"], strict=True))
    for index, channel in enumerate(raw.info["chs"]):
        # channels.tsv can rename the channels, or reorder them.
        original = by_name.get(channel["ch_name"]) or source["chs"][index]
        channel.update(loc=original["loc"].copy(), coord_frame=original["coord_frame"])
