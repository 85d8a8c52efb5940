"""Sample the posterior of each window."""

from dataclasses import dataclass, replace

import numpy as np

from ...bayes.diagnostics import Diagnostics
from ...bayes.hbm.chains import (
    N_CHAINS,
    SamplingResult,
    make_chains,
    run_warm_up,
    sample_until_converged,
    summarize_draws,
)
from ...bayes.hbm.collapsed import compile_sampler
from ...bayes.hbm.draws import Draws
from ...bayes.hbm.joint.chain import JointChain, compile_joint_sampler
from ...bayes.hbm.joint.draws import JointDraws
from ...bayes.hbm.joint.prior import PARETO_SHAPE
from ...bayes.hbm.model import (
    DETECTABLE_VARIANCE,
    HierarchicalModel,
    compute_default_beta,
    make_hierarchical_model,
)
from ...bayes.progress import ProgressCallback
from ..options import HBMOptions
from ..problem import WhitenedProblem
from .joint.dictionary import SourceDictionary
from .joint.model import WindowModel
from .joint.summary import extract_sources, summarize_noise
from .noise.lead_field_basis import select_probes
from .noise.measured import MeasuredNoise
from .noise.priors import ComponentFactory
from .noise.window_noise import WindowNoise
from .window_fit import WindowFit, make_window_arrays

# A hyperprior whose mode has this many times the data's energy is in the wrong unit.
MAX_ENERGY_RATIO = 1e6
# The inverse temperatures of the joint sampler's warm-up rounds. After each of the first, the model
# adapts to the draws. It is fixed from the last one on.
ADAPTATION_POWERS = (np.geomspace(0.3, 1, 30), np.geomspace(0.7, 1, 24))
JOINT_WARM_UP_POWERS = np.ones(36)
N_BETA_PROBES = 200
# Its chains are seldom trapped, so above this effective sample size a longer run is cheaper.
JOINT_TEMPERING_ESS = 15


def _check_beta(model: HierarchicalModel) -> None:
    energy = max(np.sum(model.data**2), DETECTABLE_VARIANCE)
    if (excess := np.median(model.beta) / (model.alpha + 1) / energy) > MAX_ENERGY_RATIO:
        raise ValueError(
            f"beta is so large that each location alone would have {excess:.1g} times the data's "
            "energy; give it in (A·m)², such as 5e-23, or None for automatic."
        )


@dataclass(frozen=True, eq=False)
class WindowSample:
    """Draws on the visited components, and the position of each of their entries.

    ``dictionary`` interpolates the gain at those positions, if it has a lattice.
    """

    fit: WindowFit
    model: HierarchicalModel
    result: SamplingResult
    positions: np.ndarray
    dictionary: SourceDictionary | None = None

    @property
    def diagnostics(self) -> Diagnostics:
        return self.result.diagnostics


def _summarize_draws(
    problem: WhitenedProblem,
    samples: np.ndarray,
    noise: WindowNoise,
    draws: Draws,
    positions: np.ndarray,
    alpha: float,
    beta: np.ndarray,
) -> WindowSample:
    """Group and diagnose draws whose variances, like ``beta``, are in (A·m)²."""
    # Keep at least one component, so that the model exists even if all draws are empty.
    probes = select_probes(len(beta), N_BETA_PROBES)
    required = probes[np.argmax(np.sum(problem.gain[probes] ** 2, axis=(1, 2)))]
    visited, draws = draws.compress_locations(required_location=int(required))
    beta = np.maximum(beta[visited], 1e-100 * beta.max())
    model = make_hierarchical_model(
        *make_window_arrays(problem, samples, noise, visited), alpha, beta
    )
    draws = replace(draws, variances=draws.variances * model.gain_norms[draws.locations] ** 2)
    result = summarize_draws(model, draws, N_CHAINS, problem.forward.get_geometry(visited))
    fit = WindowFit(samples, noise, visited, alpha, beta, draws, result.diagnostics)
    return WindowSample(fit, model, result, positions)


class JointSampler:
    """Samples the joint model of any window of ``problem``."""

    def __init__(
        self, problem: WhitenedProblem, max_steps: int, progress_callback: ProgressCallback
    ) -> None:
        self._problem, self._max_steps = problem, max_steps
        self._progress_callback, self.factory = progress_callback, ComponentFactory(problem)
        self._dictionary = SourceDictionary.from_problem(problem, self.factory.vectors)
        compile_joint_sampler()

    def sample_window(
        self, samples: np.ndarray, measured: MeasuredNoise, rng: np.random.Generator
    ) -> WindowSample:
        """Sample until the chains converge. ``measured`` is in the basis of ``factory``."""
        problem, window = self._problem, self.factory.make_components(samples, measured)
        joint = WindowModel.from_components(problem, self._dictionary, self.factory.vectors, window)
        chains = [JointChain(joint.model, stream) for stream in rng.spawn(N_CHAINS)]
        for powers in ADAPTATION_POWERS:
            joint = joint.adapt_components(
                run_warm_up(chains, powers, self._progress_callback), rng
            )
            for chain in chains:
                chain.model = joint.model

        def summarize(draws: JointDraws) -> WindowSample:
            noise, weights = summarize_noise(joint, draws), problem.source_model.prior_weights
            # The mode searches use the inverse gamma whose tail is the sources' Pareto prior.
            probes = problem.gain[select_probes(len(problem.gain), N_BETA_PROBES)]
            beta = compute_default_beta(
                probes @ noise.transform.T, len(problem.gain), PARETO_SHAPE, weights
            )
            sources = extract_sources(joint, draws)
            sample = _summarize_draws(problem, samples, noise, *sources, PARETO_SHAPE, beta)
            return replace(sample, dictionary=self._dictionary)

        return sample_until_converged(
            chains,
            summarize,
            self._max_steps,
            self._progress_callback,
            JOINT_WARM_UP_POWERS,
            JOINT_TEMPERING_ESS,
        )


class FixedNoiseSampler:
    """Samples the thesis's model of any window of ``problem``, with a known noise covariance."""

    def __init__(
        self,
        problem: WhitenedProblem,
        options: HBMOptions,
        progress_callback: ProgressCallback,
    ) -> None:
        self._problem, self._options, self._progress_callback = problem, options, progress_callback
        compile_sampler()

    def sample_window(
        self, samples: np.ndarray, noise: WindowNoise, rng: np.random.Generator
    ) -> WindowSample:
        """Sample until the chains converge."""
        problem, options, source_model = self._problem, self._options, self._problem.source_model
        arrays = make_window_arrays(problem, samples, noise, slice(None))
        model = make_hierarchical_model(
            *arrays, options.alpha, options.beta, source_model.prior_weights
        )
        if options.beta is not None:
            _check_beta(model)
        centres, squares = problem.space.positions[source_model.centres], model.gain_norms**2

        def summarize(draws: Draws) -> WindowSample:
            draws = replace(draws, variances=draws.variances / squares[draws.locations])
            positions, beta = centres[draws.locations], model.beta / squares
            return _summarize_draws(problem, samples, noise, draws, positions, model.alpha, beta)

        chains = make_chains(model, problem.forward.neighbours, options.sampler, rng)
        return sample_until_converged(chains, summarize, options.max_steps, self._progress_callback)
