"""The choice of MNE's reader for a file, by its name and content."""

import glob
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import mne

from ..._utils.memory import check_memory
from .edf import read_edf
from .fieldtrip import read_fieldtrip
from .gaps import BTI_DATA_NAME
from .mef import read_mef
from .stored_trials import read_brainvision, read_curry, read_eeglab_trials, read_kit, read_mff

type Recording = mne.io.BaseRaw | mne.BaseEpochs | list[mne.Evoked]

# A data file that is opened through the header beside it.
_HEADER_SUFFIXES = {".eeg": (".vhdr", ".ahdr"), ".dat": (".vhdr", ".lay"), ".fdt": (".set",)}
# Samples are stored in single precision or compressed, and copied once while they are read.
_MEMORY_PER_STORED_BYTE = 4


def find_header_file(path: Path) -> Path:
    """Return the file that MNE opens for `path`: its header, the data of a 4D run, or `path`."""
    if path.is_dir() and (path / "config").is_file():
        runs = [file for file in path.iterdir() if BTI_DATA_NAME.fullmatch(file.name)]
        return runs[0] if len(runs) == 1 else path
    headers = map(path.with_suffix, _HEADER_SUFFIXES.get(path.suffix.lower(), ()))
    return next(filter(Path.exists, headers), path)


def read_recording(path: Path, verbose: str = "warning", **options: Any) -> Recording:
    """Return the result of the first reader that accepts `path`, or raise the first's error."""
    errors = []
    with mne.use_log_level(verbose):
        for reader in _select_readers(path):
            try:
                return reader(path, **options)
            except Exception as error:  # MNE's readers raise almost any type on another kind
                errors.append(error)
    raise next((error for error in errors if isinstance(error, MemoryError)), errors[0])


def check_fits_in_memory(*files: Path) -> None:
    """Raise `MemoryError` if `files`, which can only be read whole, are too large."""
    check_memory(
        _MEMORY_PER_STORED_BYTE * sum(file.stat().st_size for file in files if file.exists()),
        f"Reading {files[0]}",
        "downsample it, or convert it to a continuous .fif file, which is read in chunks",
    )


def _select_readers(path: Path) -> list[Callable[..., Recording]]:
    name, suffix = path.name.lower(), path.suffix.lower()
    if name.endswith((".fif", ".fif.gz")):
        if suffix == ".gz":
            check_fits_in_memory(path)
        readers: dict[str, Callable[..., Recording]] = {
            "raw": partial(mne.io.read_raw, preload=suffix == ".gz"),
            "epo": _read_fif_epochs,
            "ave": _read_fif_averages,
        }
        return [readers[kind] for kind in sorted(readers, key=lambda k: f"{k}.fif" not in name)]
    match suffix:
        case ".edf" | ".bdf":
            return [read_edf]
        case ".vhdr" | ".ahdr":
            return [read_brainvision]
        case ".set":
            return [mne.io.read_raw_eeglab, _read_eeglab_epochs]
        case ".mat":
            check_fits_in_memory(path)
            return [partial(read_fieldtrip, read_original=_read_original)]
        case ".mff":
            return [read_mff]
        case ".mefd":
            return [read_mef]
        case ".raw" | ".egi":
            return [mne.io.read_raw_egi]
        case ".sqd" | ".con":
            return [read_kit]
        case ".avr" | ".mul":
            return [lambda path, **options: [mne.read_evoked_besa(path, **options)]]
        case ".data":
            return [partial(mne.io.read_raw_nicolet, ch_type="eeg")]
        case ".cnt":
            with path.open("rb") as file:
                is_ant = file.read(4) in (b"RIFF", b"RF64")
            return [mne.io.read_raw_ant if is_ant else mne.io.read_raw_cnt]
        case ".dat" if not path.with_suffix(".dap").exists():
            return [mne.io.read_raw_bci2k]
        case ".dat" | ".dap" | ".rs3" | ".cdt" | ".dpa" | ".dpo" | ".cef":
            return [read_curry]
        case ".bin":
            is_fil = path.with_name(path.name.removesuffix("meg.bin") + "channels.tsv").exists()
            return [mne.io.read_raw_fil if is_fil else mne.io.read_raw_artemis123]
        case ".ns1" | ".ns2" | ".ns3" | ".ns4" | ".ns5" | ".ns6":
            return [mne.io.read_raw_nsx]
        case ".csv":
            return [mne.io.read_raw_hitachi]
        case ".asc":
            return [mne.io.read_raw_eyelink]
    if path.is_dir() and any(path.glob("*.ncs")):
        return [mne.io.read_raw_neuralynx]
    if path.is_file() and (BTI_DATA_NAME.fullmatch(path.name) or not suffix):
        return [read_bti]
    return [mne.io.read_raw]


def _read_original(path: Path) -> Recording:
    return read_recording(find_header_file(path))


def _read_fif_epochs(path: Path, **options: Any) -> mne.BaseEpochs:
    check_fits_in_memory(path, *path.parent.glob(f"{glob.escape(path.stem)}-[0-9]*.fif"))
    return mne.read_epochs(path, **{"proj": False} | options)


def _read_fif_averages(path: Path, **options: Any) -> list[mne.Evoked]:
    evokeds = mne.read_evokeds(path, **{"proj": False} | options)
    evokeds = evokeds if isinstance(evokeds, list) else [evokeds]
    if averages := [evoked for evoked in evokeds if evoked.kind == "average"]:
        return averages
    raise ValueError("it holds no average")


def _read_eeglab_epochs(path: Path, **options: Any) -> mne.BaseEpochs:
    check_fits_in_memory(path, path.with_suffix(".fdt"))
    return read_eeglab_trials(path, **options)


def read_bti(path: Path, **options: Any) -> mne.io.BaseRaw:
    """Read a 4D data file, with the ``config`` and any ``hs_file`` in its directory."""
    head_shape = path.absolute().with_name("hs_file")
    defaults = {
        "config_fname": head_shape.with_name("config"),
        "head_shape_fname": head_shape if head_shape.exists() else None,
    }
    return mne.io.read_raw_bti(path, **defaults | options)
