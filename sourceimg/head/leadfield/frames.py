"""Find the transform from a lead field's coordinate frame to a recording's head frame."""

from dataclasses import dataclass
from pathlib import Path

import mne
import numpy as np
from mne.transforms import Transform, apply_trans, rotation, translation
from scipy.linalg import polar
from scipy.spatial.distance import cdist

from ..._utils.checks import check_type
from ...sensors.channel_names import format_names, strip_vendor_affixes
from ...sensors.file_readers import call_reader
from ...sensors.montage.digitization import Points, find_fiducial_names
from ...sensors.montage.head_frame import compute_head_matrix
from ...sensors.montage.standard import fit_similarity, read_standard_positions
from ..anatomy.coregistration import resolve_mri_to_head
from ..anatomy.fit_quality import compute_head_transform, get_fiducials
from ..anatomy.scalp_fit import read_template_fiducials
from ..sphere_fit import get_sensor_positions
from .gain_rows import find_rows
from .permutation import find_permuted_rows

FRAMES = ("head", "ctf", "mri", "scanner", "mni")

# Maximum mean distances between electrode sets: same digitization; same montage on two heads.
_SAME_DIGITIZATION_DISTANCE, _SAME_MONTAGE_DISTANCE = 0.003, 0.035
# How much a declared frame's mean electrode distance may exceed that of the best rigid fit.
_FIT_TOLERANCE = 0.015
# The maximum displacement of MEG sensors relative to the sources, in metres. The estimate from a
# correct gain is within about 1 mm.
MAX_MEG_SHIFT = 0.004


class UnknownFrameError(ValueError):
    """The transform to the head frame is not determined by the inputs."""


@dataclass(frozen=True, eq=False)
class KnownFrames:
    """The measurement info, and the transforms to its head frame that the caller supplied."""

    info: mne.Info
    mri_head_t: Transform | None
    scanner_to_mri: np.ndarray | None

    @classmethod
    def from_arguments(
        cls, info: mne.Info, trans: Transform | Path | str | None, mri: Path | str | None
    ) -> KnownFrames:
        """Read and validate the public arguments ``info``, ``trans`` and ``mri``."""
        check_type("info", info, mne.Info, "the data's .info")
        trans = None if trans is None else Transform("mri", "head", resolve_mri_to_head(trans))
        if mri is None:
            return cls(info, trans, None)
        matrix = call_reader(_read_scanner_to_mri, Path(mri).expanduser(), "an MRI (.mgz)")
        return cls(info, trans, matrix)


def _read_scanner_to_mri(path: Path, verbose: str) -> np.ndarray:
    import nibabel

    header = nibabel.MGHImage.from_filename(path).header
    millimetres = np.diag([1e3, 1e3, 1e3, 1])
    in_mm = header.get_vox2ras_tkr() @ np.linalg.inv(header.get_vox2ras())
    return np.linalg.inv(millimetres) @ in_mm @ millimetres


def find_fiducials(points: Points) -> Points | None:
    """Return the nasion, LPA and RPA among named points, or None if one is missing."""
    by_name = {strip_vendor_affixes(name): point for name, point in points.items()}
    fiducials = {key: by_name[name] for key, name in find_fiducial_names(by_name).items()}
    return fiducials if len(fiducials) == 3 else None


def extract_rotation(transform: np.ndarray) -> np.ndarray:
    """Return the rotation of a 4 × 4 transform that may include scaling."""
    return polar(transform[:3, :3])[0]


def find_transform(
    frame: str | None, electrodes: Points, fiducials: Points | None, known_frames: KnownFrames
) -> np.ndarray:
    """Return the 4 × 4 transform to the head frame. All points are in metres."""
    if frame not in (None, *FRAMES):
        raise ValueError(f"frame must be one of {', '.join(map(repr, FRAMES))}, got {frame!r}.")
    exact = _get_exact_transform(frame, known_frames)
    fiducials = fiducials or find_fiducials(electrodes)
    declared = _compute_fiducial_transform(fiducials) if exact is None and fiducials else exact
    declared = _get_default_transform(frame, known_frames.info) if declared is None else declared
    info_positions = get_sensor_positions(known_frames.info)
    if pairs := _match_sensors(electrodes, info_positions):
        fitted = _fit_electrodes(*pairs)
        min_distance = _compute_mean_distance(fitted, *pairs[1:])
        if declared is None:
            return fitted
        distance = _compute_mean_distance(declared, *pairs[1:])
        if exact is None and min_distance < _SAME_DIGITIZATION_DISTANCE < distance - min_distance:
            # The electrodes are the recording's digitization, so they are more exact than
            # fiducials.
            return fitted
        if distance < min_distance + _FIT_TOLERANCE:
            return declared
        if exact is None and (fiducials or frame == "mni"):
            # Different heads, or an idealized montage: align to the recording's electrodes.
            return fitted
        raise ValueError(
            f"In frame={frame!r} the lead field's sensors are {1e3 * distance:.0f} mm from those "
            f"of info ({1e3 * min_distance:.0f} mm after a rigid fit); correct or omit frame=."
        )
    if declared is not None:
        return declared
    # If no other input depends on the head frame, a standard montage may define it.
    is_free = not info_positions and known_frames.mri_head_t is None
    if is_free and (pairs := _match_sensors(electrodes, read_standard_positions().electrodes)):
        return _fit_electrodes(*pairs)
    raise UnknownFrameError(
        {
            "mri": "frame='mri' needs trans=, the transform between head and MRI, or fiducials=.",
            "scanner": "frame='scanner' needs fiducials=, or both trans= and mri=, the path of "
            "the subject's FreeSurfer T1.mgz.",
        }.get(
            str(frame),
            "The lead field declares no coordinate frame; pass frame= as 'head' (x right, y "
            "anterior), 'ctf' (x anterior, y left), 'mni', 'mri' or 'scanner', or pass "
            "fiducials=.",
        )
    )


