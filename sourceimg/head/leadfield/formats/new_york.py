"""The New York Head (Huang, Parra and Haufe 2016), ``sa_nyhead.mat``."""

import numpy as np

from ...._utils.files.array_tree import read_numbers, read_strings, to_lazy_array
from ..description import LeadfieldDescription
from ..geometry import to_indices, to_points
from .request import ReadRequest, require_members


def is_match(request: ReadRequest) -> bool:
    """Return whether the file is the New York Head."""
    return "sa" in request.tree.list_structs() and "cortex75K" in request.tree["sa"]


def read_description(request: ReadRequest) -> LeadfieldDescription:
    """Describe the New York Head. A lower resolution selects vertices of the full cortex."""
    head, content = request.tree["sa"], "the New York Head"
    require_members(head, ["clab_electrodes", "locs_3D"], request.path, content)
    cortex = head["cortex75K"]
    require_members(cortex, ["V_fem", "vc", "tri", "normals"], request.path, content)
    positions = to_points(read_numbers(cortex["vc"], "vc"), "vc")
    gain, used_indices = to_lazy_array(cortex["V_fem"], "V_fem"), None
    names = read_strings(head["clab_electrodes"], "clab_electrodes")
    if gain.shape != (len(names), len(positions), 3):
        raise ValueError(
            f"V_fem has shape {gain.shape} for {len(names)} electrodes and {len(positions)} "
            "vertices."
        )
    choices = [name.removeprefix("cortex") for name in head if name.startswith("cortex")]
    resolution = str(request.resolution or "75K").upper()
    if resolution not in choices:
        raise ValueError(f"resolution must be one of {choices}, got {request.resolution!r}.")
    if resolution != "75K":
        coarse = head[f"cortex{resolution}"]
        require_members(coarse, ["in_from_cortex75K"], request.path, content)
        indices = read_numbers(coarse["in_from_cortex75K"], "in_from_cortex75K")
        used_indices = np.unique(to_indices(indices, len(positions), "in_from_cortex75K", 1))
        gain = gain.select_indices(1, used_indices)
    # The last three columns are the scalp's normals.
    electrodes = np.atleast_2d(read_numbers(head["locs_3D"], "locs_3D"))[:, :3]
    if len(electrodes) != len(names):
        raise ValueError(f"locs_3D has {len(electrodes)} rows for {len(names)} electrodes.")
    return LeadfieldDescription(
        "the New York Head",
        gain,
        positions,
        used_indices,
        names,
        unit="mm",
        frame="mni",
        normals=read_numbers(cortex["normals"], "normals"),
        triangles=to_indices(read_numbers(cortex["tri"], "tri"), len(positions), "tri", 1),
        electrodes=dict(zip(names, electrodes, strict=True)),
        scales={"eeg": [1e3]},
    )
