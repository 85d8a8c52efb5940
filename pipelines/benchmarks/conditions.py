"""Measure `fit_conditions` on simulated subjects, and on the MNE sample averages."""

import time
import warnings

import cyclopts
import mne
import numpy as np
from joblib import Parallel, delayed
from scipy import stats
from support.group_subjects import CENTRES, USUAL_SNR, WINDOW, simulate_conditions
from support.sample_data import RECORDING, make_grid_forward

import sourceimg

app = cyclopts.App()
# The trial counts, and the amplitude of the first source in a relative to b.
DESIGNS = {"null": ({"a": 20, "b": 80}, 1.0), "effect": ({"a": 40, "b": 40}, 1.4)}


def run_case(design: str, case: int, snr: float, averages: bool) -> dict:
    mne.set_log_level("ERROR")
    warnings.simplefilter("ignore")
    (counts, ratio), rng = DESIGNS[design], np.random.default_rng([case, len(design)])
    snrs = {"a": snr * np.array([ratio, 1]), "b": np.full(2, snr)}
    conditions, forward, filters = simulate_conditions(snrs, counts, rng)
    trials = (filters[0] @ epochs.get_data(**WINDOW) for epochs in conditions.values())
    ideal = stats.ttest_ind(*(values.mean(axis=1) for values in trials), alternative="greater")
    start, noise_cov = time.process_time(), None
    if averages:
        noise_cov = sourceimg.sensors.baseline_covariance(list(conditions.values()))
        conditions = {name: epochs.average() for name, epochs in conditions.items()}
    result = sourceimg.fit_conditions(conditions, forward, noise_cov, rng=rng, n_jobs=1, **WINDOW)
    record: dict = {"time": time.process_time() - start, "null": [], "latency": [], "found": False}
    record["ideal"] = ideal.pvalue < 0.025
    for item in result.compare_conditions("a", "b"):
        position = 1e-3 * sourceimg.Anatomy.of(forward).to_mni(item.source.pos)
        is_first = np.linalg.norm(position - CENTRES, axis=1).argmin() == 0
        lower, upper = item.amplitude.interval()
        if is_first and ratio != 1:
            record["found"] |= lower > 0
        else:
            record["null"].append(np.sign(lower) * (lower * upper > 0))
        record["latency"].append(np.prod(item.latency.interval()) > 0)
    return record


@app.command
def simulate(
    design: str,
    n_cases: int = 400,
    *,
    snr: float = USUAL_SNR,
    averages: bool = False,
    n_jobs: int = 1,
) -> None:
    """Count the 95% intervals that exclude zero; ``design`` is null or effect."""
    records = Parallel(n_jobs)(delayed(run_case)(design, i, snr, averages) for i in range(n_cases))
    null, latency = (np.concatenate([r[key] for r in records]) for key in ("null", "latency"))
    print(
        f"{design}, {n_cases} cases: effect found in {sum(r['found'] for r in records)}, and "
        f"with the ideal filter in {sum(r['ideal'] for r in records)}; of "
        f"{len(null)} unchanged sources, {np.sum(null > 0)} above and {np.sum(null < 0)} below "
        f"zero; {latency.sum():.0f} of {len(latency)} latencies differ; median "
        f"{np.median([r['time'] for r in records]):.1f} s a fit"
    )


@app.command
def sample(max_steps: int = 25_000) -> None:
    """Compare the ears and the visual fields in the full averages of the MNE sample data."""
    evokeds = mne.read_evokeds(
        sourceimg.fetch_dataset("mne_sample_full") / "MEG/sample/sample_audvis-ave.fif",
        baseline=(None, 0),
    )
    forward, noise_cov = make_grid_forward(7), mne.read_cov(RECORDING / "sample_audvis-cov.fif")
    for (left, right), tmin, tmax in ((evokeds[:2], 0.08, 0.11), (evokeds[2:], 0.07, 0.11)):
        conditions = {left.comment: left, right.comment: right}
        result = sourceimg.fit_conditions(
            conditions, forward, noise_cov, tmin=tmin, tmax=tmax, max_steps=max_steps, rng=0
        )
        print(" minus ".join(conditions), result.diagnostics)
        for comparison in result.compare_conditions(*conditions):
            print(f"  {comparison.source}\n    {comparison}")


if __name__ == "__main__":
    app()
