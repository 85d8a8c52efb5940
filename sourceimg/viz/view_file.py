"""The view file: the input of `sourceimg view` for one condition, in HDF5.

Stored names are literals of this module, independent of class and field names. Version 1::

    subject, subjects_dir      strings, each optional; the anatomy is referenced, not stored
    mri_head_t                 (4, 4)
    positions                  (n_locations, 3), head frame, metres
    vertices/<i>               vertex numbers of source space part i
    cortical                   whether parts 0 and 1 are the hemispheres
    surfaces/<i>/0, 1          points and triangles of surface i
    sensors/<key>              (n, 3), for the keys of _SENSOR_SCHEMA; optional
    times                      (n_times,), seconds
    maps/<method>              (n_locations, n_times) or (n_locations, 3, n_times)
    currents/<method>          (n_locations, 3, n_times)
    sources/<i>/<key>          for the keys of _SOURCE_SCHEMA; only with a posterior
    truth                      (n, 3), optional
"""

from functools import partial
from pathlib import Path
from typing import Any

import h5py
import mne
import numpy as np

from .._utils.files.hdf5 import create_hdf5
from ..head.anatomy.subject import Anatomy
from ..inverse.source import Source
from .scene.factory import SceneFactory
from .scene.head import HeadGeometry

FORMAT, FORMAT_VERSION = "sourceimg-view", 1
# Stored name -> attribute of Source. A rename in the code changes only the right-hand side.
_SOURCE_SCHEMA = {
    "pos": "pos",
    "probability": "probability",
    "energy": "energy",
    "orientation": "orientation",
    "times": "times",
    "moment": "moment",
    "moment_draws": "moment_draws",
    "goodness": "goodness",
    "locations": "locations",
    "mass": "mass",
    "volumes": "volumes",
    "area_draws": "area_draws",
}
_OPTIONAL_SOURCE_KEYS = {"area_draws"}
# Stored name -> key of HeadGeometry.sensors.
_SENSOR_SCHEMA = {
    "electrodes": "electrodes",
    "coils": "coils",
    "coil_normals": "coil_normals",
    "fiducials": "fiducials",
    "head_shape": "head_shape",
}


def write_view_file(factory: SceneFactory, path: Path) -> None:
    """Write the maps and sources of ``factory``, with its locations and sensors."""
    head, anatomy, sources = factory.head, factory.head.anatomy, factory.sources
    # The template's directory differs between users, so it is stored by name only.
    subjects_dir = None if anatomy.is_template else anatomy.subjects_dir
    tree = {
        "subject": anatomy.subject,
        "subjects_dir": subjects_dir and str(Path(subjects_dir).absolute()),
        "mri_head_t": anatomy.mri_head_t["trans"],
        "positions": head.positions,
        "vertices": head.vertices,
        "cortical": head.cortical,
        "surfaces": [(np.float32(rr), np.int32(tris)) for rr, tris in head.surfaces],
        "sensors": {key: head.sensors.get(name) for key, name in _SENSOR_SCHEMA.items()},
        "times": factory.times,
        "maps": {method: load() for method, load in factory.maps.items()},
        "currents": {method: load() for method, load in factory.currents.items()},
        "sources": None if sources is None else [_serialize_source(source) for source in sources],
        "truth": factory.truth,
    }
    with create_hdf5(path) as file:
        file.attrs.update(format=FORMAT, format_version=FORMAT_VERSION)
        _write_tree(file, tree)


def is_view_file(path: Path) -> bool:
    """Return whether ``path`` is an HDF5 file with the view file's ``format`` attribute."""
    try:
        with h5py.File(path) as file:
            return file.attrs.get("format") == FORMAT
    except OSError:
        return False


def read_view_file(
    path: Path, subject: str | None, subjects_dir: str | Path | None
) -> SceneFactory:
    """Read a view file. The arguments override the stored anatomy, which is omitted if missing."""
    with h5py.File(path) as file:
        if file.attrs["format_version"] > FORMAT_VERSION:
            raise ValueError(f"{path} is in a newer format; upgrade sourceimg to read it.")
        subject_id, directory = (
            file[key].asstr()[()] if key in file else None for key in ("subject", "subjects_dir")
        )
        if subjects_dir is None and directory:
            is_available = Path(directory, subject or subject_id or "").is_dir()
            subjects_dir = directory if is_available else None
        mri_head_t = mne.Transform("mri", "head", file["mri_head_t"][()])
        head = HeadGeometry(
            anatomy=Anatomy.from_subject_id(subject_id, mri_head_t, subject, subjects_dir),
            positions=file["positions"][()],
            vertices=tuple(part[()] for part in _get_items(file["vertices"])),
            cortical=bool(file["cortical"][()]),
            surfaces=tuple((mesh["0"][()], mesh["1"][()]) for mesh in _get_items(file["surfaces"])),
            sensors={_SENSOR_SCHEMA[key]: points[()] for key, points in file["sensors"].items()},
        )
        maps, currents = (
            {method: partial(np.asarray, values[()]) for method, values in file[key].items()}
            for key in ("maps", "currents")
        )
        sources = None
        if "sources" in file:
            sources = [_read_source(group) for group in _get_items(file["sources"])]
        truth = file["truth"][()] if "truth" in file else None
        return SceneFactory(head, file["times"][()], maps, currents, sources, truth)


def _serialize_source(source: Source) -> dict[str, Any]:
    return {key: getattr(source, attribute) for key, attribute in _SOURCE_SCHEMA.items()}


def _read_source(group: h5py.Group) -> Source:
    absent = _OPTIONAL_SOURCE_KEYS - set(group)
    values: dict[str, Any] = {
        attribute: None if key in absent else group[key][()]
        for key, attribute in _SOURCE_SCHEMA.items()
    }
    return Source(**values)


def _write_tree(group: h5py.Group, tree: dict[str, Any]) -> None:
    """Write nested dicts and sequences of arrays and strings, omitting ``None`` values."""
    for name, value in tree.items():
        if isinstance(value, tuple | list):
            value = {str(index): item for index, item in enumerate(value)}
        if isinstance(value, dict):
            _write_tree(group.create_group(name, track_order=True), value)
        elif value is not None:
            group[name] = value


def _get_items(group: h5py.Group) -> list[Any]:
    return [group[str(index)] for index in range(len(group))]
