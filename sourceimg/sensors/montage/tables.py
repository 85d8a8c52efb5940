"""Text tables of positions, in Cartesian, spherical or polar coordinates."""

from typing import Any

import numpy as np

from ..channel_names import normalize_name
from ..text_table import TextTable, is_missing, is_number
from .digitization import Digitization, Points

_NAME_HEADINGS = ("name", "label", "labels", "electrode", "channel", "site")
_HPTS_FIDUCIALS = {"1": "lpa", "2": "nasion", "3": "rpa"}
# In the second column of a Neuroscan file. Code 67 is the centroid.
_NEUROSCAN_KINDS = {"67": "", "69": "eeg", "88": "eeg", "76": "lpa", "78": "nasion", "82": "rpa"}


def parse_position_table(table: TextTable) -> Digitization:
    """Return the points of `table`, with the unit and axes that its format or header declares."""
    columns, xyz, fields = _parse_coordinates(table)
    kinds = _get_point_kinds(table)
    points: Points = {}
    unnamed_points: dict[str, list[np.ndarray]] = {"extra": [], "hpi": []}
    rows = zip(kinds, _get_names(table, columns), xyz, table.line_numbers, strict=True)
    for kind, name, point, line in rows:
        if np.isnan(point).all() and not any(map(str.isalnum, name)):
            continue  # a rule or a Markdown fence
        if normalize_name(name) == "headshape":
            kind = "extra"
        if kind in unnamed_points:
            unnamed_points[kind].append(point)
        if kind in _HPTS_FIDUCIALS.values():
            name = kind
        elif kind == "cardinal":
            name = _HPTS_FIDUCIALS.get(name, name)
        elif kind != "eeg":
            continue
        if not name or not np.array_equal(points.setdefault(name, point), point, equal_nan=True):
            raise ValueError(
                f"{table.path}, line {line}: the name {name!r} is empty or duplicated; electrode "
                "names must be unique."
            )
    head_shape, hpi = (np.reshape(group, (-1, 3)) for group in unnamed_points.values())
    return Digitization.from_points(table.path, points, head_shape=head_shape, hpi=hpi, **fields)


def _parse_coordinates(table: TextTable) -> tuple[list[int], np.ndarray, dict[str, Any]]:
    """Return the coordinate columns, the Cartesian points and the declared unit and axes."""
    suffix = table.path.suffix.lower()
    theta, phi, radius = map(table.find_column, ("theta", "phi", "radius"))
    axes = [axis for name in "xyz" if (axis := table.find_column(name)) is not None]
    is_polar = theta is not None and radius is not None and phi is None
    is_eeglab = suffix == ".ced" or is_polar or table.find_column("sph_theta") is not None
    has_cartesian = len(axes) == 3 and not all(map(is_missing, table.get_cells(axes[0])))
    if theta is not None and not has_cartesian:
        if phi is not None:  # BESA's convention: azimuth from the right ear
            columns = [theta, phi]
            polar, azimuth = (np.radians(table.parse_numbers(column)) for column in columns)
            radii = np.ones(len(polar)) if radius is None else table.parse_numbers(radius)
            points = radii[:, None] * _compute_directions(polar, azimuth)
            return columns, points, {"nose_axis": "+Y"}
        if radius is not None:  # EEGLAB's convention: clockwise from the nose
            polar, azimuth = np.pi * table.parse_numbers(radius), table.parse_numbers(theta)
            directions = _compute_directions(polar, -np.radians(azimuth))
            return [theta, radius], directions, {"nose_axis": "+X"}
    if not axes:
        axes = _find_numeric_columns(table)
    if len(axes) != 3:
        raise ValueError(f"{table.path} must have the columns name, x, y and z.")
    units = {table.get_unit(axis) for axis in axes} - {None}
    if len(units) > 1:
        raise ValueError(f"{table.path} has x, y and z in different units; use one unit.")
    fields = {
        "unit": next(iter(units), None),
        "nose_axis": "+X" if is_eeglab else "+Y" if suffix == ".sfp" else None,
    }
    return axes, np.column_stack([table.parse_numbers(axis) for axis in axes]), fields


def _compute_directions(polar: np.ndarray, azimuth: np.ndarray) -> np.ndarray:
    return np.c_[np.sin(polar) * np.cos(azimuth), np.sin(polar) * np.sin(azimuth), np.cos(polar)]


def _find_numeric_columns(table: TextTable) -> list[int]:
    """Return the last three numeric columns, or none if the choice is ambiguous."""
    cells = list(zip(*table.rows, strict=True))
    numeric = [any(c) and all(is_number(cell) or is_missing(cell) for cell in c) for c in cells]
    columns = np.flatnonzero([2 * sum(map(is_number, column)) > len(column) for column in cells])
    is_ambiguous = len(columns) > 3 if table.header else sum(numeric) > 4
    return [] if is_ambiguous and not _is_neuroscan(table) else columns[-3:].tolist()


def _get_names(table: TextTable, coordinate_columns: list[int]) -> list[str]:
    label = 0 if _is_neuroscan(table) else table.find_column(*_NAME_HEADINGS)
    others = [column for column in range(len(table.rows[0])) if column not in coordinate_columns]
    others = [column for column in others if any(table.get_cells(column))]
    if label is None and others:
        text_columns = [c for c in others if not all(map(is_number, table.get_cells(c)))]
        label = (text_columns or others)[0] if table.header else others[-1]
    row_numbers = [str(row + 1) for row in range(len(table.rows))]
    return row_numbers if label is None else table.get_cells(label)


def _get_point_kinds(table: TextTable) -> list[str]:
    if table.path.suffix.lower() == ".hpts":
        return list(map(normalize_name, table.get_cells(0)))
    if _is_neuroscan(table):
        return [_NEUROSCAN_KINDS.get(code, "eeg") for code in table.get_cells(1)]
    return ["eeg"] * len(table.rows)


def _is_neuroscan(table: TextTable) -> bool:
    is_dat = table.path.suffix.lower() == ".dat" and len(table.rows[0]) == 5
    return is_dat and not table.header and all(map(str.isdecimal, table.get_cells(1)))
