"""Run a study file. An unchanged rerun imports no numerical library."""

import sys
from pathlib import Path

from .output.last_run import LastRun, RunSummary


def run_study(
    path: str | Path,
    out: str | Path,
    *,
    n_jobs: int | None = None,
    scheduler: str | None = None,
    truth: list[list[float]] | None = None,
) -> RunSummary:
    """Compute the steps of a study file that are not yet in the cache of ``out``.

    Parameters
    ----------
    path : path-like
        The study file.
    out : path-like
        The output directory. Only the study's own unedited results in it are ever replaced.
    n_jobs : int | None
        The number of cores, all of them by default; on a cluster, the number for each step.
    scheduler : str | None
        The address of a ``dask.distributed`` scheduler, whose workers then do the work.
    truth : list | None
        The true positions of a simulation, in metres in the MRI frame, for the report to show.

    Returns
    -------
    summary : RunSummary
        A subject that fails is listed in its ``failures`` and raises no error.

    Examples
    --------
    >>> summary = sourceimg.run_study("study.toml", "results")
    >>> summary.failures
    """
    if n_jobs is not None and n_jobs < 1:
        raise ValueError(f"n_jobs must be a positive integer or None, got {n_jobs}.")
    coil_file = None
    if "mne" in sys.modules:  # otherwise mne.use_coil_def cannot be active
        from ..sensors.coils import find_custom_coil_file

        coil_file = find_custom_coil_file()
    last_run = LastRun(Path(path), Path(out), [truth, str(coil_file)])
    if summary := last_run.get_valid_summary():
        return summary
    from .execution import execute_study

    return execute_study(Path(path), Path(out), last_run, n_jobs, scheduler, truth, coil_file)
