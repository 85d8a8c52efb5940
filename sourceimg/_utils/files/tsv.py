"""Write BIDS-style TSV tables, escaped for spreadsheets."""

import csv
import io
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any


def write_tsv(path: Path, rows: Iterable[Mapping[str, Any]], columns: Sequence[str]) -> None:
    """Write the ``columns`` of ``rows``, with ``n/a`` where a row has no value."""
    path.write_bytes(encode_tsv(rows, columns))


def encode_tsv(rows: Iterable[Mapping[str, Any]], columns: Sequence[str]) -> bytes:
    """Return the bytes that `write_tsv` writes."""
    writer = csv.writer(text := io.StringIO(), delimiter="\t", lineterminator="\n")
    writer.writerow(map(_format_cell, columns))
    writer.writerows([_format_cell(row.get(column)) for column in columns] for row in rows)
    return text.getvalue().encode()


def _format_cell(value: Any) -> str:
    if isinstance(value, str) and value:
        text = " ".join(value.split())
        # Escape prefixes that a spreadsheet evaluates as formulas.
        return f"'{text}" if text.startswith(("=", "+", "-", "@")) else text
    if value is None or value == "" or value != value:
        return "n/a"
    return format(value, "z.6g") if isinstance(value, float) else str(value)
