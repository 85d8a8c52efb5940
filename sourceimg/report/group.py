"""The group report: the result in words, the population model, cluster tests and mean maps."""

from collections.abc import Iterable, Mapping, Sequence
from html import escape
from pathlib import Path
from typing import Any
from urllib.parse import quote

import mne
import numpy as np

from ..analysis.group.design import MEAN_TERM
from ..head.anatomy.region_names import name_positions
from ..inverse.registry import get_method
from ..inverse.solution_space import AnySourceEstimate
from ..viz.colors import get_map_label
from ..viz.figures.group import plot_label_time_courses
from ..viz.scene.base import Scene
from ..viz.scene.factory import SceneFactory
from ..viz.scene.head import MM, HeadGeometry
from ..viz.scene.sources import CREDIBLE_REGION_NOTE
from .builder import ReportBuilder, save_report
from .data import ClusterTest, GroupReportData, ReportSection
from .html import (
    HtmlFragment,
    render_figure,
    render_interactive_scene,
    render_paragraph,
    render_scene_image,
    render_table,
    render_warnings,
)
from .methods import describe_software, join_phrases
from .population import (
    MNI_COLUMNS,
    POPULATION_METHODS,
    render_population,
    render_population_table,
    render_positions,
)
from .tables import COORDINATE_NOTE, format_rows

_ALPHA, _MAX_CLUSTERS = 0.05, 10
_CLUSTER_HEADER = ["Cluster", "p", "Start (ms)", "End (ms)", "Locations", "Peak t"]
_CLUSTER_HEADER += ["MNI x", "MNI y", "MNI z", "Anatomical name"]


def make_group_report(group: GroupReportData) -> mne.Report:
    """Build the group report. Neither a display nor a network is required."""
    builder, head = ReportBuilder(group.title), group.head
    builder.add_item("Summary", "sources", *_render_summary(group))
    for name, population in group.populations.items():
        if population.sources:
            title = "Population sources" + f": {name}" * bool(name)
            builder.add_item(title, "sources", *render_population(population, head))
    if head is not None:
        for test in group.tests:
            parts = _render_cluster_test(test, head)
            builder.add_item(_get_test_name(test), "tests", *parts, section="Cluster tests")
        for condition, maps in group.maps.items():
            parts = _render_averages(maps, head)
            builder.add_item(condition, "maps", *parts, section="Average maps")
    if group.table:
        rows = format_rows(group.table, first=("subject", "condition", "window"))
        explanation = render_paragraph(f"{COORDINATE_NOTE} {CREDIBLE_REGION_NOTE}")
        parts = _render_all_sources(group.table, head)
        builder.add_item("All sources", "sources", *parts, render_table(rows), explanation)
    nonempty = {name: entry for name, entry in group.label_time_courses.items() if len(entry[0])}
    if nonempty:
        caption = _describe_time_courses(method for *_, method in nonempty.values())
        figure = render_figure(plot_label_time_courses(nonempty), caption)
        builder.add_item("Time courses", "maps", figure)
    builder.add_sections(group.notes)
    methods = [POPULATION_METHODS] if group.populations else []
    builder.add_methods([_describe_sample(group), *methods, *group.notes, describe_software()])
    return builder.build_report()


def write_group_report(group: GroupReportData, path: Path) -> None:
    """Write the group's report as one HTML file."""
    save_report(make_group_report(group), path)


def _render_summary(group: GroupReportData) -> list[HtmlFragment]:
    """Render the first screen: the answers in words, the warnings, and the tables."""
    answers = [
        f"{name}: " * bool(name) + paragraph
        for name, population in group.populations.items()
        for paragraph in population.paragraphs
    ]
    if (head := group.head) is not None:
        answers += [_describe_cluster_test(test, head, len(group.subjects)) for test in group.tests]
        for name, maps in () if answers else group.maps.items():
            method, stc = next(iter(maps.items()))
            peak = _name_locations(stc, head, [np.abs(stc.data).max(axis=1).argmax()])[0]
            answers.append(f"The mean {get_map_label(method)} map of “{name}” peaks in the {peak}.")
    warnings = [f"{subject} was excluded: {reason}" for subject, reason in group.failures.items()]
    warnings += [str(warning) for note in group.notes for warning in note.warnings]
    definitions = [("Response", "Definition", "Trials per subject: median (range)")]
    definitions += [(name, *cells) for name, cells in group.definitions.items()]
    return [
        *(render_paragraph(answer, "answer") for answer in answers),
        render_warnings(warnings),
        *render_population_table(group.populations),
        render_table(definitions),
        _render_subject_list(group),
    ]


def _describe_sample(group: GroupReportData) -> ReportSection:
    """State the number of subjects, and each condition's number of trials."""
    n_subjects = len(group.subjects)
    text = f"The group analysis included {n_subjects} subject{'s' * (n_subjects != 1)}."
    counts = [
        f"{count.removeprefix(f'{name}: ')} for “{name}”"
        for name, (_, count) in group.definitions.items()
        if count.startswith(f"{name}: ")  # a contrast lists the counts of its conditions
    ]
    if counts:
        text += f" The median (range) number of trials per subject was {join_phrases(counts)}."
    return ReportSection("Subjects", methods=text)


def _describe_time_courses(method_names: Iterable[str]) -> str:
    methods = [get_method(name) for name in dict.fromkeys(method_names)]
    labels = ", ".join(method.label for method in methods)
    caption = f"{labels} in the most active labels: group mean and standard error."
    if any(method.is_noise_normalized for method in methods):
        caption += " Values are relative to the noise of one trial."
    if any(method.is_linear for method in methods):
        caption += " Noise raises a magnitude, more so in a condition with fewer trials."
    return caption


