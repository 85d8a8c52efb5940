"""Boundary-element models (BEM) with one layer (brain) or three (brain, skull and scalp)."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

import mne
import numpy as np
from mne.bem import ConductorModel
from mne.io.constants import FIFF

from ..._utils.files.cache import ensure_cached_file, get_cache_directory
from ..anatomy.layers import find_layer_paths
from ..surface import Surface, read_surface
from .collocation import apply_solution_matrix, compute_solid_angles

BEM_CONDUCTIVITY = (0.3, 0.006, 0.3)
# The system matrix is dense: three surfaces of this size take about 10 GB.
MAX_TRIANGLES = 10_240

Conductivity = float | Sequence[float]


def check_conductivity(conductivity: Conductivity) -> tuple[float, ...]:
    """Return the conductivity of the brain, or those of brain, skull and scalp, in S/m."""
    values = tuple(np.ravel(conductivity).astype(float).tolist())
    if len(values) not in (1, 3) or not all(1e-4 <= value <= 5 for value in values):
        raise ValueError(
            f"The conductivity is {list(values)}; give that of the brain, or those of brain, skull "
            f"and scalp, in S/m from 0.0001 to 5, such as {list(BEM_CONDUCTIVITY)}."
        )
    if values[1:] and values[1] > min(values):
        raise ValueError(
            f"With the conductivity {list(values)} the skull conducts better than brain or scalp; "
            f"give them in the order brain, skull, scalp, such as {list(BEM_CONDUCTIVITY)}."
        )
    return values


def make_bem_surfaces(
    subject: str, subjects_dir: Path, conductivity: Sequence[float], ico: int
) -> list[dict]:
    """Read, decimate and check a subject's BEM surfaces; return them outermost first."""
    if ico not in (2, 3, 4):
        raise ValueError(f"ico is {ico!r}; choose 2, 3 or 4.")
    files = find_layer_paths(subject, subjects_dir, len(conductivity))
    counts = {len(read_surface(path).triangles) for path in files}
    # Only a subdivided icosahedron can be decimated. Other meshes are used as they are.
    can_decimate = counts <= {20 * 4**grade for grade in range(ico + 1, 8)}
    if not can_decimate and max(counts) > MAX_TRIANGLES:
        raise ValueError(
            f"A surface in {files[0].parent} has {max(counts):,} triangles, and the limit is "
            f"{MAX_TRIANGLES:,}; reduce it with mne.decimate_surface."
        )
    try:
        return mne.make_bem_model(
            subject, ico if can_decimate else None, conductivity, subjects_dir, verbose="error"
        )
    except RuntimeError as error:
        raise ValueError(
            f"The surfaces in {files[0].parent} are not a valid BEM ({error}); inspect them with "
            "mne.viz.plot_bem. MEG alone needs only the inner skull: conductivity=0.3."
        ) from error


def convert_bem_surfaces(surfaces: Sequence[dict]) -> list[Surface]:
    """Convert MNE's BEM surface dictionaries to `Surface` objects."""
    return [Surface(part["rr"].astype(float), part["tris"].astype(int)) for part in surfaces]


def make_bem(
    subject: str, subjects_dir: Path, *, conductivity: Conductivity = BEM_CONDUCTIVITY, ico: int = 4
) -> ConductorModel:
    """Solve a subject's BEM, or read the solution from the cache.

    Parameters
    ----------
    subject : str
        The FreeSurfer subject, with the surfaces in its ``bem`` directory.
    subjects_dir : Path
        The directory that contains the subject.
    conductivity : float | sequence of float
        Of the brain alone (MEG only), or of brain, skull and scalp, in S/m.
    ico : int
        Each surface gets ``20 * 4**ico`` triangles.

    Returns
    -------
    bem : mne.bem.ConductorModel
        The solution. It is cached under the surfaces' content and the settings.
    """
    conductivity = check_conductivity(conductivity)
    key = hashlib.sha256(repr((mne.__version__, ico, conductivity)).encode())
    for surface in find_layer_paths(subject, subjects_dir, len(conductivity)):
        key.update(surface.read_bytes())

    def write_solution(path: Path) -> None:
        surfaces = make_bem_surfaces(subject, subjects_dir, conductivity, ico)
        layers = convert_bem_surfaces(surfaces)
        angles = compute_solid_angles(layers)
        solution = apply_solution_matrix(None, layers, angles, conductivity[::-1])
        bem = ConductorModel(
            surfs=surfaces,
            solution=solution,
            bem_method=FIFF.FIFFV_BEM_APPROX_LINEAR,
            is_sphere=False,
        )
        mne.write_bem_solution(path, bem, verbose="error")

    path = get_cache_directory() / "bem" / f"{key.hexdigest()[:32]}-bem-sol.fif"
    ensure_cached_file(path, write_solution)
    # Always reading the file makes first and later runs agree exactly.
    return mne.read_bem_solution(path, verbose="error")
