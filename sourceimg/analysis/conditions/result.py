"""The result of `fit_conditions`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ..._utils.docs import fill_doc
from ...bayes.diagnostics import Diagnostics
from ...bayes.quantity import Quantity
from ...inverse.solution_space import SolutionSpace
from ...inverse.source import Source
from ...inverse.source_table import make_source_table
from .comparison import Comparison
from .contrasts import (
    Contrasts,
    Weights,
    is_difference,
    make_difference_weights,
    make_weight_vector,
    resolve_contrasts,
)
from .measures import N_DRAWS, draw_measures
from .schema import write_conditions

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

type Row = dict[str, Any]


@dataclass(frozen=True, eq=False)
class ConditionsResult:
    """The result of `sourceimg.fit_conditions`.

    Attributes
    ----------
    sources : tuple of Source
        The sources that the conditions share. Their moment is the mean over all trials.
    trial_counts : dict
        The number of trials of each condition.
    times : array, shape (n_times,)
    space : SolutionSpace
    diagnostics : Diagnostics
    warnings : tuple of Warning
        The failed quality checks, as in `Posterior`.
    """

    sources: tuple[Source, ...]
    trial_counts: dict[str, float]
    times: np.ndarray
    space: SolutionSpace
    diagnostics: Diagnostics
    warnings: tuple[Warning, ...]
    _set_weights: np.ndarray
    _goodness: np.ndarray
    _trial_records: list[Row]
    _trial_amplitudes: np.ndarray

    @property
    def conditions(self) -> tuple[str, ...]:
        """The names of the conditions."""
        return tuple(self.trial_counts)

    @cached_property
    def measure_draws(self) -> np.ndarray:
        """Draws of amplitude (A·m) and latency (s), shape (2, n_sources, n_conditions, n_draws)."""
        values = np.empty((2, len(self.sources), len(self.conditions), N_DRAWS))
        for index, source in enumerate(self.sources):
            values[:, index] = draw_measures(source._get_waveform(), self._set_weights)
        return values

    def get_sources(self, condition: str) -> tuple[Source, ...]:
        """Return `sources`, with the moments and credible bands of one condition.

        Parameters
        ----------
        condition : str
            The name of the condition.

        Returns
        -------
        sources : tuple of Source
            In the order of `sources`.
        """
        weights = make_weight_vector({condition: 1}, self.conditions)
        return tuple(
            replace(source, goodness=weights @ goodness)._with_waveform(
                source._get_waveform()._reweight_averages(weights @ self._set_weights)
            )
            for source, goodness in zip(self.sources, self._goodness, strict=True)
        )

    def compare_conditions(self, a: str, b: str) -> tuple[Comparison, ...]:
        """Compare condition ``a`` minus condition ``b``.

        Parameters
        ----------
        a, b : str
            The names of the conditions.

        Returns
        -------
        comparisons : tuple of Comparison
            One per source.
        """
        return self.compute_contrast(make_difference_weights((a, b)))

    def compute_contrast(self, weights: Weights) -> tuple[Comparison, ...]:
        """Compute a weighted sum of conditions.

        Parameters
        ----------
        weights : dict
            The weight of each condition, by name.

        Returns
        -------
        comparisons : tuple of Comparison
            One per source.
        """
        vector, comparisons = make_weight_vector(weights, self.conditions), []
        for index, source in enumerate(self.sources):
            waveform = source._get_waveform()._reweight_averages(vector @ self._set_weights)
            moment, draws = waveform.moment, waveform.draw_moments(N_DRAWS)
            measures = map(Quantity, vector @ self.measure_draws[:, index])
            comparisons.append(
                Comparison(
                    source, moment[waveform.interval], draws[:, waveform.interval], *measures
                )
            )
        return tuple(comparisons)

    @fill_doc
    def table(
        self, subject: str | None = None, subjects_dir: str | Path | None = None
    ) -> list[Row]:
        """Tabulate the sources, as `Posterior.table` does.

        Parameters
        ----------
        %(anatomy)s

        Returns
        -------
        rows : list of dict
            One per source.
        """
        return make_source_table(self.sources, self.space, subject, subjects_dir)

    @fill_doc
    def amplitude_table(self, contrasts: Contrasts | None = None) -> list[Row]:
        """Tabulate the amplitudes and their contrasts, with 95% intervals.

        Parameters
        ----------
        %(contrasts)s

        Returns
        -------
        rows : list of dict
            One per source and condition or contrast.
        """
        return make_amplitude_rows(self.trial_counts, self.measure_draws, contrasts)

    def trial_table(self) -> list[Row]:
        """Tabulate the single-trial amplitudes, with the epochs' metadata.

        ``epoch`` is the index in ``epochs.selection``. A metadata column that has the name of
        another column gets the prefix ``metadata_``.

        Returns
        -------
        rows : list of dict
            One per trial and source.
        """
        rows = []
        for record, amplitudes in zip(self._trial_records, self._trial_amplitudes, strict=True):
            for number, amplitude in enumerate(amplitudes.tolist(), 1):
                row = {key: value for key, value in record.items() if key != "metadata"}
                row |= {"source": number, "amplitude_nAm": 1e9 * amplitude}
                metadata = record["metadata"].items()
                rows.append(row | {"metadata_" * (k in row) + k: v for k, v in metadata})
        return rows

    @fill_doc
    def plot(
        self,
        contrasts: Contrasts | None = None,
        *,
        unit: str = "nAm",
        size: tuple[float, float] | None = None,
        dpi: float = 100,
        axes: "Sequence[Axes] | None" = None,
    ) -> "Figure":
        """Plot each source's waveforms and contrasts, with 95% bands.

        Parameters
        ----------
        %(contrasts)s
        unit : "Am" | "µAm" | "nAm" | "pAm"
            The unit of the moments.
        size : tuple of float | None
            The width and height of a new figure, in inches.
        dpi : float
            The resolution of a new figure.
        axes : array of matplotlib.axes.Axes | None
            A row for each source, with a column for the conditions and one for each contrast.

        Returns
        -------
        figure : matplotlib.figure.Figure
            The figure that has the axes.
        """
        from ...viz.figures.conditions import plot_conditions

        return plot_conditions(
            self, resolve_contrasts(contrasts, self.conditions), unit, size, dpi, axes
        )

    @fill_doc
    def save(self, path: str | Path, *, overwrite: bool = False) -> None:
        """Write the result to one HDF5 file, which `sourceimg.read_conditions` reads.

        Parameters
        ----------
        %(overwrite)s
        """
        write_conditions(self, path, overwrite)

    def __repr__(self) -> str:
        counts = ", ".join(f"{name!r}: {n:g} trials" for name, n in self.trial_counts.items())
        lines = [f"<ConditionsResult | {counts}>", repr(self.diagnostics), *map(repr, self.sources)]
        return "\n  ".join([*lines, *map(str, self.warnings)])


def make_amplitude_rows(
    trial_counts: dict[str, float], measure_draws: np.ndarray, contrasts: Contrasts | None
) -> list[Row]:
    """Tabulate draws in the form of `ConditionsResult.measure_draws`."""
    conditions, rows = list(trial_counts), []
    responses = {name: {name: 1} for name in conditions} | resolve_contrasts(contrasts, conditions)
    for number, draws in enumerate(measure_draws.swapaxes(0, 1), 1):
        for name, weights in responses.items():
            vector = make_weight_vector(weights, conditions)
            amplitude, latency = map(Quantity, vector @ draws)
            row: Row = {"source": number, "condition": name}
            row["kind"] = "condition" if name in conditions else "contrast"
            row["n_trials"] = sum(trial_counts[key] for key in weights if weights[key])
            row |= amplitude.make_columns("amplitude", "nAm", 1e9)
            if name in conditions or is_difference(vector):
                row |= latency.make_columns("latency", "ms", 1e3)
            if is_difference(vector):
                row["probability_greater"] = amplitude.probability_positive
                row["probability_earlier"] = 1 - latency.probability_positive
            rows.append(row)
    return rows
