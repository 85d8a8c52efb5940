"""The persistent cache directory, whose entries are verified by checksum before each use."""

import os
from collections.abc import Callable
from pathlib import Path

import pooch
from filelock import FileLock

from .atomic import stage_directory
from .checksums import hash_file, hash_file_memoized, read_checked_json, write_checked_json

_FORMAT_VERSION = 1
_hash_memo: dict[str, list] = {}


def get_cache_directory() -> Path:
    """Return ``SOURCEIMG_CACHE``, or else ``sourceimg`` in the user's cache directory."""
    directory = os.environ.get("SOURCEIMG_CACHE") or pooch.os_cache("sourceimg")
    return Path(directory).expanduser().absolute()


def ensure_cache_entry(directory: Path, name: str, write: Callable[[Path], object]) -> None:
    """Build the entry ``name`` in ``directory``, unless all its files match their checksums.

    ``write`` receives a temporary directory. The files that it creates there form the entry, and
    move to the same relative paths in ``directory``. Other files in ``directory`` are retained.
    """
    if _is_intact(directory, name):
        return
    with _lock_entry(directory, name):
        if _is_intact(directory, name):  # another process built it while this one waited
            return
        with stage_directory(directory) as temporary_directory:
            write(temporary_directory)
            checksums = {
                path.relative_to(temporary_directory).as_posix(): hash_file(path)
                for path in temporary_directory.rglob("*")
                if path.is_file()
            }
        record = {"format": _FORMAT_VERSION, "sha256": checksums}
        write_checked_json(_get_record_path(directory, name), record)


def ensure_cached_file(path: Path, write: Callable[[Path], object]) -> None:
    """Build a one-file entry. ``write`` receives a temporary path with the same file name."""
    ensure_cache_entry(path.parent, path.name, lambda directory: write(directory / path.name))


def verify_cache_entry(directory: Path, name: str) -> bool:
    """Return whether an entry is intact. Its damaged files are deleted, so that none is read."""
    if _list_damaged_files(directory, name):
        with _lock_entry(directory, name):
            for path in _list_damaged_files(directory, name) or ():
                path.unlink(missing_ok=True)
    return _is_intact(directory, name)


def _get_record_path(directory: Path, name: str) -> Path:
    return directory / f".{name}.sha256.json"


def _lock_entry(directory: Path, name: str) -> FileLock:
    return FileLock(directory / f".{name}.lock")


def _is_intact(directory: Path, name: str) -> bool:
    return _list_damaged_files(directory, name) == []


def _list_damaged_files(directory: Path, name: str) -> list[Path] | None:
    """Return an entry's missing and modified files, or None if it has no valid record."""
    record = read_checked_json(_get_record_path(directory, name))
    if record.get("format") != _FORMAT_VERSION:
        return None
    checksums = {directory / filename: sha256 for filename, sha256 in record["sha256"].items()}
    return [
        path
        for path, sha256 in checksums.items()
        if not path.is_file() or hash_file_memoized(path, _hash_memo) != sha256
    ]
