"""SHA-256 checksums of files and JSON records. Imports only the standard library."""

import hashlib
import json
import os
import time
from pathlib import Path
from typing import Any, NamedTuple

from .atomic import stage_file

# Some file systems have 2 s timestamps, so a newer file can change without a new stamp.
_TIMESTAMP_RESOLUTION_NS = 2e9


class HashedFile(NamedTuple):
    """A file and the SHA-256 of its content."""

    path: Path
    sha256: str


def get_file_stamp(path: Path) -> list[int]:
    """Return a file's size, mtime and ctime. Programs can reset mtime, but not ctime."""
    status = path.stat()
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]


def hash_file(path: Path) -> str:
    """Return the SHA-256 of a file's content."""
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def hash_file_memoized(path: Path, memo: dict[str, list]) -> str:
    """Return `hash_file`, from ``memo`` if the file's stamp is unchanged. Updates ``memo``."""
    stamp = get_file_stamp(path)
    *old_stamp, sha256 = memo.get(str(path), [None])
    if old_stamp != stamp:
        # On Windows ctime is the time of creation, so an unchanged stamp proves nothing.
        is_stamp_reliable = (
            os.name == "posix" and time.time_ns() - stamp[-1] > _TIMESTAMP_RESOLUTION_NS
        )
        sha256 = hash_file(path)
        if is_stamp_reliable:
            memo[str(path)] = [*stamp, sha256]
    return sha256


def write_checked_json(path: Path, record: dict[str, Any]) -> None:
    """Write ``record`` atomically, with its own SHA-256 under the key ``"checksum"``."""
    with stage_file(path) as temporary_path:
        temporary_path.write_text(json.dumps(record | {"checksum": _hash_record(record)}))


def read_checked_json(path: Path) -> dict[str, Any]:
    """Return the record of `write_checked_json`, or ``{}`` if the file is missing or damaged."""
    record = read_json_object(path)
    return record if record.pop("checksum", None) == _hash_record(record) else {}


def read_json_object(path: Path) -> dict[str, Any]:
    """Return the JSON object in ``path``, or ``{}`` if the file is missing or holds none."""
    try:
        record = json.loads(path.read_bytes())
    except OSError, ValueError:
        return {}
    return record if isinstance(record, dict) else {}


def _hash_record(record: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(record).encode()).hexdigest()
