"""Readers of digitizer and cap files. Each returns the points as stored."""

import re
import shutil
import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import mne
import numpy as np
from scipy.spatial.distance import pdist

from ..._utils.files.text import check_text_size
from ..channel_types import get_eeg_channels
from ..file_readers import call_reader
from ..text_table import is_number, read_table
from .digitization import UNIT_SCALES, Digitization, Points, find_fiducial_names, has_position
from .tables import parse_position_table

CURRY_SUFFIXES = (".cdt", ".dpa", ".dpo", ".dap", ".rs3", ".cef")
# Extensions that belong to position files and tables, for the search beside a recording.
POSITION_SUFFIXES = (
    *(".tsv", ".csv", ".txt", ".xyz", ".sfp", ".hpts", ".ced", ".loc", ".locs", ".eloc"),
    *(".elc", ".csd", ".elp", ".bvef", ".bvct", ".pos", ".xml"),
)


def read_digitization(path: Path) -> Digitization:
    """Read the position file `path`; an unknown extension is read as a text table."""
    suffix = path.suffix.lower()
    if suffix == ".mff":
        return read_digitization(path / "coordinates.xml")
    reader = _READERS.get(suffix)
    if suffix == ".dat" and any(path.with_suffix(other).exists() for other in (".dap", ".rs3")):
        reader = _read_curry
    elif suffix == ".txt" and path.is_file() and "FASTSCAN" in _read_text(path)[:1000].upper():
        reader = _read_fastscan
    if reader is None:
        return parse_position_table(read_table(path))
    return call_reader(lambda path, verbose: _apply_reader(reader, path), path, "positions")


def get_stored_digitization(info: mne.Info, path: Path) -> Digitization:
    """Return the positions that MNE read from the recording `path` into `info`."""
    electrodes = {c["ch_name"]: c["loc"][:3].copy() for c in get_eeg_channels(info)}
    stored = mne.channels.DigMontage(dig=[], ch_names=[])
    if info["dig"]:
        # A montage must have one frame, and a name for each electrode.
        dig = [point for point in info["dig"] if point["kind"] != _EEG_POINT]
        dig = [point for point in dig if point["coord_frame"] == dig[0]["coord_frame"]]
        stored = mne.channels.DigMontage(dig=dig, ch_names=[])
        # MNE's Curry reader transforms the digitized points, but not the channel locations.
        digitized = np.array([p["r"] for p in info["dig"] if p["kind"] == _EEG_POINT])
        locations = np.array(list(electrodes.values()))
        if (
            len(digitized) == len(locations) > 3
            and not np.allclose(digitized, locations, atol=0.02)
            and np.allclose(pdist(digitized), pdist(locations), atol=1e-5)
        ):
            electrodes = dict(zip(electrodes, digitized, strict=True))
    is_curry = path.suffix.lower() in (*CURRY_SUFFIXES, ".dat")
    nose_axis = "-Y" if is_curry else "+Y"
    digitization = Digitization.from_montage(
        path, stored, unit="m", nose_axis=nose_axis, has_head_origin=True
    )
    return replace(digitization, electrodes=electrodes)


def read_eeglab_digitization(path: Path) -> Digitization:
    """Read a ``.set`` file. MNE guesses its unit, and neither scales nor rotates its fiducials."""
    from pymatreader import read_mat

    stored = read_mat(path, variable_names=["EEG", "chanlocs", "chaninfo"])
    stored = stored.get("EEG", stored)
    chaninfo = stored["chaninfo"] if isinstance(stored.get("chaninfo"), dict) else {}
    electrodes = _parse_chanlocs(stored.get("chanlocs"), "labels")
    points = dict(electrodes)
    for field in ("removedchans", "nodatchans"):
        for key in ("labels", "description"):
            points |= _parse_chanlocs(chaninfo.get(field), key)
    points = {name: point for name, point in points.items() if np.isfinite(point).all()}
    fiducials = {fiducial: points[name] for fiducial, name in find_fiducial_names(points).items()}
    nose_axis = str(chaninfo.get("nosedir")).upper()
    nose_axis = nose_axis if nose_axis in ("-X", "+Y", "-Y") else "+X"
    return Digitization(str(path), electrodes, fiducials, nose_axis=nose_axis)


