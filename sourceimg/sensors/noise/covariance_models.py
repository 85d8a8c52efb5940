"""Full, diagonal and i.i.d. noise models (thesis 5.4.5), fitted to the scatter of noise samples.

The cross-validation folds are contiguous in time, so that model selection remains valid for
filtered data, whose adjacent samples are strongly correlated.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, get_args

import numpy as np

from ..._utils.parallel import parallel_map
from ..._utils.spelling import find_closest_match
from .rank import estimate_data_span

CovarianceModel = Literal["shrunk", "bounded", "diagonal", "iid"]
COVARIANCE_MODELS: tuple[CovarianceModel, ...] = get_args(CovarianceModel)

N_FOLDS = 5
MAX_CONDITION = 1e4
SHRINKAGES = np.logspace(-4, 0, 33)
# Candidate weights of the empirical EEG-MEG canonical correlations, and their upper limit.
CROSS_WEIGHTS = np.linspace(0.05, 1, 20)
MAX_CORRELATION = 0.98
# Threshold on the t statistic of the folds' likelihood gain from that correlation: the 2.5%
# critical value, times √2 because any two folds predict each other.
MIN_T_STATISTIC = 4.0


def check_covariance_model(model: str) -> CovarianceModel:
    """Return the canonical name of `model`; raise ValueError with a suggestion if unknown."""
    for name in COVARIANCE_MODELS:
        if str(model).lower().replace(".", "") == name:
            return name
    raise ValueError(
        f"There is no noise model {model!r} (did you mean "
        f"{find_closest_match(str(model), COVARIANCE_MODELS)!r}?); choose one of "
        f"{', '.join(COVARIANCE_MODELS)}."
    )


@dataclass(frozen=True, eq=False)
class FoldScatters:
    """The scatter matrix of each fold, shape (N_FOLDS, n, n), and its sample count."""

    scatters: np.ndarray
    counts: np.ndarray

    @classmethod
    def from_samples(cls, samples: np.ndarray) -> FoldScatters:
        """Split `samples`, shape (n, n_samples), into contiguous folds."""
        folds = np.array_split(samples, N_FOLDS, axis=1)
        return cls(np.array([f @ f.T for f in folds]), np.array([f.shape[1] for f in folds]))

    def select_block(self, rows: np.ndarray, columns: np.ndarray) -> FoldScatters:
        """Return the terms between two sets of channels."""
        return FoldScatters(self.scatters[:, rows[:, None], columns], self.counts)

    @cached_property
    def covariance(self) -> np.ndarray:
        """The sample covariance."""
        return self.scatters.sum(axis=0) / self.counts.sum()

    def compute_test_covariance(self, fold: int) -> np.ndarray:
        """Return the sample covariance of one fold."""
        return self.scatters[fold] / self.counts[fold]

    def compute_training_covariance(self, fold: int) -> np.ndarray:
        """Return the sample covariance of the other folds."""
        total = self.counts.sum()
        return (total * self.covariance - self.scatters[fold]) / (total - self.counts[fold])


class _ModalityBlock:
    """Channels that are shrunk together, within the span of their data."""

    def __init__(self, folds: FoldScatters, samples: np.ndarray, scale: np.ndarray) -> None:
        span = estimate_data_span(samples / scale[:, None])
        span = np.eye(len(scale)) if span is None else span
        self.to_span, self.to_sensors = span.T / scale, scale[:, None] * span
        self.folds = FoldScatters(self.to_span @ folds.scatters @ self.to_span.T, folds.counts)
        self.mean_variance = np.trace(self.folds.covariance) / span.shape[1]

    @cached_property
    def _spectra(self) -> list[tuple[np.ndarray, np.ndarray]]:
        compute_covariance = self.folds.compute_training_covariance
        return parallel_map(lambda fold: np.linalg.eigh(compute_covariance(fold)), range(N_FOLDS))

    @cached_property
    def _spectrum(self) -> tuple[np.ndarray, np.ndarray]:
        return np.linalg.eigh(self.folds.covariance)

    def select_shrinkage(self) -> float:
        """Return the shrinkage with the highest Gaussian likelihood on the held-out folds.

        Shrinking keeps the eigenvectors, so one decomposition a fold scores every candidate.
        """
        loss = np.zeros(len(SHRINKAGES))
        for fold, (variances, axes) in enumerate(self._spectra):
            shrunk = np.outer(1 - SHRINKAGES, variances) + SHRINKAGES[:, None] * self.mean_variance
            test_variances = (axes * (self.folds.compute_test_covariance(fold) @ axes)).sum(0)
            loss += np.sum(np.log(shrunk) + test_variances / shrunk, axis=1)
        return float(SHRINKAGES[np.argmin(loss)])

    def compute_min_shrinkage(self) -> float:
        """Return the smallest δ of (5.13) that brings the condition down to ``MAX_CONDITION``."""
        smallest, largest = self._spectrum[0][[0, -1]] / self.mean_variance
        odds = max(largest - MAX_CONDITION * smallest, 0) / (MAX_CONDITION - 1)
        return odds / (1 + odds)

    def shrink_covariance(self, shrinkage: float) -> np.ndarray:
        """Return the shrunk covariance between the sensors."""
        white = self.mean_variance * np.eye(len(self.to_span))
        root = self.to_sensors @ np.linalg.cholesky(
            (1 - shrinkage) * self.folds.covariance + shrinkage * white
        )
        return root @ root.T

    def compute_square_roots(
        self, shrinkage: float, fold: int | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the whitening and colouring matrices of the shrunk covariance without `fold`."""
        variances, axes = self._spectrum if fold is None else self._spectra[fold]
        variances = (1 - shrinkage) * variances + shrinkage * self.mean_variance
        # Without one of its folds, a well-conditioned covariance may be singular.
        deviations = np.sqrt(np.maximum(variances, 1e-6 * self.mean_variance))
        return (axes / deviations).T @ self.to_span, self.to_sensors @ (axes * deviations)


