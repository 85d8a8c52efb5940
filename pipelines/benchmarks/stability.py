"""Count the confident sources that recur after a low-pass, in other trials, or in other sensors.

Each comparison is of two default fits. A source above 0.9 in either fit has recurred if its 90%
credible region shares a location with that of a source above 0.5 in the other. The columns are:

  confident   sources above 0.9, in both fits together
  recurred    those of them that recurred
  strictly    those that recurred in a source that is also above 0.9
  nearby      those with a source above 0.5 within 30 mm in the other fit, overlapping or not
  unconverged comparisons in which a fit did not converge; they are counted all the same
"""

import warnings
from collections import Counter, defaultdict
from functools import cache, partial
from typing import Literal, get_args

import cyclopts
import mne
import numpy as np
from joblib import Parallel, delayed
from scipy.spatial.distance import cdist
from support.sample_data import (
    load_covariances,
    load_sample_epochs,
    make_cortex_forward,
)

import sourceimg
from sourceimg import sensors

Dataset = Literal["sub-015", "sub-016", "sub-017", "sub-018", "sub-019", "eeglab", "sample", "full"]
LOWPASS_FREQUENCIES = (30, 20)
P3_WINDOW, EARLY_VISUAL_WINDOW, EEGLAB_WINDOW = (0.35, 0.42), (0.1, 0.15), (0.17, 0.21)
ERP_CORE_CASES = [
    ("target", P3_WINDOW),
    ("standard", P3_WINDOW),
    ("difference", P3_WINDOW),
    ("target", EARLY_VISUAL_WINDOW),
    ("standard", EARLY_VISUAL_WINDOW),
]
SAMPLE_CASES = [("auditory", (0.08, 0.11)), ("visual", (0.08, 0.11)), ("visual", (0.15, 0.19))]
FULL_SAMPLE_CASES = [
    *((f"{side} Auditory", (0.08, 0.11)) for side in ("Left", "Right")),
    *((f"{side} visual", (0.07, 0.11)) for side in ("Left", "Right")),
]
NEARBY_DISTANCE = 0.03
COLUMNS = ("confident", "recurred", "strictly", "nearby", "unconverged")


def count_recurrences(first: sourceimg.Posterior, second: sourceimg.Posterior) -> Counter:
    """Return the counts of COLUMNS for two fits on the same locations."""
    counts = Counter(unconverged=int(not all(fit.diagnostics.converged for fit in (first, second))))
    for posterior, other in ((first, second), (second, first)):
        candidates = [source for source in other.sources if source.probability > 0.5]
        for source in (source for source in posterior.sources if source.probability > 0.9):
            matches = [x for x in candidates if cdist(source.region(), x.region()).min() < 1e-6]
            distances = [np.linalg.norm(source.pos - x.pos) for x in candidates]
            counts.update(
                confident=1,
                recurred=int(bool(matches)),
                strictly=int(any(match.probability > 0.9 for match in matches)),
                nearby=int(min(distances, default=np.inf) < NEARBY_DISTANCE),
            )
    return counts


def fit_window(inst, forward, noise_cov, window, seed):
    with warnings.catch_warnings(action="ignore"):  # convergence is counted
        return sourceimg.fit_hbm(
            inst, forward, noise_cov, tmin=window[0], tmax=window[1], rng=seed, n_jobs=1
        )


def fit_trials(epochs, forward, window, seed):
    """Fit ``epochs`` with the covariance of their own baseline."""
    return fit_window(epochs, forward, sensors.baseline_covariance(epochs), window, seed)


def compare_lowpass(fit_filtered) -> dict[str, Counter]:
    """Compare ``fit_filtered(None)`` with ``fit_filtered(lowpass)`` at each frequency."""
    reference = fit_filtered(None)
    return {
        f"{lowpass} Hz low-pass": count_recurrences(reference, fit_filtered(lowpass))
        for lowpass in LOWPASS_FREQUENCIES
    }


def compare_halves(epochs, forward, window, seed) -> dict[str, Counter]:
    """Compare the odd with the even trials."""
    halves = (fit_trials(epochs[start::2], forward, window, seed) for start in (0, 1))
    return {"halves": count_recurrences(*halves)}


