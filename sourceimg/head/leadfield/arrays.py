"""Build a forward solution from a gain matrix in memory."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import mne
import numpy as np
from mne.io.constants import FIFF
from mne.transforms import Transform
from numpy.typing import ArrayLike

from ..._utils.files.lazy_array import LazyArray
from .conversion import convert_to_forward
from .description import LeadfieldDescription
from .frames import KnownFrames
from .scale import Scale


def forward_from_array(
    gain: ArrayLike,
    positions: ArrayLike | mne.SourceSpaces,
    info: mne.Info,
    *,
    ch_names: Sequence[str] | None = None,
    unit: str = "m",
    frame: str | None = None,
    scale: Scale = None,
    reference: str | None = None,
    normals: ArrayLike | None = None,
    triangles: ArrayLike | None = None,
    electrodes: ArrayLike | Mapping[str, ArrayLike] | None = None,
    fiducials: Mapping[str, ArrayLike] | None = None,
    trans: Transform | Path | str | None = None,
    mri: Path | str | None = None,
    check: bool = True,
) -> mne.Forward:
    """Convert a gain matrix from any solver to an ``mne.Forward``.

    The defaults are MNE's conventions. The gain is compared with that of a sphere fitted to the
    sensors; a wrong sign, axis order, row order, frame or scale raises an error that names it.

    Parameters
    ----------
    gain : array, shape (n_channels, 3 * n_locations) or (n_channels, n_locations, 3)
        One column per location and axis of ``frame``. With one column per location, the
        orientations are fixed along ``normals``. The array's axes may be in any order.
    positions : array, shape (n_locations, 3) | mne.SourceSpaces
        The source positions. A source space is preserved, so its labels and morphs apply.
    info : mne.Info
        The measurement info. Rows that match none of its MEG and EEG channels are dropped.
    ch_names : sequence of str
        The row names. By default the MEG and EEG channels of ``info``, in order.
    unit : "m" | "cm" | "mm"
        The unit of ``positions``, ``electrodes`` and ``fiducials``.
    frame : "head" | "ctf" | "mni" | "mri" | "scanner"
        The coordinate frame of all points and directions. By default that of the source space,
        else inferred from ``electrodes`` or ``fiducials``, else ``"head"``.
    scale : float | dict
        The factor to V, T or T/m per A·m, or one for each of ``"eeg"``, ``"mag"`` and ``"grad"``.
        By default 1, or the power of ``unit`` that matches the sphere's gain norm.
    reference : str
        The reference electrode, whose zero row is added if absent. Estimates do not depend on it.
    normals : array, shape (n_locations, 3)
        The source orientations. By default the outward normals of ``triangles``.
    triangles : array of int, shape (n_triangles, 3)
        A surface mesh, as zero-based indices into ``positions``.
    electrodes : array, shape (n_channels, 3) | dict
        The electrode positions that the solver used, by row or by name.
    fiducials : dict
        The positions of ``"nasion"``, ``"lpa"`` and ``"rpa"``.
    trans : mne.transforms.Transform | path
        The transform between the head frame and FreeSurfer's surface RAS (``frame="mri"``).
    mri : path
        FreeSurfer's ``T1.mgz``, which defines the transform from ``"scanner"`` to ``"mri"``.
    check : bool
        False skips the comparison with a sphere, for a conductor that is not a human head.

    Returns
    -------
    forward : mne.Forward
        In the head frame and SI units. ``forward["info"]["command_line"]`` describes the import.

    Examples
    --------
    >>> forward = sourceimg.forward_from_array(gain, positions, raw.info, ch_names=names, unit="mm")
    """
    known_frames = KnownFrames.from_arguments(info, trans, mri)
    if isinstance(positions, mne.SourceSpaces):
        if normals is not None or triangles is not None:
            raise ValueError("normals and triangles must be None if positions is a source space.")
        positions, frame = transform_source_space(positions, frame, known_frames)
    elif frame is None and electrodes is None and fiducials is None:
        frame = "head"
    leadfield = LeadfieldDescription(
        "an array",
        LazyArray(np.asarray(gain), "gain"),
        positions,
        ch_names=ch_names,
        reference=reference,
        unit=unit,
        frame=frame,
        normals=normals,
        triangles=triangles,
        electrodes=electrodes,
        fiducials=fiducials,
    )
    return convert_to_forward(leadfield, known_frames, scale, check)


def transform_source_space(
    src: mne.SourceSpaces, frame: str | None, known_frames: KnownFrames
) -> tuple[mne.SourceSpaces, str]:
    """Return ``src`` in ``frame``, the frame of the moments (default: unchanged), and its name."""
    src_frame = "head" if src[0]["coord_frame"] == FIFF.FIFFV_COORD_HEAD else "mri"
    if known_frames.mri_head_t is None and src.kind != "discrete":
        raise ValueError("trans is required if positions is a surface or volume source space.")
    if frame in (None, src_frame):
        return src, src_frame
    if frame not in ("head", "mri") or known_frames.mri_head_t is None:
        raise ValueError(
            f"frame must be {src_frame!r}, the frame of the source space, or with trans= 'head' "
            f"or 'mri', got {frame!r}."
        )
    src = src.copy()
    for part in src:
        mne.transform_surface_to(part, frame, known_frames.mri_head_t)
    return src, frame
