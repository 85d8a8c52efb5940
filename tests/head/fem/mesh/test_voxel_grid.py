import numpy as np
from scipy.spatial import ConvexHull, Delaunay

from sourceimg.head.fem.mesh.voxel_grid import VoxelGrid
from sourceimg.head.surface import Surface


def make_convex_hull(points):
    hull = ConvexHull(points)
    normals = Surface(points, hull.simplices).compute_area_vectors()
    is_outward = np.vecdot(normals, hull.equations[:, :3])[:, None] > 0
    return Surface(points, np.where(is_outward, hull.simplices, hull.simplices[:, ::-1]))


def test_voxelize_surface_matches_delaunay_for_two_bodies():
    rng = np.random.default_rng(0)
    clouds = [rng.uniform(-1, 1, (30, 3)) + [0, 0, height] for height in (0, 3)]
    lower, upper = map(make_convex_hull, clouds)
    both = Surface(np.vstack(clouds), np.vstack([lower.triangles, upper.triangles + 30]))
    grid = VoxelGrid.from_points(both.points, 0.11)
    centres = grid.get_centres(np.ones(grid.shape))
    expected = sum(Delaunay(cloud).find_simplex(centres) >= 0 for cloud in clouds)
    np.testing.assert_array_equal(grid.voxelize_surface(both).ravel(), expected)


def test_voxelize_surface_counts_edge_and_corner_crossings_once():
    box = make_convex_hull(np.array([*np.ndindex(2, 2, 2)]) * [4.0, 4, 3] + [0, 0, 0.5])
    assert VoxelGrid.from_points(box.points, 1.0).voxelize_surface(box).sum() == 4 * 4 * 3
