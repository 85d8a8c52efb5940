"""Arrays on disk, of which only the selected indices are read."""

import itertools
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np

# 4 GB of float64.
MAX_VALUES = 500_000_000
_BLOCK_VALUES = 1_000_000


@contextmanager
def wrap_read_errors(path: Path | str) -> Iterator[None]:
    """Re-raise any exception as a `ValueError` that names ``path``."""
    try:
        yield
    except Exception as error:  # The libraries raise almost any type on a damaged file.
        raise ValueError(
            f"{path} cannot be read ({error}). It is corrupt or truncated, or is not a .mat, "
            ".hdf5, .npy or .npz file of numeric arrays; copy or export it again."
        ) from error


def check_size(shape: tuple[int, ...], name: str, limit: int = MAX_VALUES) -> None:
    """Reject an array with more than ``limit`` values before it is read."""
    if math.prod(shape) > limit:
        raise ValueError(f"{name} has shape {shape}, more than the limit of {limit:,} values.")


@dataclass(frozen=True, eq=False)
class LazyArray:
    """A NumPy array, memory map or HDF5 dataset, with ascending index selections on its axes."""

    source: Any
    name: str
    is_transposed: bool = False
    path: Path | None = None
    picks: tuple[tuple[int, np.ndarray], ...] = ()

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape after selection."""
        sizes = self.source.shape[:: -1 if self.is_transposed else 1]
        picks = dict(self.picks)
        return tuple(len(picks[axis]) if axis in picks else n for axis, n in enumerate(sizes))

    def select_indices(self, axis: int, indices: np.ndarray) -> LazyArray:
        """Select ascending ``indices`` on an ``axis`` that has no selection yet."""
        return replace(self, picks=(*self.picks, (axis, indices)))

    def read_values(self, axes: tuple[int, ...] | None = None) -> np.ndarray:
        """Return the selection as a new float array, transposed to ``axes``."""
        if self.source.dtype.kind not in "fiub":
            raise ValueError(f"{self.name} must contain real numbers, got {self.source.dtype}.")
        check_size(self.shape, self.name)
        picks, axes = dict(self.picks), axes or tuple(range(len(self.shape)))
        with wrap_read_errors(self.path or self.name):
            if not picks:
                values = np.array(self.source[()], float)
                return (values.T if self.is_transposed else values).transpose(axes)
            indices = [picks.get(axis, np.arange(size)) for axis, size in enumerate(self.shape)]
            # Transpose block by block, while each block is in the CPU cache.
            result = np.empty([self.shape[axis] for axis in axes])
            target = result.transpose(np.argsort(axes))
            if self.is_transposed:
                target, indices = target.T, indices[::-1]
            if result.size:
                _read_blocks(self.source, indices, target)
            return result


def _choose_block_shape(source: Any) -> list[int]:
    """Return a block of a few megabytes of whole chunks, so each is decompressed once."""
    block = list(getattr(source, "chunks", None) or [1] * source.ndim)
    is_column_major = not isinstance(source, h5py.Dataset) and np.isfortran(source)
    for axis in range(source.ndim)[:: 1 if is_column_major else -1]:
        block[axis] *= max(1, _BLOCK_VALUES // math.prod(block))
        block[axis] = max(1, min(block[axis], source.shape[axis]))
    return block


def _read_blocks(source: Any, indices: list[np.ndarray], result: np.ndarray) -> None:
    runs = []
    chunks = getattr(source, "chunks", None) or source.shape
    for selected, length, chunk in zip(indices, _choose_block_shape(source), chunks, strict=True):
        # A run of indices ends at a block boundary and before a chunk with no selected index.
        ends_run = (np.diff(selected // length) > 0) | (np.diff(selected // chunk) > 1)
        edges = [0, *(np.flatnonzero(ends_run) + 1), len(selected)]
        runs.append([slice(*ends) for ends in itertools.pairwise(edges)])
    for target in itertools.product(*runs):
        block_indices = [selected[run] for selected, run in zip(indices, target, strict=True)]
        block = source[tuple(slice(picks[0], picks[-1] + 1) for picks in block_indices)]
        for axis, picks in enumerate(block_indices):
            if len(picks) < block.shape[axis]:
                block = block.take(picks - picks[0], axis)
        result[target] = block
