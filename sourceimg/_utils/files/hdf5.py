"""Write HDF5 via a memory buffer: on a full disk the library swallows errors and may crash."""

import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import h5py
import numpy as np

_CHUNK_BYTES = 2**16


@contextmanager
def create_hdf5(path: Path) -> Iterator[h5py.File]:
    """Yield an empty file that is written to ``path`` if the block succeeds."""
    with h5py.File(memory := io.BytesIO(), "w") as file:
        yield file
    path.write_bytes(memory.getvalue())


def write_compressed(parent: h5py.Group, name: str, array: np.ndarray) -> h5py.Dataset:
    """Write a dataset for HDF5's shuffle and gzip filters, whose streams include a checksum.

    The gzip filter would search for repeated strings, which is slower and gives larger files on
    noisy numbers than coding runs only.
    """
    row_count = int(np.clip(_CHUNK_BYTES // array[0].nbytes, 1, len(array)))
    chunk_shape = row_count, *array.shape[1:]
    dataset = parent.create_dataset(
        name, array.shape, array.dtype, chunks=chunk_shape, shuffle=True, compression="gzip"
    )
    for start in range(0, len(array), row_count):
        chunk = np.zeros(chunk_shape, array.dtype)
        chunk[: len(array) - start] = array[start : start + row_count]
        shuffled = chunk.view(np.uint8).reshape(-1, array.itemsize).T.tobytes()
        compressor = zlib.compressobj(strategy=zlib.Z_RLE)
        stream = compressor.compress(shuffled) + compressor.flush()
        dataset.id.write_direct_chunk((start,) + (0,) * (array.ndim - 1), stream)
    return dataset
