"""Fit the hierarchical Bayesian model to MNE objects."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import mne
import numpy as np

from ..._utils.checks import check_type
from ..._utils.docs import fill_doc
from ..._utils.parallel import parallel_map, thread_pool
from ..._utils.progress import open_status_line
from ...bayes.progress import ConvergenceProgress, ProgressCallback
from ...sensors.noise.whitening import Rank
from ..options import DEFAULT_MAX_STEPS, HBMOptions
from ..orientation import Loose
from ..problem import EvokedOrEpochs, WhitenedProblem, emit_warning, make_problem
from ..source import SourceList
from ..waveforms.noise import Average
from .extent.cortex import Cortex
from .linking import list_sources
from .noise.lead_field_basis import LeadFieldBasis
from .noise.measured import MeasuredNoise, NoiseEstimator, measure_column_noise
from .noise.window_noise import make_nominal_noise
from .posterior import Posterior
from .source_waveforms import read_average
from .window_patches import PatchEstimator, PeakMeasure, measure_peak
from .window_sampler import FixedNoiseSampler, JointSampler, WindowSample
from .window_sources import WindowResult, summarize_window
from .windows import split_windows

# From the indices of a window's samples to its noise.
type NoiseMeasurement = Callable[[np.ndarray], MeasuredNoise]


@fill_doc
def fit_hbm(
    evoked: EvokedOrEpochs,
    forward: mne.Forward,
    noise_cov: mne.Covariance | None = None,
    *,
    tmin: float | None = None,
    tmax: float | None = None,
    loose: Loose = "auto",
    rank: Rank = None,
    alpha: float | None = None,
    beta: float | None = None,
    weights: np.ndarray | None = None,
    extent: bool = False,
    calibrate: bool = True,
    window: float | None = None,
    sampler: str = "auto",
    max_steps: int = DEFAULT_MAX_STEPS,
    rng: int | np.random.Generator | None = None,
    n_jobs: int | None = None,
) -> Posterior:
    """Sample the posterior of the hierarchical Bayesian model until it has converged.

    Parameters
    ----------
    %(evoked)s
    %(forward)s
    %(noise_cov)s
    %(tmin_tmax)s
    %(loose)s
    %(rank)s
    %(alpha_beta)s
    %(weights)s
    %(extent)s
    %(calibrate)s
    %(window)s
    %(sampler)s
    %(max_steps)s
    %(rng)s
    %(n_jobs)s

    Returns
    -------
    posterior : Posterior
        The sources, with their probabilities and credible regions, and the maps of the current.

    Examples
    --------
    >>> posterior = sourceimg.fit_hbm(epochs, forward, tmin=0.08, tmax=0.11, rng=0)
    >>> posterior.table()
    """
    options = HBMOptions.from_mapping(locals())
    return sample_posterior(evoked, forward, noise_cov, options, n_jobs)


def make_hbm_problem(
    inst: EvokedOrEpochs,
    forward: mne.Forward,
    noise_cov: mne.Covariance | None,
    options: HBMOptions,
) -> WhitenedProblem:
    """Validate and whiten the inputs, and add the source model."""
    check_type("forward", forward, mne.Forward, "the result of mne.read_forward_solution")
    if options.extent and (kind := forward["src"].kind) not in ("surface", "mixed"):
        raise ValueError(f"extent=True requires a surface source space, got a {kind} one.")
    problem_options: dict[str, Any] = options.problem_options | {"joint_noise": True}
    problem = make_problem(inst, forward, noise_cov, **problem_options)
    source_model = problem.source_model.with_prior_weights(options.weights)
    return replace(problem, forward=problem.forward.with_source_model(source_model))


def sample_posterior(
    inst: EvokedOrEpochs,
    forward: mne.Forward,
    noise_cov: mne.Covariance | None,
    options: HBMOptions,
    n_jobs: int | None,
) -> Posterior:
    """Run `fit_hbm` with validated options."""
    with thread_pool(n_jobs):
        problem = make_hbm_problem(inst, forward, noise_cov, options)
    average = read_average(inst, problem.evoked.ch_names)

    def make_estimator(basis: LeadFieldBasis) -> NoiseMeasurement:
        return NoiseEstimator(problem, average, basis).estimate_noise

    return _sample_windows(problem, average, forward, options, n_jobs, make_estimator, measure_peak)


def sample_columns(
    problem: WhitenedProblem,
    forward: mne.Forward,
    options: HBMOptions,
    n_jobs: int | None,
    peak_measure: PeakMeasure,
    noise_values: np.ndarray | None = None,
) -> Posterior:
    """Fit the samples of a `make_hbm_problem` as one window of independent patterns.

    Their noise is the one that ``problem`` whitens, or is measured on ``noise_values``: independent
    draws of it, shape (n_values, n_channels). ``peak_measure`` gives a source's peak moment from
    its moment in each column.
    """

    def make_estimator(basis: LeadFieldBasis) -> NoiseMeasurement:
        return lambda samples: measure_column_noise(problem, basis, noise_values)

    options = options.model_copy(update={"window": np.inf})
    average = read_average(problem.evoked, problem.evoked.ch_names)
    return _sample_windows(problem, average, forward, options, n_jobs, make_estimator, peak_measure)


def _make_window_sampler(
    problem: WhitenedProblem,
    options: HBMOptions,
    make_estimator: Callable[[LeadFieldBasis], NoiseMeasurement],
    progress_callback: ProgressCallback,
) -> Callable[[np.ndarray, np.random.Generator], WindowSample]:
    """Select the joint model, or the thesis's with the nominal noise or the joint model's."""
    if not options.is_joint:
        fixed = FixedNoiseSampler(problem, options, progress_callback)
    if not options.calibrate:
        return lambda samples, rng: fixed.sample_window(
            samples, make_nominal_noise(problem, samples), rng
        )
    joint = JointSampler(problem, options.max_steps, progress_callback)
    measure_noise = make_estimator(joint.factory.basis)

    def sample_window(samples: np.ndarray, rng: np.random.Generator) -> WindowSample:
        sample = joint.sample_window(samples, measure_noise(samples), rng)
        return sample if options.is_joint else fixed.sample_window(samples, sample.fit.noise, rng)

    return sample_window


def _sample_windows(
    problem: WhitenedProblem,
    average: Average,
    forward: mne.Forward,
    options: HBMOptions,
    n_jobs: int | None,
    make_estimator: Callable[[LeadFieldBasis], NoiseMeasurement],
    peak_measure: PeakMeasure,
) -> Posterior:
    seed = int(np.random.default_rng().integers(2**63)) if options.rng is None else options.rng
    with thread_pool(n_jobs), open_status_line() as set_message:
        progress = ConvergenceProgress(set_message)
        windows = split_windows(problem.samples, problem.evoked.info, options.window)
        sample_window = _make_window_sampler(problem, options, make_estimator, progress)
        cortex = Cortex.from_source_spaces(forward["src"], problem.space)
        patches = PatchEstimator(problem, cortex, peak_measure, options.is_joint or options.extent)
        streams = np.random.default_rng(seed).spawn(len(windows))

        def fit_window(index: int) -> WindowResult:
            if len(windows) > 1:
                progress.name = f"Sampling window {index + 1} of {len(windows)}"
            sample = sample_window(windows[index], streams[index])
            result = summarize_window(problem, sample, streams[index])
            return patches.add_patches(sample, result, streams[index])

        results = parallel_map(fit_window, range(len(windows)))
        sources = list_sources(problem, results, average, seed)
        by_window: tuple[SourceList, ...] = (sources,)
        if len(results) > 1:
            by_window = tuple(list_sources(problem, [r], average, seed, 0) for r in results)
    # These keys are stored in the posterior file.
    settings = dict(
        loose=options.loose,
        rank=problem.whitener.ranks,
        alpha=options.alpha,
        beta=options.beta,
        weights=None if options.weights is None else np.array(options.weights),
        extent=options.extent,
        calibrate=options.calibrate,
        window=options.window,
        sampler=options.sampler,
        max_steps=options.max_steps,
        seed=seed,
        n_jobs=n_jobs,
    )
    fits = tuple(result.fit for result in results)
    posterior = Posterior(settings, problem, fits, sources, by_window)
    for warning, is_severe in posterior._iter_quality_checks():
        if is_severe:
            emit_warning(warning)
    return posterior
