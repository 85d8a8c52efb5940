"""Reject a lead field that disagrees with a sphere model, and identify the convention error.

A realistic head always differs from a sphere, so misfit alone is not evidence of an error. An
error is reported when correcting it removes most of the misfit.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ...sensors.channel_names import format_names
from ...sensors.coils import Coils
from ..forward import format_position
from .alignment import LeadfieldAlignment
from .comparison import SphereComparison
from .frames import FRAMES, MAX_MEG_SHIFT
from .geometry import infer_unit
from .permutation import find_permuted_rows

TYPE_NAMES = {"eeg": "EEG", "mag": "magnetometer", "grad": "gradiometer"}

# Correct lead fields have an agreement of at least 0.86, even with a standard montage.
_MIN_AGREEMENT = 0.75
# MEG agreement may be lower for sources in one small region, such as near the head's centre.
_MIN_LOCAL_MEG_AGREEMENT = 0.5
# Only a gain computed in a sphere model exceeds this agreement.
_SPHERE_AGREEMENT = 0.995
# The maximum distance of that sphere's centre from the head's, with and without a head shape. The
# first offset about doubles the localization error.
_MAX_CENTRE_OFFSET, _MAX_UNMEASURED_CENTRE_OFFSET, _MIN_SCALP_POINT_COUNT = 0.02, 0.03, 10
# The length of the mean direction to the sensors: 0.5 for a hemisphere, 1 for a single point.
_MAX_RESULTANT_LENGTH = 0.65
# Compensation grades whose sphere gains are closer than this are not distinguished.
_MIN_GRADE_DISTANCE = 5e-4
# The fraction of the misfit that may remain after an error is corrected.
_MAX_MISFIT_RATIO = 1 / 3
# In metres and degrees: below the first value never an error, above the second always one.
_SHIFT_LIMITS, _ROTATION_LIMITS = (0.01, 0.045), (10, 35)
# A standard montage alone can mimic a 30 mm shift; dense digitized sensors allow a lower limit.
_MAX_MEASURED_SHIFT, _MIN_DENSE_SENSOR_COUNT = 0.022, 16
# The relative extents of sources that cover more than one region, and more than half a brain.
_LOBE_EXTENT, _HALF_BRAIN_EXTENT, _MIN_COLUMNS = 0.3, 0.48, 15
_MAX_OUTSIDE = 0.02
_MIN_ROW_COST, _MIN_ROW_AGREEMENT = 0.02, 0.3


class ErrorCause(NamedTuple):
    """A candidate error: the agreement after correcting it, and its message."""

    agreement: float
    message: str


def check_topographies(alignment: LeadfieldAlignment, kind: str, sign: float) -> SphereComparison:
    """Compare one sensor type with the sphere; raise `ValueError` if they are inconsistent."""
    comparison = alignment.compare_with_sphere(kind, sign)
    agreement = comparison.agreement
    outside = alignment.sphere.compute_outside_fraction(alignment.positions)
    # Within one region the skull's shape mimics a shift or rotation: detect gross errors only.
    is_widespread = (
        comparison.gain[0].size >= _MIN_COLUMNS and comparison.relative_extent > _LOBE_EXTENT
    )
    min_agreement = _MIN_AGREEMENT if is_widespread or kind == "eeg" else _MIN_LOCAL_MEG_AGREEMENT
    is_plausible = outside <= _MAX_OUTSIDE and agreement >= min_agreement
    if is_plausible and not is_widespread:
        return comparison
    is_measured = kind != "eeg" or alignment.has_measured_electrodes
    causes = [
        *_find_axis_causes(comparison),
        *_find_order_causes(alignment, comparison, kind, sign),
    ]
    causes += _find_displacement_causes(comparison, is_measured)
    meg_causes: list[ErrorCause] = []
    if isinstance(coils := comparison.sensors, Coils):
        meg_causes += _find_field_component_causes(comparison, coils)
        meg_causes += _find_meg_geometry_causes(alignment, comparison, coils)
    if is_plausible and not causes and not meg_causes:
        _check_rows(comparison)
        return comparison

    causes = [*find_frame_causes(alignment, kind, sign), *meg_causes, *causes]
    likely_causes = [cause for cause in causes if cause.agreement > max(_MIN_AGREEMENT, agreement)]
    summary = f"The {TYPE_NAMES[kind]} lead field's agreement with a sphere is {agreement:.2f}"
    if outside > _MAX_OUTSIDE:
        summary += f", and {outside:.0%} of its sources lie outside the head"
    if likely_causes:
        # On a symmetric sensor array two errors can tie; the more common one is listed first.
        best = max(cause.agreement for cause in likely_causes)
        cause = next(cause for cause in likely_causes if cause.agreement > best - 0.01)
        raise ValueError(f"{summary}. {cause.message}")
    if outside > _MAX_OUTSIDE:
        raise ValueError(f"{summary}. Check frame=, unit= and the sensor positions in info.")
    raise ValueError(
        f"{summary} (expected over 0.85), and no single error explains it. Check frame=, the row "
        "order in ch_names=, and that positions and columns are in the same order."
    )


def find_frame_causes(alignment: LeadfieldAlignment, kind: str, sign: float) -> list[ErrorCause]:
    """Return the other frames and units in which the lead field fits the head, best first."""
    declared = alignment.leadfield
    options = [("frame", frame) for frame in FRAMES if frame != declared.frame]
    if (unit := infer_unit(declared.locations)) not in (None, declared.unit):
        options.append(("unit", str(unit)))
    causes = []
    for key, value in options:
        other = alignment.override_fields(**{key: value})
        try:
            if other.sphere.compute_outside_fraction(other.positions) > _MAX_OUTSIDE:
                continue
            agreement = other.compare_with_sphere(kind, sign).agreement
        except ValueError:  # The arguments are insufficient for this frame, or exclude it.
            continue
        if agreement > _MIN_AGREEMENT:
            message = f"With {key}={value!r} the agreement is {agreement:.2f}."
            if key == "unit" or declared.frame is not None:
                message = f"Its {key} is probably not {getattr(declared, key)!r}. {message}"
            causes.append(ErrorCause(agreement, message))
    return sorted(causes, reverse=True)


def _is_decisive(comparison: SphereComparison, agreement: float) -> bool:
    if comparison.agreement < _MIN_AGREEMENT:
        return agreement > _MIN_AGREEMENT
    return 1 - agreement < _MAX_MISFIT_RATIO * (1 - comparison.agreement) - 1e-3


def _find_axis_causes(comparison: SphereComparison) -> Iterator[ErrorCause]:
    negated_agreement = -comparison.agreement
    if _is_decisive(comparison, negated_agreement):
        normals = "" if comparison.normals is None else ", or its normals point the other way"
        yield ErrorCause(
            negated_agreement,
            f"Its sign is reversed{normals}; negate scale= (scale=-1 for SI units).",
        )
    axes, agreement = comparison.fit_axis_permutation()
    if _is_decisive(comparison, agreement):
        order = ", ".join("-" * int(axis.sum() < 0) + "xyz"[abs(axis).argmax()] for axis in axes.T)
        part = "A location's three columns" if comparison.normals is None else "Its normals"
        yield ErrorCause(
            agreement,
            f"The axis order is wrong. {part} are {order} in the frame of the positions, not x, "
            "y, z; rotate moments and positions together, or declare their frame with frame=.",
        )


def _find_order_causes(
    alignment: LeadfieldAlignment, comparison: SphereComparison, kind: str, sign: float
) -> Iterator[ErrorCause]:
    gain = alignment.rows.gain
    if gain.shape[2] == 3:
        by_axis = gain.reshape(len(gain), 3, -1).mT
        indices = np.ix_(alignment.select_rows(kind), alignment.sample_locations(kind))
        sampled = sign * by_axis[indices]
        if _is_decisive(comparison, agreement := comparison.compute_agreement(sampled)):
            yield ErrorCause(
                agreement,
                "The axis order is wrong. Its columns hold all x, then all y, then all z; "
                "interleave them, as gain.reshape(len(gain), 3, -1).transpose(0, 2, 1).",
            )
    if permutation := find_permuted_rows(comparison.compute_row_costs(), _MIN_ROW_COST):
        restored = comparison.gain.copy()
        restored[list(permutation.values())] = comparison.gain[list(permutation)]
        names = comparison.names
        pairs = [f"{names[row]} matches {names[other]}" for row, other in permutation.items()]
        yield ErrorCause(
            comparison.compute_agreement(restored),
            f"The row order is wrong ({format_names(pairs, 4)}); pass the row names in order as "
            "ch_names=, and check the sensor positions in info.",
        )


def _find_displacement_causes(
    comparison: SphereComparison, is_measured: bool
) -> Iterator[ErrorCause]:
    is_dense = _has_dense_sensors(comparison)
    # With a standard montage, few electrodes or a partial brain give spurious displacements.
    is_identifiable = is_measured or (is_dense and comparison.relative_extent > _HALF_BRAIN_EXTENT)

    def is_error(size: float, agreement: float, minimum: float, maximum: float) -> bool:
        is_significant = is_identifiable and _is_decisive(comparison, agreement)
        return size > maximum or (size > minimum and is_significant)

    if comparison.normals is None:
        angle, agreement = comparison.fit_rotation()
        if is_error(angle, agreement, *_ROTATION_LIMITS):
            yield ErrorCause(
                agreement,
                f"Its moment axes are rotated by {angle:.0f}° relative to the frame of its "
                "positions; rotate moments and positions together, or declare their frame with "
                "frame=.",
            )
    shift, agreement = comparison.fit_translation(_SHIFT_LIMITS[0])
    size = float(np.linalg.norm(shift))
    maximum = _MAX_MEASURED_SHIFT if is_measured and is_dense else _SHIFT_LIMITS[1]
    if is_error(size, agreement, _SHIFT_LIMITS[0], maximum):
        yield ErrorCause(agreement, _describe_shift(shift))


def _describe_shift(shift: np.ndarray) -> str:
    return (
        f"Its effective source positions are offset by {1e3 * np.linalg.norm(shift):.0f} mm, "
        f"{format_position(shift)} in the head frame, which indicates a wrong frame (head, MRI "
        "surface or scanner). Check frame=, trans= and, for MEG, that dev_head_t is this "
        "recording's."
    )


def _find_meg_geometry_causes(
    alignment: LeadfieldAlignment, comparison: SphereComparison, coils: Coils
) -> Iterator[ErrorCause]:
    """Fit the sphere's centre and a translation; check these and the compensation grade."""
    if comparison.agreement < 0:
        return
    centre, shift = comparison.fit_geometry()
    fitted, is_dense = comparison.move_geometry(centre, shift), _has_dense_sensors(comparison)
    if is_dense:
        yield from _find_compensation_causes(alignment, fitted)
    sphere = comparison.sphere
    has_head_shape = len(sphere.scalp) >= _MIN_SCALP_POINT_COUNT
    max_offset = _MAX_CENTRE_OFFSET if has_head_shape else _MAX_UNMEASURED_CENTRE_OFFSET
    is_sphere = fitted.agreement > _SPHERE_AGREEMENT
    max_shift = MAX_MEG_SHIFT if _is_whole_head_array(coils, sphere.centre) else _SHIFT_LIMITS[0]
    if np.linalg.norm(shift) > max_shift:
        if is_dense:
            yield ErrorCause(fitted.agreement, _describe_shift(shift))
    elif is_sphere and np.linalg.norm(centre - sphere.centre) > max_offset:
        yield ErrorCause(
            fitted.agreement,
            f"It was computed in a sphere centred at {format_position(centre)} in the head "
            f"frame, but the head's centre is near {format_position(sphere.centre)}; recompute "
            "it with that centre. For a phantom, pass check=False.",
        )


