"""Detection of MEG recordings in which the head position was never measured."""

import mne
import numpy as np

from ...sensors.channel_types import has_meg
from .fit_quality import get_fiducials, get_head_shape

# The largest median distance to the scalp of sensors whose positions are in the head frame
# already. Cryogenic helmets are further away, so a head can move in them by centimetres.
MAX_ON_SCALP_DISTANCE = 0.022

NO_HEAD_POSITION_MESSAGE = (
    "The MEG sensors were never coregistered with the head: info['dev_head_t'] is missing or a "
    "placeholder, so source positions would be off by centimetres. Read the recording with its "
    "head-position data (HPI coils; for KIT, mrk, elp and hsp), set info['dev_head_t'], or use the "
    "EEG channels alone. For an on-scalp array, give a trans from its frame to the MRI's, or use "
    'a sphere with no subject (sphere_forward, or model = "sphere").'
)


def has_digitised_points(info: mne.Info) -> bool:
    """Return whether ``info`` has fiducials or a head shape."""
    return get_fiducials(info) is not None or get_head_shape(info) is not None


def lacks_head_position(info: mne.Info) -> bool:
    """Return whether ``info`` has MEG, and its ``dev_head_t`` is ``None`` or a placeholder."""
    if not has_meg(info):
        return False
    if info["dev_head_t"] is None or np.allclose(info["dev_head_t"]["trans"], np.eye(4), atol=1e-6):
        return True
    # Without head localisation, CTF stores nominal coil positions: unrotated, and equidistant
    # from the origin.
    fiducials = get_fiducials(info)
    return (
        info["ctf_head_t"] is not None
        and fiducials is not None
        and np.allclose(info["dev_head_t"]["trans"][:3, :3], np.eye(3), atol=1e-4)
        and bool(np.ptp(np.linalg.norm(fiducials, axis=1)) < 1e-5)
    )


def check_sensors_on_scalp(heights: np.ndarray) -> None:
    """Raise unless the sensors' signed distances to the scalp show that they are in its frame."""
    if np.median(heights) > MAX_ON_SCALP_DISTANCE or heights.min() < -MAX_ON_SCALP_DISTANCE / 2:
        raise ValueError(NO_HEAD_POSITION_MESSAGE)
