"""The builder of `mne.Forward` for the BEM, the sphere, the FEM and imported lead fields."""

import copy
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import mne
import numpy as np
from mne.io.constants import FIFF
from mne.transforms import Transform, apply_trans

from .._utils.checks import check_type
from ..sensors.channel_names import format_names
from ..sensors.meg_array import is_on_scalp_array
from .anatomy.coregistration import Trans
from .anatomy.device_position import NO_HEAD_POSITION_MESSAGE
from .anatomy.source_space import get_source_positions
from .anatomy.subject import Anatomy
from .anatomy.template import is_template
from .channels import get_channel_positions, list_forward_channels

# Stored in a forward solution's description, where the pipeline looks for it.
FIDUCIALS_ONLY_WARNING = (
    "With no head shape to fit, the anatomy was placed by the ears and nasion alone, so MNI "
    "coordinates and labels may be off by 2 cm or more."
)


def assemble_forward(
    gain: np.ndarray,
    names: Sequence[str],
    src: mne.SourceSpaces,
    info: Mapping[str, Any],
    mri_head_t: Transform,
    description: str = "",
    mri_file: str = "",
) -> mne.Forward:
    """Build an `mne.Forward` from a gain matrix, which MNE has no public function for.

    This is the only function that uses MNE's private keys. Converting and saving start from
    ``_orig_sol``, so they discard a change to ``sol`` alone. The gain's values are not checked.

    Parameters
    ----------
    gain : array, shape (n_channels, 3 * n_locations) or (n_channels, n_locations)
        In SI units per A·m, for moments along the head frame's x, y and z, interleaved, or for
        moments along the normals of ``src``. It is copied.
    names : sequence of str
        The MEG or EEG channel of each row, as ``info`` names it.
    src : mne.SourceSpaces
        In the head frame. It becomes part of the result.
    info : mne.Info
        Its channels, bad channels and device transform are used.
    mri_head_t : mne.transforms.Transform
    description : str
        Kept as ``forward["info"]["command_line"]``.
    mri_file : str
        The subject's ``mri/T1.mgz``, by which results find their anatomy.
    """
    positions = get_source_positions(src)
    if gain.shape not in [(len(names), width * len(positions)) for width in (1, 3)]:
        raise ValueError(
            f"A gain of shape {gain.shape} does not fit {len(names)} channels and "
            f"{len(positions)} locations."
        )
    channels = {channel["ch_name"]: channel for channel in info["chs"]}
    # MNE reads the MEG rows of a FIF file first, whatever the order of the channels.
    order = np.argsort([channels[name]["kind"] != FIFF.FIFFV_MEG_CH for name in names], stable=True)
    names = [names[row] for row in order]
    gain = gain[order].astype(float, copy=False)
    forward_info = mne.Info(
        chs=[copy.deepcopy(channels[name]) for name in names],
        ch_names=list(names),
        nchan=len(names),
        bads=[name for name in info["bads"] if name in names],
        comps=[],
        dev_head_t=copy.deepcopy(info["dev_head_t"]),
        mri_head_t=mri_head_t.copy(),
        mri_file=mri_file,
        mri_id=None,
        meas_file="",
        meas_id=None,
        command_line=description,
    )
    is_fixed = gain.shape[1] == len(positions)
    orientation = FIFF.FIFFV_MNE_FIXED_ORI if is_fixed else FIFF.FIFFV_MNE_FREE_ORI
    if is_fixed:
        directions = np.concatenate([part["nn"][part["vertno"]] for part in src])
    else:
        directions = np.tile(np.eye(3), (len(positions), 1))
    return mne.Forward(
        sol=dict(data=gain, nrow=len(gain), ncol=gain.shape[1], row_names=names, col_names=[]),
        sol_grad=None,
        _orig_sol=gain.copy(),
        _orig_sol_grad=None,
        source_ori=orientation,
        _orig_source_ori=orientation,
        surf_ori=is_fixed,
        coord_frame=FIFF.FIFFV_COORD_HEAD,
        nsource=len(positions),
        nchan=len(names),
        source_rr=positions,
        source_nn=directions,
        src=src,
        mri_head_t=mri_head_t.copy(),
        info=forward_info,
    )