def _is_whole_head_array(coils: Coils, centre: np.ndarray) -> bool:
    rays = coils.points - centre
    directions = rays / np.linalg.norm(rays, axis=1, keepdims=True)
    return bool(np.linalg.norm(directions.mean(axis=0)) < _MAX_RESULTANT_LENGTH)


def _has_dense_sensors(comparison: SphereComparison) -> bool:
    return len(comparison.gain) >= _MIN_DENSE_SENSOR_COUNT


def _find_compensation_causes(
    alignment: LeadfieldAlignment, fitted: SphereComparison
) -> Iterator[ErrorCause]:
    by_grade = {
        grade: replace(fitted, sensors=coils)
        for grade, coils in alignment.make_coils_by_grade(fitted.names).items()
    }
    if not by_grade:
        return
    grade = max(by_grade, key=lambda grade: by_grade[grade].agreement)
    best = by_grade[grade]
    distance = best.compute_model_distance(fitted)
    # The improvement equals the distance if the gain has that grade, and its negative if it has
    # the grade of info.
    if distance > _MIN_GRADE_DISTANCE and best.agreement - fitted.agreement > distance / 2:
        is_ambiguous = grade < 2 and {0, 1} <= set(by_grade)
        if is_ambiguous:
            is_ambiguous = by_grade[0].compute_model_distance(by_grade[1]) < _MIN_GRADE_DISTANCE
        yield ErrorCause(
            best.agreement,
            f"It has CTF compensation grade {'0 or 1' if is_ambiguous else grade}, but the data "
            f"have grade {alignment.info.compensation_grade}; convert the data with "
            "apply_gradient_compensation, or set compensation under [cleaning] in the study file.",
        )


