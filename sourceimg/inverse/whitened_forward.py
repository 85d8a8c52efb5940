"""The whitened forward model, which holds no data."""

from dataclasses import dataclass, replace
from functools import cached_property

import mne
import numpy as np

from ..bayes.hbm.grouping import SourceGeometry
from ..sensors.noise.whitening import Whitener
from .grid import LocationIndex
from .orientation import whiten_gain
from .solution_space import SolutionSpace
from .source_models import SourceModel


@dataclass(frozen=True, eq=False)
class WhitenedForward:
    """The linear map from the source unknowns to sensor data with standard normal noise.

    Attributes
    ----------
    info : mne.Info
        The channels, in the order of the whitener's columns.
    whitener : Whitener
    gain : array, shape (n_components, n_orientations, n_rows)
    space : SolutionSpace
    source_model : SourceModel
    """

    info: mne.Info
    whitener: Whitener
    gain: np.ndarray
    space: SolutionSpace
    source_model: SourceModel

    @classmethod
    def from_forward(
        cls, forward: mne.Forward, info: mne.Info, whitener: Whitener, space: SolutionSpace
    ) -> WhitenedForward:
        """Whiten the gain of the channels in ``info``, with one dipole per location."""
        gain = whiten_gain(forward, info.ch_names, whitener.matrix, space.basis)
        return cls(info, whitener, gain, space, SourceModel.from_locations(len(gain)))

    def with_source_model(self, source_model: SourceModel) -> WhitenedForward:
        """Replace the dipoles by the components of ``source_model``."""
        gain = source_model.average_locations(self.gain)
        return replace(self, gain=gain, source_model=source_model)

    @cached_property
    def neighbours(self) -> np.ndarray:
        """The components nearest to each, starting with itself: the targets of local moves."""
        return LocationIndex(self.get_geometry().positions).neighbours

    def compute_currents(self, unknowns: np.ndarray) -> np.ndarray:
        """Convert the components' unknowns to head-frame vectors at the locations."""
        return self.space.to_head(self.source_model.scatter_components(unknowns))

    def get_geometry(self, indices: np.ndarray | slice = slice(None)) -> SourceGeometry:
        """Return the positions of components, for grouping them into sources."""
        model, space = self.source_model, self.space
        return SourceGeometry(space.positions[model.centres[indices]], space.resolution)
