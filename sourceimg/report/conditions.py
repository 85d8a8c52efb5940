"""The joint fit of conditions, in a subject's report."""

from collections.abc import Iterator, Sequence

from ..analysis.conditions.contrasts import format_weights
from ..inverse.registry import METHODS, POSTERIOR_MEAN
from ..viz.scene.factory import SceneFactory
from ..viz.scene.head import HeadGeometry
from .answers import describe_position
from .builder import ReportBuilder
from .data import JointReportData, ReportSection
from .html import render_figure, render_paragraph, render_scene_image, render_table
from .methods import describe_sampling, describe_trial_counts
from .tables import AMPLITUDE_COLUMNS, TextTable, format_rows

_ALPHA, _MAX_PLOTTED_CONTRASTS = 0.05, 3
AMPLITUDE_NOTE = (
    "An amplitude is the mean moment over the window, rectified by the sign of the source's mean "
    "waveform. A latency is the time of the smoothed peak. For a contrast a − b, a positive value "
    "means stronger, or later, in a. Intervals are 95% credible intervals."
)


def describe_joint_methods(joints: Sequence[JointReportData]) -> ReportSection:
    """Describe the joint fits, one for each window, in the methods paragraph."""
    results = [joint.result for joint in joints]
    text = (
        "To compare conditions, one set of sources was fitted to "
        f"{describe_trial_counts(results[0].trial_counts)} with the hierarchical Bayesian model "
        f"(Lucka et al., 2012; Lucka, 2014). Its posterior {describe_sampling(results)}. Each "
        "source's waveforms were estimated with one unit-gain spatial filter for all conditions. "
        "Their uncertainty combined the posterior of that filter with the noise of the trials or, "
        "for stored averages, of the baseline. Contrasts were assessed with a Bonferroni "
        "correction for the number of sources."
    )
    return ReportSection("Conditions", methods=text, references=METHODS[POSTERIOR_MEAN].citations)


def format_shared_sources(joint: JointReportData, head: HeadGeometry) -> TextTable:
    """Format the table of the sources that the conditions share."""
    return format_rows(joint.result.table(head.anatomy.subject, head.anatomy.subjects_dir))


def describe_contrasts(joint: JointReportData, head: HeadGeometry) -> Iterator[str]:
    """Yield the amplitude differences of each contrast in words, corrected for the sources."""
    result, (start, stop) = joint.result, 1e3 * joint.result.times[[0, -1]]
    table = result.table(head.anatomy.subject, head.anatomy.subjects_dir)
    for name, weights in joint.contrasts.items():
        counts = describe_trial_counts({key: result.trial_counts[key] for key in weights})
        phrases = []
        for row, comparison in zip(table, result.compute_contrast(weights), strict=True):
            amplitude = comparison.amplitude
            if abs(amplitude.probability_positive - 0.5) > (1 - _ALPHA / len(table)) / 2:
                median, lower, upper = (1e9 * v for v in (amplitude.median, *amplitude.interval()))
                phrases.append(
                    f"{median:+.1f} nAm ({lower:+.1f} to {upper:+.1f}) {describe_position(row)}"
                )
        answer = "no credible amplitude in any source"
        answer += f", after correcting for {len(table)} sources" * (len(table) > 1)
        if phrases:
            answer = f"an amplitude of {'; '.join(phrases)}"
        yield (
            f"With shared sources from {start:z.0f} to {stop:z.0f} ms, the contrast “{name}” "
            f"({format_weights(weights)}; {counts}) has {answer}."
        )


def add_joint_item(builder: ReportBuilder, joint: JointReportData, head: HeadGeometry) -> None:
    """Append the shared sources, their waveforms, and the table of their amplitudes."""
    result, title = joint.result, "Conditions" + f": {joint.window}" * bool(joint.window)
    if not result.sources:
        builder.add_item(title, "sources", render_paragraph("The joint fit found no source."))
        return
    scene = SceneFactory(head, result.times, {}, {}, result.sources).make_scene()
    plotted = dict(list(joint.contrasts.items())[:_MAX_PLOTTED_CONTRASTS])
    builder.add_item(
        title,
        "sources",
        render_scene_image(scene, "The sources that the conditions share."),
        render_table(format_shared_sources(joint, head)),
        render_figure(result.plot(plotted), "Conditions and contrasts, with 95% credible bands."),
        render_table(format_rows(result.amplitude_table(joint.contrasts), AMPLITUDE_COLUMNS)),
        render_paragraph(AMPLITUDE_NOTE, "footnote"),
    )
