"""Error metrics for images, and MCMC diagnostics for the scenarios' tables."""

import numpy as np

from ..bayes.sampling.autocorrelation import autocorrelation_time
from ..bayes.sampling.samples import Samples

# With fewer effective draws, an autocorrelation time cannot be estimated reliably.
MIN_EFFECTIVE_DRAWS = 20
# The title of the table with the rows of `summarize_diagnostics`.
DIAGNOSTICS_TABLE = (
    "MCMC diagnostics. The chains share a start, so regions that none explored are missing from\n"
    "the CM and the CStd, undetected. Above an R-hat of 1.02, read the images as qualitative."
)


def compute_relative_error(actual: np.ndarray, expected: np.ndarray) -> float:
    """Return ``‖actual - expected‖ / ‖expected‖``."""
    return float(np.linalg.norm(actual - expected) / np.linalg.norm(expected))


def compute_correlation(first: np.ndarray, second: np.ndarray) -> float:
    """Return Pearson's correlation over the pixels."""
    return float(np.corrcoef(first.ravel(), second.ravel())[0, 1])


def downsample_image(image: np.ndarray, size: int) -> np.ndarray:
    """Return the means of a square image over ``size × size`` blocks."""
    return image.reshape(size, len(image) // size, size, -1).mean(axis=(1, 3))


def measure_autocorrelation_time(trace: np.ndarray) -> float | None:
    """Return the integrated autocorrelation time, or ``None`` if ``trace`` is too short."""
    time = autocorrelation_time(trace)
    return time if trace.size / (2 * time) >= MIN_EFFECTIVE_DRAWS else None


def compute_ratio(first: float | None, second: float | None) -> float | None:
    """Return ``first / second``, or ``None`` if either is ``None``."""
    return None if first is None or second is None else first / second


def estimate_monte_carlo_error(run: Samples) -> float:
    """Return the norm of the posterior mean's standard error, from the between-chain variance."""
    return float(np.sqrt(run.chain_means.var(axis=0, ddof=1).sum() / len(run.chain_means)))


def summarize_diagnostics(run: Samples) -> dict[str, str | float]:
    """Return the Monte Carlo error, effective sample size and R-hat of ``run`` as table cells."""
    error = estimate_monte_carlo_error(run)
    return {
        "draws": "{} x {}".format(*run.traces["energy"].shape),
        "CM's relative error": error / float(np.linalg.norm(run.cm)),
        "effective draws a pixel": float(np.sum(run.cstd**2)) / error**2,
        "R-hat": run.diagnostics.rhat,
    }


def compute_field_errors(actual: np.ndarray, expected: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each column's RDM (0 to 2) and magnitude error, ``|norm ratio - 1|``."""
    norms = np.linalg.norm(actual, axis=0), np.linalg.norm(expected, axis=0)
    rdm = np.linalg.norm(actual / norms[0] - expected / norms[1], axis=0)
    return rdm, abs(norms[0] / norms[1] - 1)
