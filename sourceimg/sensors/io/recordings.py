"""Opening of recordings in any format, and the channels that several runs share."""

import glob
import re
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import mne

from ..._utils.files.text import check_text_size
from ..._utils.warnings import DataWarning
from ..channel_names import format_names, match_names
from ..data_access import Instance
from ..file_readers import call_reader
from ..montage.stored import set_stored_positions
from .bids import read_bids
from .ctf import unpack_ctf_trials
from .edf import EdfHeader, read_gaps
from .events import warn_if_events_end_early
from .gaps import annotate_restarts, apply_gaps
from .readers import Recording, check_fits_in_memory, find_header_file, read_recording

# Of the companion files that some formats keep in the same directory.
_EXTENSIONS = (
    *("fdt", "vmrk", "dap", "rs3", "cef", "ceo", "cdt", "cdt.*", "head", "log", "pnt", "21e"),
    *("dat", "evt", "elp", "pos"),
)
_FIL_SIDECARS = ("channels.tsv", "positions.tsv", "coordsystem.json", "meg.json")


def open_recording(
    path: str | Path, *, bids: bool = False, keep_positions: bool = False, **options: Any
) -> mne.io.BaseRaw | mne.BaseEpochs | list[mne.Evoked]:
    """Open continuous data, trials or averages, in any format that MNE reads.

    Parameters
    ----------
    path : str | Path
        The file, or the directory of a CTF, EGI or 4D recording.
    bids : bool
        Whether to read the BIDS sidecars beside it.
    keep_positions : bool
        Whether to leave stored electrode positions unchecked, in the frame of the file.
    **options
        For MNE's reader of the format, such as EDF's ``encoding`` or KIT's ``mrk``.

    Returns
    -------
    recording : mne.io.Raw | mne.Epochs | list of mne.Evoked
        Whichever the file holds. Continuous data stay on disk where the format allows it, and
        have a boundary annotation at each gap or restart.
    """
    path = Path(path)
    if not isinstance(options.get("preload", False), bool):
        raise ValueError("preload must be true or false; MNE would overwrite the file it names.")
    recording: Recording
    if bids:
        recording = read_bids(path, **options)
    else:
        path = find_header_file(path)
        recording = call_reader(read_recording, path, "a recording", **options)
    if isinstance(raw := recording, mne.io.BaseRaw):
        if path.suffix.lower() == ".ds":
            recording = unpack_ctf_trials(raw, path)
        else:
            call_reader(lambda _, verbose: _prepare_raw(raw, path, bids), path, "a recording")
    if not (bids or keep_positions):
        for inst in recording if isinstance(recording, list) else [recording]:
            set_stored_positions(inst.info, path)
    return recording


def list_recording_files(path: Path) -> list[Path]:
    """Return `path` and the companion files of its format; only `path` if it is corrupt."""
    if path.is_dir() or path.suffix.lower() in (".edf", ".bdf", ".gdf", ".sqd", ".con", ".mat"):
        return [path]
    files = [path, path := find_header_file(path)]
    suffix, prefix = path.suffix.lower(), path.name.removesuffix("meg.bin")
    sidecars = ["config", "hs_file", *(prefix + name for name in _FIL_SIDECARS)]
    files += filter(Path.is_file, map(path.with_name, sidecars))
    if suffix in (".vhdr", ".ahdr") and path.is_file():
        check_text_size(path)
        text = path.read_text("utf-8", "replace")
        referenced = re.findall(r"^(?:Data|Marker)File=(.+)$", text, re.M)
        files += [path.parent / name.strip() for name in referenced]
    elif suffix != ".gz":
        try:
            files += [Path(name) for name in mne.io.read_raw(path, verbose="error").filenames]
        except Exception:  # not continuous, or corrupt: open_recording reports the error
            files += sorted(path.parent.glob(f"{glob.escape(path.stem)}-[0-9]*{suffix}"))
    if suffix not in (".fif", ".gz"):
        stems = dict.fromkeys(map(glob.escape, (path.name.partition(".")[0], path.stem)))
        patterns = (f"{stem}.{extension}" for stem in stems for extension in _EXTENSIONS)
        for pattern in patterns:
            files += sorted(path.parent.glob(pattern, case_sensitive=False))
    return list(dict.fromkeys(files))


def equalize_channels(insts: Sequence[Instance]) -> None:
    """Restrict `insts` to their common channels, named and ordered as in the first, in place."""
    first = insts[0]
    for inst in insts[1:]:
        if abs(inst.info["sfreq"] / first.info["sfreq"] - 1) > 1e-5:
            raise ValueError(
                f"The runs are sampled at {first.info['sfreq']:g} and {inst.info['sfreq']:g} Hz; "
                "resample them to one rate."
            )
        pairs = match_names(inst.ch_names, first.ch_names)
        if renamed := {old: new for old, new in pairs.items() if new not in inst.ch_names}:
            inst.rename_channels(renamed)
    common = set(first.ch_names).intersection(*(inst.ch_names for inst in insts))
    if 2 * len(common) <= len(first.ch_names):
        raise ValueError(
            f"The runs have only {len(common)} channels in common; check that they are of one "
            "subject and one system."
        )
    if missing := sorted({name for inst in insts for name in inst.ch_names} - common):
        message = f"Channels missing from some runs are dropped: {format_names(missing)}."
        warnings.warn(message, DataWarning, stacklevel=2)
    names = [name for name in first.ch_names if name in common]
    for inst in insts:
        if inst.ch_names != names:
            inst.reorder_channels(names)


def _prepare_raw(raw: mne.io.BaseRaw, path: Path, is_bids: bool) -> None:
    """Annotate the discontinuities, and read the last sample, which raises for a truncated file."""
    suffix = path.suffix.lower()
    is_edf = suffix in (".edf", ".bdf")
    # MNE resamples slower channels, which is right only if they are read whole.
    if suffix == ".gdf" or (is_edf and EdfHeader.read(path).has_mixed_rates):
        check_fits_in_memory(path)
        raw.load_data()
    raw.get_data(start=raw.n_times - 1)
    if is_bids and is_edf and len(gaps := read_gaps(path, raw.info["sfreq"])[0]):
        apply_gaps(raw, gaps, raw.annotations.copy())
    if suffix in (".vhdr", ".ahdr") and not is_bids:
        onsets = raw.annotations.onset - raw.first_time
        warn_if_events_end_early(onsets, raw.duration, f"The marker file of {path}")
    annotate_restarts(raw, path)
