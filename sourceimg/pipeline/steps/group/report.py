"""The group report's step. `sourceimg.report` is imported on use, as in the subjects' steps."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import h5py
import numpy as np

from ....analysis.conditions.contrasts import format_weights
from ....head.anatomy.template import template_subjects_dir
from ....inverse.registry import get_method
from ...config.group import GroupConfig
from ...engine.cache import CacheEntry
from ..estimate_files import read_map
from ..inverse import Row
from ..report import REPORT_FILE
from .maps import (
    TIME_COURSES_FILE,
    ClusterTestMetadata,
    GroupResponse,
    LabelMetadata,
    find_cluster_members,
    get_template_space,
)
from .population import PopulationMetadata

if TYPE_CHECKING:
    from ....report.data import ClusterTest

_CLUSTER_TEST_REFERENCE = (
    "Maris E, Oostenveld R (2007). Nonparametric statistical testing of EEG- and MEG-data. "
    "Journal of Neuroscience Methods 164(1), 177-190."
)
# The tested quantity, and the meaning of its sign.
_STATISTICS = {
    "currents": (
        "the current along the principal axis of the group's currents at each location",
        "The axes point outwards on average, so the sign of t is a direction, and does not say "
        "which condition or group is stronger.",
    ),
    "magnitudes": (
        "the magnitude of the current, taken in each condition",
        "A positive t means a positive value of that term.",
    ),
}


@dataclass(frozen=True)
class GroupOverview:
    """The fields of `GroupReportData` that need no cache entry."""

    title: str
    subjects: list[str]
    table: list[Row]
    failures: dict[str, str]
    links: dict[str, str]


@dataclass(frozen=True)
class GroupEntries:
    """The entries of the group's steps that the report reads; see `GroupResults`."""

    responses: dict[str, GroupResponse]
    averages: dict[str, CacheEntry]
    tests: dict[str, dict[str, CacheEntry[ClusterTestMetadata]]]
    populations: dict[str, CacheEntry[PopulationMetadata]]
    labels: CacheEntry[LabelMetadata] | None


def render_group_report(
    directory: Path,
    n_jobs: int,
    overview: GroupOverview,
    entries: GroupEntries,
    config: GroupConfig,
    warnings: list[str],
    band_power: dict[str, CacheEntry],
    band_sources: list[Row],
) -> None:
    """Step: render the group report, which links to the subjects' reports."""
    from ....report.data import GroupReportData, PopulationReportData, ReportSection
    from ....report.group import write_group_report
    from ....viz.scene.head import HeadGeometry
    from ..oscillations.sections import make_group_band_sections

    head, time_courses, responses = None, {}, entries.responses
    if entries.averages:
        src = get_template_space(responses[next(iter(entries.averages))])
        head = HeadGeometry.from_forward(src, "fsaverage", template_subjects_dir())
    if entries.labels:
        with h5py.File(entries.labels.directory / TIME_COURSES_FILE) as file:
            for index, (name, response) in enumerate(responses.items()):
                method = config.method if config.method in response.methods else response.methods[0]
                times, values = (file[f"{index}/{method}/{key}"][()] for key in ("times", "values"))
                time_courses[name] = entries.labels.metadata.labels, times, values, method
    tests = [
        _read_cluster_test(name, term, entry, config)
        for name, by_term in entries.tests.items()
        for term, entry in by_term.items()
    ]
    section = ReportSection(
        "Group",
        methods=_describe_group_methods(config, entries) if entries.averages else "",
        warnings=warnings,
        references=[_CLUSTER_TEST_REFERENCE] if tests else (),
    )
    populations = {
        name: PopulationReportData(fit.paragraphs, fit.terms, fit.sources, fit.effects)
        for name, fit in ((name, entry.metadata) for name, entry in entries.populations.items())
    }
    data = GroupReportData(
        **vars(overview),
        head=head,
        maps={
            name: {method: read_map(entry, method) for method in responses[name].methods}
            for name, entry in entries.averages.items()
        },
        tests=tests,
        label_time_courses=time_courses,
        notes=[section, *make_group_band_sections(band_power, band_sources)],
        populations=populations,
        definitions={item.condition: _describe_response(item) for item in responses.values()},
    )
    write_group_report(data, directory / REPORT_FILE)


def _read_cluster_test(
    name: str, term: str, entry: CacheEntry[ClusterTestMetadata], config: GroupConfig
) -> "ClusterTest":
    from ....report.data import ClusterTest

    members = find_cluster_members(read_map(entry, "clusters").data)
    quantity, sign = _STATISTICS[config.compare]
    return ClusterTest(
        name,
        config.method,
        read_map(entry, "t"),
        [(samples, locations) for locations, samples in members],
        np.array(entry.metadata.p_values),
        term,
        f"t tests {entry.metadata.term_definition}, of {quantity}. {sign}",
    )


def _describe_response(response: GroupResponse) -> tuple[str, str]:
    """Return the definition of a condition or contrast, and its conditions' trial counts."""
    records = [entry.metadata for entry in response.entries.values()]
    definitions = (
        "condition" if r.weights is None else format_weights(r.weights) or "stored difference"
        for r in records
    )
    phrases = []
    for name in dict.fromkeys(name for record in records for name in record.trial_counts):
        counts = [record.trial_counts[name] for record in records if name in record.trial_counts]
        extent = f" ({min(counts):g} to {max(counts):g})" * (min(counts) < max(counts))
        phrases.append(f"{name}: {np.median(counts):g}{extent}")
    return "; ".join(dict.fromkeys(definitions)), "; ".join(phrases) or "not recorded"


def _describe_group_methods(config: GroupConfig, entries: GroupEntries) -> str:
    text = "The maps were morphed to the fsaverage template and averaged over subjects."
    morphed = (entry for item in entries.responses.values() for entry in item.entries.values())
    if lambda2 := sorted({value for entry in morphed for value in entry.metadata.lambda2}):
        text += (
            " Linear maps had one regularisation in all conditions (λ² = "
            f"{' or '.join(f'{value:.3g}' for value in lambda2)}), and noise-normalised maps were "
            "scaled to the noise of one trial."
        )
    if any(entries.tests.values()):
        model = f"a linear model of {', '.join(config.columns)}" if config.columns else "contrasts"
        text += (
            f" A two-sided cluster test over space and time was applied to {model} (Maris and "
            f"Oostenveld 2007; cluster-forming p = {config.threshold:g}, at most "
            f"{config.permutations} sign-flip permutations), on {_STATISTICS[config.compare][0]}, "
            f"estimated by {get_method(config.method).label}."
        )
    return text
