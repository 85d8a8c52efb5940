"""Run a study's cases in cached batches, on local cores or a cluster."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import mne
import numpy as np
from joblib import cpu_count
from scipy.spatial import KDTree

from ..._utils.parallel import thread_pool
from ...pipeline.engine.cache import CacheEntry, Step
from ...pipeline.engine.hashing import FileHashes
from ...pipeline.engine.progress import log_message
from ...pipeline.engine.scheduler import Plan, Scheduler, StepFailure
from ...pipeline.engine.workers import connect_cluster_workers, start_local_workers
from ...pipeline.output.manifest import CACHE_DIRECTORY
from ...sensors.file_readers import read_forward
from ..outcome import ScenarioSettings, TableRow
from .cases import Scores
from .fem_forwards import make_template_fem_forwards
from .setup import (
    StudySetup,
    make_helmet_info,
    make_template_forwards,
    make_thesis_info,
    split_forward,
)

SENSOR_LAYOUTS = {"thesis": make_thesis_info, "helmet": make_helmet_info}
_FORWARD_FILES = ("inversion-fwd.fif", "truth-fwd.fif")
# Simulation and inversion locations closer than this, in metres, count as identical.
_MIN_LOCATION_DISTANCE = 1e-4


@contextmanager
def open_scheduler(settings: ScenarioSettings) -> Iterator[Scheduler]:
    """Yield a scheduler that caches steps in the output directory, so that a run can resume."""
    (cache := settings.out / CACHE_DIRECTORY).mkdir(parents=True, exist_ok=True)
    n_cores = settings.n_jobs or cpu_count()
    with (
        connect_cluster_workers(settings.scheduler, cache, settings.n_jobs)
        if settings.scheduler
        else start_local_workers(n_cores, n_cores)
    ) as workers:
        yield Scheduler(cache, workers)


def run_steps(scheduler: Scheduler, steps: list[Step]) -> list[CacheEntry]:
    """Run steps concurrently. If one fails, the results of the others are still cached."""

    def request_steps() -> Plan[dict]:
        return (yield dict(enumerate(steps)))

    entries = list(scheduler.run_plans([request_steps()])[0].values())
    for entry in entries:
        if isinstance(entry, StepFailure):
            raise RuntimeError(entry.message)
    for message in dict.fromkeys(str(warning) for entry in entries for warning in entry.warnings):
        log_message(f"Warning: {message}")
    return entries


def _write_forwards(
    directory: Path, n_jobs: int, sensors: str, head: str | None, *paths: Path
) -> None:
    if head == "fem":
        pair = make_template_fem_forwards(SENSOR_LAYOUTS[sensors](), n_jobs)
    elif not paths:
        pair = make_template_forwards(SENSOR_LAYOUTS[sensors]())
    elif len(paths) == 1:
        pair = split_forward(read_forward(paths[0]))
    else:
        pair = read_forward(paths[0]), read_forward(paths[1])
        true_positions = StudySetup.from_forwards(*pair).pool.positions
        distances = KDTree(pair[0]["source_rr"]).query(true_positions)[0]
        if np.median(distances) < _MIN_LOCATION_DISTANCE:
            raise ValueError(
                f"{paths[1].name} has the locations of {paths[0].name}, which underestimates "
                "errors; compute truth on other locations, or omit it."
            )
    for name, forward in zip(_FORWARD_FILES, pair, strict=True):
        mne.write_forward_solution(directory / name, forward, verbose="error")


def prepare_head(scheduler: Scheduler, settings: ScenarioSettings, sensors: str) -> CacheEntry:
    """Cache the user's forward models, or else the template's for `SENSOR_LAYOUTS`[sensors]."""
    paths = [path for path in (settings.forward, settings.truth) if path]
    inputs = FileHashes().hash_files(paths)
    step = Step("Head model", _write_forwards, (sensors, settings.head, *paths), inputs)
    return run_steps(scheduler, [step])[0]


@lru_cache(maxsize=1)
def read_setup(head: CacheEntry) -> StudySetup:
    """Read the setup that `prepare_head` cached."""
    forward, truth = (read_forward(head.directory / name) for name in _FORWARD_FILES)
    return StudySetup.from_forwards(forward, truth)


@dataclass(frozen=True)
class CaseSeries:
    """Cases that differ only in their random numbers."""

    title: str
    # ``run_case(setup, rng, *arguments)`` returns the scores of one case under each condition.
    run_case: Callable[..., dict[str, Scores]]
    arguments: tuple  # JSON-like values, or entries of earlier steps
    count: int
    batch_size: int
    stream: int = 0  # series with the same stream use the same random numbers


def _run_cases(
    directory: Path, n_jobs: int, head: CacheEntry, seed: list[int], cases: list[int], *rest: Any
) -> dict[str, list[TableRow]]:
    _, *arguments, run_case = rest
    rows = []
    with thread_pool(1):  # batches already run in parallel
        for case in cases:
            scores = run_case(read_setup(head), np.random.default_rng([*seed, case]), *arguments)
            rows += [
                {"condition": condition, "case": case, "method": method} | errors
                for condition, by_method in scores.items()
                for method, errors in by_method.items()
            ]
    return {"rows": rows}


def run_series(
    scheduler: Scheduler, head: CacheEntry, seed: int, all_series: list[CaseSeries]
) -> list[TableRow]:
    """Return a row per case, condition and method. A case's seed is independent of ``count``."""
    steps = []
    for series in all_series:
        for start in range(0, series.count, series.batch_size):
            cases = list(range(start, min(start + series.batch_size, series.count)))
            title = f"{series.title}, cases {start + 1} to {cases[-1] + 1} of {series.count}"
            name = series.run_case.__name__
            arguments = head, [seed, series.stream], cases, name, *series.arguments
            steps.append(Step(title, _run_cases, arguments, unkeyed_arguments=(series.run_case,)))
    return [row for entry in run_steps(scheduler, steps) for row in entry.metadata["rows"]]
