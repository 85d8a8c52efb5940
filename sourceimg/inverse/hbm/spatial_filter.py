"""The posterior as a linear inverse operator, for single trials and continuous data.

A filter with unit gain at a point collects all activity within its resolution there, so ongoing
rhythms would appear at the fitted sources. This one is the minimum-norm filter of the distributed
component instead, with more prior variance around the sources.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.spatial.distance import cdist

from ..._utils.parallel import compute_scatter_matrix, fill_in_chunks, multiply_blocks
from ..operator.inverse_operator import InverseOperator
from ..problem import WhitenedProblem
from .noise.priors import compute_distributed_weights
from .window_fit import WindowFit, get_strongest_fit

# The distributed component's power relative to the noise: the minimum-norm estimate's default.
DISTRIBUTED_SNR = 9.0
# A certain source multiplies the prior variance by this factor, in a Gaussian of this SD in metres.
SOURCE_WEIGHT, SOURCE_STD = 3.0, 0.01


def _compute_source_proximity(problem: WhitenedProblem, fit: WindowFit) -> np.ndarray:
    """Return the expected number of sources around each component."""
    centres = problem.space.positions[problem.source_model.centres]
    active, counts = np.unique(fit.get_active_draws().locations, return_counts=True)

    def compute_chunk(chunk: slice) -> np.ndarray:
        squares = cdist(centres[chunk], centres[active], "sqeuclidean")
        return np.exp(-squares / (2 * SOURCE_STD**2)) @ counts / len(fit.draws)

    return fill_in_chunks(np.empty(len(centres)), compute_chunk)


def make_posterior_operator(problem: WhitenedProblem, fits: Sequence[WindowFit]) -> InverseOperator:
    """Weight by the sources of all windows, with the noise of that of highest log likelihood."""
    fit = get_strongest_fit(fits)
    proximity = np.max([_compute_source_proximity(problem, item) for item in fits], axis=0)
    gain = multiply_blocks(problem.gain, fit.noise.transform.T)
    variances = compute_distributed_weights(problem)
    variances *= DISTRIBUTED_SNR * gain.shape[2] / np.einsum("iom,iom,i", gain, gain, variances)
    variances *= 1 + (SOURCE_WEIGHT - 1) * np.minimum(proximity, 1)
    covariance = np.eye(gain.shape[2]) + compute_scatter_matrix(gain, variances)
    blocks = problem.source_model.scatter_components(gain * variances[:, None, None])
    factor = np.linalg.solve(covariance, fit.noise.transform)
    return replace(InverseOperator.from_whitened(problem.forward, blocks, factor), method="hbm")
