"""Time sourceimg.bayes against CUQIpy, PyProximal and ASTRA on one core, and its scaling.

The first argument of a comparison is the Python of an environment that has the peers.
"""

import json
import os
import resource
import subprocess
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from time import process_time

import cyclopts
import numpy as np
from arviz_stats.base import array_stats
from scipy import sparse
from support.timing import time_call

import sourceimg
from sourceimg import bayes
from sourceimg._utils.parallel import thread_pool
from sourceimg.validation.ct import phantom
from sourceimg.validation.deblurring import boxcar_model

app = cyclopts.App()
PEER_SCRIPT = Path(__file__).parent / "peers" / "inversion_peers.py"

# PyProximal's step sizes, around the best of a wider search. sourceimg uses its defaults.
BALANCES = [35, 25, 18, 12, 45]
ADMM_SETTINGS = [(0.003, 5)]


def run_peer(python: Path, task: str, sparse_matrix=None, **inputs):
    """Return the peer's seconds for each setting, and the arrays that it saved."""
    with TemporaryDirectory() as name:
        directory, script = Path(name), PEER_SCRIPT
        np.savez(directory / "inputs.npz", **inputs)
        if sparse_matrix is not None:
            sparse.save_npz(directory / "matrix.npz", sparse_matrix, compressed=False)
        environment = os.environ | {"OPENBLAS_NUM_THREADS": "1", "TQDM_DISABLE": "1"}
        subprocess.run([python, script, task, directory], check=True, env=environment)
        arrays = {path.stem: np.load(path) for path in directory.glob("*.npy")}
        return json.loads((directory / "seconds.json").read_text()), arrays


def compute_relative_error(actual, expected) -> float:
    """Return the relative error in the Euclidean norm."""
    return float(np.linalg.norm(np.ravel(actual) - np.ravel(expected)) / np.linalg.norm(expected))


@app.command(name="sampling")
def time_sampling(python: Path, seconds: float = 10):
    """Effective draws a second on Boxcar (n = 255, lam = 400), from a posterior draw on."""
    problem = boxcar_model.make_boxcar_problem(bayes.total_variation(255, 400))
    reference = bayes.sample(problem, draws=3000, keep=3000, chains=2, rng=1)
    widest = np.linalg.eigh(np.cov(np.vstack(reference.draws).T))[1][:, -1]
    start = reference.last[0]
    times, draws = run_peer(
        python,
        "sampling",
        matrix=problem.operator.toarray(),
        data=problem.data,
        std=boxcar_model.NOISE_STD,
        lam=400,
        start=start,
        seconds=seconds,
    )
    samplers = {
        "sourceimg, default": bayes.Gibbs(),
        "sourceimg, the thesis's RSG": bayes.Gibbs("random", "basis"),
    }
    options = {"burn_in": 0, "chains": 1, "start": start, "rng": 0, "n_jobs": 1}
    for name, sampler in samplers.items():
        count = 10_000 if sampler.scan == "systematic" else 20_000
        times[name], run = time_call(
            partial(bayes.sample, problem, sampler, draws=count, keep=count, **options)
        )
        draws[name] = run.draws[0]
    rates = {}
    for name, chain in draws.items():
        ess = array_stats.ess(np.c_[chain, chain @ widest].T[:, None], method="mean") / times[name]
        print(
            f"{name:28} {len(chain):6} draws in {times[name]:4.1f} s; effective a second: worst "
            f"unknown {ess[:-1].min():.2f}, median {np.median(ess[:-1]):.2f}, widest direction "
            f"{ess[-1]:.2f}; error of CStd "
            f"{compute_relative_error(chain.std(axis=0), reference.cstd):.0%}"
        )
        rates[name] = np.array([ess[:-1].min(), np.median(ess[:-1]), ess[-1]])
    best = np.max([rate for name, rate in rates.items() if name not in samplers], axis=0)
    print(f"The default over CUQIpy's best, in that order: {rates['sourceimg, default'] // best}")


def make_phantom_problem(prior, matrix):
    """Return the parallel-beam Phantom-CT problem."""
    data, std = phantom.simulate_sinogram(phantom.PARALLEL)
    return bayes.InverseProblem(matrix, data, bayes.GaussianNoise(std), prior)


@app.command(name="tv")
def time_tv(python: Path, size: int = 256, gap: float = 1e-3, seconds: float = 30):
    """Seconds until the TV energy of Phantom-CT is within a relative gap of its minimum."""
    matrix = bayes.ct_matrix(phantom.PARALLEL, size, phantom.WIDTH)
    problem = make_phantom_problem(
        bayes.total_variation((size, size), phantom.TV_LAM / size), matrix
    )
    goal, checking = (1 + gap) * bayes.admm(problem, tolerance=2e-4).energy, []

    def is_converged(unknowns):
        spent, energy = time_call(partial(problem.energy, unknowns))
        checking.append(spent)
        return energy <= goal

    sourceimg_seconds, estimate = time_call(
        partial(bayes.admm, problem, callback=is_converged, tolerance=1e-9)
    )
    sourceimg_seconds -= sum(checking)
    print(f"sourceimg: {sourceimg_seconds:.2f} s, {estimate.iterations} iterations", flush=True)
    precision = problem.noise.precision
    times, _ = run_peer(
        python,
        "tv",
        matrix,
        data=problem.data,
        lam=problem.prior.lam / precision,
        goal=goal / precision,
        seconds=seconds,
        balances=BALANCES,
        admm=ADMM_SETTINGS,
    )
    for name, spent in times.items():
        result = f"{spent:.2f} s, {spent / sourceimg_seconds:.1f} times as long"
        print(f"PyProximal {name}: {result if np.isfinite(spent) else 'slower; stopped'}")


