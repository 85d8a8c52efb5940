"""The population's amplitudes and latencies, and their dependence on the design."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...bayes.quantity import Quantity
from ..conditions.contrasts import Weights, is_difference, make_weight_vector
from .design import Design
from .positions import find_modal_slots, pad_sources
from .regression import fit_regression
from .subject import SubjectSources

N_DRAWS, N_MEMBERSHIP_DRAWS = 4000, 40
# An effect is reported if its members identify it in this fraction of the draws.
MIN_IDENTIFIED_FRACTION = 0.9


class Measure(NamedTuple):
    """A measure's unit in tables, the factor to it, and its part of the false-positive rate."""

    unit: str
    scale: float
    alpha: float


AMPLITUDE, RELATIVE = "amplitude", "relative amplitude"
LATENCY, PREVALENCE = "latency", "prevalence"
MEASURES = {
    AMPLITUDE: Measure("nAm", 1e9, 0.04),
    RELATIVE: Measure("%", 100, 0.04),
    LATENCY: Measure("ms", 1e3, 0.01),
    PREVALENCE: Measure("%", 100, 0.05),
}


@dataclass(frozen=True, eq=False, repr=False)
class Effect(Quantity):
    """One coefficient of a population source, in A·m, in seconds, or as a fraction.

    Attributes
    ----------
    draws : array, shape (n_draws,)
    response : str
        The condition or contrast; empty for the prevalence.
    measure : "amplitude" | "relative amplitude" | "latency" | "prevalence"
        A relative amplitude is a difference divided by the mean amplitude of its conditions.
    term : str
        ``"mean"``, a difference between groups, or a covariate.
    is_tested : bool
        Whether zero is a null hypothesis. It is not for the mean of a condition.
    is_credible : bool
        Whether zero is excluded, with a correction for the number of sources and measures.
    is_robust : bool
        Whether it is also excluded with any one subject left out.
    subject_values : array, shape (n_subjects,)
        Each subject's partially pooled value; NaN for a subject that lacks the source.
    """

    response: str
    measure: str
    term: str
    is_tested: bool
    is_credible: bool
    is_robust: bool
    subject_values: np.ndarray

    def __repr__(self) -> str:
        name = ", ".join(filter(None, [self.response, self.measure, self.term]))
        return super().__repr__().replace("Quantity |", f"Effect | {name}:")


@dataclass(frozen=True, eq=False)
class Measurements:
    """The estimates and variances of one measure, padded as in `Observations`."""

    response: str
    measure: str
    is_difference: bool
    values: np.ndarray
    variances: np.ndarray


def _compute_relative_difference(subject: SubjectSources, weights: np.ndarray) -> np.ndarray:
    """Return each source's difference over its mean amplitude, and that ratio's variance.

    Unequal trial counts correlate the numerator with the denominator. The ratio is therefore
    corrected for its bootstrap bias, and its variance is that of the ratio to the mean over trials,
    whose noise is independent of the numerator.
    """

    def compute_ratios(draws: np.ndarray, mean_weights: np.ndarray) -> np.ndarray:
        mean = np.average(np.abs(draws), axis=1, weights=mean_weights)
        return weights @ draws / np.maximum(mean, 1e-30)

    draws, magnitudes = subject.amplitudes, np.abs(weights)
    ratios = 2 * compute_ratios(draws.mean(axis=-1, keepdims=True), magnitudes)[:, 0]
    ratios -= compute_ratios(draws, magnitudes).mean(axis=-1)
    variances = compute_ratios(draws, (weights != 0) * subject.trial_counts).var(axis=-1)
    return np.column_stack([ratios, variances])


