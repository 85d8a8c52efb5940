"""The study file's ``[spikes]`` table."""

from typing import Annotated, Self

from pydantic import AfterValidator, model_validator

from ...analysis.spikes.options import CLUSTER_DISTANCE, SEARCH, check_spike_options
from ...inverse.registry import POSTERIOR_FIT
from .base import ConfigTable
from .sensors import EventNames


class SpikesConfig(ConfigTable):
    """The events that mark spikes, and the options of `sourceimg.localize_spikes`."""

    events: EventNames
    method: Annotated[str, AfterValidator(str.lower)] = POSTERIOR_FIT
    search: float = SEARCH
    cluster_distance: float = CLUSTER_DISTANCE

    @model_validator(mode="after")
    def _check_options(self) -> Self:
        check_spike_options(self.method, self.search, self.cluster_distance)
        return self
