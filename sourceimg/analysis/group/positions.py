"""The population model of source positions, and its Gibbs sampler. See docs/groups.md.

A subject has each population source with its prevalence, at a normal deviation from its mean
position. The subject's other sources are a Poisson process, uniform in the brain.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import stats
from scipy.special import expit, logsumexp

from .subject import SubjectSources

BRAIN_VOLUME = 1.5e-3
# The spread is the SD along each axis, in metres. Its prior is log-normal, on this grid.
SPREADS = np.geomspace(0.0015, 0.025, 32)
SPREAD_PRIOR = stats.norm(np.log(0.007), 0.6).logpdf(np.log(SPREADS))
SPREAD_PRIOR -= logsumexp(SPREAD_PRIOR)
# A subject's posterior can be overconfident: its covariance has these factors with these weights.
COVARIANCE_FACTORS, FACTOR_WEIGHTS = np.array([1.0, 9.0]), np.array([0.9, 0.1])
# The prior SD of a mean position about its seed, which only confines a source with no members.
SEED_STD = 0.03
MAX_SOURCES, MAX_SEEDS = 20, 200
N_SEARCH_SWEEPS, N_WARM_UP_SWEEPS, N_SWEEPS, N_EVIDENCE_DRAWS = 24, 20, 300, 400
PREVALENCES = (np.arange(24) + 0.5) / 24


def _sample_categories(log_weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw one index along the last axis."""
    return np.argmax(log_weights + rng.gumbel(size=log_weights.shape), axis=-1)


def _compute_log_normal(squares: np.ndarray, variances: np.ndarray) -> np.ndarray:
    x, y, z = np.unstack(2 * np.pi * variances, axis=-1)
    return -0.5 * (squares / variances @ np.ones(3) + np.log(x * y * z))


@dataclass(frozen=True, eq=False)
class Observations:
    """All subjects' sources, padded to the shape (n_subjects, n_slots, ...).

    Slot 0 stands for no source. It and the padding have probability zero. ``variances`` and
    ``axes`` are the eigenvalues and eigenvectors of each position's covariance.
    """

    probabilities: np.ndarray
    positions: np.ndarray
    variances: np.ndarray
    axes: np.ndarray

    @classmethod
    def from_subjects(cls, subjects: Sequence[SubjectSources]) -> Observations:
        """Pad the subjects' sources."""
        variances, axes = np.linalg.eigh(pad_sources([s.covariances for s in subjects]))
        probabilities = pad_sources([s.probabilities for s in subjects])
        positions = pad_sources([s.positions for s in subjects])
        return cls(probabilities, positions, variances.clip(0), axes)

    def compute_log_densities(self, means: np.ndarray, spreads: np.ndarray) -> np.ndarray:
        """Return log densities of shape (n_means, n_subjects, n_slots, n_covariance_factors)."""
        offsets = ((self.positions - means[:, None, None])[..., None, :] @ self.axes) ** 2
        variances = COVARIANCE_FACTORS[:, None] * self.variances[..., None, :]
        variances = variances + spreads[:, None, None, None, None] ** 2
        return _compute_log_normal(offsets, variances) + np.log(FACTOR_WEIGHTS)

    def compute_null_intensity(self, rate: float) -> np.ndarray:
        """Return the density of the alternatives to membership: an individual source, or none.

        A source's odds are its likelihood ratio times the subject's prior intensity, which is
        about one source in the brain. Dividing by that leaves the likelihood.
        """
        with np.errstate(divide="ignore"):
            return (rate + (1 - self.probabilities) / self.probabilities) / BRAIN_VOLUME


def pad_sources(arrays: Sequence[np.ndarray]) -> np.ndarray:
    """Stack the subjects' arrays (n_sources, ...), with zeros in slot 0 and after their ends."""
    padded = np.zeros((len(arrays), max(map(len, arrays)) + 1, *arrays[0].shape[1:]))
    for row, array in zip(padded, arrays, strict=True):
        row[1 : len(array) + 1] = array
    return padded