def _find_field_component_causes(
    comparison: SphereComparison, coils: Coils
) -> Iterator[ErrorCause]:
    """Detect a MEG gain that is not the sum of the primary and the secondary field."""
    primary, secondary = comparison.split_magnetic_field(coils)
    duneuro_remedy = "DUNEuro's total field is 1e-7 * (Bp - Bs), with Bp the primary field."
    for model, message in [
        (secondary, "It is the secondary field only; add the dipoles' primary field."),
        (
            -secondary,
            "It is the negated secondary field, as DUNEuro returns it (Bs); subtract it from the "
            f"primary field. {duneuro_remedy}",
        ),
        (primary, "It is the primary field only; include the field of the volume currents."),
        (
            primary - secondary,
            f"Its secondary field has the wrong sign relative to the primary. {duneuro_remedy}",
        ),
    ]:
        if _is_decisive(comparison, agreement := comparison.compute_model_agreement(model)):
            yield ErrorCause(agreement, message)


def _check_rows(comparison: SphereComparison) -> None:
    cosines = comparison.compute_row_agreements()
    names = np.array(comparison.names)
    if (flipped := cosines < -_MIN_AGREEMENT).any():
        raise ValueError(
            f"The sign is reversed in the rows of {format_names(list(names[flipped]))}, or their "
            "positions in info are wrong; correct them, or drop those channels from info."
        )
    if (mismatched := cosines < _MIN_ROW_AGREEMENT).any():
        raise ValueError(
            f"The rows of {format_names(list(names[mismatched]))} disagree with the sphere model; "
            "check ch_names= and the sensor positions, or drop those channels from info."
        )
