"""Count false positives in real noise: averages of real trials with random sign flips."""

from functools import partial
from itertools import product

import cyclopts
import mne
import numpy as np
from joblib import Parallel, delayed
from support.sample_data import (
    EVENTS,
    WINDOW,
    compute_n100_distances,
    load_covariances,
    load_sample_epochs,
    make_cortex_forward,
)

import sourceimg


def fit_flipped(epochs, forward, noise_cov, input_kind, signs):
    """Fit the trials with these signs, or only their average."""
    flipped = epochs.copy().apply_function(
        lambda data: data * signs[:, None, None], picks="all", channel_wise=False
    )
    data = flipped if input_kind == "epochs" else flipped.average()
    return sourceimg.fit_hbm(data, forward, noise_cov, rng=0, n_jobs=1, **WINDOW)


def draw_signs(groups, rng):
    """As many plus as minus signs in each group as its size allows, to cancel its response."""
    signs, balanced = np.empty(len(groups)), np.resize([1.0, -1.0], len(groups))
    for group in np.unique(groups):
        members = groups == group
        signs[members] = rng.permutation(balanced[: members.sum()])
    return signs


def evaluate_condition(stimuli, sensors, covariance, input_kind, n_cases, by_side, seed):
    """Count false sources, and check that the real N100 still shows."""
    mne.set_log_level("ERROR")
    epochs, noise_cov = (
        load_sample_epochs(stimuli).pick(sensors),
        load_covariances(stimuli)[covariance],
    )
    fit_with = partial(fit_flipped, epochs, make_cortex_forward(), noise_cov, input_kind)
    groups, rng = epochs.events[:, 2] * by_side, np.random.default_rng(seed)
    posteriors = (fit_with(draw_signs(groups, rng)) for _ in range(n_cases))
    n_false = sum(
        any(source.probability > 0.9 for source in posterior.sources) for posterior in posteriors
    )
    line = f"{stimuli} {'+'.join(sensors):8} {covariance:5} {input_kind:8}"
    line += f" false in {n_false}/{n_cases}"
    if stimuli == "auditory":
        real = fit_with(np.ones(len(epochs)))
        probabilities = [round(source.probability, 2) for source in real.sources]
        line += f"; N100 off by {compute_n100_distances(real).round(1)} mm, {probabilities}"
    return line


def main(*stimuli: str, by_side: bool = False, cases: int = 25, seed: int = 1):
    """Print one row for each case. Defaults were tuned on the auditory trials, with seed 0.

    With --by-side, signs are balanced within left and right stimuli. Without it, the difference
    between those two responses remains, and is a true source where it is large.
    """
    for condition in stimuli or EVENTS:
        load_covariances(condition)
    make_cortex_forward()
    rows = product(
        stimuli or EVENTS, [["meg"], ["meg", "eeg"]], ["own", "file"], ["epochs", "average"]
    )
    tasks = (
        delayed(evaluate_condition)(*condition, cases, by_side, [seed, index])
        for index, condition in enumerate(rows)
    )
    for line in Parallel(-1, return_as="generator")(tasks):
        print(line, flush=True)


if __name__ == "__main__":
    cyclopts.run(main)
