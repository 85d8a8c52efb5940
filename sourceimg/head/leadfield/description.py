"""The format-independent description of a lead field that every reader returns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import mne
import numpy as np

from ..._utils.files.lazy_array import LazyArray
from ..anatomy.source_space import get_source_positions


@dataclass(frozen=True, eq=False)
class LeadfieldDescription:
    """A lead field in its tool's conventions. None marks a field that is not declared.

    Attributes
    ----------
    tool : str
    gain : LazyArray
        Channel, location and orientation axes, in any layout that `gain_rows.read_rows` accepts.
    positions : array, shape (n_points, 3) | mne.SourceSpaces
    used_indices : array of int
        The ascending indices of the points that have gain columns. By default all.
    ch_names : sequence of str
    reference : str
        The reference electrode, whose zero row may be absent.
    unit, frame : str
        The length unit of all points, and the coordinate frame of all points and directions.
    normals : array, shape (n_points, 3)
    triangles : array, shape (n_triangles, 3)
    electrodes : array, shape (n_channels, 3) | mapping of name to position
    meg_sensors : mapping of name to position
        The centres of the pickup coils that the solver used.
    fiducials : mapping of "nasion", "lpa" and "rpa" to position
        The landmarks that define the recording's head frame.
    scales : mapping of channel type to sequence of float
        The factors to SI units that the tool allows. By default derived from ``unit``.
    has_nan_rows : bool
        Whether a row of NaN marks a channel that was not modelled.
    is_meg_mean_removed : bool
        Whether the tool subtracted the mean over the MEG sensors.
    unsupported_types : mapping of channel type to str
        The error message for each channel type that the tool does not model correctly.
    sensor_caveat : str
        If ``electrodes`` may not be the solver's: their origin and the remedy, to end a message.
    """

    tool: str
    gain: LazyArray
    positions: Any = None
    used_indices: np.ndarray | None = None
    ch_names: Sequence[str] | None = None
    reference: str | None = None
    unit: str | None = None
    frame: str | None = None
    normals: Any = None
    triangles: Any = None
    electrodes: Any = None
    meg_sensors: Mapping[str, np.ndarray] = field(default_factory=dict)
    fiducials: Mapping[str, Any] | None = None
    scales: Mapping[str, Sequence[float]] | None = None
    has_nan_rows: bool = False
    is_meg_mean_removed: bool = False
    unsupported_types: Mapping[str, str] = field(default_factory=dict)
    sensor_caveat: str | None = None

    def override_fields(self, **overrides: Any) -> LeadfieldDescription:
        """Return a copy with the ``overrides`` that are not None applied."""
        values = {key: value for key, value in overrides.items() if value is not None}
        return replace(self, **values)

    @property
    def locations(self) -> np.ndarray:
        """The positions that have gain columns."""
        if isinstance(self.positions, mne.SourceSpaces):
            return get_source_positions(self.positions)
        return self.positions if self.used_indices is None else self.positions[self.used_indices]

    @property
    def directions(self) -> np.ndarray | None:
        """The normals at `locations`."""
        if isinstance(self.positions, mne.SourceSpaces):
            return np.concatenate([part["nn"][part["vertno"]] for part in self.positions])
        is_whole = self.normals is None or self.used_indices is None
        return self.normals if is_whole else self.normals[self.used_indices]
