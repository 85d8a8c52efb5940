"""Time sourceimg against MNE-Python on the real auditory data, and measure its scaling."""

import tracemalloc
from functools import partial

import cyclopts
import mne
import numpy as np
from mne.inverse_sparse import mixed_norm
from mne.minimum_norm import apply_inverse, make_inverse_operator
from support.sample_data import (
    TRANS,
    WINDOW,
    load_covariances,
    load_sample_epochs,
    make_cortex_forward,
    make_sample_bem,
)
from support.timing import time_call

import sourceimg
from sourceimg.validation.real.recordings import load_sep

app = cyclopts.App()


def measure_peak_gigabytes(function) -> float:
    """Return the most memory that a call holds at once, beyond its inputs."""
    tracemalloc.start()
    function()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e9


def format_seed_agreement(first, second) -> str:
    """Compare each source with the nearest one of another seed, in Monte Carlo standard errors."""
    others = np.array([source.pos for source in second.sources])
    parts = []
    for source in first.sources:
        distances = np.linalg.norm(others - source.pos, axis=1)
        other = second.sources[distances.argmin()]
        mean = (source.probability + other.probability) / 2
        error = np.sqrt(
            mean * (1 - mean) * (1 / first.diagnostics.ess + 1 / second.diagnostics.ess)
        )
        errors = abs(source.probability - other.probability) / max(error, 1e-9)
        parts.append(
            f"{source.probability:.2f}/{other.probability:.2f} "
            f"({errors:.1f} SE, {1e3 * distances.min():.1f} mm)"
        )
    return ", ".join(parts)


@app.command(name="peers")
def compare_with_mne(covariance: str = "own"):
    """Time every estimator beside MNE's, with the "own" or the "file" covariance."""
    evoked, forward = load_sample_epochs().average(), make_cortex_forward()
    noise_cov = load_covariances()[covariance]
    window = evoked.copy().crop(**WINDOW)
    # MNE's sparse solvers and dipole fit ignore nave.
    scaled = noise_cov.copy()
    scaled["data"] = scaled["data"] / evoked.nave
    inputs = evoked, forward, noise_cov
    # MNE's shrunk covariance has a negative eigenvalue here. Unless they are told the rank that
    # is left, its solvers whiten with a rounding error, and mixed_norm runs for many minutes.
    rank = sourceimg.fit_hbm(*inputs, rng=0, **WINDOW).settings["rank"]

    def compute_estimates():
        posterior = sourceimg.fit_hbm(*inputs, rng=0, **WINDOW)
        return posterior.cm(), posterior.nm(), posterior.map()

    def run_mne_linear(method, depth):
        operator = make_inverse_operator(window.info, forward, noise_cov, depth=depth, rank=rank)
        return apply_inverse(window, operator, method=method)

    print(
        f"{len(evoked.ch_names)} channels, {forward['nsource']} locations, {covariance} covariance"
    )
    print(f"HBM memory {measure_peak_gigabytes(compute_estimates):.2f} GB")
    sparse, _ = time_call(
        lambda: mixed_norm(window, forward, scaled, alpha="sure", n_mxne_iter=10, rank=rank, rng=0)
    )
    fit, posterior = time_call(lambda: sourceimg.fit_hbm(*inputs, rng=0, **WINDOW), 3)
    rows = [
        ("fit_hbm", fit, sparse),
        ("CM, NM and MAP", time_call(compute_estimates, 3)[0], sparse),
    ]
    for method_name, mne_method, depth in (("sloreta", "sLORETA", None), ("wmne", "MNE", 0.8)):
        seconds, _ = time_call(
            lambda method=method_name: sourceimg.localize(*inputs, method, **WINDOW), 5
        )
        rows.append(
            (
                method_name,
                seconds,
                time_call(lambda a=(mne_method, depth): run_mne_linear(*a), 5)[0],
            )
        )
    seconds, _ = time_call(lambda: sourceimg.scan_dipoles(*inputs, **WINDOW), 5)
    dipoles, _ = time_call(
        lambda: mne.fit_dipole(window, scaled, make_sample_bem(), TRANS, rank=rank), 2
    )
    rows.append(("scan_dipoles", seconds, dipoles))
    for name, seconds, mne_seconds in rows:
        print(
            f"{name:15} {seconds:6.2f} s, MNE {mne_seconds:6.2f} s, "
            f"{mne_seconds / seconds:5.1f} times as fast"
        )
    print(posterior.diagnostics)


