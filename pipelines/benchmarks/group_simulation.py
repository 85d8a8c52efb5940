"""Measure `fit_group` on simulated EEG subjects, and its power against the sLORETA cluster test.

Each subject has four conditions. ``c`` has 80 trials, and the others 40. ``b`` and ``c`` are equal.
The first source is on average 15% stronger in ``a``, and 5% in ``d``. Subjects are cached in
benchmark-results, in the working directory.
"""

import warnings
from typing import NamedTuple

import cyclopts
import mne
import numpy as np
from joblib import Parallel, delayed
from scipy import stats
from support.group_subjects import (
    CENTRES,
    USUAL_SNR,
    WINDOW,
    make_template_forward,
    simulate_conditions,
)
from support.sample_data import cache_result

import sourceimg
from sourceimg.analysis.group import cluster_test
from sourceimg.analysis.group.design import make_design
from sourceimg.analysis.group.fit import fit_population
from sourceimg.analysis.group.subject import SubjectSources

PREVALENCES, SNR_LOG_STD, GROUP_SIZE = np.array([0.9, 0.7]), 0.3, 20
TRIAL_COUNTS = {"a": 40, "b": 40, "c": 80, "d": 40}
CONTRASTS = {"large": ("a", "b"), "null": ("b", "c"), "small": ("d", "b")}
# The mean and SD of each effect, as a difference over the mean, and the group sizes to test.
EFFECTS = {"large": (0.15, 0.1), "small": (0.05, 0.03)}
SIZES = {"large": (6, 8, 10, 13), "small": (14, 20, 28, 40, 56)}


class Subject(NamedTuple):
    """The joint fit's summary and, for each effect, what the other two tests take.

    Those are sLORETA's currents of the difference, as a study tests them, and the relative
    difference that the true source's ideal filter gives, or NaN without that source.
    """

    summary: SubjectSources
    currents: dict[str, np.ndarray]
    ideal: dict[str, float]


@cache_result
def fit_subject(seed: int) -> tuple:
    """Return the fields of a `Subject`."""
    mne.set_log_level("ERROR")
    warnings.simplefilter("ignore")
    rng = np.random.default_rng(seed)
    base = USUAL_SNR * rng.lognormal(0, SNR_LOG_STD, 2) * (rng.random(2) < PREVALENCES)
    snrs, currents, ideal = dict.fromkeys(TRIAL_COUNTS, base), {}, {}
    for name, effect in EFFECTS.items():
        change = rng.normal(*effect)
        snrs[CONTRASTS[name][0]] = base * [(2 + change) / (2 - change), 1]
    conditions, forward, filters = simulate_conditions(snrs, TRIAL_COUNTS, rng)
    noise_cov = sourceimg.sensors.baseline_covariance(list(conditions.values()))
    result = sourceimg.fit_conditions(conditions, forward, noise_cov, rng=rng, n_jobs=1, **WINDOW)
    operator = sourceimg.make_inverse_operator(conditions["a"].info, forward, noise_cov, "sloreta")
    for name in EFFECTS:
        pair = [conditions[key].average().crop(**WINDOW) for key in CONTRASTS[name]]
        difference = mne.combine_evoked(pair, [1, -1])
        currents[name] = np.float32(operator.apply(difference, pick_ori="vector").data)
        first, second = (np.mean(filters[0] @ evoked.data) for evoked in pair)
        ideal[name] = 2 * (first - second) / (first + second) if base[0] else np.nan
    return SubjectSources.from_fit(result, sourceimg.Anatomy.of(forward)), currents, ideal


def fit_sources(subjects: list[SubjectSources]) -> tuple[list, tuple]:
    """Return the population source within 20 mm of each true one or None, and all sources."""
    by_name = {str(index): subject for index, subject in enumerate(subjects)}
    sources = fit_population(by_name, CONTRASTS, make_design(list(by_name)), 0).sources
    nearby = [[s for s in sources if np.linalg.norm(s.pos - c) < 0.02] for c in CENTRES]
    return [next(iter(candidates), None) for candidates in nearby], sources


def has_effect(sources, contrast: str) -> bool:
    effects = (effect for source in sources if source for effect in source.effects)
    return any(
        e.is_credible and e.response == contrast and e.measure != "amplitude" for e in effects
    )


def is_cluster_significant(currents: np.ndarray, adjacency, positions: np.ndarray) -> bool:
    values = cluster_test.project_on_principal_axes(currents, adjacency, positions)
    options = {"threshold": 0.05, "permutations": 128, "rng": 0}
    result = cluster_test.run_cluster_test(
        values, adjacency, np.ones((len(values), 1)), 0, **options
    )
    return result.p_values.min(initial=1) < 0.05


def score_groups(summaries: list[SubjectSources]) -> None:
    """Print the errors, the coverage and the false effects of disjoint groups."""
    errors, covered, false_effects = [], [], []
    for start in range(0, len(summaries) - GROUP_SIZE + 1, GROUP_SIZE):
        matches, sources = fit_sources(summaries[start : start + GROUP_SIZE])
        false_effects.append(has_effect(sources, "null"))
        effects = EFFECTS["large"][0], 0
        for source, centre, *truths in zip(matches, CENTRES, PREVALENCES, effects, strict=True):
            errors.append(1e3 * np.linalg.norm(source.pos - centre) if source else np.inf)
            if source:
                quantities = source.prevalence, source.get_effect("large", "relative amplitude")
                bounds = np.array([quantity.interval() for quantity in quantities])
                covered.append((bounds[:, 0] <= truths) & (truths <= bounds[:, 1]))
    print(
        f"{len(false_effects)} groups: position errors {np.sort(errors).round(1)} mm; prevalence "
        f"and effect covered {np.sum(covered, axis=0)} of {len(covered)}; {sum(false_effects)} "
        "with a false effect",
        flush=True,
    )


def measure_power(subjects: list[Subject], effect: str, n_subsets: int) -> None:
    """Print how often each test detects ``effect`` in random groups of each size."""
    forward, rng = make_template_forward(64)[1], np.random.default_rng(0)
    geometry = mne.spatial_src_adjacency(forward["src"], verbose="error"), forward["source_rr"]
    for size in SIZES[effect]:
        counts = np.zeros(4, int)
        for _ in range(n_subsets):
            group = [subjects[index] for index in rng.choice(len(subjects), size, replace=False)]
            matches, sources = fit_sources([subject.summary for subject in group])
            currents, ideal = (
                np.array([getattr(subject, key)[effect] for subject in group])
                for key in ("currents", "ideal")
            )
            counts += [
                has_effect(matches[:1], effect),
                is_cluster_significant(currents, *geometry),
                stats.ttest_1samp(ideal, 0, nan_policy="omit").pvalue < 0.05,
                has_effect(sources, "null"),
            ]
        print(
            f"{effect} effect, {size} subjects: the model, clusters and the ideal t test detect "
            f"{counts[:3]} of {n_subsets}; {counts[3]} false effects",
            flush=True,
        )


def main(n_subjects: int = 200, *, n_subsets: int = 20, n_jobs: int = -1) -> None:
    """Score disjoint groups of 20; for the power, draw ``n_subsets`` groups of each size."""
    fits = Parallel(n_jobs)(map(delayed(fit_subject), range(n_subjects)))
    subjects = [Subject(*fields) for fields in fits]
    score_groups([subject.summary for subject in subjects])
    for effect in EFFECTS:
        measure_power(subjects, effect, n_subsets)


if __name__ == "__main__":
    cyclopts.run(main)
