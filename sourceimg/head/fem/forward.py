"""Forward solutions in a finite-element head model."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import mne
import numpy as np
from mne.transforms import Transform
from scipy.optimize import least_squares

from ..anatomy.coregistration import Trans, check_coregistration, coregister, resolve_mri_to_head
from ..anatomy.fit_quality import check_max_distance, measure_fit
from ..anatomy.source_space import SourceSpaceOptions
from ..anatomy.subject import Anatomy
from ..forward import compute_forward, pick_positioned_channels
from ..leadfield.frames import KnownFrames
from ..surface import Surface
from .conductivity import (
    Conductivity,
    element_conductivities,
    resolve_tissue_conductivities,
    rotate_conductivities,
)
from .memory import check_mesh_size
from .mesh.head_mesh import HeadMesh
from .mesh.reading import read_head_mesh
from .solver.transfer import fem_gain
from .sources import fem_sources

# Two segmentations of one MRI differ by a millimetre or two.
_MAX_SHIFT = 0.005
# In the head frame. Points above this height are unaffected by defacing.
_MIN_CRANIUM_HEIGHT = 0.02


def fem_forward(
    info: mne.Info,
    mesh: HeadMesh | str | Path,
    subject: str | None = None,
    subjects_dir: str | Path | None = None,
    *,
    trans: Trans = None,
    conductivity: Conductivity = None,
    source_tissues: str | Iterable[str] | None = None,
    max_distance: float | None = None,
    n_jobs: int | None = None,
    **locations: Any,
) -> mne.Forward:
    """Compute a forward solution in a finite-element head.

    Parameters
    ----------
    info : mne.Info
        The sensors. Electrodes are projected onto the mesh's surface.
    mesh : HeadMesh | path-like
        A mesh, or a file that `sourceimg.read_head_mesh` reads with no further arguments.
    subject : str | None
        The FreeSurfer subject whose head this is, or ``"fsaverage"`` for a mesh in MNI space.
        It gives the cortex, labels and MNI coordinates, and can be coregistered automatically.
    subjects_dir : path-like | None
        The directory that contains the subject; ``SUBJECTS_DIR`` by default.
    trans : path-like | mne.transforms.Transform | None
        Between the head frame and the MRI frame. With no subject, the mesh must be in that frame,
        or else in the head frame.
    conductivity : dict | array | None
        In S/m: of the tissues that differ from the defaults, such as ``{"skull": 0.006}``, or one
        number or one 3 × 3 tensor for each element, along the mesh's axes.
    source_tissues : str | sequence of str | None
        Where sources may lie; by default grey matter, or the brain if that is one tissue. All
        elements at the node nearest to a source must be of these (the Venant constraint). Other
        points of a grid are left out, and vertices of the cortex are moved by up to 5 mm.
    max_distance : float | None
        As in `sourceimg.coregister`. It also limits the distance to the mesh's surface, and the
        offset between the mesh and the subject's surface (by default, 5 mm).
    n_jobs : int | None
        The number of threads; by default all cores, limited by the available memory.
    **locations
        As in `sourceimg.bem_forward`. With no subject, the default is a grid of 7 mm.

    Returns
    -------
    forward : mne.Forward
        With free orientations. ``forward["info"]["command_line"]`` describes it and its fit.

    Examples
    --------
    >>> forward = sourceimg.fem_forward(raw.info, "m2m_anna/anna.msh", "anna", subjects_dir)
    """
    info, _ = pick_positioned_channels(info), SourceSpaceOptions(**locations)
    check_max_distance(max_distance)
    mesh = mesh if isinstance(mesh, HeadMesh) else read_head_mesh(mesh)
    check_mesh_size(len(mesh.points), mesh.elements.shape[1])
    sigmas = element_conductivities(mesh, conductivity)
    anatomy = _resolve_anatomy(info, mesh, subject, subjects_dir, trans, max_distance)
    to_mri = mesh_to_mri(info, mesh, anatomy)
    to_head = anatomy.mri_head_t["trans"] @ to_mri
    head_mesh = mesh.apply_transform(to_head, "head")
    anatomy = _check_mesh_fit(info, head_mesh, anatomy, max_distance)

    src = fem_sources(mesh.apply_transform(to_mri, "mri"), anatomy, source_tissues, **locations)
    sigmas = rotate_conductivities(sigmas, to_head)
    compute_gain = partial(fem_gain, info, head_mesh, conductivity=sigmas, n_jobs=n_jobs)
    tissues = _describe_conductivities(mesh, conductivity, sigmas)
    model = f"a finite-element model ({mesh.size}; {tissues})"
    return compute_forward(info, anatomy, src, compute_gain, model, trans)


def _resolve_anatomy(
    info: mne.Info,
    mesh: HeadMesh,
    subject: str | None,
    subjects_dir: str | Path | None,
    trans: Trans,
    max_distance: float | None,
) -> Anatomy:
    if subject is not None:
        return coregister(info, subject, subjects_dir, trans=trans, max_distance=max_distance)
    if subjects_dir is not None:
        raise ValueError("subjects_dir requires subject, which is None; give subject too.")
    if trans is not None and mesh.frame == "scanner":
        raise ValueError(
            "The mesh is in scanner coordinates, but trans maps to FreeSurfer surface RAS, which "
            "may differ by centimetres. Give subject too, or read the mesh with frame='mri' if "
            "trans was made for the mesh's coordinates."
        )
    if trans is None and mesh.frame != "head":
        raise ValueError(
            "It is unknown where the mesh lies in the head frame; give trans or subject, or read "
            "the mesh with frame='head' if it is in that frame already."
        )
    matrix = None if trans is None else resolve_mri_to_head(trans)
    return Anatomy(None, None, Transform("mri", "head", matrix))


def mesh_to_mri(info: mne.Info, mesh: HeadMesh, anatomy: Anatomy) -> np.ndarray:
    """Return the transform from the mesh's frame to the MRI frame.

    Parameters
    ----------
    info : mne.Info
        The measurement info.
    mesh : HeadMesh
        The head mesh.
    anatomy : Anatomy
        The subject of the mesh, from `sourceimg.coregister`.

    Returns
    -------
    matrix : array, shape (4, 4)
        In metres. The template's MRI frame is its scanner frame.
    """
    if mesh.frame == "head":
        return np.linalg.inv(anatomy.mri_head_t["trans"])
    if mesh.frame == "mri" or anatomy.is_template:
        return np.eye(4)
    if (matrix := KnownFrames.from_arguments(info, None, anatomy.mri).scanner_to_mri) is None:
        raise FileNotFoundError(
            "The mesh is in scanner coordinates, and converting them to surface RAS needs "
            f"{anatomy.folder / 'mri/T1.mgz'}; add that file, or read the mesh with frame='mri'."
        )
    return matrix


def _check_mesh_fit(
    info: mne.Info, mesh: HeadMesh, anatomy: Anatomy, limit: float | None
) -> Anatomy:
    """Validate the mesh against the subject and the sensors; return the anatomy with that fit."""
    scalp = mesh.scalp()
    if anatomy.subject is not None and not anatomy.is_template:
        subject_surface = anatomy.surface("scalp" if "skin" in mesh.tissues else "inner_skull")
        shift = 0.0 if subject_surface is None else _estimate_translation(scalp, subject_surface)
        if shift > (limit or _MAX_SHIFT):
            raise ValueError(
                f"The mesh lies about {1e3 * shift:.0f} mm from the head of {anatomy.subject}. "
                "Check that both come from one MRI, and the frame that the mesh was read with: "
                "'scanner' is the MRI's own, and 'mri' FreeSurfer's. max_distance sets the limit."
            )
    fit = measure_fit(info, scalp, anatomy.mri_head_t, anatomy.is_template)
    if "skin" not in mesh.tissues and "eeg" not in info.get_channel_types():
        # An MEG-only mesh may have no scalp, so check only the sensors and not the head shape.
        replace(fit, heights=fit.heights[:0], has_shape=False).check_distances(limit)
        return anatomy
    try:
        if anatomy.fit is None or not anatomy.fit.warnings:
            check_coregistration(replace(anatomy, fit=fit), limit)
        else:
            fit.check_distances(limit)  # coregister has already warned.
    except ValueError as error:
        raise ValueError(
            f"The sensors do not fit the mesh; check its frame, and that it has a scalp. {error}"
        ) from None
    return replace(anatomy, fit=fit)


def _estimate_translation(surface: Surface, other: Surface) -> float:
    """Estimate the translation between two surfaces, allowing for a uniform normal offset.

    Sensor distances are insensitive to it: most of a translated scalp moves tangentially.
    """
    upper = np.flatnonzero(other.points[:, 2] > _MIN_CRANIUM_HEIGHT)
    upper = upper[:: len(upper) // 1000 + 1]
    normals = other.compute_vertex_area_vectors()[upper]
    normals /= np.maximum(np.linalg.norm(normals, axis=1, keepdims=True), 1e-300)
    design = np.column_stack([normals, np.ones(len(upper))])
    distances_mm = 1e3 * surface.compute_signed_distances(other.points[upper])
    solution = least_squares(lambda x: design @ x - distances_mm, np.zeros(4), loss="soft_l1")
    return float(np.linalg.norm(solution.x[:3])) / 1e3


def _describe_conductivities(mesh: HeadMesh, conductivity: Conductivity, sigmas: np.ndarray) -> str:
    if conductivity is None or isinstance(conductivity, Mapping):
        values = resolve_tissue_conductivities(mesh, conductivity)
        return ", ".join(f"{name} {value:g}" for name, value in values.items()) + " S/m"
    kind = "conductivity tensor" if sigmas.ndim == 3 else "conductivity"
    return f"{', '.join(mesh.tissues)}, with a {kind} for each element"
