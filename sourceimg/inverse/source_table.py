"""Tables of sources and peaks, in mm, ms and nAm."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING, Any

import mne
import numpy as np

from .._utils.html import render_table
from .orientation import TEMPLATE_SUBJECTS
from .solution_space import AnySourceEstimate, SolutionSpace
from .source import Source

if TYPE_CHECKING:
    from ..head.anatomy.subject import Anatomy

# The keys that a row can have, in order. Only sources on a cortex have the ``area_`` keys.
TABLE_COLUMNS = (
    *("source", "probability", "x_mm", "y_mm", "z_mm", "mni_x_mm", "mni_y_mm", "mni_z_mm", "label"),
    *("region_cm3", "area_cm2", "area_low_cm2", "area_high_cm2", "peak_ms", "peak_nAm"),
    *("anatomical_name", "label_probability", "peak_low_ms", "peak_high_ms", "peak_low_nAm"),
    *("peak_high_nAm", "onset_ms", "onset_low_ms", "onset_high_ms"),
)
# Heading and format specification, by key of Posterior.table.
COLUMNS = {
    "source": ("Source", ""),
    "probability": ("Probability", ".2f"),
    "anatomical_name": ("Anatomical name", ""),
    "label_probability": ("Label probability", ".2f"),
    "x_mm": ("Head x", "z.0f"),
    "y_mm": ("Head y", "z.0f"),
    "z_mm": ("Head z", "z.0f"),
    "mni_x_mm": ("MNI x", "z.0f"),
    "mni_y_mm": ("MNI y", "z.0f"),
    "mni_z_mm": ("MNI z", "z.0f"),
    "region_cm3": ("90% credible volume (cm³)", ".1f"),
    "area_cm2": ("Area (cm²)", ".1f"),
    "onset_ms": ("Onset (ms)", "z.0f"),
    "peak_ms": ("Peak (ms)", "z.0f"),
    "peak_nAm": ("Peak (nAm)", "z.1f"),
    "power_nAm2": ("Power (nAm²)", ".1f"),
    "change_nAm2": ("Change (nAm²)", "+.1f"),
}
type Columns = Mapping[str, tuple[str, str]]


def make_position_columns(
    position: np.ndarray,
    anatomy: "Anatomy | None",
    on_cortex: bool,
    source: Source | None = None,
) -> dict[str, Any]:
    """Return a head-frame position in mm, with MNI coordinates and names if available.

    The name of a ``source`` is the most probable one in its 90% credible region.
    """
    row = dict(zip(("x_mm", "y_mm", "z_mm"), (1e3 * position).tolist(), strict=True))
    if anatomy is None:
        return row
    from ..head.anatomy.region_names import name_region  # loads nibabel

    if (mni := anatomy.to_mni(position)) is not None:
        row |= zip(("mni_x_mm", "mni_y_mm", "mni_z_mm"), mni[0].tolist(), strict=True)
    points, weights = (source.region(0.9), source.mass) if source else (position, None)
    region, probability = name_region(anatomy, points, weights, on_cortex=on_cortex)
    row |= {"label": region.label, "anatomical_name": region.name}
    return row | ({"label_probability": probability} if source and region.name else {})


def make_peak_columns(
    stc: AnySourceEstimate, positions: np.ndarray, anatomy: "Anatomy"
) -> dict[str, Any]:
    """Return the position and time of a map's peak, or an empty dict for a zero map."""
    if not stc.data.any():
        return {}
    magnitudes = np.linalg.norm(stc.data, axis=1) if stc.data.ndim == 3 else np.abs(stc.data)
    location, sample = np.unravel_index(magnitudes.argmax(), magnitudes.shape)
    on_cortex = isinstance(stc, mne.SourceEstimate | mne.VectorSourceEstimate)
    columns = make_position_columns(positions[location], anatomy, on_cortex)
    return columns | {"peak_ms": float(1e3 * stc.times[sample])}


def find_anatomy(
    space: SolutionSpace, subject: str | None, subjects_dir: str | Path | None
) -> "Anatomy | None":
    """Return the anatomy of ``subject``, or else the recorded one or the template, if any."""
    name, recorded = subject or space.mri_subject or space.subject, space.subjects_dir
    if subjects_dir is None and name and recorded and Path(recorded, name).is_dir():
        subject, subjects_dir = name, recorded
    if subject is None and subjects_dir is None and space.subject not in TEMPLATE_SUBJECTS:
        return None
    from ..head.anatomy.subject import Anatomy  # loads nibabel, which a fit does not need

    mri_head_t = mne.Transform("mri", "head", space.mri_to_head)
    anatomy = Anatomy.from_subject_id(space.subject, mri_head_t, subject, subjects_dir)
    if anatomy.subject is None:
        raise ValueError("The forward model names no subject; give subject with subjects_dir.")
    return anatomy


