"""A grid of cubic voxels, and the voxelisation of closed surfaces."""

from dataclasses import dataclass

import numpy as np

from ...surface import Surface

# In voxels. It keeps the rays off the vertices and edges of surfaces that were made from voxels.
_PERTURBATION = 1e-6 * np.array([np.e, np.pi, 0])


@dataclass(frozen=True, eq=False)
class VoxelGrid:
    """Voxels of the size ``step``, the first centred at ``origin``; both in metres."""

    origin: np.ndarray
    step: float
    shape: tuple[int, ...]

    @classmethod
    def from_points(cls, points: np.ndarray, step: float) -> VoxelGrid:
        """Return the grid that encloses ``points``, with a margin of one voxel."""
        low, high = np.floor(points.min(axis=0) / step) - 1, np.ceil(points.max(axis=0) / step) + 1
        return cls(step * low, step, tuple(int(count) for count in high - low + 1))

    @property
    def affine(self) -> np.ndarray:
        """The map from a voxel's indices to its centre."""
        return np.block([[self.step * np.eye(3), self.origin[:, None]], [np.zeros(3), 1]])

    def get_centres(self, mask: np.ndarray) -> np.ndarray:
        """Return the centres of the voxels in ``mask``."""
        return self.origin + self.step * np.argwhere(mask)

    def voxelize_surface(self, surface: Surface) -> np.ndarray:
        """Return whether the winding number of ``surface`` is nonzero at each voxel centre.

        It is the running sum of signed triangle crossings along each column of voxels.
        """
        corners = ((surface.points - self.origin) / self.step + _PERTURBATION)[surface.triangles]
        low = np.ceil(corners[..., :2].min(axis=1)).clip(0, self.shape[:2]).astype(int)
        high = np.ceil(corners[..., :2].max(axis=1)).clip(0, self.shape[:2]).astype(int)
        counts = (high - low).prod(axis=1)
        triangle = np.repeat(np.arange(len(corners)), counts)
        offset = np.arange(len(triangle)) - (counts.cumsum() - counts)[triangle]
        columns = low[triangle] + np.column_stack(np.divmod(offset, (high - low)[triangle, 1]))

        rays = corners[triangle, :, :2] - columns[:, None]
        second, third = np.roll(rays, -1, axis=1), np.roll(rays, -2, axis=1)
        areas = second[..., 0] * third[..., 1] - second[..., 1] * third[..., 0]
        intersects = (areas > 0).all(axis=1) | (areas < 0).all(axis=1)
        areas, triangle, columns = areas[intersects], triangle[intersects], columns[intersects]
        heights = np.vecdot(areas, corners[triangle, :, 2]) / areas.sum(axis=1)

        crossings = np.zeros((*self.shape[:2], self.shape[2] + 1), np.int8)
        above = np.ceil(heights).clip(0, self.shape[2]).astype(int)
        np.add.at(crossings, (*columns.T, above), np.sign(areas[:, 0]).astype(np.int8))
        return crossings.cumsum(axis=2, dtype=np.int8)[..., :-1] != 0
