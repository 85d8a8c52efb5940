"""A lead field prepared for the study of recovery conditions (thesis 5.4.6)."""

from dataclasses import dataclass

import mne
import numpy as np
from scipy.spatial import KDTree

from ...bayes.recovery.probabilities import Proportion, recovery_probabilities
from ...head.anatomy.point_sampling import sample_farthest_points
from ...inverse.orientation import compute_source_normals
from ..simulation.sources import draw_directions, get_channel_indices
from .setup import StudySetup

MATRICES = {"A": False, "A#": True}
# The minimum distance between two sources, in units of the grid spacing.
_MIN_SEPARATION = 1.5


@dataclass(frozen=True, eq=False)
class OrientedGain:
    """Locations in farthest-point order, so that every prefix is evenly spaced, and their gain.

    The first orientation is the cortex's normal, or in a volume a random one. EEG is in the
    average reference.
    """

    positions: np.ndarray  # (n_locations, 3)
    gains: dict[str, np.ndarray]  # by modality: (n_channels, n_locations, 3 or 1)
    types: dict[str, np.ndarray]  # by modality: the type of each channel

    @classmethod
    def from_forward(cls, forward: mne.Forward, max_locations: int) -> OrientedGain:
        """Select the good channels of ``forward``, and at most ``max_locations`` locations."""
        setup = StudySetup.from_forwards(forward, forward)
        order = sample_farthest_points(setup.pool.positions, max_locations)
        gain, types = setup.pool.gain[:, order].astype(float), setup.info.get_channel_types()
        if gain.shape[2] == 3:
            normals = compute_source_normals(forward)[order]
            missing = np.isnan(normals).any(axis=1)
            normals[missing] = draw_directions(missing.sum(), np.random.default_rng(0))
            axes = np.linalg.svd(normals[:, None]).Vh
            axes[:, 0] = normals
            gain = np.einsum("cld,led->cle", gain, axes)
        if (is_eeg := np.equal(types, "eeg")).any():
            gain[is_eeg] -= gain[is_eeg].mean(axis=0)
        rows = {
            modality: get_channel_indices(names, setup.info.ch_names, "The forward model")
            for modality, names in setup.modalities.items()
        }
        return cls(
            setup.pool.positions[order],
            {modality: gain[picks] for modality, picks in rows.items()},
            {modality: np.array(types)[picks] for modality, picks in rows.items()},
        )

    @property
    def is_free(self) -> bool:
        """Whether each location has three orientations."""
        return next(iter(self.gains.values())).shape[2] == 3

    def get_matrix(self, modality: str, size: int, *, free: bool = False) -> np.ndarray:
        """Return the first ``size`` locations' gain, each channel type scaled to unit 2-norm."""
        gain = self.gains[modality][:, :size, : 3 if free else 1].copy()
        types = self.types[modality]
        for kind in set(types):
            rows = gain[types == kind]
            gain[types == kind] /= np.linalg.norm(rows.reshape(len(rows), -1), 2)
        return gain

    def estimate_probabilities(
        self,
        modality: str,
        size: int,
        matrix: str,
        n_sources: int,
        *,
        free: bool = False,
        n_cases: int,
        seed: int,
    ) -> dict[str, Proportion]:
        """Test random non-adjacent supports, which are the same for every modality and matrix."""
        positions = self.positions[:size]
        spacing = np.median(KDTree(positions).query(positions, [2])[0])
        return recovery_probabilities(
            self.get_matrix(modality, size, free=free),
            n_sources,
            n_cases=n_cases,
            normalize=MATRICES[matrix],
            positions=positions,
            min_distance=_MIN_SEPARATION * spacing,
            rng=np.random.default_rng([seed, size, n_sources]),
        )
