"""A linear inverse problem, ``data = operator @ u + noise``, and its posterior (thesis 3.2.1)."""

from copy import copy
from typing import Any, NamedTuple

import numpy as np

from ..._utils.checks import check_type
from ..checks import to_real_array
from ..operators.matrices import Operator, validate_operator
from .noise import GaussianNoise, NoiseModel, UnknownNoise
from .priors import Hypermodel, Lp, Prior


class Scales(NamedTuple):
    """The known or inferred factors of the likelihood and prior energies."""

    precision: float  # of the whitened noise
    weights: np.ndarray  # of the prior's blocks, excluding ``lam``: ``1 / γ`` in a hypermodel


class InverseProblem:
    """The operator, data, noise model, prior and bounds that define a posterior.

    Parameters
    ----------
    operator : array | sparse matrix | LinearOperator, shape (n_data, n_unknowns)
        Maps the flattened unknowns to the flattened data, both in row-major order.
    data : array
        The measurements ``f``, in any shape.
    noise : GaussianNoise | UnknownNoise
        The noise model.
    prior : Lp | StudentT | Hypermodel
        Its transform sets the shape of the unknowns.
    bounds : (lower, upper)
        Each is ``None``, a number, or an array of the unknowns' shape. ``(0, None)`` keeps the
        unknowns non-negative.

    Attributes
    ----------
    operator, data
        The whitened operator and data.
    """

    def __init__(
        self,
        operator: Operator,
        data: np.ndarray,
        noise: NoiseModel,
        prior: Prior,
        bounds: tuple[Any, Any] = (None, None),
    ) -> None:
        check_type("noise", noise, NoiseModel, "GaussianNoise(std) or UnknownNoise")
        operator, data = validate_operator(operator), to_real_array("the data", data).copy()
        if data.size == 0:
            raise ValueError("data must not be empty.")
        if operator.shape[0] != data.size:
            raise ValueError(
                f"operator has {operator.shape[0]} rows, but data has {data.size} values."
            )
        self.operator, self.data = noise.whiten_system(operator, data)
        self.noise, self.prior = noise, self._validate_prior(prior)
        self.lower = self._broadcast_bound(bounds[0], -np.inf)
        self.upper = self._broadcast_bound(bounds[1], np.inf)
        if not np.all(self.lower < self.upper):
            raise ValueError("bounds must satisfy lower < upper everywhere and contain no NaN.")
        self.bounded = bool(np.isfinite([self.lower, self.upper]).any())

    def _validate_prior(self, prior: Prior) -> Prior:
        check_type("prior", prior, Prior, "Lp, StudentT or Hypermodel")
        if prior.transform.matrix.shape[1] != self.size:
            raise ValueError(
                f"operator has {self.size} columns, but prior is for unknowns of shape "
                f"{prior.transform.shape}."
            )
        return prior

    def _broadcast_bound(self, bound: Any, default: float) -> np.ndarray:
        if np.shape(bound) not in ((), self.shape, (self.size,)):
            raise ValueError(
                f"bounds must be scalars or of shape {self.shape}, got {np.shape(bound)}."
            )
        return np.full(self.size, default if bound is None else np.ravel(bound), float)

    @property
    def size(self) -> int:
        """The number of unknowns."""
        return self.operator.shape[1]

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the unknowns."""
        return self.prior.transform.shape

    @property
    def hierarchical(self) -> bool:
        """Whether any scale is inferred along with the unknowns."""
        return isinstance(self.prior, Hypermodel) or isinstance(self.noise, UnknownNoise)

    def with_prior(self, prior: Prior) -> InverseProblem:
        """Return a shallow copy of the problem with ``prior`` replaced.

        Parameters
        ----------
        prior : Lp | StudentT | Hypermodel
            The new prior, for the same number of unknowns.

        Returns
        -------
        problem : InverseProblem
            It shares the whitened operator and data.
        """
        changed = copy(self)
        changed.prior = self._validate_prior(prior)
        return changed

    def clip_to_bounds(self, unknowns: np.ndarray) -> np.ndarray:
        """Clip the unknowns to the bounds.

        Parameters
        ----------
        unknowns : array
            The unknowns ``u``, in their shape or flattened.

        Returns
        -------
        clipped : array, shape (n_unknowns,)
            A flattened copy.
        """
        unknowns = to_real_array("start", unknowns)
        if unknowns.shape not in (self.shape, (self.size,)):
            raise ValueError(f"start must have shape {self.shape}, got {unknowns.shape}.")
        return np.clip(unknowns.ravel(), self.lower, self.upper)

    def compute_residuals(self, unknowns: np.ndarray) -> np.ndarray:
        """Subtract the predicted data from the whitened data.

        Parameters
        ----------
        unknowns : array, shape (n_unknowns,) or (n_draws, n_unknowns)
            The flattened unknowns ``u``.

        Returns
        -------
        residuals : array
            ``f - A u``, along the last axis.
        """
        return self.data - (self.operator @ unknowns.T).T

    def compute_features(self, unknowns: np.ndarray) -> np.ndarray:
        """Apply the prior's transform.

        Parameters
        ----------
        unknowns : array, shape (n_unknowns,) or (n_draws, n_unknowns)
            The flattened unknowns ``u``.

        Returns
        -------
        features : array
            ``Dᵀu``, along the last axis.
        """
        return (self.prior.transform.matrix @ unknowns.T).T

    def compute_energy(self, residuals: np.ndarray, features: np.ndarray) -> np.ndarray:
        """Return the energy of precomputed residuals and features.

        Parameters
        ----------
        residuals, features : array
            The results of `compute_residuals` and `compute_features`.

        Returns
        -------
        energy : array
            One value per row.
        """
        squares = np.einsum("...i,...i", residuals, residuals)
        prior = self.prior.energy(self.prior.transform.compute_block_norms(features))
        return self.noise.energy(squares, len(self.data)) + prior

    def energy(self, unknowns: np.ndarray) -> float:
        """Return the negative log posterior up to a constant, at the mode of inferred scales.

        Parameters
        ----------
        unknowns : array
            The unknowns ``u``, in their shape or flattened.

        Returns
        -------
        energy : float
            Infinite outside the bounds.
        """
        flat = np.ravel(unknowns)
        if np.any((flat < self.lower) | (flat > self.upper)):
            return np.inf
        return float(self.compute_energy(self.compute_residuals(flat), self.compute_features(flat)))

    def misfit(self, unknowns: np.ndarray) -> float:
        """Return the mean squared residual, in units of the noise variance.

        Parameters
        ----------
        unknowns : array
            The unknowns ``u``, in their shape or flattened.

        Returns
        -------
        misfit : float
            About 1 for the true unknowns.
        """
        if not isinstance(self.noise, GaussianNoise):
            raise ValueError("misfit requires a known noise level; use GaussianNoise.")
        residuals = self.compute_residuals(np.ravel(unknowns))
        return self.noise.precision * float(np.mean(residuals**2))

    def estimate_scales(self, unknowns: np.ndarray) -> Scales:
        """Return the known scales, and the conditional modes of the inferred ones.

        Parameters
        ----------
        unknowns : array, shape (n_unknowns,)
            The flattened unknowns.

        Returns
        -------
        scales : Scales
            The noise precision, and the weight of each block.
        """
        noise, prior, residual = self.noise, self.prior, self.compute_residuals(unknowns)
        if isinstance(noise, UnknownNoise):
            precision = 1 / float(noise.hyperprior.mode(residual @ residual / 2, len(residual) / 2))
        else:
            precision = noise.precision
        weights = prior.weights if isinstance(prior, Lp) else 1.0
        if isinstance(prior, Hypermodel):
            sizes = prior.transform.compute_block_norms(self.compute_features(unknowns)) ** prior.p
            weights = 1 / prior.hyperprior.mode(sizes, prior.count)
        return Scales(precision, np.full(prior.transform.n_blocks, weights, float))

    def __repr__(self) -> str:
        bounded = ", bounded" if self.bounded else ""
        return f"<InverseProblem | {len(self.data)} data, {self.prior}{bounded}>"
