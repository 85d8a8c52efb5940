"""MEF sessions, whose samples are stored contiguously and whose records carry clock times."""

import warnings
from pathlib import Path
from typing import Any

import mne
import numpy as np

from .gaps import apply_gaps, find_gaps


def read_mef(path: Path, password: str = "", **options: Any) -> mne.io.BaseRaw:
    """Read a ``.mefd`` directory. After a gap, annotations are moved to their samples."""
    from pymef.mef_session import MefSession

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", r"Omitted \d+ annot")
        raw = mne.io.read_raw_mef(path, password=password, **options)
    session, sfreq = MefSession(str(path), password), raw.info["sfreq"]
    _, counts, _, microseconds = session.get_channel_toc(raw.ch_names[0])
    stored_starts, starts = (np.cumsum(counts) - counts) / sfreq, microseconds - microseconds[0]
    gaps = find_gaps(stored_starts, starts / 1e6, sfreq, counts.max() / sfreq / 2)
    if len(gaps):
        # MNE reads clock times as times in the data, and drops the records beyond their end.
        annotations = raw.annotations.copy()
        annotations.delete(np.flatnonzero(annotations.description == "BAD_ACQ_SKIP"))
        for record in _read_records(session):
            if (onset := (record["time"] - microseconds[0]) / 1e6) > raw.duration:
                detail = record.get("text") or record.get("annotation") or record.get("name")
                description = ": ".join(filter(None, [record["type"], detail]))
                annotations.append(onset, max(record.get("duration", 0), 0) / 1e6, description)
        apply_gaps(raw, gaps, annotations)
    return raw


def _read_records(session: Any) -> list[dict[str, Any]]:
    """Return the records of the session, its channels and their segments."""
    levels: dict[tuple, dict] = {(): session.session_md}
    for name, channel in session.session_md["time_series_channels"].items():
        levels[name,] = channel
        levels |= {(name, int(key[-6:])): value for key, value in channel["segments"].items()}
    keys = [key for key, level in levels.items() if "records" in level.get("records_info", ())]
    return [record for key in keys for record in session.read_records(*key)]
