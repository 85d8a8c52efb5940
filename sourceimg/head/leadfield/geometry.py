"""Validate the points, normals and triangles of a lead field, and infer their unit."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import mne
import numpy as np

from ..surface import Surface
from .description import LeadfieldDescription

METRES = {"m": 1.0, "cm": 0.01, "mm": 0.001}
MAX_POINTS = 2_000_000
# The range of a brain's longest bounding-box side, from a newborn to an adult with the eyes.
_BRAIN_SIZES = (0.05, 0.3)


def is_finite_and_bounded(values: np.ndarray) -> bool:
    """Return whether all values are within ±1e30; corrupt bytes often decode to larger ones."""
    return bool(values.min() > -1e30 and values.max() < 1e30)


def to_points(value: Any, name: str) -> np.ndarray:
    """Return finite points of shape (n, 3)."""
    try:
        points = np.atleast_2d(np.asarray(value, float))
    except TypeError, ValueError:
        raise ValueError(f"{name} must be numbers, of shape (n, 3).") from None
    if points.ndim != 2 or 3 not in points.shape or points.size == 0:
        raise ValueError(f"{name} has shape {points.shape}; it must be (n, 3).")
    if points.size > 3 * MAX_POINTS:
        raise ValueError(f"{name} has more than the limit of {MAX_POINTS:,} points; use fewer.")
    if not is_finite_and_bounded(points):
        raise ValueError(f"{name} contains NaN, infinity or values beyond ±1e30.")
    return points if points.shape[1] == 3 else points.T


def to_indices(value: Any, count: int, name: str, first: int = 0) -> np.ndarray:
    """Convert integers from ``first`` to ``first + count - 1`` to zero-based indices."""
    indices = np.asarray(value, float) - first
    if not ((indices >= 0) & (indices < count) & (indices == np.round(indices))).all():
        raise ValueError(
            f"{name} must contain integers from {first} to {count - 1 + first}, got "
            f"{np.min(value):g} to {np.max(value):g}."
        )
    return indices.astype(np.int64)


def infer_unit(points: np.ndarray) -> str | None:
    """Return the unit in which the extent of ``points`` is within `_BRAIN_SIZES`, if any."""
    size = np.ptp(points, axis=0).max()
    low, high = _BRAIN_SIZES
    return next((unit for unit, metres in METRES.items() if low < size * metres < high), None)


def validate_geometry(leadfield: LeadfieldDescription) -> LeadfieldDescription:
    """Return ``leadfield`` with validated arrays, unit normals and a resolved length unit."""
    if leadfield.positions is None:
        raise ValueError("The file contains no source positions; pass positions=.")
    leadfield = replace(leadfield, fiducials=_validate_fiducials(leadfield.fiducials))
    if isinstance(leadfield.positions, mne.SourceSpaces):
        if leadfield.unit not in (None, "m"):
            raise ValueError(f"unit is {leadfield.unit!r}, but a source space is in metres.")
        return replace(leadfield, unit="m")
    leadfield = replace(leadfield, positions=to_points(leadfield.positions, "positions"))
    if len(leadfield.positions) > 3 and not np.ptp(leadfield.positions, axis=0).any():
        raise ValueError("All positions are the same point; they must be distinct.")
    normals, triangles = leadfield.normals, leadfield.triangles
    if triangles is not None:
        triangles = to_indices(triangles, len(leadfield.positions), "triangles")
        if triangles.ndim != 2 or triangles.shape[1] != 3 or len(triangles) == 0:
            raise ValueError(f"triangles has shape {triangles.shape}; it must be (n, 3).")
        if normals is None:
            normals = _compute_outward_normals(leadfield.positions, triangles)
    normals, unit = _normalize_normals(normals, leadfield), _resolve_unit(leadfield)
    return replace(leadfield, triangles=triangles, normals=normals, unit=unit)


def _resolve_unit(leadfield: LeadfieldDescription) -> str:
    inferred = infer_unit(leadfield.locations)
    size = np.ptp(leadfield.locations, axis=0).max()
    unit = leadfield.unit or inferred
    if unit is None:
        raise ValueError(
            f"The unit cannot be inferred from positions that span {size:.3g}; pass unit='m', "
            "'cm' or 'mm'."
        )
    if unit not in METRES:
        raise ValueError(f"unit must be 'm', 'cm' or 'mm', got {unit!r}.")
    if size * METRES[unit] > _BRAIN_SIZES[1]:
        hint = f"pass unit={inferred!r}" if inferred else "check unit= and the positions"
        raise ValueError(f"The positions span {size:.3g} {unit}, more than a head; {hint}.")
    return unit


def _validate_fiducials(fiducials: Mapping[str, Any] | None) -> dict[str, np.ndarray] | None:
    if fiducials is None:
        return None
    names = ("nasion", "lpa", "rpa")
    if not isinstance(fiducials, Mapping) or sorted(map(str.lower, fiducials)) != sorted(names):
        raise ValueError("fiducials must be a dict with the keys 'nasion', 'lpa' and 'rpa'.")
    return {name.lower(): to_points(point, f"The {name}")[0] for name, point in fiducials.items()}


def _compute_outward_normals(points: np.ndarray, triangles: np.ndarray) -> np.ndarray:
    """Return area-weighted vertex normals that point outwards for either triangle winding."""
    normals = Surface(points, triangles).compute_vertex_area_vectors()
    return normals if np.vdot(normals, points - points.mean(axis=0)) >= 0 else -normals


def _normalize_normals(vectors: Any, leadfield: LeadfieldDescription) -> np.ndarray | None:
    if vectors is None:
        return None
    normals, points = to_points(vectors, "normals"), leadfield.positions
    if len(normals) != len(points):
        raise ValueError(f"There are {len(normals)} normals for {len(points)} positions.")
    is_zero = np.linalg.norm(normals, axis=1) == 0
    is_needed = is_zero if leadfield.used_indices is None else is_zero[leadfield.used_indices]
    if is_needed.any() and leadfield.normals is not None:
        raise ValueError(f"{is_needed.sum()} normals have zero length.")
    # A vertex without a normal gets the radial direction.
    normals = np.where(is_zero[:, None], points - points.mean(axis=0) + 1e-12, normals)
    return normals / np.linalg.norm(normals, axis=1, keepdims=True)