def fit_meg_sensors(sensors: Points, fiducials: Points | None, info: mne.Info) -> np.ndarray | None:
    """Return the transform that maps the solver's MEG sensors onto those of ``info``, if any.

    Raise `ValueError` if ``fiducials`` show that the head was at another position in the helmet.
    """
    if (pairs := _match_sensors(sensors, get_sensor_positions(info))) is None:
        return None
    _, source, target = pairs
    transform, residuals = fit_similarity(source, target, is_rigid=True)
    if residuals.mean() > _SAME_DIGITIZATION_DISTANCE:
        return None
    if not fiducials:
        return transform
    declared = _compute_fiducial_transform(fiducials)
    if (distance := _compute_mean_distance(declared, source, target)) > MAX_MEG_SHIFT:
        raise ValueError(
            f"Relative to the head, the lead field's MEG sensors are {1e3 * distance:.0f} mm from "
            "those of info, so it is for another head position; compute it for this recording, or "
            "correct fiducials=."
        )
    return declared


def _get_exact_transform(frame: str | None, known_frames: KnownFrames) -> np.ndarray | None:
    if frame == "head":
        return np.eye(4)
    to_mri = {"mri": np.eye(4), "scanner": known_frames.scanner_to_mri}.get(str(frame))
    if to_mri is None or known_frames.mri_head_t is None:
        return None
    return known_frames.mri_head_t["trans"] @ to_mri


def _get_default_transform(frame: str | None, info: mne.Info) -> np.ndarray | None:
    if frame == "mni":
        return compute_head_transform(read_template_fiducials())
    if frame != "ctf":
        return None
    if info["ctf_head_t"] is not None:
        return info["ctf_head_t"]["trans"]
    # CTF's origin is midway between the ears, and its x axis runs through the nasion.
    origin, anterior = np.zeros(3), np.array([0.0, 1.0, 0.0])
    if (landmarks := get_fiducials(info)) is not None:
        lpa, nasion, rpa = landmarks
        origin = (lpa + rpa) / 2
        anterior = nasion - origin
    return translation(*origin) @ rotation(z=np.arctan2(anterior[1], anterior[0]))


def _compute_fiducial_transform(points: Points) -> np.ndarray:
    nasion, lpa, rpa = points["nasion"], points["lpa"], points["rpa"]
    width = np.linalg.norm(rpa - lpa)
    if not 0.06 < width < 0.25 or np.linalg.norm(np.cross(rpa - lpa, nasion - lpa)) < 0.03 * width:
        raise ValueError(
            f"The fiducials are implausible (LPA and RPA are {1e3 * width:.3g} mm apart); pass "
            "fiducials= in the frame and unit of the positions."
        )
    return compute_head_matrix(points)


def _match_sensors(
    points: Points, targets: Points
) -> tuple[list[str], np.ndarray, np.ndarray] | None:
    """Return the names and both positions of common sensors, if they determine a rotation."""
    rows = find_rows(list(targets), list(points))
    if len(rows) < 4:
        return None
    source = np.array(list(points.values()))[list(rows.values())]
    target = np.array([targets[name] for name in rows])
    singular_values = np.linalg.svd(target - target.mean(axis=0), compute_uv=False)
    return (list(rows), source, target) if singular_values[1] > 0.1 * singular_values[0] else None


def _compute_mean_distance(transform: np.ndarray, source: np.ndarray, target: np.ndarray) -> float:
    return float(np.linalg.norm(apply_trans(transform, source) - target, axis=1).mean())


def _fit_electrodes(names: list[str], source: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Return the rigid transform from ``source`` to ``target``; raise if they do not match."""
    centred = [points - points.mean(axis=0) for points in (source, target)]
    size = np.linalg.norm(centred[0]) / np.linalg.norm(centred[1])
    if not 0.5 < size < 2:
        raise ValueError(
            f"The extent of the lead field's sensors is {size:.3g} times that in info; check "
            "unit=, and that the positions in info are in metres."
        )
    transform, residuals = fit_similarity(source, target, is_rigid=True)
    distance, mirrored = residuals.mean(), fit_similarity(-source, target, is_rigid=True)[1].mean()
    if distance > _FIT_TOLERANCE + 2 * mirrored:
        raise ValueError(
            "The lead field's sensors are a mirror image of those of info: its frame is "
            "left-handed, or left and right are exchanged. Mirror it back before importing."
        )
    squares = cdist(apply_trans(transform, source), target, "sqeuclidean")
    permuted = [names[row] for row in find_permuted_rows(squares, min_cost=0.01**2)]
    if permuted or distance > _SAME_MONTAGE_DISTANCE:
        raise ValueError(
            "The lead field's sensor positions differ from info "
            f"({format_names(permuted or names)}): its rows and names are in different orders. "
            "Correct ch_names= or the montage."
        )
    return transform
