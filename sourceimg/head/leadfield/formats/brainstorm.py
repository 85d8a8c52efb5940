"""Brainstorm head models, with their channel file and cortex."""

from collections.abc import Mapping
from pathlib import Path

import mne
import numpy as np
from mne.io.constants import FIFF

from ...._utils.files.array_tree import (
    ArrayTree,
    get_cells,
    get_field_values,
    open_tree,
    read_numbers,
    read_string,
    read_strings,
    to_lazy_array,
)
from ....sensors.channel_types import SENSOR_TYPES
from ..description import LeadfieldDescription
from ..frames import Points, find_fiducials
from ..geometry import to_indices, to_points
from .request import ReadRequest, Struct, find_structs, get_single_model, require_members

_MODEL_FIELDS = {"Gain", "GridLoc"}
_CHANNEL_FIELDS = {"Channel"}
_SURFACE_FIELDS = {"Vertices", "Faces"}
_HEAD_COIL_LABELS = {"hpi-n": "nasion", "hpi-l": "lpa", "hpi-r": "rpa"}
_FIDUCIAL_LABELS = {
    **dict.fromkeys(["nasion", "nas", "nz"], "nasion"),
    **dict.fromkeys(["lpa", "left"], "lpa"),
    **dict.fromkeys(["rpa", "right"], "rpa"),
}
# In metres: above the diameter of a pickup coil, and below the baseline of an axial gradiometer.
_MAX_COIL_DIAMETER = 0.028


def _find_records(tree: ArrayTree, fields: set[str], name: str | None = None) -> dict[str, Struct]:
    """Return the file itself if it is from the database, or else its exported structs."""
    if fields <= set(tree) and name in (None, *fields):
        return {"": tree}
    return find_structs(tree, fields, name)


def _get_record(tree: ArrayTree, fields: set[str], path: Path, content: str) -> Struct:
    """Return the only record with ``fields``."""
    records = _find_records(tree, fields)
    if len(records) > 1:
        raise ValueError(f"{path} contains {', '.join(records)}, each {content}; save only one.")
    record = next(iter(records.values()), tree)
    require_members(record, sorted(fields), path, content)
    return record


def is_match(request: ReadRequest) -> bool:
    """Return whether the file is a Brainstorm head model."""
    return bool(_find_records(request.tree, _MODEL_FIELDS, request.variable))


def find_channel_file(path: Path) -> Path | None:
    """Return the one channel file in the head model's directory, if there is one."""
    matches = list(path.parent.glob("channel*.mat"))
    return matches[0] if len(matches) == 1 else None


def find_cortex_file(path: Path, model: Struct) -> Path | None:
    """Return the cortex in PROTOCOL/anat, or else a copy in the head model's directory."""
    name = read_string(model.get("SurfaceFile"))
    if not name or read_string(model.get("HeadModelType")) != "surface":
        return None
    candidates = [directory / "anat" / name for directory in path.absolute().parents[:4]]
    return next((p for p in [*candidates, path.parent / Path(name).name] if p.is_file()), None)


def find_companions(request: ReadRequest) -> list[Path]:
    """Return the default channel file and cortex, where they exist."""
    models = _find_records(request.tree, _MODEL_FIELDS).values()
    paths = [find_channel_file(request.path), *(find_cortex_file(request.path, m) for m in models)]
    return [path for path in dict.fromkeys(paths) if path is not None]


def read_description(request: ReadRequest) -> LeadfieldDescription:
    """Describe a Brainstorm head model."""
    tree, path = request.tree, request.path
    model = get_single_model(_find_records(tree, _MODEL_FIELDS, request.variable), path)
    positions = to_points(read_numbers(model["GridLoc"], "GridLoc"), "GridLoc")
    normals = np.atleast_2d(read_numbers(model.get("GridOrient", []), "GridOrient"))
    leadfield = LeadfieldDescription(
        "Brainstorm",
        to_lazy_array(model["Gain"], "Gain"),
        positions,
        unit="m",
        frame="ctf",
        # A mixed model has zeros for the locations that are free.
        normals=normals if normals.size and normals.any(axis=1).all() else None,
        scales=dict.fromkeys(SENSOR_TYPES, [1.0]),
        has_nan_rows=True,
    )
    # An export may hold the channels next to the head model.
    channels = path if _find_records(tree, _CHANNEL_FIELDS) else find_channel_file(path)
    if channels := request.sensors or channels:
        leadfield = _add_channels(leadfield, channels, _has_ctf_head_frame(request.info))
    if cortex := request.surface or find_cortex_file(path, model):
        leadfield = leadfield.override_fields(triangles=_read_triangles(cortex, positions))
    return leadfield


