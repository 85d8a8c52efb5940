"""The Boxcar problem: an indicator function integrated by 30 CCD pixels (thesis 2.2.1)."""

import numpy as np
from scipy import sparse

from ...bayes.model.noise import GaussianNoise
from ...bayes.model.priors import Prior
from ...bayes.model.problem import InverseProblem

N_INTERVALS = 32  # of the unit interval; all but the outer two are pixels
NOISE_STD = 0.001
LEFT_EDGE, RIGHT_EDGE = 1 / 3, 2 / 3


def make_grid(size: int) -> np.ndarray:
    """Return the ``size`` interior grid points of the unit interval."""
    return np.arange(1, size + 1) / (size + 1)


def make_boxcar(size: int) -> np.ndarray:
    """Return the true function on the grid."""
    return ((make_grid(size) >= LEFT_EDGE) & (make_grid(size) <= RIGHT_EDGE)).astype(float)


def make_ccd_matrix(size: int) -> sparse.csc_array:
    """Return the trapezoidal rule over each pixel (2.2), for ``size`` of 63, 127, 255, ..."""
    pixels = np.arange(1, N_INTERVALS - 1)[:, None]
    distance = np.abs(make_grid(size) * N_INTERVALS - pixels - 0.5)
    return sparse.csc_array((1 + np.sign(0.5 - distance)) / (2 * (size + 1)))


def make_boxcar_problem(prior: Prior, rng: int = 0) -> InverseProblem:
    """Return the problem on the prior's grid. Its data are exact integrals (2.1) plus noise."""
    clean = np.diff(np.clip(np.arange(1, N_INTERVALS) / N_INTERVALS, LEFT_EDGE, RIGHT_EDGE))
    data = clean + NOISE_STD * np.random.default_rng(rng).standard_normal(len(clean))
    (size,) = prior.transform.shape
    return InverseProblem(make_ccd_matrix(size), data, GaussianNoise(NOISE_STD), prior)
