"""Compare priors on the Boxcar problem (thesis 5.2.2 to 5.2.5)."""

from collections import defaultdict
from functools import partial
from itertools import pairwise, product
from typing import Any

import numpy as np

from ... import bayes
from ..metrics import compute_relative_error
from ..outcome import Outcome, ScenarioSettings, TableRow
from ..panels import plot_curves
from .boxcar_model import make_boxcar, make_boxcar_problem, make_grid

# The λ that give q-TV the misfit of TV at λ = 200, for the MAP and the CM (thesis Table A.2).
# Its MAP column is geometric in q, so it lacks the 1/q of (4.96), which is put back here.
THESIS_LAMBDAS = {2: (105.9 / 2, 39.76), 5: (15.77 / 5, 1.553), 10: (0.6597 / 10, 0.01625)}
# The grid sizes of `check_grid_refinement`, each with its numbers of draws and of burn-in draws.
QUICK_GRIDS = dict.fromkeys((63, 255, 1023), (600, 400)) | dict.fromkeys((4095, 16383), (300, 100))
FULL_GRIDS = QUICK_GRIDS | {65535: (300, 100)}
QUICK_HYPERMODEL_SIZES, FULL_HYPERMODEL_SIZES = (63, 255), (63, 255, 1023)
P_TV_CASES = tuple(product((1.4, 1.0, 0.8), ("MAP", "CM")))
# The draws per chain for each CM of the search for λ.
SEARCH_DRAWS = 500


class _Curves(defaultdict):
    """Panels of functions on the unit interval, each with the true one."""

    def __init__(self) -> None:
        super().__init__(lambda: {"truth": (make_grid(1023), make_boxcar(1023))})

    def add_curve(self, title: str, label: str, values: np.ndarray) -> None:
        self[title][label] = make_grid(len(values)), values


def _sample_posterior(
    problem: bayes.InverseProblem, settings: ScenarioSettings, **options: Any
) -> bayes.Samples:
    # On fine grids the prior dominates each increment, so the step basis mixes well. It needs a
    # random scan, because in a systematic scan adjacent updates cancel.
    sampler = bayes.Gibbs() if problem.size < 1000 else bayes.Gibbs("random", "basis")
    return bayes.sample(problem, sampler, chains=2, **settings.sampling_options | options)


def _compute_max_ratio(gaps: list[float]) -> float:
    """Return the largest ratio of consecutive ``gaps``, which is below 1 if they decrease."""
    return max(later / earlier for earlier, later in pairwise(gaps))


def _compute_gaussian_gap(cm: np.ndarray, lam: float, rng: int) -> float:
    """Return the relative distance from a TV CM to the CM of an equal-variance Gaussian prior."""
    limit = make_boxcar_problem(bayes.total_variation(len(cm), lam**2 / 4, p=2), rng)
    return compute_relative_error(cm, bayes.cgls(limit).u)


def _evaluate_grid(
    size: int, settings: ScenarioSettings, curves: _Curves, coarser: np.ndarray | None
) -> tuple[TableRow, np.ndarray]:
    """Return a grid's row of the table, and its 2-TV CM, which the next grid compares with."""
    growing, modes, runs = 25 * np.sqrt(size + 1), [], []
    priors = {"TV, λ ∝ √n": (growing, 1), "TV, λ = 200": (200, 1), "2-TV, λ = 100": (100, 2)}
    draws, burn_in = (FULL_GRIDS if settings.full else QUICK_GRIDS)[size]
    for name, (lam, q) in priors.items():
        problem = make_boxcar_problem(bayes.total_variation(size, lam, q=q), settings.rng)
        modes.append(bayes.map_estimate(problem).u)
        curves.add_curve(f"MAP; {name}", f"n = {size}", modes[-1])
        runs.append(_sample_posterior(problem, settings, draws=draws, burn_in=burn_in))
        curves.add_curve(f"CM; {name}", f"n = {size}", runs[-1].cm)
    squared = runs[2].cm
    change = None if coarser is None else compute_relative_error(squared[3::4], coarser)
    return {
        "n": size,
        "growing: MAP's range": float(np.ptp(modes[0])),
        "growing: gap": _compute_gaussian_gap(runs[0].cm, growing, settings.rng),
        "fixed: MAP's range": float(np.ptp(modes[1])),
        "fixed: CStd": float(np.median(runs[1].cstd)),
        "2-TV: MAP's range": float(np.ptp(modes[2])),
        "2-TV: CStd": float(np.median(runs[2].cstd)),
        "2-TV: CM's change": change,
        # 2-TV acts as TV with a λ of 2 · 100 · TV(u), under which TV(u) is about n / λ.
        "2-TV: gap": _compute_gaussian_gap(squared, np.sqrt(200 * size), settings.rng),
    }, squared


