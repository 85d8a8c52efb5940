"""Electrode positions that are stored in a recording or its sidecars."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import mne
import numpy as np
from mne.io.constants import FIFF

from ..._utils.warnings import DataWarning
from ..channel_types import get_eeg_channels
from .digitization import has_position
from .formats import get_stored_digitization, read_digitization
from .head_frame import convert_to_head_frame
from .positions import REJECTION_KEY, apply_montage, has_coregistered_meg


def set_stored_positions(info: mne.Info, path: Path) -> None:
    """Convert the positions stored in the recording `path` to the head frame, in place.

    Ambiguous positions are removed with a warning, so that a montage can replace them.
    """
    stored = get_stored_digitization(info, path)
    if sum(map(has_position, stored.electrodes.values())) < 4:
        return
    with discard_invalid_positions(info):
        if path.suffix.lower() == ".set":
            stored = read_digitization(path)
            if len(stored.electrodes) == len(info.ch_names):  # a BIDS sidecar can rename channels
                points = zip(info.ch_names, stored.electrodes.values(), strict=True)
                stored = replace(stored, electrodes=dict(points))
        montage = convert_to_head_frame(stored)
        positions = montage.get_positions()["ch_pos"]
        locations = {channel["ch_name"]: channel["loc"][:3] for channel in info["chs"]}
        is_unchanged = all(
            np.allclose(locations.get(name, point), point, atol=1e-5)
            for name, point in positions.items()
            if has_position(point)
        )
        if has_coregistered_meg(info):
            # dev_head_t refers to the stored frame, even if the fiducials are off its axes.
            ears = np.array([stored.fiducials.get(name, np.zeros(3)) for name in ("lpa", "rpa")])
            is_unchanged |= bool(np.abs(ears[:, 1:]).max() > 1e-4)
        if not is_unchanged or path.suffix.lower() in (".set", ".vhdr", ".ahdr"):
            apply_montage(info, montage, {name: name for name in positions})


@contextmanager
def discard_invalid_positions(info: mne.Info) -> Iterator[None]:
    """On ValueError, remove the electrode positions from `info`, warn and record the cause."""
    try:
        yield
    except ValueError as error:
        for channel in get_eeg_channels(info):
            channel["loc"][:] = np.nan
        if info["dig"]:
            retained = [point for point in info["dig"] if point["kind"] != FIFF.FIFFV_POINT_EEG]
            info["dig"][:] = retained if has_coregistered_meg(info) else []
        message = f"The stored electrode positions cannot be used. {error}"
        info["temp"] = {REJECTION_KEY: message}
        warnings.warn(message, DataWarning, stacklevel=4)
