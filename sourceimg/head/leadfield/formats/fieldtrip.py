"""The result of FieldTrip's ``ft_prepare_leadfield``, saved under any name."""

from collections.abc import Mapping
from typing import Any, TypeGuard

import numpy as np

from ...._utils.files.array_tree import (
    get_cells,
    open_tree,
    read_cell_matrix,
    read_numbers,
    read_string,
    read_strings,
    to_lazy_array,
)
from ...._utils.files.lazy_array import LazyArray, check_size
from ..description import LeadfieldDescription
from ..geometry import METRES, infer_unit, to_indices, to_points
from ..scale import list_unit_factors
from .request import ReadRequest, Struct, find_structs, get_single_model, require_members

_FRAMES = {
    **dict.fromkeys(["neuromag", "itab"], "head"),
    **dict.fromkeys(["ctf", "4d", "bti", "eeglab"], "ctf"),
    **dict.fromkeys(["mni", "spm"], "mni"),
    "scanras": "scanner",
}
# In metres, on a Neuromag. Without MNE's coil definitions, FieldTrip may model a planar gradiometer
# as the difference of its two coils, not divided by this baseline.
_BASELINE = 0.0168


def is_match(request: ReadRequest) -> bool:
    """Return whether the file is a FieldTrip source model."""
    return bool(_find_source_models(request))


def _find_source_models(request: ReadRequest) -> dict[str, Struct]:
    tree = request.tree
    models = find_structs(tree, {"leadfield", "pos"}, request.variable)
    # save -struct stores the fields at the top level; "inside" distinguishes this from generic
    # arrays.
    if not models and {"leadfield", "pos", "inside"} <= set(tree):
        return {"": tree}
    return models


def read_description(request: ReadRequest) -> LeadfieldDescription:
    """Describe a FieldTrip source model."""
    model = get_single_model(_find_source_models(request), request.path)
    cfg = model.get("cfg", {})
    cfg = cfg if isinstance(cfg, Mapping) else {}
    _check_unweighted(cfg)
    positions = to_points(read_numbers(model["pos"], "pos"), "pos")
    used_indices, gain = _read_gain(model, len(positions))
    normals = _read_moments(model, len(positions), used_indices)
    if normals is not None and gain.shape[2] == 1:
        gain /= np.linalg.norm(normals[used_indices], axis=1)[:, None]
    names = _read_row_names(model, cfg, len(gain))
    unit = read_string(model.get("unit")) or infer_unit(positions[used_indices])
    triangles = read_numbers(model.get("tri", []), "tri")
    electrodes, frame = _read_electrodes(request, cfg, unit)
    scales = None
    if unit in METRES:
        scales = {"grad": [*list_unit_factors("grad", unit), METRES[unit] ** -2 / _BASELINE]}
    return LeadfieldDescription(
        "FieldTrip",
        LazyArray(gain, "leadfield"),
        positions,
        used_indices,
        names,
        unit=unit,
        frame=_FRAMES.get(read_string(model.get("coordsys")).lower() or frame),
        normals=normals,
        triangles=to_indices(triangles, len(positions), "tri", 1) if triangles.size else None,
        electrodes=electrodes,
        scales=scales,
    )


def _check_unweighted(cfg: Struct) -> None:
    for option in ("normalize", "lbex", "sel50p", "mollify", "patchsvd", "weight"):
        value = cfg.get(option, "no")
        if isinstance(value, str):
            is_off = read_string(value) == "no"
        else:
            is_off = bool(np.all(read_numbers(value, f"cfg.{option}") == (option == "weight")))
        if not is_off:
            raise ValueError(
                f"The lead field was computed with cfg.{option}, so it is not the field of "
                "unit dipoles; run ft_prepare_leadfield again without that option."
            )


def _read_row_names(model: Struct, cfg: Struct, n_rows: int) -> list[str] | None:
    """Return the field label, or cfg.channel in files that predate it."""
    if "label" in model:
        return read_strings(model["label"], "label")
    names = [read_string(name) for name in get_cells(cfg.get("channel", []))]
    return names if len(names) == n_rows and all(names) else None


def _read_gain(model: Struct, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices inside the brain, and their gain (n_channels, n_locations, n_columns)."""
    blocks = get_cells(model["leadfield"])
    if len(blocks) != count:
        raise ValueError(f"leadfield has {len(blocks)} cells for the {count} rows of pos.")
    inside = np.ravel(read_numbers(model.get("inside", np.ones(count)), "inside"))
    if len(inside) == count and inside.max() <= 1:
        used_indices = np.flatnonzero(inside)
    else:
        used_indices = np.unique(to_indices(inside, count, "inside", 1))
    if len(used_indices) == 0:
        raise ValueError("No position is inside the brain; check the units of the head model.")
    shape = to_lazy_array(blocks[used_indices[0]], "leadfield").shape
    n_rows, n_columns = (*shape, 1, 1)[:2]
    if n_columns not in (1, 3):
        raise ValueError(
            f"The cells of leadfield have {n_columns} columns, whose directions are not stored; "
            "run ft_prepare_leadfield again with cfg.backproject='yes'."
        )
    check_size((n_rows, len(used_indices), n_columns), "leadfield")
    gain = np.empty((n_rows, len(used_indices), n_columns))
    for location, index in enumerate(used_indices.tolist()):
        block = read_cell_matrix(blocks, index, "leadfield")
        if block.shape != shape or n_rows == 0:
            raise ValueError(
                f"leadfield{{{index + 1}}} has shape {block.shape}, but every position inside the "
                "brain needs a matrix of the same size."
            )
        gain[:, location] = block.reshape(n_rows, n_columns)
    return used_indices, gain


def _read_moments(model: Struct, count: int, used_indices: np.ndarray) -> np.ndarray | None:
    moments = read_numbers(model.get("mom", []), "mom")
    if moments.size != 3 * count:
        return None
    moments = np.nan_to_num(moments.reshape(3, 1) if count == 1 else moments)
    moments = moments.T if len(moments) == 3 else moments
    return moments if moments[used_indices].any(axis=1).all() else None


def _read_electrodes(
    request: ReadRequest, cfg: Struct, unit: str | None
) -> tuple[dict | None, str]:
    """Return the electrodes in the unit of the positions, and the name of their frame."""
    if request.sensors is None:
        candidates = list(filter(_is_elec, (cfg.get("elec"), request.tree.get("elec"))))
        return _parse_elec(candidates[0], unit) if candidates else (None, "")
    with open_tree(request.sensors) as tree:
        elec = next((tree[name] for name in tree.list_structs() if _is_elec(tree[name])), tree)
        require_members(elec, ["label", "chanpos"], request.sensors, "FieldTrip's electrodes")
        return _parse_elec(elec, unit)


def _is_elec(value: Any) -> TypeGuard[Struct]:
    return isinstance(value, Mapping) and "label" in value and "chanpos" in value


def _parse_elec(elec: Struct, unit: str | None) -> tuple[dict | None, str]:
    points = np.atleast_2d(read_numbers(elec["chanpos"], "chanpos"))
    names = read_strings(elec["label"], "label")
    if points.shape != (len(names), 3):
        raise ValueError(f"chanpos has shape {points.shape} for {len(names)} electrodes.")
    elec_unit = read_string(elec.get("unit"))
    if elec_unit in METRES and unit in METRES:
        points *= METRES[elec_unit] / METRES[str(unit)]
    electrodes = {
        name: point for name, point in zip(names, points, strict=True) if np.isfinite(point).all()
    }
    return electrodes, read_string(elec.get("coordsys")).lower()
