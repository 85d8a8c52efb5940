"""The noise that the trials or the baseline predict for a window. It centers the noise's prior.

A noise covariance rarely matches the data: it was shrunk, fitted to few samples or measured in
another recording, and baseline correction adds drift. Only noise along the lead fields can be
mistaken for a source, so noise is measured in their eigenbasis, as a smooth spectrum plus the
directions that exceed it.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from scipy.linalg import solve_triangular
from scipy.optimize import isotonic_regression, nnls

from ....sensors.noise.samples import get_baseline_indices
from ....sensors.noise.temporal import (
    BaselineSpectrum,
    TemporalModes,
    compute_filter_correlation,
    compute_segment_covariance,
    compute_temporal_modes,
)
from ...problem import WhitenedProblem
from ...waveforms.noise import Average
from .lead_field_basis import MAX_ROWS, LeadFieldBasis

# Segments with less than this fraction of the nominal variance are padding or free of noise.
MIN_VARIANCE = 1e-3
MIN_BASELINE_VALUES = 4
N_FOLDS = 8

type NoiseOrigin = Literal["trials", "baseline", "nominal"]


@dataclass(frozen=True, eq=False)
class MeasuredNoise:
    """Each whitened mode has the covariance ``smooth + artifacts``, in the lead-field basis."""

    origin: NoiseOrigin
    smooth: np.ndarray
    artifacts: np.ndarray
    modes: TemporalModes
    is_time_series: bool = True


def _fit_smooth_spectrum(basis: LeadFieldBasis, power: np.ndarray) -> np.ndarray:
    """Fit a covariance of sensor noise and brain noise to the power in each direction."""
    shapes = np.array([*basis.modalities, np.diag(basis.sensitivity), np.diag(basis.power)])
    design = np.diagonal(shapes, axis1=1, axis2=2).T
    fitted = np.full(len(power), power.mean())
    for _ in range(4):  # reweighting makes this the maximum-likelihood fit
        levels, _ = nnls(design / fitted[:, None], power / fitted)
        fitted = design @ levels + 1e-3 * power.mean()
    # Every modality has sensor noise, even if too few channels determine it.
    n_modalities = len(basis.modalities)
    levels[:n_modalities] = np.maximum(levels[:n_modalities], fitted.min() / 2)
    return np.tensordot(levels, shapes, 1)


def _find_artifacts(covariance: np.ndarray, values: np.ndarray, dof: float) -> np.ndarray:
    """Return a factor of the excess of ``values`` over ``covariance``, beyond sampling error."""
    root = np.linalg.cholesky(covariance)
    white = solve_triangular(root, values.T, lower=True) / np.sqrt(len(values))
    is_wide = len(values) < len(root)  # then the smaller Gram matrix has the same spectrum
    variances, vectors = np.linalg.eigh(white.T @ white if is_wide else white @ white.T)
    edge = (1 + np.sqrt(len(root) / dof)) ** 2  # of the Marchenko-Pastur law
    variances, vectors = variances[variances > edge], vectors[:, variances > edge]
    directions = white @ vectors / np.sqrt(variances) if is_wide else vectors
    return root @ (directions * np.sqrt(variances - edge))


def _compute_shrinkage_correction(
    covariance: np.ndarray, values: np.ndarray, dof: float
) -> np.ndarray:
    """Return ``M``, so that ``M covariance Mᵀ`` moves towards the covariance of ``values``.

    It acts on the fitted rows, with the weight of Ledoit and Wolf (2004). A long window would
    otherwise take the weaker patterns of the background for sources.
    """
    used, correction = slice(-MAX_ROWS, None), np.eye(len(covariance))
    root = np.linalg.cholesky(covariance[used, used])
    white = solve_triangular(root, values[:, used].T, lower=True)
    variances, vectors = np.linalg.eigh(white @ white.T / len(values))
    sampling_error = np.mean(np.sum(white**2, axis=0) ** 2) / dof
    weight = max(1 - sampling_error / np.sum((variances - 1) ** 2), 0)
    scaling = vectors * np.sqrt(1 + weight * (variances - 1)) @ vectors.T
    correction[used, used] = root @ scaling @ np.linalg.inv(root)
    return correction


def _fit_spatial_covariance(
    basis: LeadFieldBasis, values: np.ndarray, dof: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the smooth and artifact covariances of ``values``, shape (n_values, n_rows)."""
    power = np.mean(values**2, axis=0)
    smooth = _fit_smooth_spectrum(basis, power)
    factor = _find_artifacts(smooth, values, dof)
    # A strong artifact inflates the first fit.
    remainder = np.maximum(power - np.sum(factor**2, axis=1), MIN_VARIANCE * power)
    smooth = _fit_smooth_spectrum(basis, remainder)
    factor = _find_artifacts(smooth, values, dof)
    correction = _compute_shrinkage_correction(smooth + factor @ factor.T, values, dof)
    factor = correction @ factor
    return correction @ smooth @ correction.T, factor @ factor.T


def _compute_temporal_basis(rows: np.ndarray) -> np.ndarray:
    """Return the temporal eigenvectors of ``rows``, weakest first."""
    empirical_weight = len(rows) / (len(rows) + rows.shape[1] / 4)
    return np.linalg.eigh(compute_segment_covariance(rows, empirical_weight)).eigenvectors


