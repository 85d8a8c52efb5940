"""Forward solutions in concentric spheres fitted to the head."""

from functools import partial
from pathlib import Path
from typing import Any

import mne
import numpy as np
from mne.bem import ConductorModel
from mne.transforms import Transform, apply_trans

from ..sensors.coils import Coils
from ..sensors.meg_array import (
    SensorSphere,
    fit_sensor_sphere,
    get_meg_positions,
    is_on_scalp_array,
)
from ..sensors.sphere_fields import compute_electric_gain, compute_magnetic_gain
from .anatomy.coregistration import Trans, coregister
from .anatomy.device_position import (
    NO_HEAD_POSITION_MESSAGE,
    check_sensors_on_scalp,
    lacks_head_position,
)
from .anatomy.fit_quality import check_upright, get_fiducials, get_head_shape
from .anatomy.scalp_fit import fit_template, read_template_scalp
from .anatomy.source_space import SKULL_MARGIN, SourceBounds, SourceSpaceOptions, make_source_space
from .anatomy.subject import Anatomy
from .bem.model import Conductivity, check_conductivity
from .channels import get_channel_positions, get_reference_positions, list_forward_channels
from .forward import compute_forward, format_numbers, format_position, pick_positioned_channels
from .sphere_fit import FittedSphere, get_sensor_positions

# MNE's shells: brain, cerebrospinal fluid, skull and scalp.
RELATIVE_RADII = (0.9, 0.92, 0.97, 1.0)
SPHERE_CONDUCTIVITY = (0.33, 0.004, 0.33)
_CSF_CONDUCTIVITY = 1.0
# A dipole at the centre has no magnetic field.
_MIN_SOURCE_RADIUS = 0.001
# The brain's radius relative to that of on-scalp sensors in the same direction.
_BRAIN_TO_SENSOR_RATIO = 0.85
# The length of the mean direction of the points from the head's centre: 0.5 for a hemisphere.
_PARTIAL_COVERAGE = 0.7


def sphere_forward(
    info: mne.Info,
    subject: str | None = None,
    subjects_dir: str | Path | None = None,
    *,
    trans: Trans = None,
    conductivity: Conductivity | None = None,
    max_distance: float | None = None,
    **locations: Any,
) -> mne.Forward:
    """Compute a forward solution in concentric spheres fitted to the digitised points.

    Parameters
    ----------
    info : mne.Info
        With no head shape and no subject, the sphere is fitted to the sensors of an on-scalp MEG
        array. For other sensors it has a radius of 90 mm and its centre at (0, 5, 40) mm.
    subject : str | None
        The anatomy that gives the locations and MNI coordinates, or ``"fsaverage"`` for the
        template. With none, a grid fills the innermost sphere.
    subjects_dir, trans
        As in `sourceimg.bem_forward`.
    conductivity : sequence of float | None
        Of brain, skull and scalp, in S/m; ``(0.33, 0.004, 0.33)`` by default. MEG ignores it.
    max_distance, **locations
        As in `sourceimg.bem_forward`.

    Returns
    -------
    forward : mne.Forward
        With free orientations.

    Examples
    --------
    >>> forward = sourceimg.sphere_forward(raw.info, spacing=0.007)
    """
    info, options = pick_positioned_channels(info), SourceSpaceOptions(**locations)
    sigmas = check_conductivity(SPHERE_CONDUCTIVITY if conductivity is None else conductivity)
    if subject is not None:
        anatomy = coregister(info, subject, subjects_dir, trans=trans, max_distance=max_distance)
    elif trans is None and subjects_dir is None:
        anatomy = Anatomy(None, None, Transform("mri", "head"))
    else:
        raise ValueError("trans and subjects_dir require a subject, but subject is None.")
    array = _fit_on_scalp_array(info) if subject is None else None
    if array is None:
        centre, radius = fit_sphere(info, anatomy)
        if subject is None and lacks_head_position(info):
            _check_device_frame(info, centre, radius)
        bounds = make_sphere_bounds(info, anatomy, centre, radius)
    else:
        centre, radius, bounds = array.centre, array.radius, _make_array_bounds(array)
    sphere = make_sphere(info, centre, radius, sigmas)
    src = make_source_space(anatomy, bounds, options)
    frame = "device" if lacks_head_position(info) and array is not None else "head"
    model = f"a sphere centred at {format_position(centre)} in the {frame} frame"
    if array is not None:
        model += ", fitted to the MEG sensors"
    if "eeg" in info.get_channel_types():
        sigma_text = format_numbers(sigmas)
        model += f" (radius {1e3 * radius:.0f} mm; brain, skull and scalp {sigma_text} S/m)"
    compute_gain = partial(compute_sphere_gain, info, sphere)
    return compute_forward(info, anatomy, src, compute_gain, model, trans)


