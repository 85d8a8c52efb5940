"""The stored form of what the posterior, spike and operator files have in common.

Changing a stored name requires a new version of each of these formats, and a migration.
"""

from pathlib import Path
from tempfile import TemporaryDirectory

import mne
import numpy as np

from .._utils.files.records import Record
from ..sensors.fif_names import escape_channel_names, unescape_channel_names

SPACE_RECORD = Record(
    "Space",
    {
        "kind": "kind",
        "subject": "subject",
        "vertices": "vertices",
        "positions": "positions",
        "normals": "normals",
        "basis": "basis",
        "volumes": "volumes",
        "mri_to_head": "mri_to_head",
        "surfaces": "surfaces",
        "subjects_dir": "subjects_dir",
        "mri_subject": "mri_subject",
    },
    optional=("subjects_dir", "mri_subject"),
)


def encode_info(info: mne.Info) -> np.ndarray:
    """Return the measurement info as FIF bytes, without the megabytes of HPI coil signals."""
    info = info.copy()
    for measurement in info["hpi_meas"]:
        for coil in measurement["hpi_coils"]:
            coil["epoch"] = None
    with TemporaryDirectory() as directory:
        mne.io.write_info(path := Path(directory, "info.fif"), escape_channel_names(info))
        return np.fromfile(path, np.uint8)


def decode_info(fif: np.ndarray) -> mne.Info:
    """Return the measurement info in the bytes of a FIF file."""
    with TemporaryDirectory() as directory:
        fif.tofile(path := Path(directory, "info.fif"))
        return unescape_channel_names(mne.io.read_info(path, verbose="error"))
