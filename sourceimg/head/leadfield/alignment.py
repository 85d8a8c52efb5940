"""A lead field aligned to a recording's head frame, and a sphere fitted to that head."""

from dataclasses import dataclass, replace
from functools import cached_property

import mne
import numpy as np
from mne.io.constants import FIFF
from mne.transforms import apply_trans

from ...sensors.coils import Coils
from ...sensors.preprocessing.reference import set_compensation
from ..sphere_fit import FittedSphere, get_sensor_positions
from .comparison import SphereComparison
from .description import LeadfieldDescription
from .frames import KnownFrames, extract_rotation, find_transform, fit_meg_sensors
from .gain_rows import GainRows
from .geometry import METRES

_N_COMPARED = 120


@dataclass(frozen=True, eq=False)
class LeadfieldAlignment:
    """A lead field's sources and sensors in the head frame, for its declared unit and frame."""

    leadfield: LeadfieldDescription
    rows: GainRows
    known_frames: KnownFrames

    def override_fields(self, **overrides: str) -> LeadfieldAlignment:
        """Return the alignment for another ``unit`` or ``frame``."""
        return replace(self, leadfield=self.leadfield.override_fields(**overrides))

    @cached_property
    def to_head(self) -> np.ndarray:
        """The 4 × 4 transform from the lead field's frame, in metres, to the head frame."""
        leadfield = self.leadfield
        electrodes, meg_sensors, fiducials = (
            {name: self._metres * point for name, point in points.items()}
            for points in (self.rows.electrodes, leadfield.meg_sensors, leadfield.fiducials or {})
        )
        if meg_sensors and leadfield.frame == "ctf" and set(self.rows.types) != {"eeg"}:
            transform = fit_meg_sensors(meg_sensors, fiducials, self.known_frames.info)
            if transform is not None:
                return transform
        return find_transform(leadfield.frame, electrodes, fiducials, self.known_frames)

    @property
    def _metres(self) -> float:
        return METRES[str(self.leadfield.unit)]

    @property
    def points_to_head(self) -> np.ndarray:
        """`to_head` for points in the lead field's length unit."""
        return self.to_head * [self._metres, self._metres, self._metres, 1]

    @cached_property
    def positions(self) -> np.ndarray:
        """The locations in the head frame."""
        return apply_trans(self.points_to_head, self.leadfield.locations)

    @cached_property
    def info(self) -> mne.Info:
        """The measurement info, with the solver's electrode positions where available."""
        info = self.known_frames.info.copy() if self.rows.electrodes else self.known_frames.info
        for channel in info["chs"]:
            point = self.rows.electrodes.get(channel["ch_name"])
            if point is not None and channel["kind"] == FIFF.FIFFV_EEG_CH:
                channel["loc"][:6] = [*apply_trans(self.points_to_head, point), 0, 0, 0]
        return info

    @cached_property
    def _sensor_positions(self) -> dict[str, np.ndarray]:
        return get_sensor_positions(self.info)

    @cached_property
    def sphere(self) -> FittedSphere:
        """The sphere fitted to the solver's electrodes, or else to all digitized points."""
        if self.rows.electrodes and set(self.rows.types) == {"eeg"}:
            electrodes = np.array(list(self.rows.electrodes.values()))
            return FittedSphere.from_scalp(apply_trans(self.points_to_head, electrodes))
        points = self._sensor_positions
        is_eeg = np.equal(self.info.get_channel_types(), "eeg")
        scalp = [points[name] for name in np.array(self.info.ch_names)[is_eeg] if name in points]
        sphere = FittedSphere.from_scalp(np.array(scalp + self._head_shape, float).reshape(-1, 3))
        return sphere if len(sphere.scalp) else sphere.center_on_sources(self.positions)

    @property
    def _head_shape(self) -> list[np.ndarray]:
        return [p["r"] for p in self.info["dig"] or [] if p["kind"] == FIFF.FIFFV_POINT_EXTRA]

    @property
    def has_measured_electrodes(self) -> bool:
        """Whether the electrode positions are the solver's rather than a standard montage's."""
        is_registered = self.leadfield.frame in ("mri", "scanner") and self.known_frames.mri_head_t
        return bool(self.rows.electrodes or self._head_shape or is_registered)

    def select_rows(self, kind: str) -> np.ndarray:
        """Return the rows of type ``kind`` with a sensor position, except bad electrodes."""
        usable = set(self._sensor_positions) - set(self.info["bads"] if kind == "eeg" else ())
        return np.flatnonzero((self.rows.types == kind) & [n in usable for n in self.rows.names])

    def get_sensors(self, rows: np.ndarray) -> Coils | np.ndarray:
        """Return the coils or electrode positions of ``rows``, which are of one type."""
        names = [self.rows.names[row] for row in rows]
        if self.rows.types[rows[0]] == "eeg":
            return np.array([self._sensor_positions[name] for name in names])
        try:
            return Coils.from_info(self.info, names)
        except ValueError as error:
            raise ValueError(f"{error} To import without the check, pass check=False.") from None

    def make_coils_by_grade(self, names: list[str]) -> dict[int, Coils]:
        """Return the coils of ``names`` at each CTF compensation grade that ``info`` can reach."""
        grades = [
            int(comp["kind"])
            for comp in self.info["comps"]
            if comp["kind"] in (1, 2, 3) and set(comp["data"]["col_names"]) <= {*self.info.ch_names}
        ]
        if not grades:
            return {}
        raw = mne.io.RawArray(np.zeros((self.info["nchan"], 1)), self.info, verbose="error")
        return {
            grade: Coils.from_info(set_compensation(raw, grade).info, names)
            for grade in (0, *grades)
        }

    def sample_locations(self, kind: str) -> np.ndarray:
        """Return the location indices to compare at, avoiding those with zero gain."""
        row = self.select_rows(kind)[-2:]
        is_nonzero = self.rows.gain[row].any(axis=(0, 2))
        candidates = np.flatnonzero(is_nonzero if is_nonzero.any() else ~is_nonzero)
        return candidates[self.sphere.sample_locations(self.positions[candidates], _N_COMPARED)]

    def compare_with_sphere(self, kind: str, sign: float) -> SphereComparison:
        """Compare the rows of type ``kind``, multiplied by ``sign``, with the sphere's."""
        rows = self.select_rows(kind)
        if len(rows) < (3 if kind == "eeg" else 1):
            subject = "Fewer than 3 electrodes have" if kind == "eeg" else "No MEG sensor has"
            raise ValueError(
                f"{subject} a position in the head frame, so the lead field cannot be checked; set "
                "a montage or dev_head_t in info, or pass scale= and check=False."
            )
        sample, directions = self.sample_locations(kind), self.leadfield.directions
        is_fixed = self.rows.gain.shape[2] == 1
        return SphereComparison(
            sign * self.rows.gain[np.ix_(rows, sample)],
            directions[sample] if is_fixed and directions is not None else None,
            self.positions[sample],
            extract_rotation(self.to_head),
            self.sphere,
            [self.rows.names[row] for row in rows],
            self.get_sensors(rows),
            is_centred=kind == "eeg" or self.leadfield.is_meg_mean_removed,
        )