def _parse_chanlocs(chanlocs: Any, name_key: str) -> Points:
    """Return the points of an EEGLAB structure array, keyed by its field `name_key`."""
    if isinstance(chanlocs, dict):
        columns = {
            key: value if isinstance(value, list | np.ndarray) and len(value) else [value]
            for key, value in chanlocs.items()
            if key in (name_key, "X", "Y", "Z")
        }
        chanlocs = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values())]  # noqa: B905
    return {
        str(channel[name_key]): np.array(
            [channel[axis] if np.size(channel.get(axis, [])) == 1 else np.nan for axis in "XYZ"],
            float,
        )
        for channel in (chanlocs if isinstance(chanlocs, list) else [])
        if name_key in channel
    }


def _apply_reader(reader: Callable[[Path], Digitization], path: Path) -> Digitization:
    with mne.use_log_level("error"):
        if path.suffix.islower() or reader not in (_read_cap, _read_elp, _read_isotrak):
            return reader(path)
        # MNE's readers of these formats require a lowercase extension.
        with tempfile.TemporaryDirectory() as directory:
            copy = shutil.copyfile(path, Path(directory, path.name.lower()))
            return replace(reader(copy), source=str(path))


def _read_text(path: Path) -> str:
    check_text_size(path)
    return path.read_text(encoding="utf-8-sig", errors="replace")


def _read_fif(path: Path) -> Digitization:
    with suppress(ValueError):  # a file of digitized points has no measurement info
        digitization = get_stored_digitization(mne.io.read_info(path), path)
        if any(map(has_position, digitization.electrodes.values())):
            return digitization
    return Digitization.from_montage(path, mne.channels.read_dig_fif(path), unit="m")


def _read_cap(path: Path) -> Digitization:
    """Read a format of angles, whose y axis MNE points to the nose."""
    has_radius = path.suffix.lower() in (".elp", ".bvef")
    montage = mne.channels.read_custom_montage(path, **{"head_size": None} if has_radius else {})
    return Digitization.from_montage(path, montage, nose_axis="+Y", has_head_origin=False)


def _read_elc(path: Path) -> Digitization:
    """Read an ASA file. MNE's reader rejects centimetres and some layouts of the labels."""
    text = _read_text(path)
    sections = re.split(r"^\s*(Positions|Labels|HeadShapePoints)[ \t]*$", text, flags=re.M)
    # A section ends at the next key, such as NumberPolygons= or UnitHeadShapePoints.
    bodies = [re.split(r"^(?:Number|Unit)[A-Z]", body, flags=re.M)[0] for body in sections[2::2]]
    lines = {
        key: [line.strip() for line in body.splitlines() if line.strip()[:1] not in ("", "#")]
        for key, body in zip(sections[1::2], bodies, strict=True)
    }
    if "Positions" not in lines:
        raise ValueError("it has no section Positions")
    rows = [line.rpartition(":") for line in lines["Positions"]]
    names = [row[0].strip() for row in rows]
    if not all(names):
        names = lines.get("Labels", [])
        names = names if len(names) == len(rows) else " ".join(names).split()
    if not len(names) == len(set(names)) == len(rows):
        raise ValueError(f"it has {len(rows)} positions and {len(set(names))} distinct labels")
    points = dict(zip(names, np.array([row[2].split() for row in rows], float), strict=True))
    units = dict(re.findall(r"^Unit(Position|HeadShapePoints)\s+([cdm]?m)\b", text, re.M))
    head_shape = np.array([line.split() for line in lines.get("HeadShapePoints", [])], float)
    if len(units) == 2:
        head_shape *= UNIT_SCALES[units["HeadShapePoints"]] / UNIT_SCALES[units["Position"]]
    return Digitization.from_points(
        path, points, head_shape=head_shape.reshape(-1, 3), unit=units.get("Position")
    )


