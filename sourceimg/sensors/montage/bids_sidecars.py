"""The BIDS sidecars ``electrodes.tsv`` and ``coordsystem.json``."""

import json
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import mne
import numpy as np

from ..text_table import is_missing, read_table
from .digitization import UNIT_SCALES, Digitization, has_position
from .standard import STANDARD_MONTAGE
from .tables import parse_position_table

# The anterior axis of the coordinate systems whose origin is between the ears.
_HEAD_SYSTEMS = {
    **dict.fromkeys(("captrak", "elektaneuromag", "neuromagelektamegin", "chietiitab"), "+Y"),
    **dict.fromkeys(("ctf", "4dbti", "kityokogawa", "eeglab", "eeglab-hj"), "+X"),
}


def find_electrode_tables(path: Path) -> list[Path]:
    """Return the ``electrodes.tsv`` files that apply to the recording `path`, best first."""
    entities = set(path.name.split("_"))
    tables = []
    for directory in path.absolute().parents[: 4 if "_ses-" in path.name else 3]:
        ranks = {}
        for table in sorted(directory.glob("*electrodes.tsv")):
            parts = [part for part in table.name.split("_")[:-1] if not part.startswith("space-")]
            if entities.issuperset(parts):
                ranks[table] = (-len(parts), "CapTrak" not in table.name)
        tables += sorted(ranks, key=ranks.__getitem__)
    return tables


def read_electrode_sidecars(path: Path) -> Digitization | None:
    """Read ``electrodes.tsv`` and its ``coordsystem.json``; None if no position is filled in."""
    rows = path.read_text(encoding="utf-8-sig", errors="replace").splitlines()[1:]
    cells = (cell for row in rows for cell in row.split("\t")[1:4] or [row])
    if all(is_missing(cell.strip()) for cell in cells):
        return None
    digitization = parse_position_table(read_table(path))
    if not any(map(has_position, digitization.electrodes.values())):
        return None
    name = path.name.replace("electrodes.tsv", "coordsystem.json")
    candidates = (path.with_name(name), path.with_name(re.sub(r"space-[^_]+_", "", name)))
    coordsystem = next((read_json(file) for file in candidates if file.exists()), {})
    declared_system = coordsystem.get("EEGCoordinateSystem")
    system, unit = str(declared_system).lower(), coordsystem.get("EEGCoordinateUnits")
    unit = unit if unit in UNIT_SCALES else None
    fiducials = digitization.fiducials
    for prefix in ("Fiducials", "AnatomicalLandmark"):
        points = coordsystem.get(f"{prefix}Coordinates")
        point_system = coordsystem.get(f"{prefix}CoordinateSystem", declared_system)
        if isinstance(points, dict) and point_system == declared_system:
            point_unit = coordsystem.get(f"{prefix}CoordinateUnits")
            is_convertible = unit is not None and point_unit in UNIT_SCALES
            scale = UNIT_SCALES[str(point_unit)] / UNIT_SCALES[str(unit)] if is_convertible else 1
            points = {n: scale * np.array(p, float) for n, p in points.items() if np.size(p) == 3}
            fiducials = fiducials | Digitization.from_points(path, points).fiducials
    nose_axis = _HEAD_SYSTEMS.get(system)
    if system.startswith(("mni", "fsaverage", "acpc", "talairach")):
        nose_axis = "+Y"
    elif nose_axis is None:
        description = str(coordsystem.get("EEGCoordinateSystemDescription"))
        codes = set(re.findall(r"\b(?:RAS|ALS|LPS)\b", f"{system.upper()} {description}"))
        if len(codes) == 1:
            nose_axis = {"RAS": "+Y", "ALS": "+X", "LPS": "-Y"}[codes.pop()]
    if system in ("fsaverage", "mni305") and unit is not None and len(fiducials) < 3:
        template = mne.channels.make_standard_montage(STANDARD_MONTAGE)  # in the MRI frame
        points = Digitization.from_montage(path, template).fiducials
        fiducials = {name: point / UNIT_SCALES[unit] for name, point in points.items()}
    return replace(
        digitization,
        fiducials=fiducials,
        unit=unit,
        nose_axis=nose_axis,
        has_head_origin=system in _HEAD_SYSTEMS,
    )


def read_json(path: Path) -> dict[str, Any]:
    """Read a JSON sidecar."""
    return json.loads(path.read_text(encoding="utf-8-sig"))
