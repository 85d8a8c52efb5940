"""The report sections of the band analyses, for a subject and for the group."""

from collections.abc import Iterator
from typing import Any

import h5py
import numpy as np

from ....head.anatomy.morph import get_template_source_space
from ....head.anatomy.region_names import spell_out_label
from ....head.anatomy.template import template_subjects_dir
from ....inverse.hbm.oscillations.posterior import BandPosterior
from ....inverse.hbm.storage import read_posterior
from ....inverse.operator.connectivity import MEASURES
from ....inverse.registry import get_operator_method
from ....report.data import ReportSection
from ....report.oscillations import make_band_posterior_sections
from ....report.tables import COORDINATE_NOTE, format_rows
from ....viz.figures.spectra import plot_connectivity, plot_label_curves
from ....viz.scene.factory import SceneFactory
from ....viz.scene.head import HeadGeometry
from ...engine.cache import CacheEntry
from ..estimate_files import read_map
from ..inverse import POSTERIOR_FILE, Row
from .power import TIME_COURSES_FILE, PowerArrays, PowerMetadata, get_map_names
from .results import BandResults

_N_LABELS, _N_CONNECTIONS = 6, 10


def _describe_methods(metadata: PowerMetadata) -> str:
    bands = ", ".join(
        f"{name} ({low:g}–{high:g} Hz)" for name, (low, high) in metadata.bands.items()
    )
    text = (
        f"Source power was estimated with {get_operator_method(metadata.method).description} from "
        f"the cross-spectrum of Tukey-tapered segments, in these bands: {bands}."
    )
    if metadata.connectivity:
        text += (
            f" Connectivity between label time courses was the {MEASURES[metadata.connectivity][0]}"
            ", computed with MNE-Connectivity."
        )
    return text


def _make_map_section(
    name: str, entry: CacheEntry[PowerMetadata], head: HeadGeometry
) -> ReportSection:
    metadata, scenes = entry.metadata, []
    method = get_operator_method(metadata.method)
    for band, map_name in get_map_names(metadata).items():
        stc = read_map(entry, map_name)
        if not metadata.has_control:
            stc.data /= stc.data.mean()
        unit = "Change (dB)" if metadata.has_control else "Power / mean"
        factory = SceneFactory.from_estimates({method.label: stc}, head)
        quantity = "The change in power" if metadata.has_control else "The power"
        caption = "{} in {} ({:g} to {:g} Hz).".format(quantity, band, *metadata.bands[band])
        scenes.append((factory.make_scene("glass", unit=unit), caption))
    text, answer = f"{metadata.description}.", ""
    if peaks := [
        f"{row['band']} in the {row['anatomical_name']}"
        for row in metadata.peaks
        if row.get("anatomical_name")
    ]:
        subject = f"the {method.label} map of {metadata.quantity}"
        answer = f"{name}: {subject} peaks for {', '.join(peaks)}."
    if metadata.peaks:
        text += f" The table gives each map's peak. {COORDINATE_NOTE}"
    return ReportSection(
        f"{name}: band power",
        text,
        _describe_methods(metadata),
        entry.warnings,
        format_rows(metadata.peaks, first=("band",)),
        references=method.citations,
        scenes=scenes,
        answer=answer,
    )


def _iter_label_sections(name: str, entry: CacheEntry[PowerMetadata]) -> Iterator[ReportSection]:
    metadata, arrays = entry.metadata, vars(PowerArrays.read(entry))
    if arrays["labels"] is None:
        return
    labels, powers = arrays["labels"].tolist(), np.abs(arrays["label_power"])
    relative = powers / powers.max(axis=1, keepdims=True)
    selected = np.argsort(-relative.max(axis=0))[:_N_LABELS].tolist()
    axis: dict[str, Any] = {"xlabel": "Frequency (Hz)", "ylabel": "Change (dB)"}
    if not metadata.has_control:
        axis |= {"ylabel": "Power per Hz", "yscale": "log"}
    curves = arrays["frequencies"], arrays["spectra"]
    figure = plot_label_curves(*curves, labels, selected, bands=metadata.bands, **axis)
    caption = f"Those of largest {metadata.quantity} in the shaded bands are coloured."
    figures = [(figure, f"Each label's spectrum. {caption}")]
    if TIME_COURSES_FILE in entry.files:
        with h5py.File(entry.directory / TIME_COURSES_FILE) as file:
            curves = file["times"][()], file["values"][0]
        axis = {"xlabel": "Time (s)", "ylabel": "Time course"}
        figure = plot_label_curves(*curves, labels, selected[:3], **axis)
        figures.append((figure, "The label time courses of the first trial or segment."))
    yield ReportSection(f"{name}: labels", figures=figures)
    if arrays["connectivity"] is None:
        return
    measure, resists_leakage = MEASURES[str(metadata.connectivity)]
    rows, figures = [["Band", "Label", "Other label", "Connectivity"]], []
    names = [spell_out_label(label).name for label in labels]
    first, second = np.triu_indices(len(labels), 1)
    for band, matrix in zip(metadata.bands, arrays["connectivity"], strict=True):
        figures.append((plot_connectivity(matrix, labels, band), f"The {measure} in {band}."))
        for pair in np.argsort(-matrix[first, second])[:_N_CONNECTIONS]:
            i, j = first[pair], second[pair]
            rows.append([band, names[i], names[j], f"{matrix[i, j]:.2f}"])
    caveat = (
        "It ignores zero-lag leakage, but the neighbours of two coupled regions appear coupled too."
        if resists_leakage
        else "Leakage between labels inflates this measure."
    )
    text = f"The strongest connections by the {measure}, without a statistical test. {caveat}"
    yield ReportSection(f"{name}: connectivity", text, rows=rows, figures=figures)


def make_band_sections(cases: dict[str, BandResults], head: HeadGeometry) -> list[ReportSection]:
    """Return the sections of each of a subject's cases."""
    sections = []
    for name, results in cases.items():
        for band, entry in results.posteriors.items():
            posterior = read_posterior(next(entry.directory.glob(f"*-{POSTERIOR_FILE}")))
            assert isinstance(posterior, BandPosterior)
            sections += make_band_posterior_sections(
                f"{name}, {band}", posterior, entry.metadata.sources, head
            )
        if results.power:
            data = results.power.metadata.description
            methods = f"The data of “{name}” were {data[0].lower()}{data[1:]}."
            sections.append(ReportSection(name, methods=methods))
            sections.append(_make_map_section(name, results.power, head))
            sections += _iter_label_sections(name, results.power)
    return sections


def make_group_band_sections(
    averages: dict[str, CacheEntry[PowerMetadata]], sources: list[Row]
) -> list[ReportSection]:
    """Return the sections of each case's average, and the table of all subjects' sources."""
    sections = []
    for name, entry in averages.items():
        src = get_template_source_space(entry.metadata.template)
        head = HeadGeometry.from_forward(src, "fsaverage", template_subjects_dir())
        sections += [_make_map_section(name, entry, head), *_iter_label_sections(name, entry)]
    if sources:
        rows = format_rows(sources, ("subject", "condition", "band"))
        note = f"{COORDINATE_NOTE} Brackets give 90% credible intervals."
        sections.append(ReportSection("Sources of the bands", note, rows=rows))
    return sections
