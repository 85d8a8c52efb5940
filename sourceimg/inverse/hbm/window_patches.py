"""Infer the patch of each source of a window, given the noise and the other sources."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ..._utils.parallel import parallel_map
from ..problem import WhitenedProblem
from .extent.cortex import Cortex
from .extent.enumeration import MAX_DISTANCE, Neighborhood, PatchPosterior, infer_patch
from .extent.prior import get_fold_prior
from .linking import MIN_REPORTED_PROBABILITY
from .noise.components import invert_cholesky
from .noise.head_error import compute_log_gain_std, has_meg
from .window_sampler import WindowSample
from .window_sources import WindowResult, WindowSource

# From a source's moment in each fitted sample to its peak moment.
type PeakMeasure = Callable[[np.ndarray], float]

# The uncertainty of another source's field, relative to that field, and the number of its possible
# locations that span it.
OTHER_SOURCE_STD, N_OTHER_LOCATIONS = 0.5, 30


def measure_peak(moments: np.ndarray) -> float:
    """Return the peak of a time course."""
    return float(np.abs(moments).max())


@dataclass(frozen=True, eq=False)
class PatchEstimator:
    """Adds the patches to the windows of ``problem``.

    With ``is_in_maps`` they replace the points in the posterior mean, as far as they are probable.
    """

    problem: WhitenedProblem
    cortex: Cortex
    peak_measure: PeakMeasure
    is_in_maps: bool

    def _isolate_source(
        self, result: WindowResult, source: WindowSource, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the data along the source's time course, less the other sources and whitened.

        The second result takes the problem's gain times the peak moment to those data.
        """
        problem, noise = self.problem, result.fit.noise
        transform = noise.transform if noise.patch_transform is None else noise.patch_transform
        time_course = np.linalg.svd(transform @ source.mean_signal, full_matrices=False).Vh[0]
        pattern = time_course @ noise.components / self.peak_measure(time_course)
        norm = np.linalg.norm(pattern)
        temporal_filter = noise.components @ pattern / norm
        data = transform @ (problem.whiten_samples(result.fit.samples) @ temporal_filter)
        covariance = np.eye(len(data))
        for other in (item for item in result.sources if item is not source):
            field = transform @ (other.mean_signal @ temporal_filter)
            data -= other.present.mean() * field
            nearby = rng.choice(len(other.mass), N_OTHER_LOCATIONS, p=other.mass)
            rows = np.vstack(list(problem.gain[nearby])) @ transform.T
            rows = np.vstack([field, rows * np.linalg.norm(field) / np.linalg.norm(rows)])
            covariance += OTHER_SOURCE_STD**2 * rows.T @ rows
        whitener = invert_cholesky(covariance)
        return whitener @ data, norm * whitener @ transform

    def infer_source(
        self, result: WindowResult, source: WindowSource, rng: np.random.Generator
    ) -> PatchPosterior | None:
        """Return the posterior of a source's patch, unless it is improbable or off the cortex."""
        space, weights = self.problem.space, self.problem.source_model.prior_weights
        distances = np.linalg.norm(space.positions - source.centre, axis=1)
        weights = (self.cortex.areas > 0) * (1.0 if weights is None else weights)
        locations = np.flatnonzero((distances < MAX_DISTANCE) & (weights > 0))
        is_cortical = len(locations) > 0 and source.mass @ (self.cortex.areas > 0) > 0.5
        if source.probability < MIN_REPORTED_PROBABILITY or not is_cortical:
            return None
        data, transform = self._isolate_source(result, source, rng)
        neighborhood = Neighborhood(
            locations,
            distances[locations],
            np.sqrt(source.mass @ distances**2 / 3),
            weights[locations],
            self.problem.gain[locations],
            space.basis[locations],
            compute_log_gain_std(space, not has_meg(self.problem.evoked.info)),
        )
        return infer_patch(self.cortex, get_fold_prior(space), neighborhood, transform, data, rng)

    def add_patches(
        self, sample: WindowSample, result: WindowResult, rng: np.random.Generator
    ) -> WindowResult:
        """Return ``result``, the summary of ``sample``, with the patches of its sources."""
        fit, sources, patches = result.fit, [], []
        active, spread_counts = sample.result.activity.active, np.zeros(len(fit.visited))
        tasks = zip(result.sources, rng.spawn(len(result.sources)), strict=True)
        posteriors = parallel_map(lambda task: self.infer_source(result, *task), tasks)
        for index, (source, posterior) in enumerate(zip(result.sources, posteriors, strict=True)):
            if posterior:
                membership = posterior.patch.expand_membership(len(source.mass))
                source = replace(source, area_draws=posterior.area_draws, membership=membership)
                patches.append(posterior.patch.scale(source.present.mean()))
                members = active.locations[sample.result.groups.labels == index]
                np.add.at(spread_counts, members, posterior.spread_fraction)
            sources.append(source)
        if patches and self.is_in_maps:
            counts = np.bincount(active.locations, minlength=len(fit.visited)).clip(1)
            fit = replace(fit, patches=tuple(patches), point_fractions=1 - spread_counts / counts)
        return replace(result, fit=fit, sources=sources)
