"""The ``spots`` scenario: 30 discs under a Gaussian blur, and an ℓ1 prior (thesis 2.2.2)."""

from dataclasses import replace
from time import perf_counter

import numpy as np

from ... import bayes
from ...bayes.sampling.chain import Sampler
from ...pipeline.engine.progress import log_step
from ..metrics import (
    DIAGNOSTICS_TABLE,
    compute_correlation,
    compute_ratio,
    compute_relative_error,
    downsample_image,
    measure_autocorrelation_time,
    summarize_diagnostics,
)
from ..outcome import Outcome
from ..panels import plot_images

N_SPOTS, BLUR, RELATIVE_NOISE, REFINEMENT = 30, 0.015, 0.1, 4
# The thesis's autocorrelation times of RSG, for sides of 2^N - 1 pixels (Table 5.3).
THESIS_TIMES = {5: 12.68, 6: 7.68, 7: 5.75, 8: 6.56}
QUICK_POWERS = (5, 6, 7)
QUICK_SIDE, FULL_SIDE = 129, 513


def _make_spots(size: int) -> np.ndarray:
    """Return the discs on a grid: seeded random draws, as the thesis does not list its own."""
    x, image = (np.arange(size) + 0.5) / size, np.zeros((size, size))
    low, high = [0.08, 0.08, 0.008, 0.6], [0.92, 0.92, 0.014, 1.0]
    for right, down, radius, height in np.random.default_rng(0).uniform(low, high, (N_SPOTS, 4)):
        image[(x - right) ** 2 + (x[:, None] - down) ** 2 < radius**2] = height
    return image


def make_spots_problem(size: int, rng: int = 0) -> tuple[bayes.InverseProblem, np.ndarray]:
    """Return the problem, whose data are blurred on a finer grid, and the true pixel means."""
    fine = _make_spots(REFINEMENT * size)
    blurred = bayes.gaussian_blur(fine.shape, BLUR * len(fine)) @ fine.ravel()
    clean = downsample_image(blurred.reshape(fine.shape), size)
    std = RELATIVE_NOISE * clean.max()
    data = clean + std * np.random.default_rng(rng).standard_normal(clean.shape)
    blur, prior = bayes.gaussian_blur(data.shape, BLUR * size), bayes.identity(data.shape)
    problem = bayes.InverseProblem(blur, data, bayes.GaussianNoise(std), bayes.Lp(prior, 1 / std))
    return problem, downsample_image(fine, size)


