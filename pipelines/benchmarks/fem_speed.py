"""Time the finite-element forward on a four-shell sphere, with 64 electrodes and 8,000 locations.

``peer`` compares it with scikit-fem and PyAMG, on one core each. ``scaling`` varies the number
of nodes, and times MEG. Each measurement runs in a new process, to isolate its peak memory.
"""

import resource
from concurrent.futures import ProcessPoolExecutor
from time import perf_counter, process_time

import cyclopts
import mne
import numpy as np
import pyamg
import skfem
from skfem.helpers import dot, grad
from support.layered_sphere import LayeredSphere
from threadpoolctl import threadpool_limits

import sourceimg
from sourceimg.head.fem import element_conductivities
from sourceimg.head.fem.memory import estimate_memory
from sourceimg.head.fem.mesh.elements import CORNERS
from sourceimg.head.fem.solver.venant import compute_venant_loads
from sourceimg.validation.metrics import compute_field_errors

app = cyclopts.App()
SPHERE = LayeredSphere()
# The steps that give about 60,000, 250,000, 500,000 and 1,000,000 nodes.
STEPS = {"hexahedra": (3.9, 2.4, 1.895, 1.5), "tetrahedra": (5.4, 3.05, 2.4, 1.95)}


def solve_with_sourceimg(info, mesh, n_jobs):
    """The whole call: checks, locations, assembly, solutions and the forward object."""
    forward = sourceimg.fem_forward(info, mesh, n_locations=8000, n_jobs=n_jobs)
    return forward["sol"]["data"], forward["source_rr"]


def solve_with_skfem(info, mesh, positions):
    """scikit-fem's assembly, PyAMG's default hierarchy, and one solution for each electrode."""
    if mesh.elements.shape[1] == 4:
        grid = skfem.MeshTet(mesh.points.T.copy(), mesh.elements.T.copy())
        basis = skfem.Basis(grid, skfem.ElementTetP1(), intorder=1)
    else:
        order = [CORNERS[8].tolist().index(corner) for corner in skfem.ElementHex1.doflocs.tolist()]
        grid = skfem.MeshHex(mesh.points.T.copy(), mesh.elements[:, order].T.copy())
        basis = skfem.Basis(grid, skfem.ElementHex1(), intorder=3)
    sigmas = element_conductivities(mesh)[:, None]
    matrix = skfem.BilinearForm(lambda u, v, _: sigmas * dot(grad(u), grad(v))).assemble(basis)
    del basis
    corners, weights, _ = (scalp := mesh.surface()).project_points(
        np.array([channel["loc"][:3] for channel in info["chs"]])
    )
    nodes = np.unique(mesh.find_boundary())[corners]
    assert np.array_equal(mesh.points[nodes], scalp.points[corners])
    matrix[0, 0] *= 2  # Grounds a node, through which each electrode's current leaves.
    solver, loads = pyamg.smoothed_aggregation_solver(matrix), compute_venant_loads(mesh, positions)
    rows = []
    for electrode_nodes, node_weights in zip(nodes, weights, strict=True):
        currents = np.bincount(electrode_nodes, node_weights, len(mesh.points))
        rows.append(loads @ solver.solve(currents, tol=1e-6, accel="cg", maxiter=500))
    return np.array(rows), positions


def _time_solver(solve, kind, step, sensors, argument):
    mne.set_log_level("error")
    info = SPHERE.make_meg_info() if sensors == "MEG" else SPHERE.make_eeg_info(64)
    make = SPHERE.make_hexahedral_mesh if kind == "hexahedra" else SPHERE.make_tetrahedral_mesh
    sourceimg.fem_forward(info, make(0.01), spacing=0.03)  # Compiles, or loads what is compiled.
    mesh = make(step / 1e3)
    with threadpool_limits(1):
        wall, cpu = perf_counter(), process_time()
        gain, positions = solve(info, mesh, argument)
        wall, cpu = perf_counter() - wall, process_time() - cpu
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    expected = estimate_memory(len(mesh.points), mesh.elements.shape[1], 1, gain.size // 3)
    print(
        f"{solve.__name__}, {len(gain)} {sensors}, {mesh.size}, {len(positions):,} locations: "
        f"{wall:.1f} s, {cpu:.1f} CPU-s, {peak / 1e9:.2f} GB"
        + f" (estimate for one core {expected / 1e9:.2f})"
        * (solve is solve_with_sourceimg),
        flush=True,
    )
    return cpu, gain - gain.mean(axis=0), positions


def time_in_subprocess(*arguments):
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        return pool.submit(_time_solver, *arguments).result()


@app.command(name="peer")
def compare_with_peer(*kinds: str):
    """Compare on hexahedra, on tetrahedra, or by default on both."""
    for kind in kinds or STEPS:
        seconds, gain, positions = time_in_subprocess(
            solve_with_sourceimg, kind, STEPS[kind][2], "EEG", 1
        )
        peer_seconds, peer_gain, _ = time_in_subprocess(
            solve_with_skfem, kind, STEPS[kind][2], "EEG", positions
        )
        print(
            f"{peer_seconds / seconds:.1f}x in CPU time; the topographies differ by at most "
            f"{compute_field_errors(gain, peer_gain)[0].max():.1e}"
        )


@app.command(name="scaling")
def measure_scaling(*kinds: str):
    """Time four sizes of mesh, and MEG, on all cores."""
    for kind in kinds or STEPS:
        for step in STEPS[kind]:
            time_in_subprocess(solve_with_sourceimg, kind, step, "EEG", None)
        time_in_subprocess(solve_with_sourceimg, kind, STEPS[kind][2], "MEG", None)


if __name__ == "__main__":
    app()
