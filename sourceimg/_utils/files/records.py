"""Versioned files of nested records: HDF5 arrays and JSON scalars, without pickles."""

import hashlib
import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib.metadata import version
from operator import attrgetter
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from .atomic import stage_directory
from .hdf5 import create_hdf5, write_compressed

# A smaller array gains nothing from compression or sharing. A large one takes too long to hash,
# and to compress unless it holds integers.
_MIN_PACKED_BYTES, _MAX_PACKED_BYTES = 2**13, 2**22

# The datasets of one record, by their shape, type and hash.
type _Datasets = dict[tuple, h5py.Dataset]


def _write_array(parent: h5py.Group, name: str, array: np.ndarray, datasets: _Datasets) -> None:
    """Write an array losslessly, or a hard link if an equal one is in ``datasets``."""
    if _MIN_PACKED_BYTES <= array.nbytes <= _MAX_PACKED_BYTES:
        key = array.shape, array.dtype, hashlib.sha256(np.ascontiguousarray(array)).digest()
        if key in datasets:
            parent[name] = datasets[key]
        else:
            datasets[key] = write_compressed(parent, name, array)
    elif array.nbytes > _MAX_PACKED_BYTES and array.dtype.kind in "iu":
        write_compressed(parent, name, array)
    else:
        parent.create_dataset(name, data=array, fletcher32=array.size > 0)


@dataclass(frozen=True)
class Record:
    """The layout of one HDF5 group.

    Attributes
    ----------
    kind : str
        The group's ``kind`` attribute.
    fields : dict
        For each stored name, the attribute path or the function that yields its value.
    build : callable | None
        Rebuilds the object from the values, in the order of ``fields``. If ``None``, the class is
        called with the attribute names as keywords.
    optional : tuple of str
        The stored names that earlier versions lack. They are then read as ``None``.
    """

    kind: str
    fields: dict[str, str | Callable[[Any], Any]]
    build: Callable[..., Any] | None = None
    optional: tuple[str, ...] = ()

    def get_values(self, value: Any) -> dict[str, Any]:
        """Return the fields of ``value``, by their stored names."""
        return {
            name: (getter if callable(getter) else attrgetter(getter))(value)
            for name, getter in self.fields.items()
        }


@dataclass(frozen=True)
class RecordFormat:
    """A file format, with its writer and reader.

    Attributes
    ----------
    name, version : str, int
        The file's ``format`` and ``format_version`` attributes.
    description, writer : str
        The content, and the method that writes it, for error messages.
    records : dict
        The layout of each class that can be nested in a record.
    legacy_records : dict
        Layouts that only earlier versions wrote, each with its own ``kind``.
    """

    name: str
    version: int
    description: str
    writer: str
    records: Mapping[type, Record]
    legacy_records: Mapping[type, tuple[Record, ...]] = field(default_factory=dict)

    @contextmanager
    def create_file(self, path: str | Path, overwrite: bool) -> Iterator[h5py.File]:
        """Yield a new file, which is written atomically, so that a failure leaves no part of it."""
        path = Path(path)
        if path.exists() and not overwrite:
            raise FileExistsError(f"{path} exists; choose another path, or pass overwrite=True.")
        with stage_directory(path.parent) as directory, create_hdf5(directory / path.name) as file:
            file.attrs.update(
                format=self.name, format_version=self.version, sourceimg=version("sourceimg")
            )
            yield file

    @contextmanager
    def open_file(self, path: str | Path) -> Iterator[h5py.File]:
        """Yield the open file. An error while it is read is reported as damage."""
        if not Path(path).is_file():
            raise FileNotFoundError(f"There is no file {path}; check the path.")
        try:
            with h5py.File(path) as file:
                if file.attrs["format"] != self.name:
                    raise ValueError(f"its format is {file.attrs['format']}")
                if file.attrs["format_version"] <= self.version:
                    yield file
                    return
                writer_version = file.attrs["sourceimg"]
        except (OSError, KeyError, TypeError, ValueError) as error:
            raise ValueError(
                f"{path} is damaged or is not a sourceimg {self.description} ({error}); pass a "
                f"file written by {self.writer}."
            ) from error
        raise ValueError(
            f"{path} was written by sourceimg {writer_version} in a newer format; upgrade "
            "sourceimg to read it."
        )

    def write_record(self, parent: h5py.Group, name: str, record: Record, value: Any) -> None:
        """Write ``value`` as the group ``name``."""
        self._write_group(parent, name, record.kind, record.get_values(value), {})

    def _write_group(
        self, parent: h5py.Group, name: str, kind: str, children: dict, datasets: _Datasets
    ) -> None:
        group = parent.create_group(name, track_order=True)
        group.attrs["kind"] = kind
        for child_name, child in children.items():
            self._write_value(group, str(child_name), child, datasets)

    def _write_value(self, parent: h5py.Group, name: str, value: Any, datasets: _Datasets) -> None:
        if isinstance(value, np.ndarray):
            _write_array(parent, name, value, datasets)
        elif isinstance(value, dict):
            self._write_group(parent, name, "dict", value, datasets)
        elif isinstance(value, tuple):
            self._write_group(parent, name, "tuple", dict(enumerate(value)), datasets)
        elif record := next((r for cls, r in self.records.items() if isinstance(value, cls)), None):
            self._write_group(parent, name, record.kind, record.get_values(value), datasets)
        else:
            parent[name] = json.dumps(value, default=np.generic.item)

    def read_record(self, group: h5py.Group, record: Record, cls: type) -> Any:
        """Rebuild an instance of ``cls`` from its group."""
        absent = set(record.optional) - set(group)
        values = [None if key in absent else self._read_value(group[key]) for key in record.fields]
        if record.build:
            return record.build(*values)
        return cls(**dict(zip(map(str, record.fields.values()), values, strict=True)))

    def _read_value(self, node: h5py.Group | h5py.Dataset) -> Any:
        if isinstance(node, h5py.Dataset):
            return node[()] if node.shape else json.loads(node[()])
        if (kind := node.attrs["kind"]) == "dict":
            return {name: self._read_value(child) for name, child in node.items()}
        if kind == "tuple":
            return tuple(self._read_value(node[str(index)]) for index in range(len(node)))
        for cls, current in self.records.items():
            for record in (current, *self.legacy_records.get(cls, ())):
                if record.kind == kind:
                    return self.read_record(node, record, cls)
        raise KeyError(kind)
