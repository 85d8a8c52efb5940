"""Convergence diagnostics: R-hat and effective sample size (Vehtari et al. 2021)."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from arviz_stats.base import array_stats
from scipy import special, stats

from .._utils.parallel import parallel_map

MAX_RHAT = 1.02
MIN_ESS = 400


@dataclass(frozen=True, eq=False)
class Diagnostics:
    """Convergence diagnostics, as the worst case over the monitored quantities.

    Attributes
    ----------
    rhat : float
        The largest rank-normalised split R-hat.
    ess : float
        The smallest bulk effective sample size.
    converged : bool
        Whether R-hat is at most 1.02 and the effective sample size at least 400.
    traces : dict of array, shape (n_chains, n_draws)
        The monitored quantities.
    """

    rhat: float
    ess: float
    converged: bool
    traces: dict[str, np.ndarray]

    @classmethod
    def combine_runs(cls, runs: list[Diagnostics], prefix: str) -> Diagnostics:
        """Combine separate runs; their traces are numbered and truncated to a common length."""
        length = min(trace.shape[1] for run in runs for trace in run.traces.values())
        traces = {
            f"{prefix}{number}_{name}": trace[:, -length:]
            for number, run in enumerate(runs, 1)
            for name, trace in run.traces.items()
        }
        rhat, ess = max(run.rhat for run in runs), min(run.ess for run in runs)
        return cls(rhat, ess, all(run.converged for run in runs), traces)

    def to_arviz(self) -> Any:
        """Return the traces as an ``xarray.DataTree`` for ArviZ."""
        try:
            from arviz_base import from_dict
        except ImportError as error:
            raise ImportError("to_arviz requires ArviZ; run: pip install arviz-base") from error
        return from_dict({"posterior": self.traces})

    def __repr__(self) -> str:
        status = "converged" if self.converged else "NOT CONVERGED"
        return f"<Diagnostics | {status}, R-hat {self.rhat:.3f}, {self.ess:.0f} effective draws>"


def _compute_normal_scores(traces: np.ndarray) -> np.ndarray:
    """Rank-normalize all traces in one call, which is faster than ArviZ's loop over traces."""
    ranks = stats.rankdata(traces.reshape(len(traces), -1), axis=1)
    return special.ndtri((ranks - 3 / 8) / (ranks.shape[1] + 1 / 4)).reshape(traces.shape)


def compute_diagnostics(traces: dict[str, np.ndarray]) -> Diagnostics:
    """Compute R-hat and the effective sample size of ``traces``, each (n_chains, n_draws)."""
    # Round to single precision, so that rounding error in a constant trace is not ranked.
    stacked = np.stack(list(traces.values())).astype(np.float32).astype(float)
    varying = stacked[np.ptp(stacked, axis=(1, 2)) > 0]
    if len(varying) == 0:
        return Diagnostics(1.0, float(stacked[0].size), True, traces)
    folded = np.abs(varying - np.median(varying, axis=(1, 2), keepdims=True))
    bulk, tails = parallel_map(_compute_normal_scores, [varying, folded])
    with np.errstate(invalid="ignore", divide="ignore"):
        rhats = array_stats.rhat(np.concatenate([bulk, tails]), method="split")
    rhat = float(np.nanmax(rhats, initial=1.0))
    ess = float(np.min(array_stats.ess(bulk, method="mean")))
    return Diagnostics(rhat, ess, rhat <= MAX_RHAT and ess >= MIN_ESS, traces)
