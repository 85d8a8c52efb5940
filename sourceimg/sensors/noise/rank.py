"""The rank and span of data after referencing, projectors, ICA, interpolation or SSS."""

import mne
import numpy as np

# Eigenvalues this far below the largest are rounding errors of single-precision files.
ROUNDING_TOLERANCE = 1e-11
# A ratio this large between small consecutive eigenvalues marks the start of the null space.
MIN_EIGENVALUE_GAP = 1e3
# An artefact can cause a gap after the first eigenvalues; the null space lies below this ratio.
NULL_SPACE_TOLERANCE = 1e-7
# Evenly spaced samples per channel that suffice to estimate the span.
RANK_SAMPLES_PER_CHANNEL = 6


def get_maxwell_rank(info: mne.Info) -> int | None:
    """Return the number of components that Maxwell filtering left, if there was any."""
    ranks = [step["max_info"].get("sss_info", {}).get("nfree") for step in info["proc_history"]]
    return min(filter(None, ranks), default=None)


def _find_last_eigenvalue_gap(eigenvalues: np.ndarray) -> int | None:
    above, below, largest = eigenvalues[:-1], eigenvalues[1:], eigenvalues[0]
    is_gap = (above > MIN_EIGENVALUE_GAP * below) & (above > ROUNDING_TOLERANCE * largest)
    is_gap &= below < NULL_SPACE_TOLERANCE * largest
    return int(np.flatnonzero(is_gap)[-1]) + 1 if is_gap.any() else None


def estimate_rank(eigenvalues: np.ndarray) -> int:
    """Count the descending `eigenvalues` above rounding error and above the last gap, if any."""
    significant = eigenvalues[eigenvalues > ROUNDING_TOLERANCE * eigenvalues[0]]
    return _find_last_eigenvalue_gap(significant) or len(significant)


def estimate_data_span(samples: np.ndarray) -> np.ndarray | None:
    """Return an orthonormal basis of the samples' span, or ``None`` if they show no loss of rank.

    Short or narrowly filtered data have a low rank too, but theirs grows with every sample. So a
    span counts only if the first three quarters of the samples already fill it.

    Parameters
    ----------
    samples : array, shape (n_channels, n_samples)
        In the order of time, with the sensor types scaled alike.
    """
    first, last = np.split(samples, [3 * samples.shape[1] // 4], axis=1)
    early = first @ first.T
    scatter = early + last @ last.T
    eigenvalues = np.linalg.eigvalsh(scatter)[::-1]
    rank = _find_last_eigenvalue_gap(eigenvalues)
    if rank is None:
        return None
    if np.linalg.eigvalsh(early)[-rank] < eigenvalues[rank - 1] / MIN_EIGENVALUE_GAP:
        return None
    return np.linalg.eigh(scatter)[1][:, -rank:]


def subsample_trials(trials: np.ndarray, picks: np.ndarray, limit: int) -> np.ndarray:
    """Return at most ``limit`` samples, shape (n_picks, n), spread evenly over trials and time."""
    total = len(trials) * trials.shape[2]
    samples = np.linspace(0, total - 1, min(total, limit)).astype(int)
    trial, time = np.divmod(samples, trials.shape[2])
    return trials[trial, :, time].T[picks]
