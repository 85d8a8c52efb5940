"""Coregistration quality: distances from the sensors and digitised points to the scalp."""

from dataclasses import dataclass

import mne
import numpy as np
from mne.io.constants import FIFF
from mne.transforms import Transform, apply_trans, get_ras_to_neuromag_trans

from ...sensors.channel_names import format_names
from ..channels import get_channel_positions
from ..surface import Surface

# Fewer points, such as HPI coils alone, do not constrain a surface fit.
MIN_SHAPE_POINTS = 10
# The maximum median distance. A good fit of the sample subject gives 2 mm, and a spherical montage
# on the template gives 5 mm.
MAX_DISTANCE, TEMPLATE_MAX_DISTANCE = 0.006, 0.010
# Fiducials are digitised on the ears or on coils, so they lie off the scalp surface.
_FIDUCIAL_TOLERANCE_FACTOR = 2.5
_WARNING_FRACTION = 0.6
_MAX_ELECTRODE_DISTANCE = 0.025
# The minimum height of the vertex above the plane of the fiducials.
_MIN_HEAD_HEIGHT = 0.08
_FACE_MIN_Y = 0.04


def get_fiducials(info: mne.Info) -> np.ndarray | None:
    """Return LPA, nasion and RPA, or ``None`` unless all three were digitised."""
    positions = {
        point["ident"]: point["r"]
        for point in info["dig"] or ()
        if point["kind"] == FIFF.FIFFV_POINT_CARDINAL and np.nan_to_num(point["r"]).any()
    }
    order = (FIFF.FIFFV_POINT_LPA, FIFF.FIFFV_POINT_NASION, FIFF.FIFFV_POINT_RPA)
    is_complete = set(order) <= set(positions)
    return np.array([positions[ident] for ident in order], float) if is_complete else None


def compute_head_transform(fiducials: np.ndarray) -> np.ndarray:
    """Return the matrix to the head frame defined by LPA, nasion and RPA."""
    return get_ras_to_neuromag_trans(fiducials[1], fiducials[0], fiducials[2])


def get_head_shape(info: mne.Info) -> np.ndarray | None:
    """Return electrodes, HPI coils and head-shape points; ``None`` if there are too few."""
    digitised = [
        point["r"]
        for point in info["dig"] or ()
        if point["kind"] != FIFF.FIFFV_POINT_CARDINAL
        and point["coord_frame"] == FIFF.FIFFV_COORD_HEAD
    ]
    electrodes = get_channel_positions(info, mne.pick_types(info, eeg=True, exclude=()))
    points = np.nan_to_num(np.vstack([electrodes, *digitised]))
    # Electrodes usually occur in both info["chs"] and info["dig"].
    points = points[np.unique(points.round(4), axis=0, return_index=True)[1]]
    points = points[points.any(axis=1)]
    return points if len(points) >= MIN_SHAPE_POINTS else None


def check_upright(info: mne.Info) -> None:
    """Raise if the head shape is below the fiducials, which a surface fit does not detect."""
    if (head_shape := get_head_shape(info)) is None:
        return
    if (fiducials := get_fiducials(info)) is not None:
        head_shape = apply_trans(compute_head_transform(fiducials), head_shape)
    # The chin is as far below the fiducials as the vertex is above them.
    lowest = head_shape[head_shape[:, 1] < _FACE_MIN_Y, 2].min(initial=0)
    if head_shape[:, 2].max() < _MIN_HEAD_HEIGHT < -lowest:
        raise ValueError(
            "The digitised head is upside down; check that its landmarks are not mixed up, such as "
            "the left and right ears, and that no axis of the positions is reversed."
        )


