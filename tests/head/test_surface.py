import numpy as np
import pytest
from scipy.spatial import ConvexHull

from sourceimg.head.surface import Surface, read_surface


def test_project_points_matches_closed_form_for_cube():
    corners = np.array(np.meshgrid(*[[-1.0, 1.0]] * 3)).reshape(3, -1).T
    triangles = ConvexHull(corners).simplices
    is_inward = np.linalg.det(corners[triangles]) < 0
    cube = Surface(corners, np.where(is_inward[:, None], triangles[:, ::-1], triangles))
    points = np.random.default_rng(0).uniform(-2, 2, (300, 3))
    excess = np.abs(points) - 1
    outside = np.linalg.norm(np.maximum(excess, 0), axis=1)
    vertices, weights, heights = cube.project_points(points)
    np.testing.assert_allclose(heights, outside + np.minimum(excess.max(axis=1), 0), atol=1e-12)
    projections = np.einsum("pc,pcd->pd", weights, corners[vertices])
    np.testing.assert_allclose(
        projections[outside > 0], np.clip(points, -1, 1)[outside > 0], atol=1e-12
    )


@pytest.mark.parametrize("size", [0, 2, 1000])
def test_read_surface_rejects_truncated_file(tmp_subjects_dir, size):
    path = tmp_subjects_dir / "s/bem/inner_skull.surf"
    path.write_bytes(path.read_bytes()[:size])
    with pytest.raises(ValueError, match="inner_skull.surf is damaged"):
        read_surface(path)
