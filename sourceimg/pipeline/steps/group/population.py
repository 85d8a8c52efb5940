"""The steps on the subjects' sources: the population model, and the group's tables."""

import warnings
from dataclasses import dataclass
from pathlib import Path

from ...._utils.files.tsv import write_tsv
from ...._utils.warnings import ConvergenceWarning
from ....analysis.group.design import make_design
from ...config.group import Participants
from ...engine.cache import CacheEntry
from ..conditions import SUMMARY_FILE, AmplitudeMetadata, write_table
from ..inverse import Row, select_source_columns


@dataclass(frozen=True)
class PopulationMetadata:
    """The result of `fit_population_model`.

    Attributes
    ----------
    paragraphs : list of str
    terms : dict
    sources, effects : list of dict
        The results of the methods of `GroupResult`.
    members : dict
        By subject and by the number of its source, the columns that link it to the population's.
    """

    paragraphs: list[str]
    terms: dict[str, str]
    sources: list[Row]
    effects: list[Row]
    members: dict[str, dict[int, Row]]


def fit_population_model(
    directory: Path,
    n_jobs: int,
    entries: dict[str, CacheEntry[AmplitudeMetadata]],
    participants: Participants,
    rng: int,
) -> PopulationMetadata:
    """Step: fit the population model to the subjects' summaries, on their common conditions."""
    from ....analysis.group.fit import fit_population
    from ....analysis.group.subject import SubjectSources

    subjects = {key: SubjectSources.read(e.directory / SUMMARY_FILE) for key, e in entries.items()}
    names = [subject.conditions.tolist() for subject in subjects.values()]
    if not (common := [name for name in names[0] if all(name in other for other in names)]):
        raise ValueError("The subjects have no condition in common; name them in [conditions].")
    if unconverged := [key for key, entry in entries.items() if not entry.metadata.converged]:
        message = f"The population model includes unconverged fits of {', '.join(unconverged)}."
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    definitions = [entry.metadata.contrasts for entry in entries.values()]
    contrasts = {
        name: weights
        for name, weights in definitions[0].items()
        if weights.keys() <= set(common) and all(d.get(name) == weights for d in definitions)
    }
    subjects = {key: subject.select_conditions(common) for key, subject in subjects.items()}
    design = make_design(list(subjects), **vars(participants))
    group = fit_population(subjects, contrasts, design, rng)
    members: dict[str, dict[int, Row]] = {key: {} for key in subjects}
    for number, source in enumerate(group.sources, 1):
        values = source.subject_sources.tolist(), source.membership, 1e3 * source.subject_positions
        for key, index, probability, position in zip(subjects, *values, strict=True):
            if index >= 0:
                columns = {"population_source": number, "membership_probability": probability}
                pooled = zip(("pooled_x_mm", "pooled_y_mm", "pooled_z_mm"), position, strict=True)
                members[key][index + 1] = columns | dict(pooled)
    return PopulationMetadata(
        group.describe(), group.terms, group.table(), group.effect_table(), members
    )


def write_group_tables(
    directory: Path, n_jobs: int, sources: list[Row], tables: dict[str, list[Row]]
) -> None:
    """Step: write the sources of all subjects, responses and methods, and the other ``tables``."""
    columns = ["subject", "condition", "method", *select_source_columns(sources)]
    columns += ["window"] * any("window" in row for row in sources)
    write_tsv(directory / "sources.tsv", sources, columns)
    for name, rows in tables.items():
        write_table(directory / f"{name}.tsv", rows)
