"""The subject report: results first, then diagnostics and methods."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import mne
import numpy as np

from ..viz.colors import DISTRIBUTED
from ..viz.figures.posterior import plot_source_count, plot_traces
from ..viz.figures.sensors import plot_butterfly, plot_fit, plot_noise, plot_rejections
from ..viz.figures.waveforms import plot_waveforms
from ..viz.scene.alignment import make_alignment_scene
from ..viz.scene.factory import SceneFactory
from ..viz.scene.sources import CREDIBLE_REGION_NOTE
from .answers import describe_atlas, describe_result
from .builder import ReportBuilder, save_report
from .conditions import (
    add_joint_item,
    describe_contrasts,
    describe_joint_methods,
    format_shared_sources,
)
from .data import ConditionReportData, SubjectReportData
from .html import (
    HtmlFragment,
    render_figure,
    render_interactive_scene,
    render_links,
    render_paragraph,
    render_scene_image,
    render_table,
    render_warnings,
)
from .methods import describe_averages, describe_inverse_methods, describe_software
from .spikes import SPIKE_NOTE, add_spike_items, describe_cluster_methods, summarize_spikes
from .tables import COORDINATE_NOTE, format_rows, list_peaks

_RANKING_NOTE = (
    "Sources are ranked by signal energy. Treat a probability below 0.9 as tentative. The onset is "
    "at half of the peak; brackets give 90% credible intervals."
)
_PEAK_NOTE = "Only the hierarchical Bayesian model lists sources; this is each map's peak."


def make_subject_report(subject: SubjectReportData) -> mne.Report:
    """Build a subject's report, which requires neither a display nor OpenGL."""
    builder, conditions = ReportBuilder(subject.title), subject.responses

    def add_section(title: str, tag: str, fragments: Iterable[Sequence[HtmlFragment]]) -> None:
        """Add a section with one item per condition, or a single item for one condition."""
        for name, parts in zip(conditions, fragments, strict=True):
            if parts and len(conditions) == 1:
                builder.add_item(title, tag, *parts)
            elif parts:
                builder.add_item(name, tag, *parts, section=title)

    entries, atlas = list(conditions.values()), describe_atlas(subject.head.anatomy)
    factories = [
        replace(entry.make_scene_factory(subject.head), title=f"{subject.title}: {name}")
        for name, entry in conditions.items()
    ]
    builder.add_item("Summary", "sources", *_render_summary(subject, atlas.text))
    if subject.spikes:
        add_spike_items(builder, subject.spikes, subject.head)
    for joint in subject.joint_fits:
        add_joint_item(builder, joint, subject.head)
    add_section("Result", "sources", map(_render_result, entries, factories, strict=True))
    add_section("Time courses", "sources", map(_render_time_courses, entries))
    add_section("Number of sources", "sources", map(_render_source_count, entries))
    add_section("Inferred noise and model error", "checks", map(_render_noise_model, entries))
    add_section("Fit to the data", "checks", map(_render_fit, entries))
    builder.add_sections(subject.results)
    comparisons = map(_render_method_comparison, entries, factories, strict=True)
    add_section("Method comparison", "maps", comparisons)
    add_section("Average and rejected trials", "data", map(_render_evoked, entries))
    if subject.noise_cov is not None and conditions:
        evokeds = {name: entry.evoked for name, entry in conditions.items()}
        caption = (
            "The whitened power should stay near 1 where there is no response. It is lower in a "
            "baseline that the covariance was estimated from."
        )
        noise = render_figure(plot_noise(subject.noise_cov, evokeds), caption)
        builder.add_item("Covariance and whitening", "checks", noise)
    builder.add_sections(subject.notes)
    alignment = render_scene_image(make_alignment_scene(subject.head), "The coregistration.")
    builder.add_item("Coregistration", "checks", alignment)
    add_section("MCMC diagnostics", "checks", map(_render_chains, entries))
    methods = [*subject.notes, describe_averages(conditions), *describe_inverse_methods(entries)]
    methods += subject.results
    methods += describe_cluster_methods(subject.spikes) if subject.spikes else []
    methods += [describe_joint_methods(subject.joint_fits)] if subject.joint_fits else []
    builder.add_methods([*methods, atlas, describe_software()])
    return builder.build_report()


