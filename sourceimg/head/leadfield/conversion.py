"""Convert a lead field from another tool's conventions to a validated ``mne.Forward``."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import mne
import numpy as np
from mne.transforms import Transform

from ..._utils.warnings import HeadModelWarning
from ..forward import assemble_forward
from ..provenance import SOLVER_ELECTRODES_NOTE
from .alignment import LeadfieldAlignment
from .description import LeadfieldDescription
from .diagnosis import TYPE_NAMES, check_topographies, find_frame_causes
from .frames import KnownFrames, UnknownFrameError, extract_rotation
from .gain_rows import read_rows
from .geometry import validate_geometry
from .scale import Scale, list_candidate_scales, select_scale
from .source_space import build_source_space


def convert_to_forward(
    leadfield: LeadfieldDescription, known_frames: KnownFrames, scale: Scale, check: bool
) -> mne.Forward:
    """Match channels, resolve frame and scale, compare with a sphere, and build the forward."""
    leadfield = validate_geometry(leadfield)
    rows = read_rows(leadfield, known_frames.info)
    gain = rows.gain
    for kind, message in leadfield.unsupported_types.items():
        if kind in rows.types:
            raise ValueError(message)
    if gain.shape[2] == 1 and leadfield.directions is None:
        raise ValueError(
            "gain has one column per location but no orientations; pass normals=, or a gain with "
            "three columns per location."
        )
    candidates = {
        str(kind): list_candidate_scales(leadfield, kind, scale)
        for kind in dict.fromkeys(rows.types)
    }
    alignment = LeadfieldAlignment(leadfield, rows, known_frames)
    try:
        with _explain_alignment_errors(leadfield):
            rotation = extract_rotation(alignment.to_head)
    except UnknownFrameError as error:
        kind, factors = next(iter(candidates.items()))
        hints = [] if leadfield.frame else find_frame_causes(alignment, kind, np.sign(factors[0]))
        raise ValueError(" ".join([str(error), *(hint.message for hint in hints[:1])])) from None

    notes, scales = [], {}
    for kind, factors in candidates.items():
        if not any(gain[row].any() for row in np.flatnonzero(rows.types == kind)):
            raise ValueError(f"The {TYPE_NAMES[kind]} lead field is zero; recompute it.")
        if check:
            with _explain_alignment_errors(leadfield):
                comparison = check_topographies(alignment, kind, np.sign(factors[0]))
            scales[kind] = select_scale(leadfield, scale, comparison, kind)
            check_result = f"agreement with a sphere {comparison.agreement:.2f}"
        elif len(factors) == 1:
            scales[kind], check_result = factors[0], "not checked"
        else:
            raise ValueError("The gain's unit is ambiguous with check=False; pass scale=.")
        if leadfield.is_meg_mean_removed and kind != "eeg":
            _restore_meg_mean(alignment, kind)
            check_result += ", mean over sensors restored by estimate"
        notes.append(f"{TYPE_NAMES[kind]} scale {scales[kind]:.3g}, {check_result}")

    if leadfield.sensor_caveat:
        warnings.warn(
            "The gain cannot reveal an offset of up to 20 mm in the sources, which are located by "
            + leadfield.sensor_caveat,
            HeadModelWarning,
            stacklevel=3,
        )
    for row, kind in zip(gain, rows.types, strict=True):
        row[:] = scales[kind] * (row @ rotation.T if row.shape[1] == 3 else row)
    is_mni = leadfield.frame == "mni" and known_frames.mri_head_t is None
    solver_to_head = alignment.to_head if leadfield.frame in ("mni", "mri") else None
    mri_head_t = known_frames.mri_head_t or Transform("mri", "head", solver_to_head)
    frame = f"frame {leadfield.frame}" if leadfield.frame else "frame from its landmarks"
    origin = f"{leadfield.tool} ({frame}, {leadfield.unit})"
    description = f"Lead field from {origin}: {'; '.join(notes)}."
    if rows.electrodes and "eeg" in rows.types:
        description += f" {SOLVER_ELECTRODES_NOTE}"
    return assemble_forward(
        gain.reshape(len(gain), -1),
        rows.names,
        build_source_space(leadfield, alignment.points_to_head, mri_head_t, is_mni),
        alignment.info,
        mri_head_t,
        description,
    )


@contextmanager
def _explain_alignment_errors(leadfield: LeadfieldDescription) -> Iterator[None]:
    """Replace a `ValueError` by the format's more probable cause, if it has one."""
    try:
        yield
    except ValueError as error:
        if leadfield.sensor_caveat is None or isinstance(error, UnknownFrameError):
            raise
        raise ValueError(
            f"The lead field does not match {leadfield.sensor_caveat} If no such transform was "
            "applied, check ch_names= and frame=."
        ) from error


def _restore_meg_mean(alignment: LeadfieldAlignment, kind: str) -> None:
    """Add back the mean over sensors that a tool subtracted from each column of a MEG gain.

    The field of any current inside the head is close to the span of a sphere's lead fields, and a
    constant is not. Generalized least squares separates the two.
    """
    rows, sphere = alignment.select_rows(kind), alignment.sphere
    rng = np.random.default_rng(0)
    positions = rng.normal(rng.choice(alignment.positions, 600), 0.005)
    fields = sphere.compute_gain(alignment.get_sensors(rows), positions).reshape(len(rows), -1)
    covariance = fields @ fields.T
    covariance += 1e-4 * np.trace(covariance) / len(rows) * np.eye(len(rows))
    weights = np.linalg.solve(covariance, np.ones(len(rows)))
    gain = alignment.rows.gain
    gain[rows] -= np.tensordot(weights / weights.sum(), gain[rows], 1)
