"""Join the forward solutions of two sensor sets, such as EEG and MEG."""

import mne
import numpy as np
from scipy.spatial import KDTree

from ..._utils.checks import check_type
from ...sensors.channel_names import format_names
from ..forward import assemble_forward

# In metres. Files may round a location differently, or use different transforms to the head frame.
_TOLERANCE = 0.002


def join_forwards(first: mne.Forward, second: mne.Forward) -> mne.Forward:
    """Join forward solutions that have the same locations and different channels.

    Parameters
    ----------
    first, second : mne.Forward
        Imported or computed by MNE. The result has the source space and MRI transform of
        ``first``. ``second`` may have its locations in another order, and additional ones.

    Returns
    -------
    forward : mne.Forward
        With free orientations if both have them, and otherwise with the fixed ones of ``first``.

    Examples
    --------
    >>> forward = sourceimg.join_forwards(eeg_forward, meg_forward)
    """
    for forward in (first, second):
        check_type("forward", forward, mne.Forward, "two mne.Forward objects, which can be joined")
    names = [*first["sol"]["row_names"], *second["sol"]["row_names"]]
    if duplicates := [name for name in first.ch_names if name in second.ch_names]:
        raise ValueError(
            f"Both lead fields have {format_names(duplicates, 4)}; select EEG in one and MEG in "
            "the other with mne.pick_types_forward."
        )
    if all("eeg" in forward["info"].get_channel_types() for forward in (first, second)):
        raise ValueError(
            "Both lead fields have EEG, whose references may differ; take all EEG from one."
        )
    order = _match_locations(first["source_rr"], second["source_rr"])
    src = first["src"].copy()
    gains = [_get_gain_by_location(first), _get_gain_by_location(second)[:, order]]
    axes = [_get_column_directions(first), _get_column_directions(second)[order]]
    if all(gain.shape[2] == 3 for gain in gains):
        target_axes = np.eye(3)
    else:
        target_axes = min(axes, key=lambda directions: directions.shape[1])
        ends = np.cumsum([part["nuse"] for part in src])
        for part, normals in zip(src, np.split(target_axes[:, 0], ends[:-1]), strict=True):
            part["nn"][part["vertno"]] = normals
            # With patch statistics, MNE would average these normals again.
            part.update(dict.fromkeys(["nearest", "nearest_dist", "pinfo", "patch_inds"]))
    rotations = [directions @ target_axes.mT for directions in axes]
    if any(np.linalg.norm(rotation, axis=1).min() < 0.999 for rotation in rotations):
        raise ValueError(
            "The two lead fields have different fixed orientations; join ones with free "
            "orientations, or with the same normals."
        )
    rotated = [
        (gain[:, :, None] @ rotation)[:, :, 0]
        for gain, rotation in zip(gains, rotations, strict=True)
    ]
    infos = [first["info"], second["info"]]
    meg_info = max(infos, key=lambda info: len(mne.pick_types(info, meg=True, exclude=())))
    sensors = dict(
        chs=[channel for info in infos for channel in info["chs"]],
        bads=[name for info in infos for name in info["bads"]],
        dev_head_t=meg_info.get("dev_head_t"),
    )
    notes = [info.get("command_line") or "" for info in infos]
    description = " ".join(note for note in notes if note.startswith("Lead field"))
    gain = np.concatenate(rotated).reshape(len(names), -1)
    return assemble_forward(gain, names, src, sensors, first["mri_head_t"], description)


def _get_gain_by_location(forward: mne.Forward) -> np.ndarray:
    return forward["sol"]["data"].reshape(forward["nchan"], forward["nsource"], -1)


def _get_column_directions(forward: mne.Forward) -> np.ndarray:
    """Return the head-frame direction of each column, shape (n_locations, 1 or 3, 3)."""
    return forward["source_nn"].reshape(forward["nsource"], -1, 3)


def _match_locations(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the index in ``second`` of each position in ``first``."""
    if len(first) == len(second) and np.linalg.norm(first - second, axis=1).max() < _TOLERANCE:
        return np.arange(len(first))
    distances, order = KDTree(second).query(first)
    if distances.max() > _TOLERANCE or len(np.unique(order)) < len(order):
        raise ValueError(
            f"The two lead fields are not for the same locations: the first has {len(first)} and "
            f"the second {len(second)}, up to {1e3 * distances.max():.1f} mm apart. Compute both "
            "on one source space, and import both with the same frame= and fiducials=."
        )
    return order
