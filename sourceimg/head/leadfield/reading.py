"""Read a forward solution from another tool's file."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import mne
from mne.transforms import Transform
from numpy.typing import ArrayLike

from ..._utils.files.array_tree import open_tree
from ...sensors.file_readers import call_reader
from .arrays import transform_source_space
from .conversion import convert_to_forward
from .formats.registry import detect_format
from .formats.request import ReadRequest
from .frames import KnownFrames
from .scale import Scale


def read_leadfield(
    path: Path | str,
    info: mne.Info,
    *,
    frame: str | None = None,
    unit: str | None = None,
    scale: Scale = None,
    ch_names: Sequence[str] | None = None,
    reference: str | None = None,
    positions: Path | str | ArrayLike | mne.SourceSpaces | None = None,
    sensors: Path | str | None = None,
    surface: Path | str | None = None,
    fiducials: Mapping[str, ArrayLike] | None = None,
    trans: Transform | Path | str | None = None,
    mri: Path | str | None = None,
    resolution: str | None = None,
    variable: str | None = None,
    check: bool = True,
) -> mne.Forward:
    """Read a lead field of FieldTrip, Brainstorm, SimNIBS, Zeffiro or the New York Head, or arrays.

    The format is detected from the file's content. Arguments override the file's metadata, and an
    error names any argument that is still required. :func:`forward_from_array` describes the
    validation.

    Parameters
    ----------
    path : path
        A ``.mat``, ``.hdf5``, ``.npz`` or ``.npy`` file. Nothing is ever unpickled.
    info : mne.Info
        The measurement info. Only the rows of its channels are read.
    frame, unit, scale, ch_names, reference
        As in `forward_from_array`.
    positions : path | array, shape (n_locations, 3) | mne.SourceSpaces
        For arrays and Zeffiro, if the file has none. A path may be that of a ``-src.fif``.
    sensors : path
        Brainstorm's channel file (by default the one next to the head model), Zeffiro's project or
        exported sensors, FieldTrip's electrodes, or an array of electrode positions.
    surface : path
        Brainstorm's cortex, by default the one in the head model's protocol.
    fiducials, trans, mri
        As in `forward_from_array`.
    resolution : "1K" | "2K" | "5K" | "10K" | "75K"
        The number of vertices of the New York Head, by default 75K.
    variable : str
        The name of the gain, or of FieldTrip's or Brainstorm's struct, in a file with several.
    check
        As in `forward_from_array`.

    Returns
    -------
    forward : mne.Forward
        In the head frame and SI units. ``forward["info"]["command_line"]`` describes the import.

    Examples
    --------
    >>> forward = sourceimg.read_leadfield("leadfield.mat", raw.info, frame="ctf")
    """
    path, known_frames = Path(path).expanduser(), KnownFrames.from_arguments(info, trans, mri)
    options = dict(positions=positions, sensors=sensors, surface=surface)
    options |= dict(resolution=resolution, variable=variable)
    positions_file = _to_path(positions)
    if positions_file is not None:
        positions = None
        if positions_file.name.endswith((".fif", ".fif.gz")):
            positions = call_reader(mne.read_source_spaces, positions_file, "a source space")
            positions_file = None
    if path.name.endswith((".fif", ".fif.gz")):
        raise ValueError(f"{path} is a FIF file; read it with mne.read_forward_solution.")
    with open_tree(path) as tree:
        files = positions_file, _to_path(sensors), _to_path(surface)
        request = ReadRequest(path, tree, *files, resolution, variable, info)
        file_format = detect_format(request)
        for option, value in options.items():
            if value is not None and option not in file_format.options:
                raise ValueError(f"{option}= does not apply to {path.name} ({file_format.name}).")
        leadfield = file_format.read_description(request).override_fields(
            frame=frame,
            unit=unit,
            ch_names=ch_names,
            reference=reference,
            positions=positions,
            fiducials=fiducials,
        )
        if isinstance(positions, mne.SourceSpaces):
            positions, frame = transform_source_space(positions, leadfield.frame, known_frames)
            leadfield = leadfield.override_fields(positions=positions, frame=frame)
        return convert_to_forward(leadfield, known_frames, scale, check)


def find_companion_files(path: Path | str) -> list[Path]:
    """List the other files that `read_leadfield` reads for a lead field.

    Parameters
    ----------
    path : path-like
        The lead field's file.

    Returns
    -------
    paths : list of Path
        Empty if ``path`` is unreadable.
    """
    path = Path(path).expanduser()
    try:
        with open_tree(path) as tree:
            request = ReadRequest(path, tree)
            return detect_format(request).find_companions(request)
    except OSError, ValueError:
        return []


def _to_path(value: Any) -> Path | None:
    return Path(value).expanduser() if isinstance(value, str | Path) else None
