"""The study file's ``[noise]`` table."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, model_validator

from ...sensors.noise.covariance_models import CovarianceModel, check_covariance_model
from .base import ConfigTable, InputPath


class NoiseConfig(ConfigTable):
    """The source and model of the noise covariance, and the action if whitening fails."""

    covariance: InputPath | None = None
    model: Annotated[CovarianceModel, BeforeValidator(check_covariance_model)] = "shrunk"
    tmin: float | None = None
    tmax: float | None = None
    on_failure: Literal["correct", "stop", "keep"] = "correct"

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if self.covariance is not None and self.model != "shrunk":
            raise ValueError(f"model = {self.model!r} cannot be used with covariance; remove one.")
        if self.tmin is not None and self.tmin >= (self.tmax or 0):
            raise ValueError(
                f"The baseline is empty: tmin ({self.tmin:g} s) must be less than tmax "
                f"({self.tmax or 0:g} s)."
            )
        return self
