"""Manifests: the files that a command wrote into an output directory, with their checksums."""

import os
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

from ..._utils.files.checksums import (
    get_file_stamp,
    hash_file,
    read_checked_json,
    read_json_object,
    write_checked_json,
)

CACHE_DIRECTORY, MANIFEST_DIRECTORY = ".cache", ".written"
_FORMAT_VERSION, _SHA256_LENGTH = 2, 64


@dataclass(frozen=True)
class FileState:
    """A file as it was written. ``sha256`` is None if its content cannot be verified."""

    sha256: str | None = None
    stamp: list[int] | None = None

    def is_edited(self, path: Path) -> bool:
        """Return whether ``path`` exists and is known to differ. An empty file is only damaged."""
        if not path.is_file():
            return os.path.lexists(path)
        if (size := path.stat().st_size) == 0:
            return False
        if self.sha256 is None:
            return self.stamp is not None and size != self.stamp[0]
        return hash_file(path) != self.sha256


@dataclass(frozen=True)
class Owner:
    """The absolute paths of a study file and of its output directory, at the time of a run."""

    study: str
    output_directory: str

    @classmethod
    def from_paths(cls, study: Path, root: Path) -> Self:
        """Return the owner of the results that ``study`` writes into ``root``."""
        return cls(str(study.resolve()), str(root.resolve()))

    def is_same_study(self, other: Owner) -> bool:
        """Return whether ``other`` is this study, even after its directories were moved."""
        return other.study in (self.study, self._relocate_study(other.output_directory))

    def has_claim_on(self, output_directory: str) -> bool:
        """Return whether the study file exists, and has no original of that directory elsewhere."""
        study = self._relocate_study(output_directory)
        is_copy = output_directory != self.output_directory and os.path.isdir(self.output_directory)
        return os.path.isfile(study) and not (is_copy and study == self.study)

    def _relocate_study(self, output_directory: str) -> str:
        """Return the study file's path if it moved together with its output directory."""
        try:
            relative_path = os.path.relpath(self.study, self.output_directory)
        except ValueError:  # different Windows drives
            return self.study
        return os.path.normpath(os.path.join(output_directory, relative_path))


@dataclass(frozen=True)
class Manifest:
    """The files of one subject, group or command.

    Attributes
    ----------
    files : dict
        By path from the output directory, in the order of writing.
    owner : Owner | None
        None if the files are not a study's, or their study is unknown.
    is_inherited : bool
        Whether another study file may have written them. They are then archived, never deleted.
    """

    files: dict[str, FileState] = field(default_factory=dict)
    owner: Owner | None = None
    is_inherited: bool = False


def get_manifest_path(root: Path, name: str) -> Path:
    """Return the file of the manifest ``name``."""
    return root / MANIFEST_DIRECTORY / f"{name}.json"


def write_manifest(root: Path, name: str, manifest: Manifest) -> None:
    """Write a manifest atomically."""
    record = {"format": _FORMAT_VERSION} | asdict(manifest)
    write_checked_json(get_manifest_path(root, name), record)


def read_manifest(root: Path, name: str) -> Manifest | None:
    """Return a manifest, or None if it is missing or damaged."""
    path = get_manifest_path(root, name)
    try:
        if not (record := read_checked_json(path)):
            record = read_json_object(path)
            return _convert_version_1(root, record["files"]) if record["format"] == 1 else None
        if record["format"] > _FORMAT_VERSION:
            raise OSError(f"{root} was written by a newer sourceimg; upgrade sourceimg.")
        files = {name: FileState(**state) for name, state in record["files"].items()}
        owner = record["owner"] and Owner(**record["owner"])
        return Manifest(_select_inside(root, files), owner, record["is_inherited"])
    except AttributeError, KeyError, TypeError, ValueError:
        return None


def _select_inside[Value](root: Path, files: dict[str, Value]) -> dict[str, Value]:
    """Drop the paths outside ``root``: a manifest is untrusted, and its files get deleted."""
    root = root.resolve()
    return {k: v for k, v in files.items() if (root / k).parent.resolve().is_relative_to(root)}


def _convert_version_1(root: Path, states: dict[str, Any]) -> Manifest:
    """Convert states ``[content ID, *stamp]``. The ID is a SHA-256 or a path in the cache."""
    files, unmodified = {}, {}
    for name, state in _select_inside(root, states).items():
        content_id, *stamp = state or [""]
        sha256 = None
        if (root / name).is_file() and get_file_stamp(root / name) == stamp:
            sha256, unmodified[name] = hash_file(root / name), stamp
        elif "/" not in content_id:
            sha256 = content_id if len(content_id) == _SHA256_LENGTH else None
        elif (original := root / CACHE_DIRECTORY / content_id).is_file():
            sha256 = hash_file(original)
        files[name] = FileState(sha256, stamp or None)
    return Manifest(files, _find_version_1_owner(root, unmodified))


def _find_version_1_owner(root: Path, stamps: dict[str, list[int]]) -> Owner | None:
    """Return the study whose run record has all ``stamps``; its first input is the study file."""
    for path in sorted((root / CACHE_DIRECTORY).glob("run-*.json")):
        record = read_json_object(path)
        written, inputs = record.get("written", {}), record.get("seen")
        if inputs and stamps and all(written.get(name) == stamps[name] for name in stamps):
            return Owner.from_paths(Path(next(iter(inputs))), root)
    return None
