"""Generic arrays in .npy, .npz, .mat or HDF5 files, as from DUNEuro or SimBio."""

from pathlib import Path
from typing import Any

import numpy as np

from ...._utils.files.array_tree import (
    ArrayTree,
    open_tree,
    read_numbers,
    read_string,
    read_strings,
    to_lazy_array,
)
from ....sensors.channel_names import format_names
from ..description import LeadfieldDescription
from ..geometry import to_indices
from .request import ReadRequest

_GAINS = ("gain", "leadfield", "lead_field", "lf", "l", "g")
_POSITIONS = ("positions", "pos", "source_positions", "dipoles", "sources", "rr")
_NAMES = ("ch_names", "labels", "label", "names", "channels")
_ELECTRODES = ("electrodes", "elec", "sensors")


def _find_member(tree: ArrayTree, candidates: tuple[str, ...]) -> str | None:
    """Return the first member named in ``candidates``, ignoring case."""
    return next(
        (name for candidate in candidates for name in tree if name.lower() == candidate), None
    )


def _find_main_member(tree: ArrayTree, candidates: tuple[str, ...]) -> str | None:
    return next(iter(tree)) if len(tree) == 1 else _find_member(tree, candidates)


def _read_optional_numbers(tree: ArrayTree, *candidates: str) -> Any:
    name = _find_member(tree, candidates)
    return None if name is None else read_numbers(tree[name], name)


def _find_gain(request: ReadRequest) -> str | None:
    return request.variable or _find_main_member(request.tree, _GAINS)


def is_match(request: ReadRequest) -> bool:
    """Return whether the file has a gain: ``variable``, a conventional name or its only array."""
    name = _find_gain(request)
    return name in request.tree and name not in request.tree.list_structs()


def read_description(request: ReadRequest) -> LeadfieldDescription:
    """Describe the arrays."""
    tree, name = request.tree, str(_find_gain(request))
    if request.positions is None:
        positions = _read_optional_numbers(tree, *_POSITIONS)
    else:
        positions = _read_points(request.positions, _POSITIONS)
    normals = _read_optional_numbers(tree, "normals")
    if positions is not None and positions.ndim == 2 and positions.shape[1] == 6 != len(positions):
        # A list of dipoles: position, then moment.
        positions, normals = _split_dipoles(positions, normals)
    triangles = _read_optional_numbers(tree, "triangles")
    if triangles is not None and positions is not None:
        first = int(request.path.suffix == ".mat" and triangles.min() > 0)
        triangles = to_indices(triangles, positions.size // 3, "triangles", first)
    names, electrodes = _find_member(tree, _NAMES), _read_optional_numbers(tree, *_ELECTRODES)
    return LeadfieldDescription(
        "an array",
        to_lazy_array(tree[name], name),
        positions,
        ch_names=None if names is None else read_strings(tree[names], names),
        reference=read_string(tree.get("reference")) or None,
        unit=read_string(tree.get("unit")) or None,
        frame=read_string(tree.get("frame")) or None,
        normals=normals,
        triangles=triangles,
        electrodes=_read_points(request.sensors, _ELECTRODES) if request.sensors else electrodes,
    )


def _split_dipoles(dipoles: np.ndarray, normals: Any) -> tuple[np.ndarray, Any]:
    """Return positions and normals of dipoles listed once each, or once per axis."""
    positions, moments = dipoles[:, :3], dipoles[:, 3:]
    if not np.allclose(np.linalg.norm(moments, axis=1), 1, atol=1e-3):
        raise ValueError("The dipoles' moments must have unit length; pass only their positions.")
    if np.array_equal(moments, np.tile(np.eye(3), (len(dipoles) // 3, 1))):
        return positions[::3], normals
    return positions, moments


def _read_points(path: Path, candidates: tuple[str, ...]) -> np.ndarray:
    with open_tree(path) as tree:
        if (name := _find_main_member(tree, candidates)) is None:
            raise ValueError(
                f"{path} contains {format_names(list(tree))}; name the array {candidates[0]!r}."
            )
        return read_numbers(tree[name], name)
