"""The population model, in the group report."""

from collections.abc import Mapping

import numpy as np

from ..viz.colors import get_source_color
from ..viz.scene.base import Scene
from ..viz.scene.head import MM, HeadGeometry
from ..viz.scene.sources import make_markers
from ..viz.scene_data import Panel
from .conditions import AMPLITUDE_NOTE
from .data import PopulationReportData, ReportSection
from .html import HtmlFragment, render_paragraph, render_scene_image, render_table
from .tables import format_rows

MNI_COLUMNS = ("mni_x_mm", "mni_y_mm", "mni_z_mm")
_SOURCE_COLUMNS = {
    "probability_without_one": ("Without one subject", ".2f"),
    "n_subjects": ("Subjects", ""),
    "prevalence": ("Prevalence", ".0%"),
    "prevalence_low": ("From", ".0%"),
    "prevalence_high": ("To", ".0%"),
    "spread_mm": ("Spread (mm)", ".0f"),
    "spread_low_mm": ("From", ".0f"),
    "spread_high_mm": ("To", ".0f"),
}
_EFFECT_COLUMNS = {
    "source": ("Source", ""),
    **{key: (key.capitalize(), "") for key in ("condition", "measure", "term")},
    "estimate": ("Estimate", "z.3g"),
    "estimate_low": ("From", "z.3g"),
    "estimate_high": ("To", "z.3g"),
    "unit": ("Unit", ""),
    "probability_positive": ("P(positive)", ".3f"),
    "credible": ("Credible", ""),
    "robust": ("Robust", ""),
}
_SOURCE_NOTE = (
    "The prevalence is the fraction of the population in which a source is detected, and the "
    "spread the between-subject SD of its position along each axis. Intervals are 95% credible "
    "intervals."
)
_EFFECT_NOTE = (
    "Effects are those of subjects who have the source. A relative amplitude is a difference "
    "divided by the mean of its conditions. A credible effect excludes zero after a correction for "
    "the number of sources and measures, and a robust one also with any one subject left out."
)
POPULATION_METHODS = ReportSection(
    "Population",
    methods=(
        "The subjects' posteriors were combined in MNI space by a Bayesian population model, with "
        "a mean position, a between-subject spread and a prevalence for each source. Amplitudes "
        "and latencies were analysed by random-effects regression with each subject's variance, "
        "and with a Bonferroni correction for the number of sources and measures."
    ),
)


def render_positions(
    positions: dict[str, list[list[float]]], head: HeadGeometry | None, caption: str
) -> list[HtmlFragment]:
    """Draw MNI positions in millimetres, with one colour for each key."""
    if head is None or not positions:
        return []
    legend = tuple((name, get_source_color(index)) for index, name in enumerate(positions))
    markers = [make_markers(name, np.array(positions[name]) / MM, 7, c) for name, c in legend]
    panel = Panel("", (*markers, head.get_glass_brain()))
    return [render_scene_image(Scene((panel,), np.empty(0), legend=legend), caption)]


def render_population_table(populations: Mapping[str, PopulationReportData]) -> list[HtmlFragment]:
    """Render the population's sources in all windows, with the definitions of the columns."""
    rows = [{"window": name} | row for name, entry in populations.items() for row in entry.sources]
    return [
        render_table(format_rows(rows, ("window",), _SOURCE_COLUMNS)),
        render_paragraph(_SOURCE_NOTE * bool(rows), "footnote"),
    ]


def render_population(
    population: PopulationReportData, head: HeadGeometry | None
) -> list[HtmlFragment]:
    """Render the positions of the population's sources, and the table of their effects."""
    positions = {
        f"Source {row['source']}": [[row[key] for key in MNI_COLUMNS]] for row in population.sources
    }
    terms = " ".join(f"The term “{name}” is {text}." for name, text in population.terms.items())
    return [
        *render_positions(positions, head, "The mean position of each population source."),
        render_table(format_rows(population.effects, _EFFECT_COLUMNS)),
        render_paragraph(f"{terms} {_EFFECT_NOTE} {AMPLITUDE_NOTE}", "footnote"),
    ]
