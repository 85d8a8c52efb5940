"""Results in words, and the provenance of the anatomical names."""

from collections.abc import Mapping
from typing import Any

from ..head.anatomy.subject import Anatomy
from ..inverse.source_table import describe_position, make_peak_columns
from ..viz.colors import get_map_label
from .data import ConditionReportData, ReportSection
from .methods import describe_trials, describe_window, join_phrases

HIGH_PROBABILITY = 0.9
_MAX_NAMED_SOURCES = 4
_DESIKAN = (
    "Desikan RS, Ségonne F, Fischl B, et al. (2006). An automated labeling system for subdividing "
    "the human cerebral cortex on MRI scans into gyral based regions of interest. NeuroImage "
    "31(3), 968–980."
)


def describe_result(name: str, condition: ConditionReportData, anatomy: Anatomy) -> str:
    """State what was found in a condition."""
    response = f"“{name}” {describe_window(condition)} ({describe_trials(condition)})"
    if (posterior := condition.posterior) is None:
        method, stc = next(iter(condition.maps.items()))
        peak = make_peak_columns(stc, condition.positions, anatomy)
        result = f"peaks {describe_position(peak)} at {peak['peak_ms']:z.0f} ms" if peak else ""
        return f"The {get_map_label(method)} map of {response} {result or 'is zero'}."
    probable = [row for row in condition.table if row["probability"] > 0.5]
    phrases = [
        describe_position(row)
        + (f" (tentative, probability {row['probability']:.2f})" * _is_tentative(row))
        for row in probable[:_MAX_NAMED_SOURCES]
    ]
    count = "one source" if len(probable) == 1 else f"{len(probable)} sources"
    separator = ", the strongest" if len(probable) > len(phrases) else ":"
    sources = f"{count}{separator} {join_phrases(phrases)}"
    if posterior.is_distributed:
        text = (
            f"The activity of {response} is distributed: up to "
            f"{posterior.distributed_fraction.max():.0%} of its energy is not from focal sources."
        )
        return f"{text} The rest has {sources}." if probable else text
    sources = sources if probable else "no source with a probability above 0.5"
    return f"The response {response} has {sources}."


def _is_tentative(row: Mapping[str, Any]) -> bool:
    return bool(row["probability"] < HIGH_PROBABILITY)


def describe_atlas(anatomy: Anatomy) -> ReportSection:
    """Describe where the anatomical names come from."""
    atlas = anatomy.get_parcellation(required=False) if anatomy.subject else None
    if atlas is None or not (atlas.has_parcels or anatomy.has_mni):
        return ReportSection("Atlas", "Anatomical names require the template or a subject's MRI.")
    if not atlas.has_parcels:
        text = (
            "The atlas was not available, so names give only the side and lobe on the template; "
            "sourceimg.template_subjects_dir(atlas=True) downloads it."
        )
        return ReportSection("Atlas", text, "Lobes were assigned from MNI coordinates.")
    is_borrowed = anatomy.is_template or atlas.subject_directory != anatomy.folder
    owner = "the fsaverage template" if is_borrowed else "the subject"
    text = f"Anatomical names are {'borrowed ' * is_borrowed}from the parcellation of {owner}."
    methods = (
        f"Anatomical labels were taken from the Desikan-Killiany parcellation of {owner} (Desikan "
        "et al., 2006)."
    )
    return ReportSection("Atlas", text, methods, references=[_DESIKAN])