def _fit_modality(
    folds: FoldScatters, samples: np.ndarray, types: np.ndarray, model: CovarianceModel
) -> tuple[_ModalityBlock, float]:
    """Return one modality's block, with its sensor types scaled alike, and its shrinkage."""
    scale, kinds = np.empty(len(types)), np.unique(types)
    for kind in kinds:
        rows = np.flatnonzero(types == kind)
        scale[rows] = np.sqrt(np.diag(folds.covariance)[rows].mean())
        if model == "shrunk" and len(kinds) > 1:
            # Magnetometers and gradiometers are comparable in units of their noise floors.
            type_block = _ModalityBlock(folds.select_block(rows, rows), samples[rows], scale[rows])
            scale[rows] *= np.sqrt(type_block.select_shrinkage() * type_block.mean_variance)
    block = _ModalityBlock(folds, samples, scale)
    return block, block.select_shrinkage() if model == "shrunk" else block.compute_min_shrinkage()


def _estimate_cross_covariance(
    cross: FoldScatters, blocks: list[tuple[_ModalityBlock, float]]
) -> np.ndarray | float:
    """Return the covariance between MEG and EEG, as far as it predicts the held-out folds.

    Few samples inflate all canonical correlations between the whitened modalities, so both the
    number of canonical pairs and the weight of their correlations are cross-validated.
    """

    def compute_gains(fold: int) -> np.ndarray:
        meg, eeg = (block.compute_square_roots(shrinkage, fold)[0] for block, shrinkage in blocks)
        whitened = meg @ cross.compute_training_covariance(fold) @ eeg.T
        left, measured, right = np.linalg.svd(whitened, False)
        pairs = left.T @ meg, right @ eeg
        products = np.sum(pairs[0] @ cross.compute_test_covariance(fold) * pairs[1], axis=1)
        squares = np.zeros(len(measured))
        for rows, (block, _) in zip(pairs, blocks, strict=True):
            in_span = rows @ block.to_sensors
            squares += np.sum(in_span @ block.folds.compute_test_covariance(fold) * in_span, axis=1)
        candidates = np.outer(CROSS_WEIGHTS, np.minimum(measured, MAX_CORRELATION))
        # The loss if a pair is uncorrelated, bounded so that an overestimated variance gains
        # nothing.
        squared = candidates**2
        cost = np.maximum(np.log1p(-squared) + squares * squared / (1 - squared), squared)
        return np.cumsum(2 * candidates * products / (1 - candidates**2) - cost, axis=1)

    by_fold = np.array(parallel_map(compute_gains, range(N_FOLDS)))
    gain, error = by_fold.mean(axis=0), by_fold.std(axis=0, ddof=1) / np.sqrt(N_FOLDS)
    supported = np.where(gain > MIN_T_STATISTIC * error, gain, 0)
    if not supported.any():
        return 0.0
    weight_index, last = np.unravel_index(supported.argmax(), gain.shape)
    (meg, to_meg), (eeg, to_eeg) = (block.compute_square_roots(s) for block, s in blocks)
    left, measured, right = np.linalg.svd(meg @ cross.covariance @ eeg.T, False)
    correlations = CROSS_WEIGHTS[weight_index] * np.minimum(measured, MAX_CORRELATION)
    correlations[last + 1 :] = 0
    return to_meg @ (left * correlations) @ right @ to_eeg.T


def fit_covariance(
    folds: FoldScatters, samples: np.ndarray, types: np.ndarray, model: CovarianceModel
) -> np.ndarray:
    """Return a noise model's covariance matrix, or only the diagonal if that is all it has.

    Parameters
    ----------
    folds : FoldScatters
        Of the noise.
    samples : array, shape (n_channels, n_samples)
        Data, signal included, from which the null space is estimated.
    types : array of str, shape (n_channels,)
    model : str
    """
    groups = [rows for rows in map(np.flatnonzero, (types != "eeg", types == "eeg")) if len(rows)]
    blocks = [_fit_modality(folds.select_block(g, g), samples[g], types[g], model) for g in groups]
    covariance = np.zeros((len(types), len(types)))
    for rows, (block, shrinkage) in zip(groups, blocks, strict=True):
        covariance[np.ix_(rows, rows)] = block.shrink_covariance(shrinkage)
    if model in ("diagonal", "iid"):
        return _compute_diagonal_model(np.diag(covariance), types, model)
    if len(groups) == 2:
        meg, eeg = groups
        cross = folds.select_block(meg, eeg)
        covariance[np.ix_(meg, eeg)] = _estimate_cross_covariance(cross, blocks)
        covariance[np.ix_(eeg, meg)] = covariance[np.ix_(meg, eeg)].T
    return covariance


def _compute_diagonal_model(
    diagonal: np.ndarray, types: np.ndarray, model: CovarianceModel
) -> np.ndarray:
    variances = diagonal.copy()
    for kind in np.unique(types):
        type_variances = diagonal[types == kind]
        # A flat channel must not get infinite weight.
        is_nonzero = type_variances > type_variances.mean() / MAX_CONDITION**2
        geometric_mean = np.exp(np.log(type_variances[is_nonzero]).mean())
        is_retained = is_nonzero & (model == "diagonal")
        variances[types == kind] = np.where(is_retained, type_variances, geometric_mean)
    return variances
