"""Parser of delimited text tables, including spreadsheet exports."""

import csv
import math
import re
import unicodedata
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from .._utils.files.text import check_text_size
from .channel_names import normalize_name

_MISSING_VALUES = ("", "n/a", "na", "nan")
_NUMBER = re.compile(r"[-+]?(\d+\.?|\d*[.,]\d+)(e[-+]?\d+)?", re.IGNORECASE)
# A spreadsheet's errors, such as #DIV/0! and #N/A, are not comments.
_COMMENT = re.compile(r"\s*#(?![A-Z/0]+[!?]|N/A)")
_UNIT = re.compile(r"(?:[(\[_](?:in)?)(s|sec|seconds|ms|msec|mm|cm|m)[)\]]?$")


def is_number(cell: str) -> bool:
    """Return whether `cell` is a number with a decimal point or comma."""
    return _NUMBER.fullmatch(cell) is not None


def parse_number(cell: str) -> float:
    """Parse a cell that satisfies `is_number`."""
    return float(cell.replace(",", "."))


def is_missing(cell: str) -> bool:
    """Return whether `cell` denotes a missing value."""
    return cell.casefold() in _MISSING_VALUES


@dataclass(frozen=True)
class TextTable:
    """The cells of a table and the line number of each row. ``header`` may be empty."""

    path: Path
    header: list[str]
    rows: list[list[str]]
    line_numbers: list[int]

    def find_column(self, *names: str) -> int | None:
        """Return the column of the first of `names` in the header, ignoring case and units."""
        headings = [_normalize_heading(cell) for cell in self.header]
        for name in map(_normalize_heading, names):
            if headings.count(name) > 1:
                raise ValueError(f"{self.path} has several columns {name!r}; keep one.")
            if name in headings:
                return headings.index(name)
        return None

    def get_unit(self, column: int) -> str | None:
        """Return the unit in a heading such as ``onset (ms)``."""
        match = _UNIT.search(normalize_name(self.header[column])) if self.header else None
        return match and match[1]

    def get_cells(self, column: int) -> list[str]:
        """Return the cells of `column`."""
        return [row[column] for row in self.rows]

    def parse_numbers(self, column: int, *, large_values: bool = False) -> np.ndarray:
        """Return the values of `column`, with NaN for missing values.

        With `large_values`, values may exceed 1000, so ``1,234`` is rejected as ambiguous.
        """
        cells = self.get_cells(column)
        has_points = any("." in cell for cell in cells)
        values = np.full(len(cells), math.nan)
        for row, cell in enumerate(cells):
            if is_missing(cell):
                continue
            grouped = re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", cell) and (large_values or has_points)
            if grouped or not is_number(cell) or not math.isfinite(parse_number(cell)):
                raise ValueError(
                    f"{self.path}, line {self.line_numbers[row]}: {cell!r} is not a plain number; "
                    "write it with no unit and no thousands separator."
                )
            values[row] = parse_number(cell)
        return values


def read_table(path: Path) -> TextTable:
    """Read a UTF-8 table delimited by tabs, semicolons, commas, vertical bars or spaces.

    Empty rows, lines that start with ``#`` and title lines above the header are skipped.
    """
    check_text_size(path)
    try:
        text = path.read_text(encoding="utf-8-sig").replace("\N{MINUS SIGN}", "-")
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8 text; save it as CSV UTF-8.") from error
    numbered = {
        number: line
        for number, line in enumerate(text.split("\n"), 1)
        if line.strip(' \t,;|"\xa0') and not _COMMENT.match(line)
    }
    try:
        separator = _detect_separator(list(numbered.values())[-200:])
        rows = {number: _split_line(line, separator) for number, line in numbered.items()}
    except csv.Error as error:
        raise ValueError(f"{path} is not a text table ({error}).") from error
    if not any(map(_is_data_row, rows.values())):
        raise ValueError(f"{path} has no row with a number and a second cell; is it a table?")
    header_line, first = _locate_header(rows)
    header = rows.get(header_line, [])
    body = {number: row for number, row in rows.items() if number >= first and row != header}
    width = len(header) or Counter(map(len, body.values())).most_common(1)[0][0]
    for number, row in body.items():
        if any(row[width:]):
            raise ValueError(
                f"{path}, line {number} has {len(row)} cells, not {width}; with decimal commas, "
                "use semicolons or tabs as the separator."
            )
    cells = [(row + [""] * width)[:width] for row in body.values()]
    return TextTable(path, header, cells, list(body))


def _normalize_heading(cell: str) -> str:
    return re.sub(r"[-_]", "", _UNIT.sub("", normalize_name(cell)))


def _split_line(line: str, separator: str) -> list[str]:
    if separator == " ":
        line = " ".join(line.split())
    row = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    cells = [cell.strip() for cell in row]
    # East Asian keyboards type full-width digits and points.
    normalized = [unicodedata.normalize("NFKC", cell) for cell in cells]
    return [new if is_number(new) else old for old, new in zip(cells, normalized, strict=True)]


def _count_filled_cells(row: list[str]) -> int:
    return sum(map(bool, row))


def _is_data_row(row: list[str]) -> bool:
    return _count_filled_cells(row) > 1 and any(map(is_number, row))


def _detect_separator(lines: list[str]) -> str:
    """Return the first separator that parses most `lines` as data rows."""
    words = (word for line in lines for word in line.split())
    only_decimal_commas = all(is_number(word) for word in words if "," in word)
    counts = {
        separator: sum(_is_data_row(_split_line(line, separator)) for line in lines)
        for separator in ("\t;| ," if only_decimal_commas else "\t;|, ")
    }
    return max(counts, key=lambda separator: 2 * counts[separator] > max(counts.values()))


def _locate_header(rows: dict[int, list[str]]) -> tuple[int, int]:
    """Return the line numbers of the header (0 if absent) and of the first data row.

    Title lines have fewer cells than the data rows, or no number.
    """
    widths = {number: _count_filled_cells(row) for number, row in rows.items()}
    data_widths = {number: widths[number] for number, row in rows.items() if _is_data_row(row)}
    typical_width = Counter(data_widths.values()).most_common(1)[0][0]
    first_data_line = next(n for n, width in data_widths.items() if width >= typical_width)
    text_lines = [n for n in rows if n < first_data_line and widths[n] > 1 and n not in data_widths]
    if not text_lines:
        return 0, first_data_line

    def score_header(number: int) -> tuple[int, int, int]:
        values = sum(
            is_missing(cell) or bool(re.search(r"\d", cell)) for cell in rows[number] if cell
        )
        return _count_filled_cells(rows[number]), -values, number

    header = max(text_lines, key=score_header)
    return header, header + 1