def check_grid_refinement(outcome: Outcome) -> None:
    """Check that TV is not discretization invariant (Lassas and Siltanen 2004), but 2-TV is."""
    settings, curves, squared = outcome.settings, _Curves(), None
    title = "TV with growing and fixed lam, and 2-TV (gap: CM to its Gaussian limit)"
    for size in FULL_GRIDS if settings.full else QUICK_GRIDS:
        row, squared = _evaluate_grid(size, settings, curves, squared)
        outcome.add_row(title, row)
    outcome.figures["grids"] = plot_curves(curves)
    columns = {column: [row[column] for row in outcome.tables[title]] for column in row}
    gaps, ranges = columns["growing: gap"], columns["growing: MAP's range"]
    fixed_stds, squared_stds = columns["fixed: CStd"], columns["2-TV: CStd"]
    range_change = np.ptp(columns["fixed: MAP's range"])
    fixed_ratio, growth = fixed_stds[-2] / fixed_stds[-1], squared_stds[-1] / squared_stds[-2]
    limits = {
        "growing lam: the CM converges, largest ratio of gaps": (_compute_max_ratio(gaps), 0.95),
        "growing lam: the MAP flattens, finest over coarsest": (ranges[-1] / ranges[0], 0.7),
        "fixed lam: the MAP keeps its range, to within": (range_change, 0.01),
        "fixed lam: the CStd diverges, last but one over last": (fixed_ratio, 1 / 1.5),
        "2-TV: the CM's change on the last grid": (columns["2-TV: CM's change"][-1], 0.05),
        "2-TV: the CStd converges, growth on the last grid": (growth, 1.1),
    }
    if settings.full:  # the gaps fall as 1/n, and exceed 2% on coarser grids
        limits["growing lam: the CM's gap to its Gaussian limit"] = gaps[-1], 0.02
        limits["2-TV: the CM's gap to its Gaussian limit"] = columns["2-TV: gap"][-1], 0.02
    for check_name, (value, maximum) in limits.items():
        outcome.add_check(check_name, value, at_most=maximum)


def compare_priors(outcome: Outcome) -> None:
    """Compare q-TV and p-TV priors at the misfit that TV has for ``λ = 200``."""
    settings, curves = outcome.settings, _Curves()
    tv = make_boxcar_problem(bayes.total_variation(63, 200), settings.rng)
    misfit, errors = tv.misfit(bayes.admm(tv, tolerance=1e-6).u), {}
    estimators = {
        "MAP": lambda problem: bayes.map_estimate(problem, **settings.sampling_options).u,
        "CM": lambda problem: _sample_posterior(problem, settings, draws=SEARCH_DRAWS).cm,
    }
    fit = partial(bayes.discrepancy_principle, misfit=misfit, tolerance=0.03)
    for q, thesis_lams in THESIS_LAMBDAS.items():
        for (name, estimator), thesis_lam in zip(estimators.items(), thesis_lams, strict=True):
            lam, estimate = fit(tv.with_prior(bayes.total_variation(63, 1.0, q=q)), estimator)
            curves.add_curve(f"{name}; q-TV", f"q = {q}", estimate)
            row = {"q": q, "estimate": name, "lam": lam, "thesis's lam": thesis_lam}
            outcome.add_row("Table A.2: lam of q-TV at equal misfit", row)
            check_name = f"Table A.2: the {name}'s lam over the thesis's, q = {q}"
            outcome.add_check(check_name, lam / thesis_lam, at_least=2 / 3, at_most=1.5)
    for p, name in P_TV_CASES:
        lam, estimate = fit(tv.with_prior(bayes.total_variation(63, 200, p=p)), estimators[name])
        curves.add_curve(f"{name}; p-TV", f"p = {p}", estimate)
        errors[name, p] = compute_relative_error(estimate, make_boxcar(63))
        row = {"p": p, "estimate": name, "lam": lam, "error": errors[name, p]}
        outcome.add_row("p-TV at equal misfit", row)
    outcome.figures["exponents"] = plot_curves(curves)
    ratio = errors["CM", 0.8] / errors["CM", 1.4]
    outcome.add_check("p-TV: the CM's error at p = 0.8 over that at 1.4", ratio, at_most=1)


def check_hypermodel(outcome: Outcome) -> None:
    """Show that the ℓ2 hypermodel on increments keeps edges and contrast on every grid."""
    settings, curves, contrasts, fractions = outcome.settings, _Curves(), [], []
    for size in FULL_HYPERMODEL_SIZES if settings.full else QUICK_HYPERMODEL_SIZES:
        increments = bayes.differences(size)
        hyperprior = bayes.InverseGamma(0.5, 1e-10)
        problem = make_boxcar_problem(bayes.Hypermodel(increments, hyperprior), settings.rng)
        # Marginalizing the variances gives the Cauchy prior (3.52), whose chain mixes faster.
        implicit = problem.with_prior(bayes.cauchy(increments, hyperprior.beta))
        options = {"draws": 2000, "burn_in": 2000, "chains": 2, **settings.sampling_options}
        cm = bayes.sample(implicit, **options).cm
        near_mean = bayes.alternate(problem, cm).u
        curves.add_curve("NM", f"n = {size}", near_mean)
        curves.add_curve("CM", f"n = {size}", cm)
        jumps = np.abs(np.diff(near_mean))
        contrasts.append(float(near_mean[size // 2] - np.median(near_mean)))
        fractions.append(float(np.sort(jumps)[-4:].sum() / jumps.sum()))
        row = {"n": size, "contrast": contrasts[-1], "variation in four jumps": fractions[-1]}
        outcome.add_row("The hypermodel's NM estimate", row)
    outcome.figures["hypermodel"] = plot_curves(curves)
    contrast_loss = np.abs(np.subtract(contrasts, 1)).max()
    outcome.add_check("hypermodel: the NM's loss of contrast", contrast_loss, at_most=0.04)
    outcome.add_check("hypermodel: the NM's variation in four jumps", min(fractions), at_least=0.9)
