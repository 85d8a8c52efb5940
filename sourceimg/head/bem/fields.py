"""The fields of dipoles in a boundary-element model (Mosher, Leahy and Lewis 1999)."""

from collections.abc import Sequence

import mne
import numpy as np

from ...sensors.coils import Coils, compute_inverse_cubed_distances
from ..channels import list_forward_channels, make_electrode_readout
from ..surface import Surface

_CHUNK_SIZE = 128


class BemFields:
    """The BEM gain of the sensors in ``info``. ``layers`` are in the head frame, outermost first.

    The transfer matrix is the readout matrix times the BEM solution; `compute_gain` applies it to
    the infinite-medium potentials of the dipoles.

    Attributes
    ----------
    names : list of str
        The MEG channels, and then the EEG channels.
    """

    def __init__(self, info: mne.Info, layers: Sequence[Surface]) -> None:
        meg = mne.pick_types(info, meg=True, ref_meg=False, exclude=())
        eeg = mne.pick_types(info, eeg=True, exclude=())
        if len(eeg) and len(layers) == 1:
            raise ValueError(
                "EEG needs a head of three layers; give the conductivity of brain, skull and "
                "scalp, or use the MEG channels alone."
            )
        self.names = list_forward_channels(info)
        self._sizes = [len(layer.points) for layer in layers]
        self._points = np.vstack([layer.points for layer in layers])
        self._n_meg = len(meg)
        self._coils = Coils.from_info(info, self.names[: len(meg)]) if len(meg) else None
        self._readout = np.zeros((len(self.names), len(self._points)))
        if self._coils is not None:
            # The volume currents act as a dipole along the normal at each vertex.
            normals = np.vstack([layer.compute_vertex_area_vectors() for layer in layers])
            chunks = _split_positions(self._points)
            fields = np.hstack([self._coils.compute_primary_field(chunk) for chunk in chunks])
            self._readout[: len(meg)] = -np.vecdot(fields, normals)
        electrodes = make_electrode_readout(info, layers[0])
        self._readout[len(meg) :, : self._sizes[0]] = electrodes.toarray()

    def compute_readout(self, sigmas: Sequence[float]) -> np.ndarray:
        """Return the map from vertex potentials to channels, shape (n_channels, n_vertices)."""
        readout = self._readout.copy()
        readout[: self._n_meg] *= np.repeat(np.diff(sigmas, prepend=0), self._sizes)
        return readout

    def compute_source_weights(self, sigmas: Sequence[float]) -> np.ndarray:
        """Return the factor of each column of the transfer matrix."""
        return np.repeat(1 / (2 * np.pi * np.add(sigmas, np.r_[0, sigmas[:-1]])), self._sizes)

    def compute_gain(self, positions: np.ndarray, transfer: np.ndarray) -> np.ndarray:
        """Return the field of a unit dipole along each axis, shape (n_channels, n_positions, 3)."""
        points = self._points.astype(transfer.dtype)

        def compute_chunk(chunk: np.ndarray) -> np.ndarray:
            cubes = compute_inverse_cubed_distances(chunk, self._points)
            cubes = cubes.astype(transfer.dtype, copy=False)
            potentials = points.T.copy() - chunk.astype(transfer.dtype)[..., None]
            potentials *= cubes[:, None]
            gain = (transfer @ potentials.reshape(-1, len(points)).T).reshape(len(transfer), -1, 3)
            if self._coils is not None:
                gain[: self._n_meg] += self._coils.compute_primary_field(chunk)
            return gain

        return np.hstack([compute_chunk(chunk) for chunk in _split_positions(positions)])


def _split_positions(positions: np.ndarray) -> list[np.ndarray]:
    return np.array_split(positions, len(positions) // _CHUNK_SIZE + 1)
