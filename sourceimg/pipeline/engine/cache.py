"""Steps, their cache keys, and the cache entries that store their results."""

import json
import shutil
import threading
import warnings
from annotationlib import Format, get_annotations
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field, is_dataclass
from functools import cache
from pathlib import Path
from typing import Any

import mne
from pydantic import BaseModel, TypeAdapter
from pydantic_core import to_json

from ..._utils import warnings as warning_classes
from ..._utils.files.atomic import stage_directory
from ..._utils.files.checksums import (
    HashedFile,
    get_file_stamp,
    hash_file,
    read_checked_json,
    write_checked_json,
)
from ..._utils.parallel import thread_pool
from .dependencies import hash_dependencies
from .hashing import hash_json

# Version 1 has no checksums, so its entries are never reused.
_RECORD_FILE, _FORMAT_VERSION = "step.json", 2
# Warning filters, BLAS limits and Matplotlib are process-wide, and dask workers are multithreaded.
_step_lock = threading.Lock()


@dataclass(frozen=True)
class CacheEntry[Metadata]:
    """The complete result of a step.

    Attributes
    ----------
    directory : Path
        An immutable directory, named after the step's key.
    files : dict
        The SHA-256 of each file that the step wrote, by name.
    metadata : Metadata
        The return value of the step function.
    warnings : tuple of Warning
        The warnings that it emitted, each message once.
    """

    directory: Path
    files: dict[str, str] = field(hash=False)
    metadata: Metadata = field(compare=False)
    warnings: tuple[Warning, ...] = field(compare=False)

    def get_file(self, name: str) -> HashedFile:
        """Return the path and checksum of one of `files`."""
        return HashedFile(self.directory / name, self.files[name])

    @property
    def paths(self) -> list[Path]:
        """All files of the entry, including its record."""
        return [self.directory / name for name in (*self.files, _RECORD_FILE)]


@dataclass(frozen=True)
class Step:
    """A call ``function(directory, n_jobs, *arguments)`` that writes files and returns metadata.

    Attributes
    ----------
    title : str
        The progress message.
    function : callable
        Returns JSON-like values, or the dataclass of its return annotation.
    arguments : tuple
        Tables, entries of earlier steps, dataclasses and JSON-like values; part of the key.
    inputs : dict
        The hash of each user file that the function reads; part of the key.
    unkeyed_arguments : tuple
        Passed last. The result may depend on them only through what ``arguments`` identify.
    context : callable
        Returns a context manager that the executing process enters for the call.
    """

    title: str
    function: Callable[..., Any]
    arguments: tuple
    inputs: dict[Path, str] = field(default_factory=dict)
    unkeyed_arguments: tuple = ()
    context: Callable[[], AbstractContextManager] = nullcontext

    @property
    def key(self) -> str:
        """The name of the step's cache entry. It also covers the code that the step can run."""
        functions = self.function, *filter(callable, self.unkeyed_arguments)
        code = [hash_dependencies(function.__module__) for function in functions]
        content = [code, _to_key_value(self.arguments), [*self.inputs.values()]]
        return f"{self.function.__name__.lstrip('_')}-{hash_json(content)}"


def _to_key_value(value: Any) -> Any:
    if isinstance(value, CacheEntry):
        return value.directory.name
    if isinstance(value, BaseModel):
        return _to_key_value(value.model_dump())
    if is_dataclass(value):
        return _to_key_value(vars(value))
    if isinstance(value, dict):
        return [[key, _to_key_value(item)] for key, item in value.items()]
    return [_to_key_value(item) for item in value] if isinstance(value, list | tuple) else value


@cache
def _get_metadata_adapter(function: Callable) -> TypeAdapter:
    annotation = get_annotations(function, format=Format.FORWARDREF).get("return")
    metadata_type: Any = annotation if is_dataclass(annotation) else Any
    return TypeAdapter(metadata_type)


def read_entry(step: Step, directory: Path) -> CacheEntry | None:
    """Return the entry of ``step`` in ``directory``, or None if it is missing or damaged."""
    record = read_checked_json(directory / _RECORD_FILE)
    try:
        if record.get("format") != _FORMAT_VERSION or record["sha256"] != _hash_files(directory):
            return None
    except OSError:
        return None
    return _make_entry(step, directory, record)


def _make_entry(step: Step, directory: Path, record: dict[str, Any]) -> CacheEntry:
    metadata = _get_metadata_adapter(step.function).validate_python(record["metadata"])
    emitted = tuple(
        getattr(warning_classes, category, RuntimeWarning)(message)
        for category, message in record["warnings"]
    )
    return CacheEntry(directory, record["sha256"], metadata, emitted)


def get_input_stamps(paths: Iterable[Path]) -> dict[Path, list[int]]:
    """Return each file's size and mtime, which are equal on all machines of a cluster."""
    return {path: get_file_stamp(path)[:2] for path in paths}


def execute_step(
    step: Step, directory: Path, n_jobs: int, stamps: dict[Path, list[int]]
) -> CacheEntry:
    """Compute a step and create ``directory`` atomically.

    ``stamps`` are those of the step's inputs when they were hashed.
    """
    with _step_lock:
        # dask reschedules the steps of a dead worker, including those that it had finished.
        if entry := read_entry(step, directory):
            return entry
        shutil.rmtree(directory, ignore_errors=True)
        with stage_directory(directory.parent) as staging_directory:
            (target := staging_directory / directory.name).mkdir()
            with step.context(), capture_warnings(n_jobs) as emitted:
                metadata = step.function(target, n_jobs, *step.arguments, *step.unkeyed_arguments)
            for path, stamp in get_input_stamps(stamps).items():
                if stamp != stamps[path]:
                    raise OSError(f"{path} changed during the run; run the study again.")
            record = {
                "format": _FORMAT_VERSION,
                "sha256": _hash_files(target),
                "warnings": [[type(warning).__name__, str(warning)] for warning in emitted],
                "metadata": json.loads(to_json(metadata or {}, fallback=lambda a: a.tolist())),
            }
            write_checked_json(target / _RECORD_FILE, record)
    return _make_entry(step, directory, record)


@contextmanager
def capture_warnings(n_jobs: int | None) -> Iterator[list[Warning]]:
    """Run a block on ``n_jobs`` threads. On exit the yielded list holds its runtime warnings."""
    emitted: list[Warning] = []
    with (
        warnings.catch_warnings(record=True) as records,
        mne.use_log_level("WARNING"),
        thread_pool(n_jobs),
    ):
        warnings.simplefilter("always", RuntimeWarning)
        yield emitted
    emitted += drop_duplicate_warnings(
        record.message for record in records if isinstance(record.message, RuntimeWarning)
    )


def drop_duplicate_warnings(emitted: Iterable[Warning]) -> list[Warning]:
    """Return one warning for each distinct message, in order."""
    return list({str(warning): warning for warning in emitted}.values())


def _hash_files(directory: Path) -> dict[str, str]:
    files = sorted(path for path in directory.iterdir() if path.name != _RECORD_FILE)
    return {path.name: hash_file(path) for path in files if not path.name.startswith(".")}
