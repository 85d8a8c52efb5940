"""The study file's ``[oscillations]`` and ``[seizures]`` tables."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    field_validator,
    model_validator,
)

from ...inverse.operator.connectivity import DEFAULT_MEASURE, check_measure
from ...inverse.options import Fraction
from ...inverse.registry import DEFAULT_LINEAR_METHOD, get_operator_method
from .base import ConfigTable
from .sensors import EventNames

STANDARD_BANDS = {
    "delta": (1.0, 4.0),
    "theta": (4.0, 8.0),
    "alpha": (8.0, 12.0),
    "beta": (13.0, 30.0),
    "gamma": (30.0, 45.0),
}


def _check_ascending(limits: tuple[float, float]) -> tuple[float, float]:
    if limits[0] >= limits[1]:
        raise ValueError(f"The interval {list(limits)} is empty; give the lower limit first.")
    return limits


def _parse_bands(bands: Any) -> Any:
    names = [bands] if isinstance(bands, str) else bands
    if not isinstance(names, list):
        return bands
    if not all(isinstance(name, str) and name.lower() in STANDARD_BANDS for name in names):
        raise ValueError(
            f"Give names from {', '.join(STANDARD_BANDS)}, or a table of limits in Hz such as "
            f"{{ mu = [9, 13] }}, not {bands!r}."
        )
    return {name: STANDARD_BANDS[name.lower()] for name in names}


Interval = Annotated[tuple[float, float], AfterValidator(_check_ascending)]
Band = Annotated[tuple[NonNegativeFloat, NonNegativeFloat], AfterValidator(_check_ascending)]


class BandAnalysisConfig(ConfigTable):
    """The keys that both tables have: the window, the inverse operator and the label outputs."""

    tmin: float | None = None
    tmax: float | None = None
    baseline: Interval | None = None
    method: Annotated[str, AfterValidator(lambda name: get_operator_method(name).name)] = (
        DEFAULT_LINEAR_METHOD
    )
    loose: Literal["auto"] | Fraction = "auto"
    posterior: bool = True
    rng: NonNegativeInt = 0
    labels: str | Annotated[list[str], Field(min_length=1)] | None = None
    time_courses: bool = False
    connectivity: str | None = None

    @field_validator("connectivity", mode="before")
    @classmethod
    def _parse_connectivity(cls, measure: Any) -> str | None:
        if isinstance(measure, bool):
            return check_measure(DEFAULT_MEASURE) if measure else None
        return check_measure(measure)

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if self.tmin is not None and self.tmax is not None:
            _check_ascending((self.tmin, self.tmax))
        if (self.time_courses or self.connectivity) and self.labels is None:
            raise ValueError('time_courses and connectivity need labels; add labels = "aparc".')
        return self


class OscillationsConfig(BandAnalysisConfig):
    """The bands of the conditions and contrasts or, without conditions, of the whole recording."""

    bands: Annotated[dict[str, Band], BeforeValidator(_parse_bands), Field(min_length=1)]
    baseline: Interval | bool = True  # type: ignore[assignment]
    subtract_evoked: bool = True
    segment: Annotated[float, Field(gt=0, le=60)] = 2.0


class SeizuresConfig(BandAnalysisConfig):
    """The events that mark seizure onsets, and the band and window of the ictal rhythm."""

    events: EventNames
    band: Band = (2.0, 15.0)
    tmin: float = 0.0
    tmax: Annotated[float, Field(le=600)] = 3.0

    @property
    def bands(self) -> dict[str, tuple[float, float]]:
        """The one band, by its name."""
        return {"ictal": self.band}
