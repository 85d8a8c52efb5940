"""Burn-in and autocorrelation times on Boxcar, compared with the thesis (5.1.2, 5.1.3)."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial

import numpy as np

from ... import bayes
from ...bayes.model.priors import Prior
from ...bayes.sampling.chain import Sampler
from ..metrics import compute_ratio, measure_autocorrelation_time
from ..outcome import Outcome, ScenarioSettings
from ..panels import plot_curves
from .boxcar_model import make_boxcar_problem

SAMPLERS: dict[str, Sampler] = {
    "MH-Iso": bayes.Metropolis("all"),
    "MH-Si": bayes.Metropolis("single"),
    "RSG": bayes.Gibbs("random", "basis"),
    "SSG": bayes.Gibbs("systematic", "basis"),
    "multiscale": bayes.Gibbs(),
}
# For each (n, λ), the thesis's burn-in lengths and autocorrelation times, in the order above.
THESIS_TIMES = {
    (63, 100): ((400, 400, 200, 400), (177, 12.7, 459, 243)),
    (63, 200): ((800, 1000, 200, 500), (527, 18.9, 339, 175)),
    (63, 400): ((4000, 5000, 200, 500), (1140, 32.2, 239, 119)),
    (127, 280): ((4000, 5000, 80, 150), (2630, 67.8, 718, 361)),
    (255, 400): ((13000, 15000, 50, 100), (4730, 207, 97.8, 56.7)),
    (511, 560): ((60000, 60000, 30, 150), (13300, 19700, 3.65, 1.99)),
    (1023, 800): ((200000, 200000, 20, 150), (90100, 61800, 0.53, 0.26)),
}
# The prior, and the thesis's autocorrelation time for each burn-in of the slice sampler.
THESIS_SLICES: dict[str, tuple[tuple[float, float, float], dict[int, float]]] = {
    "5.4": ((400, 1, 1), {10: 231.4, 20: 149.2, 40: 109.4, 100: 102.0, 200: 101.3}),
    "5.5a": ((400, 1.2, 1.2), {1: 41.9, 2: 33.3, 4: 23.4, 8: 18.3, 16: 15.8, 32: 14.6, 64: 14.8}),
    "5.5b": ((0.02, 1, 10), {1: 638, 2: 425, 4: 307, 8: 198, 16: 161, 32: 155, 64: 135}),
}
QUICK_SLICES = {"5.4": (10,), "5.5a": (1, 8), "5.5b": (4,)}
QUICK_COLUMNS = ((63, 100), (63, 400), (255, 400), (1023, 800))
# Each of two chains lasts this many of the thesis's autocorrelation times.
CHAIN_LENGTH_FACTOR = 80
# The direction of largest variance depends on the noise realization, and changes MH-Si's time by a
# factor of up to 40. So each time is the median over several realizations.
N_NOISE_DRAWS = 3
# On finer grids the levels left and right of the box tie for the largest variance. Step functions
# extend to the right, so the left level mixes far more slowly.
MIN_TIED_SIZE = 511
# The budget of single updates per table entry, by ``full``. Entries above it are skipped.
MAX_UPDATES = {False: 6e7, True: 1e9}


def _find_principal_directions(covariance: np.ndarray) -> list[np.ndarray]:
    """Return the direction of largest variance (5.1), or the two that tie for it."""
    size = len(covariance)
    if size < MIN_TIED_SIZE:
        return [np.linalg.eigh(covariance)[1][:, -1]]
    left = np.arange(size) < size // 2
    return [np.linalg.eigh(covariance * np.outer(side, side))[1][:, -1] for side in (left, ~left)]


def _make_tracer(
    problem: bayes.InverseProblem, settings: ScenarioSettings, one_unknown: bool = False
) -> Callable[[Sampler, int, int], list[np.ndarray]]:
    """Return a function that traces the `_find_principal_directions`, from equilibrium."""
    pilot = bayes.sample(problem, draws=2000, chains=2, keep=2000, **settings.sampling_options)
    covariance = np.cov(pilot.draws.reshape(-1, problem.size).T)
    covariance = np.diag(np.diag(covariance)) if one_unknown else covariance
    directions = enumerate(_find_principal_directions(covariance))
    features = {str(index): partial(np.inner, direction) for index, direction in directions}

    def sample_traces(sampler: Sampler, draws: int, burn_in: int) -> list[np.ndarray]:
        options = {"draws": draws, "burn_in": burn_in, "chains": 2, **settings.sampling_options}
        run = bayes.sample(problem, sampler, start=pilot.last, traces=features, **options)
        return [run.traces[name] for name in features]

    return sample_traces


def _make_problems(prior: Prior, settings: ScenarioSettings) -> list[bayes.InverseProblem]:
    first_seed = N_NOISE_DRAWS * settings.rng
    return [make_boxcar_problem(prior, first_seed + index) for index in range(N_NOISE_DRAWS)]


def _select_median_trace(traces: Iterable[np.ndarray]) -> np.ndarray:
    """Return the trace of median autocorrelation time."""
    ordered = sorted(traces, key=bayes.autocorrelation_time)
    return ordered[len(ordered) // 2]


def _measure_samplers(outcome: Outcome, size: int, lam: int) -> dict[str, list[float]]:
    """Add the rows of one (n, λ), and return each sampler's autocorrelation times."""
    settings, (burn_ins, taus), times, curves = outcome.settings, THESIS_TIMES[size, lam], {}, {}
    problems = _make_problems(bayes.total_variation(size, lam), settings)
    problems = problems if settings.full or size < MIN_TIED_SIZE else problems[:1]
    tracers = [_make_tracer(problem, settings) for problem in problems]
    cases = zip(SAMPLERS.items(), [*burn_ins, None], [*taus, None], strict=True)
    for (name, sampler), thesis_burn_in, thesis_time in cases:
        max_draws = MAX_UPDATES[settings.full] / size ** (2 if name == "MH-Iso" else 1)
        draws, burn_in = 4 * (thesis_burn_in or 50), None
        if 4 * draws <= max_draws:
            options = {"draws": 4, "burn_in": draws, "chains": 8, **settings.sampling_options}
            run = bayes.sample(problems[0], sampler, start=np.zeros(size), **options)
            burn_in = bayes.burn_in_length(run.burn_in_energy)
        min_time = 150 if (name, size) == ("MH-Si", 63) else 10
        draws = int(CHAIN_LENGTH_FACTOR * max(thesis_time or 0, min_time))
        warm_up = 300 if "MH" in name else 0
        runs = [trace(sampler, draws, warm_up) for trace in tracers[: int(max_draws / draws)]]
        median_traces = [_select_median_trace(traces) for traces in zip(*runs, strict=True)]
        if median_traces:
            times[name] = [bayes.autocorrelation_time(trace) for trace in median_traces]
            early = bayes.autocorrelation(median_traces[0])[:400]
            curves[name] = np.arange(len(early)), early
        time, tied, *_ = *map(measure_autocorrelation_time, median_traces), None, None
        outcome.add_row(
            "Tables 5.1 and 5.2: burn-in and autocorrelation time, in draws (-: not resolved)",
            {"n": size, "lam": lam, "sampler": name}
            | {"burn-in": burn_in, "thesis's burn-in": thesis_burn_in}
            | {"time": time, "along a tied direction": tied}
            | {"thesis's time": thesis_time, "noises": len(runs)},
        )
    if size == 255:
        outcome.figures["autocorrelation"] = plot_curves({"n = 255, λ = 400": curves}, label="lag")
    return times