def write_subject_report(subject: SubjectReportData, path: Path) -> None:
    """Write a subject's report as one HTML file."""
    save_report(make_subject_report(subject), path)


def _render_summary(subject: SubjectReportData, atlas_note: str) -> list[HtmlFragment]:
    """Render the first screen: the answers in words, the warnings, and the tables."""
    conditions, anatomy = subject.responses, subject.head.anatomy
    warnings = [
        str(warning) for note in (*subject.notes, *subject.results) for warning in note.warnings
    ]
    answers, tables, notes = list[str](), [], [COORDINATE_NOTE, atlas_note]
    if subject.spikes:
        answers, spike_warnings, clusters = summarize_spikes(subject.spikes, subject.head)
        warnings += spike_warnings
        tables.append(clusters)
        notes.append(SPIKE_NOTE)
    answers += [section.answer for section in subject.results if section.answer]
    for joint in subject.joint_fits:
        answers += describe_contrasts(joint, subject.head)
        messages = map(str, joint.result.warnings)
        warnings += [f"Joint fit: {message}" for message in messages if message not in warnings]
        if not conditions:
            tables.append(format_shared_sources(joint, subject.head))
            notes += [_RANKING_NOTE, CREDIBLE_REGION_NOTE] * bool(joint.result.sources)
    table = []
    for name, entry in conditions.items():
        answers.append(describe_result(name, entry, anatomy))
        for message in entry.all_warnings:
            is_common = all(message in other.all_warnings for other in conditions.values())
            warnings.append(message if is_common else f"“{name}”: {message}")
        prefix = {"condition": name} if len(conditions) > 1 else {}
        rows = entry.table if entry.posterior else list_peaks(entry, anatomy)
        table += [prefix | row for row in rows]
        notes += [_RANKING_NOTE, CREDIBLE_REGION_NOTE] * bool(entry.table)
        notes += [_PEAK_NOTE] * (entry.posterior is None)
    tables.append(format_rows(table, ("condition", "method")))
    return [
        *(render_paragraph(answer, "answer") for answer in answers),
        render_warnings(warnings),
        *map(render_table, tables),
        render_paragraph(" ".join(dict.fromkeys(notes)), "footnote"),
        render_links(subject.links),
    ]


def _render_result(condition: ConditionReportData, factory: SceneFactory) -> list[HtmlFragment]:
    posterior, parts = condition.posterior, []
    if posterior and posterior.is_distributed:
        maps = SceneFactory.from_estimates({DISTRIBUTED: posterior.distributed()}, factory.head)
        # The automatic threshold would make a widespread map look focal.
        kind = "white" if factory.head.cortex else "glass"
        scene = replace(maps, title=factory.title).make_scene(kind, threshold=0.25)
        caption = "The distributed current. Its spread partly reflects the limited resolution."
        parts += [render_scene_image(scene, caption), render_interactive_scene(scene)]
        if not posterior.sources:
            return parts
    scene = factory.make_scene()
    caption = "The sources." if posterior else f"The {scene.panels[0].title} map."
    parts += [render_scene_image(scene, caption), render_interactive_scene(scene)]
    if posterior and factory.head.cortex and any("area_cm2" in row for row in condition.table):
        extent = SceneFactory.from_posterior(posterior, factory.head).make_scene("extent")
        parts.append(render_scene_image(extent, "The extent of the sources."))
    return parts


def _render_method_comparison(
    condition: ConditionReportData, factory: SceneFactory
) -> list[HtmlFragment]:
    if condition.posterior is None and len(condition.maps) == 1:
        return []  # already shown as the result
    return [
        render_scene_image(
            factory.make_scene("methods"), "The map of each method, scaled separately."
        ),
        render_table(format_rows(list_peaks(condition, factory.head.anatomy), ("method",))),
        render_paragraph(f"The peak of each map. {COORDINATE_NOTE}"),
    ]


