"""The conversion of positions from any source to metres in MNE's head frame."""

import warnings
from dataclasses import replace

import mne
import numpy as np
from mne.transforms import apply_trans, get_ras_to_neuromag_trans, rotation, translation
from scipy.spatial.distance import pdist

from ..._utils.warnings import DataWarning
from .cap_shape import CapShape
from .digitization import FIDUCIAL_NAMES, UNIT_SCALES, Digitization, Points, has_position
from .standard import StandardFit, fit_standard_montage, is_reflected_cap, read_standard_positions

_DEFAULT_RADIUS, _RADIUS_RANGE = 0.095, (0.04, 0.14)
_EXTENT_RANGE = (0.035, 0.35)
_NOSE_ANGLES = {"+Y": 0.0, "+X": np.pi / 2, "-Y": np.pi, "-X": -np.pi / 2}
# Mean displacements of the electrodes between a frame and the one that their names imply. Real
# caps in their true head frame give up to 20 mm, and a sphere centred on the origin over 40 mm.
_MAX_FRAME_DISPLACEMENT, _MAX_FIDUCIAL_DISPLACEMENT = 0.025, 0.035
# The centre of a cap's sphere in the head frame, and its tolerance, in units of the radius.
_HEAD_CENTRE, _CENTRE_TOLERANCE = np.array([0, 0.1, 0.42]), 0.3
_REMEDY = "give a file of positions that includes the points Nasion, LPA and RPA"


class HeadFrameMontage(mne.channels.DigMontage):
    """A montage that `convert_to_head_frame` has validated."""


def convert_to_head_frame(digitization: Digitization) -> HeadFrameMontage:
    """Return `digitization` in metres in the head frame, or raise if it is ambiguous.

    The declared unit and axes are applied first. The frame then comes from the fiducials, or else
    from the 10-05 names, or else from the shape of the cap. Measured positions are only converted
    between metric units and moved rigidly.
    """
    matrix = np.diag([*[_find_unit_scale(digitization)] * 3, 1])
    if digitization.nose_axis is not None:
        matrix = rotation(z=_NOSE_ANGLES[digitization.nose_axis]).round() @ matrix
    points = _transform_points(digitization, matrix)
    electrodes = {name: p for name, p in points.electrodes.items() if has_position(p)}
    positions = np.array(list(electrodes.values()))
    fit = _fit_names(electrodes, points.source)
    if fiducials := _select_fiducials(points, positions, fit):
        matrix = compute_head_matrix(fiducials)
    elif fit is not None:
        matrix, fiducials = _find_frame_from_names(points, positions, fit), fit.fiducials
    elif is_reflected_cap(electrodes):
        raise ValueError(
            f"The positions in {points.source} have the names of a standard cap, but its left and "
            f"right or its front and back are exchanged; correct the axes, or {_REMEDY}."
        )
    else:
        matrix, fiducials = _find_frame_from_shape(points, CapShape.from_points(positions))
    # Do not add rounding errors to positions that are in the head frame.
    matrix = np.eye(4) if np.allclose(matrix, np.eye(4), atol=1e-6) else matrix
    points = _transform_points(replace(points, fiducials=fiducials), matrix)
    # Estimated fiducials are near the axes of the head frame; they must be on them.
    axes = dict(zip(FIDUCIAL_NAMES, np.eye(3)[[1, 0, 0]], strict=True))
    montage = mne.channels.make_dig_montage(
        points.electrodes,
        **{name: point * axes[name] for name, point in points.fiducials.items()},
        hsp=points.head_shape,
        hpi=points.hpi,
        coord_frame="head",
    )
    return HeadFrameMontage(dig=montage.dig, ch_names=montage.ch_names)


