"""Check that a precomputed forward solution matches the sensors of a recording."""

import math

import mne

from ..sensors.channel_names import format_names
from .provenance import SOLVER_ELECTRODES_NOTE
from .sphere_fit import get_sensor_positions

# MNE's preprocessing moves sensors by less than this; another run's head position moves them more.
_MAX_SHIFT = 0.005
# An imported lead field, such as the New York Head, may keep the electrode positions of its solver.
_MAX_CAP_SHIFT = 0.05


def check_same_sensors(forward: mne.Forward, info: mne.Info) -> None:
    """Raise if the sensor positions of ``forward`` and ``info`` differ."""
    if message := describe_sensor_mismatch(forward, info):
        raise ValueError(message)


def describe_sensor_mismatch(forward: mne.Forward, info: mne.Info) -> str | None:
    """Return a message that names the sensors whose positions differ, or ``None``."""
    forward_positions = get_sensor_positions(forward["info"])
    recording_positions = get_sensor_positions(info)
    bads = {*info["bads"], *forward["info"]["bads"]}
    shifts = {
        name: math.dist(forward_positions[name], recording_positions[name])
        for name in recording_positions
        if name in forward_positions and name not in bads
    }
    limits = dict.fromkeys(shifts, _MAX_SHIFT)
    if SOLVER_ELECTRODES_NOTE in (forward["info"].get("command_line") or ""):
        eeg = mne.pick_types(info, eeg=True)
        limits |= {info.ch_names[pick]: _MAX_CAP_SHIFT for pick in eeg}
    if moved := [name for name, shift in shifts.items() if shift > limits[name]]:
        return (
            f"The forward solution has {format_names(moved)} up to "
            f"{1e3 * max(shifts.values()):.0f} mm from where the recording has them, so it is of "
            "another subject, montage or head position; compute it for this recording."
        )
    return None
