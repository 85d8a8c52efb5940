"""What the shape of an electrode cap shows about its size and orientation."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

# The 80th percentile of the relative radial deviation is 6 to 12% on real heads.
_MAX_SPHERE_DEVIATION = 0.01
# Heads are 1.15 to 1.35 times as long as wide.
_MIN_ELONGATION = 1.08


@dataclass(frozen=True)
class CapShape:
    """Electrode positions relative to their least-squares sphere, in units of its radius."""

    centre: np.ndarray
    radius: float
    offsets: np.ndarray

    @classmethod
    def from_points(cls, points: np.ndarray) -> CapShape:
        """Fit `points`, of shape (n_points, 3) and in any unit."""
        norms = np.linalg.norm(points, axis=1)
        centre = np.zeros(3)
        if not _is_constant(norms):
            centred = points - points.mean(axis=0)
            design = np.c_[2 * centred, np.ones(len(points))]
            centre = np.linalg.lstsq(design, np.sum(centred**2, axis=1))[0][:3]
            centre += points.mean(axis=0)
        radius = float(np.median(np.linalg.norm(points - centre, axis=1)))
        return cls(centre, radius, (points - centre) / (radius or 1))

    @property
    def is_spherical(self) -> bool:
        """Whether the cap is idealized. A few points fit some sphere, whatever their origin."""
        is_determined = len(self.offsets) >= 12 or not self.centre.any()
        return is_determined and _is_constant(np.linalg.norm(self.offsets, axis=1))

    @property
    def covers_head(self) -> bool:
        """Whether the cap spans the head along x and y, so that its sphere is reliable."""
        return len(self.offsets) >= 12 and bool(np.ptp(self.offsets[:, :2], axis=0).min() > 1.4)

    @property
    def is_upright(self) -> bool:
        """Whether the centroid of the cap is near the positive z axis."""
        x, y, z = self.offsets.mean(axis=0)
        # A net that covers the face and neck has a centroid near its centre, and posterior to it.
        return bool(z > abs(x) and z > abs(y) - 0.1)

    def find_sagittal_axis(self) -> str | None:
        """Return "x" or "y" from the cap's mirror symmetry or elongation, or else None."""
        tree = KDTree(self.offsets)
        x_asymmetry, y_asymmetry = (
            np.sqrt(np.mean(tree.query(self.offsets * signs)[0] ** 2))
            for signs in ([-1, 1, 1], [1, -1, 1])
        )
        if max(x_asymmetry, y_asymmetry) > max(0.03, 2 * min(x_asymmetry, y_asymmetry)):
            return "y" if x_asymmetry < y_asymmetry else "x"
        design = np.c_[self.offsets**2, self.offsets]
        x_curvature, y_curvature = np.linalg.lstsq(design, np.ones(len(design)))[0][:2]
        if x_curvature > _MIN_ELONGATION**2 * y_curvature:
            return "y"
        return "x" if y_curvature > _MIN_ELONGATION**2 * x_curvature else None

    def is_facing_backward(self) -> bool:
        """Return whether the opening for the face is clearly at negative y."""
        directions = [[0, 0.87, -0.5], [0, -0.87, -0.5]]
        anterior_gap, posterior_gap = KDTree(self.offsets).query(directions)[0]
        return bool(posterior_gap > 1.6 * anterior_gap)


def _is_constant(radii: np.ndarray) -> bool:
    deviations = np.abs(radii - np.median(radii))
    return bool(np.quantile(deviations, 0.8) < _MAX_SPHERE_DEVIATION * np.median(radii))
