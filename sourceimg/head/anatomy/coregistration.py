"""MRI-to-head coregistration, from a supplied transform or a fit to digitised points."""

import warnings
from pathlib import Path

import mne
import numpy as np
from mne.transforms import Transform, apply_trans

from ..._utils.checks import check_type
from ..._utils.warnings import HeadModelWarning
from ...sensors.file_readers import call_reader, read_transform
from ...sensors.meg_array import get_meg_positions, is_on_scalp_array
from ..surface import read_surface
from .device_position import (
    NO_HEAD_POSITION_MESSAGE,
    check_sensors_on_scalp,
    has_digitised_points,
    lacks_head_position,
)
from .fit_quality import (
    check_max_distance,
    check_upright,
    compute_head_transform,
    get_fiducials,
    get_head_shape,
)
from .fsaverage import MNE_FSAVERAGE_DIRECTORY, TEMPLATE_SUBJECT
from .scalp_fit import fit_scalp, fit_template, read_template_fiducials
from .subject import Anatomy, find_subjects_dir, list_scalp_paths

type Trans = str | Path | Transform | None

# A wrongly rotated, nearly spherical scalp can still fit the head shape, but not the fiducials.
_MAX_FIDUCIAL_ERROR = 0.05


def coregister(
    info: mne.Info,
    subject: str = TEMPLATE_SUBJECT,
    subjects_dir: str | Path | None = None,
    *,
    trans: Trans = None,
    max_distance: float | None = None,
) -> Anatomy:
    """Coregister an anatomy with a recording, and validate the fit.

    Parameters
    ----------
    info : mne.Info
        Any fiducials, electrodes, HPI coils and head-shape points in it are used. MEG needs a
        measured ``dev_head_t``, unless its sensors lie on the scalp or ``trans`` maps their frame.
    subject : str
        A FreeSurfer subject. ``"fsaverage"``, the template, is also scaled.
    subjects_dir : path-like | None
        The directory that contains the subject. The template needs none.
    trans : path-like | mne.transforms.Transform | None
        A transform between the head and MRI frames, which is then only checked. As in MNE,
        ``"fsaverage"`` names the template's own.
    max_distance : float | None
        The largest median distance from the points to the scalp, in metres: by default 6 mm,
        and 10 mm on the template.

    Returns
    -------
    anatomy : Anatomy
        With the transform as ``mri_head_t``, and the ``fit``.

    Examples
    --------
    >>> anatomy = sourceimg.coregister(raw.info, "sample", subjects_dir)
    >>> anatomy.to_mni(posterior.sources[0].pos)
    """
    check_type("info", info, mne.Info, "the data's .info")
    check_max_distance(max_distance)
    subjects_dir = find_subjects_dir(subject, subjects_dir)
    if lacks_head_position(info) and info["ctf_head_t"] is not None and not is_on_scalp_array(info):
        raise ValueError(NO_HEAD_POSITION_MESSAGE)  # CTF's nominal fiducials fit no head
    if trans is None:
        matrix = _fit_mri_to_head(info, subject, subjects_dir)
    else:
        matrix = resolve_mri_to_head(trans)
    anatomy = Anatomy(subject, subjects_dir, Transform("mri", "head", matrix)).with_fit(info)
    if lacks_head_position(info):
        _check_device_frame(info, anatomy, trans)
    check_coregistration(anatomy, max_distance)
    return anatomy


def _check_device_frame(info: mne.Info, anatomy: Anatomy, trans: Trans) -> None:
    """Raise unless the MEG device frame can be taken as the head frame."""
    coil_types = {info["chs"][pick]["coil_type"] for pick in mne.pick_types(info, meg=True)}
    if trans is not None and coil_types == {mne.io.constants.FIFF.FIFFV_COIL_POINT_MAGNETOMETER}:
        return  # a simulated array, which has no device frame
    if has_digitised_points(info):
        if (scalp := anatomy.surface("scalp")) is not None:
            check_sensors_on_scalp(scalp.compute_signed_distances(get_meg_positions(info)))
    # With no digitised points, a trans was made for the sensors, unless it is the template's own.
    elif trans is None or np.allclose(
        anatomy.mri_head_t["trans"], resolve_mri_to_head(TEMPLATE_SUBJECT), atol=1e-5
    ):
        raise ValueError(NO_HEAD_POSITION_MESSAGE)


def check_coregistration(anatomy: Anatomy, max_distance: float | None) -> None:
    """Raise if ``anatomy.fit`` exceeds ``max_distance``, and emit its warnings."""
    if anatomy.fit is not None:
        anatomy.fit.check_distances(max_distance)
        for message in anatomy.fit.warnings:
            warnings.warn(message, HeadModelWarning, stacklevel=3)


