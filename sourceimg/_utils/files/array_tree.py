"""A common lazy mapping interface to MATLAB, HDF5 and NumPy files."""

import math
import zipfile
from abc import abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import h5py
import numpy as np
import scipy.io
from numpy.lib import format as npy

from .lazy_array import MAX_VALUES, LazyArray, check_size, wrap_read_errors

# The maximum length of a cell array or string.
_MAX_ENTRIES = 5_000_000
# The maximum size of an array that is read eagerly: a mesh of five million tetrahedra.
_MAX_NUMBERS = 4 * _MAX_ENTRIES


class ArrayTree(Mapping[str, Any]):
    """A mapping of names to values, each read on access."""

    names: list[str]

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __len__(self) -> int:
        return len(self.names)

    def __contains__(self, name: object) -> bool:
        return name in self.names

    def __getitem__(self, name: str) -> Any:
        if name not in self.names:
            raise KeyError(name)
        return self._read_member(name)

    @abstractmethod
    def _read_member(self, name: str) -> Any: ...

    def list_structs(self) -> list[str]:
        """Return the names of the members that are mappings themselves."""
        return []


@contextmanager
def open_tree(path: Path) -> Iterator[ArrayTree]:
    """Open a file, detecting its format from its content.

    A struct is a mapping; a cell or struct array is a sequence. Convert the values with
    `read_numbers`, `to_lazy_array` or `read_strings`, which accept those of every format.
    """
    if not path.is_file():
        raise FileNotFoundError(f"{path} does not exist or is not a file.")
    with path.open("rb") as file:
        magic = file.read(6)
    if magic == b"\x93NUMPY":
        yield _NpyTree(path)
    elif magic.startswith(b"PK"):
        with wrap_read_errors(path):
            archive = zipfile.ZipFile(path)
        with archive:
            yield _NpzTree(archive, path)
    elif h5py.is_hdf5(path):
        with wrap_read_errors(path):
            hdf5 = h5py.File(path, "r")
        with hdf5:
            yield Hdf5Tree(hdf5, path, is_matlab=hdf5.userblock_size > 0)
    else:
        yield _MatlabV7Tree(path)


class _NpyTree(ArrayTree):
    def __init__(self, path: Path) -> None:
        self.path, self.names = path, [path.name]

    def _read_member(self, name: str) -> np.ndarray:
        with self.path.open("rb") as file:
            _check_header(file, name, self.path, is_mapped=True)
        with wrap_read_errors(self.path):
            return np.load(self.path, mmap_mode="r", allow_pickle=False)


