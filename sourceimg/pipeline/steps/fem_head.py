"""The finite-element forward solution of a ``[head]`` table."""

import mne
import numpy as np

from ...head import fem
from ...head.anatomy.fsaverage import TEMPLATE_SUBJECT
from ...head.anatomy.subject import Anatomy
from ...head.channels import get_channel_positions
from ...head.fem.anatomy_meshes import DEFAULT_STEP, bem_mesh, template_mesh
from ...head.fem.mesh.cut import MeshCut
from ..config.head import HeadConfig


def make_fem_forward(
    head: HeadConfig, info: mne.Info, n_jobs: int | None
) -> tuple[mne.Forward, MeshCut]:
    """Read or build the mesh; return the forward solution and a cross-section for the report."""
    mesh_config, subject = head.mesh, head.subject
    by_tissue = head.conductivity if isinstance(head.conductivity, dict) else None
    conductivity: dict[str, float] | np.ndarray | None = by_tissue
    if mesh_config:
        options = mesh_config.model_dump(include={"tissues", "unit", "frame", "holes"})
        mesh = fem.read_head_mesh(mesh_config.file, step=head.step, **options)
        if mesh_config.diffusion:
            conductivity = fem.conductivity_from_diffusion(
                mesh, mesh_config.diffusion, layout=mesh_config.layout, conductivity=by_tissue
            )
    elif subject is None or subject == TEMPLATE_SUBJECT:
        mesh, subject = template_mesh(step=head.step or DEFAULT_STEP), TEMPLATE_SUBJECT
    else:
        mesh = bem_mesh(subject, head.subjects_dir, step=head.step or DEFAULT_STEP)
    forward = fem.fem_forward(
        info,
        mesh,
        subject,
        head.subjects_dir,
        trans=head.trans,
        conductivity=conductivity,
        source_tissues=head.source_tissues or None,
        max_distance=head.max_distance,
        n_jobs=n_jobs,
        **head.locations,
    )
    anatomy = Anatomy.of(forward, subject, head.subjects_dir)
    to_head = anatomy.mri_head_t["trans"] @ fem.mesh_to_mri(info, mesh, anatomy)
    electrodes = get_channel_positions(info, mne.pick_types(info, eeg=True))
    return forward, MeshCut.from_mesh(mesh, to_head, forward["source_rr"], electrodes)