def resolve_mri_to_head(trans: str | Path | Transform) -> np.ndarray:
    """Return the MRI-to-head matrix of ``trans``, which may have either direction."""
    check_type("trans", trans, Transform | Path | str, "a Transform or a path")
    if isinstance(trans, str) and trans == TEMPLATE_SUBJECT:
        trans = MNE_FSAVERAGE_DIRECTORY / f"{TEMPLATE_SUBJECT}-trans.fif"
    transform = trans if isinstance(trans, Transform) else read_transform(Path(trans))
    for candidate in (transform, mne.transforms.invert_transform(transform)):
        if (candidate.from_str, candidate.to_str) == ("MRI (surface RAS)", "head"):
            return candidate["trans"].astype(float)
    raise ValueError(
        f"trans maps the {transform.from_str} frame to the {transform.to_str} frame; give the "
        "transform between head and MRI, as `mne coreg` saves it."
    )


def _fit_mri_to_head(info: mne.Info, subject: str, subjects_dir: Path) -> np.ndarray:
    fiducials, head_shape = get_fiducials(info), get_head_shape(info)
    if head_shape is not None:
        # The centre of a partial head shape is on the scalp, so use that of the fiducials.
        centre = np.median(head_shape, axis=0) if fiducials is None else fiducials.mean(axis=0)
        radius = np.median(np.linalg.norm(head_shape - centre, axis=1))
        if not 0.04 < radius < (0.15 if fiducials is None else 0.2):
            raise ValueError(
                f"The digitised points lie {radius:.3g} m from their centre, but a head radius is "
                "0.04 to 0.15 m; check that they are in metres, and that a partial head shape "
                "comes with the nasion, LPA and RPA."
            )
    check_upright(info)
    if subject == TEMPLATE_SUBJECT:
        matrix, mri_fiducials = fit_template(fiducials, head_shape), read_template_fiducials()
    else:
        matrix, mri_fiducials = _fit_subject(fiducials, head_shape, subject, subjects_dir)
    if fiducials is not None:
        offsets = apply_trans(matrix, mri_fiducials) - fiducials
        fiducial_error = np.linalg.norm(offsets, axis=1).max()
        if fiducial_error > _MAX_FIDUCIAL_ERROR:
            raise ValueError(
                f"The coregistration is bad: a landmark is {1e3 * fiducial_error:.0f} mm from the "
                "corresponding MRI fiducial; check that the nasion, LPA and RPA are not swapped, "
                "and that they are in the frame of the other points."
            )
    return matrix


def _fit_subject(
    fiducials: np.ndarray | None, head_shape: np.ndarray | None, subject: str, subjects_dir: Path
) -> tuple[np.ndarray, np.ndarray]:
    """Return the MRI-to-head matrix and the fiducials in the MRI frame."""
    if fiducials is None and head_shape is None:
        raise ValueError("The recording has no digitised points to coregister by; give trans.")
    mri_fiducials = _read_mri_fiducials(subject, subjects_dir)
    matrix = compute_head_transform(mri_fiducials)
    if fiducials is not None:
        matrix = np.linalg.inv(compute_head_transform(fiducials)) @ matrix
    if head_shape is not None:
        *coarse, dense = list_scalp_paths(subjects_dir / subject, subject)
        if (path := next(filter(Path.is_file, [dense, *coarse]), None)) is None:
            raise ValueError(
                f"{subject} cannot be coregistered without a scalp; make {coarse[0]} or "
                f"{coarse[1]}, or give trans."
            )
        scalp = read_surface(path)
        matrix = fit_scalp(matrix, scalp, mri_fiducials, fiducials, head_shape, scaled=False)
    return matrix, mri_fiducials


def _read_mri_fiducials(subject: str, subjects_dir: Path) -> np.ndarray:
    """Read LPA, nasion and RPA from the fiducials file, or estimate them from MNI space."""
    bem_directory, name = subjects_dir / subject / "bem", f"{subject}-fiducials.fif"
    candidates = [bem_directory / name, *sorted(bem_directory.glob("*-fiducials.fif"))]
    if path := next(filter(Path.is_file, candidates), None):
        points, frame = call_reader(mne.io.read_fiducials, path, "MRI landmarks")
        points = sorted(points, key=lambda point: point["ident"])
        if frame != mne.io.constants.FIFF.FIFFV_COORD_MRI or len(points) != 3:
            raise ValueError(
                f"{path} must contain three fiducials in the MRI frame; use `mne coreg`."
            )
    else:
        try:
            points = mne.coreg.get_mni_fiducials(subject, subjects_dir, verbose="error")
        except (OSError, RuntimeError, ValueError) as error:
            raise ValueError(
                f"{subjects_dir / subject} cannot be coregistered ({error}). That needs "
                f"bem/{name} or mri/transforms/talairach.xfm; or give trans."
            ) from error
    return np.array([point["r"] for point in points], float)