@dataclass(frozen=True, eq=False)
class PositionDraws:
    """Draws of the population sources. The axes are (n_draws, n_sources, ...).

    Attributes
    ----------
    means, spreads, prevalences : array
    slots : array of int, shape (n_draws, n_sources, n_subjects)
        The member of each subject; 0 for none.
    subject_positions : array, shape (n_draws, n_sources, n_subjects, 3)
        The conditional mean of that member's position.
    """

    means: np.ndarray
    spreads: np.ndarray
    prevalences: np.ndarray
    slots: np.ndarray
    subject_positions: np.ndarray

    def compute_alternatives(self, data: Observations, ignored: int | None = None) -> np.ndarray:
        """Return the intensity of each slot under the model without the source ``ignored``.

        It is infinite for a member of another source. A source that has no member in a subject
        could take any of the rest, so that one source is not split in two. The rate of individual
        sources includes the members of ``ignored``, which favours the simpler model.
        """
        others = [index for index in range(self.means.shape[1]) if index != ignored]
        slots = np.array([find_modal_slots(self.slots[:, index]) for index in others], int)
        slots = slots.reshape(len(others), len(data.probabilities))
        probabilities = data.probabilities.copy()
        probabilities[np.arange(len(probabilities)), slots] = 0
        rate = (1 + probabilities.sum()) / (1 + len(probabilities))
        intensity = data.compute_null_intensity(rate)
        means, spreads, prevalences = (
            np.median(draws[:, others], axis=0)
            for draws in (self.means, self.spreads, self.prevalences)
        )
        odds = (slots == 0) * (prevalences / (1 - prevalences))[:, None]
        densities = np.exp(data.compute_log_densities(means, spreads)).sum(axis=-1)
        intensity += np.sum(odds[..., None] * densities, axis=0)
        return np.where(probabilities > 0, intensity, np.inf)


def find_modal_slots(slots: np.ndarray) -> np.ndarray:
    """Return each subject's most frequent member, from draws of shape (n_draws, n_subjects)."""
    return np.array([np.bincount(column).argmax() for column in slots.T])


def _update_slots(slots: np.ndarray, log_weights: np.ndarray, rng: np.random.Generator) -> None:
    """Redraw the members of pairs of sources, so that neighbours can exchange them."""
    n_sources, n_subjects, n_slots = log_weights.shape
    if n_sources == 1:
        slots[:] = _sample_categories(log_weights, rng)
        return
    is_shared = np.diag(np.arange(n_slots) > 0)
    for source in range(n_sources):
        pair = [source, (source + rng.integers(1, n_sources)) % n_sources]
        slots[pair] = 0
        occupied = np.zeros((n_subjects, n_slots))
        occupied[np.arange(n_subjects), slots] = -np.inf
        occupied[:, 0] = 0
        first, second = log_weights[pair] + occupied
        table = np.where(is_shared, -np.inf, first[:, :, None] + second[:, None])
        slots[pair] = np.divmod(_sample_categories(table.reshape(n_subjects, -1), rng), n_slots)


def sample_positions(
    data: Observations, seeds: np.ndarray, n_warm_up: int, n_sweeps: int, rng: np.random.Generator
) -> PositionDraws:
    """Sample a fixed number of population sources, starting at the positions ``seeds``."""
    n_sources, n_subjects = len(seeds), len(data.probabilities)
    rows, sources = np.arange(n_subjects), np.arange(n_sources)[:, None]
    means, spreads = seeds, np.full(n_sources, SPREADS[SPREAD_PRIOR.argmax()])
    prevalences, rate = np.full(n_sources, 0.5), 1.0
    slots, draws = np.zeros((n_sources, n_subjects), int), []
    for _ in range(n_warm_up + n_sweeps):
        densities = data.compute_log_densities(means, spreads)
        intensity = data.compute_null_intensity(rate)
        log_weights = np.logaddexp.reduce(densities, axis=-1) - np.log(intensity)
        log_weights[..., 0] = np.log((1 - prevalences) / prevalences)[:, None]
        _update_slots(slots, log_weights, rng)

        is_member = slots > 0
        counts = is_member.sum(axis=1)
        prevalences = rng.beta(1 + counts, 1 + n_subjects - counts)
        is_individual = rng.random(intensity.shape) < rate / BRAIN_VOLUME / intensity
        is_individual[rows, slots] = False
        rate = rng.gamma(1 + is_individual.sum(), 1 / (1 + n_subjects))

        factors = COVARIANCE_FACTORS[_sample_categories(densities[sources, rows, slots], rng)]
        variances = factors[..., None] * data.variances[rows, slots]
        axes, positions = data.axes[rows, slots], data.positions[rows, slots]
        weights = is_member[..., None] / (variances + spreads[:, None, None] ** 2)
        precisions = axes * weights[..., None, :] @ axes.mT
        covariance = np.linalg.inv(precisions.sum(axis=1) + np.eye(3) / SEED_STD**2)
        means = np.matvec(covariance, np.matvec(precisions, positions).sum(1) + seeds / SEED_STD**2)
        means += np.matvec(np.linalg.cholesky(covariance), rng.standard_normal((n_sources, 3)))
        offsets = positions - means[:, None]
        pooled = means[:, None] + spreads[:, None, None] ** 2 * np.matvec(precisions, offsets)

        squares = np.vecmat(offsets, axes) ** 2
        likelihoods = _compute_log_normal(squares, variances + SPREADS[:, None, None, None] ** 2)
        log_posterior = np.sum(likelihoods * is_member, 2).T + SPREAD_PRIOR
        spreads = SPREADS[_sample_categories(log_posterior, rng)]
        draws.append((means, spreads, prevalences, slots.copy(), pooled))
    return PositionDraws(*map(np.array, zip(*draws[n_warm_up:], strict=True)))


