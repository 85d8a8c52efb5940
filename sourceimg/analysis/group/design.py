"""The between-subject design: a mean, differences between groups, and covariates."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

MEAN_TERM = "mean"
# One value for each subject: in their order, or by their names.
type Column = Sequence[Any] | Mapping[str, Any]


@dataclass(frozen=True, eq=False)
class Design:
    """A design matrix whose first term is the mean, with equal weights for the groups.

    Attributes
    ----------
    matrix : array, shape (n_subjects, n_terms)
    terms : dict
        The definition in words of each term, by name.
    groups : dict
        For each difference of the factor ``between``, the masks of its two groups.
    """

    matrix: np.ndarray
    terms: dict[str, str]
    groups: dict[str, tuple[np.ndarray, np.ndarray]]


def _get_values(name: str, column: Column, subjects: Sequence[str]) -> list[Any]:
    values = [*map(column.get, subjects)] if isinstance(column, Mapping) else list(column)
    if isinstance(column, str) or len(values) != len(subjects):
        raise ValueError(f"{name} must have one value for each of the {len(subjects)} subjects.")
    for subject, value in zip(subjects, values, strict=True):
        if value is None or (isinstance(value, Real) and not np.isfinite(float(value))):
            raise ValueError(f"{name} has no finite value for subject {subject}.")
    if len(set(values)) < 2:
        raise ValueError(f"{name} is {values[0]!r} for every subject; remove it from the design.")
    return values


def make_design(
    subjects: Sequence[str],
    between: Column | None = None,
    covariates: Mapping[str, Column] | None = None,
) -> Design:
    """Centre the numeric covariates, and compare each level of a factor with its first one."""
    columns, terms = [np.ones(len(subjects))], {MEAN_TERM: "the mean over subjects"}
    groups = {}

    def add_factor(prefix: str, values: list[Any]) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        labels, masks = np.array(list(map(str, values))), {}
        reference, *levels = np.unique(labels).tolist()
        for level in levels:
            term = f"{prefix}{level} - {reference}"
            terms[term] = f"{prefix}the subjects of {level} minus those of {reference}"
            columns.append((labels == level) - 1 / (len(levels) + 1))
            masks[term] = labels == level, labels == reference
        return masks

    if between is not None:
        groups = add_factor("", _get_values("between", between, subjects))
        terms[MEAN_TERM] += ", with equal weights for the groups"
    for name, column in ({} if covariates is None else dict(covariates)).items():
        values = _get_values(f"The covariate {name!r}", column, subjects)
        is_numeric = [isinstance(value, Real) for value in values]
        if name in terms:
            raise ValueError(f"The covariate {name!r} has the name of another term; rename it.")
        if all(is_numeric):
            terms[name] = f"the change per unit of {name}"
            columns.append(np.array(values, float) - np.mean(values))
        elif any(is_numeric):
            text = values[is_numeric.index(False)]
            raise ValueError(f"The covariate {name!r} mixes numbers with text, such as {text!r}.")
        else:
            add_factor(f"{name}: ", values)
    matrix = np.column_stack(columns)
    if len(subjects) <= len(terms):
        raise ValueError(
            f"The design has {len(terms)} term(s), so it needs at least {len(terms) + 1} subjects; "
            f"got {len(subjects)}."
        )
    if np.linalg.matrix_rank(matrix / np.linalg.norm(matrix, axis=0)) < len(terms):
        raise ValueError(f"The terms {list(terms)} are collinear; remove a covariate.")
    return Design(matrix, terms, groups)