@dataclass(frozen=True, eq=False, repr=False)
class CoregistrationFit:
    """The fit of a recording to a scalp surface. ``str(fit)`` is a one-sentence summary.

    Attributes
    ----------
    points : array, shape (n_points, 3)
        The digitised points in the head frame; only the fiducials unless ``has_shape``.
    heights : array, shape (n_points,)
        The signed distance of each point from the scalp, in metres; positive outside.
    has_shape : bool
    scale : float
        The scale factor of the MRI-to-head transform.
    is_template : bool
    helmet_gap : float
        The minimum signed distance from an MEG sensor to the scalp; infinite without MEG.
    stray_electrodes : tuple of str
        Good EEG channels that lie far from the scalp.
    """

    points: np.ndarray
    heights: np.ndarray
    has_shape: bool
    scale: float
    is_template: bool
    helmet_gap: float
    stray_electrodes: tuple[str, ...]

    @property
    def distances(self) -> np.ndarray:
        """The unsigned distance from each point to the scalp, in metres."""
        return np.abs(self.heights)

    @property
    def median(self) -> float:
        """The median distance, in metres; zero if there are no points."""
        return float(np.median(self.distances)) if len(self.distances) else 0.0

    def __repr__(self) -> str:
        kind = "digitised points" if self.has_shape else "landmarks"
        text = f"The {len(self.points)} {kind} lay a median of {1e3 * self.median:.1f} mm from"
        text = text if len(self.points) else "No point was digitised to compare with"
        if self.is_template:
            return f"{text} the scalp of the template, at {self.scale:.2f} times its size."
        return f"{text} the scalp."

    @property
    def _default_max_distance(self) -> float:
        limit = TEMPLATE_MAX_DISTANCE if self.is_template else MAX_DISTANCE
        return limit if self.has_shape else _FIDUCIAL_TOLERANCE_FACTOR * limit

    @property
    def warnings(self) -> tuple[str, ...]:
        """The warning messages for a fit that passes `check_distances`."""
        messages = []
        if self.has_shape and self.median > _WARNING_FRACTION * self._default_max_distance:
            messages.append(f"The fit is loose, so check the coregistration. {self}")
        if self.stray_electrodes:
            messages.append(
                f"The electrodes {format_names(self.stray_electrodes)} lie over "
                f"{1e3 * _MAX_ELECTRODE_DISTANCE:.0f} mm from the scalp and are projected onto it; "
                "check their positions, or mark them as bad."
            )
        return tuple(messages)

    def check_distances(self, max_distance: float | None = None) -> None:
        """Raise if the distances exceed ``max_distance`` or the default limit."""
        limit = self._default_max_distance if max_distance is None else max_distance
        depth = -np.median(self.heights) if self.has_shape else 0.0
        # If nearly all of the distance is depth below the scalp, the next error is more specific.
        if self.median > limit and depth < 0.9 * self.median:
            raise ValueError(
                f"The coregistration is bad. {self} The limit is {1e3 * limit:.1f} mm. Check that "
                "the positions are in metres, and that the landmarks, the subject and any trans "
                "belong to this recording. `mne coreg` makes a trans by hand, and max_distance "
                "sets another limit."
            )
        # Hair and electrodes move points outwards only, so depth has a stricter limit.
        if depth > limit / 2:
            raise ValueError(
                f"The coregistration is bad: the digitised points lie a median of "
                f"{1e3 * depth:.1f} mm under the scalp, so they are of a smaller head; check the "
                f"subject, or the montage's head_size. max_distance={2 * depth + 0.001:.3f} "
                "accepts them."
            )
        if self.helmet_gap < -limit:
            raise ValueError(
                f"The coregistration is bad: an MEG sensor lies {-1e3 * self.helmet_gap:.0f} mm "
                "inside the scalp; check the head's position in the helmet (dev_head_t) and any "
                "trans."
            )


def check_max_distance(distance: float | None) -> float | None:
    """Return ``distance`` if it is a plausible limit in metres."""
    if distance is not None and not 0 < distance <= 0.05:
        raise ValueError(f"max_distance is {distance:g}; give it in metres, such as 0.008.")
    return distance


def measure_fit(
    info: mne.Info, scalp: Surface, mri_head_t: Transform, is_template: bool
) -> CoregistrationFit:
    """Measure the distances from the points and sensors of ``info`` to a head-frame scalp."""
    head_shape = get_head_shape(info)
    points = get_fiducials(info) if head_shape is None else head_shape
    points = np.empty((0, 3)) if points is None else points
    gap = np.inf
    if info["dev_head_t"] is not None:
        coils = get_channel_positions(info, mne.pick_types(info, meg=True, ref_meg=False))
        coils = apply_trans(info["dev_head_t"], coils)
        gap = scalp.compute_signed_distances(coils).min(initial=gap)
    eeg = mne.pick_types(info, eeg=True)
    heights = scalp.compute_signed_distances(get_channel_positions(info, eeg))
    is_stray = np.abs(heights) > _MAX_ELECTRODE_DISTANCE
    return CoregistrationFit(
        points,
        scalp.compute_signed_distances(points),
        head_shape is not None,
        float(np.cbrt(np.linalg.det(mri_head_t["trans"]))),
        is_template,
        float(gap),
        tuple(info.ch_names[pick] for pick in eeg[is_stray]),
    )
