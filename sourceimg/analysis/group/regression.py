"""Bayesian random-effects regression of the subjects' values, each with its own variance."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, softmax

N_GRID_POINTS = 120
# The grid of the between-subject SD ends at this multiple of the values' range.
MAX_RELATIVE_STD = 10.0


@dataclass(frozen=True, eq=False)
class Regression:
    """The posteriors of several data sets, as normal mixtures over the between-subject SD.

    Attributes
    ----------
    weights : array, shape (n_sets, n_grid_points)
        Zero for a set that cannot identify all terms.
    means, stds : array, shape (n_sets, n_grid_points, n_terms)
    pooled_values : array, shape (n_sets, n_subjects)
        The posterior mean of each subject's true value.
    """

    weights: np.ndarray
    means: np.ndarray
    stds: np.ndarray
    pooled_values: np.ndarray

    @property
    def probabilities_positive(self) -> np.ndarray:
        """The probability that each coefficient is positive, shape (n_sets, n_terms)."""
        return 0.5 + np.vecmat(self.weights, ndtr(self.means / self.stds) - 0.5)

    def draw_coefficients(self, n_draws: int, rng: np.random.Generator) -> np.ndarray:
        """Draw from the mixture of all sets, shape (n_draws, n_terms)."""
        indices = rng.choice(
            self.weights.size, n_draws, p=self.weights.ravel() / self.weights.sum()
        )
        selected = np.unravel_index(indices, self.weights.shape)
        return rng.normal(self.means[selected], self.stds[selected])


def fit_regression(
    design: np.ndarray, values: np.ndarray, variances: np.ndarray, mask: np.ndarray
) -> Regression:
    """Fit each row of ``values``, shape (n_sets, n_subjects), on the subjects in ``mask``.

    The coefficients have a flat prior. That of the between-subject SD ``ω`` is
    ``1 / √(ω² + s²)``, for the median variance ``s²``; as ``s`` vanishes it gives the t test.
    """
    scales = np.linalg.norm(design, axis=0)
    design, n_terms = design / scales, design.shape[1]
    products = (design[:, :, None] * design[:, None]).reshape(len(design), -1)
    ranks = np.linalg.matrix_rank((mask @ products).reshape(-1, n_terms, n_terms), tol=1e-10)
    is_identified = (ranks == n_terms) & (mask.sum(axis=1) > n_terms)
    extent = max(np.ptp(values[mask]), np.sqrt(np.median(variances[mask])), 1e-30)
    typical_std = max(np.sqrt(np.median(variances[mask])), 1e-3 * extent)
    steps = (np.arange(N_GRID_POINTS) + 0.5) / N_GRID_POINTS
    stds = typical_std * np.sinh(steps * np.arcsinh(MAX_RELATIVE_STD * extent / typical_std))

    total_variances = variances[:, None] + stds[:, None] ** 2
    precisions = (mask | ~is_identified[:, None])[:, None] / total_variances
    covariances = np.linalg.inv((precisions @ products).reshape(len(mask), -1, n_terms, n_terms))
    means = np.matvec(covariances, precisions * values[:, None] @ design)
    fitted = means @ design.T
    residuals = values[:, None] - fitted
    deviance = np.matvec(np.log(total_variances) + precisions * residuals**2, mask.astype(float))
    weights = softmax((np.linalg.slogdet(covariances).logabsdet - deviance) / 2, axis=1)
    pooled = np.vecmat(weights, fitted + stds[:, None] ** 2 * precisions * residuals)
    return Regression(
        weights * is_identified[:, None],
        means / scales,
        np.sqrt(np.diagonal(covariances, axis1=2, axis2=3)) / scales,
        np.where(is_identified[:, None], pooled, values),
    )
