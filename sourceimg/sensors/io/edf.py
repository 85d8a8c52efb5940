"""The parts of EDF and BDF files that MNE ignores: record start times and mixed sampling rates."""

import re
import warnings
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

import mne
import numpy as np

from .gaps import apply_gaps, find_gaps

_RECORD_START = re.compile(rb"[+-]\d+\.?\d*(?=[\x14\x15])")


@dataclass(frozen=True)
class EdfHeader:
    """The layout of the data records. The arrays have one entry per signal."""

    is_discontinuous: bool
    record_duration: float
    byte_counts: np.ndarray
    is_annotation: np.ndarray

    @classmethod
    def read(cls, path: Path) -> Self:
        """Read the header of an EDF or BDF file."""
        with path.open("rb") as file:
            fixed = file.read(256).replace(b"\0", b" ")
            signal_count = int(fixed[252:])
            fields = file.read(256 * signal_count).replace(b"\0", b" ")
        labels = np.frombuffer(fields, "S16", signal_count)
        sample_counts = np.frombuffer(fields, "S8", signal_count, 216 * signal_count).astype(int)
        return cls(
            fixed[192:197] in (b"EDF+D", b"BDF+D"),
            float(fixed[244:252]),
            sample_counts * (3 if path.suffix.lower() == ".bdf" else 2),
            np.isin(np.strings.strip(labels), [b"EDF Annotations", b"BDF Annotations"]),
        )

    @property
    def has_mixed_rates(self) -> bool:
        """Whether the signals differ in samples per record."""
        return len(set(self.byte_counts[~self.is_annotation])) > 1


def read_edf(path: Path, **options: Any) -> mne.io.BaseRaw:
    """Read an EDF or BDF file. In EDF+D, annotations are moved to their samples."""
    with warnings.catch_warnings():
        # The onsets include the gaps, so MNE finds the last ones beyond the data.
        if EdfHeader.read(path).is_discontinuous:
            warnings.filterwarnings("ignore", r"Omitted \d+ annot")
        raw = mne.io.read_raw(path, **options)
    for name in raw.ch_names:
        # MNE decodes labels as Latin-1, whose non-ASCII text is practically never valid UTF-8.
        with suppress(UnicodeError):
            if not name.isascii():
                raw.rename_channels({name: name.encode("latin-1").decode()})
    gaps, annotation_lists = read_gaps(path, raw.info["sfreq"])
    if len(gaps):
        with TemporaryDirectory() as directory:
            (file := Path(directory, "annotations.edf")).write_bytes(annotation_lists)
            annotations = mne.read_annotations(file, encoding=options.get("encoding", "utf8"))
        apply_gaps(raw, gaps, annotations)
    return raw


def read_gaps(path: Path, sfreq: float) -> tuple[np.ndarray, bytes]:
    """Return the gaps, as in `get_gaps`, and the annotation signals of a discontinuous file."""
    header = EdfHeader.read(path)
    if not header.is_discontinuous:
        return np.empty((0, 2)), b""
    content = np.memmap(path, np.uint8, "r", 256 * (len(header.byte_counts) + 1))
    record_size = header.byte_counts.sum()
    records = content[: len(content) // record_size * record_size].reshape(-1, record_size)
    lists = np.ascontiguousarray(records[:, np.repeat(header.is_annotation, header.byte_counts)])
    matches = [_RECORD_START.match(record.tobytes()) for record in lists]
    if None in matches:
        raise ValueError(f"it is discontinuous, but record {matches.index(None)} has no start time")
    starts = np.array([float(match[0]) for match in matches if match])
    stored_starts = header.record_duration * np.arange(len(starts))
    return find_gaps(stored_starts, starts, sfreq, header.record_duration / 2), lists.tobytes()
