"""A sphere fitted to the digitized head shape, and its lead field."""

from dataclasses import dataclass, replace

import mne
import numpy as np
from mne.io.constants import FIFF
from mne.transforms import apply_trans
from scipy.optimize import least_squares
from scipy.spatial import KDTree

from ..sensors.coils import Coils
from ..sensors.sphere_fields import compute_electric_gain, compute_magnetic_gain

# The centre and radius of a typical adult head, in the head frame.
_DEFAULT_SPHERE = np.array([0.0, 0.005, 0.04, 0.09])
# Relative radii of the brain, and of the region where a sphere approximates a real head well.
_BRAIN_RADIUS, _CORE_RADIUS = 0.86, 0.8
# The minimum extent in x, y and z of a whole-brain source space.
_WHOLE_BRAIN_EXTENT = (0.11, 0.135, 0.08)


def get_sensor_positions(info: mne.Info) -> dict[str, np.ndarray]:
    """Return the head-frame position of each MEG and EEG sensor that has one."""
    points = np.reshape([channel["loc"][:3] for channel in info["chs"]], (-1, 3))
    kinds = np.array([channel["kind"] for channel in info["chs"]])
    is_meg = (kinds == FIFF.FIFFV_MEG_CH) & (info["dev_head_t"] is not None)
    has_position = np.isfinite(points).all(axis=1) & points.any(axis=1)
    if is_meg.any():
        points[is_meg] = apply_trans(info["dev_head_t"], points[is_meg])
    rows = np.flatnonzero(has_position & (is_meg | (kinds == FIFF.FIFFV_EEG_CH)))
    return {info["chs"][row]["ch_name"]: points[row] for row in rows}


@dataclass(frozen=True, eq=False)
class FittedSphere:
    """A sphere in the head frame, in metres, with the ``scalp`` points that it was fitted to."""

    centre: np.ndarray
    radius: float
    scalp: np.ndarray

    @classmethod
    def from_scalp(cls, scalp: np.ndarray) -> FittedSphere:
        """Fit points of shape (n, 3), regularized towards `_DEFAULT_SPHERE`; n may be zero."""
        is_cranium = (scalp[:, 2] > -0.02) & ((scalp[:, 2] > 0) | (scalp[:, 1] < 0.05))
        cranium = scalp[is_cranium]

        def compute_residuals(sphere: np.ndarray) -> np.ndarray:
            heights = np.linalg.norm(cranium - sphere[:3], axis=1) - sphere[3]
            return np.append(heights, 0.2 * (sphere - _DEFAULT_SPHERE))

        fitted = least_squares(compute_residuals, _DEFAULT_SPHERE, loss="soft_l1", f_scale=0.01).x
        if not 0.04 < fitted[3] < 0.14:
            raise ValueError(
                f"The electrodes and head shape lie on a sphere of radius {fitted[3]:.3g} m, "
                "expected 0.04 to 0.14 m; check that their positions are in metres."
            )
        return cls(fitted[:3], float(fitted[3]), scalp)

    def center_on_sources(self, positions: np.ndarray) -> FittedSphere:
        """Recentre on ``positions`` if they span a whole brain, which improves the MEG gain."""
        is_partial = (np.ptp(positions, axis=0) < _WHOLE_BRAIN_EXTENT).any()
        if is_partial or self.compute_outside_fraction(positions) > 0:
            return self
        directions = np.random.default_rng(0).standard_normal((100, 3))
        outline = positions[[(positions @ direction).argmax() for direction in directions]]
        return replace(self, centre=FittedSphere.from_scalp(outline).centre)

    def compute_outside_fraction(self, positions: np.ndarray) -> float:
        """Return the fraction of ``positions`` that are outside the scalp by over a margin."""
        rays = positions - self.centre
        distances = np.linalg.norm(rays, axis=1)
        # In directions without scalp points, the bound allows for the brainstem.
        bounds = np.full(len(rays), 1.6 * self.radius)
        if len(self.scalp) >= 10:
            radii = np.linalg.norm(self.scalp - self.centre, axis=1)
            tree = KDTree((self.scalp - self.centre) / radii[:, None])
            directions = rays / np.maximum(distances, 1e-9)[:, None]
            neighbours = tree.query(directions, [1, 2, 3], distance_upper_bound=0.3)[1]
            local_radii = np.append(radii, 0)[neighbours].max(axis=1)
            # Points on a perfect sphere are an idealized montage, so the head shape is uncertain.
            margin = 0.01 if radii.std() > 0.001 else 0.03
            bounds = np.where(local_radii > 0, local_radii + margin, bounds)
        return float(np.mean(distances > bounds))

    def sample_locations(self, positions: np.ndarray, count: int) -> np.ndarray:
        """Return up to ``count`` indices, if possible away from the skull and the centre."""
        eccentricity = np.linalg.norm(positions - self.centre, axis=1) / self.radius
        core = np.flatnonzero((eccentricity > 0.25) & (eccentricity < _CORE_RADIUS))
        candidates = core if len(core) >= min(20, len(positions)) else np.arange(len(positions))
        return np.sort(np.random.default_rng(0).permutation(candidates)[:count])

    def compute_gain(self, sensors: Coils | np.ndarray, positions: np.ndarray) -> np.ndarray:
        """Return the gain of coils or electrode positions, shape (n_channels, n_positions, 3)."""
        rays = positions - self.centre + 1e-7
        lengths = np.linalg.norm(rays, axis=1, keepdims=True)
        rays *= np.minimum(1, _BRAIN_RADIUS * self.radius / lengths)
        if isinstance(sensors, Coils):
            return compute_magnetic_gain(sensors, self.centre, self.centre + rays)
        shells = mne.make_sphere_model(self.centre, self.radius, verbose="error")
        return compute_electric_gain(sensors, shells, self.centre + rays)
