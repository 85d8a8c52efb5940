"""The report steps: read the entries of other steps and pass them to `sourceimg.report`.

`sourceimg.report` and `sourceimg.viz` are imported on use, so runs without reports skip them.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import mne

from ...inverse.orientation import resolve_loose
from ...inverse.registry import get_option_fields
from ..engine.cache import CacheEntry, drop_duplicate_warnings
from .conditions import CONDITIONS_FILE, AmplitudeMetadata
from .estimate_files import get_map_filename
from .head import read_head
from .inverse import POSTERIOR_FILE, Estimates, InverseInputs, Row
from .noise import read_noise_covariance
from .oscillations.results import BandResults
from .sensor_data import read_sensors
from .spikes import RESULT_FILE

if TYPE_CHECKING:
    from ...report.data import ConditionReportData
    from ...viz.scene.head import HeadGeometry

REPORT_FILE = "report.html"


@dataclass(frozen=True)
class ReportSettings:
    """The method options, and the true source positions (MRI frame) of a simulation."""

    options: dict[str, Any]
    truth: list[list[float]] | None


def read_condition_data(
    files: Mapping[str, Path],
    methods: Sequence[str],
    inputs: InverseInputs,
    sources: list[Row],
    warnings: Sequence[Warning],
    options: dict[str, Any],
) -> "ConditionReportData":
    """Read the saved results of one response; ``files`` maps the steps' file names to paths."""
    from ...inverse.hbm.storage import read_posterior
    from ...report.data import ConditionReportData

    path = files.get(POSTERIOR_FILE)
    posterior = read_posterior(path, inputs.forward) if path else None
    loose = (posterior.settings if posterior else options).get("loose", "auto")
    settings = dict.fromkeys(get_option_fields()) | options  # None selects a method's default
    return ConditionReportData(
        evoked=inputs.evoked,
        positions=inputs.forward["source_rr"],
        maps={name: mne.read_source_estimate(files[get_map_filename(name)]) for name in methods},
        posterior=posterior,
        table=sources,
        drop_log=getattr(inputs.response, "drop_log", ()),
        warnings=drop_duplicate_warnings(warnings),
        settings=settings | {"loose": float(resolve_loose(inputs.forward, loose).min())},
    )


def _read_response_data(estimates: Estimates, settings: ReportSettings) -> "ConditionReportData":
    response = estimates.response
    entries, inputs = estimates.entries, response.read_inputs(with_trials=True)
    data = read_condition_data(
        {name: entry.directory / name for entry in entries for name in entry.files},
        list(estimates.maps),
        inputs,
        estimates.posterior.metadata.sources if estimates.posterior else [],
        [warning for entry in entries for warning in entry.warnings],
        settings.options,
    )
    sensors = read_sensors(response.sensors)
    counts = {name: sensors.naves[name] for name in sensors.contrasts.get(response.name, ())}
    data = replace(data, trial_counts=counts)
    if settings.truth is None:
        return data
    truth = mne.transforms.apply_trans(inputs.forward["mri_head_t"], settings.truth)
    return replace(data, truth=truth)


def _read_head_geometry(sensors: CacheEntry, head: CacheEntry) -> "HeadGeometry":
    from ...viz.scene.head import HeadGeometry

    model, info = read_head(head), read_sensors(sensors).info
    return HeadGeometry.from_forward(model.forward, model.subject, model.subjects_dir, info)


def export_views(
    directory: Path,
    n_jobs: int,
    title: str,
    estimates: Estimates,
    settings: ReportSettings,
) -> None:
    """Step: export one response for ``sourceimg view``, a browser and MRI viewers."""
    from ...report.exports import write_views

    data = _read_response_data(estimates, settings)
    head = _read_head_geometry(estimates.response.sensors, estimates.response.head)
    for path in write_views(data, head, directory / "result", title):
        path.rename(directory / path.name.removeprefix("result").lstrip("_+").replace("_", "-"))


def export_spike_figure(directory: Path, n_jobs: int, spikes: CacheEntry, head: CacheEntry) -> None:
    """Step: draw the spikes and the clusters' averages."""
    from ...analysis.spikes.storage import read_spikes
    from ...viz.figures.spikes import plot_spikes
    from ...viz.scene.head import HeadGeometry

    result, model = read_spikes(spikes.directory / RESULT_FILE), read_head(head)
    geometry = HeadGeometry.from_forward(model.forward, model.subject, model.subjects_dir)
    plot_spikes(result.spikes, result.clusters, geometry).savefig(directory / "spikes.png", dpi=130)


def render_subject_report(
    directory: Path,
    n_jobs: int,
    title: str,
    links: dict[str, str],
    sensors: CacheEntry,
    head: CacheEntry,
    noise: CacheEntry | None,
    spikes: CacheEntry | None,
    bands: dict[str, BandResults],
    estimates: dict[str, Estimates],
    joint_fits: dict[str, CacheEntry[AmplitudeMetadata]],
    settings: ReportSettings,
) -> None:
    """Step: render one subject's report."""
    from ...analysis.conditions.storage import read_conditions
    from ...analysis.spikes.storage import read_spikes
    from ...report.data import JointReportData, ReportSection, SpikeReportData, SubjectReportData
    from ...report.subject import write_subject_report
    from . import report_sections
    from .oscillations.sections import make_band_sections

    sections = report_sections.make_sensor_sections(sensors.metadata.notes)
    noise_cov, responses = None, {}
    if noise:
        sections.append(report_sections.make_noise_section(noise.metadata))
        noise_cov = read_noise_covariance(noise)
        responses = {key: _read_response_data(item, settings) for key, item in estimates.items()}
    sections.append(report_sections.make_head_section(read_head(head)))
    spike_data = None
    if spikes:
        sections.append(ReportSection("Spikes", methods=spikes.metadata.methods))
        result = read_spikes(spikes.directory / RESULT_FILE)
        spike_data = SpikeReportData(result, read_head(head).forward)
    entries = filter(None, (sensors, head, noise, spikes))
    if warnings := [warning for entry in entries for warning in entry.warnings]:
        sections.append(ReportSection("Warnings", warnings=warnings))
    geometry = _read_head_geometry(sensors, head)
    joint_data = [
        JointReportData(
            read_conditions(e.directory / CONDITIONS_FILE), e.metadata.contrasts, window
        )
        for window, e in joint_fits.items()
    ]
    data = SubjectReportData(
        title, responses, geometry, noise_cov, sections, spike_data, links, joint_fits=joint_data
    )
    data = replace(data, results=make_band_sections(bands, geometry))
    write_subject_report(data, directory / REPORT_FILE)
