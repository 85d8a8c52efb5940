"""Planar cross-sections of a finite-element mesh, stored with a forward solution for plotting."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import nibabel
import numpy as np
from mne.transforms import apply_trans

if TYPE_CHECKING:
    from .head_mesh import HeadMesh

# A plane intersects a hexahedron in at most six corners.
_MAX_POLYGON_CORNERS = 6
# The cuts go through the location nearest these quantiles; the first avoids the midline.
_QUANTILES = (0.25, 0.5, 0.5)


@dataclass(frozen=True, eq=False, repr=False)
class MeshCut:
    """A sagittal, a coronal and an axial cut, in metres.

    The axes are those of the mesh, permuted and flipped to right, anterior and superior.
    """

    centre: np.ndarray  # the intersection of the three planes
    polygons: np.ndarray  # (n_polygons, 6, 2): element outlines in their plane; corners may repeat
    planes: np.ndarray  # the normal axis of each polygon's plane
    labels: np.ndarray  # each polygon's index into ``tissues``
    tissues: np.ndarray  # of str
    locations: np.ndarray  # (n_locations, 3)
    electrodes: np.ndarray  # (n_electrodes, 3)

    @classmethod
    def from_mesh(
        cls, mesh: "HeadMesh", to_head: np.ndarray, locations: np.ndarray, electrodes: np.ndarray
    ) -> MeshCut:
        """Cut ``mesh``. ``to_head`` maps it to the frame of ``locations`` and ``electrodes``."""
        axes, signs = nibabel.io_orientation(to_head).T
        to_ras = np.eye(3)[axes.astype(int)] * signs[:, None]
        to_mesh = np.linalg.inv(to_head)
        locations = apply_trans(to_mesh, locations) @ to_ras
        electrodes = apply_trans(to_mesh, electrodes) @ to_ras
        target = np.quantile(locations, _QUANTILES, axis=0).diagonal()
        centre = locations[np.linalg.norm(locations - target, axis=1).argmin()]
        points = mesh.points @ to_ras
        cuts = [_intersect_plane(points, mesh.elements, axis, centre[axis]) for axis in range(3)]
        polygons, element_indices = map(np.concatenate, zip(*cuts, strict=True))
        planes = np.repeat(np.arange(3), [len(outlines) for outlines, _ in cuts])
        tissues = np.array(mesh.tissues)
        labels = mesh.labels[element_indices]
        return cls(centre, polygons, planes, labels, tissues, locations, electrodes)

    def save(self, path: Path) -> None:
        """Write a ``.npz`` file."""
        np.savez_compressed(path, allow_pickle=False, **vars(self))

    @classmethod
    def read(cls, path: Path) -> MeshCut:
        """Read a file that `save` wrote."""
        with np.load(path, allow_pickle=False) as arrays:
            return cls(**arrays)


def _intersect_plane(
    points: np.ndarray, elements: np.ndarray, axis: int, coordinate: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the intersection polygons and the indices of their elements."""
    from .elements import FACES  # Imported here because it needs the extra "fem".

    faces = FACES[elements.shape[1]]
    edges = np.stack([faces, np.roll(faces, 1, axis=1)], axis=-1).reshape(-1, 2)
    edges = edges[edges[:, 0] < edges[:, 1]]
    is_above = (points[:, axis] > coordinate)[elements]
    intersected = np.flatnonzero(is_above.any(axis=1) & ~is_above.all(axis=1))
    starts, ends = (points[elements[intersected][:, corners]] for corners in edges.T)
    crosses = (starts[..., axis] > coordinate) != (ends[..., axis] > coordinate)
    fractions = (coordinate - starts[..., axis]) / np.where(crosses, (ends - starts)[..., axis], 1)
    corners = np.delete(starts + fractions[..., None] * (ends - starts), axis, axis=2)

    rays = corners - corners.mean(axis=1, keepdims=True, where=crosses[..., None])
    angles = np.where(crosses, np.arctan2(rays[..., 1], rays[..., 0]), np.inf)
    last_corners = crosses.sum(axis=1, keepdims=True) - 1
    corner_indices = np.minimum(np.arange(_MAX_POLYGON_CORNERS), last_corners)
    order = np.take_along_axis(angles.argsort(axis=1), corner_indices, axis=1)
    return np.take_along_axis(corners, order[..., None], axis=1).astype(np.float32), intersected
