"""Fit one set of sources to several conditions, with a waveform for each."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import mne
import numpy as np

from ..._utils.docs import fill_doc
from ..._utils.parallel import thread_pool
from ..._utils.warnings import DataWarning, HeadModelWarning
from ...head.compatibility import describe_sensor_mismatch
from ...inverse.hbm.fit import make_hbm_problem, sample_columns
from ...inverse.options import DEFAULT_MAX_STEPS, HBMOptions
from ...inverse.orientation import Loose
from ...inverse.problem import EvokedOrEpochs, WhitenedProblem, emit_warning
from ...sensors.noise.covariance import baseline_covariance
from ...sensors.noise.samples import pick_good_channels
from ...sensors.noise.whitening import Rank
from ...sensors.preprocessing.channel_selection import check_same_channels
from .filtering import apply_filters
from .measures import AmplitudeMeasure
from .noise import collect_residuals, estimate_temporal_modes
from .result import ConditionsResult
from .trial_sets import list_trial_records, load_conditions, split_trial_sets

MAX_SAMPLES = 2000


@fill_doc
def fit_conditions(
    conditions: Mapping[str, EvokedOrEpochs],
    forward: mne.Forward,
    noise_cov: mne.Covariance | None = None,
    *,
    tmin: float | None = None,
    tmax: float | None = None,
    loose: Loose = "auto",
    rank: Rank = None,
    weights: np.ndarray | None = None,
    extent: bool = False,
    max_steps: int = DEFAULT_MAX_STEPS,
    rng: int | np.random.Generator | None = None,
    n_jobs: int | None = None,
) -> ConditionsResult:
    """Fit one set of sources to all conditions, and estimate each condition's waveforms.

    Parameters
    ----------
    conditions : dict of mne.Epochs | mne.Evoked
        Two or more conditions by name, uncropped and with the same times. Epochs are preferred:
        their trials measure the noise. They may share trials. The channels that are good in all
        conditions are used.
    %(forward)s
    %(noise_cov)s
    %(tmin_tmax)s
    %(loose)s
    %(rank)s
    %(weights)s
    %(extent)s
    %(max_steps)s
    %(rng)s
    %(n_jobs)s

    Returns
    -------
    result : ConditionsResult
        The shared sources, with their waveforms and amplitudes by condition.

    Examples
    --------
    >>> conditions = {"left": epochs["left"], "right": epochs["right"]}
    >>> result = sourceimg.fit_conditions(conditions, forward, tmin=0.08, tmax=0.12, rng=0)
    >>> result.compare_conditions("left", "right")[0].probability_greater
    """
    options = HBMOptions.from_mapping(locals())
    return sample_conditions(conditions, forward, noise_cov, options, n_jobs)


def _make_pooled_problem(
    conditions: dict[str, EvokedOrEpochs],
    forward: mne.Forward,
    noise_cov: mne.Covariance | None,
    options: HBMOptions,
) -> WhitenedProblem:
    """Return the problem of the mean over all trials, on the channels that all conditions have."""
    averages = [i if isinstance(i, mne.Evoked) else i.average() for i in conditions.values()]
    info, counts = pick_good_channels([e.info for e in averages])[0], [e.nave for e in averages]
    data = np.average([e.get_data(info.ch_names) for e in averages], axis=0, weights=counts)
    pooled = mne.EvokedArray(data, info, nave=sum(counts), verbose="error")
    pooled.shift_time(averages[0].times[0], relative=False).baseline = averages[0].baseline
    problem = make_hbm_problem(pooled, forward, noise_cov, options)
    if len(problem.samples) > MAX_SAMPLES:
        raise ValueError(
            f"The window has {len(problem.samples)} samples, over the limit of {MAX_SAMPLES}; set "
            "tmin and tmax, or decimate the data."
        )
    for name, evoked in list(zip(conditions, averages, strict=True))[1:]:
        try:
            check_same_channels(evoked.info, problem.evoked.info, problem.whitener.projector)
        except ValueError as error:
            raise ValueError(f"conditions[{name!r}] differs from the first: {error}") from None
        if mismatch := describe_sensor_mismatch(forward, evoked.info):
            emit_warning(HeadModelWarning(f"{name}: {mismatch}"))
        if evoked.baseline != pooled.baseline:
            message = (
                f"{name!r} has baseline={evoked.baseline} and the first condition "
                f"{pooled.baseline}, which alone can cause a difference; use the same baseline."
            )
            emit_warning(DataWarning(message))
    return problem


def sample_conditions(
    conditions: Mapping[str, EvokedOrEpochs],
    forward: mne.Forward,
    noise_cov: mne.Covariance | None,
    options: HBMOptions,
    n_jobs: int | None,
    metadata: Sequence[dict[str, Any]] = (),
) -> ConditionsResult:
    """Run `fit_conditions` with validated options; see `list_trial_records` for ``metadata``."""
    conditions = load_conditions(conditions)
    epochs = {name: inst for name, inst in conditions.items() if isinstance(inst, mne.BaseEpochs)}
    with thread_pool(n_jobs):
        if noise_cov is None and epochs:
            noise_cov = baseline_covariance(list(epochs.values()))
        problem = _make_pooled_problem(conditions, forward, noise_cov, options)
        info, samples = problem.evoked.info, problem.samples
        sets = split_trial_sets(conditions, info.ch_names)
        residuals, nave = collect_residuals(sets, samples), problem.evoked.nave
        whitener = estimate_temporal_modes(problem, sets, residuals).whitener / np.sqrt(nave)
        # Each column has the noise of the pooled average; a source need not have one sign in all.
        columns = np.hstack([np.sqrt(s.count) * s.mean[:, samples] @ whitener for s in sets])
        evoked = mne.EvokedArray(columns, info, nave=nave, verbose="error")
        to_samples, scales = np.linalg.pinv(whitener), np.sqrt([[s.count] for s in sets])
        posterior = sample_columns(
            replace(problem, evoked=evoked, samples=np.arange(columns.shape[1])),
            forward,
            options,
            n_jobs,
            lambda moments: np.abs(moments.reshape(len(sets), -1) @ to_samples / scales).max(),
            None if residuals is None else np.hstack(residuals @ whitener).T,
        )
        counts = np.array([[s.count * (name in s.conditions) for s in sets] for name in conditions])
        set_weights = counts / counts.sum(axis=1, keepdims=True)
        sources, goodness = apply_filters(posterior, problem, sets, set_weights)
        measures = [AmplitudeMeasure.from_waveform(s._get_waveform(), set_weights) for s in sources]
        amplitudes = [np.empty((0, len(sources)))]
        for inst in epochs.values():
            trials = inst.get_data(info.ch_names)[..., samples]
            values = [
                measure.compute_amplitudes(np.mean(np.asarray(source.filters), 0) @ trials)
                for source, measure in zip(sources, measures, strict=True)
            ]
            amplitudes.append(np.reshape(values, (len(sources), len(trials))).T)
    return ConditionsResult(
        sources,
        dict(zip(conditions, counts.sum(axis=1).tolist(), strict=True)),
        problem.times,
        posterior.space,
        posterior.diagnostics,
        posterior.warnings,
        set_weights,
        goodness,
        [
            record
            for name, inst in epochs.items()
            for record in list_trial_records(name, inst, metadata)
        ],
        np.vstack(amplitudes),
    )
