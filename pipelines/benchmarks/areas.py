"""Measure the sources' areas on irregular patches of 3 to 40 cm², at 0.05 to 0.5 nAm/mm²."""

import warnings
from itertools import product

import cyclopts
import mne
import numpy as np
from joblib import Parallel, delayed
from scipy.spatial import KDTree
from support.cortex_cases import (
    SFREQ,
    SKULLS,
    TIMES,
    TMAX,
    TMIN,
    draw_source,
    make_template_forward,
    make_true_hemispheres,
    simulate_trials,
)
from support.sample_data import make_cortex_forward
from support.simulation import PEAK, WIDTH, make_sample_info

import sourceimg
from sourceimg.validation import TrueSource

FORWARDS = {"subject": make_cortex_forward, "template": make_template_forward}
SETUPS = list(product(FORWARDS, ("EEG", "MEG")))
AREAS, DENSITIES = (3e-4, 40e-4), (0.05e-3, 0.5e-3)
# A source above this probability and within this distance, in metres, of the patch detects it.
MIN_PROBABILITY, MAX_DISTANCE = 0.5, 0.02


def simulate_case(case: int, seed: int) -> tuple[dict, TrueSource, mne.Epochs]:
    """Return the traits, the patch and the trials. Area and density are log-uniform."""
    rng, (anatomy, sensors) = np.random.default_rng([seed, case]), SETUPS[case % len(SETUPS)]
    area, density = (np.exp(rng.uniform(*np.log(limits))) for limits in (AREAS, DENSITIES))
    patch = draw_source(area, area * density, rng.integers(len(SKULLS)), rng)
    time_course = np.exp(-0.5 * ((TIMES - PEAK) / WIDTH) ** 2)
    info = make_sample_info(sensors, SFREQ)[0]
    epochs = simulate_trials(info, [patch], time_course, rng.integers(2**32))
    return dict(anatomy=anatomy, sensors=sensors, area=area, density=density), patch, epochs


def score_sources(sources: list[sourceimg.Source], patch: TrueSource, area: float) -> dict:
    """Score the strongest source that detects the patch."""
    probable = [source for source in sources if source.probability > MIN_PROBABILITY]
    tree = KDTree(patch.positions)
    if not (matches := [item for item in probable if tree.query(item.pos)[0] < MAX_DISTANCE]):
        return {}
    lower, upper = matches[0].area_interval(0.9)
    return {
        "is_single": len(probable) == 1,
        "is_covered": lower <= area <= upper,
        "ratio": matches[0].area() / area,
        "width": upper / lower,
    }


def run_case(case: int, seed: int) -> dict:
    mne.set_log_level("ERROR")
    warnings.simplefilter("ignore")  # a fit that has not converged counts as it is
    traits, patch, epochs = simulate_case(case, seed)
    forward = FORWARDS[traits["anatomy"]]()
    posterior = sourceimg.fit_hbm(epochs, forward, tmin=TMIN, tmax=TMAX, rng=case, n_jobs=1)
    return traits | score_sources(posterior.sources, patch, traits["area"])


def format_summary(rows: list[dict]) -> str:
    if not (detected := [row for row in rows if "ratio" in row]):
        return f"0/{len(rows)} detected"
    is_single, is_covered, ratios, widths = (
        np.array([row[key] for row in detected])
        for key in ("is_single", "is_covered", "ratio", "width")
    )
    return (
        f"{len(detected)}/{len(rows)} detected, {is_single.mean():.0%} as one source, "
        f"{is_covered.mean():.0%} covered, median error factor "
        f"{np.exp(np.median(np.abs(np.log(ratios)))):.2f}, median ratio {np.median(ratios):.2f}, "
        f"interval ratio {np.median(widths):.1f}"
    )


def print_results(rows: list[dict]) -> None:
    print(f"all: {format_summary(rows)}")
    for setup in SETUPS:
        selected = [row for row in rows if (row["anatomy"], row["sensors"]) == setup]
        print(f"{', '.join(setup)}: {format_summary(selected)}")
    for lower, upper in ((3, 7), (7, 17), (17, 40)):
        selected = [row for row in rows if lower <= 1e4 * row["area"] < upper]
        print(f"{lower} to {upper} cm²: {format_summary(selected)}")


def main(cases: int = 200, seed: int = 1, n_jobs: int = -1):
    """Print the results by anatomy, sensors and area. Seed 0 set the priors."""
    for fill_cache in (make_true_hemispheres, *FORWARDS.values()):
        fill_cache()
    print_results(Parallel(n_jobs, verbose=1)(delayed(run_case)(i, seed) for i in range(cases)))


if __name__ == "__main__":
    cyclopts.run(main)
