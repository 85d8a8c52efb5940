"""Measure the posterior on sources in the sample head, inverted on the template."""

import warnings
from time import process_time

import cyclopts
import mne
import numpy as np
from joblib import Parallel, delayed
from support.sample_data import WINDOW
from support.source_scores import format_summary, score_posterior
from support.wrong_head_cases import CAPS, SENSORS, draw_case, make_heads

import sourceimg

SNRS, SOURCE_COUNTS, N_TIMES = [10, 25, 80, 300, 1000], [1, 2, 2], 65


def run_case(case: int, seed: int) -> dict:
    mne.set_log_level("ERROR")
    warnings.simplefilter("ignore")  # convergence is counted below
    rng, sensors = np.random.default_rng([seed, case]), SENSORS[case % 6]
    snr, n_sources = SNRS[case // 6 % 5], SOURCE_COUNTS[case // 30 % 3]
    truth = draw_case(sensors, n_sources, N_TIMES, rng)
    peaks = 0.095 + rng.integers(2) * rng.uniform(-0.015, 0.015, (n_sources, 1))
    epochs = truth.make_epochs(snr * np.exp(-0.5 * ((truth.noise.times - peaks) / 0.02) ** 2))
    inst = epochs if rng.integers(2) else epochs.average()
    start = process_time()
    posterior = sourceimg.fit_hbm(inst, truth.forward, truth.noise_cov, rng=rng, n_jobs=1, **WINDOW)
    return {"sensors": sensors, "SNR": snr, "seconds": process_time() - start} | score_posterior(
        posterior, truth.positions, truth.forward["source_rr"]
    )


def main(cases: int = 270, seed: int = 5, n_jobs: int = -1):
    """Print results by sensors and SNR, and the reliability. Seeds 0 to 4 set the priors."""
    for cap in (None, *CAPS):
        make_heads(cap)
    rows = Parallel(n_jobs, verbose=1)(delayed(run_case)(case, seed) for case in range(cases))
    print(
        f"all: {format_summary(rows)}; median {np.median([row['seconds'] for row in rows]):.1f} s"
    )
    for key in ("sensors", "SNR"):
        for value in dict.fromkeys(row[key] for row in rows):
            print(f"{key} {value}: {format_summary([row for row in rows if row[key] == value])}")
    probabilities, is_correct = (
        np.concatenate([row[key] for row in rows]) for key in ("probabilities", "is_correct")
    )
    bins = np.digitize(probabilities, [0.5, 0.7, 0.9])
    for mask in (bins == index for index in np.unique(bins)):
        print(f"p {probabilities[mask].mean():.2f}: {is_correct[mask].sum()}/{mask.sum()} correct")


if __name__ == "__main__":
    cyclopts.run(main)
