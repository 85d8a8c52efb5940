"""The solvers that solvers.py runs in their own environment.

pip install invertmeeg

SESAME needs another, with an older NumPy:

pip install sesameeg "numpy<2.4" h5py nilearn pyqt5 pyvistaqt

Each line of input names a solver, its setting and a directory with whitened arrays. The result is a
file in that directory, and one line of output.
"""

import json
import sys
from contextlib import nullcontext, redirect_stdout
from io import StringIO
from pathlib import Path
from time import perf_counter
from unittest.mock import patch

import numpy as np
from scipy.sparse import csr_matrix, identity


def run_champagne(positions, gain, data, noise, fraction, orientation, update_rule):
    """Champagne has one column a variance: its own choice of direction, or each axis for itself.

    It is given arrays because it does not whiten, and would choose directions on volts and teslas.
    """
    from invert.solvers.bayesian.champagne import SolverChampagne
    from invert.solvers.orientation import estimate_orientation_pca, reduce_free_to_scalar

    solver = SolverChampagne(update_rule=update_rule)
    if orientation == "pca":
        directions = estimate_orientation_pca(gain, data, reg=0.01, deterministic_sign=True)
        gain = reduce_free_to_scalar(gain, directions)
    solver.leadfield, solver.prune = gain, True
    solver.max_iter, solver.convergence_criterion = 2000, 1e-8  # its defaults
    currents = solver.make_champagne(data, noise + fraction * np.mean(data**2)) @ data
    return np.linalg.norm(currents.reshape(len(positions), -1), axis=1)


def _fix_orientations(gain, normals, depth):
    """Return the gain along the normals, divided by the second result: its norms to ``depth``."""
    fixed = np.einsum("mld,ld->ml", gain.reshape(len(gain), -1, 3), normals)
    norms = np.linalg.norm(fixed, axis=0)
    scales = np.median(norms) * (norms / np.median(norms)) ** depth
    return fixed / scales, scales


def _patch_adjacency(module, edges, rings=1):
    """Make ``module`` use these edges, in place of those of a forward solution."""
    adjacency = csr_matrix((np.ones(edges.shape[1]), tuple(edges)))
    adjacency = ((adjacency + identity(adjacency.shape[0])) ** rings).sign()
    return patch.object(module, "build_source_adjacency", return_value=adjacency)


def run_block_champagne(positions, gain, data, normals, edges, rings, depth):
    """Its public call would neither whiten the data nor keep their mean over the window."""
    from invert.solvers.bayesian import block_champagne

    (gain, scales), solver = (
        _fix_orientations(gain, normals, depth),
        block_champagne.SolverBlockChampagne(),
    )
    solver.forward = {"src": None}
    with _patch_adjacency(block_champagne, edges, rings):
        blocks = solver._prepare_blocks(n_sources=len(positions))
    operator = solver._fit_block_champagne(
        B=data, L=gain, U=(blocks.H @ gain.T).T, geom=blocks, alpha=np.mean(data**2)
    )
    return np.linalg.norm(operator @ data, axis=1) / scales


def run_nl_champagne(positions, gain, data, normals, edges, depth):
    from invert.solvers.bayesian.nl_champagne import SolverNLChampagne

    np.random.seed(0)  # noqa: NPY002 (it starts from the global state)
    solver = SolverNLChampagne()
    solver.leadfield, scales = _fix_orientations(gain, normals, depth)
    return np.linalg.norm(solver.nl_champagne(data) @ data, axis=1) / scales


def run_flex_ap(positions, gain, data, normals, edges, n_orders, n):
    from invert.solvers.music import alternating_projections

    solver = alternating_projections.SolverAlternatingProjections()
    solver.leadfield, solver.forward = _fix_orientations(gain, normals, 0)[0], {"src": None}
    solver.n_orders, solver.diffusion_parameter = n_orders, 0.1  # its default
    solver.adjacency_type, solver.adjacency_distance = "spatial", None
    with _patch_adjacency(alternating_projections, edges):
        solver.prepare_flex()
    return np.linalg.norm(solver.make_ap(data, n, "auto") @ data, axis=1)


def run_sesame(positions, gain, data, noise, fraction, quick=True, **options):
    """Return each dipole's probability map, scaled to a sum that is its amplitude.

    The noise level is ``noise``, or ``fraction`` of the data's maximum if that is larger.
    """
    from sesameeg import Sesame
    from solvers_sesame import patch_sesame

    np.random.seed(0)  # noqa: NPY002 (SESAME draws from the global state)
    noise_std = max(noise, fraction * np.abs(data).max())
    with patch_sesame(gain, data) if quick else nullcontext():
        solver = Sesame(positions, gain, data, noise_std=noise_std, radius=0.015, **options)
        solver.apply_sesame()
    count = solver.est_n_dips[-1]
    if count == 0:
        return np.zeros((0, len(positions)))
    amplitudes = np.linalg.norm(solver.est_dip_moms.reshape(-1, count, 3), axis=(0, 2))
    return solver.pmap[-1] * (amplitudes / solver.pmap[-1].sum(axis=1))[:, None]


if __name__ == "__main__":
    for line in sys.stdin:
        name, setting, directory = json.loads(line)
        inputs, start = dict(np.load(Path(directory) / "inputs.npz")), perf_counter()
        with redirect_stdout(StringIO()):
            values = globals()[f"run_{name}"](**inputs, **setting)
        seconds = perf_counter() - start
        np.save(Path(directory) / "values.npy", values)
        print(seconds, flush=True)
