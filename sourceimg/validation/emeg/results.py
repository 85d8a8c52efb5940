"""Aggregate per-case errors into tables and checks."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from scipy import stats

from ..outcome import Outcome, TableRow
from .cases import HBM_METHODS
from .setup import StudySetup
from .thesis_tables import THESIS_MEANS

MEASURES = {"dle": "DLE", "emd": "EMD"}
# In the thesis, other noise or a background raises the HBM's DLE by a factor of up to 1.22.
MAX_RELATIVE_DLE = 1.25


def compute_half_width(values: np.ndarray) -> float:
    """Return half the width of the 95% confidence interval of the mean."""
    return float(stats.t.ppf(0.975, len(values) - 1) * stats.sem(values))


def _compute_proportion_half_width(values: np.ndarray) -> float:
    """Return the Agresti-Coull 95% half-width, which is non-zero even if all cases agree."""
    fraction = (values.sum() + 2) / (len(values) + 4)
    return float(1.96 * np.sqrt(fraction * (1 - fraction) / (len(values) + 4)))


class StudyResults:
    """Per-case results by condition and method. It adds them and the setup to ``outcome``."""

    def __init__(self, outcome: Outcome, setup: StudySetup, rows: list[TableRow]) -> None:
        self._outcome, outcome.cases = outcome, rows
        self._rows = defaultdict(list)
        for row in rows:
            self._rows[row["condition"], row["method"]].append(row)
        sensors = [f"{len(names)} {kind}" for kind, names in setup.modalities.items()][:2]
        n_empty = sum(row["empty"] for row in rows)
        outcome.notes += [
            f"{' and '.join(sensors)} channels, {setup.forward['nsource']:,} locations, and "
            f"{len(setup.pool.positions):,} others for the true sources.",
            "Cells hold the mean, its 95% interval and, in brackets, the thesis's mean.",
            f"{n_empty:.0f} of {len(rows):,} estimates were empty, and are scored as uniform.",
        ]

    def check_convergence(self) -> None:
        """Check that the HBM's chains converged."""
        rows = [row for row in self._outcome.cases if row["method"] == HBM_METHODS[0]]
        fraction = np.mean([1 - row["unconverged"] for row in rows])
        check_name = "fraction of the HBM's fits that converged"
        self._outcome.add_check(check_name, fraction, at_least=0.95)

    def get_values(self, condition: str, method: str, measure: str) -> np.ndarray:
        """Return one measure for each case."""
        return np.array([row[measure] for row in self._rows[condition, method]])

    def format_cell(self, condition: str, method: str, measure: str) -> str:
        """Format the mean, its 95% interval and the thesis's mean, if there is one."""
        values = self.get_values(condition, method, measure)
        if measure in MEASURES:
            digits, half_width = 1, compute_half_width(values)
        else:
            digits, half_width = 3, _compute_proportion_half_width(values)
        text = f"{values.mean():.{digits}f} ± {half_width:.{digits}f}"
        thesis_mean = THESIS_MEANS.get((condition, method, measure))
        return text if thesis_mean is None else f"{text} ({thesis_mean:.{digits}f})"

    def add_table(
        self, title: str, methods: Sequence[str], columns: dict[str, tuple[str, str]]
    ) -> None:
        """Add a table with a row for each method; a column is a condition and a measure."""
        for method in methods:
            cells = {
                name: self.format_cell(key[0], method, key[1]) for name, key in columns.items()
            }
            self._outcome.add_row(title, {"method": method} | cells)

    def check_mean(self, name: str, values: np.ndarray, at_most: float) -> None:
        """Check the mean of ``values`` or, in a quick run, the lower end of its 95% interval."""
        value = values.mean()
        if not self._outcome.settings.full:
            name, value = f"{name}, at the interval's lower end", value - compute_half_width(values)
        self._outcome.add_check(name, value, at_most=at_most)

    def check_robustness(self, method: str, condition: str, baseline: str) -> None:
        """Check that the DLE ratio of ``condition`` to ``baseline`` is within the limit."""
        errors = self.get_values(condition, method, "dle")
        baseline_errors = self.get_values(baseline, method, "dle")
        ratios = 1 + (errors - baseline_errors) / baseline_errors.mean()
        self.check_mean(f"{method}, {condition}: relative DLE", ratios, MAX_RELATIVE_DLE)
