"""Additive Gaussian noise, of known covariance (thesis 3.1) or unknown level (3.6.2)."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import LinearOperator, aslinearoperator

from ..._utils.docs import fill_doc
from ..checks import check_positive, to_real_array
from ..operators.matrices import Operator, to_sparse_matrix
from .hyperpriors import Hyperprior


@dataclass(frozen=True, eq=False)
class GaussianNoise:
    """Zero-mean Gaussian noise. Set exactly one of ``std`` and ``covariance``.

    Parameters
    ----------
    std : float | array
        One standard deviation for all data, or one for each.
    covariance : array, shape (n_data, n_data)
        The covariance matrix of the flattened data.
    """

    std: float | np.ndarray | None = None
    covariance: np.ndarray | None = None

    def __post_init__(self) -> None:
        if (self.std is None) == (self.covariance is None):
            raise ValueError("GaussianNoise requires exactly one of std and covariance.")
        if self.std is not None:
            check_positive(std=self.std)

    @property
    def precision(self) -> float:
        """The noise precision after `whiten_system`, which does not rescale for a scalar std."""
        return 1.0 if self.std is None or np.ndim(self.std) else 1 / float(self.std) ** 2

    @fill_doc
    def whiten_system(self, operator: Operator, data: np.ndarray) -> tuple[Operator, np.ndarray]:
        """Return the operator and flat data of an equivalent problem with white noise.

        Parameters
        ----------
        %(system)s

        Returns
        -------
        operator, data : array
            Those of the problem with white noise; the data are flattened.
        """
        if self.std is None:
            cholesky_factor = self._factorize_covariance(data.size)
            dense = to_sparse_matrix(operator).toarray()
            augmented = np.c_[dense, data.ravel()]
            whitened = linalg.solve_triangular(cholesky_factor, augmented, lower=True)
            return np.ascontiguousarray(whitened[:, :-1]), whitened[:, -1].copy()
        if np.ndim(self.std) == 0:
            return operator, data.ravel()
        if np.shape(self.std) not in (data.shape, (data.size,)):
            expected = f"a scalar or have the shape of data, {data.shape}"
            raise ValueError(f"std must be {expected}, got shape {np.shape(self.std)}.")
        scaling = sparse.diags_array(1 / np.ravel(self.std), format="csc")
        left = aslinearoperator(scaling) if isinstance(operator, LinearOperator) else scaling
        return left @ operator, scaling @ data.ravel()

    def _factorize_covariance(self, n_data: int) -> np.ndarray:
        covariance = to_real_array("covariance", self.covariance)
        if covariance.shape != (n_data, n_data):
            raise ValueError(f"covariance must be {n_data} × {n_data}, got {covariance.shape}.")
        std = np.sqrt(np.abs(np.diag(covariance)))
        if np.any(np.abs(covariance - covariance.T) > 1e-6 * np.outer(std, std)):
            raise ValueError("covariance must be symmetric.")
        try:
            return linalg.cholesky(covariance, lower=True)
        except linalg.LinAlgError as error:
            raise ValueError(
                "covariance must be positive definite; regularize it, or project the data and "
                "the operator onto its range."
            ) from error

    @fill_doc
    def energy(self, squares: np.ndarray, n_data: int) -> np.ndarray:
        """Return the negative log likelihood, up to a constant.

        Parameters
        ----------
        %(residual_squares)s

        Returns
        -------
        energy : array
            In the shape of ``squares``.
        """
        return self.precision * squares / 2


@dataclass(frozen=True)
class UnknownNoise:
    """White noise whose variance is inferred.

    Parameters
    ----------
    hyperprior : InverseGamma | Gamma | LogNormal
        The prior of the variance.
    """

    hyperprior: Hyperprior

    def __post_init__(self) -> None:
        if not isinstance(self.hyperprior, Hyperprior):
            raise TypeError("hyperprior must be an InverseGamma, a Gamma or a LogNormal.")

    @fill_doc
    def whiten_system(self, operator: Operator, data: np.ndarray) -> tuple[Operator, np.ndarray]:
        """Return the operator and the flat data.

        Parameters
        ----------
        %(system)s

        Returns
        -------
        operator, data : array
            Those of the problem with white noise; the data are flattened.
        """
        return operator, data.ravel()

    @fill_doc
    def energy(self, squares: np.ndarray, n_data: int) -> np.ndarray:
        """Return the joint energy of the residuals and the conditional mode of their variance.

        Parameters
        ----------
        %(residual_squares)s

        Returns
        -------
        energy : array
            In the shape of ``squares``.
        """
        return self.hyperprior.compute_min_energy(squares / 2, n_data / 2)


NoiseModel = GaussianNoise | UnknownNoise
