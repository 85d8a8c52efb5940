"""The geometry of an MEG sensor array, independent of the head position."""

from dataclasses import dataclass

import mne
import numpy as np
from mne.io.constants import FIFF
from mne.transforms import apply_trans
from scipy.optimize import least_squares
from scipy.spatial import KDTree

_OPM_COIL_TYPES = (
    FIFF.FIFFV_COIL_QUSPIN_ZFOPM_MAG,
    FIFF.FIFFV_COIL_QUSPIN_ZFOPM_MAG2,
    FIFF.FIFFV_COIL_FIELDLINE_OPM_MAG_GEN1,
    FIFF.FIFFV_COIL_KERNEL_OPM_MAG_GEN1,
)
# Adult cryogenic helmets have a larger median radius; OPM arrays and infant helmets a smaller one.
_MAX_ON_SCALP_RADIUS = 0.105
# The prior of the radius, which matters only if the array covers a small part of the head.
_TYPICAL_RADIUS, _RADIUS_PRIOR_WEIGHT = 0.095, 0.5
_MIN_POSITION_COUNT = 6
# Two fits are ambiguous if their centres are this far apart and their costs within this ratio.
_DISTINCT_CENTRE_DISTANCE, _MIN_COST_RATIO = 0.02, 3.0
_N_NEIGHBOURS = 3


def get_meg_positions(info: mne.Info) -> np.ndarray:
    """Return the distinct head-frame positions of the MEG sensors, bad ones included."""
    picks = mne.pick_types(info, meg=True, ref_meg=False, exclude=())
    points = np.nan_to_num([info["chs"][pick]["loc"][:3] for pick in picks]).reshape(-1, 3)
    points = np.unique(points[points.any(axis=1)].round(4), axis=0)
    return points if info["dev_head_t"] is None else apply_trans(info["dev_head_t"], points)


@dataclass(frozen=True, eq=False)
class SensorSphere:
    """A sphere with the sensor ``positions`` around it, in metres."""

    centre: np.ndarray
    positions: np.ndarray

    @property
    def radius(self) -> float:
        """The median distance of the sensors from the centre."""
        return float(np.median(np.linalg.norm(self.positions - self.centre, axis=1)))

    def compute_local_radii(self, rays: np.ndarray) -> np.ndarray:
        """Return the smallest radius among the sensors nearest to the direction of each ray."""
        radii = np.linalg.norm(self.positions - self.centre, axis=1)
        tree = KDTree((self.positions - self.centre) / radii[:, None])
        directions = rays / np.maximum(np.linalg.norm(rays, axis=1, keepdims=True), 1e-9)
        ranks = range(1, min(_N_NEIGHBOURS, len(radii)) + 1)
        return radii[tree.query(directions, list(ranks))[1]].min(axis=1)


def fit_sensor_sphere(positions: np.ndarray) -> SensorSphere | None:
    """Fit a sphere to sensors in any frame; ``None`` if they are too few or too nearly planar."""
    if len(positions) < _MIN_POSITION_COUNT:
        return None

    def compute_residuals(sphere: np.ndarray) -> np.ndarray:
        heights = np.linalg.norm(positions - sphere[:3], axis=1) - sphere[3]
        return np.append(heights, _RADIUS_PRIOR_WEIGHT * (sphere[3] - _TYPICAL_RADIUS))

    centroid = positions.mean(axis=0)
    normal = np.linalg.svd(positions - centroid, full_matrices=False).Vh[-1]
    starts = (np.r_[centroid + offset * normal, _TYPICAL_RADIUS] for offset in (-0.06, 0.06))
    fits = (least_squares(compute_residuals, start, gtol=1e-12) for start in starts)
    best, other = sorted(fits, key=lambda fit: fit.cost)
    is_distinct = np.linalg.norm(best.x[:3] - other.x[:3]) > _DISTINCT_CENTRE_DISTANCE
    if is_distinct and other.cost < _MIN_COST_RATIO * best.cost + 1e-9:
        return None
    return SensorSphere(best.x[:3], positions)


def is_on_scalp_array(info: mne.Info) -> bool:
    """Return whether the MEG sensors follow the head closely, as OPMs and infant helmets do."""
    picks = mne.pick_types(info, meg=True, ref_meg=False)
    if not len(picks):
        return False
    if all(info["chs"][pick]["coil_type"] in _OPM_COIL_TYPES for pick in picks):
        return True
    sphere = fit_sensor_sphere(get_meg_positions(info))
    # A subset of a cryogenic helmet's sensors may also have a small radius, but is one-sided.
    return (
        sphere is not None
        and sphere.radius < _MAX_ON_SCALP_RADIUS
        and np.ptp(sphere.positions, axis=0).max() > 1.5 * sphere.radius
    )