@app.command(name="matrix")
def time_matrix(python: Path, size: int = 512, repeats: int = 3):
    """Seconds to build the matrices of Phantom-CT, and their errors on the phantom."""
    beams, inputs = {"parallel": phantom.PARALLEL, "fanflat": phantom.FAN}, {}
    pixel, image = phantom.WIDTH / size, phantom.make_phantom(size)
    for name, beam in beams.items():
        near, far = beam.source_to_axis, beam.source_to_detector
        distances = [near / pixel, (far - near) / pixel] if near else []
        inputs[f"{name}_lengths"] = [beam.cell_width / pixel, beam.n_cells, *distances]
        inputs[f"{name}_angles"] = beam.angles
    times, sinograms = run_peer(python, "matrix", size=size, repeats=repeats, image=image, **inputs)
    for name, beam in beams.items():
        bayes.ct_matrix(beam, 8, phantom.WIDTH)
        exact, durations = phantom.compute_phantom_sinogram(beam), []
        for _ in range(repeats):
            spent, entries = time_call(
                partial(bayes.ct_matrix, beam, size, phantom.WIDTH, n_jobs=1)
            )
            durations.append(spent)
        print(
            f"{name}: {np.median(durations):.2f} s against {times[name]:.2f} s, "
            f"{times[name] / np.median(durations):.1f} times as fast; errors against the ellipses "
            f"{compute_relative_error(entries @ image.ravel(), exact):.2%} and "
            f"{compute_relative_error(pixel * sinograms[name], exact):.2%}"
        )


@app.command(name="scaling")
def measure_scaling(prior: str = "tv", largest: int = 1024):
    """A Gibbs sweep's processor seconds and the peak memory, on Phantom-CT with "tv" or "besov"."""
    for size in (size for size in (32, 128, 256, 512, 1024) if size <= largest):
        shape, entries = (size, size), bayes.ct_matrix(phantom.PARALLEL, size, phantom.WIDTH)
        if prior == "tv":
            problem = make_phantom_problem(
                bayes.total_variation(shape, phantom.TV_LAM / size), entries
            )
        else:
            problem = make_phantom_problem(bayes.besov(shape, phantom.BESOV_LAM), entries)
        stamps = []

        def record_time(draws, stamps=stamps):
            stamps.append(process_time())
            return np.zeros(len(draws))

        options = {
            "burn_in": 0,
            "chains": 1,
            "start": np.zeros(shape),
            "traces": {"t": record_time},
        }
        batch = max(2**17 // max(size**2, entries.shape[0]), 1)
        bayes.sample(problem, draws=4 * batch, **options)
        sweep = (stamps[-1] - stamps[-4]) / (3 * batch)
        print(
            f"{size} x {size}: {entries.nnz:.1e} non-zeros, {sweep:.3f} s a sweep, "
            f"{1e9 * sweep / entries.nnz:.1f} ns each; peak "
            f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.2f} GB",
            flush=True,
        )


@app.command(name="block-l1")
def time_block_l1(penalty: float = 0.3):
    """localize's block-l1 against MNE's mixed_norm, on the real auditory average."""
    import mne
    from support.sample_data import (
        WINDOW,
        load_covariances,
        load_sample_epochs,
        make_cortex_forward,
    )

    evoked, forward, noise_cov = (
        load_sample_epochs().average(),
        make_cortex_forward(),
        load_covariances()["own"],
    )
    run = partial(sourceimg.localize, evoked, forward, noise_cov, "block-l1", n_jobs=1, **WINDOW)
    for setting in (None, penalty):
        seconds, estimate = time_call(partial(run, penalty=setting))
        print(f"penalty {setting}: {seconds:.2f} s, {estimate.data.any(axis=1).sum()} locations")
    scaled = noise_cov.copy()
    scaled["data"] = scaled["data"] / evoked.nave  # MNE's sparse solvers ignore nave
    inputs = evoked.copy().crop(**WINDOW), forward, scaled, 100 * penalty
    with thread_pool(1):
        mne_seconds, estimate = time_call(
            partial(mne.inverse_sparse.mixed_norm, *inputs, debias=False)
        )
    print(
        f"MNE: {mne_seconds:.2f} s, {len(estimate.data)} locations, "
        f"{mne_seconds / seconds:.1f} times as long"
    )


if __name__ == "__main__":
    app()
