"""Measure waveform bands, latency intervals and the order of two sources, in wrong heads."""

import warnings
from collections import defaultdict

import cyclopts
import mne
import numpy as np
from joblib import Parallel, delayed
from scipy.optimize import linear_sum_assignment
from support.wrong_head_cases import SENSORS, draw_case, make_heads

import sourceimg

# The sensors are those with real background. Four of five cases have two sources.
N_SENSOR_SETS, SNRS, SOURCE_COUNTS = 4, [10, 25, 80], [2, 2, 1, 2, 2]
N_TIMES, DELAY, INTERVAL = 111, 0.02, {"tmin": 0.0, "tmax": 0.3}
FINE_SFREQ = 2000
FINE_TIMES = np.arange(-FINE_SFREQ // 2, FINE_SFREQ) / FINE_SFREQ
# A sample is inside the response if the true moment is above this fraction of its peak.
RESPONSE_FRACTION = 0.1
MAX_DISTANCE = 0.03


def draw_time_course(rng) -> np.ndarray:
    """Draw an asymmetric peak of height one and a slower opposite wave, low-passed at 40 Hz."""
    times, rise = FINE_TIMES - rng.uniform(0.08, 0.13), rng.uniform(0.01, 0.025)
    values = np.exp(-0.5 * (times / np.where(times < 0, rise, rng.uniform(1, 2) * rise)) ** 2)
    values -= rng.uniform(0, 0.5) * np.exp(-0.5 * (times / rise / 1.5 - 3) ** 2)
    values = mne.filter.filter_data(values, FINE_SFREQ, None, 40)
    return values / values.max()


def simulate_case(case: int, seed: int) -> tuple:
    """Return the labels, the data, the truth, and the sources' SNR at `FINE_TIMES`."""
    rng, sensors = np.random.default_rng([seed, case]), SENSORS[case % N_SENSOR_SETS]
    snr, n_sources = SNRS[case % len(SNRS)], SOURCE_COUNTS[case % len(SOURCE_COUNTS)]
    truth, time_course = draw_case(sensors, n_sources, N_TIMES, rng), draw_time_course(rng)
    snrs = snr * np.array([time_course, np.roll(time_course, round(DELAY * FINE_SFREQ))])
    snrs = snrs[:n_sources] * rng.uniform(0.7, 1.4, (n_sources, 1))
    epochs = truth.make_epochs([np.interp(truth.noise.times, FINE_TIMES, row) for row in snrs])
    inst, kind = (epochs, "trials") if rng.integers(2) else (epochs.average(), "average")
    return (sensors, f"SNR {snr}", kind), inst, truth, snrs


def score_sources(sources, truth, snrs: np.ndarray) -> dict[str, list]:
    """Score the sources above 0.5 that match a true one within `MAX_DISTANCE`."""
    sources = [source for source in sources if source.probability > 0.5]
    positions = np.reshape([source.pos for source in sources], (-1, 3))
    distances = np.linalg.norm(truth.positions[:, None] - positions, axis=2).clip(max=MAX_DISTANCE)
    scores, matches = defaultdict(list), []
    for true, index in zip(*linear_sum_assignment(distances), strict=True):
        if distances[true, index] == MAX_DISTANCE:
            continue
        matches.append(source := sources[index])
        waveform, snr = source.waveform, snrs[true]
        scale = truth.unit_moments[true] * truth.normals[true] @ source.orientation
        values, (lower, upper) = np.interp(waveform.times, FINE_TIMES, snr), waveform.band(0.9)
        is_covered = (lower < scale * values) & (scale * values < upper)
        is_inside = np.abs(values) > RESPONSE_FRACTION * snr.max()
        scores["band inside"].append(is_covered[is_inside].mean())
        scores["band outside"].append(is_covered[~is_inside].mean())
        peak = snr.argmax()
        onset = np.flatnonzero(snr[:peak] < snr[peak] / 2)[-1] + np.arange(2)
        for name, quantity, expected in (
            ("onset", waveform.onset, np.interp(snr[peak] / 2, snr[onset], FINE_TIMES[onset])),
            ("peak latency", waveform.peak_latency, FINE_TIMES[peak]),
            ("peak amplitude", waveform.peak_amplitude, scale * snr[peak]),
        ):
            lower, upper = quantity.interval(0.9)
            scores[name].append(lower < expected < upper)
            width = (upper - lower) / (abs(expected) if name == "peak amplitude" else 1e-3)
            scores[f"{name} width"].append(width)
    scores["found"] = [index < len(matches) for index in range(len(snrs))]
    if len(snrs) == 2:
        onsets = [source.waveform.onset.median for source in matches]
        is_ordered = len(matches) == 2 and onsets[0] < onsets[1]
        scores["order of all pairs"] = [is_ordered]
        scores["order of found pairs"] = [is_ordered] * (len(matches) == 2)
    return scores


def run_case(case: int, seed: int) -> tuple[tuple[str, ...], dict[str, list]]:
    mne.set_log_level("ERROR")
    warnings.simplefilter("ignore")  # convergence is counted below
    labels, inst, truth, snrs = simulate_case(case, seed)
    posterior = sourceimg.fit_hbm(
        inst, truth.forward, truth.noise_cov, rng=case, n_jobs=1, **INTERVAL
    )
    scores = score_sources(posterior.sources, truth, snrs)
    return labels, scores | {"converged": [posterior.diagnostics.converged]}


def print_scores(rows: list) -> None:
    """Print mean frequencies, and the median widths in ms or relative to the amplitude."""
    for label in ("all", *sorted({label for labels, _ in rows for label in labels})):
        pooled = defaultdict(list)
        for scores in (scores for labels, scores in rows if label in ("all", *labels)):
            for name, values in scores.items():
                pooled[name] += values
        cells = [
            f"{name} {np.median(values):.2g}"
            if name.endswith("width")
            else f"{name} {np.mean(values):.0%} of {len(values)}"
            for name, values in sorted(pooled.items())
            if values
        ]
        print(f"{label}: {', '.join(cells)}")


def main(cases: int = 200, seed: int = 1, n_jobs: int = -1):
    """Print the coverage of 90% intervals by sensors, SNR and input. Seed 0 set the priors."""
    make_heads(None)
    print_scores(Parallel(n_jobs, verbose=1)(delayed(run_case)(i, seed) for i in range(cases)))


if __name__ == "__main__":
    cyclopts.run(main)
