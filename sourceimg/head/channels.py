"""The names and positions of the channels of a forward solution."""

import mne
import numpy as np
from scipy import sparse

from .surface import Surface


def list_forward_channels(info: mne.Info) -> list[str]:
    """List the MEG and then the EEG channels, including bad ones, in MNE's gain row order."""
    meg = mne.pick_types(info, meg=True, ref_meg=False, exclude=())
    return [info.ch_names[pick] for pick in (*meg, *mne.pick_types(info, eeg=True, exclude=()))]


def make_electrode_readout(info: mne.Info, scalp: Surface) -> sparse.csr_array:
    """Return the matrix that interpolates each electrode's potential minus its reference's."""
    picks = mne.pick_types(info, eeg=True, exclude=())
    references = get_reference_positions(info, picks)
    positions = np.stack([get_channel_positions(info, picks), references], axis=1)
    corners, weights, _ = scalp.project_points(positions.reshape(-1, 3))
    weights *= np.where(positions.any(axis=2), [1, -1], 0).reshape(-1, 1)
    entries = weights.ravel(), (np.repeat(np.arange(len(picks)), 6), corners.ravel())
    return sparse.csr_array(entries, (len(picks), len(scalp.points)))


def get_reference_positions(info: mne.Info, picks: np.ndarray) -> np.ndarray:
    """Return the position of each electrode's reference; zero if it has none."""
    return np.nan_to_num([info["chs"][pick]["loc"][3:6] for pick in picks]).reshape(-1, 3)


def get_channel_positions(info: mne.Info, picks: np.ndarray) -> np.ndarray:
    """Return each sensor's position in its native frame (device or head); zero if missing."""
    return np.nan_to_num([info["chs"][pick]["loc"][:3] for pick in picks]).reshape(-1, 3)
