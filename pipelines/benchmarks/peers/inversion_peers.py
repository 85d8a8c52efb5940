"""The peers' side of inversion_speed.py, which runs this file in their own environment.

pip install cuqipy pyproximal astra-toolbox
"""

import json
import sys
from pathlib import Path
from time import perf_counter

import numpy as np
from scipy import sparse


def make_cuqi_samplers(matrix, data, std, lam, start):
    """Return each sampler's factory, and the map from its state to the unknowns."""
    import cuqi

    size = matrix.shape[1]
    x = cuqi.distribution.LMRF(0, 1 / lam, bc_type="neumann", geometry=size, name="x")
    y = cuqi.distribution.Gaussian(cuqi.model.LinearModel(matrix) @ x, std**2, name="y")
    posterior = cuqi.distribution.JointDistribution(x, y)(y=data)

    # LMRF has no gradient, so NUTS gets a hand-written one, in increments scaled to unit prior.
    scale = np.append(0.01, np.full(size - 1, 1 / lam))
    steps = np.tril(np.ones((size, size))) * scale
    signals, penalised = matrix @ steps / std, np.arange(size) > 0
    target = cuqi.distribution.UserDefinedDistribution(
        size,
        lambda z: -np.sum((data / std - signals @ z) ** 2) / 2 - np.abs(z[1:]).sum(),
        lambda z: signals.T @ (data / std - signals @ z) - penalised * np.sign(z),
    )
    increments, samplers = np.diff(start, prepend=0) / scale, cuqi.sampler
    return {
        "MH": (samplers.MH(posterior, scale=1e-4, initial_point=start.copy()), np.eye(size)),
        "CWMH": (samplers.CWMH(posterior, scale=5e-3, initial_point=start.copy()), np.eye(size)),
        "NUTS": (samplers.NUTS(target, initial_point=increments, max_depth=10), steps),
        "UGLA": (samplers.UGLA(posterior, initial_point=start.copy()), np.eye(size)),
    }