def _render_time_courses(condition: ConditionReportData) -> list[HtmlFragment]:
    if condition.posterior is None or not condition.posterior.sources:
        return []
    caption = (
        "The moment along each source's orientation, with its 90% credible band. Outside the "
        "fitted interval, which is shaded, activity from elsewhere can contribute to it."
    )
    return [render_figure(plot_waveforms(condition.posterior, whole_epoch=True), caption)]


def _render_source_count(condition: ConditionReportData) -> list[HtmlFragment]:
    if condition.posterior is None:
        return []
    probabilities = condition.posterior.n_sources_probability
    mode = probabilities.argmax()
    caption = f"The most probable number is {mode}, with probability {probabilities[mode]:.2f}."
    return [render_figure(plot_source_count(probabilities), caption)]


def _render_noise_model(condition: ConditionReportData) -> list[HtmlFragment]:
    if (posterior := condition.posterior) is None:
        return []

    def format_range(values: np.ndarray, specification: str) -> str:
        limits = (format(value, specification) for value in (values.min(), values.max()))
        return " to ".join(dict.fromkeys(limits))

    sentences = [
        f"The noise variance is {format_range(posterior.noise_level, '.3g')} times that expected "
        "from the noise covariance and the number of trials."
    ]
    if np.isfinite(posterior.model_error).all():
        sentences += [
            f"The head-model error is {format_range(posterior.model_error, '.0%')} of the "
            "signal's amplitude.",
            f"Distributed activity has {format_range(posterior.distributed_fraction, '.0%')} of "
            "the signal's energy.",
            f"Discounted outlier channels: {', '.join(posterior.discounted_channels) or 'none'}.",
        ]
    sentences += ["Ranges are over the time windows."] * (len(posterior.noise_level) > 1)
    return [render_paragraph(sentence, "mb-1") for sentence in sentences]


def _render_fit(condition: ConditionReportData) -> list[HtmlFragment]:
    if (posterior := condition.posterior) is None:
        return []
    caption = (
        f"The sources explain {posterior.explained_variance:.0%} of the whitened data's variance "
        "in the window; the residual includes noise."
    )
    if (figure := plot_fit(posterior.fitted(), posterior.residual())) is None:
        return [render_paragraph(f"{caption} Topographies require sensor positions.")]
    caption += (
        " Superior view, nose up. The fit is shrunk along patterns that the noise shares, so the "
        "residual may resemble the measured topography. A different pattern may indicate a missing "
        "source."
    )
    return [render_figure(figure, caption)]


def _render_evoked(condition: ConditionReportData) -> list[HtmlFragment]:
    caption = "All good channels. The shaded window was analysed."
    butterfly = plot_butterfly(condition.evoked, condition.times)
    parts: list[HtmlFragment] = [render_figure(butterfly, caption)]
    trials = [log for log in condition.drop_log if "IGNORED" not in log]
    if any(trials):
        caption = "Drop reasons. A channel name means that it exceeded its rejection threshold."
        parts.append(render_figure(plot_rejections(trials), caption))
    elif trials:
        parts.append(render_paragraph(f"None of the {len(trials)} trials was rejected."))
    return parts


def _render_chains(condition: ConditionReportData) -> list[HtmlFragment]:
    if condition.posterior is None:
        return []
    diagnostics = condition.posterior.diagnostics
    summary = (
        f"{'Converged' if diagnostics.converged else 'Not converged'}: over "
        f"{len(diagnostics.traces)} monitored quantities, the largest R-hat is "
        f"{diagnostics.rhat:.3f} and the smallest effective sample size {diagnostics.ess:.0f}."
    )
    caption = "Traces with the largest between-chain variation. Chains (colours) should overlap."
    return [render_paragraph(summary), render_figure(plot_traces(diagnostics.traces), caption)]
