"""The result of `sample`."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..diagnostics import Diagnostics, compute_diagnostics


@dataclass(frozen=True, eq=False)
class Samples:
    """Summaries of posterior draws. Images have the shape of the unknowns.

    Attributes
    ----------
    cm, cstd : array
        The conditional mean and standard deviation.
    chain_means : array, shape (n_chains, ...)
        The mean of each chain. Their dispersion shows the Monte Carlo error.
    interval : array, shape (2, ...) | None
        The limits of the central credible intervals, if requested.
    above : dict of array
        For each threshold, the probability of exceeding it.
    means : dict of array
        The posterior mean of each feature.
    traces : dict of array, shape (n_chains, n_draws)
        The requested traces, the ``"energy"``, a fixed random ``"projection"`` of the unknowns, and
        the ``"noise_std"`` if it is inferred.
    burn_in_energy : array, shape (n_chains, burn_in)
    draws : array, shape (n_chains, keep, ...)
        The draws requested with ``keep``.
    last : array, shape (n_chains, ...)
        Each chain's last draw. Pass it as ``start`` to continue sampling.
    """

    cm: np.ndarray
    cstd: np.ndarray
    chain_means: np.ndarray
    interval: np.ndarray | None
    above: dict[float, np.ndarray]
    means: dict[str, np.ndarray]
    traces: dict[str, np.ndarray]
    burn_in_energy: np.ndarray
    draws: np.ndarray
    last: np.ndarray

    @cached_property
    def diagnostics(self) -> Diagnostics:
        """The largest R-hat and the smallest effective sample size over the traces."""
        # Centre the traces, since the diagnostics round them to single precision.
        centred = {name: trace - trace.mean() for name, trace in self.traces.items()}
        return compute_diagnostics(centred)

    def __repr__(self) -> str:
        n_chains, n_draws = self.traces["energy"].shape
        return f"<Samples | {n_chains} × {n_draws} draws of {self.cm.shape}, {self.diagnostics}>"
