"""Fit the population model to the subjects' sources."""

from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np

from ..._utils.checks import check_type
from ..._utils.docs import fill_doc
from ..._utils.parallel import thread_pool
from ..._utils.progress import make_progress_bar
from ...bayes.quantity import Quantity
from ...head.anatomy.region_names import name_region
from ...head.anatomy.subject import Anatomy
from ...inverse.hbm.posterior import Posterior
from ...inverse.source_table import find_anatomy
from ..conditions.contrasts import Contrasts, resolve_contrasts
from ..conditions.result import ConditionsResult
from .design import Column, Design, make_design
from .effects import Measurements, compare_prevalences, estimate_effects, iter_measurements
from .positions import Observations, PositionDraws, find_modal_slots, fit_positions
from .result import GroupResult, PopulationSource
from .subject import SubjectSources

type SubjectFit = Posterior | ConditionsResult


@fill_doc
def fit_group(
    posteriors: Iterable[SubjectFit] | Mapping[str, SubjectFit],
    *,
    contrasts: Contrasts | None = None,
    between: Column | None = None,
    covariates: Mapping[str, Column] | None = None,
    subjects_dir: str | Path | None = None,
    rng: int | np.random.Generator | None = None,
) -> GroupResult:
    """Estimate the population's sources in MNI space, and their effects.

    Parameters
    ----------
    posteriors : iterable | dict
        For each subject the result of `fit_hbm` or, for paired effects, of `fit_conditions`. The
        keys of a dict name the subjects. A generator keeps only one fit in memory at a time.
    %(contrasts)s
    between : sequence | dict | None
        Each subject's group, in the order of ``posteriors`` or by name. Every group is compared
        with the first in alphabetical order.
    covariates : dict | None
        By name, each subject's value, like ``between``. Numbers are centred; text is a factor.
    subjects_dir : path-like | None
        The FreeSurfer directory of subjects that were fitted on their own anatomy.
    %(rng)s

    Returns
    -------
    group : GroupResult
        The population's sources, with their prevalence and effects.

    Examples
    --------
    >>> group = sourceimg.fit_group({"anna": anna, "ben": ben, "carl": carl}, rng=0)
    >>> group.table()
    """
    expected = "a list or dict with the result of fit_hbm or fit_conditions for each subject"
    check_type("posteriors", posteriors, Iterable, expected)
    subjects: dict[str, SubjectSources] = {}
    names_by_content: dict[bytes, str] = {}
    items = posteriors.items() if isinstance(posteriors, Mapping) else enumerate(posteriors)
    for key, fit in items:
        check_type(f"posteriors[{key!r}]", fit, Posterior | ConditionsResult, expected)
        anatomy = find_anatomy(fit.space, None, subjects_dir)
        if anatomy is None or not anatomy.has_mni:
            raise ValueError(
                f"posteriors[{key!r}] has no MNI coordinates; fit it on the template, or pass the "
                "subjects_dir that has its mri/transforms/talairach.xfm."
            )
        subjects[str(key)] = summary = SubjectSources.from_fit(fit, anatomy)
        first = names_by_content.setdefault(summary.amplitudes.tobytes(), str(key))
        if fit.sources and first != str(key):
            raise ValueError(f"The subjects {first} and {key} are the same fit; pass each once.")
    design = make_design(list(subjects), between, covariates)
    return fit_population(subjects, contrasts, design, rng)


@thread_pool(1)
def fit_population(
    subjects: Mapping[str, SubjectSources],
    contrasts: Contrasts | None,
    design: Design,
    rng: int | np.random.Generator | None,
) -> GroupResult:
    """Run `fit_group` on the subjects' summaries."""
    conditions = next(iter(subjects.values())).conditions.tolist()
    for name, subject in subjects.items():
        if set(subject.conditions) != set(conditions):
            raise ValueError(
                f"Subject {name} has the conditions {subject.conditions.tolist()}, and the first "
                f"subject {conditions}; fit the same conditions in all subjects."
            )
    summaries = [subject.select_conditions(conditions) for subject in subjects.values()]
    weights, generator = resolve_contrasts(contrasts, conditions), np.random.default_rng(rng)
    draws, probabilities = fit_positions(Observations.from_subjects(summaries), generator)
    sources = []
    if draws is not None:
        measurements = list(iter_measurements(summaries, weights))
        with make_progress_bar(len(probabilities), "Population effects") as progress:
            for index in np.argsort(-draws.prevalences.mean(axis=0)):
                arguments = probabilities[index], measurements, design, generator
                sources.append(_summarize_source(draws, index, *arguments))
                progress.update()
    counts = np.array([subject.trial_counts for subject in summaries]).T
    trial_counts = dict(zip(conditions, counts, strict=True))
    return GroupResult(tuple(sources), tuple(subjects), trial_counts, weights, design.terms)


def _summarize_source(
    draws: PositionDraws,
    index: int,
    probabilities: np.ndarray,
    measurements: list[Measurements],
    design: Design,
    rng: np.random.Generator,
) -> PopulationSource:
    slots, n_sources = draws.slots[:, index], draws.slots.shape[1]
    effects = [
        effect
        for data in measurements
        for effect in estimate_effects(data, design, slots, n_sources, rng)
    ]
    modal = find_modal_slots(slots)
    positions = np.mean(draws.subject_positions[:, index], 0, where=(slots == modal)[..., None])
    positions[modal == 0] = np.nan
    means = draws.means[:, index]
    return PopulationSource(
        float(probabilities[0]),
        float(probabilities[1]),
        name_region(Anatomy.template(), np.median(means, axis=0))[0],
        means,
        Quantity(draws.spreads[:, index]),
        # Rounding lets the interval include 1.
        Quantity(draws.prevalences[:, index].round(2)),
        (*effects, *compare_prevalences(design, slots, n_sources, rng)),
        np.mean(slots > 0, axis=0),
        modal - 1,
        positions,
    )
