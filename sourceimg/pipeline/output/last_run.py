"""The record of the last run, which answers an unchanged rerun without MNE or NumPy."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..._utils.files.checksums import get_file_stamp, read_checked_json, write_checked_json
from ..engine.dependencies import hash_package
from ..engine.hashing import FileHashes, hash_json
from .directory import OutputDirectory
from .manifest import CACHE_DIRECTORY

_FORMAT = 2
# These variables affect how the study file's paths resolve, and which template is used.
_ENVIRONMENT = ("SOURCEIMG_DATA", "SOURCEIMG_CACHE", "HOME", "SUBJECTS_DIR", "FREESURFER_HOME")


@dataclass(frozen=True)
class RunSummary:
    """The outcome of a run.

    Attributes
    ----------
    text : str
        The results, warnings and output paths, formatted for a terminal.
    sources : list of dict
        A row for each source of the HBM and for each method's peak, by subject and condition.
    failures : dict
        The error message of each failed subject, and under ``"group"`` that of the group steps.
    computed : tuple of str
        The steps that were not in the cache.
    """

    text: str
    sources: list[dict[str, Any]]
    failures: dict[str, str]
    computed: tuple[str, ...]

    def __repr__(self) -> str:
        return self.text


class LastRun:
    """The inputs and outputs of the last run of a study file into a directory.

    Attributes
    ----------
    hashes : FileHashes
        The next run checks every path that this run hashes with it.
    """

    def __init__(self, study: Path, out: Path, options: Any = None) -> None:
        self._out = out
        self._path = out / CACHE_DIRECTORY / f"run-{hash_json(str(study.absolute()))}.json"
        environment = [os.environ.get(name) for name in _ENVIRONMENT]
        self._key = hash_json([_FORMAT, hash_package(), environment, str(out), options])
        self._record = read_checked_json(self._path)
        self.hashes = FileHashes(self._record.get("known"))

    def get_valid_summary(self) -> RunSummary | None:
        """Return the last summary if that run succeeded and no input or output has changed."""
        record, hashes = self._record, FileHashes(self.hashes.known)
        if record.get("setting") != self._key or not record["final"]:
            return None
        for name, stamp in record["written"].items():
            if not (self._out / name).is_file() or get_file_stamp(self._out / name) != stamp:
                return None
        is_unchanged = all(
            hashes.hash_path(Path(path)) == seen for path, seen in record["seen"].items()
        )
        self.hashes.known = hashes.known
        return RunSummary(record["text"], record["sources"], {}, ()) if is_unchanged else None

    def save(self, summary: RunSummary, output: OutputDirectory, *, final: bool) -> None:
        """Write the record. The next run may be skipped only if ``final`` is true."""
        record = {
            "format": _FORMAT,
            "setting": self._key,
            "final": final,
            "text": summary.text,
            "sources": summary.sources,
            "seen": self.hashes.seen,
            "known": self.hashes.known,
            "written": output.written,
        }
        write_checked_json(self._path, record)
