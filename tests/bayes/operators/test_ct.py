import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from sourceimg import bayes
from sourceimg.validation.ct.phantom import compute_phantom_sinogram, make_phantom
from sourceimg.validation.metrics import compute_relative_error

ANGLES = np.radians([0, 17, 45, 90, 133, 180, 270, 301])
FAN = {"source_to_axis": 1.5, "source_to_detector": 2.0}
BEAMS = pytest.mark.parametrize("beam", [{}, FAN], ids=["parallel", "fan"])


def trace_rays(geometry, box, n_rays=4000):
    """The mean chord of a box (left, right, bottom, top) in each cell, by tracing many rays."""
    cos, sin = (function(geometry.angles + 1e-12)[:, None] for function in (np.cos, np.sin))
    cells = (np.arange(geometry.n_cells * n_rays) + 0.5) / n_rays - 0.5 - geometry.centre
    near = geometry.source_to_axis or 1e7
    far = geometry.source_to_detector or 1e7
    along, source = cells * geometry.cell_width, np.array([near * sin, -near * cos])
    ray = np.array([along * cos - far * sin, along * sin + far * cos])
    crossings = (np.reshape(box, (2, 2)).T[..., None, None] - source) / ray
    inside = crossings.max(axis=0).min(axis=0) - crossings.min(axis=0).max(axis=0)
    return (np.maximum(inside, 0) * np.hypot(*ray)).reshape(*geometry.shape, -1).mean(axis=2)


@BEAMS
@pytest.mark.parametrize("cell_width", [0.05, 0.3])
def test_ct_matrix_column_matches_ray_tracing(beam, cell_width):
    geometry = bayes.CTGeometry(ANGLES, 14, cell_width, centre=6.2, **beam)
    column = bayes.ct_matrix(geometry, 5, 1.0)[:, [1 * 5 + 3]].toarray().reshape(geometry.shape)
    np.testing.assert_allclose(column, trace_rays(geometry, [0.1, 0.3, 0.1, 0.3]), atol=6e-5)


def test_ct_matrix_parallel_beam_conserves_mass():
    geometry = bayes.CTGeometry(ANGLES, 30, 0.05)
    sums = bayes.ct_matrix(geometry, 16, 1.0).toarray().reshape(*geometry.shape, -1).sum(axis=1)
    np.testing.assert_allclose(sums * geometry.cell_width, 1 / 16**2, rtol=1e-12)


@BEAMS
def test_ct_matrix_converges_to_analytic_sinogram(beam):
    geometry = bayes.CTGeometry(ANGLES, 60, 0.025, **beam)
    exact = compute_phantom_sinogram(geometry).ravel()
    coarse, fine = (
        compute_relative_error(
            bayes.ct_matrix(geometry, size, 1.0) @ make_phantom(size).ravel(), exact
        )
        for size in (40, 160)
    )
    assert fine < min(coarse / 4, 0.01)


@BEAMS
def test_filtered_back_projection_reconstructs_phantom(beam):
    geometry = bayes.CTGeometry(np.radians(np.arange(0, 360, 3)), 170, 0.012, centre=81, **beam)
    image = bayes.filtered_back_projection(compute_phantom_sinogram(geometry), geometry, 64, 1.0)
    # The filter's window blurs the skull, which is two pixels thick.
    assert (
        compute_relative_error(gaussian_filter(image, 2), gaussian_filter(make_phantom(64), 2))
        < 0.06
    )
    assert image[44:50, 34:40].mean() == pytest.approx(0.2, abs=0.005)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: bayes.CTGeometry(np.arange(180), 9, 1.0), "radians"),
        (lambda: bayes.CTGeometry(ANGLES, 9, 1.0, source_to_axis=5), "source_to_detector"),
        (lambda: bayes.CTGeometry(ANGLES, 9, 1.0, 4, 5, 3), "from the source"),
        (lambda: bayes.CTGeometry(ANGLES, 9, 1.0, centre=20), "outside"),
        (
            lambda: bayes.ct_matrix(bayes.CTGeometry(ANGLES, 9, 1.0, **FAN), 8),
            "overlaps the source",
        ),
        (lambda: bayes.ct_matrix(bayes.CTGeometry(ANGLES, 9, 1.0), 10**5), "limit"),
    ],
)
def test_ct_geometry_and_matrix_reject_invalid_input(make, message):
    with pytest.raises(ValueError, match=message):
        make()