def _fit_on_scalp_array(info: mne.Info) -> SensorSphere | None:
    """Return the sphere of an on-scalp MEG array, if there is no head shape or EEG to fit."""
    has_scalp_points = get_head_shape(info) is not None or "eeg" in info.get_channel_types()
    if has_scalp_points or not is_on_scalp_array(info):
        return None
    array = fit_sensor_sphere(get_meg_positions(info))
    if array is None and lacks_head_position(info):
        raise ValueError(
            "The MEG sensors are too few or too nearly planar to fit a sphere to; digitise the "
            "head shape, or set info['dev_head_t']."
        )
    if array is not None and not 0.04 < array.radius < 0.15:
        raise ValueError(
            f"The MEG sensors lie on a sphere of radius {array.radius:.3g} m, expected 0.04 to "
            "0.15 m; check that their positions are in metres."
        )
    return array


def _make_array_bounds(array: SensorSphere) -> SourceBounds:
    """Return the region under the sensors, which follows the elongation of the head."""

    def contains(points: np.ndarray) -> np.ndarray:
        rays = points - array.centre
        distances = np.linalg.norm(rays, axis=1)
        max_distances = _BRAIN_TO_SENSOR_RATIO * array.compute_local_radii(rays)
        return (distances > _MIN_SOURCE_RADIUS) & (distances < max_distances)

    max_radius = np.linalg.norm(array.positions - array.centre, axis=1).max()
    return SourceBounds(contains, array.centre, _BRAIN_TO_SENSOR_RATIO * max_radius)


def _check_device_frame(info: mne.Info, centre: np.ndarray, radius: float) -> None:
    """Raise unless the MEG sensors lie on the sphere of the digitised points."""
    if get_head_shape(info) is None:
        raise ValueError(NO_HEAD_POSITION_MESSAGE)
    heights = np.linalg.norm(get_meg_positions(info) - centre, axis=1) - radius
    # A head is narrower than its sphere, so single sensors may lie inside it.
    check_sensors_on_scalp(np.quantile(heights, [0.1, 0.5, 0.9]))


def _is_partial(head_shape: np.ndarray, fiducials: np.ndarray) -> bool:
    """Return whether ``head_shape`` covers too little of the head to determine a sphere."""
    lpa, nasion, rpa = fiducials
    up = np.cross(rpa - lpa, nasion - lpa)
    rays = head_shape - (lpa + rpa) / 2 - 0.04 * up / np.linalg.norm(up)
    directions = rays / np.linalg.norm(rays, axis=1, keepdims=True)
    return bool(np.linalg.norm(directions.mean(axis=0)) > _PARTIAL_COVERAGE)


def fit_sphere(info: mne.Info, anatomy: Anatomy) -> tuple[np.ndarray, float]:
    """Fit a centre and radius to the digitised points, else the scalp, else use the default.

    A partial head shape is replaced by the scalp, or by the template's scalp fitted to it.
    """
    check_upright(info)
    points, fiducials = get_head_shape(info), get_fiducials(info)
    is_partial = points is not None and fiducials is not None and _is_partial(points, fiducials)
    if (points is None or is_partial) and (scalp := anatomy.surface("scalp")) is not None:
        points = scalp.points
    elif is_partial:
        points = apply_trans(fit_template(fiducials, points), read_template_scalp().points)
    sphere = FittedSphere.from_scalp(np.empty((0, 3)) if points is None else points)
    return sphere.centre, sphere.radius