def time_sampling(directory, inputs):
    """Run each sampler for some seconds, after a warm-up that is not timed."""
    import cuqi

    cuqi.config.PROGRESS_BAR_DYNAMIC_UPDATE = False
    np.random.seed(0)  # noqa: NPY002 (CUQIpy draws from the global state)
    problem = [inputs[key] for key in ("matrix", "data")] + [
        float(inputs[k]) for k in ("std", "lam")
    ]
    warm_ups, seconds = {"MH": 2000, "CWMH": 30, "NUTS": 100, "UGLA": 50}, {}
    for name, (sampler, to_unknowns) in make_cuqi_samplers(*problem, inputs["start"]).items():
        sampler.warmup(warm_ups[name])
        start = perf_counter()
        while perf_counter() - start < inputs["seconds"]:
            sampler.sample(max(warm_ups[name] // 4, 10))
        seconds[name] = perf_counter() - start
        draws = sampler.get_samples().samples[:, warm_ups[name] :]
        np.save(directory / f"{name}.npy", (to_unknowns @ draws).T)
    return seconds


class StopSolver(Exception):
    """Ends a solver's run."""


def measure_time_to_goal(solve, energy, goal, limit):
    """Return a solver's seconds until the goal, without the time to check, or infinity."""
    clock = {"start": perf_counter(), "calls": 0, "seconds": np.inf}

    def callback(x):
        now, clock["calls"] = perf_counter(), clock["calls"] + 1
        if now - clock["start"] > limit:
            raise StopSolver
        if clock["calls"] % 5 == 0 and energy(x) <= goal:
            clock["seconds"] = now - clock["start"]
            raise StopSolver
        clock["start"] += perf_counter() - now

    try:
        solve(callback)
    except StopSolver:
        return clock["seconds"]
    return np.inf


def time_tv(directory, inputs):
    """Time PyProximal's solvers, each with several settings, on the same matrix."""
    import pylops
    import pyproximal
    from pyproximal.optimization import primal, primaldual

    matrix, data, lam = (
        sparse.load_npz(directory / "matrix.npz"),
        inputs["data"],
        float(inputs["lam"]),
    )
    size = round(matrix.shape[1] ** 0.5)
    forward = pylops.FunctionOperator(matrix.dot, matrix.T.dot, *matrix.shape)
    gradient = pylops.Gradient((size, size), kind="forward", edge=False)
    top, zero = np.ones(size**2), np.zeros(size**2)
    for _ in range(8):
        top = matrix.T @ (matrix @ (top / np.linalg.norm(top)))
    norm = 1.01 * np.sqrt(np.linalg.norm(top))

    def compute_energy(x):
        edges = np.hypot(*(gradient @ x).reshape(2, -1))
        return np.sum((matrix @ x - data) ** 2) / 2 + lam * edges.sum()

    def make_primal_dual(balance):
        weight = norm / np.sqrt(8)
        both = pylops.VStack([forward, weight * gradient])
        terms = [pyproximal.L2(b=data), pyproximal.L21(ndim=2, sigma=lam / weight)]
        stacked = pyproximal.VStack(terms, nn=[len(data), 2 * size**2])
        # The two operators are strong at opposite frequencies, so their norms barely add up.
        tau, mu = balance / (1.02 * norm), 1 / (1.02 * norm * balance)
        return lambda callback: primaldual.PrimalDual(
            pyproximal.Box(), stacked, both, zero, tau, mu, niter=10**6, callback=callback
        )

    def make_admm(rho, inner):
        edges, tau = pyproximal.L21(ndim=2, sigma=lam), 1 / (rho * norm**2)
        return lambda callback: primal.ADMML2(
            edges, forward, data, gradient, zero, tau, 10**6, callback=callback, iter_lim=inner
        )

    def make_fista(inner):
        misfit = pyproximal.L2(Op=forward, b=data)
        edges = pyproximal.TV((size, size), sigma=lam, niter=inner)
        return lambda callback: primal.ProximalGradient(
            misfit, edges, zero, tau=norm**-2, niter=10**6, acceleration="fista", callback=callback
        )

    solvers = {
        f"PrimalDual, balance {value}": make_primal_dual(value) for value in inputs["balances"]
    }
    solvers |= {f"ADMML2, rho {r:g}, {k:g} inner": make_admm(r, int(k)) for r, k in inputs["admm"]}
    solvers |= {"FISTA, 10 inner": make_fista(10)}
    seconds, limit = {}, float(inputs["seconds"])
    for name, solve in solvers.items():
        seconds[name] = measure_time_to_goal(
            solve, compute_energy, inputs["goal"], min([limit, *seconds.values()])
        )
    return seconds


def time_matrix(directory, inputs):
    """Build ASTRA's strip matrices, whose unit of length is the pixel."""
    import astra

    size, seconds = int(inputs["size"]), {}
    volume = astra.create_vol_geom(size, size)
    for beam, kind in (("parallel", "strip"), ("fanflat", "strip_fanflat")):
        cell, n_cells, *distances = inputs[f"{beam}_lengths"]
        angles = inputs[f"{beam}_angles"]
        geometry = astra.create_proj_geom(beam, cell, int(n_cells), angles, *distances)
        projector, times = astra.create_projector(kind, geometry, volume), []
        for _ in range(int(inputs["repeats"])):
            start = perf_counter()
            handle = astra.projector.matrix(projector)
            entries = astra.matrix.get(handle)
            times.append(perf_counter() - start)
            astra.matrix.delete(handle)
        seconds[beam] = float(np.median(times))
        np.save(directory / f"{beam}.npy", entries @ inputs["image"].ravel())
    return seconds


if __name__ == "__main__":
    task, directory = (
        {"sampling": time_sampling, "tv": time_tv, "matrix": time_matrix}[sys.argv[1]],
        Path(sys.argv[2]),
    )
    seconds = task(directory, np.load(directory / "inputs.npz"))
    (directory / "seconds.json").write_text(json.dumps(seconds))
