"""Estimate each condition's waveforms with the sources' unit-gain filters."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ...inverse.hbm.posterior import Posterior
from ...inverse.problem import WhitenedProblem
from ...inverse.source import Source
from .measures import AmplitudeMeasure
from .trial_sets import TrialSet


def apply_filters(
    posterior: Posterior,
    problem: WhitenedProblem,
    sets: Sequence[TrialSet],
    set_weights: np.ndarray,
) -> tuple[tuple[Source, ...], np.ndarray]:
    """Return the sources, with the mean over all trials as their moment, and their goodness.

    ``set_weights`` is the fraction of each condition's trials in each set. The goodness has the
    shape (n_sources, n_conditions, n_times).
    """
    if not posterior.sources:
        return (), np.empty((0, len(set_weights), len(problem.samples)))
    # The error of the gain is common to the conditions, so it would hide their differences.
    waveforms = posterior._waveform_estimator.estimate_waveforms(
        sets, problem.evoked, problem.samples, has_gain_error=False
    )
    data = problem.whitener.matrix @ np.tensordot(
        set_weights, [item.mean[:, problem.samples] for item in sets], 1
    )
    moments = np.array(
        [[w._reweight_averages(row).moment[w.interval] for w in waveforms] for row in set_weights]
    )
    patterns = np.hstack([*data]) @ np.linalg.pinv(np.hstack([*moments]))
    energies = np.maximum(np.sum(data**2, axis=1), 1e-300)
    sources, goodness = [], []
    for index, (source, waveform) in enumerate(zip(posterior.sources, waveforms, strict=True)):
        residual = data - patterns[:, index, None] * moments[:, None, index]
        goodness.append(100 * np.maximum(1 - np.sum(residual**2, axis=1) / energies, 0))
        if AmplitudeMeasure.from_waveform(waveform, set_weights).polarity < 0:
            filters, waveform = -np.asarray(source.filters), waveform._negate_moment()
            source = replace(source, orientation=-source.orientation, filters=filters)
        sources.append(replace(source, goodness=goodness[-1].mean(axis=0))._with_waveform(waveform))
    return tuple(sources), np.array(goodness)
