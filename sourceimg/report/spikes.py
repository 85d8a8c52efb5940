"""The spike sections of a report: the answer, each cluster's figures, and the list of spikes."""

from collections import Counter

import numpy as np

from ..analysis.spikes.description import describe_clusters
from ..analysis.spikes.results import SpikeCluster
from ..inverse.localization import localize
from ..inverse.registry import DEFAULT_LINEAR_METHOD, POSTERIOR_MEAN, get_method
from ..inverse.source_table import describe_position, format_rows, make_peak_columns
from ..viz.colors import MapStyle
from ..viz.figures.spikes import (
    MAX_AVERAGES,
    make_spikes_scene,
    plot_averages,
    plot_propagation,
    plot_stage,
)
from ..viz.scene.factory import SceneFactory
from ..viz.scene.head import HeadGeometry
from .builder import ReportBuilder
from .data import ReportSection, SpikeReportData
from .html import (
    SCENE_DPI,
    render_figure,
    render_interactive_scene,
    render_paragraph,
    render_scene_image,
    render_table,
)
from .methods import describe_sampling

_MAP_METHOD, _MAP_STYLE = get_method(DEFAULT_LINEAR_METHOD), MapStyle(threshold=0.7)
_MAP_METHODS = ReportSection(
    "Spike maps",
    methods=f"Each average was also mapped at its onset and peak with {_MAP_METHOD.description}.",
    references=_MAP_METHOD.citations,
)
SPIKE_NOTE = "This is a research tool, not a medical device."
_CLUSTER_COLUMNS = {"cluster": ("Cluster", ""), "spikes": ("Spikes", "")}
_SPIKE_COLUMNS = {
    "spike": ("Spike", ""),
    "run": ("Run", ""),
    "mark_s": ("Event (s)", ".3f"),
    "peak_s": ("Peak (s)", ".3f"),
    "cluster": ("Cluster", ""),
}
_PROPAGATION_COLUMNS = {
    "order": ("Order", ""),
    "delay_ms": ("Delay (ms)", "z.0f"),
    "probability_first": ("P(first)", ".2f"),
    "probability_after_previous": ("P(after the previous)", ".2f"),
}
# The report's propagation table omits the columns that start with these, to fit the page.
_OMITTED_KEYS = ("label", "region_", "area_")
_PROPAGATION_CAPTION = (
    "Propagation: the sources of the whole spike, with 90% credible bands. A dot marks a source's "
    "onset, at half of its peak. Delays are between onsets; brackets give 90% credible intervals."
)
_TRAILING_COLUMNS = {
    "scatter_mm": ("Scatter (mm)", ".0f"),
    "moment_nAm": ("Onset moment (nAm)", ".0f"),
    "note": ("Note", ""),
}


def summarize_spikes(
    data: SpikeReportData, head: HeadGeometry
) -> tuple[list[str], list[str], list[list[str]]]:
    """Return the answer's sentences, the clusters' warnings, and their table."""
    result, n_spikes = data.result, len(data.result.spikes)
    table = result.cluster_table(head.anatomy.subject, head.anatomy.subjects_dir)
    propagation = result.propagation_table(head.anatomy.subject, head.anatomy.subjects_dir)
    sentences = describe_clusters(table, propagation, n_spikes)
    if not table:
        rows = result.table(head.anatomy.subject, head.anatomy.subjects_dir)
        positions = Counter(describe_position(row) for row in rows if row["x_mm"] is not None)
        sentences = [f"No cluster; {positions.total()} of {n_spikes} spikes have a source."]
        for position, count in positions.most_common(1):
            sentences[0] += f" The most frequent position ({count}) is {position}."
    elif n_unclustered := sum(spike.cluster is None for spike in result.spikes):
        sentences.append(f"In no cluster: {n_unclustered} of {n_spikes} spikes.")
    warnings = [
        f"Cluster {number}: {warning}"
        for number, cluster in enumerate(result.clusters, 1)
        for warning in (cluster.posterior.warnings if cluster.posterior else ())
    ]
    return sentences, warnings, format_rows(table, _CLUSTER_COLUMNS, _TRAILING_COLUMNS)


