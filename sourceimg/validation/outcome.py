"""A scenario's settings and its outcome: checks, tables and figures."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from .._utils.files.checksums import read_json_object
from .._utils.files.tsv import write_tsv
from ..pipeline.output.directory import OutputDirectory
from ..report.tables import format_text_table

FORMAT_VERSION = 1

TableRow = dict[str, Any]


@dataclass(frozen=True)
class ScenarioSettings:
    """The options of `run_scenario`."""

    full: bool = False
    rng: int = 0
    n_jobs: int | None = None
    scan: Path | None = None
    out: Path = Path()
    forward: Path | None = None
    truth: Path | None = None
    noise_cov: Path | None = None
    cases: int | None = None
    scheduler: str | None = None
    head: str | None = None

    @property
    def sampling_options(self) -> dict[str, Any]:
        """The ``rng`` and ``n_jobs`` keyword arguments of `bayes.sample`."""
        return {"rng": self.rng, "n_jobs": self.n_jobs}


@dataclass(frozen=True)
class Check:
    """A named bound on a measured value. A ``value`` of ``None`` was not measurable, and fails."""

    name: str
    value: float | None
    at_least: float | None
    at_most: float | None

    @property
    def passed(self) -> bool:
        """Whether ``value`` lies within the bounds."""
        low = -np.inf if self.at_least is None else self.at_least
        high = np.inf if self.at_most is None else self.at_most
        return self.value is not None and bool(low <= self.value <= high)

    def to_json(self) -> dict[str, Any]:
        """Return the check's entry in NAME.json."""
        bounds = {"at_least": self.at_least, "at_most": self.at_most}
        return {"claim": self.name, "value": self.value, **bounds, "passed": self.passed}

    def __str__(self) -> str:
        limits = {"at least": self.at_least, "at most": self.at_most}.items()
        bounds = ", ".join(f"{word} {limit:.3g}" for word, limit in limits if limit is not None)
        status = "ok" if self.passed else "FAILED"
        return f"{status:6} {self.name}: {_format_cell(self.value)} ({bounds})"


def _format_cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.0f}" if 1e3 <= abs(value) < 1e7 else f"{value:.3g}"
    return "-" if value is None else str(value)


@dataclass
class Outcome:
    """The results that a scenario accumulates as it runs."""

    name: str
    settings: ScenarioSettings
    checks: list[Check] = field(default_factory=list)
    tables: dict[str, list[TableRow]] = field(default_factory=dict)
    figures: dict[str, Figure] = field(default_factory=dict)
    arrays: dict[str, np.ndarray] = field(default_factory=dict)
    cases: list[TableRow] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def add_check(
        self,
        name: str,
        value: float | None,
        *,
        at_least: float | None = None,
        at_most: float | None = None,
    ) -> None:
        """Record a check that ``value`` lies between ``at_least`` and ``at_most``."""
        measured = None if value is None or not np.isfinite(value) else float(value)
        self.checks.append(Check(name, measured, at_least, at_most))

    def add_row(self, table: str, cells: TableRow) -> None:
        """Add a row to a table."""
        self.tables.setdefault(table, []).append(cells)

    @property
    def passed(self) -> bool:
        """Whether there is at least one check, and all checks pass."""
        return bool(self.checks) and all(check.passed for check in self.checks)

    def open_output(self, directory: Path) -> OutputDirectory:
        """Return the output directory, or raise if a result would replace a user's file."""
        settings, record = self.settings, read_json_object(directory / f"{self.name}.json")
        inputs = filter(None, [settings.scan, settings.forward, settings.truth, settings.noise_cov])
        is_recognized = record.get("scenario") == self.name and "checks" in record
        output = OutputDirectory(directory, inputs, is_recognized=is_recognized)
        suffixes = ".json", ".txt", "-images.npz", "-cases.tsv"
        output.check_writable(f"validate-{self.name}", [self.name + suffix for suffix in suffixes])
        return output

    def save(self, directory: Path) -> None:
        """Write NAME.txt, NAME.json, the figures, and any images and per-case results."""
        content = {
            "format_version": FORMAT_VERSION,
            "scenario": self.name,
            "full": self.settings.full,
            "rng": self.settings.rng,
            "passed": self.passed,
            "checks": [check.to_json() for check in self.checks],
            "notes": self.notes,
            "tables": self.tables,
        }
        with self.open_output(directory).stage_files(f"validate-{self.name}") as staging_directory:
            stem = staging_directory / self.name
            Path(f"{stem}.json").write_text(json.dumps(content, indent=1))
            Path(f"{stem}.txt").write_text(f"{self}\n", encoding="utf-8")
            for name, figure in self.figures.items():
                figure.savefig(f"{stem}-{name}.png", dpi=130)
            if self.arrays:
                np.savez(f"{stem}-images.npz", allow_pickle=False, **self.arrays)
            if self.cases:
                columns = list(dict.fromkeys(key for row in self.cases for key in row))
                write_tsv(Path(f"{stem}-cases.tsv"), self.cases, columns)

    def __str__(self) -> str:
        parts = ["\n".join(self.notes)] if self.notes else []
        for title, rows in self.tables.items():
            cells = [[_format_cell(value) for value in row.values()] for row in rows]
            parts.append(f"{title}\n{format_text_table([list(rows[0]), *cells])}")
        n_passed = sum(check.passed for check in self.checks)
        summary = f"{self.name}: {n_passed} of {len(self.checks)} checks passed."
        return "\n\n".join([*parts, "\n".join(map(str, self.checks)), summary])