def compute_forward(
    info: mne.Info,
    anatomy: Anatomy,
    src: mne.SourceSpaces,
    compute_gain: Callable[[np.ndarray], np.ndarray],
    model: str,
    trans: Trans,
) -> mne.Forward:
    """Evaluate a head model on ``src``, which is in the MRI frame, and assemble the result.

    ``compute_gain`` maps head-frame positions to a gain of shape (n_channels, n_positions, 3), with
    the rows of `list_forward_channels`. ``model`` and the user's ``trans`` go into the description.
    """
    src = transform_to_head(src, anatomy.mri_head_t)
    gain = compute_gain(get_source_positions(src))
    gain, names = gain.reshape(len(gain), -1), list_forward_channels(info)
    description = _describe_forward(model, src, anatomy, trans)
    is_user_subject = anatomy.subject and not is_template(anatomy.subject, anatomy.subjects_dir)
    mri_file = str(anatomy.folder / "mri/T1.mgz") if is_user_subject else ""
    return assemble_forward(gain, names, src, info, anatomy.mri_head_t, description, mri_file)


def _describe_forward(model: str, src: mne.SourceSpaces, anatomy: Anatomy, trans: Trans) -> str:
    """Log and return a description of the model, the locations and the coregistration."""
    regions = {"surface": "on the cortex", "mixed": "on the cortex and in deep structures"}
    text = (
        f"The lead field was computed in {model}, for {sum(part['nuse'] for part in src):,} "
        f"locations {regions.get(src.kind, 'in a volume')}."
    )
    if anatomy.subject is not None and trans is None:
        text += " The anatomy was coregistered automatically."
    text += f" {anatomy.fit or ''}".rstrip()
    if trans is None and anatomy.fit is not None and not anatomy.fit.has_shape:
        text += f" {FIDUCIALS_ONLY_WARNING}"
    mne.utils.logger.info(text)
    return text


def format_numbers(values: Iterable[float]) -> str:
    """Format ``values`` as a comma-separated list."""
    return ", ".join(f"{value:g}" for value in values)


def format_position(point: np.ndarray) -> str:
    """Format a position in metres as whole millimetres."""
    return f"({', '.join(f'{1e3 * value:z.0f}' for value in point)}) mm"


def transform_to_head(src: mne.SourceSpaces, mri_head_t: Transform) -> mne.SourceSpaces:
    """Return a copy of ``src`` in the head frame, with normals of unit length."""
    scale = np.cbrt(np.linalg.det(mri_head_t["trans"]))
    parts = [dict(part) for part in src]
    for part in parts:
        part |= {key: value.copy() for key, value in part.items() if isinstance(value, np.ndarray)}
        part["rr"], part["coord_frame"] = apply_trans(mri_head_t, part["rr"]), FIFF.FIFFV_COORD_HEAD
        part["nn"] = apply_trans(mri_head_t, part["nn"], move=False) / scale
    return mne.SourceSpaces(parts)


def pick_positioned_channels(info: mne.Info) -> mne.Info:
    """Return ``info`` without bad channels that lack a position; raise if a good one does."""
    check_type("info", info, mne.Info, "the data's .info")
    if not len(mne.pick_types(info, meg=True, eeg=True, ref_meg=False)):
        raise ValueError("There is no good MEG or EEG channel; check the channel types.")
    if len(mne.pick_types(info, meg=True, exclude=())) and info["dev_head_t"] is None:
        if not is_on_scalp_array(info):
            raise ValueError(NO_HEAD_POSITION_MESSAGE)
        info = info.copy()
        info["dev_head_t"] = Transform("meg", "head")
    picks = mne.pick_types(info, meg=True, eeg=True, ref_meg=False, exclude=())
    has_position = get_channel_positions(info, picks).any(axis=1)
    without_position = [info.ch_names[pick] for pick in picks[~has_position]]
    if good_names := [name for name in without_position if name not in info["bads"]]:
        raise ValueError(
            f"{len(good_names)} channels have no position ({format_names(good_names)}); set a "
            "montage, or mark them as bad."
        )
    if not without_position:
        return info
    picks = mne.pick_channels(info.ch_names, [], without_position, ordered=False)
    return mne.pick_info(info, picks)