def _render_subject_list(group: GroupReportData) -> str:
    names = [
        f'<a href="{quote(group.links[name])}">{escape(name)}</a>'
        if name in group.links
        else escape(name)
        for name in group.subjects
    ]
    return f"<p>Subjects analysed ({len(names)}): {', '.join(names) or 'none'}.</p>"


def _make_template_scene(method: str, stc: AnySourceEstimate, head: HeadGeometry) -> Scene:
    """Draw all nonzero values, because a threshold would make a flat map look focal."""
    kind = "inflated" if head.n_cortical == len(head.positions) else "glass"
    return SceneFactory.from_estimates({method: stc}, head).make_scene(kind, threshold=0)


def _render_averages(
    maps: Mapping[str, AnySourceEstimate], head: HeadGeometry
) -> list[HtmlFragment]:
    scene = _make_template_scene(*next(iter(maps.items())), head)
    image = render_scene_image(scene, "Group mean on the template, with no threshold.")
    parts = [image, render_interactive_scene(scene)]
    if len(maps) > 1:
        methods = SceneFactory.from_estimates(maps, head).make_scene("methods", threshold=0)
        parts.append(render_scene_image(methods, "Group mean of each method, scaled separately."))
    return parts


def _name_locations(stc: AnySourceEstimate, head: HeadGeometry, rows: Sequence[int]) -> list[str]:
    positions = head.positions[head.get_location_indices(stc)][rows]
    regions = name_positions(head.anatomy, positions, on_cortex=head.n_cortical > 0)
    return [region.name or "unnamed region" for region in regions]


def _get_test_name(test: ClusterTest) -> str:
    return test.contrast + f", {test.term}" * (test.term != MEAN_TERM)


def _find_cluster_peak(test: ClusterTest, index: int) -> tuple[int, int]:
    """Return the location and the sample of a cluster's largest absolute t."""
    samples, locations = test.clusters[index]
    peak = np.abs(test.t.data[locations, samples]).argmax()
    return locations[peak], samples[peak]


def _describe_cluster_test(test: ClusterTest, head: HeadGeometry, n_subjects: int) -> str:
    subject = (
        f"The cluster test of the {get_map_label(test.method)} maps of “{_get_test_name(test)}”"
    )
    if (p_value := np.min(test.p_values, initial=1)) >= _ALPHA:
        reason = f"; {n_subjects} subjects cannot give p < {_ALPHA}" * (
            2 ** (1 - n_subjects) > _ALPHA
        )
        return f"{subject} is not significant (p = {p_value:.3g}{reason})."
    location, sample = _find_cluster_peak(test, int(np.argmin(test.p_values)))
    return (
        f"{subject} is significant (p = {p_value:.3g}). Its strongest cluster peaks in the "
        f"{_name_locations(test.t, head, [location])[0]} at {1e3 * test.t.times[sample]:z.0f} ms."
    )


def _render_cluster_test(test: ClusterTest, head: HeadGeometry) -> list[HtmlFragment]:
    t, p_values = test.t.data, np.asarray(test.p_values)
    mni = MM * head.positions[head.get_location_indices(test.t)]
    rows = [_CLUSTER_HEADER]
    significant = test.t.copy()
    significant.data[:] = 0
    for rank, index in enumerate(np.argsort(p_values, kind="stable"), 1):
        samples, locations = test.clusters[index]
        if p_values[index] < _ALPHA:
            significant.data[locations, samples] = t[locations, samples]
        elif rank > _MAX_CLUSTERS:
            break
        location, sample = _find_cluster_peak(test, index)
        times = 1e3 * test.t.times[[samples.min(), samples.max()]]
        row = [str(rank), f"{p_values[index]:.3g}", *(f"{time:z.0f}" for time in times)]
        row += [str(len(np.unique(locations))), f"{t[location, sample]:.1f}"]
        row += [f"{value:z.0f}" for value in mni[location]]
        rows.append(row + _name_locations(test.t, head, [location]))
    n_significant = int(np.sum(p_values < _ALPHA))
    summary = (
        f"{get_map_label(test.method)}: {n_significant or 'none'} of {len(p_values)} clusters "
        f"{'have' if n_significant > 1 else 'has'} p < {_ALPHA}."
    )
    caption = "All t values, with no threshold. None of them is significant."
    if n_significant:
        caption = (
            "The significant clusters. The test shows that there is an effect, not exactly where "
            "or when."
        )
    scene = _make_template_scene("t", significant if n_significant else test.t, head)
    return [
        render_paragraph(summary),
        render_scene_image(scene, caption),
        render_table(rows),
        render_paragraph(test.definition, "footnote"),
    ]


def _render_all_sources(
    rows: Sequence[Mapping[str, Any]], head: HeadGeometry | None
) -> list[HtmlFragment]:
    by_condition: dict[str, list[list[float]]] = {}
    for row in rows:
        if (row.get("probability") or 0) > 0.5 and row.get(MNI_COLUMNS[0]) is not None:
            name = ", ".join(filter(None, [row["condition"], row.get("window")]))
            by_condition.setdefault(name, []).append([row[key] for key in MNI_COLUMNS])
    caption = "Sources with probability above 0.5 of all subjects, in MNI space."
    return render_positions(by_condition, head, caption)