def _find_unit_scale(digitization: Digitization) -> float:
    """Return the factor to metres: the declared unit's if it is plausible, or else by radius."""
    source = digitization.source
    electrodes = {name: p for name, p in digitization.electrodes.items() if has_position(p)}
    points = np.reshape(list(electrodes.values()), (-1, 3))
    if 0 < len(points) < 4:
        points = np.vstack([points, *filter(has_position, digitization.head_shape)])
    declared_scale = UNIT_SCALES.get(digitization.unit or "", np.nan)
    if len(points) < 4:
        if len(points) and digitization.unit and len(digitization.fiducials) == 3:
            return declared_scale
        raise ValueError(f"{source} has {len(points)} positions; at least 4 are required.")
    centred = points - np.median(points, axis=0)
    distances = np.linalg.norm(centred, axis=1)
    is_small = declared_scale * distances.max() < _EXTENT_RANGE[1]
    if distances.max() > 5 * np.median(distances) and not is_small:
        raise ValueError(
            f"One position in {source}, {points[distances.argmax()]}, is far from the others; "
            "check its decimal mark."
        )
    if len(points) >= 16 and np.linalg.matrix_rank(points - points.mean(axis=0), rtol=1e-3) < 3:
        raise ValueError(f"The positions in {source} lie in a plane; give 3D positions.")
    if _EXTENT_RANGE[0] < declared_scale * np.ptp(points, axis=0).max() < _EXTENT_RANGE[1]:
        return declared_scale
    shape = CapShape.from_points(points)
    units = [
        unit
        for unit, scale in UNIT_SCALES.items()
        if _RADIUS_RANGE[0] < scale * shape.radius < _RADIUS_RANGE[1]
    ]
    if shape.is_spherical and units in ([], ["dm"]):
        return _DEFAULT_RADIUS / shape.radius
    if not units:
        raise ValueError(
            f"The positions in {source} lie on a head of radius {shape.radius:.3g}; give them in "
            "m, cm or mm, or on a unit sphere."
        )
    if digitization.unit not in (None, units[0]):
        _warn(
            f"The positions in {source} are declared in {digitization.unit}, but their head radius "
            f"is {shape.radius:.3g}; they are read as {units[0]}."
        )
    return UNIT_SCALES[units[0]]


def _transform_points(digitization: Digitization, matrix: np.ndarray) -> Digitization:
    electrodes = {
        name: apply_trans(matrix, point) if has_position(point) else np.full(3, np.nan)
        for name, point in digitization.electrodes.items()
    }
    return replace(
        digitization,
        electrodes=electrodes,
        fiducials={name: apply_trans(matrix, p) for name, p in digitization.fiducials.items()},
        head_shape=apply_trans(matrix, digitization.head_shape),
        hpi=apply_trans(matrix, digitization.hpi),
    )


def _fit_names(electrodes: Points, source: str) -> StandardFit | None:
    """Return the fit of the standard montage, or None if the names do not determine a frame."""
    fit = fit_standard_montage(electrodes)
    if fit is not None and fit.is_mirrored:
        raise ValueError(
            f"The positions in {source} are a mirror image of a head; swap the columns x and y "
            "back, or change the sign of one axis."
        )
    if fit is not None and fit.is_complete and not fit.is_consistent:
        _warn(
            f"The positions in {source} are not arranged as their 10-05 names imply; check that "
            "each name is paired with its own position."
        )
    return fit if fit is not None and fit.is_consistent else None


def _select_fiducials(
    points: Digitization, positions: np.ndarray, fit: StandardFit | None
) -> Points:
    """Return the fiducials if they are usable; raise if they contradict the electrodes."""
    fiducials = np.array([points.fiducials.get(name, [np.nan] * 3) for name in FIDUCIAL_NAMES])
    if not np.isfinite(fiducials).all() or not fiducials.any():
        return {}
    if points.has_head_origin and _is_placeholder(fiducials, positions):
        return {}
    sides = pdist(fiducials)
    is_triangle = sides.min() > 0.04 and sides.sum() > 2.1 * sides.max()
    if not is_triangle or np.linalg.norm(fiducials - positions.mean(axis=0), axis=1).max() > 0.25:
        _warn(
            f"The fiducials in {points.source} are not on the head that its electrodes outline, "
            "and are ignored; check their unit and frame."
        )
        return {}
    matrix = compute_head_matrix(points.fiducials)
    head_positions = apply_trans(matrix, positions)
    shape = CapShape.from_points(head_positions)
    if head_positions[:, 2].max() < 0.06 < -head_positions[:, 2].min():
        raise ValueError(
            f"The electrodes in {points.source} are below the fiducials, as in a mirror image of a "
            "head; check that LPA and RPA are not swapped and that no axis is reversed."
        )
    if fit is None:
        is_contradicted = shape.covers_head and shape.find_sagittal_axis() == "x"
    else:
        displacement = _compute_displacement(positions, matrix, fit)
        is_contradicted = displacement > _MAX_FIDUCIAL_DISPLACEMENT
        if is_contradicted and shape.is_spherical:
            return {}  # The fiducials of an idealized cap are a convention, not a measurement.
    if is_contradicted:
        raise ValueError(
            f"The fiducials in {points.source} contradict the names or the shape of the cap; check "
            "that they are labelled correctly and are in the frame of the electrodes."
        )
    return points.fiducials