def describe_cluster_methods(data: SpikeReportData) -> list[ReportSection]:
    """Describe the sampling of the clusters' posteriors, if any, and their maps."""
    clusters = data.result.clusters
    if not (posteriors := [cluster.posterior for cluster in clusters if cluster.posterior]):
        return [_MAP_METHODS] if clusters else []
    text = (
        "The posterior of each average's rising phase (Lucka et al., 2012; Lucka, 2014) "
        f"{describe_sampling(posteriors)}."
    )
    citations = get_method(POSTERIOR_MEAN).citations
    return [ReportSection("Sampling", methods=text, references=citations), _MAP_METHODS]


def add_spike_items(builder: ReportBuilder, data: SpikeReportData, head: HeadGeometry) -> None:
    """Append an item for each of the largest clusters, and the list of spikes."""
    result = data.result
    propagation = result.propagation_table(head.anatomy.subject, head.anatomy.subjects_dir)
    for index, cluster in enumerate(result.clusters[:MAX_AVERAGES]):
        caption = (
            f"The average of {len(cluster.members)} spikes, and its topography at onset and peak "
            "(superior view, nose up). The onset is the middle of the shaded rising phase, which "
            "was localised."
        )
        parts = [render_figure(plot_averages({index: cluster}), caption)]
        parts.append(_render_stages(cluster, data, head))
        source = cluster.posterior_source
        if cluster.posterior and source and source.area_draws is not None and head.cortex:
            extent = SceneFactory.from_posterior(cluster.posterior, head).make_scene("extent")
            parts.append(render_scene_image(extent, "Extent in the rising phase."))
        if cluster.propagation and cluster.propagation.sources:
            rows = [row for row in propagation if row["cluster"] == index + 1]
            figure = plot_propagation(
                cluster.propagation, [row.get("anatomical_name") for row in rows]
            )
            parts.append(render_figure(figure, _PROPAGATION_CAPTION))
            rows = [{k: v for k, v in r.items() if not k.startswith(_OMITTED_KEYS)} for r in rows]
            parts.append(render_table(format_rows(rows, _PROPAGATION_COLUMNS)))
        builder.add_item(f"Cluster {index + 1}", "spikes", *parts)
    scene = make_spikes_scene(result.spikes, result.clusters, head)
    table = result.table(head.anatomy.subject, head.anatomy.subjects_dir)
    builder.add_item(
        "List of spikes",
        "spikes",
        render_scene_image(scene),
        render_interactive_scene(scene),
        render_table(format_rows(table, _SPIKE_COLUMNS, _TRAILING_COLUMNS)),
        render_paragraph("Times are from the first sample of each run.", "footnote"),
    )


def _render_stages(cluster: SpikeCluster, data: SpikeReportData, head: HeadGeometry) -> str:
    """Render the maps of the onset and of the peak side by side."""
    start, noise_cov = cluster.rising_phase[0], data.result.noise.noise_cov
    stc = localize(cluster.evoked, data.forward, noise_cov, _MAP_METHOD.name, tmin=start, tmax=0)
    figures = []
    for stage, time in (("Onset", np.mean(cluster.rising_phase)), ("Peak", 0)):
        sample = np.abs(stc.times - time).argmin()
        frame = stc.copy().crop(*stc.times[[sample, sample]])
        factory = SceneFactory.from_estimates({_MAP_METHOD.name: abs(frame)}, head)
        title = f"{stage}, {1e3 * stc.times[sample]:z.0f} ms".replace("-", "−")
        peak = make_peak_columns(frame, head.positions, head.anatomy)
        caption = (
            f"{title}: the {_MAP_METHOD.label} map peaks {describe_position(peak)}. Values above "
            f"{_MAP_STYLE.threshold:.0%} of its maximum are shown, not the extent of the spike."
        )
        figure = plot_stage(factory.get_map(None, _MAP_STYLE), head, title, SCENE_DPI)
        figures.append(render_figure(figure, caption, SCENE_DPI))
    return f'<div class="side-by-side">{"".join(figures)}</div>'