def iter_measurements(
    subjects: Sequence[SubjectSources], contrasts: Mapping[str, Weights]
) -> Iterator[Measurements]:
    """Yield the measures of each condition and contrast."""
    conditions = subjects[0].conditions.tolist()
    amplitudes = pad_sources([subject.amplitudes for subject in subjects])
    latencies = pad_sources([subject.latencies for subject in subjects])
    has_latency = any(np.ptp(s.latencies, axis=-1).max(initial=0) > 0 for s in subjects)
    for name, weights in ({name: {name: 1} for name in conditions} | dict(contrasts)).items():
        vector = make_weight_vector(weights, conditions)
        is_zero_sum = is_difference(vector)
        draws = vector @ amplitudes
        yield Measurements(name, AMPLITUDE, is_zero_sum, draws.mean(-1), draws.var(-1))
        if is_zero_sum:
            moments = pad_sources([_compute_relative_difference(s, vector) for s in subjects])
            yield Measurements(name, RELATIVE, True, *np.unstack(moments, axis=-1))
        if has_latency and (is_zero_sum or name in conditions):
            draws = vector @ latencies
            yield Measurements(name, LATENCY, is_zero_sum, draws.mean(-1), draws.var(-1))


def _excludes_zero(probability: np.ndarray | float, measure: str, n_sources: int) -> np.ndarray:
    return np.abs(probability - 0.5) > (1 - MEASURES[measure].alpha / n_sources) / 2


def estimate_effects(
    data: Measurements, design: Design, slots: np.ndarray, n_sources: int, rng: np.random.Generator
) -> list[Effect]:
    """Regress one measure on the design, averaging over the members ``slots`` of a source."""
    rows, modal = np.arange(slots.shape[1]), find_modal_slots(slots)
    slots = slots[np.linspace(0, len(slots) - 1, N_MEMBERSHIP_DRAWS).astype(int)]
    values, variances, mask = data.values[rows, slots], data.variances[rows, slots], slots > 0
    fit = fit_regression(design.matrix, values, variances, mask)
    if fit.weights.sum() < MIN_IDENTIFIED_FRACTION * len(slots):
        return []
    is_credible = _excludes_zero(fit.probabilities_positive.mean(axis=0), data.measure, n_sources)
    is_tested = (np.arange(len(design.terms)) > 0) | data.is_difference
    is_credible &= is_tested
    is_included = (rows != rows[:, None]) & (modal > 0)
    is_robust = is_credible & is_included.any()
    if is_robust.any():
        arrays = data.values[rows, modal], data.variances[rows, modal], is_included
        refits = fit_regression(design.matrix, *np.broadcast_arrays(*arrays))
        is_robust &= _excludes_zero(refits.probabilities_positive, data.measure, n_sources).all(0)
    pooled = np.sum(fit.pooled_values * mask, axis=0) / np.maximum(mask.sum(axis=0), 1)
    pooled[(modal == 0) | ~mask.any(axis=0)] = np.nan
    draws = fit.draw_coefficients(N_DRAWS, rng)
    flags: list[tuple[bool, bool, bool]] = np.c_[is_tested, is_credible, is_robust].tolist()
    return [
        Effect(draws[:, index], data.response, data.measure, term, *flags[index], pooled)
        for index, term in enumerate(design.terms)
    ]


def compare_prevalences(
    design: Design, slots: np.ndarray, n_sources: int, rng: np.random.Generator
) -> Iterator[Effect]:
    """Yield the differences of a source's prevalence between the groups."""
    is_member = np.resize(slots > 0, (N_DRAWS, slots.shape[1]))

    def draw_difference(groups: Sequence[np.ndarray]) -> Quantity:
        first, second = (
            rng.beta(1 + is_member[:, mask].sum(axis=1), 1 + np.sum(~is_member[:, mask], axis=1))
            for mask in groups
        )
        return Quantity(first - second)

    def is_nonzero(difference: Quantity) -> bool:
        return bool(_excludes_zero(difference.probability_positive, PREVALENCE, n_sources))

    rows = np.arange(slots.shape[1])
    for term, groups in design.groups.items():
        difference = draw_difference(groups)
        is_credible = is_nonzero(difference)
        is_robust = is_credible and all(
            is_nonzero(draw_difference([mask & (rows != row) for mask in groups])) for row in rows
        )
        flags = True, is_credible, is_robust
        yield Effect(difference.draws, "", PREVALENCE, term, *flags, is_member.mean(axis=0))
