"""Tables of sources and map peaks, formatted as text."""

from typing import TYPE_CHECKING, Any

from ..inverse.source_table import COLUMNS as COLUMNS
from ..inverse.source_table import format_rows as format_rows
from ..inverse.source_table import make_peak_columns
from ..viz.colors import get_map_label

if TYPE_CHECKING:
    from ..head.anatomy.subject import Anatomy
    from .data import ConditionReportData

AMPLITUDE_COLUMNS = {
    "source": ("Source", ""),
    "condition": ("Condition", ""),
    "n_trials": ("Trials", "g"),
    "amplitude_nAm": ("Amplitude (nAm)", "z.1f"),
    "amplitude_low_nAm": ("From", "z.1f"),
    "amplitude_high_nAm": ("To", "z.1f"),
    "probability_greater": ("P(stronger)", ".3f"),
    "latency_ms": ("Latency (ms)", "z.1f"),
    "latency_low_ms": ("From", "z.1f"),
    "latency_high_ms": ("To", "z.1f"),
    "probability_earlier": ("P(earlier)", ".3f"),
}
COORDINATE_NOTE = "Positions are in mm; x is right, y anterior and z superior."

TextTable = list[list[str]]


def list_peaks(condition: "ConditionReportData", anatomy: "Anatomy") -> list[dict[str, Any]]:
    """Return one row per method, with the position and time of its peak."""
    return [
        {"method": get_map_label(method)} | make_peak_columns(stc, condition.positions, anatomy)
        for method, stc in condition.maps.items()
    ]


def format_text_table(rows: TextTable) -> str:
    """Join the rows into text with right-aligned columns."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.rjust, row, widths, strict=True)) for row in rows)
