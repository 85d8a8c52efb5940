"""Reduce a band's covariance to the spatial components that differ from a control.

The error of the head model is one realisation per source, which more samples do not average out.
So the sampler gets one column per significant component, and the sample count sets its noise.
"""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import nnls

from ....sensors.spectra import BandSpectrum

# Components are sought in the strongest eigenvectors of the lead fields: at most this many, and
# at most one per `SAMPLES_PER_DIMENSION` samples.
MIN_DIMENSIONS, MAX_DIMENSIONS, SAMPLES_PER_DIMENSION = 4, 60, 3
MAX_COMPONENTS = 8
# Fewer folds than this do not show the variability of the data.
MIN_FOLDS = 8
N_PERMUTATIONS, FALSE_POSITIVE_RATE = 200, 0.02
# Each fit after the first clips the outlying eigenvalues. In data without noise, more would drive
# the background to zero.
N_BACKGROUND_ITERATIONS = 2
RANK_TOLERANCE = 1e-10


@dataclass(frozen=True, eq=False)
class BandComponents:
    """Topographies of RMS amplitude, (n_rows, n_components), and the covariance of their error."""

    columns: np.ndarray
    noise: np.ndarray


def _compute_whitener(covariance: np.ndarray) -> np.ndarray:
    values, vectors = np.linalg.eigh(covariance)
    is_nonzero = values > RANK_TOLERANCE * values[-1]
    return (vectors[:, is_nonzero] / np.sqrt(values[is_nonzero])).T


def _fit_background(covariance: np.ndarray, shapes: np.ndarray, n_samples: float) -> np.ndarray:
    """Fit a non-negative sum of ``shapes`` to ``covariance``, without its outlying eigenvalues.

    The last shape is that of the lead fields, and diagonal.
    """
    design, clipped = np.diagonal(shapes, axis1=1, axis2=2).T, covariance
    edge = (1 + np.sqrt(len(covariance) / n_samples + 1)) ** 2
    fitted = np.full(len(covariance), np.mean(np.diag(covariance)))
    for _ in range(N_BACKGROUND_ITERATIONS):
        for _ in range(3):  # reweighting makes this the maximum-likelihood fit
            levels = nnls(design / fitted[:, None], np.diag(clipped) / fitted)[0]
            # Every sensor has noise, even if the data do not determine it.
            levels[:-1] = np.maximum(levels[:-1], np.min(np.diag(clipped)) / 10)
            fitted = design @ levels
        model = np.tensordot(levels, shapes, 1)
        root = np.linalg.cholesky(model)
        values, vectors = np.linalg.eigh(np.linalg.solve(root, np.linalg.solve(root, covariance).T))
        patterns = root @ vectors
        clipped = patterns * np.minimum(values, edge) @ patterns.T
    return model


def _compute_ratio_edge(
    n_dimensions: int, numerator_count: float, denominator_count: float
) -> float:
    """Return the largest generalised eigenvalue of two samples of one covariance (Wachter)."""
    first, second = n_dimensions / numerator_count, min(n_dimensions / denominator_count, 0.9)
    return ((1 + np.sqrt(first + second - first * second)) / (1 - second)) ** 2


def _merge_folds(spectrum: BandSpectrum, n_folds: int, whitener: np.ndarray) -> np.ndarray:
    """Return the covariance of ``whitener @ data`` in each of ``n_folds`` groups of folds."""
    folds = whitener @ np.ascontiguousarray(spectrum.folds.real) @ whitener.T
    starts = np.arange(n_folds) * len(folds) // n_folds
    sums = np.add.reduceat(folds * spectrum.weights[:, None, None], starts)
    return sums / np.add.reduceat(spectrum.weights, starts)[:, None, None]


