import numpy as np
import pytest
from scipy.spatial.distance import cdist

from sourceimg.head.fem import VenantRule
from sourceimg.head.fem.solver.venant import compute_venant_loads


def test_compute_venant_loads_has_dipole_moments(sphere, distorted):
    mesh, positions = distorted[0], sphere.draw_positions(20, (0, 0.5), rng=0)
    loads = compute_venant_loads(mesh, positions).toarray().reshape(20, 3, -1)
    rays = mesh.points - positions[:, None]
    assert abs(loads.sum(axis=2)).max() < 1e-8
    np.testing.assert_allclose(loads @ rays, np.tile(np.eye(3), (20, 1, 1)), atol=1e-9)
    assert abs(np.einsum("pan,pni,pnj->paij", loads, rays, rays)).max() < 1e-5


def test_is_admissible_requires_interior_nearest_node(distorted):
    mesh, points = distorted[0], np.random.default_rng(0).uniform(-0.1, 0.1, (500, 3))
    nearest = cdist(points, mesh.points).argmin(axis=1)
    expected = ~np.isin(nearest, mesh.elements[~mesh.get_tissue_mask("brain")])
    assert 20 < expected.sum() < 200
    np.testing.assert_array_equal(VenantRule(mesh).is_admissible(points), expected)


def test_is_admissible_excludes_points_outside_single_tissue_mesh(sphere, coarse):
    rule = VenantRule(coarse.rename_tissues(dict.fromkeys(coarse.tissues, "brain")))
    assert not rule.is_admissible(sphere.draw_positions(200, (1.18, 1.5), rng=0)).any()
    assert rule.is_admissible(sphere.draw_positions(200, (1.0, 1.1), rng=0)).all()


def test_venant_rule_rejects_missing_or_thin_tissues(coarse):
    with pytest.raises(
        ValueError, match="source_tissues is grey, but the mesh's tissues are brain, csf"
    ):
        VenantRule(coarse, "gray")
    with pytest.raises(ValueError, match="No node is surrounded by csf"):
        VenantRule(coarse, "csf")