def estimate_temporal_correlation(basis: LeadFieldBasis, window: np.ndarray) -> np.ndarray | None:
    """Return the temporal correlation in the noise subspace, which reveals undeclared filters."""
    rows = window[basis.noise_subspace_weights > 0]
    power = np.mean(rows**2)
    if len(rows) < N_FOLDS or power < max(MIN_VARIANCE, 0.02 * np.mean(window**2)):
        return None
    # In-sample variances of the weakest modes are biased low, so they are cross-validated.
    folds = np.arange(len(rows)) % N_FOLDS
    held_out = [
        rows[folds == fold] @ _compute_temporal_basis(rows[folds != fold])
        for fold in range(N_FOLDS)
    ]
    variances = isotonic_regression(np.mean(np.vstack(held_out) ** 2, 0)).x
    modes = _compute_temporal_basis(rows)
    return modes * variances @ modes.T / power


def measure_column_noise(
    problem: WhitenedProblem, basis: LeadFieldBasis, noise_values: np.ndarray | None
) -> MeasuredNoise:
    """Return the noise of independent columns, measured on draws of it if there are any."""
    size, identity = len(problem.samples), np.eye(len(basis.power))
    modes = TemporalModes(np.eye(size), np.ones(size))
    if noise_values is None:
        return MeasuredNoise("nominal", identity, 0 * identity, modes, False)
    values = noise_values @ (basis.vectors.T @ problem.whitener.matrix).T
    return MeasuredNoise(
        "trials", *_fit_spatial_covariance(basis, values, len(values)), modes, False
    )


def _make_artifact_filter(smooth: np.ndarray, artifacts: np.ndarray) -> np.ndarray:
    """Return the Wiener filter that suppresses the artifacts.

    The noise's correlation in time is measured after it, so that a noisy channel does not set it.
    """
    return np.linalg.solve(smooth + artifacts, smooth).T


class NoiseEstimator:
    """Measures the noise of any window of ``problem``, whose data are ``average``."""

    def __init__(self, problem: WhitenedProblem, average: Average, basis: LeadFieldBasis) -> None:
        self._basis, self._evoked, self._times = basis, problem.evoked, problem.times
        self._whitener = basis.vectors.T @ problem.whitener.matrix
        self._data = self._whitener @ problem.evoked.data
        self._trials = average.trials if average.has_trial_noise else None

    @cached_property
    def _baseline(self) -> tuple[BaselineSpectrum, np.ndarray, np.ndarray] | None:
        """The baseline's spectrum, and its smooth and artifact covariances."""
        info, samples = self._evoked.info, get_baseline_indices(self._evoked, *self._times[[0, -1]])
        dof = len(samples) * min(2 * info["lowpass"] / info["sfreq"], 1)
        if (
            dof < MIN_BASELINE_VALUES
            or np.var(self._data[:, samples], axis=1).mean() < MIN_VARIANCE
        ):
            return None
        weights = self._basis.signal_subspace_weights
        values = BaselineSpectrum(self._data, samples).whiten_coefficients(weights)
        matrix = _make_artifact_filter(*_fit_spatial_covariance(self._basis, values, len(values)))
        spectrum = BaselineSpectrum(matrix @ self._data, samples)
        values = np.linalg.solve(matrix, spectrum.whiten_coefficients(weights).T).T
        return spectrum, *_fit_spatial_covariance(self._basis, values, len(values))

    def _fit_residuals(
        self, residuals: np.ndarray, filtered: np.ndarray, correlation: np.ndarray
    ) -> MeasuredNoise:
        """Measure time on ``filtered`` and space on ``residuals`` (n_trials, n_rows, n_times)."""
        (n_trials, n_rows, n_times), weights = residuals.shape, self._basis.signal_subspace_weights
        segments = (filtered * np.sqrt(n_rows * weights)[:, None]).reshape(-1, n_times)
        dof = (n_trials - 1) / (weights @ weights)
        empirical_weight = dof / (dof + len(compute_temporal_modes(correlation).variances))
        modes = compute_temporal_modes(
            correlation, compute_segment_covariance(segments, empirical_weight)
        )
        values = (residuals @ modes.whitener).mT.reshape(-1, n_rows)
        dof = (n_trials - 1) * len(modes.variances)
        return MeasuredNoise("trials", *_fit_spatial_covariance(self._basis, values, dof), modes)

    def estimate_noise(self, samples: np.ndarray) -> MeasuredNoise:
        """Measure on the trials, or else on the baseline, or else keep the nominal covariance."""
        basis = self._basis
        correlation = compute_filter_correlation(self._evoked.info, len(samples))
        if self._trials is not None:
            trials = self._whitener @ self._trials[..., samples]
            residuals = (trials - trials.mean(axis=0)) / np.sqrt(len(trials) - 1)
            if np.mean(residuals**2) >= MIN_VARIANCE:
                noise = self._fit_residuals(residuals, residuals, correlation)
                filtered = _make_artifact_filter(noise.smooth, noise.artifacts) @ residuals
                return self._fit_residuals(residuals, filtered, correlation)
        if self._baseline is None:
            measured = estimate_temporal_correlation(basis, self._data[:, samples])
            identity = np.eye(len(self._data))
            return MeasuredNoise(
                "nominal", identity, 0 * identity, compute_temporal_modes(correlation, measured)
            )
        spectrum, smooth, artifacts = self._baseline
        predicted = spectrum.predict_covariance(basis.signal_subspace_weights, samples)
        modes = compute_temporal_modes(correlation, predicted)
        return MeasuredNoise("baseline", smooth, artifacts, modes)