def _has_ctf_head_frame(info: mne.Info | None) -> bool:
    """Return whether the head frame of ``info`` is defined by CTF's head coils."""
    if info is None:
        return False
    coil_types = {int(channel["coil_type"]) & 0xFFFF for channel in info["chs"]}
    return FIFF.FIFFV_COIL_CTF_GRAD in coil_types or info["ctf_head_t"] is not None


def _add_channels(
    leadfield: LeadfieldDescription, path: Path, is_ctf: bool
) -> LeadfieldDescription:
    with open_tree(path) as tree:
        record = _get_record(tree, _CHANNEL_FIELDS, path, "a channel file of Brainstorm")
        names, kinds, locations = (
            get_field_values(record["Channel"], key) for key in ("Name", "Type", "Loc")
        )
        names = read_strings(names, "Channel.Name")
        electrodes, meg_sensors = {}, {}
        for name, kind, location in zip(names, map(read_string, kinds), locations, strict=True):
            if kind.upper() not in ("EEG", "MEG", "MEG MAG", "MEG GRAD"):
                continue
            if not (points := read_numbers(location, "Loc").reshape(3, -1).T).any():
                continue
            if kind.upper() == "EEG":
                # A second point is the position of the electrode's reference.
                electrodes[name] = points[0]
            elif np.isfinite(points).all():
                # The integration points of the pickup coil come first.
                is_pickup = np.linalg.norm(points - points[0], axis=1) < _MAX_COIL_DIAMETER
                meg_sensors[name] = points[is_pickup].mean(axis=0)
        fiducials = _read_landmarks(record.get("HeadPoints"), _FIDUCIAL_LABELS)
        if is_ctf:
            # Brainstorm's frame is defined by the anatomical fiducials, and MNE's by the head
            # coils. If those were not digitized, the MEG sensors determine the transform.
            head_coils = _read_landmarks(record.get("HeadPoints"), _HEAD_COIL_LABELS)
            fiducials = head_coils or (None if meg_sensors else fiducials)
    if len(names) != leadfield.gain.shape[0]:
        raise ValueError(
            f"{path} has {len(names)} channels, but Gain has {leadfield.gain.shape[0]} rows; pass "
            "the channel file of this head model as sensors=."
        )
    return leadfield.override_fields(
        ch_names=names, electrodes=electrodes, meg_sensors=meg_sensors, fiducials=fiducials
    )


def _read_landmarks(head_points: object, landmarks: Mapping[str, str]) -> Points | None:
    """Return the mean of the head points of each landmark; ``landmarks`` maps labels to names.

    The head points move with the sensors when the registration is refined.
    """
    if not isinstance(head_points, Mapping) or "Label" not in head_points:
        return None
    labels = [read_string(label).lower() for label in get_cells(head_points["Label"])]
    names = np.array([landmarks.get(label, "") for label in labels])
    points = read_numbers(head_points.get("Loc", []), "HeadPoints.Loc")
    if points.shape != (3, len(names)):
        return None
    return find_fiducials({str(name): points[:, names == name].mean(axis=1) for name in set(names)})


def _read_triangles(path: Path, positions: np.ndarray) -> np.ndarray:
    with open_tree(path) as tree:
        surface = _get_record(tree, _SURFACE_FIELDS, path, "a surface of Brainstorm")
        vertices, faces = (read_numbers(surface[name], name) for name in ("Vertices", "Faces"))
    if vertices.shape != positions.shape or not np.allclose(vertices, positions, atol=1e-4):
        raise ValueError(
            f"The vertices of {path} are not the head model's locations; pass the cortex that it "
            "was computed on as surface=, or recompute it."
        )
    return to_indices(faces, len(positions), "Faces", 1)
