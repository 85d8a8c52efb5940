"""Channels that are zero throughout: dead ones, or the EEG reference."""

import warnings

import mne
import numpy as np

from ..._utils.warnings import DataWarning
from ..channel_names import format_names

# On real averages, four dead electrodes in five exceed it, and one reference in seventeen.
MAX_MISFIT = 1.5
MAX_DEAD_FRACTION = 0.1
N_PROBES, NOISE_FRACTION, REFERENCE_VARIANCE = 3000, 0.03, 1e3


def _compute_reference_misfit(data: np.ndarray, gain: np.ndarray, row: int) -> float:
    """Return the norm of the zero channel `row` as predicted from the other channels.

    It is relative to their smallest norm, and below about 1 if `row` is the reference.
    """
    covariance = gain @ gain.T
    unit = np.diag(covariance).mean() or 1.0
    regularized = covariance / unit + NOISE_FRACTION * np.eye(len(gain)) + REFERENCE_VARIANCE
    precision = np.linalg.inv(regularized)
    predicted = np.linalg.norm(precision[row] @ data) / precision[row, row]
    return predicted / np.linalg.norm(np.delete(data, row, axis=0), axis=1).min()


def drop_dead_meg_channels(evoked: mne.Evoked) -> None:
    """Drop all-zero MEG channels with a warning, unless they are too many to be single faults."""
    is_meg = np.not_equal(evoked.get_channel_types(), "eeg")
    dead = np.array(evoked.ch_names)[is_meg & ~evoked.data.any(axis=1)].tolist()
    if 0 < len(dead) <= MAX_DEAD_FRACTION * is_meg.sum():
        evoked.drop_channels(dead)
        warnings.warn(
            f"The data are zero throughout in {format_names(dead)}, so those channels are left "
            "out; mark them as bad.",
            DataWarning,
            stacklevel=4,
        )


def drop_dead_channels(evoked: mne.Evoked, forward: mne.Forward) -> None:
    """Drop a single all-zero electrode that is not the reference; raise for other zero channels."""
    is_eeg, is_zero = np.equal(evoked.get_channel_types(), "eeg"), ~evoked.data.any(axis=1)
    if is_zero.all():
        return
    names = np.array(evoked.ch_names)
    is_single_zero = is_zero & is_eeg & (np.sum(is_zero & is_eeg) == 1)
    if dead := names[is_zero & ~is_single_zero].tolist():
        raise ValueError(
            f"The data are zero throughout in {format_names(dead, 4)}, which would displace the "
            "sources; mark those channels as bad."
        )
    if not is_single_zero.any() or is_eeg.sum() < 2:
        return
    gain, rows = forward["sol"]["data"], forward["sol"]["row_names"]
    # A stride that is not a multiple of 3 samples all three orientations.
    probes = gain[:, :: 3 * (gain.shape[1] // (3 * N_PROBES)) + 1]
    probes = probes[[rows.index(name) for name in names[is_eeg]]].astype(float)
    row = is_single_zero[is_eeg].argmax()
    if _compute_reference_misfit(evoked.data[is_eeg], probes, row) <= MAX_MISFIT:
        return
    # Re-referencing makes the new reference zero, and gives a dead electrode a signal.
    if evoked.info["custom_ref_applied"]:
        outcome = "but the data are marked as re-referenced; if it is dead, mark it as bad"
    else:
        outcome = "so it is left out; mark it as bad"
        evoked.drop_channels(names[is_single_zero].tolist())
    message = "is zero throughout, and does not fit the other electrodes as their reference would"
    warnings.warn(f"{names[is_single_zero][0]} {message}, {outcome}.", DataWarning, stacklevel=4)
