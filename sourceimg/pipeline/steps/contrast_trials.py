"""Surrogate trials of a contrast, from which the HBM estimates noise as for a condition."""

from collections.abc import Sequence

import mne
import numpy as np


def make_contrast_trials(
    conditions: Sequence[mne.BaseEpochs], weights: Sequence[float]
) -> mne.EpochsArray:
    """Return trials whose mean is a contrast and whose variance gives its standard error.

    The contrast is ``sum(a_i x_i)`` over ``n`` trials, so trial ``i`` becomes the contrast plus
    ``n a_i`` times its residual. The conditions' ``selection`` tells which trials they share.
    """
    trial_ids = np.unique(np.concatenate([epochs.selection for epochs in conditions]))
    first = conditions[0]
    data = np.empty((len(trial_ids), len(first.ch_names), len(first.times)))
    mean_weights = np.zeros((len(trial_ids), len(conditions)))
    for column, epochs in enumerate(conditions):
        rows = np.searchsorted(trial_ids, epochs.selection)
        data[rows] = epochs.get_data(copy=False)
        mean_weights[rows, column] = 1 / len(rows)
    factors = mean_weights @ weights
    contrast = np.tensordot(factors, data, 1)
    groups = np.unique(mean_weights, axis=0, return_inverse=True)[1]
    for group in np.unique(groups):
        rows = np.flatnonzero(groups == group)
        # A residual from the mean of few trials is smaller than the noise.
        scale = len(data) * factors[rows[0]] * np.sqrt(len(rows) / max(len(rows) - 1, 1))
        data[rows] = contrast + scale * (data[rows] - data[rows].mean(axis=0))
    trials = mne.EpochsArray(data, first.info, tmin=first.tmin, proj=False, verbose="error")
    trials.baseline = first.baseline
    return trials
