"""Measure the posterior's calibration, with defaults, on simulations with real geometry."""

import warnings
from dataclasses import dataclass
from time import perf_counter

import cyclopts
import mne
import numpy as np
from joblib import Parallel, delayed
from scipy.optimize import linear_sum_assignment
from support.sample_data import WINDOW, make_cortex_forward, make_grid_forward
from support.simulation import (
    SENSORS,
    SNRS,
    SampleNoise,
    choose_sources,
    draw_patch,
    make_sample_info,
    make_true_sources,
    simulate_epochs,
)
from tqdm import tqdm

import sourceimg
from sourceimg.sensors.noise.covariance import baseline_covariance

# A true source is detected if a source this probable, and not matched to another, lies this near.
DETECTED, NEAR = 0.5, 0.03


@dataclass(frozen=True)
class Study:
    """Cases cycle through the sensors, the numbers of sources, and epochs or their average."""

    level: str
    n_sources: tuple[int, ...] = (1, 2, 3)
    step_mm: float = 10.0
    wrong_head: bool = False
    sfreq: float = 200.0
    patches: bool = False
    repeats: int = 1


STUDIES = {
    "weak": Study("weak"),
    "usual": Study("usual"),
    "very-strong": Study("very strong"),
    "wrong-head": Study("usual", wrong_head=True),
    "noise": Study("none", (1,)),
    "one-strong": Study("very strong", (1,)),
    "one-usual": Study("usual", (1,), repeats=5),
    "fine-grid": Study("usual", (1,), step_mm=6.0),
    "fast-sampling": Study("usual", (1,), sfreq=600.0),
    "patches": Study("usual", (1,), patches=True),
}


def compute_depth(position: np.ndarray, info: mne.Info) -> float:
    """The distance to the nearest sensor, as in the thesis."""
    sensors = np.array([channel["loc"][:3] for channel in info["chs"]])
    meg = mne.pick_types(info, meg=True)
    sensors[meg] = mne.transforms.apply_trans(info["dev_head_t"], sensors[meg])
    return np.linalg.norm(sensors - position, axis=1).min()


def run_case(study: Study, case: int, seed: list[int]) -> list[dict]:
    """Return one row for each true source."""
    mne.set_log_level("ERROR")
    rng = np.random.default_rng([*seed, case])
    sensors = list(SENSORS)[case % 3]
    n_sources = study.n_sources[case // 3 % len(study.n_sources)]
    as_epochs, bilateral = case // 9 % 2 == 0, n_sources > 1 and case // 18 % 2 == 0
    info, rows = make_sample_info(sensors, study.sfreq)
    head = (float(rng.choice([0.003, 0.012])), 0.003) if study.wrong_head else ()
    positions, topographies = make_true_sources(*head)
    indices = choose_sources(positions, n_sources, bilateral, rng)
    noise = SampleNoise.of(info, topographies[rows], rng)
    truth, fields, area = positions[indices], topographies[:, indices], None
    if study.patches:
        area = rng.uniform(2e-4, 10e-4)
        truth, fields = draw_patch(area, rng)
    epochs = simulate_epochs(noise, fields[rows], SNRS[study.level], bilateral, rng)
    forward = make_cortex_forward() if study.patches else make_grid_forward(study.step_mm)
    data, options = epochs if as_epochs else epochs.average(), {"extent": study.patches, **WINDOW}
    noise_cov = baseline_covariance(epochs)
    start = perf_counter()
    with warnings.catch_warnings(action="ignore"):  # counted below
        posterior = sourceimg.fit_hbm(data, forward, noise_cov, rng=rng, n_jobs=1, **options)
    detected = [source for source in posterior.sources if source.probability > DETECTED]
    shared = {
        "sensors": sensors,
        "epochs": as_epochs,
        "weight": 1 / n_sources,
        "seconds": perf_counter() - start,
        "converged": posterior.diagnostics.converged,
        "count right": len(detected) == n_sources,
        "any above 0.9": any(source.probability > 0.9 for source in detected),
    }
    grid = forward["source_rr"]
    errors = np.linalg.norm(
        truth[:, None] - np.reshape([item.pos for item in detected], (-1, 3)), axis=2
    )
    results = [shared | {"detected": False} for _ in truth]
    for true, match in zip(*linear_sum_assignment(np.minimum(errors, NEAR)), strict=True):
        if errors[true, match] < NEAR:
            source, nearest = (
                detected[match],
                grid[np.linalg.norm(grid - truth[true], axis=1).argmin()],
            )
            results[true] |= {
                "detected": True,
                "covered": np.linalg.norm(source.region(0.9) - nearest, axis=1).min() < 1e-6,
                "too deep": compute_depth(source.pos, info) > compute_depth(truth[true], info),
                "cm3": 1e6 * source.region_volume(0.9),
                "error mm": 1e3 * errors[true, match],
            }
            if area is not None:
                low, high = source.area_interval(0.9)
                results[true] |= {"area covered": low <= area <= high, "area high/low": high / low}
    return results


def format_summary(rows: list[dict]) -> str:
    """Format fractions of cases, true sources and detections, and median sizes and errors."""
    weights = [row["weight"] for row in rows]
    parts = [f"{round(sum(weights))} cases"]
    for key in ("converged", "count right", "any above 0.9"):
        parts.append(f"{key} {np.average([row[key] for row in rows], weights=weights):.3f}")
    for key in (
        "detected",
        "covered",
        "too deep",
        "cm3",
        "error mm",
        "area covered",
        "area high/low",
        "seconds",
    ):
        if values := [row[key] for row in rows if key in row]:
            is_fraction = isinstance(values[0], bool | np.bool_)
            parts.append(
                f"{key} {np.mean(values):.3f}" if is_fraction else f"{key} {np.median(values):.1f}"
            )
    return ", ".join(parts)


def main(*studies: str, cases: int = 204, seed: int = 1):
    """Run the named studies, or all. Defaults were tuned on seed 0."""
    for name in studies or STUDIES:
        study = STUDIES[name]
        make_grid_forward(study.step_mm), make_true_sources()
        # Studies of one level and count share their sources, so that they can be compared.
        stream = [seed, SNRS[study.level], len(study.n_sources)]
        tasks = [delayed(run_case)(study, case, stream) for case in range(cases * study.repeats)]
        results = tqdm(
            Parallel(-1, return_as="generator")(tasks), name, len(tasks), leave=False, disable=None
        )
        rows = [row for result in results for row in result]
        print(f"{name}: {format_summary(rows)}")
        for key, value in [
            *(("sensors", item) for item in SENSORS),
            ("epochs", True),
            ("epochs", False),
        ]:
            print(
                f"    {key} {value}: {format_summary([row for row in rows if row[key] == value])}",
                flush=True,
            )


if __name__ == "__main__":
    cyclopts.run(main)
