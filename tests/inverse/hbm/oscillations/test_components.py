import numpy as np
import pytest

from sourceimg.inverse.hbm.oscillations.components import find_components
from sourceimg.sensors.spectra import BandSpectrum

N_ROWS, N_FOLDS, FOLD_SIZE, N_CASES = 60, 16, 12, 20


def draw_spectrum(first_variance, rng):
    samples = rng.standard_normal((N_FOLDS, N_ROWS, FOLD_SIZE))
    samples[:, 0] *= np.sqrt(first_variance)
    weights = np.full(N_FOLDS, 1 / N_FOLDS)
    return BandSpectrum(samples @ samples.mT / FOLD_SIZE, weights, N_FOLDS * FOLD_SIZE)


@pytest.mark.parametrize(("ratio", "minimum", "maximum"), [(2.3, 17, N_CASES), (1.0, 0, 2)])
def test_find_components_detects_a_weak_change_along_the_strongest_lead_field(
    ratio, minimum, maximum
):
    """Chance alone gives power ratios of up to 2.3 in 15 dimensions, and 6.3 in all 60."""
    rng, identity = np.random.default_rng(0), np.eye(N_ROWS)
    shapes, n_detected = np.array([identity, np.diag(np.geomspace(10, 0.1, N_ROWS))]), 0
    for _ in range(N_CASES):
        spectra = [draw_spectrum(variance, rng) for variance in (ratio, 1.0)]
        n_detected += find_components(spectra, identity, shapes, rng).columns.any()
    assert minimum <= n_detected <= maximum
