"""Execute a study: validate it, lock the output directory, run its plans and summarise them."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout
from joblib import cpu_count

from .._utils.files.atomic import remove_partial_files
from .config.study import Study, read_study
from .engine.pruning import prune_cache
from .engine.scheduler import Scheduler, is_full_disk
from .engine.workers import Workers, connect_cluster_workers, start_local_workers
from .graph import RunContext, plan_group, plan_subject
from .output.directory import OutputDirectory
from .output.last_run import LastRun, RunSummary
from .output.manifest import CACHE_DIRECTORY, MANIFEST_DIRECTORY
from .output.ownership import find_claim
from .output.summary import format_summary, publish_study_files
from .steps.head import read_head
from .steps.report import REPORT_FILE
from .steps.sensor_data import read_sensors


def execute_study(
    path: Path,
    out: Path,
    last_run: LastRun,
    n_jobs: int | None,
    address: str | None,
    truth: list[list[float]] | None,
    coil_file: Path | None,
) -> RunSummary:
    """Run a study whose inputs or outputs changed; see `run_study`."""
    # Hashed before it is read, so that an edit made during the run is seen by the next.
    last_run.hashes.hash_path(path.absolute())
    study = read_study(path)
    for watched_path in study.watched_paths:
        last_run.hashes.hash_path(watched_path)
    output = OutputDirectory(out.absolute(), [*study.watched_paths, *_iter_inputs(study)])
    find_claim(output, study, path)  # refuse before the lock file is created
    cache = output.root / CACHE_DIRECTORY

    with _lock_output(output), _start_workers(study, cache, n_jobs, address) as workers:
        claim = find_claim(output, study, path)
        claim.apply(output)
        main_report = claim.root_prefix + REPORT_FILE
        context = RunContext(study, last_run.hashes, output, truth, coil_file, main_report)
        scheduler = Scheduler(cache, workers)
        plans = [plan_subject(subject, context) for subject in study.subjects]
        subjects, group = scheduler.run_plans(plans), None
        if len(subjects) > 1:
            (group,) = scheduler.run_plans([plan_group(subjects, context)])
        prefix = claim.root_prefix
        publish_study_files(output, claim.root_manifest, prefix, study.title, subjects, group)
        output.record_stamps(scheduler.used_paths)
        stale = [
            f"The files {name}_* are from an earlier run." for name in claim.list_stale(output)
        ]
        failures = {r.subject.name: " ".join(r.errors) for r in subjects if r.errors}
        if group and group.errors:
            failures["group"] = " ".join(group.errors)
        sources = [row for results in subjects for row in results.list_sources()]
        sources += [row for results in subjects for row in results.list_band_sources()]
        text = format_summary(subjects, group, out / main_report, output.warnings + stale)
        summary = RunSummary(text, sources, failures, (*scheduler.computed,))
        needs_retry = any(results and results.needs_retry for results in (*subjects, group))
        last_run.save(summary, output, final=not (failures or needs_retry))
        prune_cache(cache, path, scheduler.used_keys, succeeded=not failures)
    return summary


def _iter_inputs(study: Study) -> Iterator[Path]:
    for subject in study.subjects:
        yield from subject.sidecars
        yield from (path for _, path in subject.analysis.iter_paths())


@contextmanager
def _lock_output(output: OutputDirectory) -> Iterator[None]:
    cache = output.root / CACHE_DIRECTORY
    try:
        with FileLock(cache / "lock", timeout=0):
            remove_partial_files(output.root / MANIFEST_DIRECTORY)
            remove_partial_files(cache)
            yield
            remove_partial_files(cache)  # left by workers that were killed during the run
    except Timeout:
        raise OSError(
            f"Another run is writing to {output.root}; wait for it, or choose another directory."
        ) from None
    except Exception as error:
        if not is_full_disk(error):
            raise
        raise OSError(
            f"The disk is full; stopped writing to {output.root}. Free some space and rerun: "
            "the run resumes from the completed steps."
        ) from error
    finally:
        read_sensors.cache_clear()
        read_head.cache_clear()


def _start_workers(
    study: Study, cache: Path, n_jobs: int | None, address: str | None
) -> AbstractContextManager[Workers]:
    if address is not None:
        return connect_cluster_workers(address, cache, n_jobs)
    n_concurrent = 0
    for subject in study.subjects:
        # Starting a process takes longer than any method except the HBM.
        is_slow = subject.analysis.inverse and subject.analysis.inverse.posterior_methods
        n_concurrent += max(len(subject.analysis.names), 1) if is_slow else 1
    n_cores = n_jobs or cpu_count()
    return start_local_workers(n_cores, min(n_cores, n_concurrent))
