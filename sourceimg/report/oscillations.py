"""The report section of a band's posterior."""

from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Any

from ..inverse.hbm.oscillations.posterior import BandPosterior
from ..inverse.registry import METHODS, POSTERIOR_MEAN
from ..viz.figures.posterior import plot_source_count, plot_traces
from ..viz.scene.factory import SceneFactory
from ..viz.scene.head import HeadGeometry
from ..viz.scene.sources import CREDIBLE_REGION_NOTE
from .data import ReportSection
from .methods import describe_sampling
from .tables import COORDINATE_NOTE, format_rows

_CONFIDENT_PROBABILITY = 0.9
_METHODS = (
    "The spatial components of each band's covariance that {} were fitted with the hierarchical "
    "Bayesian model (Lucka et al., 2012), which inferred the number of sources, the noise and the "
    "error of the head model."
)


def _describe_sources(posterior: BandPosterior, table: Sequence[Mapping[str, Any]]) -> str:
    phrases = []
    for row in table:
        if row["probability"] > _CONFIDENT_PROBABILITY:
            position = "({x_mm:z.0f}, {y_mm:z.0f}, {z_mm:z.0f}) mm".format_map(row)
            kind = (
                "a source"
                if "change_nAm2" not in row
                else "an increase"
                if row["change_nAm2"] > 0
                else "a decrease"
            )
            name = row.get("anatomical_name")
            phrases.append(f"{kind} in the {name}" if name else f"{kind} at {position}")
    text = "; ".join(phrases) or f"no source has a probability above {_CONFIDENT_PROBABILITY}"
    fmin, fmax = posterior.band
    return f"from {fmin:g} to {fmax:g} Hz, {text}."


def make_band_posterior_sections(
    title: str,
    posterior: BandPosterior,
    table: Sequence[Mapping[str, Any]],
    head: HeadGeometry,
    maps: Mapping[str, Any] | None = None,
) -> list[ReportSection]:
    """Return the sections on the sources and their power, with any ``maps``, and on coherence."""
    diagnostics, factory = posterior.diagnostics, SceneFactory.from_posterior(posterior, head)
    scenes = [(factory.make_scene("sources"), "The sources, with their 90% credible regions.")]
    maps = dict(maps or {}) | (
        {"distributed": posterior.distributed()} if posterior.is_distributed else {}
    )
    for name, stc in maps.items():
        scene = SceneFactory.from_estimates({name: stc}, head).make_scene("glass")
        scenes.append((scene, f"The map “{name}”."))
    convergence = (
        f"The chains with the largest R-hat, {diagnostics.rhat:.3f}. The smallest effective sample "
        f"size is {diagnostics.ess:.0f}."
    )
    criterion = (
        "differed from the control"
        if posterior.has_control
        else "exceeded a model of background activity"
    )
    sources = ReportSection(
        f"{title}: sources",
        "Power is the moment's variance in the band, and brackets give 90% credible intervals. "
        f"{COORDINATE_NOTE} {CREDIBLE_REGION_NOTE}",
        _METHODS.format(criterion),
        [f"{title}: {warning}" for warning in posterior.warnings],
        format_rows(table),
        [
            (plot_source_count(posterior.n_sources_probability), "The number of sources."),
            (plot_traces(diagnostics.traces), convergence),
        ],
        METHODS[POSTERIOR_MEAN].citations,
        scenes,
        f"{title}: {_describe_sources(posterior, table)}",
    )
    measures = posterior.compute_coherence(), posterior.compute_coherence(imaginary=True)
    rows = [
        [
            f"{i + 1} and {j + 1}",
            *("{:.2f} [{:.2f}, {:.2f}]".format(*item[:, i, j]) for item in measures),
        ]
        for i, j in combinations(range(len(table)), 2)
    ]
    text = "With 90% credible intervals. Leakage of background cannot cause the imaginary part."
    coherence = ReportSection(
        f"{title}: coherence", text, rows=[["Sources", "Coherence", "Imaginary part"], *rows]
    )
    fmin, fmax = posterior.band
    text = f"The posterior of “{title}” ({fmin:g}–{fmax:g} Hz) {describe_sampling([posterior])}."
    return [sources, *[coherence] * bool(rows), ReportSection("Sampling", methods=text)]
