import numpy as np
import pytest

from sourceimg.viz.scene.meshes import decimate_mesh, make_cone, make_envelope, make_sphere


def compute_volume(points, triangles):
    """Return the signed volume, which is positive for outward-oriented triangles."""
    return np.linalg.det(points[triangles]).sum() / 6


def test_make_sphere_and_make_cone_have_analytic_volumes():
    assert compute_volume(*make_sphere(2000)) == pytest.approx(np.pi / 6, rel=0.01)
    assert compute_volume(*make_cone(0.5, 2, 200)) == pytest.approx(np.pi / 6, rel=0.01)


def test_make_envelope_encloses_radius_and_separates_components():
    points, triangles = make_envelope(np.array([[0.0, 0, 0], [60, 0, 0]]), 10, 1, closing_radius=5)
    assert compute_volume(points, triangles) == pytest.approx(2 * 4 / 3 * np.pi * 1e3, rel=0.12)
    assert not np.any(np.abs(points[:, 0] - 30) < 18)


def test_decimate_mesh_preserves_volume_and_separates_close_sheets():
    points, triangles = make_sphere(20_000)
    both = np.vstack([points, 0.995 * points]), np.vstack([triangles, triangles + len(points)])
    point_indices, decimated = decimate_mesh(*both, 4000)
    assert 2500 < len(point_indices) < 6000
    assert compute_volume(both[0][point_indices], decimated) == pytest.approx(
        compute_volume(*both), rel=0.02
    )
    assert not np.ptp(point_indices[decimated] // len(points), axis=1).any()