def _is_placeholder(fiducials: np.ndarray, positions: np.ndarray) -> bool:
    """Return whether MNE made up `fiducials`: on the axes, at the electrodes' mean distance."""
    distances = np.linalg.norm(fiducials, axis=1)
    is_on_axes = np.allclose(np.abs(fiducials).max(axis=1), distances, atol=1e-5)
    ratio = distances[0] / np.linalg.norm(positions, axis=1).mean()
    return bool(is_on_axes and np.ptp(distances) < 1e-5 and abs(ratio - 1) < 0.1)


def _find_frame_from_names(
    points: Digitization, positions: np.ndarray, fit: StandardFit
) -> np.ndarray:
    """Return the matrix to the head frame: the identity if the names agree with it."""
    displacement = _compute_displacement(positions, np.eye(4), fit)
    if displacement < _MAX_FRAME_DISPLACEMENT:
        return np.eye(4)
    if points.has_head_origin and not CapShape.from_points(positions).is_spherical:
        _warn(
            f"The positions in {points.source} are {1e3 * displacement:.0f} mm from the head frame "
            "that it declares; they are realigned by their 10-05 names."
        )
    return compute_head_matrix(fit.fiducials)


def _find_frame_from_shape(points: Digitization, shape: CapShape) -> tuple[np.ndarray, Points]:
    """Return the matrix to the head frame and estimated fiducials, given only the axes."""
    prefix = f"The positions in {points.source} have no fiducials and too few 10-05 names"
    axis = shape.find_sagittal_axis() if shape.covers_head else None
    if points.nose_axis is None:
        if axis != "y" or not shape.is_upright or shape.is_facing_backward():
            raise ValueError(
                f"{prefix}, and their shape does not confirm that x points right, y to the nose "
                f"and z up, so their frame is ambiguous; {_REMEDY}."
            )
    elif shape.covers_head and (axis == "x" or not shape.is_upright):
        raise ValueError(f"{prefix}, and their shape contradicts the declared axes; {_REMEDY}.")
    is_reliable = shape.covers_head or shape.is_spherical
    if points.has_head_origin and not is_reliable:
        return np.eye(4), {}
    centre = shape.centre / shape.radius
    head_distance, origin_distance = np.linalg.norm([centre - _HEAD_CENTRE, centre], axis=1)
    if not is_reliable or min(head_distance, origin_distance) > _CENTRE_TOLERANCE:
        raise ValueError(f"{prefix}, so the origin of their frame is ambiguous; {_REMEDY}.")
    is_centred = origin_distance < head_distance
    if points.nose_axis is None:
        _warn(f"{prefix}; x is assumed to point right and y to the nose. To be certain, {_REMEDY}.")
    elif is_centred and not shape.is_spherical:
        _warn(f"{prefix}; the origin is estimated from their shape. For accuracy, {_REMEDY}.")
    # The standard fiducials, on a head of this size and position.
    standard = read_standard_positions().fiducials
    origin = shape.centre - shape.radius * _HEAD_CENTRE
    fiducials = {name: origin + p * shape.radius / 0.1 for name, p in standard.items()}
    return translation(*-origin) if is_centred else np.eye(4), fiducials


def compute_head_matrix(fiducials: Points) -> np.ndarray:
    """Return the matrix to the head frame that `fiducials` define."""
    return get_ras_to_neuromag_trans(*(fiducials[name] for name in FIDUCIAL_NAMES))


def _compute_displacement(positions: np.ndarray, matrix: np.ndarray, fit: StandardFit) -> float:
    """Return the mean distance between `positions` mapped by `matrix` and by their names."""
    difference = matrix - compute_head_matrix(fit.fiducials)
    return float(np.linalg.norm(apply_trans(difference, positions), axis=1).mean())


def _warn(message: str) -> None:
    warnings.warn(message, DataWarning, stacklevel=4)
