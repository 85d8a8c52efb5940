"""Zeffiro's exported lead field, source space and sensors, or a saved project with all three."""

from contextlib import ExitStack
from pathlib import Path

import numpy as np

from ...._utils.files.array_tree import ArrayTree, open_tree, read_numbers, to_lazy_array
from ..description import LeadfieldDescription
from ..geometry import METRES, infer_unit, to_points
from .request import ReadRequest

# Zeffiro uses SI units, but its magnetic field is H, with the mean over sensors subtracted.
_MU_0 = 4e-7 * np.pi
_SCALES = {"eeg": [1.0], "mag": [_MU_0]}
# For gradiometers: lead_field_type or imaging_method, and the column count of sensors.
_GRADIOMETER_TYPE, _GRADIOMETER_COLUMN_COUNT = 3, 9
_GRADIOMETER_ERROR = (
    "Zeffiro's gradiometer lead field is not the gradient of a dipole's field: its formula "
    "normalizes a cross product with the moment. Import its magnetometer lead field, or compute "
    "the gradiometers with sourceimg.fem_forward."
)
_EXPORTED_SENSORS_CAVEAT = (
    "Zeffiro exports these points before it scales, rotates and translates them; pass the project "
    "or the exported segmentation data as sensors=, or frame= without sensors=."
)


def _get_project(tree: ArrayTree) -> ArrayTree:
    return tree["zef_data"] if "zef_data" in tree.list_structs() else tree


def is_match(request: ReadRequest) -> bool:
    """Return whether the file is a Zeffiro lead field: ``L`` with ``source_positions``."""
    if "L" not in _get_project(request.tree) or request.variable not in (None, "L"):
        return False
    if request.positions is None:
        return "source_positions" in _get_project(request.tree)
    with open_tree(request.positions) as tree:
        return "source_positions" in _get_project(tree)


def read_description(request: ReadRequest) -> LeadfieldDescription:
    """Describe a Zeffiro lead field."""
    project = _get_project(request.tree)
    gain = to_lazy_array(project["L"], "L")
    with ExitStack() as stack:
        source_tree, sensor_tree = (
            project if path is None else _get_project(stack.enter_context(open_tree(path)))
            for path in (request.positions, request.sensors)
        )
        positions, normals = _read_sources(source_tree)
        candidates = (_read_solver_sensors(tree) for tree in (sensor_tree, project, source_tree))
        sensors = next((points for points in candidates if len(points) in gain.shape[:1]), None)
        sensor_caveat = None
        if sensors is None and request.sensors is not None:
            sensors = _read_exported_sensors(sensor_tree, request.sensors, gain.shape)
            sensor_caveat = f"the sensors in {request.sensors}. {_EXPORTED_SENSORS_CAVEAT}"
    model_type = project.get("lead_field_type", project.get("imaging_method", 0))
    if np.array_equal(read_numbers(model_type, "lead_field_type"), _GRADIOMETER_TYPE) or (
        sensors is not None and sensors.shape[1] == _GRADIOMETER_COLUMN_COUNT
    ):
        raise ValueError(_GRADIOMETER_ERROR)
    return LeadfieldDescription(
        "Zeffiro",
        gain,
        positions,
        normals=normals,
        electrodes=None if sensors is None else _convert_unit(sensors, infer_unit(positions)),
        scales=_SCALES,
        is_meg_mean_removed=True,
        unsupported_types={"grad": _GRADIOMETER_ERROR},
        sensor_caveat=sensor_caveat,
    )


def _read_sources(tree: ArrayTree) -> tuple[np.ndarray, np.ndarray | None]:
    positions = to_points(
        read_numbers(tree["source_positions"], "source_positions"), "source_positions"
    )
    directions = read_numbers(tree.get("source_directions", []), "source_directions")
    has_directions = directions.shape == positions.shape and directions.any(axis=1).all()
    return positions, directions if has_directions else None


def _read_solver_sensors(tree: ArrayTree) -> np.ndarray:
    """Return the transformed sensors, one per row; no rows if the file has none."""
    sensors = np.atleast_2d(read_numbers(tree.get("sensors", []), "sensors"))
    # A project without sensors stores one row of NaN.
    return sensors if sensors.shape[1] >= 3 and np.isfinite(sensors[:, :3]).all() else sensors[:0]


def _read_exported_sensors(tree: ArrayTree, path: Path, shape: tuple[int, ...]) -> np.ndarray:
    """Return the sensors as they were before Zeffiro's transforms."""
    names = [name for name in tree if name.endswith("_points")]
    if len(names) != 1:
        raise ValueError(
            f"{path} contains neither Zeffiro's sensors for a lead field of shape {shape}, nor one "
            "set of exported sensor points."
        )
    return np.atleast_2d(read_numbers(tree[names[0]], names[0]))


def _convert_unit(sensors: np.ndarray, unit: str | None) -> np.ndarray:
    """Return the sensor positions in ``unit``; Zeffiro stores them in the unit of the mesh."""
    points = to_points(sensors[:, :3], "sensors")
    sensor_unit = infer_unit(points)
    return points * METRES[sensor_unit] / METRES[unit] if sensor_unit and unit else points
