"""eLORETA (Pascual-Marqui et al. 2011): the minimum-norm weighting without localisation bias."""

from dataclasses import replace
from functools import partial

import numpy as np

from ..._utils.parallel import compute_scatter_matrix, multiply_blocks
from ..._utils.warnings import ConvergenceWarning
from ..operator.inverse_operator import InverseOperator
from ..problem import emit_warning
from ..whitened_forward import WhitenedForward
from .dipole_scan import compute_inverse_sqrt
from .minimum_norm import Lambda2, factor_precision, fit_linear

# TOLERANCE and MIN_RELATIVE_POWER are MNE-Python's, which stops after 20 iterations.
MAX_ITERATIONS, TOLERANCE, MIN_RELATIVE_POWER = 100, 1e-6, 1e-7


def make_eloreta_operator(forward: WhitenedForward, lambda2: Lambda2) -> InverseOperator:
    """Iterate ``Γ_i = (A_iᵀ (A Γ Aᵀ + λ I)⁻¹ A_i)^(-1/2)``, and return the operator.

    The iteration cancels half of a scaling of the gain. As in MNE-Python, the tangential gain is
    therefore scaled by ``loose`` instead of its square root.
    """
    basis = forward.space.basis
    scaling = basis if basis.shape[1] == 3 else np.ones((len(basis), 1, 1))
    gain = scaling @ forward.gain
    variances, previous = np.linalg.pinv(scaling @ scaling, hermitian=True), np.zeros(scaling.shape)
    for iteration in range(MAX_ITERATIONS + 1):
        values, axes = np.linalg.eigh(variances)
        covariance = compute_scatter_matrix(np.sqrt(values.clip(0))[..., None] * axes.mT @ gain)
        scale = np.trace(covariance) / len(covariance)
        variances /= scale
        root, _ = factor_precision(covariance / scale, lambda2)
        converged = np.linalg.norm(variances - previous) < TOLERANCE * np.linalg.norm(previous)
        if converged or iteration == MAX_ITERATIONS:
            break
        rows = multiply_blocks(gain, root)
        previous, variances = variances, compute_inverse_sqrt(rows @ rows.mT, MIN_RELATIVE_POWER)
    operator = InverseOperator.from_whitened(forward, scaling @ variances @ gain, root, root.T)
    if converged:
        return operator
    warning = ConvergenceWarning(
        f"The eLORETA weights did not converge in {MAX_ITERATIONS} iterations; set lambda2."
    )
    emit_warning(warning)
    return replace(operator, warnings=(warning,))


fit_eloreta = partial(fit_linear, make_eloreta_operator)
