import mne
import numpy as np
import pytest
from scipy.spatial import Delaunay

from sourceimg.head.fem import HeadMesh
from sourceimg.head.fem.mesh.cut import MeshCut


def compute_areas(polygons):
    (x, y), (next_x, next_y) = polygons.T, np.roll(polygons, -1, axis=1).T
    return np.sum(x * next_y - y * next_x, axis=0) / 2


def test_mesh_cut_tiles_box_in_ras_orientation(tmp_path):
    rng, sides = np.random.default_rng(0), np.array([1.0, 2, 3])
    points = np.vstack([[*np.ndindex(2, 2, 2)], rng.uniform(size=(60, 3))]) * sides
    elements = Delaunay(points).simplices
    mesh = HeadMesh(points, elements, np.zeros(len(elements), int), ("brain",))
    # As in CTF's frame, the mesh's x points to the nose and its y to the left.
    to_head = mne.transforms.rotation(z=np.pi / 2 + 0.2)
    location = mne.transforms.apply_trans(to_head, [[0.3, 0.8, 1.1]])
    MeshCut.from_mesh(mesh, to_head, location, np.empty((0, 3))).save(tmp_path / "cut.npz")
    cut = MeshCut.read(tmp_path / "cut.npz")
    assert cut.centre == pytest.approx([-0.8, 0.3, 1.1])
    assert compute_areas(cut.polygons).min() > -1e-6
    assert np.bincount(cut.planes, compute_areas(cut.polygons)) == pytest.approx(
        [3, 6, 2], rel=1e-5
    )
