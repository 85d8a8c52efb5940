"""Compare head models by their Bayesian model evidence."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import lgamma
from typing import Any

import mne
import numpy as np
from scipy.special import logsumexp

from .._utils.docs import fill_doc
from .._utils.parallel import fill_in_chunks, thread_pool
from ..inverse.hbm.noise.temporal_groups import find_temporal_groups
from ..inverse.orientation import Loose
from ..inverse.problem import EvokedOrEpochs, WhitenedProblem, make_problem
from ..sensors.noise.temporal import compute_filter_correlation, compute_temporal_modes
from ..sensors.noise.whitening import Rank
from ..sensors.preprocessing.reference import set_reference

MAX_DIPOLES = 6
# The grid of source variances times the median squared gain: from near the noise to very strong.
_VARIANCES = np.logspace(-1, 7, 25)
_MAX_REFITS = 4


@dataclass(frozen=True, eq=False, repr=False)
class HeadComparison:
    """Head models from best to worst.

    Attributes
    ----------
    log_evidence : dict
        By name, the natural logarithm of the evidence relative to the best model's.
    goodness : dict
        The percentage of the whitened data's energy that the model's best sources explain.
    """

    log_evidence: dict[Any, float]
    goodness: dict[Any, float]

    @property
    def best(self) -> Any:
        """The name of the model with the highest evidence."""
        return next(iter(self.log_evidence))

    def __repr__(self) -> str:
        width = max(len(str(name)) for name in ("model", *self.log_evidence))
        lines = [f"{'model':{width}}  log evidence  fit %"]
        for name, value in self.log_evidence.items():
            lines.append(f"{name!s:{width}}  {value:12.1f}  {self.goodness[name]:5.1f}")
        return "\n".join(lines)


def compute_temporal_whitener(problem: WhitenedProblem) -> np.ndarray:
    """Return the temporal whitener of the window, restricted to modes above the noise level."""
    correlation = compute_filter_correlation(problem.evoked.info, len(problem.samples))
    whitener = compute_temporal_modes(correlation).whitener / np.sqrt(problem.noise_level)
    values = problem.data @ whitener
    return whitener @ find_temporal_groups(values, np.ones(len(values))).combinations


@fill_doc
@thread_pool()
def compare_heads(
    evoked: EvokedOrEpochs,
    forwards: Mapping[Any, mne.Forward],
    noise_cov: mne.Covariance | None = None,
    *,
    tmin: float | None = None,
    tmax: float | None = None,
    loose: Loose = "auto",
    rank: Rank = None,
) -> HeadComparison:
    """Rank forward solutions by the evidence for them in one response.

    The evidence is the marginal likelihood over two source models: up to six dipoles of unknown
    location and variance, or distributed activity. It penalizes unneeded locations, and is
    invariant to the gain's overall scale.

    Parameters
    ----------
    %(evoked)s
    forwards : dict
        Two or more forward solutions by name, compared on their common channels. They should have
        the same locations, or a strong response favours the model with a location nearest to it.
    %(noise_cov)s
    %(tmin_tmax)s
    %(loose)s
    %(rank)s

    Returns
    -------
    comparison : HeadComparison
        The log evidence of each forward solution relative to the best, in descending order.

    Examples
    --------
    >>> forwards = {"sphere": sphere, "template": template}
    >>> comparison = sourceimg.compare_heads(epochs, forwards, tmin=0.08, tmax=0.11)
    """
    is_mapping = isinstance(forwards, Mapping) and len(forwards) > 1
    if not is_mapping or not all(isinstance(model, mne.Forward) for model in forwards.values()):
        raise ValueError("forwards must be a dict of two or more mne.Forward objects.")
    modelled = [set(model.ch_names) & set(evoked.ch_names) for model in forwards.values()]
    if not (common := set.intersection(*modelled)):
        raise ValueError("The forward solutions have no channel of the data in common.")
    evoked = evoked.copy()
    excluded = set.union(*modelled) - common
    evoked.info["bads"] = sorted({*evoked.info["bads"], *excluded})

    options: dict[str, Any] = dict(tmin=tmin, tmax=tmax, loose=loose, rank=rank)
    results: dict[str, tuple[float, float]] = {}
    for name, forward in forwards.items():
        problem = make_problem(evoked, forward, noise_cov, check_channels=False, **options)
        if not results and "eeg" in evoked:
            # The first model decides whether an all-zero electrode is dead or the reference.
            unused = {*evoked.info["bads"], *common} - {*problem.evoked.ch_names}
            evoked.info["bads"] = sorted(unused)
            set_reference(evoked)
        data = problem.data @ compute_temporal_whitener(problem)
        results[name] = _compute_evidence(problem.gain, data)
    order = sorted(results, key=lambda name: -results[name][0])
    return HeadComparison(
        {name: results[name][0] - results[order[0]][0] for name in order},
        {name: results[name][1] for name in order},
    )


def _compute_evidence(gain: np.ndarray, data: np.ndarray) -> tuple[float, float]:
    """Return the log evidence relative to noise alone, and the best hypothesis's fit in percent."""
    power = np.einsum("iom,iom->i", gain, gain)
    gain = gain / np.sqrt(np.median(power[power > 0]))
    hypotheses: dict[int | None, tuple[float, np.ndarray]] = {0: (0.0, data)}
    hypotheses[None] = _compute_distributed_evidence(gain, data)
    dipoles = _DipoleModel(gain, data)
    for count in range(1, MAX_DIPOLES + 1):
        hypotheses[count] = dipoles.add_dipole()
        if count > 1 and hypotheses[count][0] < hypotheses[count - 1][0]:
            break
    best = max(hypotheses, key=lambda count: hypotheses[count][0])
    goodness = 100 * (1 - np.sum(hypotheses[best][1] ** 2) / np.sum(data**2))
    return float(logsumexp([value for value, _ in hypotheses.values()])), float(goodness)


