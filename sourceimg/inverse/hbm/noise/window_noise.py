"""The noise of one window, as the estimates and summaries of its posterior use it."""

from dataclasses import dataclass

import numpy as np

from ....sensors.noise.temporal import compute_filter_correlation, compute_temporal_modes
from ...problem import WhitenedProblem


@dataclass(frozen=True, eq=False)
class WindowNoise:
    """What whitens one window after the problem's whitener, and what was inferred about its noise.

    Attributes
    ----------
    transform : array, shape (n_used, n_rows)
        Whitens the sum of all variance components.
    components : array, shape (n_times, n_components)
        Maps samples to the fitted temporal components, which have unit noise.
    sample_variances : array, shape (n_times,)
        The noise variance of each sample, of mean about one.
    level : float
        The noise variance along the lead fields, relative to ``noise_cov / nave``.
    model_error : float
        The RMS of the head-model error along the lead fields, relative to the signal's.
    distributed_variance : float
        The scale of the distributed currents' prior variance.
    distributed_fraction : float
        The fraction of the signal's energy along the lead fields that is distributed.
    discounted_channels : tuple of str
        These four are not inferred with ``calibrate=False``, nor stored in version 1 files.
    patch_transform : array, shape (n_used, n_rows) | None
        As ``transform``, without the error that the sources' extent causes. It is not stored.
    """

    transform: np.ndarray
    components: np.ndarray
    sample_variances: np.ndarray
    level: float = 1.0
    model_error: float = np.nan
    distributed_variance: float = 0.0
    distributed_fraction: float = np.nan
    discounted_channels: tuple[str, ...] = ()
    patch_transform: np.ndarray | None = None


def make_nominal_noise(problem: WhitenedProblem, samples: np.ndarray) -> WindowNoise:
    """Return the noise that ``noise_cov / nave`` and the filter band in ``info`` imply."""
    modes = compute_temporal_modes(compute_filter_correlation(problem.evoked.info, len(samples)))
    return WindowNoise(np.eye(problem.gain.shape[2]), modes.whitener, modes.sample_variances)
