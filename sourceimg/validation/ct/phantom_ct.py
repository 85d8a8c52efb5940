"""The ``phantom-ct`` scenario (thesis 5.2.2, 5.2.6)."""

from itertools import pairwise

import numpy as np

from ... import bayes
from ...pipeline.engine.progress import log_step
from ..metrics import (
    DIAGNOSTICS_TABLE,
    compute_ratio,
    compute_relative_error,
    measure_autocorrelation_time,
    summarize_diagnostics,
)
from ..outcome import Outcome
from ..panels import plot_images
from .phantom import (
    BESOV_LAM,
    FAN,
    PARALLEL,
    TV_LAM,
    WIDTH,
    compute_phantom_sinogram,
    make_phantom,
    simulate_sinogram,
)

# The thesis's autocorrelation time for each burn-in of the slice sampler (Table 5.5c).
THESIS_SLICES = {0: 23.8, 1: 21.2, 4: 22.3, 16: 19.5}
COARSEST = 128
# For each side, the draws of each of two chains. The burn-in is a third as long.
DRAWS = {COARSEST: 150, 256: 150, 512: 120, 1024: 90}
QUICK_SLICE_DRAWS, FULL_SLICE_DRAWS = 1200, 2500
# Under TV, single-pixel updates mix more slowly in smooth regions as the grid is refined.
SAMPLERS = {"TV": bayes.Gibbs(directions="multiscale", slice_steps=1), "Besov": bayes.Gibbs()}


def _upsample_image(image: np.ndarray) -> np.ndarray:
    return np.kron(image, np.ones((2, 2)))


def _check_matrix(outcome: Outcome, label: str, geometry: bayes.CTGeometry, size: int) -> None:
    matrix = bayes.ct_matrix(geometry, size, WIDTH, n_jobs=outcome.settings.n_jobs)
    projected = matrix @ make_phantom(size).ravel()
    error = compute_relative_error(projected, compute_phantom_sinogram(geometry).ravel())
    check_name = f"{label}: the matrix's error against the analytic sinogram"
    outcome.add_check(check_name, error, at_most=0.015)


