"""The studies' forward models in finite-element heads."""

from collections.abc import Sequence

import mne
import numpy as np

from ...head import fem
from ...head.anatomy.source_space import get_source_positions
from ...head.anatomy.subject import Anatomy
from ...head.channels import list_forward_channels
from ...head.fem.anatomy_meshes import template_mesh
from ...head.forward import assemble_forward, transform_to_head
from .setup import N_LOCATIONS, draw_source_space, get_template_anatomy


def make_fem_forwards(
    info: mne.Info,
    mesh: fem.HeadMesh,
    spaces: Sequence[mne.SourceSpaces],
    conductivity: np.ndarray | None = None,
    n_jobs: int | None = None,
) -> list[mne.Forward]:
    """Solve a head-frame mesh once, and return a forward model per template source space."""
    mri_head_t = get_template_anatomy().mri_head_t
    spaces = [transform_to_head(src, mri_head_t) for src in spaces]
    positions = [get_source_positions(src) for src in spaces]
    gain = fem.fem_gain(info, mesh, np.vstack(positions), conductivity, n_jobs)
    parts = np.split(gain, np.cumsum([len(points) for points in positions])[:-1], axis=1)
    names = list_forward_channels(info)
    return [
        assemble_forward(part.reshape(len(part), -1), names, src, info, mri_head_t)
        for part, src in zip(parts, spaces, strict=True)
    ]


def make_template_fem_forwards(info: mne.Info, n_jobs: int) -> tuple[mne.Forward, mne.Forward]:
    """Return the five-tissue template's forward models for inversion and for simulation."""
    mesh = template_mesh()
    grid = fem.fem_sources(mesh, Anatomy.template(), sources="grey", n_locations=N_LOCATIONS)
    spaces = grid, draw_source_space(fem.VenantRule(mesh).is_admissible)
    head_mesh = mesh.apply_transform(get_template_anatomy().mri_head_t["trans"], "head")
    forward, truth = make_fem_forwards(info, head_mesh, spaces, n_jobs=n_jobs)
    return forward, truth
