"""``sourceimg localize``: from evoked, forward and covariance files to estimates and a report."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import mne

from .._utils.files.checksums import read_json_object
from ..analysis.conditions.contrasts import resolve_contrasts
from ..head.anatomy.subject import Anatomy, find_subjects_dir
from ..inverse.registry import DIPOLE_SCAN, POSTERIOR_FIT, POSTERIOR_MAPS, POSTERIOR_MEAN
from ..report.data import JointReportData, ReportSection, SubjectReportData
from ..report.exports import write_views
from ..report.subject import write_subject_report
from ..report.tables import COORDINATE_NOTE
from ..sensors.file_readers import mark_bad_channels, read_covariance, read_forward, read_response
from ..sensors.noise.estimation import estimate_noise
from ..viz.scene.head import HeadGeometry
from .config.inverse import InverseConfig
from .engine.cache import capture_warnings
from .engine.hashing import FileHashes, get_versions
from .engine.progress import log_step
from .output.derivatives import PROVENANCE_FORMAT, encode_json, list_input_hashes
from .output.directory import OutputDirectory
from .output.summary import format_amplitudes, format_estimates
from .steps.conditions import (
    AMPLITUDES_FILE,
    CONDITIONS_FILE,
    TRIALS_FILE,
    list_amplitudes,
    write_conditions,
    write_table,
)
from .steps.estimate_files import get_map_filename
from .steps.inverse import (
    DIPOLE_FILE,
    POSTERIOR_FILE,
    SOURCES_FILE,
    InverseInputs,
    Row,
    write_map,
    write_posterior,
    write_posterior_map,
)
from .steps.report import REPORT_FILE, read_condition_data

PROVENANCE_FILE, _VIEW_STEM = "provenance.json", "result"
_ESTIMATE_MANIFEST, _REPORT_MANIFEST = "localize", "localize-report"


def localize_files(
    response_path: Path,
    forward_path: Path,
    covariance_path: Path | None,
    config: InverseConfig,
    out: Path,
    *,
    conditions: Sequence[str] = (),
    bads: Sequence[str] = (),
    baseline: bool = False,
    subject: str | None = None,
    subjects_dir: Path | None = None,
    n_jobs: int | None = None,
) -> str:
    """Write the results into ``out`` and return the summary text; see ``sourceimg localize``."""
    if len(conditions) > len(set(conditions)):
        raise ValueError(f"--condition names a condition twice: {list(conditions)}.")
    is_joint = len(conditions) > 1
    if is_joint and not config.posterior_methods:
        raise ValueError("Several conditions are fitted jointly by the HBM; remove --method.")
    names: Sequence[str | None] = conditions or (None,)
    insts = {name: read_response(response_path, name) for name in names}
    for inst in insts.values():
        mark_bad_channels(inst.info, bads)
        if baseline:
            inst.apply_baseline((None, 0))
    condition = next(iter(insts))
    forward = read_forward(forward_path)
    if subject is not None:
        mne.read_talxfm(subject, find_subjects_dir(subject, subjects_dir))  # fail before the fit
    anatomy = Anatomy.of(forward, subject, subjects_dir)
    paths = [response_path, forward_path, *filter(None, [covariance_path]), *config.list_inputs()]
    output = _open_output(out, paths, config, is_joint)

    with output.stage_files(_ESTIMATE_MANIFEST) as directory:
        with capture_warnings(n_jobs) as warnings:
            if covariance_path:
                noise_cov = read_covariance(covariance_path)
            else:
                noise_cov = estimate_noise(list(insts.values())).noise_cov
            inputs = InverseInputs(inst, forward, noise_cov, anatomy)
            if is_joint:
                joint, rows = _fit_conditions(directory, n_jobs, insts, inputs, config)
            else:
                sources, peaks = _run_methods(directory, n_jobs, inputs, config)
        settings = dict(condition=conditions if is_joint else condition, bads=bads)
        write_provenance(directory, settings | dict(baseline=baseline, inverse=config), paths)
        files = {path.name: out / path.name for path in directory.iterdir()}
        output.publish_files(_REPORT_MANIFEST, {})  # it shows the earlier estimates
        output.warnings.clear()  # repeated when the report is published

    # The estimates are already in `out`, so a rendering error cannot lose them.
    with log_step("Rendering the report"), output.stage_files(_REPORT_MANIFEST) as directory:
        head = HeadGeometry.from_forward(forward, anatomy.subject, anatomy.subjects_dir, inst.info)
        report_data = SubjectReportData(response_path.name, {}, head, noise_cov)
        if is_joint:
            notes = [ReportSection("Warnings", warnings=warnings)]
            report_data = replace(report_data, notes=notes, joint_fits=[joint])
            lines = [format_amplitudes(rows), ""]
        else:
            options = config.load_options()
            data = read_condition_data(files, config.methods, inputs, sources, warnings, options)
            name = condition or data.evoked.comment or "Response"
            links = {f"3D page: {name}": f"{_VIEW_STEM}_scene.html"}
            report_data = replace(report_data, responses={name: data}, links=links)
            title = f"{subject or response_path.name}: {name}"
            write_views(data, head, directory / _VIEW_STEM, title)
            lines = [format_estimates(sources + peaks), COORDINATE_NOTE, ""]
        write_subject_report(report_data, directory / REPORT_FILE)
    lines += [f"Warning: {warning}" for warning in warnings]
    return "\n".join([*lines, f"The results are in {out}; open {out / REPORT_FILE}."])


def write_provenance(directory: Path, settings: dict[str, Any], inputs: list[Path]) -> None:
    """Record the versions, the ``settings`` and the checksums of ``inputs``."""
    record = dict(format=PROVENANCE_FORMAT, versions=get_versions(), settings=settings)
    record["inputs"] = list_input_hashes(FileHashes().hash_files(inputs))
    (directory / PROVENANCE_FILE).write_bytes(encode_json(record))


def _open_output(
    out: Path, inputs: list[Path], config: InverseConfig, is_joint: bool
) -> OutputDirectory:
    """Return the output directory, or raise before the fit if a result could not be written."""
    versions = read_json_object(out / PROVENANCE_FILE).get("versions")
    is_recognized = isinstance(versions, dict) and "sourceimg" in versions
    output = OutputDirectory(out, inputs, is_recognized=is_recognized)
    names = [PROVENANCE_FILE, *map(get_map_filename, config.methods)]
    if config.posterior_methods:
        names += [POSTERIOR_FILE, SOURCES_FILE]
        names += [get_map_filename(f"{POSTERIOR_FIT}-{name}") for name in POSTERIOR_MAPS]
    if DIPOLE_SCAN in config.methods:
        names.append(DIPOLE_FILE)
    if is_joint:
        names = [PROVENANCE_FILE, CONDITIONS_FILE, TRIALS_FILE, AMPLITUDES_FILE]
    output.check_writable(_ESTIMATE_MANIFEST, names)
    views = f"{_VIEW_STEM}_view.h5", f"{_VIEW_STEM}_scene.html"
    output.check_writable(_REPORT_MANIFEST, [REPORT_FILE, *views])
    return output


def _fit_conditions(
    directory: Path, n_jobs: int | None, insts: dict, inputs: InverseInputs, config: InverseConfig
) -> tuple[JointReportData, list[Row]]:
    """Write the joint fit, and return it with its amplitudes. Every pair is a contrast."""
    from ..analysis.conditions.fit import sample_conditions

    options: Any = config.make_method_options(POSTERIOR_MEAN)
    with log_step("Fitting the conditions (the first run also compiles the sampler)"):
        result = sample_conditions(insts, inputs.forward, inputs.noise_cov, options, n_jobs)
    write_conditions(directory, result)
    contrasts = resolve_contrasts(None, result.conditions)
    rows = list_amplitudes(result, "", inputs.anatomy, contrasts)
    write_table(directory / AMPLITUDES_FILE, rows)
    return JointReportData(result, contrasts), rows


def _run_methods(
    directory: Path, n_jobs: int | None, inputs: InverseInputs, config: InverseConfig
) -> tuple[list[Row], list[Row]]:
    """Return the rows of the posterior's sources, and those of the maps' peaks."""
    sources, peaks = [], []
    if config.posterior_methods:
        with log_step("Sampling the posterior (the first run also compiles the sampler)"):
            options = config.make_method_options(POSTERIOR_MEAN)
            posterior, metadata = write_posterior(directory, n_jobs, inputs, options)
            sources = metadata.sources
    with log_step(f"Computing {', '.join(config.methods)}"):
        for method in config.methods:
            if method in config.posterior_methods:
                peaks.append(write_posterior_map(directory, inputs, method, posterior).peak)
            else:
                options = config.make_method_options(method)
                peaks.append(write_map(directory, n_jobs, inputs, method, options).peak)
    return sources, peaks
