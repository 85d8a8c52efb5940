"""Run plans concurrently, computing each step that is missing from the cache once."""

import errno
import os
import time
from collections import deque
from collections.abc import Generator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .cache import CacheEntry, Step, execute_step, get_input_stamps, read_entry
from .progress import log_message, log_status
from .workers import Workers


@dataclass(frozen=True)
class StepFailure:
    """The error message of a failed step."""

    message: str


type StepOutcome = CacheEntry | StepFailure
# A plan yields steps that can run at once, and is sent their outcomes under the same names.
type Plan[Result] = Generator[dict[Any, Step], dict[Any, StepOutcome], Result]


class Scheduler:
    """Runs plans to completion.

    Attributes
    ----------
    computed : list of str
        The titles of the steps that were not in the cache.
    """

    def __init__(self, cache: Path, workers: Workers) -> None:
        self._cache, self._workers = cache, workers
        self._outcomes: dict[str, StepOutcome] = {}
        self._running: dict[Future, tuple[str, str]] = {}
        self.computed: list[str] = []

    @property
    def used_keys(self) -> list[str]:
        """The keys of all steps that the plans requested."""
        return sorted(self._outcomes)

    @property
    def used_paths(self) -> list[Path]:
        """The files of all cache entries that the plans received."""
        entries = (entry for entry in self._outcomes.values() if isinstance(entry, CacheEntry))
        return [path for entry in entries for path in entry.paths]

    def run_plans[Result](self, plans: list[Plan[Result]]) -> list[Result]:
        """Run the plans and return their return values, in order."""
        results: dict[int, Result] = {}
        waiting: dict[int, dict[Any, str]] = {}
        unstarted = deque(range(len(plans)))
        while len(results) < len(plans):
            ready = [i for i, keys in waiting.items() if self._outcomes.keys() >= {*keys.values()}]
            outcomes: Any = None
            if ready:
                index = ready[0]
                outcomes = {name: self._outcomes[key] for name, key in waiting.pop(index).items()}
            elif unstarted:
                index = unstarted.popleft()
            else:
                self._collect_outcomes(timeout=None)
                continue
            try:
                steps = plans[index].send(outcomes)
            except StopIteration as end:
                results[index] = end.value
            else:
                waiting[index] = self._submit_steps(steps, len(plans) - len(results))
        return [results[index] for index in range(len(plans))]

    def _submit_steps(self, steps: dict[Any, Step], n_plans: int) -> dict[Any, str]:
        keys = {name: step.key for name, step in steps.items()}
        started = {key for key, _ in self._running.values()}
        missing = {}
        for name, key in keys.items():
            if key in self._outcomes or key in started:
                continue
            if entry := read_entry(steps[name], self._cache / key):
                self._outcomes[key] = entry
            else:
                missing[key] = steps[name]
                if (self._cache / key).exists():
                    log_message(f"The cache entry {key} is damaged, and is recomputed.")
        for key, step in missing.items():
            n_jobs = self._workers.get_n_jobs(max(n_plans, len(started) + len(missing)))
            self.computed.append(step.title)
            log_message(f"{step.title} ...")
            future = self._workers.executor.submit(
                _execute_timed, step, self._cache / key, n_jobs, get_input_stamps(step.inputs)
            )
            self._running[future] = key, step.title
            self._collect_outcomes(timeout=0)
        return keys

    def _collect_outcomes(self, timeout: float | None) -> None:
        for future in wait(self._running, timeout, FIRST_COMPLETED).done:
            key, title = self._running.pop(future)
            error = future.exception()
            if error is None:
                self._outcomes[key], seconds = future.result()
                if seconds >= 1:
                    log_message(f"{title} took {seconds:.0f} s")
            elif os.environ.get("SOURCEIMG_TRACEBACK") or is_full_disk(error):
                raise error
            else:
                self._outcomes[key] = StepFailure(describe_error(error))
                log_message(f"{title} failed: {describe_error(error)}")


def _execute_timed(step: Step, *arguments: Any) -> tuple[CacheEntry, float]:
    start = time.perf_counter()
    # Concurrent steps share standard error, so they cannot redraw a line.
    with log_status(f"{step.title}: "):
        return execute_step(step, *arguments), time.perf_counter() - start


def describe_error(error: BaseException) -> str:
    """Format an error as one line, with its type only if that is unexpected."""
    text = " ".join(str(error).splitlines())
    expected = text and isinstance(error, ValueError | OSError | RuntimeError | ImportError)
    return text if expected else f"{type(error).__name__}: {text}"


def is_full_disk(error: BaseException | None) -> bool:
    """Return whether an error or its context reports a full disk, quota or size limit."""
    if error is None:
        return False
    full = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
    return full or is_full_disk(error.__context__)
