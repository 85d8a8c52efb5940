"""``sourceimg oscillations``: from a recording and a forward solution to a band's posterior."""

from pathlib import Path
from typing import Any

import mne

from ..head.anatomy.subject import Anatomy
from ..inverse.hbm.oscillations.fit import fit_oscillations
from ..report.builder import save_report
from ..report.posterior import make_report
from ..sensors.file_readers import mark_bad_channels, read_forward, read_response
from ..sensors.io.recordings import open_recording
from .engine.cache import capture_warnings
from .engine.progress import log_step
from .localize_files import PROVENANCE_FILE, write_provenance
from .output.directory import OutputDirectory
from .output.summary import format_estimates
from .steps.inverse import POSTERIOR_FILE, SOURCES_FILE
from .steps.oscillations.posterior import save_band_posterior
from .steps.report import REPORT_FILE

_MANIFEST = "oscillations"


def _read_trials_or_raw(
    path: Path, condition: str | None, bads: list[str]
) -> mne.io.BaseRaw | mne.BaseEpochs:
    if condition is None:  # the forward solution refers to the stored positions
        inst = open_recording(path, keep_positions=True)
    else:
        inst = read_response(path, condition)
    if not isinstance(inst, mne.io.BaseRaw | mne.BaseEpochs):
        raise ValueError(f"{path} contains averages; give single trials or a continuous recording.")
    mark_bad_channels(inst.info, bads)
    return inst


def localize_band(
    path: Path,
    forward_path: Path,
    out: Path,
    options: dict[str, Any],
    *,
    condition: str | None,
    control: str | None,
    bads: list[str],
    subject: str | None,
    subjects_dir: Path | None,
    n_jobs: int | None,
) -> str:
    """Write the results into ``out`` and return the summary. ``options`` go to the fit."""
    inst, forward = _read_trials_or_raw(path, condition, bads), read_forward(forward_path)
    anatomy, paths = Anatomy.of(forward, subject, subjects_dir), [path, forward_path]
    settings = options | dict(condition=condition, control_condition=control, bads=bads)
    if control is not None:
        if options["control"] is not None or condition is None:
            raise ValueError("--control requires --condition, and excludes --baseline.")
        options = options | {"control": _read_trials_or_raw(path, control, bads)}
    output = OutputDirectory(out, paths)
    output.check_writable(_MANIFEST, [POSTERIOR_FILE, SOURCES_FILE, PROVENANCE_FILE, REPORT_FILE])
    with output.stage_files(_MANIFEST) as directory:
        with log_step("Sampling the posterior"), capture_warnings(n_jobs) as warnings:
            posterior = fit_oscillations(inst, forward, **options)
        if anatomy.has_mni:
            posterior = posterior.with_anatomy(subject, subjects_dir)
        rows = save_band_posterior(directory, posterior)
        write_provenance(directory, settings, paths)
        save_report(make_report(posterior, title=path.name), directory / REPORT_FILE)
    messages = dict.fromkeys(f"Warning: {warning}" for warning in (*warnings, *posterior.warnings))
    lines = [format_estimates(rows) if rows else "No source.", "", *messages]
    return "\n".join([*lines, f"The results are in {out}; open {out / REPORT_FILE}."])
