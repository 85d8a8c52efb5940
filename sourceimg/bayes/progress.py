"""The progress of Markov chains towards convergence."""

from collections.abc import Callable

from .._utils.progress import StatusCallback
from .diagnostics import MAX_RHAT, MIN_ESS, Diagnostics

# Takes a number of steps and, after a round, its `Diagnostics`.
type ProgressCallback = Callable[..., object]


class ConvergenceProgress:
    """A sampler's progress callback, which describes the run to ``set_message``."""

    def __init__(self, set_message: StatusCallback) -> None:
        self._set_message, self._step_count = set_message, 0
        self._status = f"warm-up, effective sample size 0 of {MIN_ESS}"
        self.name = "Sampling"

    def __call__(self, n_steps: int, diagnostics: Diagnostics | None = None) -> None:
        """Count ``n_steps`` more steps, and record the ``diagnostics`` of a completed round."""
        self._step_count += n_steps
        if diagnostics is not None:
            self._status = (
                f"effective sample size {diagnostics.ess:.0f} of {MIN_ESS}, "
                f"R-hat {diagnostics.rhat:.3f} (limit {MAX_RHAT})"
            )
        self._set_message(f"{self.name}: {self._status}, {self._step_count:,} steps")
