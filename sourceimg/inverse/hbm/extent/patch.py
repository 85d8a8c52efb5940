"""The posterior of a source's patch, and the current that the patches carry."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ...problem import WhitenedProblem

# The variance of a patch's net moment along each axis that is not in its mean pattern, relative to
# the square of its total moment.
RESIDUAL_VARIANCE = 0.03


@dataclass(frozen=True, eq=False)
class Patch:
    """The locations that a source may cover.

    Attributes
    ----------
    locations : array of int, shape (n,)
    membership : array, shape (n,)
        The probability that each of them belongs to the source.
    amplitudes : array, shape (n,)
    moments : array, shape (n, 3)
        The expected norm and the expectation of their peak moments, in A·m. A dipole adds nothing
        to them.
    """

    locations: np.ndarray
    membership: np.ndarray
    amplitudes: np.ndarray
    moments: np.ndarray

    def scale(self, probability: float) -> Patch:
        """Return the patch of a source that exists with this ``probability``."""
        values = self.membership, self.amplitudes, self.moments
        return Patch(self.locations, *(np.float32(probability) * item for item in values))

    def expand_membership(self, n_locations: int) -> np.ndarray:
        """Return the probability of every location."""
        return np.bincount(self.locations, self.membership, n_locations).astype(np.float32)


def estimate_patch_unknowns(
    problem: WhitenedProblem, patches: Sequence[Patch], transform: np.ndarray, data: np.ndarray
) -> np.ndarray:
    """Return the unknowns of all locations for ``data`` (n_rows, n_times) that the patches cause.

    Each patch has its mean pattern with a free amplitude, plus independent currents in proportion
    to its amplitudes. ``transform`` whitens the noise.
    """
    covariance, terms = np.eye(len(transform)), []
    for patch in patches:
        gain = np.tensordot(problem.gain[patch.locations], transform.T, 1)
        pattern = np.vecmat(patch.moments, np.linalg.pinv(problem.space.basis[patch.locations]))
        variances = RESIDUAL_VARIANCE * patch.amplitudes * patch.amplitudes.sum(dtype=float)
        field, weighted = np.tensordot(pattern, gain), variances[:, None, None] * gain
        covariance += np.outer(field, field) + np.tensordot(weighted, gain, ((0, 1), (0, 1)))
        terms.append(weighted + pattern[..., None] * field)
    solution = np.linalg.solve(covariance, transform @ data)
    unknowns = np.zeros((*problem.gain.shape[:2], data.shape[1]))
    for patch, term in zip(patches, terms, strict=True):
        unknowns[patch.locations] += np.tensordot(term, solution, 1)
    return unknowns