def compare_erp_core(subject, condition, window, seed):
    stored = mne.read_evokeds(
        sourceimg.fetch_dataset("erp_core_p3") / f"{subject}_ses-P3_task-P3_ave.fif"
    )
    indices = sensors.choose_averages(stored, ["*/target*", "*non-target*"])
    forward = sourceimg.template_forward(stored[0].info)

    def fit_filtered(lowpass):
        averages = [stored[index].copy() for index in indices]
        averages = [average.filter(None, lowpass) if lowpass else average for average in averages]
        evokeds = dict(zip(("target", "standard"), averages, strict=True))
        evokeds["difference"] = sensors.make_contrast(evokeds, {"target": 1, "standard": -1})
        noise_cov = sensors.average_covariance(averages)
        return fit_window(evokeds[condition], forward, noise_cov, window, seed)

    return compare_lowpass(fit_filtered)


@cache
def load_eeglab_epochs(lowpass):
    """The trials from 0.5 Hz to ``lowpass`` (40 Hz if None), with one blink component removed."""
    directory = sourceimg.fetch_dataset("eeglab")
    raw = sensors.open_recording(directory / "test_raw.set").load_data()
    montage = sensors.read_positions(directory / "test_chans.locs")
    sensors.set_up_channels(raw, montage=montage, match="order")
    projectors, band = sensors.blink_projectors(raw), sensors.Band(0.5, lowpass or 40)
    epochs = sensors.make_epochs(raw, "square", tmin=-0.2, tmax=0.6, band=band)
    return sensors.apply_projectors(sensors.set_reference(epochs), projectors)


def compare_eeglab(condition, window, seed):
    epochs = load_eeglab_epochs(None)[condition]
    forward = sourceimg.template_forward(epochs.info)
    return compare_lowpass(
        lambda lowpass: fit_trials(load_eeglab_epochs(lowpass)[condition], forward, window, seed)
    ) | compare_halves(epochs, forward, window, seed)


def compare_sample(condition, window, seed):
    epochs, forward = load_sample_epochs(condition), make_cortex_forward()
    noise_cov = load_covariances(condition)["file"]
    fits = (
        fit_window(epochs.copy().pick(kind), forward, noise_cov, window, seed)
        for kind in ("eeg", "meg")
    )
    counts = count_recurrences(*fits)
    return {"EEG against MEG": counts} | compare_halves(epochs, forward, window, seed)


def compare_full_sample(condition, window, seed):
    """The averages of 55 to 67 trials, in which EEG alone finds most sources."""
    path = sourceimg.fetch_dataset("mne_sample_full") / "MEG/sample/sample_audvis-ave.fif"
    evoked, noise_cov = mne.read_evokeds(path, condition, (None, 0)), load_covariances()["file"]
    fits = (
        fit_window(evoked.copy().pick(kind), make_cortex_forward(), noise_cov, window, seed)
        for kind in ("eeg", "meg")
    )
    return {"EEG against MEG": count_recurrences(*fits)}


def run_case(dataset, condition, window, seed):
    """Return the case's label, and its counts by comparison."""
    mne.set_log_level("ERROR")
    functions = {"eeglab": compare_eeglab, "sample": compare_sample, "full": compare_full_sample}
    compare_fits = functions.get(dataset, partial(compare_erp_core, dataset))
    label = f"{dataset} {condition} {1e3 * window[0]:g}-{1e3 * window[1]:g} ms"
    return label, compare_fits(condition, window, seed)


def print_row(label: str, comparison: str, cells) -> None:
    print(f"{label:32}{comparison:16}", *(f"{cell:>11}" for cell in cells), flush=True)


def main(*datasets: Dataset, cases: int | None = None, seed: int = 0, n_jobs: int = -1):
    """Print one row for each comparison, then the totals. All data sets take 105 fits.

    With --cases, only that many of each data set's conditions and windows are fitted.
    """
    by_dataset = {
        "eeglab": [("square", EEGLAB_WINDOW), ("square", P3_WINDOW)],
        "sample": SAMPLE_CASES,
        "full": FULL_SAMPLE_CASES,
    }
    tasks = [
        delayed(run_case)(dataset, *case, seed)
        for dataset in datasets or get_args(Dataset)
        for case in by_dataset.get(dataset, ERP_CORE_CASES)[:cases]
    ]
    totals = defaultdict(Counter)
    print_row("case", "comparison", COLUMNS)
    for label, comparisons in Parallel(n_jobs, return_as="generator")(tasks):
        for comparison, counts in comparisons.items():
            print_row(label, comparison, (counts[column] for column in COLUMNS))
            totals[comparison].update(counts)
    for comparison, counts in totals.items():
        fraction = f"{counts['recurred'] / counts['confident']:.0%}" if counts["confident"] else "-"
        print_row(f"total: {fraction} recurred", comparison, (counts[name] for name in COLUMNS))


if __name__ == "__main__":
    cyclopts.run(main)
