"""The blocked Gibbs sampler (thesis 4.1.11): draw ``U | γ, F``, then ``γ | U``."""

import numpy as np
from numpy.random import Generator

from .draws import Draws, SparseVariances
from .model import HierarchicalModel


class GibbsChain:
    """One chain of the blocked Gibbs sampler, which is the reference for the collapsed one.

    Parameters
    ----------
    model : HierarchicalModel
    rng : numpy.random.Generator
    start : tuple of array | None
        Initial locations and variances; the other variances are hyperprior draws, clipped to be
        negligible. ``None`` starts all variances at ``beta / alpha``.
    """

    proposal = None

    def __init__(
        self, model: HierarchicalModel, rng: Generator, start: SparseVariances | None = None
    ) -> None:
        self._model = model
        self._rng = rng
        self._variances = model.beta / model.alpha
        if start is not None:
            drawn = model.beta / rng.standard_gamma(model.alpha, len(model.beta))
            self._variances = np.minimum(drawn, model.negligible_variance)
            self._variances[start[0]] = start[1]
        self._scaled = np.empty_like(model.gain)

    def _draw_moments(self, power: float) -> np.ndarray:
        """Draw ``U`` by correcting a prior draw (Bhattacharya et al. 2016, Biometrika 103, 985)."""
        data = self._model.data.T
        std = np.sqrt(self._variances)[:, None, None]
        rows = np.multiply(self._model.gain, std, out=self._scaled).reshape(-1, len(data))
        covariance = rows.T @ rows + np.eye(len(data)) / power
        prior = self._rng.standard_normal((len(rows), data.shape[1]))
        misfit = data - rows.T @ prior - self._rng.standard_normal(data.shape) / np.sqrt(power)
        standard = prior + rows @ np.linalg.solve(covariance, misfit)
        return std * standard.reshape(len(std), -1, data.shape[1])

    def run_steps(self, powers: np.ndarray, recorded: np.ndarray) -> Draws:
        """Take one step per inverse temperature in ``powers``; return the ``recorded`` draws."""
        model, draws = self._model, []
        for power, is_recorded in zip(powers, recorded, strict=True):
            moments = self._draw_moments(power)
            scale = model.beta + np.einsum("iot,iot->i", moments, moments) / 2
            shape = model.alpha + model.block_size / 2
            self._variances = scale / self._rng.standard_gamma(shape, len(scale))
            if is_recorded:
                locations = np.flatnonzero(self._variances > model.negligible_variance)
                draws.append((locations, self._variances[locations]))
        return Draws.from_list(draws)

    def adapt_proposal(self, draws: Draws) -> None:
        """Do nothing: Gibbs steps have no proposal distribution."""

    def start_tempering(self) -> None:
        """Do nothing: the reference sampler is not tempered."""