def _read_elp(path: Path) -> Digitization:
    """Read a Polhemus Isotrak or a BESA file, which share the extension."""
    if "%F" in _read_text(path):
        return _read_isotrak(path)
    digitization = _read_cap(path)
    radii = np.linalg.norm(list(digitization.electrodes.values()), axis=1)
    if np.allclose(radii, radii[0]):  # a nominal radius
        montage = mne.channels.read_custom_montage(path)
        return Digitization.from_montage(path, montage, nose_axis="+Y")
    return digitization


def _read_isotrak(path: Path) -> Digitization:
    montage = mne.channels.read_dig_polhemus_isotrak(path)
    digitization = Digitization.from_montage(path, montage)
    points = np.vstack([digitization.hpi, digitization.head_shape])
    # The first name is the probe's.
    names = [name.strip() for name in re.findall(r"^%N(.*)$", _read_text(path), re.M)[1:]]
    electrodes = _number_points(points)
    if len(names) == len(set(names)) == len(points):
        electrodes = dict(zip(names, points, strict=True))
    return Digitization(str(path), electrodes, digitization.fiducials)


def _read_fastscan(path: Path) -> Digitization:
    points = mne.channels.read_polhemus_fastscan(path, on_header_missing="ignore")
    return Digitization(str(path), _number_points(points), unit="m")


def _number_points(points: np.ndarray) -> Points:
    return {str(number): point for number, point in enumerate(points, 1)}


def _read_pos(path: Path) -> Digitization:
    """Read a Polhemus file of CTF or Brainstorm: the electrode count, then a point on each line."""
    rows = [line.split() for line in _read_text(path).splitlines() if line.strip()]
    electrode_count = int(rows.pop(0)[0]) if len(rows[0]) == 1 else 0
    repeats: dict[str, list[np.ndarray]] = {}
    head_shape = []
    for *words, x, y, z in rows:
        point = np.array([x, y, z], float)
        is_numbered = bool(words) and is_number(words[0])
        name = " ".join(words[is_numbered:])
        if not name and is_numbered and int(words[0]) <= electrode_count:
            name = words[0] if words[0] not in repeats else ""
        if name and name.upper() != "EXTRA":
            repeats.setdefault(name, []).append(point)
        else:
            head_shape.append(point)
    points = {name: np.mean(group, axis=0) for name, group in repeats.items()}
    hpi = [points.pop(name) for name in repeats if name.upper().startswith("HPI")]
    shape, coils = np.reshape(head_shape, (-1, 3)), np.reshape(hpi, (-1, 3))
    return Digitization.from_points(path, points, head_shape=shape, hpi=coils, unit="cm")


def _read_captrak(path: Path) -> Digitization:
    return Digitization.from_montage(path, mne.channels.read_dig_captrak(path), unit="m")


def _read_egi(path: Path) -> Digitization:
    check_text_size(path)
    montage = mne.channels.read_dig_egi(path)
    return Digitization.from_montage(path, montage, unit="cm", nose_axis="+Y")


def _read_curry(path: Path) -> Digitization:
    raw = mne.io.read_raw_curry(path, on_bad_hpi_match="ignore")
    return get_stored_digitization(raw.info, path)


_EEG_POINT = mne.io.constants.FIFF.FIFFV_POINT_EEG
_READERS: dict[str, Callable[[Path], Digitization]] = {
    **dict.fromkeys((".fif", ".gz"), _read_fif),
    **dict.fromkeys((".loc", ".locs", ".eloc", ".csd", ".bvef"), _read_cap),
    **dict.fromkeys((".hsp", ".eeg"), _read_isotrak),
    **dict.fromkeys(CURRY_SUFFIXES, _read_curry),
    ".elc": _read_elc,
    ".elp": _read_elp,
    ".pos": _read_pos,
    ".bvct": _read_captrak,
    ".xml": _read_egi,
    ".set": read_eeglab_digitization,
}
