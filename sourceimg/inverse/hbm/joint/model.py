"""The joint model of one window: its sources, outlier channels and variance components."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial import KDTree

from ...._utils.parallel import fill_in_chunks
from ....bayes.hbm.joint.draws import NO_ATOM, JointDraws
from ....bayes.hbm.joint.model import (
    MAX_COLUMNS,
    N_FIELDS,
    WIDTH,
    Atoms,
    JointModel,
    group_data,
)
from ....bayes.hbm.joint.prior import PARETO_SHAPE, compute_log_intensity
from ....bayes.hbm.model import compute_active_variance
from ...problem import WhitenedProblem
from ..noise.components import Role, WindowComponents
from ..noise.head_error import EXTENT_LOG_STD, MEDIAN_EXTENT, NEIGHBORHOOD_STD
from ..noise.lead_field_basis import normalize_blocks
from .dictionary import SourceDictionary
from .lattice import VOXEL_SIZE

# The distance over which a dipole's field changes, in metres, and the fraction of first proposals
# that are channels. Both only affect the sampler's efficiency.
FIELD_SCALE, CHANNEL_FRACTION = 0.05, 0.15
N_LOCAL_DIPOLES = 300


def _transform_fields(fields: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    factor, result = matrix.T.astype(np.float32), np.empty_like(fields)
    return fill_in_chunks(result, lambda chunk: fields[chunk] @ factor)


def _rank_channels(window: WindowComponents, channels: np.ndarray) -> np.ndarray:
    """Return proposal probabilities that favor the channels which no current can explain."""
    precision = np.linalg.inv(window.compute_unspecific_covariance())
    filters = channels @ precision
    scores = np.sum((filters @ window.data.T) ** 2, axis=1) / (np.vecdot(filters, channels) + 1e-30)
    weights = scores**2 + np.mean(scores**2) / 4 + 1e-30
    return np.tile(weights / weights.sum() / 2, 2)


@dataclass(frozen=True, eq=False)
class WindowModel:
    """A `JointModel`, with what it was made from and the norms that its atoms were divided by."""

    problem: WhitenedProblem
    dictionary: SourceDictionary
    window: WindowComponents
    model: JointModel
    gain_norms: np.ndarray

    @classmethod
    def from_components(
        cls,
        problem: WhitenedProblem,
        dictionary: SourceDictionary,
        vectors: np.ndarray,
        window: WindowComponents,
    ) -> WindowModel:
        """Express the dictionary, which is along ``vectors``, in the components' diagonal basis."""
        window, width = window.change_basis(window.find_diagonal_basis(1.0)), problem.gain.shape[1]
        transform = window.transform @ vectors.T
        scale = np.abs(transform).max()  # keeps the fields within single precision
        fields, indices = (
            _transform_fields(dictionary.fields, transform / scale),
            dictionary.field_indices,
        )
        dipoles = dictionary.combinations[:, :width, :width].mT @ fields[indices[:, :width]]
        norms = np.sqrt(np.einsum("iom,iom->i", dipoles, dipoles, dtype=float) / width)
        norms = np.maximum(norms, 1e-9 * norms.max())
        channels = (window.transform @ problem.whitener.matrix).T
        channels = channels / np.maximum(np.linalg.norm(channels, axis=1, keepdims=True), 1e-300)
        extent = MEDIAN_EXTENT / VOXEL_SIZE
        combinations = np.zeros((len(norms) + 2 * len(channels), N_FIELDS, WIDTH), np.float32)
        lanes = np.where(np.arange(WIDTH) < width, 1, extent)
        combinations[: len(norms)] = dictionary.combinations * (lanes / norms[:, None, None])
        combinations[len(norms) :, 0, 0] = 1
        channel_indices = len(fields) + np.tile(np.arange(len(channels)), (N_FIELDS, 2)).T
        # The prior of a moment is the same everywhere, so a larger gain is detectable more often.
        weights = dictionary.weights * (norms / norms.max()) ** (2 * PARETO_SHAPE)
        min_variance = compute_active_variance(min(window.groups.starts[1], MAX_COLUMNS))
        atoms = Atoms(
            np.vstack([fields, channels], dtype=np.float32),
            np.ascontiguousarray(np.vstack([indices, channel_indices]), np.int32),
            combinations,
            width,
            compute_log_intensity(weights, len(channels)),
            np.concatenate(
                [
                    (1 - CHANNEL_FRACTION) * weights / weights.sum(),
                    CHANNEL_FRACTION * _rank_channels(window, channels),
                ]
            ),
            float(np.log(min_variance * window.compute_masking_factor())),
            EXTENT_LOG_STD,
            extent,
            FIELD_SCALE / VOXEL_SIZE,
            dictionary.sites,
        )
        model = cls._make_model(window, atoms)
        return cls(problem, dictionary, window, model, norms * scale * dictionary.unit)

    @staticmethod
    def _make_model(window: WindowComponents, atoms: Atoms) -> JointModel:
        data = group_data(window.data, window.groups.starts, window.groups.signal_power)
        return JointModel(data, atoms, window.to_arrays())

    @property
    def channels(self) -> np.ndarray:
        """Each channel's unit vector, shape (n_channels, n_rows)."""
        return self.model.atoms.fields[len(self.dictionary.fields) :].astype(float)

    def get_columns(self, sites: np.ndarray) -> np.ndarray:
        """Return the columns at the centers of ``sites``, shape (n, WIDTH, n_rows)."""
        atoms = self.model.atoms
        return (atoms.combinations[sites].mT @ atoms.fields[atoms.field_indices[sites]]).astype(
            float
        )

    def get_source_mask(self, draws: JointDraws) -> np.ndarray:
        """Return which entries of ``draws.atom`` are sources."""
        return (draws.atom != NO_ATOM) & (draws.atom < len(self.gain_norms))

    def _compute_local_errors(
        self, draws: JointDraws, rng: np.random.Generator
    ) -> dict[Role, np.ndarray]:
        """Return the covariances of the fields around the sources, at the sources' energy.

        The local error omits the sources' own columns.
        """
        problem, atoms, mask = self.problem, self.model.atoms, self.get_source_mask(draws)
        if not (mask.any() and problem.space.resolution):
            return {}
        variances, centers = np.exp(draws.log_variance[mask]), atoms.sites.centers
        sites = rng.choice(draws.atom[mask], N_LOCAL_DIPOLES, p=variances / variances.sum())
        offsets = rng.normal(0, NEIGHBORHOOD_STD / VOXEL_SIZE, (len(sites), 3))
        _, nearby = KDTree(centers).query(centers[sites] + offsets)
        own, others = (self.get_columns(indices) for indices in (sites, nearby))
        others = others[:, : atoms.n_orientations]
        projection = np.linalg.solve(own @ own.mT + 1e-4 * np.eye(WIDTH), own @ others.mT)
        rows = np.vstack(others - projection.mT @ own)
        energy = np.sum(own[:, : atoms.n_orientations] ** 2) / len(own)
        energy *= variances.sum() / len(draws)
        norm = max(np.sum(rows**2), 1e-2 * np.sum(others**2))
        errors = {Role.LOCAL_ERROR: energy / norm * rows.T @ rows}
        if len(problem.whitener.ranks) > 1:
            errors[Role.EEG_ERROR] = energy * self._compute_eeg_error(sites, offsets / 2)
        return errors

    def _compute_eeg_error(self, sites: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        """Return the covariance of the EEG of dipoles there, relative to their whole energy."""
        problem, transform = self.problem, self.window.transform
        coordinates = self.model.atoms.sites.centers[sites] + offsets
        locations, _ = self.dictionary.locate_sources(problem, sites, coordinates)
        gain = normalize_blocks(problem.gain[locations]).reshape(-1, transform.shape[1]).T
        is_eeg = np.equal(problem.evoked.get_channel_types(), "eeg")[:, None]
        eeg = transform @ problem.whitener.matrix @ (is_eeg * problem.whitener.unwhiten_data(gain))
        return eeg @ eeg.T / np.sum((transform @ gain) ** 2)

    def adapt_components(self, draws: JointDraws, rng: np.random.Generator) -> WindowModel:
        """Fit the local errors to warm-up draws, and diagonalize the components at their mean."""
        window = self.window.with_matrices(self._compute_local_errors(draws, rng))
        basis = window.find_diagonal_basis(np.exp(draws.log_scales).mean(axis=0))
        window, atoms = window.change_basis(basis), self.model.atoms
        atoms = atoms._replace(fields=_transform_fields(atoms.fields, basis))
        return replace(self, window=window, model=self._make_model(window, atoms))
