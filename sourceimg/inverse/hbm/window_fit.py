"""The draws for one window, and the estimates that follow from them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..._utils.parallel import multiply_blocks
from ...bayes.diagnostics import Diagnostics
from ...bayes.hbm.conditional import compute_posterior_mean, compute_posterior_mean_square
from ...bayes.hbm.draws import Draws
from ...bayes.hbm.model import HierarchicalModel, compute_active_variance, make_hierarchical_model
from ...bayes.hbm.modes import ModeSearch
from ..problem import WhitenedProblem
from .extent.patch import Patch, estimate_patch_unknowns
from .noise.priors import compute_distributed_weights
from .noise.window_noise import WindowNoise


def whiten_window(problem: WhitenedProblem, samples: np.ndarray, noise: WindowNoise) -> np.ndarray:
    """Return a window's data, whitened in space only, shape (n_times, n_rows)."""
    return (noise.transform @ problem.whiten_samples(samples)).T


def make_window_arrays(
    problem: WhitenedProblem, samples: np.ndarray, noise: WindowNoise, locations: np.ndarray | slice
) -> tuple[np.ndarray, np.ndarray]:
    """Return the gain of some locations and the data, as `make_hierarchical_model` takes them."""
    gain = multiply_blocks(problem.gain[locations], noise.transform.T)
    return gain, noise.components.T @ whiten_window(problem, samples, noise)


@dataclass(frozen=True, eq=False)
class WindowFit:
    """One window's posterior.

    Attributes
    ----------
    samples : array of int
    noise : WindowNoise
    visited : array of int
        The components that occur in any draw. The locations in ``draws`` index this array.
    alpha : float
    beta : array, shape (n_visited,)
        In (A·m)².
    draws : Draws
    diagnostics : Diagnostics
    patches : tuple of Patch | None
    point_fractions : array, shape (n_visited,) | None
        The fraction of each component's mean current that stays there. The patches carry the rest.
    """

    samples: np.ndarray
    noise: WindowNoise
    visited: np.ndarray
    alpha: float
    beta: np.ndarray
    draws: Draws
    diagnostics: Diagnostics
    patches: tuple[Patch, ...] | None = None
    point_fractions: np.ndarray | None = None

    def build_model(self, problem: WhitenedProblem) -> HierarchicalModel:
        """Rebuild the model on the visited components; caching it would use too much memory."""
        arrays = make_window_arrays(problem, self.samples, self.noise, self.visited)
        return make_hierarchical_model(*arrays, self.alpha, self.beta)

    def _expand_visited(self, problem: WhitenedProblem, values: np.ndarray) -> np.ndarray:
        full = np.zeros((len(problem.gain), *values.shape[1:]))
        full[self.visited] = values
        return full

    def estimate_unknowns(
        self, problem: WhitenedProblem, estimate: str, joint: bool = False
    ) -> np.ndarray:
        """Return the ``"cm"``, ``"nm"`` or ``"map"`` estimate of every component and sample."""
        model, data = self.build_model(problem), whiten_window(problem, self.samples, self.noise)
        if estimate == "cm":
            scaled = compute_posterior_mean(model, self.draws, data)
        else:
            geometry = problem.forward.get_geometry(self.visited)
            search = ModeSearch(model, self.draws, geometry, joint)
            mode = search.find_near_mean() if estimate == "nm" else search.find_map()
            scaled = mode.compute_mean(model, data)
        return self._expand_visited(problem, scaled / model.gain_norms[:, None, None])

    def _compute_residual(self, problem: WhitenedProblem, unknowns: np.ndarray) -> np.ndarray:
        used = np.flatnonzero(unknowns.any(axis=(1, 2)))
        fitted = np.tensordot(problem.gain[used], unknowns[used], ((0, 1), (0, 1)))
        return problem.whiten_samples(self.samples) - fitted

    def _estimate_sources(self, problem: WhitenedProblem) -> list[np.ndarray]:
        """Return the posterior mean of the points' unknowns, and that of any patches'."""
        points = self.estimate_unknowns(problem, "cm")
        if self.patches is None or self.point_fractions is None:
            return [points]
        points[self.visited] *= self.point_fractions[:, None, None]
        data = self._compute_residual(problem, points)
        return [points, estimate_patch_unknowns(problem, self.patches, self.noise.transform, data)]

    def estimate_mean_parts(self, problem: WhitenedProblem) -> np.ndarray:
        """Return the posterior mean of the sources' unknowns, and that of the distributed ones."""
        sources = np.sum(self._estimate_sources(problem), axis=0)
        parts = np.array([sources, np.zeros_like(sources)])
        if self.noise.distributed_variance:
            precision = self.noise.transform.T @ self.noise.transform
            residual = precision @ self._compute_residual(problem, sources)
            variances = self.noise.distributed_variance * compute_distributed_weights(problem)
            parts[1] = variances[:, None, None] * multiply_blocks(problem.gain, residual)
        return parts

    def compute_membership(self, n_locations: int) -> np.ndarray:
        """Return the probability that each location belongs to a patch."""
        membership = [patch.expand_membership(n_locations) for patch in self.patches or ()]
        return 1 - np.prod(1 - np.reshape(membership, (-1, n_locations)), axis=0)

    def compute_mean_square(self, problem: WhitenedProblem) -> np.ndarray:
        """Return the posterior mean of the current's squared norm, in (A·m)²."""
        model, data = self.build_model(problem), whiten_window(problem, self.samples, self.noise)
        basis = (
            problem.space.basis[problem.source_model.centres[self.visited]]
            / model.gain_norms[:, None, None]
        )
        scale = self.noise.sample_variances
        squares = compute_posterior_mean_square(model, self.draws, data, scale, basis)
        if self.point_fractions is None:
            return self._expand_visited(problem, squares)
        # A location carries a patch's current only if it belongs to the patch.
        currents = problem.forward.compute_currents(self._estimate_sources(problem)[1])
        membership = self.compute_membership(len(currents)).clip(1e-12)[:, None]
        points = self._expand_visited(problem, self.point_fractions[:, None] * squares)
        return points + np.sum(currents**2, axis=1) / membership

    def get_active_draws(self) -> Draws:
        """Return the active entries of the draws, with the component indices of the problem."""
        active = self.draws.select_entries(
            self.draws.variances > compute_active_variance(self.noise.components.shape[1])
        )
        return Draws(active.counts, self.visited[active.locations], active.variances)


def get_strongest_fit(fits: Sequence[WindowFit]) -> WindowFit:
    """Return the window whose sources have the highest log likelihood."""
    return max(fits, key=lambda fit: fit.diagnostics.traces["log_likelihood"].mean())