@app.command(name="yardstick")
def compare_with_sloreta():
    """Time the posteriors of real recordings, relative to MNE's sLORETA of the auditory data."""
    epochs, forward = load_sample_epochs(), make_cortex_forward()
    evoked, noise_cov = epochs.average(), load_covariances()["own"]
    rank = sourceimg.fit_hbm(evoked, forward, noise_cov, max_steps=1, **WINDOW).settings["rank"]

    def run_sloreta():
        operator = make_inverse_operator(evoked.info, forward, noise_cov, depth=None, rank=rank)
        return apply_inverse(evoked.copy().crop(**WINDOW), operator, method="sLORETA")

    yardstick, _ = time_call(run_sloreta, 3)
    print(f"MNE's sLORETA: {yardstick:.1f} s")
    sep, sep_cov = load_sep()
    jobs = {
        "N100, trials": (epochs, forward, noise_cov, WINDOW),
        "N100, average": (evoked, forward, noise_cov, WINDOW),
        "0 to 500 ms, trials": (epochs, forward, noise_cov, {"tmin": 0, "tmax": 0.5}),
        "SEP": (sep, sourceimg.template_forward(sep.info), sep_cov, {"tmin": 0.027, "tmax": 0.032}),
    }
    for name, (*inputs, window) in jobs.items():
        runs = [
            time_call(partial(sourceimg.fit_hbm, *inputs, rng=seed, **window)) for seed in range(3)
        ]
        seconds = np.sort([run[0] for run in runs])
        n_converged = sum(posterior.diagnostics.converged for _, posterior in runs)
        ratio = np.median(seconds) / yardstick
        print(f"{name}: {seconds.round(1)} s, {ratio:.1f} times MNE's, {n_converged} converged")


@app.command(name="seeds")
def compare_seeds():
    """Compare two seeds, given the average or the trials, and with either covariance."""
    for name, noise_cov in load_covariances().items():
        for data in (load_sample_epochs().average(), load_sample_epochs()):
            fit = partial(sourceimg.fit_hbm, data, make_cortex_forward(), noise_cov, **WINDOW)
            print(f"{type(data).__name__}, {name}: {format_seed_agreement(fit(rng=0), fit(rng=1))}")


@app.command(name="scaling")
def measure_scaling(covariance: str = "own"):
    """Time the fit on 4,000 to 40,000 locations, and on one core and two."""
    evoked, noise_cov = load_sample_epochs().average(), load_covariances()[covariance]

    def fit(forward, window=WINDOW, n_jobs=None):
        return sourceimg.fit_hbm(evoked, forward, noise_cov, rng=0, n_jobs=n_jobs, **window)

    finest = make_cortex_forward("oct7")
    fit(make_cortex_forward())
    for step in (10, 4, 2, 1):
        vertices = [part["vertno"][::step] for part in finest["src"]]
        stc = mne.SourceEstimate(np.zeros((sum(map(len, vertices)), 1)), vertices, 0, 1)
        forward = mne.forward.restrict_forward_to_stc(finest, stc)
        seconds, posterior = time_call(partial(fit, forward))
        gigabytes = measure_peak_gigabytes(partial(fit, forward))
        print(
            f"{forward['nsource']:6} locations: {seconds:.1f} s, {gigabytes:.2f} GB, "
            f"{posterior.diagnostics}"
        )
    for window, repeats in ((WINDOW, 15), ({"tmin": 0, "tmax": 0.5}, 1)):
        fits = [partial(fit, make_cortex_forward(), window, n_jobs) for n_jobs in (1, 2)]
        one, two = np.median(
            [[time_call(call)[0] for call in fits] for _ in range(repeats)], axis=0
        )
        print(f"{window}: one core {one:.2f} s, two {two:.2f} s, {one / two:.2f} times as fast")


if __name__ == "__main__":
    app()
