"""The result of `fit_group`, as objects, as tables and in words."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...bayes.quantity import Quantity
from ...head.anatomy.region_names import RegionName
from ..conditions.contrasts import Weights, format_weights
from .design import MEAN_TERM
from .effects import AMPLITUDE, MEASURES, RELATIVE, Effect

# A source is robust if it keeps this probability with any one subject left out.
ROBUST_PROBABILITY = 0.9


@dataclass(frozen=True, eq=False)
class PopulationSource:
    """A source that subjects share. Positions are in MNI space, in metres.

    Attributes
    ----------
    probability, probability_without_one : float
        The probability that it exists, and its minimum with one subject left out.
    region : RegionName
        The anatomical name of its mean position.
    pos_draws : array, shape (n_draws, 3)
        Draws of its mean position.
    spread : Quantity
        The between-subject standard deviation of its position, along each axis.
    prevalence : Quantity
        The fraction of the population in which it is detected.
    effects : tuple of Effect
    membership : array, shape (n_subjects,)
        The probability that each subject has it.
    subject_sources : array of int, shape (n_subjects,)
        Its index in each subject's ``sources``; -1 if the subject probably lacks it.
    subject_positions : array, shape (n_subjects, 3)
        The partially pooled position of that source, or NaN.
    """

    probability: float
    probability_without_one: float
    region: RegionName
    pos_draws: np.ndarray
    spread: Quantity
    prevalence: Quantity
    effects: tuple[Effect, ...]
    membership: np.ndarray
    subject_sources: np.ndarray
    subject_positions: np.ndarray

    @property
    def pos(self) -> np.ndarray:
        """The posterior median of the mean position."""
        return np.median(self.pos_draws, axis=0)

    @property
    def is_robust(self) -> bool:
        """Whether the probability is at least 0.9 with any one subject left out."""
        return min(self.probability, self.probability_without_one) >= ROBUST_PROBABILITY

    def get_effect(self, response: str, measure: str = AMPLITUDE, term: str = MEAN_TERM) -> Effect:
        """Return the `Effect` with these attributes; raise `KeyError` if there is none."""
        effects = {(item.response, item.measure, item.term): item for item in self.effects}
        if (key := (response, measure, term)) not in effects:
            raise KeyError(f"There is no effect {key}; choose one of {list(effects)}.")
        return effects[key]

    def describe_position(self) -> str:
        """Return the anatomical name and the coordinates."""
        x, y, z = 1e3 * self.pos
        return f"{self.region.name or 'unnamed region'} (MNI {x:z.0f}, {y:z.0f}, {z:z.0f} mm)"

    def __repr__(self) -> str:
        return (
            f"<PopulationSource | probability {self.probability:.2f}, {self.describe_position()}, "
            f"prevalence {self.prevalence.median:.0%}>"
        )


def _format_interval(quantity: Quantity, scale: float, unit: str, spec: str = "+z.1f") -> str:
    median, lower, upper = (
        format(scale * v, spec) for v in (quantity.median, *quantity.interval())
    )
    return f"{median}{unit if unit == '%' else f' {unit}'} (95% interval {lower} to {upper})"


@dataclass(frozen=True, eq=False)
class GroupResult:
    """The result of `sourceimg.fit_group`.

    Attributes
    ----------
    sources : tuple of PopulationSource
        Those of probability above 0.5, the most prevalent first.
    subjects : tuple of str
    trial_counts : dict
        Each subject's number of trials, by condition.
    contrasts : dict
        The weights of the conditions, by the name of each contrast.
    terms : dict
        The definition of each term of the design.
    """

    sources: tuple[PopulationSource, ...]
    subjects: tuple[str, ...]
    trial_counts: dict[str, np.ndarray]
    contrasts: dict[str, Weights]
    terms: dict[str, str]

    def table(self) -> list[dict[str, Any]]:
        """Tabulate the sources, with 95% intervals.

        Returns
        -------
        rows : list of dict
            One per source, for ``pandas.DataFrame``.
        """
        rows = []
        for number, source in enumerate(self.sources, 1):
            row: dict[str, Any] = {"source": number, "probability": source.probability}
            row |= {"probability_without_one": source.probability_without_one}
            row |= {"label": source.region.label, "anatomical_name": source.region.name}
            for axis, draws in zip("xyz", source.pos_draws.T, strict=True):
                row |= Quantity(draws).make_columns(f"mni_{axis}", "mm", 1e3)
            row |= source.spread.make_columns("spread", "mm", 1e3)
            row |= source.prevalence.make_columns("prevalence")
            rows.append(row | {"n_subjects": int(np.sum(source.subject_sources >= 0))})
        return rows

    def effect_table(self) -> list[dict[str, Any]]:
        """Tabulate the effects, with 95% intervals in nAm, % or ms.

        Returns
        -------
        rows : list of dict
            One per source and `Effect`.
        """
        rows = []
        for number, source in enumerate(self.sources, 1):
            for effect in source.effects:
                unit, scale, _ = MEASURES[effect.measure]
                row: dict[str, Any] = {"source": number, "condition": effect.response}
                row |= {"measure": effect.measure, "term": effect.term, "unit": unit}
                row |= effect.make_columns("estimate", scale=scale)
                if effect.is_tested:
                    row["probability_positive"] = effect.probability_positive
                    row |= {"credible": effect.is_credible, "robust": effect.is_robust}
                rows.append(row)
        return rows

    def _describe_effect(self, effect: Effect) -> str:
        name, (unit, scale, _) = effect.response, MEASURES[effect.measure]
        weights = self.contrasts.get(name, {})
        subject = f"The {effect.measure}" + f" of {name}" * bool(name)
        subject += f" ({format_weights(weights)})" * bool(weights)
        if effect.term != MEAN_TERM:
            subject += f", as {self.terms[effect.term]},"
        text = f"{subject} is {_format_interval(effect, scale, unit, '+z.3g')}"
        if not effect.is_robust:
            reason = "depends on one subject" if effect.is_credible else "is not credible"
            return (
                f"{text}. The effect {reason}: the {len(self.subjects)} subjects cannot settle it."
            )
        if effect.term == MEAN_TERM and len(weights) == 2:
            first, second = sorted(weights, key=weights.__getitem__, reverse=effect.median > 0)
            comparison = "stronger" if effect.measure == RELATIVE else "later"
            return f"The source is {comparison} in {first} than in {second}. {text}."
        return f"{text}, a credible effect."

    def _iter_reported_effects(self, source: PopulationSource) -> Iterator[Effect]:
        """Yield the amplitude effects of the contrasts, and any other credible effect."""
        differences = {item.response for item in source.effects if item.measure == RELATIVE}
        for effect in source.effects:
            is_primary = effect.measure == (RELATIVE if self.contrasts else AMPLITUDE)
            is_redundant = effect.measure == AMPLITUDE and effect.response in differences
            if effect.is_tested and not is_redundant and (is_primary or effect.is_credible):
                yield effect

    def describe(self) -> list[str]:
        """Describe the result in words.

        Returns
        -------
        paragraphs : list of str
            One per source.
        """
        n_subjects, paragraphs = len(self.subjects), []
        for number, source in enumerate(self.sources, 1):
            position = source.describe_position()
            if not source.is_robust:
                paragraphs.append(
                    f"The {n_subjects} subjects cannot settle whether they share source {number}, "
                    f"in the {position}: its probability is {source.probability:.2f}, and "
                    f"{source.probability_without_one:.2f} with one subject left out."
                )
                continue
            summary = (
                f"Source {number}, in the {position}, is found in "
                f"{np.sum(source.subject_sources >= 0)} of {n_subjects} subjects. Its prevalence "
                f"is {_format_interval(source.prevalence, 100, '%', '.0f')}."
            )
            effects = map(self._describe_effect, self._iter_reported_effects(source))
            paragraphs.append(" ".join([summary, *effects]))
        return paragraphs or [
            f"No shared source was found. The {n_subjects} subjects cannot settle whether the "
            "population has one, or whether it differs between conditions."
        ]

    def __repr__(self) -> str:
        header = f"<GroupResult | {len(self.subjects)} subjects, {len(self.sources)} sources>"
        return "\n  ".join([header, *self.describe()])