def _check_header(file: IO[bytes], name: str, path: Path, is_mapped: bool = False) -> None:
    with wrap_read_errors(path):
        is_first_version = npy.read_magic(file) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
        shape, _, dtype = read_header(file)
    if dtype.hasobject:
        raise ValueError(
            f"{name!r} in {path} is pickled, and unpickling can execute code; save numeric "
            "arrays, and strings as np.array(names, dtype=str)."
        )
    if not is_mapped:
        check_size((*shape, dtype.itemsize // 8) if dtype.itemsize > 8 else shape, name)


class _NpzTree(ArrayTree):
    def __init__(self, archive: zipfile.ZipFile, path: Path) -> None:
        self.archive, self.path = archive, path
        self.names = [name[:-4] for name in archive.namelist() if name.endswith(".npy")]

    def _read_member(self, name: str) -> np.ndarray:
        with wrap_read_errors(self.path):
            file = self.archive.open(f"{name}.npy")
        with file:
            _check_header(file, name, self.path)
            with wrap_read_errors(self.path):
                file.seek(0)
                return npy.read_array(file, allow_pickle=False)


class _MatlabV7Tree(ArrayTree):
    """A MATLAB file older than v7.3, whose variables cannot be read partially."""

    def __init__(self, path: Path) -> None:
        self.path = path
        if path.stat().st_size > 8 * MAX_VALUES:
            raise ValueError(f"{path} is over the limit of 4 GB; save it with MATLAB's -v7.3.")
        with wrap_read_errors(path), path.open("rb") as file:
            listing = scipy.io.whosmat(file)
        self.shapes = {name: shape for name, shape, _ in listing}
        self.struct_names = [name for name, _, kind in listing if kind == "struct"]
        self.names = [name for name in self.shapes if not name.startswith("__")]
        self.loaded: dict[str, Any] = {}

    def list_structs(self) -> list[str]:
        return self.struct_names

    def _read_member(self, name: str) -> Any:
        if name not in self.loaded:
            check_size(self.shapes[name], name)
            with wrap_read_errors(self.path), self.path.open("rb") as file:
                content = scipy.io.loadmat(
                    file, variable_names=[name], simplify_cells=True, spmatrix=False
                )
                self.loaded[name] = content[name]
        return self.loaded[name]


class Hdf5Tree(ArrayTree):
    """A group of an HDF5 file. MATLAB's v7.3 is HDF5 with the axes reversed."""

    def __init__(self, group: h5py.Group, path: Path, is_matlab: bool) -> None:
        self.group, self.path, self.is_matlab = group, path, is_matlab
        with wrap_read_errors(path):
            self.names = [name for name in group if not name.startswith("#")]

    def list_structs(self) -> list[str]:
        with wrap_read_errors(self.path):
            return [name for name in self.names if isinstance(self.group[name], h5py.Group)]

    def get_attributes(self, name: str) -> dict[str, Any]:
        """Return the HDF5 attributes of the member ``name``."""
        with wrap_read_errors(self.path):
            return dict(self.group[name].attrs)

    def _read_member(self, name: str) -> Any:
        return self._read_node(name, name)

    def _read_node(self, key: str | h5py.Reference, name: str) -> Any:
        with wrap_read_errors(self.path):
            node = self.group[key]
            if isinstance(node, h5py.Group):
                return Hdf5Tree(node, self.path, self.is_matlab)
            if "MATLAB_empty" in node.attrs:
                return np.empty(0)
            if node.dtype.kind not in "OS" and node.attrs.get("MATLAB_class") != b"char":
                return LazyArray(node, name, self.is_matlab, self.path)
            if node.size > _MAX_ENTRIES:
                raise ValueError(f"{name} has more than the limit of {_MAX_ENTRIES:,} entries")
            if h5py.check_ref_dtype(node.dtype):
                return _CellArray(self, node[()].ravel(), name)
            if node.dtype.kind in "OS":
                return node[()]
            lines = ["".join(map(chr, line)) for line in np.atleast_2d(node[()].T)]
            return lines[0] if len(lines) == 1 else lines


class _CellArray:
    """A cell array of MATLAB v7.3, or one field of a struct array."""

    def __init__(self, tree: Hdf5Tree, references: np.ndarray, name: str) -> None:
        self.tree, self.references, self.name = tree, references, name

    def __len__(self) -> int:
        return len(self.references)

    def __getitem__(self, index: int) -> Any:
        return self.tree._read_node(self.references[index], self.name)


def read_cell_matrix(cell: Any, index: int, name: str) -> np.ndarray:
    """Read one matrix of a cell array; optimized for loops over 10⁵ cells."""
    if isinstance(cell, _CellArray):
        with wrap_read_errors(cell.tree.path):
            # h5py's high-level objects take ten times as long.
            node = h5py.h5r.dereference(cell.references[index], cell.tree.group.id)
            if math.prod(shape := node.shape) < _MAX_ENTRIES and len(shape) == 2:
                node.read(h5py.h5s.ALL, h5py.h5s.ALL, values := np.empty(shape))
                return values.T
    return to_lazy_array(cell[index], name).read_values()


def to_lazy_array(value: Any, name: str) -> LazyArray:
    """Wrap a numeric value without reading it."""
    return value if isinstance(value, LazyArray) else LazyArray(np.asarray(value), name)


def read_numbers(value: Any, name: str) -> np.ndarray:
    """Read an array of up to `_MAX_NUMBERS` values, without MATLAB's singleton axes."""
    array = to_lazy_array(value, name)
    check_size(array.shape, name, _MAX_NUMBERS)
    return array.read_values().squeeze()


def get_cells(value: Any) -> Any:
    """Return the entries of a cell array as a sequence. SciPy unwraps single-entry cells."""
    if isinstance(value, np.ndarray) and value.dtype.kind in "OUS":
        return value.ravel(order="F")
    return value if isinstance(value, list | _CellArray) else [value]


def get_field_values(structs: Any, field: str) -> list[Any]:
    """Return ``field`` of every struct in a struct array."""
    if isinstance(structs, Hdf5Tree):
        return list(get_cells(structs.get(field, [])))
    return [item.get(field) if isinstance(item, Mapping) else None for item in get_cells(structs)]


def read_string(value: Any) -> str:
    """Return ``value`` as a string, or "" if it is not text, such as MATLAB's []."""
    if isinstance(value, np.ndarray) and value.size == 1:
        value = value.item()
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    return str(value).strip() if isinstance(value, str) else ""


def read_strings(value: Any, name: str) -> list[str]:
    """Return a list of non-empty strings."""
    strings = [read_string(entry) for entry in get_cells(value)]
    if not all(strings):
        raise ValueError(f"{name} must be a list of non-empty strings (in MATLAB, use cellstr).")
    return strings
