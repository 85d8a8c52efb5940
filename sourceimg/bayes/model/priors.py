"""Priors ``p(u) ∝ exp(-energy)``, built on the norms ``t`` of a transform's blocks (3.2, 3.3)."""

from dataclasses import dataclass, field
from math import prod

import numpy as np

from ..._utils.checks import check_type
from ..._utils.docs import fill_doc
from ..checks import check_positive, to_real_array
from ..operators.transforms import Shape, Transform, compute_haar_scales, differences, haar
from .hyperpriors import Hyperprior

_TRANSFORM_HINT = "the result of identity, differences, haar or linear_transform"


@dataclass(frozen=True, eq=False)
@fill_doc
class Lp:
    """The ℓp and ℓp^q priors and their block forms: ``lam · (Σ weights · tᵖ)^(q/p)`` (3.14).

    Parameters
    ----------
    %(transform)s
    lam : float
        The regularization parameter λ.
    p : float
        The inner exponent. 2 gives the Gaussian prior.
    q : float | None
        The outer exponent. ``None`` is ``p``.
    weights : array | float
        One positive weight for all blocks, or one for each.
    """

    transform: Transform
    lam: float
    p: float = 1
    q: float | None = None
    weights: np.ndarray | float = field(default=1.0, repr=False)

    def __post_init__(self) -> None:
        check_type("transform", self.transform, Transform, _TRANSFORM_HINT)
        check_positive(lam=self.lam, p=self.p, weights=self.weights)
        check_positive(q=self.p if self.q is None else self.q)
        if np.ndim(self.lam):
            raise ValueError("lam must be a scalar, got an array; weights sets per-block values.")
        if np.shape(self.weights) not in ((), (self.transform.n_blocks,)):
            raise ValueError(
                f"weights must be a scalar or of shape ({self.transform.n_blocks},), "
                f"got shape {np.shape(self.weights)}."
            )

    @property
    def outer_power(self) -> float:
        """``q / p``."""
        return 1.0 if self.q is None else self.q / self.p

    @fill_doc
    def total(self, norms: np.ndarray) -> np.ndarray:
        """Return ``Σ weights · tᵖ``.

        Parameters
        ----------
        %(norms)s

        Returns
        -------
        total : array, shape (...)
            The sum over the blocks.
        """
        return np.sum(norms**self.p * self.weights, axis=-1)

    @fill_doc
    def energy(self, norms: np.ndarray) -> np.ndarray:
        """Return the negative log prior, up to a constant.

        Parameters
        ----------
        %(norms)s

        Returns
        -------
        energy : array, shape (...)
            The energy of all blocks.
        """
        return self.lam * self.total(norms) ** self.outer_power


@dataclass(frozen=True, eq=False)
@fill_doc
class StudentT:
    """The product t_p prior: ``(nu + 1) / p · Σ log(1 + tᵖ / (nu · theta))`` (3.53).

    The default ``nu`` and ``p`` give the product Cauchy prior.

    Parameters
    ----------
    %(transform)s
    theta : float
        The scale parameter.
    nu : float
        The degrees of freedom.
    p : float
        The exponent of the norms ``t``.
    """

    transform: Transform
    theta: float
    nu: float = 1
    p: float = 2

    def __post_init__(self) -> None:
        check_type("transform", self.transform, Transform, _TRANSFORM_HINT)
        check_positive(theta=self.theta, nu=self.nu, p=self.p)

    @fill_doc
    def energy(self, norms: np.ndarray) -> np.ndarray:
        """Return the negative log prior, up to a constant.

        Parameters
        ----------
        %(norms)s

        Returns
        -------
        energy : array, shape (...)
            The sum over the blocks.
        """
        return (self.nu + 1) / self.p * np.log1p(norms**self.p / (self.nu * self.theta)).sum(-1)


@dataclass(frozen=True, eq=False)
@fill_doc
class Hypermodel:
    """The ℓp hypermodel: ``Σ tᵖ / γ``, with one scale ``γ`` per block (3.42).

    For ``p = 2``, ``γ`` is twice a variance, as in the thesis.

    Parameters
    ----------
    %(transform)s
    hyperprior : InverseGamma | Gamma | LogNormal
        The prior of each scale.
    p : float
        The exponent of the norms ``t``.
    """

    transform: Transform
    hyperprior: Hyperprior
    p: float = 2

    def __post_init__(self) -> None:
        check_type("transform", self.transform, Transform, _TRANSFORM_HINT)
        check_positive(p=self.p)
        if not isinstance(self.hyperprior, Hyperprior):
            raise TypeError("hyperprior must be an InverseGamma, a Gamma or a LogNormal.")

    @property
    def count(self) -> float:
        """The power of ``1 / γ`` that normalises a block's density."""
        return self.transform.block_size / self.p

    @fill_doc
    def energy(self, norms: np.ndarray) -> np.ndarray:
        """Return the joint energy of the block norms and the conditional modes of their scales.

        Parameters
        ----------
        %(norms)s

        Returns
        -------
        energy : array, shape (...)
            The sum over the blocks.
        """
        return self.hyperprior.compute_min_energy(norms**self.p, self.count).sum(-1)


Prior = Lp | StudentT | Hypermodel


@fill_doc
def cauchy(transform: Transform, theta: float) -> StudentT:
    """Return the product Cauchy prior, ``Σ log(1 + t² / theta)`` (3.29).

    Parameters
    ----------
    %(transform)s
    theta : float
        The scale parameter.

    Returns
    -------
    prior : StudentT
        With ``nu = 1`` and ``p = 2``.
    """
    return StudentT(transform, theta)


@fill_doc
def total_variation(
    shape: Shape, lam: float, *, isotropic: bool = True, p: float = 1, q: float | None = None
) -> Lp:
    """Return the TV prior (3.22, 3.24), or its p-TV and q-TV forms.

    The differences are not scaled by the grid: in 2D, multiply ``lam`` by a pixel's side to keep
    the MAP estimate as the grid is refined.

    Parameters
    ----------
    %(shape)s
    lam : float
        The regularization parameter λ.
    isotropic : bool
        Whether a pixel's differences along all axes are penalised together.
    p, q : float
        The exponents, as in `Lp`.

    Returns
    -------
    prior : Lp
        On the features of `differences`.
    """
    return Lp(differences(shape, isotropic), lam, p, q)


@fill_doc
def besov(shape: Shape, lam: float, *, p: float = 1, smoothness: float = 1) -> Lp:
    """Return the Besov prior in Haar wavelets (3.25), for a function on the unit cube.

    Scale ``j`` has the weight ``2^(j (smoothness + d/2 - d/p))`` in ``d`` dimensions. The wavelets
    have unit norm as functions, so ``lam`` is independent of the discretization.

    Parameters
    ----------
    %(shape)s
    lam : float
        The regularization parameter λ.
    p : float
        The exponent of the norms ``t``.
    smoothness : float
        The order of the Besov space.

    Returns
    -------
    prior : Lp
        On the coefficients of `haar`.
    """
    check_positive(p=p)
    transform = haar(shape)
    growth = to_real_array("smoothness", smoothness) + len(transform.shape) * (1 / 2 - 1 / p)
    weights = 2.0 ** (growth * compute_haar_scales(shape)) / np.sqrt(prod(transform.shape))
    return Lp(transform, lam, p, weights=weights**p)