def _find_changes(
    data: BandSpectrum, control: BandSpectrum, basis: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return the filters, as combinations of the rows of ``basis``, whose power changes.

    Real background activity varies more than its sample count implies, so each eigenvalue must
    also pass a step-down test that exchanges the folds of data and control.
    """
    first, second = (basis @ spectrum.matrix.real @ basis.T for spectrum in (data, control))
    whitener = _compute_whitener(first + second)
    values, vectors = np.linalg.eigh(whitener @ (first - second) @ whitener.T)
    order = np.argsort(-np.abs(values))
    values, filters = values[order], vectors[:, order].T @ whitener

    n_folds = min(len(data.folds), len(control.folds))
    # Without the test, half of the samples are set aside for non-stationarity.
    counts = np.array([data.n_samples, control.n_samples]) / (1 if n_folds >= MIN_FOLDS else 2)
    ratios = np.array([_compute_ratio_edge(len(values), *pair) for pair in (counts, counts[::-1])])
    increase, decrease = (ratios - 1) / (ratios + 1)
    is_outlier = (values > increase) | (values < -decrease)
    if n_folds >= MIN_FOLDS:
        differences = np.subtract(
            *(_merge_folds(item, n_folds, filters @ basis) for item in (data, control))
        )
        signs = rng.choice([-1.0, 1.0], (N_PERMUTATIONS, n_folds))
        permuted = np.tensordot(signs / n_folds, differences, 1)
        for index in range(min(MAX_COMPONENTS, len(values))):
            if is_outlier[index]:
                null = np.abs(np.linalg.eigvalsh(permuted[:, index:, index:])).max(axis=1)
                if np.mean(null >= abs(values[index])) > FALSE_POSITIVE_RATE:
                    is_outlier[index:] = False
    return filters[:MAX_COMPONENTS][is_outlier[:MAX_COMPONENTS]]


def _scale_components(
    filters: np.ndarray, covariances: np.ndarray, counts: np.ndarray, background: np.ndarray
) -> BandComponents:
    """Return the pattern of each filter's change, shrunk to the noise of the most precise one."""
    if len(filters) == 0:
        return BandComponents(np.zeros((len(background), 1)), background * np.sum(1 / counts))
    powers = np.einsum("ki,cij,kj->kc", filters, covariances, filters, optimize=True)
    changes = np.abs(powers[:, 0] - powers[:, 1])
    variances = powers @ (1 / counts) / changes
    patterns = (covariances[0] - covariances[1]) @ filters.T / np.sqrt(changes)
    return BandComponents(
        patterns * np.sqrt(variances.min() / variances), background * variances.min()
    )


def find_components(
    spectra: list[BandSpectrum], basis: np.ndarray, shapes: np.ndarray, rng: np.random.Generator
) -> BandComponents:
    """Return the components that differ from the control, or else exceed the background model.

    ``spectra`` are those of the data and of any control. The result is in the rows of ``basis``,
    like ``shapes``: the covariance of each sensor type's noise and, last, that of distributed
    activity, which is diagonal and descending.
    """
    covariances = np.array([basis @ spectrum.matrix.real @ basis.T for spectrum in spectra])
    data, covariance, n_rows = spectra[0], covariances[0], len(basis)
    if len(spectra) == 1:
        background = _fit_background(covariance, shapes, data.n_samples)
        # The model is as accurate as a sample with one value per dimension.
        counts, whitener = np.array([data.n_samples, n_rows]), _compute_whitener(background)
        values, vectors = np.linalg.eigh(whitener @ covariance @ whitener.T)
        is_outlier = values > (1 + np.sqrt(n_rows * np.sum(1 / counts))) ** 2
        filters = (vectors[:, is_outlier].T @ whitener)[::-1][:MAX_COMPONENTS]
        return _scale_components(filters, np.array([covariance, background]), counts, background)

    counts = np.array([spectrum.n_samples for spectrum in spectra])
    size = int(np.clip(counts.min() // SAMPLES_PER_DIMENSION, MIN_DIMENSIONS, MAX_DIMENSIONS))
    filters = _find_changes(data, spectra[1], basis[:size], rng)
    # In fewer dimensions, a weaker change exceeds the sampling error.
    while len(filters) == 0 and (size := min(size, n_rows) // 2) >= MIN_DIMENSIONS:
        filters = _find_changes(data, spectra[1], basis[:size], rng)
    filters = filters @ np.eye(filters.shape[1], n_rows)
    # The background has each component at the lower of its two powers.
    pooled = np.tensordot(counts / counts.sum(), covariances, 1)
    powers = np.einsum("ki,cij,kj->kc", filters, covariances, filters, optimize=True)
    pooled_powers, patterns = powers @ counts / counts.sum(), pooled @ filters.T
    pooled -= patterns * ((pooled_powers - powers.min(axis=1)) / pooled_powers**2) @ patterns.T
    # The inverse-Wishart posterior mean, with the model as a prior of one sample per dimension.
    weight = n_rows / (n_rows + counts.sum())
    background = (1 - weight) * pooled + weight * _fit_background(pooled, shapes, counts.sum())
    return _scale_components(filters, covariances, counts, background)
