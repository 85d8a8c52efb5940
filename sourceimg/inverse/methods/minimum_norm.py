"""MNE, weighted MNE and sLORETA (thesis 5.4.4)."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from ..._utils.parallel import (
    compute_scatter_matrix,
    fill_in_chunks,
    multiply_banded,
    multiply_blocks,
)
from ...bayes.optimization.regularization import find_discrepancy_regularization
from ..operator.inverse_operator import InverseOperator
from ..options import LinearOptions, Weighting, WMNEOptions
from ..problem import WhitenedProblem
from ..result import FitResult
from ..whitened_forward import WhitenedForward
from .dipole_scan import compute_inverse_sqrt

# A value, or a function of the normalised signal covariance's eigenvalues and eigenvectors.
type Lambda2 = float | Callable[[np.ndarray, np.ndarray], float]


def resolve_lambda2(problem: WhitenedProblem, options: LinearOptions) -> Lambda2:
    """Return ``options.lambda2``, or the discrepancy principle for the problem's data."""

    def select_lambda2(eigenvalues: np.ndarray, eigenvectors: np.ndarray) -> float:
        power = np.mean((eigenvectors.T @ problem.data) ** 2, axis=1) / problem.noise_level
        return find_discrepancy_regularization(eigenvalues, power)

    return options.lambda2 or select_lambda2


def fit_linear(
    make_operator: Callable[[WhitenedForward, Lambda2], InverseOperator],
    problem: WhitenedProblem,
    options: LinearOptions,
    is_noise_normalized: bool = False,
) -> FitResult:
    """Build an operator and apply it to the problem's data.

    Without ``options.lambda2``, a noise-normalised map is in units of the measured noise level.
    """
    operator = make_operator(problem.forward, resolve_lambda2(problem, options))
    data = problem.sensor_data
    if is_noise_normalized and options.lambda2 is None:
        data = data / np.sqrt(problem.noise_level)
    return FitResult(problem, operator.compute_vectors(data), warnings=operator.warnings)


def estimate_snr(problem: WhitenedProblem) -> float:
    """Return the ratio of the whitened data's power to that of the noise."""
    return float(np.mean(problem.data**2) / problem.noise_level)


def compute_prior_variances(
    forward: WhitenedForward, weighting: Weighting, snr: float
) -> np.ndarray:
    """Return ``1 / D²`` per location for a depth weighting ``D`` of the thesis and a power SNR."""
    gain = forward.gain
    if weighting == "linf-reg":
        # The maximum norm depends on the basis. Symmetric whitening keeps one row per sensor.
        whitener = forward.whitener.matrix
        scale = np.linalg.norm(whitener, axis=0)
        left, _, right = np.linalg.svd(whitener / np.where(scale > 0, scale, 1), False)
        gain = multiply_blocks(gain, left @ right)
        norms = np.sqrt(np.einsum("iom,iom->im", gain, gain).max(axis=1))
    else:
        norms = np.sqrt(np.einsum("iom,iom->i", gain, gain))
    # The thesis defines β by the power ratio, but its figures use the amplitude ratio. The SNR is
    # clipped at one, and the floor of "l2" only prevents division by zero.
    floor = 1e-6 if weighting == "l2" else max(snr, 1.0) ** -0.5
    return (norms / (norms**2 + (floor * norms.max()) ** 2)) ** 2


def factor_precision(signal_covariance: np.ndarray, lambda2: Lambda2) -> tuple[np.ndarray, float]:
    """Return ``R`` with ``R Rᵀ = (A Γ Aᵀ + λ I)⁻¹``, and ``λ``, from ``A Γ Aᵀ``."""
    eigenvalues, eigenvectors = np.linalg.eigh(signal_covariance)
    eigenvalues = np.maximum(eigenvalues, 0)
    # As in MNE-Python, lambda2 is relative to a signal covariance with mean eigenvalue one.
    scale = eigenvalues.mean()
    if callable(lambda2):
        lambda2 = lambda2(eigenvalues / scale, eigenvectors)
    return eigenvectors / np.sqrt(eigenvalues + lambda2 * scale), lambda2 * scale


def make_mne_operator(
    forward: WhitenedForward, lambda2: Lambda2, variances: np.ndarray | None = None
) -> InverseOperator:
    """Return the operator ``Γ Aᵀ (A Γ Aᵀ + λ I)⁻¹``, which yields currents in A·m."""
    root, _ = factor_precision(compute_scatter_matrix(forward.gain, variances), lambda2)
    operator = InverseOperator.from_whitened(forward, forward.gain, root, root.T)
    return operator if variances is None else operator.scale_locations(variances)


def make_sloreta_operator(forward: WhitenedForward, lambda2: Lambda2) -> InverseOperator:
    """Return the operator whose vectors have a squared norm of ``λ`` times the statistic (5.8).

    With that factor it equals MNE-Python's sLORETA for fixed orientations.
    """
    root, regularization = factor_precision(compute_scatter_matrix(forward.gain), lambda2)
    # Any square root is valid, and a triangular one needs fewer multiplications.
    root = np.linalg.qr(root.T).R.T

    def standardize_gain(chunk: slice) -> np.ndarray:
        gain = forward.gain[chunk]
        rows = multiply_banded(gain.reshape(-1, len(root)), root).reshape(gain.shape)
        return compute_inverse_sqrt(rows @ rows.mT) @ rows

    blocks = fill_in_chunks(np.empty(forward.gain.shape), standardize_gain)
    operator = InverseOperator.from_whitened(forward, blocks, np.sqrt(regularization) * root.T)
    if blocks.shape[1] == 1:
        return operator
    # With three orientations, the axes of the unknowns are those of the head frame.
    return replace(operator, axes=np.broadcast_to(np.eye(3), (len(blocks), 3, 3)))


def make_wmne_operator(
    forward: WhitenedForward, lambda2: Lambda2, weighting: Weighting, snr: float | None = None
) -> InverseOperator:
    """Return the depth-weighted operator. Without data, the power ``snr`` is ``1 / lambda2``."""
    if snr is None:
        snr = 1.0 if callable(lambda2) else 1 / lambda2
    return make_mne_operator(forward, lambda2, compute_prior_variances(forward, weighting, snr))


fit_mne = partial(fit_linear, make_mne_operator)
fit_sloreta = partial(fit_linear, make_sloreta_operator, is_noise_normalized=True)


def fit_wmne(problem: WhitenedProblem, options: WMNEOptions) -> FitResult:
    """Compute the depth-weighted minimum-norm estimate."""
    settings: dict = {"weighting": options.weighting, "snr": estimate_snr(problem)}
    return fit_linear(partial(make_wmne_operator, **settings), problem, options)