def compare_samplers(outcome: Outcome) -> None:
    """Fill in Tables 5.1 and 5.2. A draw is ``n`` updates or proposals, as there."""
    times: dict[tuple[int, int, str], float] = {}
    thesis_ratios = defaultdict(list)
    for size, lam in THESIS_TIMES if outcome.settings.full else QUICK_COLUMNS:
        column = _measure_samplers(outcome, size, lam)
        times |= {(size, lam, name): max(values) for name, values in column.items()}
        for name, thesis_time in zip(("RSG", "SSG"), THESIS_TIMES[size, lam][1][2:], strict=True):
            # The thesis does not say which of two tied directions it took.
            ratios = np.divide(column[name], thesis_time)
            thesis_ratios[name].append(ratios[np.abs(np.log(ratios)).argmin()])
        check_name = f"RSG's autocorrelation time over the thesis's, n = {size}, lam = {lam}"
        outcome.add_check(check_name, thesis_ratios["RSG"][-1], at_least=1 / 3, at_most=3)
    check_name = "Metropolis slows as lam grows: MH-Si's time at 400 over that at 100"
    outcome.add_check(check_name, times[63, 400, "MH-Si"] / times[63, 100, "MH-Si"], at_least=1)
    for name, values in thesis_ratios.items():
        check_name = f"{name}'s autocorrelation time over the thesis's, geometric mean"
        outcome.add_check(check_name, np.exp(np.log(values).mean()), at_least=1 / 3, at_most=3)
    growth = {name: times[255, 400, name] / times[63, 100, name] for name in ("MH-Si", "RSG")}
    check_name = "autocorrelation time at n = 255 over that at n = 63"
    outcome.add_check(f"Metropolis slows: {check_name}", growth["MH-Si"], at_least=2)
    outcome.add_check(f"Gibbs does not: {check_name}", growth["RSG"], at_most=1)
    max_time = max(time for key, time in times.items() if key[2] == "multiscale")
    outcome.add_check("multiscale directions' autocorrelation time, at worst", max_time, at_most=3)


def compare_slice_steps(outcome: Outcome) -> None:
    """Fill in Tables 5.4, 5.5a and 5.5b: slice-within-RSG at ``n = 255``."""
    settings = outcome.settings
    for table in THESIS_SLICES if settings.full else QUICK_SLICES:
        (lam, p, q), thesis_times = THESIS_SLICES[table]
        prior, time = bayes.total_variation(255, lam, p=p, q=q), None
        problems, one_unknown = _make_problems(prior, settings), table == "5.5a"
        tracers = [_make_tracer(problem, settings, one_unknown) for problem in problems]
        for burn_in in thesis_times if settings.full else QUICK_SLICES[table]:
            sampler = bayes.Gibbs("random", "basis", split_slices=True, slice_steps=burn_in + 1)
            draws = int(CHAIN_LENGTH_FACTOR * thesis_times[burn_in])
            median_trace = _select_median_trace(trace(sampler, draws, 0)[0] for trace in tracers)
            time = measure_autocorrelation_time(median_trace)
            outcome.add_row(
                "Tables 5.4 and 5.5: autocorrelation time of slice-within-RSG",
                {"table": table, "p": p, "q": q, "slice burn-in": burn_in}
                | {"time": time, "thesis's time": thesis_times[burn_in]},
            )
        name = f"Table {table}: autocorrelation time over the thesis's, at the most slice steps"
        ratio = compute_ratio(time, thesis_times[burn_in])
        outcome.add_check(name, ratio, at_least=1 / 3, at_most=3)