def record_anatomy(
    space: SolutionSpace, subject: str | None, subjects_dir: str | Path | None
) -> SolutionSpace:
    """Return ``space`` with the subjects directory that `find_anatomy` resolves."""
    anatomy = find_anatomy(space, subject, subjects_dir)
    if anatomy is None or (anatomy.is_template and subjects_dir is None):
        return space
    return replace(space, mri_subject=anatomy.subject, subjects_dir=str(anatomy.subjects_dir))


def get_named_mask(space: SolutionSpace, name: str) -> np.ndarray:
    """Return the mask of the locations that have an anatomical name, label or lobe."""
    from ..head.anatomy.labels import find_named_positions  # loads nibabel

    if (anatomy := find_anatomy(space, None, None)) is None:
        raise ValueError(f"The label name {name!r} requires anatomy; call with_anatomy first.")
    return find_named_positions(anatomy, space.positions, name, space.kind == "surface")


def make_source_columns(
    source: Source, anatomy: "Anatomy | None", on_cortex: bool
) -> dict[str, Any]:
    """Return a source's row, with MNI coordinates and names if there is anatomy."""
    row: dict[str, Any] = {"probability": source.probability}
    row |= make_position_columns(source.pos, anatomy, on_cortex, source)
    row["region_cm3"] = 1e6 * source.region_volume(0.9)
    if source.area_draws is not None:
        areas = 1e4 * np.array([source.area(), *source.area_interval(0.9)])
        row |= zip(("area_cm2", "area_low_cm2", "area_high_cm2"), areas.tolist(), strict=True)
    if (waveform := source.waveform) is None:
        peak_time = source.times[source.moment.argmax()]
        return row | {
            "peak_ms": float(1e3 * peak_time),
            "peak_nAm": float(1e9 * source.moment.max()),
        }
    row |= waveform.onset.make_columns("onset", "ms", 1e3, 0.9)
    row |= waveform.peak_latency.make_columns("peak", "ms", 1e3, 0.9)
    return row | waveform.peak_amplitude.make_columns("peak", "nAm", 1e9, 0.9)


def make_source_table(
    sources: Sequence[Source],
    space: SolutionSpace,
    subject: str | None,
    subjects_dir: str | Path | None,
) -> list[dict[str, Any]]:
    """Return one numbered row for each source."""
    anatomy = find_anatomy(space, subject, subjects_dir)
    return [
        {"source": number} | make_source_columns(source, anatomy, space.kind == "surface")
        for number, source in enumerate(sources, 1)
    ]


def describe_position(row: Mapping[str, Any]) -> str:
    """Describe a table row's position: "in the left insula", or else by its coordinates."""
    if name := row.get("anatomical_name"):
        return f"in the {name}"
    return "at head frame ({x_mm:z.0f}, {y_mm:z.0f}, {z_mm:z.0f}) mm".format_map(row)


def describe_area(row: Mapping[str, Any]) -> str:
    """Describe the area in a table row, with its interval."""
    text = "{area_cm2:.1f} cm² (90% credible interval {area_low_cm2:.1f} to {area_high_cm2:.1f})"
    return text.format_map(row)


def _format_cell(row: Mapping[str, Any], key: str, columns: Columns) -> str:
    """Format a value, followed by its interval unless that has columns of its own."""
    (name, _, unit), spec = key.rpartition("_"), columns[key][1]
    low, high = f"{name}_low_{unit}", f"{name}_high_{unit}"
    text = "" if row.get(key) is None else format(row[key], spec)
    if low in columns or row.get(low) is None:
        return text
    return f"{text} [{row[low]:{spec}}, {row[high]:{spec}}]"


def format_rows(
    table: Sequence[Mapping[str, Any]],
    first: Sequence[str] | Columns = (),
    last: Columns | None = None,
) -> list[list[str]]:
    """Format a header and rows: the columns ``first``, `COLUMNS` and ``last``, unless empty.

    Head-frame coordinates are omitted if every position has MNI coordinates.
    """
    leading = (
        first if isinstance(first, Mapping) else {key: (key.capitalize(), "") for key in first}
    )
    columns = {**leading, **COLUMNS, **(last or {})}
    keys = [key for key in columns if any(row.get(key) not in (None, "") for row in table)]
    if all(row.get("x_mm") is None or row.get("mni_x_mm") is not None for row in table):
        keys = [key for key in keys if key not in ("x_mm", "y_mm", "z_mm")]
    body = [[_format_cell(row, key, columns) for key in keys] for row in table]
    return [[columns[key][0] for key in keys], *body]


def render_summary(
    heading: str, table: Sequence[Mapping[str, Any]], warnings: Sequence[Warning]
) -> str:
    """Return the HTML of a result in a notebook."""
    items = "".join(f"<li>{escape(str(warning))}</li>" for warning in warnings)
    body = render_table(format_rows(table)) or "<p>No source.</p>"
    return f"<p><b>{escape(heading)}</b></p>{body}{items and f'<ul>{items}</ul>'}"
