"""Lead fields by transfer matrices (Wolters, Grasedyck and Hackbusch 2004).

A channel reads ``R u`` of the potential ``u = A⁻¹ b`` of a source b. As A is symmetric, one
solution ``A⁻¹ Rᵀ`` for each channel serves all sources. Each block of those rows is applied to the
sources at once, so the whole transfer matrix is never held.
"""

from collections.abc import Callable
from functools import partial
from threading import Semaphore

import mne
import numpy as np
from scipy import sparse

from ...._utils.parallel import parallel_map, run_concurrently, thread_pool
from ...._utils.progress import make_progress_bar
from ...._utils.simd import FLOAT_LANES
from ....sensors.coils import Coils
from ...channels import list_forward_channels, make_electrode_readout
from ..conductivity import Conductivity, element_conductivities
from ..memory import check_mesh_size, compute_max_jobs
from ..mesh.head_mesh import HeadMesh
from .conjugate_gradient import ConjugateGradientSolver
from .stiffness import assemble_stiffness
from .venant import compute_venant_loads
from .volume_currents import VolumeCurrents


def fem_gain(
    info: mne.Info,
    mesh: HeadMesh,
    positions: np.ndarray,
    conductivity: Conductivity = None,
    n_jobs: int | None = None,
) -> np.ndarray:
    """Compute the lead field at ``positions``, without checking the fit or the Venant constraint.

    Parameters
    ----------
    info : mne.Info
        The sensors.
    mesh : HeadMesh
        The head mesh.
    positions : array, shape (n_positions, 3)
        Like the mesh and any tensors, in the head frame.
    conductivity, n_jobs
        As in `sourceimg.fem_forward`.

    Returns
    -------
    gain : array, shape (n_channels, n_positions, 3)
        The MEG and then the EEG channels. Potentials are relative to their mean over the scalp,
        unless an electrode has a reference position.
    """
    names, positions = list_forward_channels(info), np.asarray(positions, float)
    sigmas = element_conductivities(mesh, conductivity)
    n_tensors = len(sigmas) if sigmas.ndim == 3 else 0
    size = len(mesh.points), mesh.elements.shape[1], len(names) * len(positions), n_tensors
    check_mesh_size(*size)
    n_meg = len(mne.pick_types(info, meg=True, ref_meg=False, exclude=()))
    coils = [Coils.from_info(info, names[block]) for block in _split_blocks(0, n_meg)]
    semaphore = Semaphore(compute_max_jobs(*size))
    gain = np.zeros((len(names), len(positions), 3))

    with thread_pool(n_jobs), make_progress_bar(len(names), "Solving the FEM") as bar:
        mesh.neighbours  # noqa: B018  (fill the cached property before both tasks read it)
        solver, (loads, scalp, currents) = run_concurrently(
            lambda: ConjugateGradientSolver(assemble_stiffness(mesh, sigmas)),
            lambda: (
                compute_venant_loads(mesh, positions),
                mesh.scalp(),
                VolumeCurrents(mesh, sigmas) if coils else None,
            ),
        )
        electrodes = make_electrode_readout(info, scalp).astype(np.float32)
        areas = np.linalg.norm(scalp.compute_vertex_area_vectors(), axis=1)
        sink = sparse.csr_array(areas[None] / areas.sum())

        def solve_block(rows: slice, readout: Callable[[], np.ndarray]) -> None:
            with semaphore:
                injected = readout()
                # Balance the injected current with a uniform sink over the scalp.
                injected[sink.indices] -= np.outer(sink.data, injected.sum(axis=0, dtype=float))
                gain[rows] += (loads @ solver.solve(injected)).T.reshape(-1, len(positions), 3)
            bar.update(injected.shape[1])

        tasks = []
        for rows, block_coils in zip(_split_blocks(0, n_meg), coils, strict=True):
            gain[rows] = block_coils.compute_primary_field(positions)
            tasks.append((rows, partial(currents.compute_readout, block_coils)))
        for rows in _split_blocks(n_meg, len(names)):
            block_readout = electrodes[rows.start - n_meg : rows.stop - n_meg]
            tasks.append((rows, partial(block_readout.T.toarray, order="C")))
        parallel_map(lambda task: solve_block(*task), tasks)
    return gain


def _split_blocks(start: int, stop: int) -> list[slice]:
    return [
        slice(first, min(first + FLOAT_LANES, stop)) for first in range(start, stop, FLOAT_LANES)
    ]
