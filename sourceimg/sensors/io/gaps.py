"""Gaps and restarts in continuous recordings that MNE reads as if they were contiguous."""

import re
import struct
import warnings
from pathlib import Path

import mne
import numpy as np

from ..._utils.warnings import DataWarning

# The key of a boundary annotation's extras that holds the seconds that were not recorded.
_GAP_KEY = "gap_duration"
# The annotation of a restart: GDF's event 0x7FFE, ERPLAB's boundary code and Net Station's epoch.
_RESTART_MARKERS = {".gdf": ["32766"], ".set": ["-99", "-99.0"], ".raw": ["epoc"]}
_BIOSEMI_NEW_EPOCH_BIT = 1 << 16
# In a Neuroscan file: the channel count, and the offset of the event table.
_NEUROSCAN_HEADER = struct.Struct("<370x H 514x I 10x")
# The upper four bits of a Neuroscan event's fourth byte, for a DC reset and for a pause.
_RESTART_FLAGS = (0xB, 0xE)
# 4D's data files have names such as "c,rfDC" and "hc,rfhp0.1Hz", or a number.
BTI_DATA_NAME = re.compile(r"[a-z]{1,2},.*|\d+")


def add_boundaries(
    raw: mne.io.BaseRaw, samples: np.ndarray, gap_durations: np.ndarray | None = None
) -> None:
    """Annotate a discontinuity before each of `samples` as ``mne.concatenate_raws`` does."""
    if len(samples):
        onsets = raw.first_time + samples / raw.info["sfreq"]
        extras = None if gap_durations is None else [{_GAP_KEY: float(d)} for d in gap_durations]
        raw.annotations.append(onsets, 0.0, "BAD boundary")
        raw.annotations.append(onsets, 0.0, "EDGE boundary", extras=extras)


def get_gaps(raw: mne.io.BaseRaw) -> np.ndarray:
    """Return a row (time in the stored data, duration) for each gap of known duration."""
    pairs = zip(raw.annotations.onset - raw.first_time, raw.annotations.extras, strict=True)
    gaps = [(onset, extras[_GAP_KEY]) for onset, extras in pairs if _GAP_KEY in extras]
    return np.reshape(gaps, (-1, 2))


def find_gaps(
    stored_starts: np.ndarray, clock_starts: np.ndarray, sfreq: float, max_overlap: float
) -> np.ndarray:
    """Return the gaps, as in `get_gaps`, from each record's start in the data and on the clock."""
    gaps, skipped = [], 0.0
    delays = clock_starts - clock_starts[0] - stored_starts
    for stored_start, delay in zip(stored_starts, delays, strict=True):
        if delay - skipped < -max_overlap:
            raise ValueError(
                f"its record at {stored_start:g} s starts before the previous one ends, so the "
                "annotations are ambiguous; export each segment to its own file"
            )
        if abs(delay - skipped) > 0.5 / sfreq:
            gaps.append((stored_start, delay - skipped))
            skipped = delay
    return np.reshape(gaps, (-1, 2))