def _compute_log_likelihoods(
    data: Observations, alternatives: np.ndarray, means: np.ndarray, spreads: np.ndarray
) -> np.ndarray:
    """Return the log likelihood ratios of one more source, (n_means, n_prevalences, n_subjects)."""
    densities = np.exp(data.compute_log_densities(means, spreads)).sum(axis=-1)
    ratios = np.sum(densities / alternatives, axis=-1)
    return np.log1p(PREVALENCES[:, None] * (ratios[:, None] - 1))


def compute_source_probability(
    data: Observations, draws: PositionDraws, source: int, rng: np.random.Generator
) -> tuple[float, float]:
    """Return the probability of a source given the others, and its minimum without one subject.

    The Bayes factor of a source within `SEED_STD` is estimated by importance sampling. The prior
    expects one source in the brain.
    """
    samples = draws.means[:, source]
    centre = np.median(samples, axis=0)
    proposal = stats.multivariate_t(centre, np.cov(samples.T), df=3, seed=rng)
    means = proposal.rvs(N_EVIDENCE_DRAWS)
    spreads = rng.choice(SPREADS, N_EVIDENCE_DRAWS, p=np.exp(SPREAD_PRIOR))
    terms = _compute_log_likelihoods(data, draws.compute_alternatives(data, source), means, spreads)
    log_weights = proposal.logpdf(means) + np.log(BRAIN_VOLUME * terms[..., 0].size)
    log_weights[np.linalg.norm(means - centre, axis=1) > SEED_STD] = np.inf
    total = terms.sum(axis=-1) - log_weights[:, None]
    without_subject = logsumexp(total[..., None] - terms, axis=(0, 1))
    return float(expit(logsumexp(total))), float(expit(without_subject.min()))


def _find_seed(
    data: Observations, alternatives: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    candidates = rng.permutation(data.positions[np.isfinite(alternatives)])[:MAX_SEEDS]
    spreads = np.full(len(candidates), SPREADS[SPREAD_PRIOR.argmax()])
    likelihoods = _compute_log_likelihoods(data, alternatives, candidates, spreads).sum(axis=-1)
    return candidates[logsumexp(likelihoods, axis=1).argmax()]


def fit_positions(
    data: Observations, rng: np.random.Generator
) -> tuple[PositionDraws | None, np.ndarray]:
    """Add sources while the next has a probability above 0.5, then sample them together.

    Returns the draws, and the two values of `compute_source_probability` for each source.
    """
    seeds, alternatives = np.empty((0, 3)), data.compute_null_intensity(1.0)
    while len(seeds) < MAX_SOURCES and np.isfinite(alternatives).any(axis=1).sum() > 1:
        extended = np.vstack([seeds, _find_seed(data, alternatives, rng)])
        draws = sample_positions(data, extended, N_SEARCH_SWEEPS // 4, N_SEARCH_SWEEPS, rng)
        if compute_source_probability(data, draws, len(seeds), rng)[0] <= 0.5:
            break
        seeds, alternatives = np.median(draws.means, axis=0), draws.compute_alternatives(data)
    while len(seeds):
        draws = sample_positions(data, seeds, N_WARM_UP_SWEEPS, N_SWEEPS, rng)
        probabilities = np.array(
            [compute_source_probability(data, draws, index, rng) for index in range(len(seeds))]
        )
        if probabilities[:, 0].min() > 0.5:
            return draws, probabilities
        seeds = np.delete(np.median(draws.means, axis=0), probabilities[:, 0].argmin(), axis=0)
    return None, np.empty((0, 2))
