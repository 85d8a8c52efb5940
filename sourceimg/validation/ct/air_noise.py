"""Estimate a scan's noise from the detector cells whose rays miss the object (thesis 5.3.2)."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage, sparse

from ... import bayes

# The pilot reconstruction's noise, as a fraction of the sinogram's maximum, and its segmentation
# threshold, as a fraction of the intensity-weighted mean pixel value.
PILOT_NOISE, OBJECT_THRESHOLD = 0.02, 0.3
MIN_AIR_CELLS = 3


@dataclass(frozen=True, eq=False)
class AirNoise:
    """The mask of air cells, their mean at each angle, and the pooled standard deviation."""

    air: np.ndarray
    means: np.ndarray
    std: float


def compute_noise_gradient(matrix: sparse.csc_array, std: float) -> float:
    """Return ``‖A_i‖ / σ``, the RMS noise gradient at a pixel and the unit of a TV prior's λ."""
    return float(np.linalg.norm(matrix.data) / np.sqrt(matrix.shape[1]) / std)


def estimate_air_noise(sinogram: np.ndarray, matrix: sparse.csc_array, size: int) -> AirNoise:
    """Segment a pilot TV reconstruction, and estimate the noise outside its projection."""
    std = PILOT_NOISE * sinogram.max()
    prior = bayes.total_variation((size, size), compute_noise_gradient(matrix, std))
    data = sinogram - sinogram[:, [0, -1]].mean()
    problem = bayes.InverseProblem(matrix, data, bayes.GaussianNoise(std), prior, (0, None))
    pilot = bayes.admm(problem, tolerance=1e-2, max_iterations=60).u
    object_mask = pilot > OBJECT_THRESHOLD * np.sum(pilot**2) / np.sum(pilot)
    support = ndimage.binary_dilation(ndimage.binary_fill_holes(object_mask), np.ones((3, 3)))
    air = (matrix @ support.ravel().astype(float)).reshape(sinogram.shape) == 0
    counts = air.sum(axis=1)
    measurable = counts >= MIN_AIR_CELLS
    if measurable.mean() < 0.5:
        raise ValueError(
            "Cannot estimate the noise: most angles have no air cells. The object must not cover "
            "either end of the detector; check the geometry and width."
        )
    means = np.sum(sinogram, axis=1, where=air) / np.maximum(counts, 1)
    means = np.interp(np.arange(len(means)), np.flatnonzero(measurable), means[measurable])
    squares = np.sum((sinogram - means[:, None]) ** 2, where=air)
    if squares == 0:
        raise ValueError("The air cells have zero variance; pass an unmasked, unclipped sinogram.")
    return AirNoise(air, means, float(np.sqrt(squares / (counts.sum() - measurable.sum()))))
