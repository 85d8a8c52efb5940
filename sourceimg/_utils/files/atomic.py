"""Atomic writes: an interrupted run leaves no incomplete file under a final name."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

PARTIAL_PREFIX = ".partial-"


@contextmanager
def stage_directory(directory: Path) -> Iterator[Path]:
    """Yield a temporary directory whose entries are merged into ``directory`` on success.

    A subdirectory that is new appears in one step, with all its files.
    """
    with make_partial_directory(directory) as temporary_directory:
        yield temporary_directory
        for path in filter(Path.is_file, temporary_directory.rglob("*")):
            _flush_file(path)
        _move_entries(temporary_directory, directory)


def _move_entries(source: Path, target: Path) -> None:
    for entry in sorted(source.iterdir()):
        if entry.is_dir() and (target / entry.name).is_dir():
            _move_entries(entry, target / entry.name)
        else:
            entry.replace(target / entry.name)


@contextmanager
def make_partial_directory(parent: Path) -> Iterator[Path]:
    """Yield a hidden temporary directory in ``parent``, which is created if needed."""
    parent.mkdir(parents=True, exist_ok=True)
    # A rename is atomic only within one file system, so stage inside the target directory.
    with tempfile.TemporaryDirectory(prefix=PARTIAL_PREFIX, dir=parent) as directory:
        yield Path(directory)


@contextmanager
def stage_file(target: Path) -> Iterator[Path]:
    """Yield a hidden temporary path without a suffix, renamed to ``target`` on success."""
    target.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = target.with_name(PARTIAL_PREFIX + os.urandom(8).hex())
    try:
        yield temporary_path
        _flush_file(temporary_path)
        temporary_path.replace(target)
    finally:
        temporary_path.unlink(missing_ok=True)


def remove_partial_files(directory: Path) -> None:
    """Delete the temporary files of killed runs. No other process may write to ``directory``."""
    for path in list(directory.glob(f"{PARTIAL_PREFIX}*")):
        if path.is_dir():
            # Rename first, so that an orphaned worker cannot publish a half-deleted directory.
            shutil.rmtree(path.rename(f"{path}-"), ignore_errors=True)
        else:
            path.unlink()


def _flush_file(path: Path) -> None:
    # Network file systems report a full disk only on fsync, and after a power failure a rename may
    # persist without the data.
    with open(path, "rb+") as file:
        os.fsync(file.fileno())
