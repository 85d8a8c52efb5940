"""The MAP estimate under the block-ℓ1 prior (thesis 3.2.4): few locations, active throughout."""

import numpy as np
from scipy import linalg, optimize, special

from ...bayes.optimization.block_sparse import BlockSparseSolver
from ..options import BlockL1Options
from ..problem import WhitenedProblem
from ..result import FitResult
from .minimum_norm import compute_prior_variances, estimate_snr

# The range of the automatic penalty, relative to λ_max, at which the estimate becomes zero. Below
# it, further sources would only fit the head-model error.
MIN_PENALTY, MAX_PENALTY = 0.02, 0.5
FALSE_POSITIVE_RATE = 0.05


def _compute_noise_threshold(gain: np.ndarray, n_times: int) -> float:
    """Return the ``λ`` at which white noise gives a source with `FALSE_POSITIVE_RATE`."""
    gram = gain @ gain.mT
    # Approximate each squared residual correlation by a scaled χ² with the same mean and variance.
    mean, variance = np.einsum("idd->i", gram), np.einsum("ide,ide->i", gram, gram)
    mean, variance = mean[variance > 0], variance[variance > 0]
    dofs = np.linspace(1, 3, 9)
    quantiles = special.chdtri(n_times * dofs, FALSE_POSITIVE_RATE / len(gain))
    return float(np.sqrt(np.max(variance / mean * np.interp(mean**2 / variance, dofs, quantiles))))


def _select_regularization(
    solver: BlockSparseSolver, noise_threshold: float, noise_energy: float
) -> float:
    """Return the discrepancy principle's ``λ``, bounded by the noise threshold and ``λ_max``."""

    def compute_log_misfit(lam: float) -> float:
        solver.solve(lam)
        return np.log(np.sum(solver.residual**2) / noise_energy)

    lower = max(noise_threshold, MIN_PENALTY * solver.lambda_max)
    upper, lam = None, MAX_PENALTY * solver.lambda_max
    while lam > lower and compute_log_misfit(lam) > 0:
        upper, lam = lam, lam / 2
    lam = max(lam, lower)
    if upper is None or compute_log_misfit(lam) > 0:
        return lam
    return optimize.brentq(compute_log_misfit, lam, upper, rtol=1e-3)


def fit_block_l1(problem: WhitenedProblem, options: BlockL1Options) -> FitResult:
    """Compute the currents, in A·m, with ``λ = options.penalty · λ_max``."""
    variances = compute_prior_variances(problem.forward, options.weighting, estimate_snr(problem))
    scales = np.sqrt(variances)[:, None, None]
    gain, data = problem.gain * scales, problem.data
    if not data.any():
        return FitResult(problem, np.zeros((len(gain), 3, data.shape[1])))
    # The prior is invariant to temporal rotations, so the data compress to n_rows columns.
    temporal_basis, compressed = linalg.qr(data.T, mode="economic")
    solver = BlockSparseSolver(gain, compressed.T)
    if options.penalty is None:
        threshold = np.sqrt(problem.noise_level) * _compute_noise_threshold(gain, data.shape[1])
        solver.solve(_select_regularization(solver, threshold, problem.noise_level * data.size))
    else:
        solver.solve(options.penalty * solver.lambda_max)
    unknowns = scales * solver.compute_solution() @ temporal_basis.T
    return FitResult(problem, problem.forward.compute_currents(unknowns))
