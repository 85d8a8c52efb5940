"""The output directory: writes are atomic, and replace only unedited results of earlier runs."""

import hashlib
import os
import shutil
import time
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from ..._utils.files.atomic import make_partial_directory, stage_file
from ..._utils.files.checksums import HashedFile, get_file_stamp, hash_file
from ..._utils.files.names import ARCHIVE_DIRECTORY
from ..engine.progress import log_message
from .manifest import FileState, Manifest, read_manifest, write_manifest

type Content = HashedFile | bytes


class OutputDirectory:
    """Writes the results of every command, and lists them in manifests.

    Parameters
    ----------
    root : Path
    inputs : iterable of Path
        Files that are never replaced, moved or deleted.
    is_recognized : bool
        Whether the caller recognizes earlier results of its command in ``root``. If they have no
        manifest, as those of version 1, a file in the way is archived instead of refused.

    Attributes
    ----------
    written : dict
        The stamp of each result that this run wrote or retained, by its path from ``root``.
    published : set of str
        The names of the manifests that are up to date.
    warnings : list of str
        A message for each edited file that was retained.
    """

    def __init__(
        self, root: Path, inputs: Iterable[Path] = (), *, is_recognized: bool = False
    ) -> None:
        self.root = root
        self.written: dict[str, list[int]] = {}
        self.published: set[str] = set()
        self.warnings: list[str] = []
        self._inputs = {_get_file_id(path) for path in inputs if path.exists()}
        self._is_recognized = is_recognized
        self._archive = root / ARCHIVE_DIRECTORY / _make_archive_name()

    def check_writable(self, manifest_name: str, names: Collection[str]) -> None:
        """Raise `FileExistsError` unless each of ``names`` is missing or an unedited result."""
        manifest = self._read_manifest(manifest_name, names)
        self.check_listed(manifest, names)
        states = {name: manifest.files[name] for name in names if name in manifest.files}
        self._refuse_edited([name for name in states if states[name].is_edited(self.root / name)])

    def check_listed(self, manifest: Manifest, names: Iterable[str]) -> None:
        """Raise `FileExistsError` if a name is an input, or exists and is not in ``manifest``."""
        for name in names:
            path = self.root / name
            if self._is_input(path) or (os.path.lexists(path) and name not in manifest.files):
                reason = "an input" if self._is_input(path) else "not a result of this command"
                raise FileExistsError(
                    f"{path} is {reason} and would be overwritten; choose another output directory."
                )

    def is_foreign(self, manifest_name: str, name: str) -> bool:
        """Return whether the file ``name`` exists and is not in the manifest."""
        manifest = self._read_manifest(manifest_name, [name])
        return os.path.lexists(self.root / name) and name not in manifest.files

    @contextmanager
    def stage_files(self, manifest_name: str) -> Iterator[Path]:
        """Yield a temporary directory whose files are published on success; others are archived."""
        with make_partial_directory(self.root) as directory:
            yield directory
            paths = sorted(directory.iterdir())
            files = {path.name: HashedFile(path, hash_file(path)) for path in paths}
            self.publish_files(manifest_name, files, archive_unlisted=True)
        while self.warnings:
            log_message(f"Warning: {self.warnings.pop(0)}")

    def publish_files(
        self,
        manifest_name: str,
        files: Mapping[str, Content],
        *,
        editable: Collection[str] = (),
        archive_unlisted: bool = False,
        archived_suffixes: tuple[str, ...] = (),
    ) -> None:
        """Write ``files`` in order, as the only files of a manifest.

        Outdated files are removed first, so that a killed run never mixes old and new results.
        Those not in ``files`` are deleted, or archived if ``archive_unlisted``. A name with one of
        ``archived_suffixes`` is always archived. An edited file is always retained. If it has a
        new version and is not ``editable``, nothing is changed and `FileExistsError` is raised.
        """
        manifest = self._read_manifest(manifest_name, files)
        self.check_listed(manifest, files)
        checksums = {name: _hash_content(content) for name, content in files.items()}
        retained, edited, outdated = self._compare_files(manifest, checksums)
        changed = [name for name in files if name in edited and name not in editable]
        self._refuse_edited([name for name in changed if edited[name].sha256 != checksums[name]])
        self.warnings += [
            f"{self.root / name} was edited, so it is retained"
            + ("; delete it to restore the original." if name in files else ", but it is outdated.")
            for name in edited
            if name not in editable
        ]
        archived = [
            name
            for name in outdated
            if manifest.is_inherited
            or name.endswith(archived_suffixes)
            or manifest.files[name].sha256 is None
            or (archive_unlisted and name not in files)
        ]
        self._remove_files(outdated, archived)

        retained |= edited
        states = {name: FileState(checksums[name]) for name in files} | retained
        if missing := [name for name in files if name not in retained]:
            write_manifest(self.root, manifest_name, Manifest(states, manifest.owner))
        for name in missing:
            _write_content(self.root / name, files[name])
            states[name] = FileState(checksums[name], get_file_stamp(self.root / name))
        if missing or Manifest(states, manifest.owner) != manifest:
            write_manifest(self.root, manifest_name, Manifest(states, manifest.owner))
        self.record_stamps(self.root / name for name in states)
        self.published.add(manifest_name)

    def record_stamps(self, paths: Iterable[Path]) -> None:
        """Add files in ``root`` to `written`, so that the next run notices a change to them."""
        for path in filter(Path.is_file, paths):
            self.written[path.relative_to(self.root).as_posix()] = get_file_stamp(path)

    def _read_manifest(self, manifest_name: str, names: Iterable[str]) -> Manifest:
        if manifest := read_manifest(self.root, manifest_name):
            return manifest
        return Manifest(dict.fromkeys(names if self._is_recognized else (), FileState()))

    def _compare_files(
        self, manifest: Manifest, checksums: dict[str, str]
    ) -> tuple[dict[str, FileState], dict[str, FileState], list[str]]:
        """Split a manifest's existing files into retained, edited and outdated ones."""
        retained, edited, outdated = {}, {}, []
        for name, state in manifest.files.items():
            path = self.root / name
            if self._is_input(path):
                retained[name] = state
            elif name in checksums and _has_content(path, checksums[name], state):
                retained[name] = FileState(checksums[name], get_file_stamp(path))
            elif state.is_edited(path):
                edited[name] = state
            elif path.exists():
                outdated.append(name)
        return retained, edited, outdated

    def _remove_files(self, names: list[str], archived: list[str]) -> None:
        for name in reversed(names):  # the provenance file first
            path = self.root / name
            if name in archived:
                (self._archive / name).parent.mkdir(parents=True, exist_ok=True)
                path.rename(self._archive / name)
            else:
                path.unlink()
        for name in archived:
            with suppress(OSError):  # rmdir fails at the first directory that is not empty
                for parent in Path(name).parents[:-1]:
                    (self.root / parent).rmdir()
        if archived:
            log_message(
                f"Moved {len(archived)} earlier file(s), such as {archived[0]}, to {self._archive}."
            )

    def _refuse_edited(self, names: list[str]) -> None:
        if names:
            raise FileExistsError(
                f"{', '.join(str(self.root / name) for name in names)} was edited and would be "
                "overwritten; rename or delete it, or choose another output directory."
            )

    def _is_input(self, path: Path) -> bool:
        return path.exists() and _get_file_id(path) in self._inputs


def _make_archive_name() -> str:
    return f"{time.strftime('%Y-%m-%dT%H%M%S')}-{os.urandom(3).hex()}"


def _get_file_id(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino


def _has_content(path: Path, sha256: str, state: FileState) -> bool:
    if not path.is_file():
        return False
    return state == FileState(sha256, get_file_stamp(path)) or hash_file(path) == sha256


def _hash_content(content: Content) -> str:
    return hashlib.sha256(content).hexdigest() if isinstance(content, bytes) else content.sha256


def _write_content(path: Path, content: Content) -> None:
    with stage_file(path) as temporary_path:
        if isinstance(content, bytes):
            temporary_path.write_bytes(content)
        else:
            shutil.copyfile(content.path, temporary_path)
