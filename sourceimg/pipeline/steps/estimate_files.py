"""Name, read and write the source-estimate files of cache entries."""

from pathlib import Path
from typing import Any

import mne

from ..._utils.files.hdf5 import create_hdf5
from ..engine.cache import CacheEntry


def get_map_filename(method: str) -> str:
    """Return the name of a method's source estimate in a cache entry."""
    return f"{method}-stc.h5"


def read_map(entry: CacheEntry, name: str) -> Any:
    """Return the source estimate ``name`` of a cache entry."""
    return mne.read_source_estimate(entry.directory / get_map_filename(name))


def save_estimate(stc: Any, path: Path) -> None:
    """Write a scalar estimate as ``stc.save(path, ftype="h5")`` would, which takes only a path."""
    from h5io import write_hdf5

    src_types = {
        mne.SourceEstimate: "surface",
        mne.VolSourceEstimate: "volume",
        mne.MixedSourceEstimate: "mixed",
    }
    fields = {key: getattr(stc, key) for key in ("vertices", "data", "tmin", "tstep", "subject")}
    with create_hdf5(path) as file:
        write_hdf5(file, fields | {"src_type": src_types[type(stc)]}, title="mnepython")
