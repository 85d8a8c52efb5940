"""Hyperpriors for positive scales ``γ`` (thesis 3.3.2), and their conditional modes.

Given the unknowns, a scale has the energy ``size / γ + count · log γ`` plus its hyperprior's.
For a block of ``d`` features in an ℓp hypermodel, ``size`` is ``‖block‖ᵖ`` and ``count`` is
``d / p``. For a noise variance, they are ``‖residual‖² / 2`` and ``n_data / 2``.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
from scipy import special

from ..._utils.docs import fill_doc
from ..checks import check_positive, to_real_array

MIN_SCALE = 1e-150  # keeps the inverse of a scale finite

# The energy  a / γ + b γ + c log γ + d (log γ)²,  as (a, b, c, d).
EnergyCoefficients = tuple[float, float, float, float]


class Hyperprior(ABC):
    """A prior distribution for a positive scale."""

    @property
    @abstractmethod
    def coefficients(self) -> EnergyCoefficients:
        """The coefficients of its energy."""

    @abstractmethod
    @fill_doc
    def mode(self, size: np.ndarray, count: float) -> np.ndarray:
        """Return the conditional mode of the scales.

        Parameters
        ----------
        %(conditional_scales)s

        Returns
        -------
        scales : array
            In the shape of ``size``.
        """

    @fill_doc
    def compute_min_energy(self, size: np.ndarray, count: float) -> np.ndarray:
        """Return the energy at the conditional mode of the scales.

        Parameters
        ----------
        %(conditional_scales)s

        Returns
        -------
        energy : array
            In the shape of ``size``.
        """
        inverse, linear, log, log_squared = self.coefficients
        scale = self.mode(size, count)
        logarithm = np.log(scale)
        slope = log + count + log_squared * logarithm
        return (inverse + size) / scale + linear * scale + slope * logarithm


@dataclass(frozen=True)
class _ShapeAndScale(Hyperprior):
    alpha: float
    beta: float

    def __post_init__(self) -> None:
        check_positive(alpha=self.alpha, beta=self.beta)


class InverseGamma(_ShapeAndScale):
    """``p(γ) ∝ γ^(-alpha - 1) exp(-beta / γ)`` (3.46).

    Parameters
    ----------
    alpha, beta : float
        The shape and the scale.
    """

    @property
    def coefficients(self) -> EnergyCoefficients:
        return self.beta, 0.0, self.alpha + 1.0, 0.0

    def mode(self, size: np.ndarray, count: float) -> np.ndarray:
        return (size + self.beta) / (self.alpha + 1 + count)


class Gamma(_ShapeAndScale):
    """``p(γ) ∝ γ^(alpha - 1) exp(-γ / beta)`` (3.48).

    Parameters
    ----------
    alpha, beta : float
        The shape and the scale.
    """

    @property
    def coefficients(self) -> EnergyCoefficients:
        return 0.0, 1 / self.beta, 1.0 - self.alpha, 0.0

    def mode(self, size: np.ndarray, count: float) -> np.ndarray:
        half = (self.alpha - 1 - count) * self.beta / 2
        total = abs(half) + np.sqrt(half**2 + size * self.beta)
        # (4.106), rearranged to avoid cancellation.
        return np.maximum(total if half >= 0 else size * self.beta / total, MIN_SCALE)


@dataclass(frozen=True)
class LogNormal(Hyperprior):
    """The log-normal hyperprior (3.49).

    Parameters
    ----------
    mu, sigma : float
        The mean and the standard deviation of ``log γ``.
    """

    mu: float
    sigma: float

    def __post_init__(self) -> None:
        to_real_array("mu", self.mu)
        check_positive(sigma=self.sigma)

    @property
    def coefficients(self) -> EnergyCoefficients:
        return 0.0, 0.0, 1 - self.mu / self.sigma**2, 0.5 / self.sigma**2

    def mode(self, size: np.ndarray, count: float) -> np.ndarray:
        # With log_min the mode of log γ at size 0, t = log γ - log_min solves
        # t + log t = log(size σ²) - log_min.
        log_min = self.mu - (1 + count) * self.sigma**2
        excess = special.wrightomega(np.log(np.maximum(size * self.sigma**2, 1e-300)) - log_min)
        return np.maximum(np.exp(log_min + excess), MIN_SCALE)
