"""Positions as a source stores them, with what its format or header declares about them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import mne
import numpy as np

from ..channel_names import normalize_name

type Points = dict[str, np.ndarray]

UNIT_SCALES = {"m": 1.0, "dm": 0.1, "cm": 0.01, "mm": 0.001}
# In order of preference: Nz is also the name of an electrode.
_FIDUCIAL_ALIASES = {
    "nasion": ("nasion", "nas", "fidnz", "na", "nz"),
    "lpa": ("lpa", "fidt9", "leftear", "leftperiauricularpoint", "leftpreauricular", "lhj"),
    "rpa": ("rpa", "fidt10", "rightear", "rightperiauricularpoint", "rightpreauricular", "rhj"),
}
FIDUCIAL_NAMES = tuple(_FIDUCIAL_ALIASES)


@dataclass(frozen=True)
class Digitization:
    """Points in the unit and frame of their source.

    Attributes
    ----------
    source : str
        The file or montage name, for messages.
    electrodes, fiducials : dict
        Points by name. NaN or zero is an electrode without a position.
    head_shape, hpi : array, shape (n_points, 3)
    unit : str | None
        The declared unit, a key of `UNIT_SCALES`.
    nose_axis : "+X" | "-X" | "+Y" | "-Y" | None
        The declared anterior axis of a right-handed frame whose z axis is superior.
    has_head_origin : bool
        Whether the origin is declared to be between the ears.
    """

    source: str
    electrodes: Points
    fiducials: Points = field(default_factory=dict)
    head_shape: np.ndarray = field(default_factory=lambda: np.empty((0, 3)))
    hpi: np.ndarray = field(default_factory=lambda: np.empty((0, 3)))
    unit: str | None = None
    nose_axis: str | None = None
    has_head_origin: bool = False

    @classmethod
    def from_points(cls, source: object, points: Points, **fields: Any) -> Digitization:
        """Split named `points` into electrodes and fiducials."""
        electrodes, fiducials = dict(points), {}
        for fiducial, name in find_fiducial_names(points).items():
            fiducials[fiducial] = electrodes.pop(name)
        return cls(str(source), electrodes, fiducials, **fields)

    @classmethod
    def from_montage(
        cls, source: object, montage: mne.channels.DigMontage, **fields: Any
    ) -> Digitization:
        """Return the points of `montage`; `fields` override what its frame declares."""
        positions = montage.get_positions()
        fiducials = {
            name: positions[name] for name in FIDUCIAL_NAMES if positions[name] is not None
        }
        defaults: dict[str, Any] = {
            name: np.reshape(positions[key], (-1, 3))
            for name, key in (("head_shape", "hsp"), ("hpi", "hpi"))
            if positions[key] is not None
        }
        if positions["coord_frame"] in ("head", "ctf_head"):
            nose_axis = "+Y" if positions["coord_frame"] == "head" else "+X"
            defaults |= {"nose_axis": nose_axis, "has_head_origin": True}
        if len(fiducials) == 3:
            return cls(str(source), dict(positions["ch_pos"]), fiducials, **defaults | fields)
        return cls.from_points(source, positions["ch_pos"] | fiducials, **defaults | fields)


def find_fiducial_names(points: Mapping[str, object]) -> dict[str, str]:
    """Map "nasion", "lpa" and "rpa" to their names in `points`; omit those that are missing."""
    names = {normalize_name(name): name for name in points}
    return {
        fiducial: names[alias]
        for fiducial, aliases in _FIDUCIAL_ALIASES.items()
        for alias in reversed(aliases)
        if alias in names
    }


def has_position(point: np.ndarray) -> bool:
    """Return whether `point` is finite and non-zero."""
    return bool(0 < np.linalg.norm(point) < np.inf)
