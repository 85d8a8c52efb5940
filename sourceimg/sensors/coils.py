"""MEG coils as weighted integration points, and the primary field of current dipoles."""

import sys
import threading
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import mne
import numpy as np
from mne.transforms import apply_trans
from scipy import sparse

_BUILTIN_FILE = Path(mne.__file__).parent / "data" / "coil_def.dat"
_ACCURATE = 2
_MONITORING_LOCK = threading.Lock()
MU0_OVER_4PI = 1e-7


def find_custom_coil_file() -> Path | None:
    """Return the file of the enclosing ``mne.use_coil_def``, or None.

    MNE has no public getter for it, but reads it whenever it loads coil definitions. This calls
    the cheapest public function that does so, and records the files that it opens.
    """
    info = mne.create_info(1, 1.0, "mag")
    info["chs"][0]["loc"] = np.r_[0.0, 0.0, 0.1, mne.transforms.rotation(1, 1, 1)[:3, :3].ravel()]
    monitoring, thread, paths = sys.monitoring, threading.get_ident(), []

    def record_open(code: Any, offset: int, function: Any, file: Any) -> None:
        if function is open and isinstance(file, str | Path) and threading.get_ident() == thread:
            paths.append(Path(file).resolve())

    with _MONITORING_LOCK:
        tool = next(tool for tool in (4, 3, 5, 2) if monitoring.get_tool(tool) is None)
        monitoring.use_tool_id(tool, __name__)
        try:
            monitoring.register_callback(tool, monitoring.events.CALL, record_open)
            monitoring.set_events(tool, monitoring.events.CALL)
            mne.preprocessing.compute_proj_hfc(info, verbose="error")
        finally:
            monitoring.free_tool_id(tool)
    for path in paths:
        # The first call also opens the built-in definitions and the files of lazy imports.
        with suppress(OSError, ValueError, IndexError, StopIteration):
            if path != _BUILTIN_FILE.resolve() and _parse_coil_definitions(path.read_text()):
                return path
    return None


def _read_coil_definitions() -> dict[int, np.ndarray]:
    """Return MNE's coil definitions, overridden by those of ``mne.use_coil_def``."""
    definitions = _parse_coil_definitions(_BUILTIN_FILE.read_text())
    custom_file = find_custom_coil_file()
    return definitions | (_parse_coil_definitions(custom_file.read_text()) if custom_file else {})


@lru_cache(maxsize=4)
def _parse_coil_definitions(text: str) -> dict[int, np.ndarray]:
    """Map each coil type to rows (weight, position, normal), in the coil's frame."""
    rows = (line.split() for line in text.splitlines() if line.strip()[:1] not in "#")
    definitions: dict[int, np.ndarray] = {}
    for _, coil_type, accuracy, count, *_ in rows:
        points = np.array([next(rows) for _ in range(int(count))], float)
        points[:, 4:] /= np.linalg.norm(points[:, 4:], axis=1, keepdims=True)
        if int(accuracy) == _ACCURATE:
            definitions.setdefault(int(coil_type), points)
    return definitions


def compute_inverse_cubed_distances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """``|a - b|⁻³`` for each point a of ``first`` and b of ``second``."""
    left = np.column_stack([first, np.vecdot(first, first), np.ones(len(first))])
    right = np.column_stack([-2 * second, np.ones(len(second)), np.vecdot(second, second)])
    squares = left @ right.T
    squares *= np.sqrt(squares)
    return np.reciprocal(squares, out=squares)


@dataclass(frozen=True, eq=False)
class Coils:
    """The MEG channels of a recording, in the head frame.

    Attributes
    ----------
    points : array, shape (n_points, 3)
        The integration points, including those of reference sensors.
    normals : array, shape (n_points, 3)
        The unit normal of each point times its integration weight.
    coil_indices : array of int, shape (n_points,)
        The coil of each point.
    compensation : sparse array, shape (n_channels, n_coils)
    """

    points: np.ndarray
    normals: np.ndarray
    coil_indices: np.ndarray
    compensation: sparse.csr_array

    @classmethod
    def from_info(cls, info: mne.Info, names: list[str]) -> Coils:
        """Return the coils of the channels `names`, at the compensation grade of `info`."""
        references, weights = _get_compensation_weights(info, names)
        channels = dict(zip(info.ch_names, info["chs"], strict=True))
        definitions = _read_coil_definitions()
        coils = [_transform_coil_points(channels[n], definitions) for n in [*names, *references]]
        coil_indices = np.repeat(np.arange(len(coils)), [len(coil) for coil in coils])
        points, directions = np.hsplit(np.vstack(coils), 2)
        points = apply_trans(info["dev_head_t"], points)
        directions = apply_trans(info["dev_head_t"], directions, move=False)
        compensation = sparse.csr_array(np.hstack([np.eye(len(names)), -weights]))
        return cls(points, directions, coil_indices, compensation)

    @cached_property
    def _moments(self) -> sparse.csr_array:
        """The normal n of each point p, and ``n × p``, shape (6 * n_coils, n_points)."""
        indices = self.coil_indices, np.arange(len(self.points))
        columns = *self.normals.T, *np.cross(self.normals, self.points).T
        return sparse.vstack([sparse.csr_array((c, indices)) for c in columns], format="csr")

    def compute_primary_field(self, positions: np.ndarray) -> np.ndarray:
        """Return the Biot-Savart field ``(p - r) × n / |p - r|³``, (n_channels, n_positions, 3)."""
        sums = self._moments @ compute_inverse_cubed_distances(self.points, positions)
        sums = sums.reshape(6, -1, len(positions))
        x, y, z = positions.T
        field = np.stack(
            [
                sums[1] * z - sums[2] * y - sums[3],
                sums[2] * x - sums[0] * z - sums[4],
                sums[0] * y - sums[1] * x - sums[5],
            ],
            axis=-1,
        )
        field = self.compensation @ field.reshape(len(field), -1)
        return MU0_OVER_4PI * field.reshape(len(field), -1, 3)


def _transform_coil_points(channel: dict, definitions: dict[int, np.ndarray]) -> np.ndarray:
    """Return a row (position, weighted normal) for each point, in the device frame."""
    # The upper bits hold the grade of compensation.
    coil_type, name = int(channel["coil_type"]) & 0xFFFF, channel["ch_name"]
    if coil_type not in definitions:
        raise ValueError(
            f"The coil type {coil_type} of {name} has no definition of accuracy {_ACCURATE}; "
            "supply one with mne.use_coil_def."
        )
    origin, axes = channel["loc"][:3], channel["loc"][3:].reshape(3, 3)
    points = definitions[coil_type]
    return np.hstack([origin + points[:, 1:4] @ axes, points[:, :1] * points[:, 4:] @ axes])


def _get_compensation_weights(info: mne.Info, names: list[str]) -> tuple[list[str], np.ndarray]:
    """Return the reference channels and their compensation weights for each of `names`."""
    if not (grade := info.compensation_grade):
        return [], np.zeros((len(names), 0))
    table = next((comp["data"] for comp in info["comps"] if comp["kind"] == grade), None)
    if table is None or not set(table["col_names"]) <= set(info.ch_names):
        raise ValueError(
            f"The data have compensation of grade {grade}, but its reference channels are missing; "
            "keep them when picking channels, or call sensors.set_compensation(data, 0) first."
        )
    rows = dict(zip(table["row_names"], table["data"], strict=True))
    return table["col_names"], np.array([rows.get(n, np.zeros(table["ncol"])) for n in names])
