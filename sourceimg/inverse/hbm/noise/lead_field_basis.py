"""The eigenbasis of the whitened lead fields, which orders sensor patterns by sensitivity."""

from dataclasses import dataclass

import numpy as np

# This many evenly spread locations represent all in sums over the lead fields.
N_PROBES = 1500
# Only the strongest eigenvectors of the lead fields are fitted, which bounds the cost of a step.
MAX_ROWS = 96


def select_probes(n_locations: int, n_probes: int = N_PROBES) -> np.ndarray:
    """Return the indices of at most ``n_probes`` locations."""
    return np.linspace(0, n_locations - 1, min(n_locations, n_probes)).astype(int)


def normalize_blocks(blocks: np.ndarray) -> np.ndarray:
    """Scale each location's block, shape (n_orientations, n_rows), to unit norm."""
    norms = np.sqrt(np.einsum("iom,iom->i", blocks, blocks))
    return blocks / np.maximum(norms, 1e-300)[:, None, None]


@dataclass(frozen=True, eq=False)
class LeadFieldBasis:
    """The eigenvectors of the normalized lead fields' covariance, weakest first.

    Attributes
    ----------
    vectors : array, shape (n_rows, n_rows)
    power : array, shape (n_rows,)
        The eigenvalues, of mean one.
    modalities : array, shape (n_modalities, n_rows, n_rows)
        The projectors onto MEG and EEG, in this basis.
    """

    vectors: np.ndarray
    power: np.ndarray
    modalities: np.ndarray

    @classmethod
    def from_gain(cls, gain: np.ndarray, ranks: list[int]) -> LeadFieldBasis:
        """Decompose a whitened gain, shape (n_locations, n_orientations, n_rows)."""
        rows = normalize_blocks(gain[select_probes(len(gain))]).reshape(-1, gain.shape[2])
        power, vectors = np.linalg.eigh(rows.T @ rows)
        modalities = [part.T @ part for part in np.split(vectors, np.cumsum(ranks)[:-1])]
        return cls(vectors, np.maximum(power, 0) / power.mean(), np.array(modalities))

    @property
    def sensitivity(self) -> np.ndarray:
        """From 0 in the lead fields' noise subspace to 1 in their signal subspace."""
        return self.power / (self.power + 1)

    @property
    def signal_subspace_weights(self) -> np.ndarray:
        """Weights that average along the lead fields."""
        return self.sensitivity / self.sensitivity.sum()

    @property
    def noise_subspace_weights(self) -> np.ndarray:
        """Weights that average over the weaker half of the eigenvectors."""
        weakest = np.arange(len(self.power)) < len(self.power) / 2
        return weakest / weakest.sum()
