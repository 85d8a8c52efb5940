"""The study file's ``[group]`` table."""

import csv
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from ..._utils.files.text import check_text_size
from ..._utils.spelling import find_closest_match
from ...analysis.group.design import make_design
from ...inverse.registry import DEFAULT_LINEAR_METHOD, METHODS
from ...sensors.text_table import is_missing, is_number, parse_number
from .base import ConfigTable, InputPath, OneOrMany

_ID_COLUMN = "participant_id"


def _check_linear_method(name: str) -> str:
    linear = [method.name for method in METHODS.values() if method.is_linear]
    if name.lower() not in linear:
        raise ValueError(f"method must be a linear method ({', '.join(linear)}), got {name!r}.")
    return name.lower()


class GroupConfig(ConfigTable):
    """Whether subjects are combined, the design, and the cluster test of the maps."""

    morph: bool = True
    method: Annotated[str, AfterValidator(_check_linear_method)] = DEFAULT_LINEAR_METHOD
    compare: Literal["currents", "magnitudes"] = "currents"
    threshold: Annotated[float, Field(gt=0, lt=1)] = 0.05
    permutations: Annotated[int, Field(ge=2, le=1_000_000)] = 1024
    rng: Annotated[int, Field(ge=0)] = 0
    participants: InputPath | None = None
    between: str | None = None
    covariates: Annotated[list[str], OneOrMany] = []

    @model_validator(mode="after")
    def _check_design(self) -> Self:
        if len(set(self.columns)) < len(self.columns):
            raise ValueError(f"between and covariates name a column twice: {self.columns}.")
        if self.columns and not self.morph:
            raise ValueError("between and covariates require morph = true.")
        return self

    @property
    def columns(self) -> list[str]:
        """The columns of ``participants.tsv`` that the design uses."""
        return [*filter(None, [self.between]), *self.covariates]


@dataclass(frozen=True)
class Participants:
    """The arguments of `make_design`, with the values by subject ID."""

    between: dict[str, Any] | None = None
    covariates: dict[str, dict[str, Any]] = field(default_factory=dict)


def read_participants(path: Path, config: GroupConfig, names: Mapping[str, str]) -> Participants:
    """Read and check the design's columns. ``names`` has each subject's name, by its ID."""
    if not path.is_file():
        raise FileNotFoundError(f"{path} does not exist; set group.participants to the table.")
    check_text_size(path)
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            header, *lines = [
                [cell.strip() for cell in row] for row in csv.reader(file, "excel-tab")
            ]
    except (ValueError, csv.Error) as error:
        raise ValueError(f"{path} is empty or is not tab-separated UTF-8 text.") from error
    for name in (_ID_COLUMN, *config.columns):
        if header.count(name) != 1:
            raise ValueError(
                f"{path} must have one tab-separated column {name!r}; the closest of {header} is "
                f"{find_closest_match(name, header or [''])!r}."
            )
    records = [dict(zip(header, line, strict=False)) for line in lines]
    columns: dict[str, dict[str, Any]] = {name: {} for name in config.columns}
    for subject_id, name in names.items():
        rows = [r for r in records if r.get(_ID_COLUMN) in (subject_id, name, f"sub-{name}")]
        if len(rows) != 1:
            raise ValueError(f"{path} has {len(rows)} rows for {subject_id}; it must have one.")
        for key, column in columns.items():
            cell = rows[0].get(key, "")
            is_numeric = key != config.between and is_number(cell)
            column[subject_id] = (
                parse_number(cell) if is_numeric else None if is_missing(cell) else cell
            )
    participants = Participants(columns.pop(config.between) if config.between else None, columns)
    try:
        make_design(list(names), **vars(participants))
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
    return participants
