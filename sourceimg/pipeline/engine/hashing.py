"""Hashes of files and settings, and library versions. Imports only the standard library."""

import hashlib
import json
import os
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

from ..._utils.files.checksums import hash_file_memoized

_PACKAGES = ("sourceimg", "mne", "mne-bids", "numpy", "scipy", "numba", "nilearn")


class FileHashes:
    """The SHA-256 of files, recomputed only when a file's stamp changes.

    Parameters
    ----------
    known : dict
        The attribute ``known`` of an earlier instance.
    """

    def __init__(self, known: dict[str, list] | None = None) -> None:
        self.known = dict(known or {})
        self.seen: dict[str, str | None] = {}

    def hash_path(self, path: Path) -> str | None:
        """Hash a file's content or a directory's listing; return None if the path is missing."""
        if str(path) not in self.seen:
            if path.is_file():
                self.seen[str(path)] = hash_file_memoized(path, self.known)
            else:
                self.seen[str(path)] = hash_json(_list_directory(path)) if path.is_dir() else None
        return self.seen[str(path)]

    def hash_files(self, paths: Iterable[Path]) -> dict[Path, str]:
        """Hash each existing file in ``paths``, recursing into directories."""
        hashes: dict[Path, str] = {}
        for path in paths:
            if (sha256 := self.hash_path(path)) and path.is_dir():
                hashes |= self.hash_files(path / name for name in _list_directory(path))
            elif sha256:
                hashes[path] = sha256
        return hashes


def hash_json(content: Any) -> str:
    """Hash JSON-like content. Only the name of a path is used, so that studies can move."""
    text = json.dumps(content, default=lambda path: path.name)
    return hashlib.sha256(text.encode()).hexdigest()[:24]


@cache
def get_versions() -> dict[str, str]:
    """Return the versions of the installed packages that affect the results."""
    versions = {}
    for name in _PACKAGES:
        with suppress(PackageNotFoundError):
            versions[name] = version(name)
    return versions


def _list_directory(directory: Path) -> list[str]:
    return sorted(name for name in os.listdir(directory) if not name.startswith("."))