def convert_clock_times(
    times: np.ndarray, gaps: np.ndarray, sfreq: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the times in the stored data, and the mask of the `times` that are in a gap."""
    skipped = np.r_[0.0, np.cumsum(gaps[:, 1])]
    segments = np.searchsorted(gaps[:, 0] + skipped[1:], times + 0.5 / sfreq, side="right")
    stored, ends = times - skipped[segments], np.r_[gaps[:, 0], np.inf][segments]
    return np.minimum(stored, ends), stored >= ends


def apply_gaps(raw: mne.io.BaseRaw, gaps: np.ndarray, annotations: mne.Annotations) -> None:
    """Set `annotations`, whose onsets include the `gaps`, and a boundary at each gap, in place."""
    sfreq = raw.info["sfreq"]
    onsets, is_in_gap = convert_clock_times(annotations.onset, gaps, sfreq)
    ends = convert_clock_times(annotations.onset + annotations.duration, gaps, sfreq)[0]
    is_bad = np.array([text.lower().startswith("bad") for text in annotations.description], bool)
    is_retained = ~is_in_gap | (is_bad & (ends > onsets))
    if dropped_count := np.sum(~is_retained):
        message = f"{dropped_count} annotations lie in gaps of the recording and are dropped."
        warnings.warn(message, DataWarning, stacklevel=2)
    columns = onsets, ends - onsets, annotations.description
    raw.set_annotations(mne.Annotations(*(c[is_retained] for c in columns)), emit_warning=False)
    add_boundaries(raw, np.rint(gaps[:, 0] * sfreq), gaps[:, 1])


def annotate_restarts(raw: mne.io.BaseRaw, path: Path) -> None:
    """Add a boundary at each restart that the format records in a marker, bit or table."""
    suffix, sfreq = path.suffix.lower(), raw.info["sfreq"]
    is_restart = np.isin(raw.annotations.description, _RESTART_MARKERS.get(suffix, []))
    samples = np.rint((raw.annotations.onset[is_restart] - raw.first_time) * sfreq)
    raw.annotations.delete(np.flatnonzero(is_restart))
    if suffix == ".bdf" and "Status" in raw.ch_names:
        status = raw.get_data(raw.ch_names.index("Status"))[0].astype(int)
        samples = np.flatnonzero(np.diff(status & _BIOSEMI_NEW_EPOCH_BIT) > 0) + 1
    elif suffix == ".lay":
        section = re.search(r"\[SampleTimes\]([^\[]*)", path.read_text("latin-1"), re.I)
        rows = re.findall(r"(\d+)\s*=\s*([\d.]+)", section[1] if section else "")
        starts, times = np.array(rows, float).reshape(-1, 2).T
        # Persyst also lists contiguous blocks, with the jitter of the time of day in seconds.
        samples = starts[1:][np.abs(np.diff(times) % 86400 - np.diff(starts) / sfreq) > 0.1]
    elif suffix == ".cnt":
        samples = _read_neuroscan_restarts(path, raw.n_times)
    elif BTI_DATA_NAME.fullmatch((data_path := Path(str(raw.filenames[0]))).name):
        samples = _read_bti_trial_starts(data_path)
    elif data_path.is_dir() and any(data_path.glob("*.ncs")):
        # MNE's annotation of a Neuralynx gap ends before the last of the zeros that fill it.
        raw.annotations.duration[raw.annotations.description == "BAD_ACQ_SKIP"] += 1 / sfreq
    add_boundaries(raw, samples[(samples > 0) & (samples < raw.n_times)])


def _read_neuroscan_restarts(path: Path, n_times: int) -> np.ndarray:
    """Return the first sample after each pause or DC reset; none for ANT's ``.cnt`` format."""
    with path.open("rb") as file:
        if (header := file.read(_NEUROSCAN_HEADER.size)).startswith((b"RIFF", b"RF64")):
            return np.empty(0)
        channel_count, table_offset = _NEUROSCAN_HEADER.unpack(header)
        file.seek(table_offset)
        kind, size = struct.unpack("<B I 4x", file.read(9).ljust(9, b"\0"))
        table = file.read(size) if kind in (1, 2, 3) else b""
    events = struct.iter_unpack("<3x B I" if kind == 1 else "<3x B I 11x", table)
    offsets = np.array([offset for flag, offset in events if flag >> 4 in _RESTART_FLAGS])
    data_offset = len(header) + 75 * channel_count
    sample_size = 4 if table_offset - data_offset >= 4 * channel_count * int(n_times) else 2
    # A table of kind 3 counts samples, and the others count bytes.
    return offsets if kind == 3 else (offsets - data_offset) // (sample_size * channel_count)


def _read_bti_trial_starts(path: Path) -> np.ndarray:
    """Return the first sample of each stored trial of a 4D file, whose header follows its data."""
    content = np.memmap(path, np.uint8, "r")
    # The last eight bytes hold the header's offset, whose upper half may be undefined.
    offset = int.from_bytes(content[-8:].tobytes())
    offset = offset & 0x7FFFFFFF if len(content) - (offset & 0x7FFFFFFF) < 2**31 else offset
    header = content[-(-offset // 8) * 8 :].tobytes()
    trial_count = int.from_bytes(header[12:16])
    return np.cumsum(np.frombuffer(header, ">i4", 14 * trial_count, 96)[::14])