def _compute_log_ratio(powers: np.ndarray, energies: np.ndarray, n_modes: int) -> np.ndarray:
    """Return the log likelihood ratio of a source for each variance γ, shape (..., n_variances).

    For directions with gain power λ and projected data energy q, it is
    ``Σ γ q / (1 + γ λ) / 2 - T log(1 + γ λ) / 2``.
    """
    ratio = 1 + _VARIANCES * np.maximum(powers, 0)[..., None]
    return np.sum(_VARIANCES * energies[..., None] / ratio - n_modes * np.log(ratio), -2) / 2


def _compute_distributed_evidence(gain: np.ndarray, data: np.ndarray) -> tuple[float, np.ndarray]:
    """Return the log evidence and the residual when all locations have the same variance."""
    rows = gain.reshape(-1, len(data))
    powers, directions = np.linalg.eigh(rows.T @ rows / len(gain))
    projections = directions.T @ data
    ratios = _compute_log_ratio(powers, powers * np.sum(projections**2, axis=1), data.shape[1])
    residual = projections / (1 + _VARIANCES[ratios.argmax()] * powers)[:, None]
    return float(logsumexp(ratios) - np.log(ratios.size)), residual


class _DipoleModel:
    """A greedy dipole fit. Each dipole is marginalized conditional on the others."""

    def __init__(self, gain: np.ndarray, data: np.ndarray) -> None:
        self._gain, self._data = gain, data
        self._grams, self._fits = gain @ gain.mT, gain @ data
        self._selected: list[tuple[int, int]] = []

    def add_dipole(self) -> tuple[float, np.ndarray]:
        """Add a dipole and refit all; return the log evidence and the residual."""
        selected = self._selected
        selected.append(self._fit_dipole(selected)[0])
        for _ in range(_MAX_REFITS):
            previous, log_occam = list(selected), 0.0
            for index in range(len(selected)):
                others = selected[:index] + selected[index + 1 :]
                selected[index], log_factor = self._fit_dipole(others)
                log_occam += log_factor
            if selected == previous:
                break
        directions, log_determinant = self._factor_covariance(selected)
        projections = directions.T @ self._data
        likelihood = (np.sum(projections**2) - self._data.shape[1] * log_determinant) / 2
        evidence = likelihood + log_occam + lgamma(len(selected) + 1)
        return evidence, self._data - directions @ projections

    def _factor_covariance(self, selected: list[tuple[int, int]]) -> tuple[np.ndarray, float]:
        """Return V and log det C, where ``C⁻¹ = I - V Vᵀ`` for these dipoles plus noise."""
        blocks = [np.sqrt(_VARIANCES[index]) * self._gain[location] for location, index in selected]
        if not blocks:
            return np.empty((len(self._data), 0)), 0.0
        directions, values, _ = np.linalg.svd(np.vstack(blocks).T, full_matrices=False)
        return directions * values / np.hypot(1, values), float(np.log1p(values**2).sum())

    def _fit_dipole(self, others: list[tuple[int, int]]) -> tuple[tuple[int, int], float]:
        """Return the best location and variance indices, and log(mean / maximum likelihood)."""
        directions = self._factor_covariance(others)[0]
        explained = directions.T @ self._data

        def compute_ratios(block: slice) -> np.ndarray:
            overlaps = np.tensordot(self._gain[block], directions, 1)
            powers, axes = np.linalg.eigh(self._grams[block] - overlaps @ overlaps.mT)
            fits = axes.mT @ (self._fits[block] - overlaps @ explained)
            return _compute_log_ratio(powers, np.sum(fits**2, axis=2), self._data.shape[1])

        ratios = fill_in_chunks(np.empty((len(self._gain), len(_VARIANCES))), compute_ratios)
        location, index = divmod(int(ratios.argmax()), len(_VARIANCES))
        return (location, index), float(np.log(np.mean(np.exp((ratios - ratios.max()).clip(-700)))))
