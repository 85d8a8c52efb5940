"""The single-dipole scan: a least-squares fit at every location and sample."""

import mne
import numpy as np

from ..._utils.docs import fill_doc
from ..._utils.parallel import multiply_blocks, thread_pool
from ...sensors.noise.whitening import Rank
from ..options import MethodOptions
from ..orientation import Loose
from ..problem import EvokedOrEpochs, WhitenedProblem, make_problem
from ..result import FitResult

# Orientations below this fraction of a location's largest power have zero gain, such as the
# radial one of MEG in a sphere after single-precision rounding.
MIN_RELATIVE_POWER = 1e-10
# The number of (location, sample) pairs that `scan_dipoles` holds in memory.
BATCH_SIZE = 2_000_000


def compute_inverse_sqrt(blocks: np.ndarray, rtol: float = MIN_RELATIVE_POWER) -> np.ndarray:
    """Return each block's symmetric pseudo-inverse square root, with eigenvalue cutoff ``rtol``."""
    eigenvalues, vectors = np.linalg.eigh(blocks)
    scale = np.where(eigenvalues > rtol * eigenvalues[:, -1:], eigenvalues, np.inf) ** -0.5
    return (vectors * scale[:, None]) @ vectors.mT


def _fit_dipoles(
    problem: WhitenedProblem, roots: np.ndarray, data: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the percentage of the data's energy explained, and the head-frame moments."""
    explained = roots @ multiply_blocks(problem.gain, data)
    energy = np.maximum(np.sum(data**2, axis=0), 1e-300)
    goodness = 100 * np.einsum("iot,iot->it", explained, explained) / energy
    return goodness, problem.space.to_head(roots @ explained)


def _normalize_moments(moments: np.ndarray) -> np.ndarray:
    return moments / np.maximum(np.linalg.norm(moments, axis=1, keepdims=True), 1e-300)


def _select_best(goodness: np.ndarray, moments: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return the best location at each sample, with its goodness of fit and moment."""
    locations, samples = goodness.argmax(axis=0), np.arange(goodness.shape[1])
    return locations, goodness[locations, samples], moments[locations, :, samples]


def _make_dipoles(
    problem: WhitenedProblem, locations: np.ndarray, goodness: np.ndarray, moments: np.ndarray
) -> mne.Dipole:
    positions, amplitudes = problem.space.positions[locations], np.linalg.norm(moments, axis=1)
    return mne.Dipole(problem.times, positions, amplitudes, _normalize_moments(moments), goodness)


def fit_dipole_scan(problem: WhitenedProblem, options: MethodOptions) -> FitResult:
    """Compute the goodness-of-fit map, in percent, and the best dipoles in one scan."""
    roots = compute_inverse_sqrt(problem.gain @ problem.gain.mT)
    goodness, moments = _fit_dipoles(problem, roots, problem.data)
    dipoles = _make_dipoles(problem, *_select_best(goodness, moments))
    vectors = _normalize_moments(moments) * goodness[:, None]
    return FitResult(problem, vectors, goodness, dipoles=dipoles)


@fill_doc
@thread_pool()
def scan_dipoles(
    evoked: EvokedOrEpochs,
    forward: mne.Forward,
    noise_cov: mne.Covariance | None = None,
    *,
    tmin: float | None = None,
    tmax: float | None = None,
    loose: Loose = "auto",
    rank: Rank = None,
) -> mne.Dipole:
    """Find, at each sample, the location whose dipole best explains the whitened data.

    Parameters
    ----------
    %(evoked)s
    %(forward)s
    %(noise_cov)s
    %(tmin_tmax)s
    %(loose)s
        Any nonzero value leaves the dipole's orientation free.
    %(rank)s

    Returns
    -------
    dipoles : mne.Dipole
        In the head frame, with amplitudes in A·m and goodness of fit in percent.

    Examples
    --------
    >>> dipoles = sourceimg.scan_dipoles(evoked, forward, noise_cov, tmin=0.08, tmax=0.11)
    >>> dipoles.pos[dipoles.gof.argmax()]
    """
    options = MethodOptions.from_mapping(dict(tmin=tmin, tmax=tmax, loose=loose, rank=rank))
    problem = make_problem(evoked, forward, noise_cov, **options.problem_options)
    roots, data = compute_inverse_sqrt(problem.gain @ problem.gain.mT), problem.data
    step = max(1, BATCH_SIZE // len(roots))
    batches = [
        _select_best(*_fit_dipoles(problem, roots, data[:, start : start + step]))
        for start in range(0, data.shape[1], step)
    ]
    return _make_dipoles(problem, *map(np.concatenate, zip(*batches, strict=True)))