def _reconstruct_phantom(
    outcome: Outcome, label: str, geometry: bayes.CTGeometry, size: int
) -> None:
    settings, shape, truth = outcome.settings, (size, size), make_phantom(size)
    sinogram, std = simulate_sinogram(geometry, settings.rng)
    matrix = bayes.ct_matrix(geometry, size, WIDTH, n_jobs=settings.n_jobs)
    fbp = bayes.filtered_back_projection(sinogram, geometry, size, WIDTH)
    images = {"truth": truth, "filtered back projection": fbp, "its error": fbp - truth}
    fbp_error, errors = compute_relative_error(fbp, truth), {}
    row = {"beam": label, "side": size, "FBP": fbp_error}
    edges = np.hypot(*np.gradient(truth)) > 0
    for name, sampler in SAMPLERS.items():
        # As in the thesis, λ is the same on every grid.
        tv, lam = name == "TV", TV_LAM / COARSEST
        prior = bayes.total_variation(shape, lam) if tv else bayes.besov(shape, BESOV_LAM)
        problem = bayes.InverseProblem(matrix, sinogram, bayes.GaussianNoise(std), prior)
        coarser = outcome.arrays.get(f"{label}, {size // 2}, {name}, MAP")
        start = None if coarser is None else _upsample_image(coarser)
        estimate = bayes.admm(problem, start=start, tolerance=1e-3)
        mode, draws = estimate.u, DRAWS[size]
        options = {"draws": draws, "burn_in": draws // 3, "chains": 2, **settings.sampling_options}
        run = bayes.sample(problem, sampler, start=mode, **options)
        diagnostics = {"beam": label, "side": size, "prior": name} | summarize_diagnostics(run)
        diagnostics |= {"ADMM steps": estimate.iterations, "to its tolerance": estimate.converged}
        outcome.add_row(DIAGNOSTICS_TABLE, diagnostics)
        for kind, image in (("MAP", mode), ("CM", run.cm)):
            images[f"{name}, {kind}"] = image
            row[f"{name} {kind}"] = errors[name, kind] = compute_relative_error(image, truth)
        images[f"{name}, CStd"] = run.cstd
        row[f"{name} CStd, edges over the rest"] = run.cstd[edges].mean() / run.cstd[~edges].mean()
    outcome.add_row("Relative errors against the phantom", row)
    outcome.figures[f"{label}-{size}"] = plot_images(images)
    outcome.arrays |= {f"{label}, {size}, {name}": image for name, image in images.items()}
    case = f"{label}, {size} pixels a side"
    worst_ratio = max(errors.values()) / fbp_error
    outcome.add_check(f"{case}: the worst error over FBP's", worst_ratio, at_most=0.8)
    outcome.add_check(f"{case}: the TV MAP's error", errors["TV", "MAP"], at_most=0.2)


def _check_besov_convergence(outcome: Outcome) -> None:
    """Check that the Besov estimates converge as the grid is refined (5.2.6)."""
    for kind in ("MAP", "CM"):
        images = [outcome.arrays[f"parallel, {size}, Besov, {kind}"] for size in DRAWS]
        changes = [compute_relative_error(_upsample_image(u), fine) for u, fine in pairwise(images)]
        if kind == "CM":  # without the Monte Carlo error of the two, which grows with the grid
            rows = [row for row in outcome.tables[DIAGNOSTICS_TABLE] if row["prior"] == "Besov"]
            noise = np.square([row["CM's relative error"] for row in rows[: len(DRAWS)]])
            changes = np.sqrt(np.maximum(np.square(changes) - noise[1:] - noise[:-1], 0)).tolist()
        cells = dict(zip([f"to {size}" for size in DRAWS][1:], changes, strict=True))
        outcome.add_row("The Besov estimates' change from grid to grid", {"estimate": kind} | cells)
        check_name = f"the Besov {kind} converges: last change over first"
        outcome.add_check(check_name, changes[-1] / changes[0], at_most=0.7)


def _compare_slice_steps(outcome: Outcome) -> None:
    """Fill in Table 5.5c, with the sum over a box in the brain as the test function."""
    settings, size = outcome.settings, 129
    sinogram, std = simulate_sinogram(PARALLEL, settings.rng)
    matrix = bayes.ct_matrix(PARALLEL, size, WIDTH, n_jobs=settings.n_jobs)
    prior = bayes.total_variation((size, size), TV_LAM / size)
    problem = bayes.InverseProblem(matrix, sinogram, bayes.GaussianNoise(std), prior)
    start, times = bayes.admm(problem, tolerance=1e-2).u, []
    draws = FULL_SLICE_DRAWS if settings.full else QUICK_SLICE_DRAWS
    options = {"draws": draws, "chains": 2, "start": start, **settings.sampling_options}
    traces = {"box": lambda u: u[:, 96:110, 54:74].sum(axis=(1, 2))}
    for burn_in in THESIS_SLICES if settings.full else (0,):
        sampler = bayes.Gibbs("random", split_slices=True, slice_steps=burn_in + 1, updates=4096)
        run = bayes.sample(problem, sampler, traces=traces, **options)
        times.append(measure_autocorrelation_time(run.traces["box"]))
        outcome.add_row(
            "Table 5.5c: autocorrelation time of slice-within-RSG, in draws of 4096 updates",
            {"slice burn-in": burn_in, "time": times[-1], "thesis's time": THESIS_SLICES[burn_in]},
        )
    if settings.full:
        check_name = "Table 5.5c: autocorrelation time with 1 slice step over that with 17"
        outcome.add_check(check_name, compute_ratio(times[0], times[-1]), at_most=2)


def run(outcome: Outcome) -> None:
    """Reconstruct the phantom from parallel and fan beams, with TV and Besov priors."""
    sides = list(DRAWS) if outcome.settings.full else [COARSEST]
    for label, geometry, sizes in (("parallel", PARALLEL, sides), ("fan", FAN, [COARSEST])):
        _check_matrix(outcome, label, geometry, 256)
        for size in sizes:
            with log_step(f"{label.capitalize()} beam, {size} x {size}"):
                _reconstruct_phantom(outcome, label, geometry, size)
    converged = np.mean([row["to its tolerance"] for row in outcome.tables[DIAGNOSTICS_TABLE]])
    outcome.add_check("fraction of the MAP estimates that converged", converged, at_least=1)
    if outcome.settings.full:
        _check_besov_convergence(outcome)
    with log_step("Slice steps (Table 5.5c)"):
        _compare_slice_steps(outcome)
