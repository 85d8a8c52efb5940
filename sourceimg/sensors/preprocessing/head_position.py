"""Realignment of MEG runs to a common head position."""

import warnings
from collections.abc import Callable, Sequence

import mne
import numpy as np

from ..._utils.checks import check_type
from ..._utils.warnings import DataWarning
from ..channel_types import has_meg
from ..coils import Coils
from ..data_access import InstanceT, transform_data
from ..meg_array import SensorSphere, fit_sensor_sphere, get_meg_positions
from .projectors import compute_orthonormal_basis, get_projection_vectors, remove_subspace

# Smaller movements, in metres, are not corrected.
MIN_HEAD_MOVEMENT = 0.001
_LARGE_HEAD_MOVEMENT = 0.02
_CENTRE = np.array([0.0, 0.0, 0.04])
_BRAIN_RADIUS = 0.08
_N_SOURCES = 500
# The radius of the dipole shell relative to that of the nearest sensors.
_SHELL_RATIO = 0.75
_REGULARISATION = 1e-5


def head_movement(one: mne.Info, other: mne.Info) -> float:
    """Return the RMS displacement of the brain surface between two head positions.

    Parameters
    ----------
    one, other : mne.Info
        The measurement info of two runs.

    Returns
    -------
    distance : float
        In metres; 0 without MEG or without a head position.
    """
    if one["dev_head_t"] is None or other["dev_head_t"] is None or not has_meg(one):
        return 0.0
    points = _CENTRE + _BRAIN_RADIUS * np.vstack([np.eye(3), -np.eye(3)])
    relative_transform = other["dev_head_t"]["trans"] @ np.linalg.inv(one["dev_head_t"]["trans"])
    moved = mne.transforms.apply_trans(relative_transform, points)
    return float(np.sqrt(np.mean(np.sum((moved - points) ** 2, axis=1))))


def find_central_run(infos: Sequence[mne.Info]) -> int:
    """Return the index of the run with the least summed squared movement to the others."""
    return int(np.argmin([sum(head_movement(one, other) ** 2 for other in infos) for one in infos]))


def realign_head(inst: InstanceT, destination: mne.Info) -> InstanceT:
    """Map MEG data to the head position of `destination`, in place.

    The data are fitted by a minimum-norm estimate on a shell of dipoles that lies under the
    sensors in both positions, and the change of its field under the movement is added. The
    residual is retained, so no rank is lost.

    Parameters
    ----------
    inst : mne.io.Raw | mne.Epochs | mne.Evoked
        With its bad channels marked. Its projectors are applied to the MEG channels.
    destination : mne.Info
        The measurement info of a run in the same MEG system.

    Returns
    -------
    inst : mne.io.Raw | mne.Epochs | mne.Evoked
        The same object.
    """
    check_type("destination", destination, mne.Info, "the .info of a run")
    if realignment := make_realignment(inst.info, destination):
        transform_data(inst, realignment)
    if destination["dev_head_t"] is not None:
        inst.info["dev_head_t"] = destination["dev_head_t"]
    return inst


def make_realignment(
    info: mne.Info, destination: mne.Info
) -> Callable[[np.ndarray], np.ndarray] | None:
    """Return an in-place map of data to `destination`, or None below `MIN_HEAD_MOVEMENT`."""
    if (movement := head_movement(info, destination)) < MIN_HEAD_MOVEMENT:
        return None
    if movement > _LARGE_HEAD_MOVEMENT:
        warnings.warn(
            f"The head moved {1000 * movement:.0f} mm between runs, so realigning them adds noise "
            "and error; consider localising the runs one by one.",
            DataWarning,
            stacklevel=2,
        )
    rows = mne.pick_types(info, meg=True, ref_meg=False)
    names, types = [info.ch_names[row] for row in rows], np.array(info.get_channel_types(rows))
    directions = compute_orthonormal_basis(get_projection_vectors(info["projs"], names))
    infos = info, mne.Info({**info, "dev_head_t": destination["dev_head_t"]})
    gains = np.array([remove_subspace(directions, g) for g in _compute_shell_gains(infos, names)])
    power = np.sum(gains[0] ** 2, axis=1)
    scale = np.sqrt([[power[types == kind].mean()] for kind in types])
    gain, destination_gain = gains / scale
    gram = gain @ gain.T + _REGULARISATION * len(gain) * np.eye(len(gain))
    change = np.linalg.solve(gram, gain @ (destination_gain - gain).T).T
    matrix = np.eye(len(gain)) + scale * change / scale.T

    def realign_chunk(data: np.ndarray) -> np.ndarray:
        data[rows] = matrix @ remove_subspace(directions, data[rows])
        return data

    return realign_chunk


def _compute_shell_gains(infos: Sequence[mne.Info], names: list[str]) -> list[np.ndarray]:
    """Return the gain of channels `names` in each head position, for one shell of dipoles."""
    from ..sphere_fields import compute_magnetic_gain  # most recordings never need numba

    heights = np.linspace(-1, 1, _N_SOURCES + 2)[1:-1]
    azimuths = np.pi * (3 - np.sqrt(5)) * np.arange(_N_SOURCES)
    radii = np.sqrt(1 - heights**2)
    normals = np.c_[radii * np.cos(azimuths), radii * np.sin(azimuths), heights]
    positions = [get_meg_positions(info) for info in infos]
    sphere = fit_sensor_sphere(np.vstack(positions))
    centre = _CENTRE if sphere is None else sphere.centre
    sensor_radii = [SensorSphere(centre, part).compute_local_radii(normals) for part in positions]
    shell = centre + _SHELL_RATIO * np.min(sensor_radii, axis=0)[:, None] * normals
    return [
        compute_magnetic_gain(Coils.from_info(info, names), centre, shell).reshape(len(names), -1)
        for info in infos
    ]
