from types import SimpleNamespace

import numpy as np
import pytest
from scipy.spatial import Delaunay

from sourceimg.inverse.hbm.extent.cortex import Cortex

STEP, SIDE = 0.001, 61


def make_sheet(stride, is_decimated, fold_height=0.0):
    """A square of 36 cm², with folds between the locations, of which there is one per stride."""
    grid = np.indices((SIDE, SIDE)).reshape(2, -1).T
    points = np.column_stack([STEP * grid, fold_height * (grid[:, 0] % 2)])
    vertices = np.flatnonzero((grid % stride == 0).all(axis=1))
    coarse = vertices[Delaunay(grid[vertices]).simplices] if is_decimated else None
    part = dict(rr=points, tris=Delaunay(grid).simplices, use_tris=coarse, vertno=vertices)
    space = SimpleNamespace(positions=points[vertices], spacing=stride * STEP)
    return Cortex.from_source_spaces([part | {"nuse": len(vertices)}], space), space.positions


@pytest.mark.parametrize("is_decimated", [False, True])
def test_from_source_spaces_counts_area_of_folds_and_cancels_their_normals(is_decimated):
    cortex, _ = make_sheet(4, is_decimated, fold_height=STEP)
    assert cortex.areas.sum() == pytest.approx(np.sqrt(2) * 36e-4)
    np.testing.assert_allclose(cortex.area_vectors.sum(axis=0), [0, 0, 36e-4], atol=1e-12)


@pytest.mark.parametrize("is_decimated", [False, True])
def test_compute_enclosed_areas_approximates_discs(is_decimated):
    cortex, positions = make_sheet(2, is_decimated)
    center, locations = len(positions) // 2, np.arange(len(positions))
    radii = np.linalg.norm(positions - positions[center], axis=1)
    (actual,) = cortex.compute_enclosed_areas(np.array([center]), locations, 0.03)
    ratios = (actual / (np.pi * radii.clip(STEP) ** 2))[(radii > 0.01) & (radii < 0.02)]
    assert np.median(ratios) == pytest.approx(1, abs=0.1)
    assert np.isinf(actual[radii > 0.03]).all()