def _sum_box(draws: np.ndarray) -> np.ndarray:
    side = draws.shape[1]
    return draws[:, side // 4 : side // 2, side // 4 : side // 2].sum(axis=(1, 2))


def _compare_autocorrelation_times(outcome: Outcome) -> None:
    settings = outcome.settings
    for power in THESIS_TIMES if settings.full else QUICK_POWERS:
        thesis_time = THESIS_TIMES[power]
        problem, _ = make_spots_problem(2**power - 1, settings.rng)
        updates, times = (2 ** (power - 2) - 1) ** 2, {}
        draws = 8000 if power < 8 else 2000
        options = {"draws": draws, "burn_in": 1000, "chains": 2, **settings.sampling_options}
        gibbs = bayes.Gibbs("random", updates=updates)
        for name, sampler in (("RSG", gibbs), ("MH-Si", bayes.Metropolis(updates=updates))):
            run = bayes.sample(problem, sampler, traces={"box": _sum_box}, **options)
            times[name] = measure_autocorrelation_time(run.traces["box"])
        outcome.add_row(
            "Table 5.3: autocorrelation time of the sum over a box, in draws of n/16 updates",
            {"side": 2**power - 1, **times, "thesis's RSG": thesis_time},
        )
        check_name = f"Table 5.3: RSG's time over the thesis's, {2**power - 1} pixels a side"
        ratio = compute_ratio(times["RSG"], thesis_time)
        outcome.add_check(check_name, ratio, at_least=1 / 3, at_most=3)
    check_name = "autocorrelation time on the finest grid, RSG over MH-Si"
    outcome.add_check(check_name, compute_ratio(times["RSG"], times["MH-Si"]), at_most=0.5)


def _compare_samplers(outcome: Outcome, problem: bayes.InverseProblem, cm: np.ndarray) -> None:
    """Give each sampler the same number of single updates from zero, as in Figure 5.2."""
    samplers: dict[str, Sampler] = {
        "RSG": bayes.Gibbs("random"),
        "SSG": bayes.Gibbs(),
        "SSG-O7": bayes.Gibbs(overrelax=7),
        "MH-Si": bayes.Metropolis(),
        "MH-Iso": bayes.Metropolis("all", updates=1),
    }
    half = 25 if outcome.settings.full else 100
    options = {"draws": half, "burn_in": half, "chains": 2, **outcome.settings.sampling_options}
    images, errors = {"long run": cm}, {}
    for name, sampler in samplers.items():
        start = perf_counter()
        images[name] = bayes.sample(problem, sampler, start=np.zeros(cm.shape), **options).cm
        errors[name] = compute_relative_error(images[name], cm)
        row = {"sampler": name, "seconds": perf_counter() - start, "error": errors[name]}
        outcome.add_row(f"The CM after {2 * half} updates an unknown, against a long run", row)
    outcome.figures["samplers"] = plot_images(images)
    ratio = errors["SSG"] / min(errors["MH-Si"], errors["MH-Iso"])
    outcome.add_check("error of the CM, SSG over the best Metropolis", ratio, at_most=1)


def run(outcome: Outcome) -> None:
    """Compare MAP with CM, Gibbs with Metropolis, and annealing with ADMM."""
    settings = outcome.settings
    problem, truth = make_spots_problem(FULL_SIDE if settings.full else QUICK_SIDE, settings.rng)
    schedule = {"draws": 500 if settings.full else 800, "burn_in": 50, **settings.sampling_options}
    optimizers = {
        "ADMM": lambda: bayes.admm(problem, max_iterations=20_000),
        "annealing": lambda: bayes.anneal(problem, temperatures=(1, 1e-8), **schedule),
    }
    modes = {}
    for name, optimise in optimizers.items():
        with log_step(f"MAP by {name}"):
            start = perf_counter()
            mode = modes[name] = optimise()
        outcome.add_row(
            "Annealing against ADMM",
            {"optimiser": name, "seconds": perf_counter() - start, "iterations": mode.iterations}
            | {"energy above the best": mode.energy},
        )
    min_energy = min(mode.energy for mode in modes.values())
    for row in outcome.tables["Annealing against ADMM"]:
        row["energy above the best"] -= min_energy
    gap = abs(modes["annealing"].energy - modes["ADMM"].energy) / min_energy
    outcome.add_check("annealing and ADMM agree in energy", gap, at_most=1e-4)
    with log_step("CM"):
        options = replace(settings, rng=settings.rng + 1).sampling_options
        draws, burn_in = (300, 40) if settings.full else (400, 50)
        options |= {"draws": draws, "burn_in": burn_in, "chains": 2}
        posterior = bayes.sample(problem, bayes.Gibbs(overrelax=7), **options)
    outcome.add_row(DIAGNOSTICS_TABLE, summarize_diagnostics(posterior))
    images = {"truth": truth, "data": problem.data.reshape(truth.shape), "MAP": modes["ADMM"].u}
    images |= {"MAP by annealing": modes["annealing"].u, "CM": posterior.cm, "CStd": posterior.cstd}
    outcome.figures["estimates"], outcome.arrays = plot_images(images), images
    blurred = problem.operator @ truth.ravel()
    for name in ("MAP", "CM"):
        image = images[name]
        fraction = float(np.mean(np.abs(image) > 1e-4 * image.max()))
        fit = compute_correlation(problem.operator @ image.ravel(), blurred)
        row = {"estimate": name, "non-zero": fraction, "correlation with the truth, blurred": fit}
        outcome.add_row("MAP against CM", row)
        outcome.add_check(f"the {name}'s correlation with the truth, blurred", fit, at_least=0.9)
        # The CM's fraction falls with the pixels' size and with the Monte Carlo error.
        limit = {"at_most": 0.05} if name == "MAP" else {"at_least": 0.5}
        outcome.add_check(f"the {name}'s fraction of non-zero pixels", fraction, **limit)
    with log_step("Gibbs against Metropolis"):
        _compare_samplers(outcome, problem, posterior.cm)
        _compare_autocorrelation_times(outcome)
