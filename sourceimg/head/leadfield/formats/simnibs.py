"""SimNIBS tDCS lead fields, which by reciprocity are the negated EEG lead field."""

import numpy as np

from ...._utils.files.array_tree import read_numbers, read_string, read_strings, to_lazy_array
from ..description import LeadfieldDescription
from ..geometry import to_indices, to_points
from .request import ReadRequest, require_members

_TRIANGLE = 2
# Tissue tags. The tag of a tissue's surface is larger by 1000.
_BRAIN, _EYES = (1, 2), 6


def is_match(request: ReadRequest) -> bool:
    """Return whether the file is a SimNIBS lead field."""
    return "mesh_leadfield" in request.tree


def read_description(request: ReadRequest) -> LeadfieldDescription:
    """Describe a SimNIBS lead field."""
    mesh, content = request.tree["mesh_leadfield"], "a complete lead field of SimNIBS"
    require_members(mesh, ["leadfields", "nodes", "elm"], request.path, content)
    require_members(mesh["leadfields"], ["tdcs_leadfield"], request.path, content)
    require_members(mesh["nodes"], ["node_coord"], request.path, content)
    require_members(mesh["elm"], ["node_number_list", "elm_type", "tag1"], request.path, content)
    attributes = mesh["leadfields"].get_attributes("tdcs_leadfield")
    require_members(attributes, ["electrode_names", "reference_electrode"], request.path, content)
    if (field := read_string(attributes.get("field", "E"))) != "E":
        raise ValueError(
            f"{request.path} contains the field {field!r}, but only the electric field gives EEG's "
            "lead field; run the simulation again with field='E'."
        )
    gain = to_lazy_array(mesh["leadfields"]["tdcs_leadfield"], "tdcs_leadfield")
    nodes = to_points(read_numbers(mesh["nodes"]["node_coord"], "node_coord"), "node_coord")
    corners = np.atleast_2d(read_numbers(mesh["elm"]["node_number_list"], "node_number_list"))
    is_triangle = np.ravel(read_numbers(mesh["elm"]["elm_type"], "elm_type")) == _TRIANGLE
    tissues = np.ravel(read_numbers(mesh["elm"]["tag1"], "tag1")) % 1000
    is_by_element = read_string(attributes.get("d_type")) == "element_data"
    count = len(corners) if is_by_element else len(nodes)
    if len(gain.shape) != 3 or gain.shape[1] != count or len(tissues) != len(corners):
        raise ValueError(
            f"tdcs_leadfield has shape {gain.shape}, but the mesh has {len(nodes)} nodes and "
            f"{len(corners)} elements; the simulation may not have finished."
        )
    # A triangle's fourth node is padding.
    corners = corners[:, :3] if is_triangle.all() else corners
    corners = to_indices(corners, len(nodes), "node_number_list", 1)
    # SimNIBS includes the eyes by default; they are not sources.
    is_source = np.isin(tissues, _BRAIN) if is_by_element else tissues != _EYES
    corners = corners[is_source] if is_source.any() else corners
    if is_by_element:
        used_indices = np.flatnonzero(is_source) if is_source.any() else np.arange(count)
        positions, triangles = nodes[corners].mean(axis=1), None
    else:
        used_indices, renumbered = np.unique(corners, return_inverse=True)
        positions, triangles = nodes[used_indices], renumbered if is_triangle.all() else None

    names = read_strings(attributes["electrode_names"], "electrode_names")
    electrodes = np.asarray(attributes.get("electrode_pos", []))
    has_positions = electrodes.shape == (len(names), 3) and electrodes.dtype.kind in "fi"
    return LeadfieldDescription(
        "SimNIBS",
        gain.select_indices(1, used_indices),
        positions,
        ch_names=names,
        reference=read_string(attributes["reference_electrode"]),
        unit="mm",
        frame="scanner",
        triangles=triangles,
        electrodes=dict(zip(names, electrodes, strict=True)) if has_positions else None,
        scales={"eeg": [-1.0]},
    )