def make_sphere(
    info: mne.Info, centre: np.ndarray, radius: float, conductivity: tuple[float, ...]
) -> ConductorModel:
    """Return MNE's sphere model; without shells for MEG alone, which does not depend on them."""
    if "eeg" not in info.get_channel_types():
        return mne.make_sphere_model(centre, None, verbose="error")
    if len(conductivity) == 1:
        raise ValueError("EEG needs the conductivity of brain, skull and scalp; give all three.")
    sigmas = (conductivity[0], _CSF_CONDUCTIVITY, *conductivity[1:])
    return mne.make_sphere_model(centre, radius, None, RELATIVE_RADII, sigmas, verbose="error")


def make_sphere_bounds(
    info: mne.Info, anatomy: Anatomy, centre: np.ndarray, radius: float
) -> SourceBounds:
    """Return the innermost shell; for MEG alone, the anatomy's inner skull if it has one."""
    matrix = anatomy.mri_head_t["trans"]
    mri_centre, scale = anatomy.to_mri(centre)[0], np.cbrt(np.linalg.det(matrix))
    max_radius = (RELATIVE_RADII[0] * radius - SKULL_MARGIN) / scale
    skull = anatomy.surface("inner_skull")
    if skull is None:
        _check_helmet(info, centre, max_radius * scale)
    mri_skull = None if skull is None else skull.apply_transform(np.linalg.inv(matrix))
    skull_bounds = None if mri_skull is None else SourceBounds.from_inner_skull(mri_skull)
    if skull_bounds is not None and "eeg" not in info.get_channel_types():
        max_radius = skull_bounds.radius + np.linalg.norm(skull_bounds.centre - mri_centre)

    def contains(points: np.ndarray) -> np.ndarray:
        distances = np.linalg.norm(points - mri_centre, axis=1)
        inside = (distances > _MIN_SOURCE_RADIUS) & (distances < max_radius)
        return inside if skull_bounds is None else inside & skull_bounds.contains(points)

    return SourceBounds(contains, mri_centre, max_radius)


def _check_helmet(info: mne.Info, centre: np.ndarray, max_radius: float) -> None:
    """Raise if an MEG sensor is within ``max_radius``, where the Sarvas formula is invalid."""
    meg = {info.ch_names[pick] for pick in mne.pick_types(info, meg=True, ref_meg=False)}
    positions = (point for name, point in get_sensor_positions(info).items() if name in meg)
    if any(np.linalg.norm(point - centre) < max_radius for point in positions):
        raise ValueError(
            "An MEG sensor lies inside the sphere's brain; check the head's position in the helmet "
            "(dev_head_t), or digitise the shape of a small head."
        )


def compute_sphere_gain(
    info: mne.Info, sphere: ConductorModel, positions: np.ndarray
) -> np.ndarray:
    """Return the gain of the MEG and then the EEG channels, shape (n_channels, n_positions, 3)."""
    eeg, parts = mne.pick_types(info, eeg=True, exclude=()), []
    if meg := list_forward_channels(info)[: -len(eeg) or None]:
        parts.append(compute_magnetic_gain(Coils.from_info(info, meg), sphere["r0"], positions))
    if len(eeg):
        parts.append(compute_electric_gain(get_channel_positions(info, eeg), sphere, positions))
        references = get_reference_positions(info, eeg)
        for reference in np.unique(references[references.any(axis=1)], axis=0):
            has_reference = (references == reference).all(axis=1)
            parts[-1][has_reference] -= compute_electric_gain(reference[None], sphere, positions)
    return np.vstack(parts) if parts[1:] else parts[0]
