"""The posterior over the patches near one source, by enumeration of center, size and density.

A patch is irregular, and its normals are uncertain. Given its center and size, its field at a unit
density is therefore random, and is approximated as normal with the right mean and covariance.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from ..noise.lead_field_basis import select_probes
from . import prior
from .cortex import Cortex
from .patch import Patch

# The number of spatial components that are compared, of centers for each size, and of locations
# that determine the components.
N_COMPONENTS, N_CENTERS, N_BASIS_PROBES = 12, 56, 600
# Centers are sampled around the source, at a scale of its position's standard deviation, this
# distance in metres, and this fraction of the patch's radius.
CENTER_STD, CENTER_RADIUS_FRACTION = 0.004, 0.3
# In metres: the distance of a patch's locations from the source, and from its center on the cortex.
MAX_DISTANCE, MAX_PATH_LENGTH = 0.06, 0.07
# The densities, relative to the one at which a patch's expected energy equals the data's.
RELATIVE_DENSITIES = np.outer([-1, 1], np.exp(np.arange(-1, 1.6, 0.25))).ravel()
# Membership is negligible beyond a disc of this many times the area.
MAX_AREA_RATIO = 2.0
N_AREA_DRAWS, MIN_MEMBERSHIP = 300, 0.002


@dataclass(frozen=True, eq=False)
class Neighborhood:
    """The cortical ``locations`` that a source may cover, at ``distances`` from its position.

    ``weights`` is their relative prior probability, and ``gain`` and ``basis`` are the problem's.
    ``log_gain_std`` is the uncertainty of the gain's scale.
    """

    locations: np.ndarray
    distances: np.ndarray
    position_std: float
    weights: np.ndarray
    gain: np.ndarray
    basis: np.ndarray
    log_gain_std: float


@dataclass(frozen=True, eq=False)
class PatchPosterior:
    """Evenly spaced quantiles of a source's area in m², and its patch, given that it exists.

    The patch carries ``spread_fraction`` of its mean current, and a dipole the rest.
    """

    area_draws: np.ndarray
    patch: Patch
    spread_fraction: float


def _sample_centers(weights: np.ndarray, uniform: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return `N_CENTERS` indices by priority sampling, and their inclusion probabilities."""
    priorities = weights / uniform
    order = np.argsort(-priorities)[: np.count_nonzero(weights)]
    threshold = priorities[order[N_CENTERS]] if len(order) > N_CENTERS else 0.0
    indices = order[:N_CENTERS]
    return indices, weights[indices] / np.maximum(weights[indices], threshold)


def _compute_membership(enclosed: np.ndarray, area: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the locations that patches of ``area`` reach, and their probability in each."""
    exponent, own = prior.PROFILE_EXPONENT, enclosed.min(axis=1, keepdims=True)
    used = np.flatnonzero((enclosed <= own + MAX_AREA_RATIO * area).any(axis=0))
    scaled = enclosed[:, used] * (math.gamma(1 + 1 / exponent) / (area or 1))
    profile = np.exp(-(scaled.clip(max=3) ** exponent)) * (area > 0)
    return used, np.maximum(profile, enclosed[:, used] == own)


def _compute_log_likelihoods(
    data: np.ndarray, means: np.ndarray, covariances: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return a grid of ``q`` for each patch, and ``log N(data; q mean, I + q² covariance)``."""
    variances, axes = np.linalg.eigh(covariances)
    variances = np.maximum(variances, 0)
    energies = np.vecdot(means, means) + variances.sum(axis=1)
    densities = np.outer(np.sqrt(data @ data / np.maximum(energies, 1e-30)), RELATIVE_DENSITIES)
    residuals = (data @ axes)[:, None] - densities[..., None] * (means[:, None] @ axes)
    totals = 1 + densities[..., None] ** 2 * variances[:, None]
    return densities, -0.5 * np.sum(residuals**2 / totals + np.log(totals), axis=2)


def _apply_size_prior(likelihoods: np.ndarray, focal_probability: float) -> np.ndarray:
    weights = likelihoods * prior.compute_size_probabilities(focal_probability)[:, None, None]
    return weights / weights.sum()


def _compute_area_quantiles(probabilities: np.ndarray, focal_area: float) -> np.ndarray:
    """Spread each size's probability over its bin. No area is less than ``focal_area``."""
    edges = np.log(prior.AREAS[1]) + prior.LOG_AREA_STEP * (np.arange(len(prior.AREAS)) - 0.5)
    levels = (np.arange(N_AREA_DRAWS) + 0.5) / N_AREA_DRAWS
    log_areas = np.interp(levels, np.cumsum(probabilities), edges, left=-np.inf)
    return np.maximum(np.exp(log_areas), focal_area)


def _reduce_gain(
    neighborhood: Neighborhood, transform: np.ndarray, relevance: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the leading spatial components of the fields near the source, and the gain along them.

    The gain is of head-frame moments, and is first whitened by ``transform``.
    """
    gain, basis = neighborhood.gain, neighborhood.basis
    probes = select_probes(len(gain), N_BASIS_PROBES)
    rows = (gain[probes] * np.sqrt(relevance[probes, None, None])).reshape(-1, gain.shape[2])
    rows = rows @ transform.T
    components = np.linalg.eigh(rows.T @ rows).eigenvectors.T[-N_COMPONENTS:]
    reduced = np.tensordot(gain, (components @ transform).T, 1)
    # A fixed cortex in a mixed source space has a singular basis.
    inverse = np.linalg.inv(basis @ basis.mT + 1e-9 * np.eye(basis.shape[1]))
    return components, basis.mT @ inverse @ reduced


@dataclass(frozen=True, eq=False)
class _Cells:
    """The cells' true areas, and their fields at the median density.

    ``products``, shape (n, 2, N_COMPONENTS²), has the outer product of each field, and the sum of
    those of its three dipole fields.
    """

    areas: np.ndarray
    fields: np.ndarray
    products: np.ndarray

    def compute_moments(
        self, folds: prior.FoldPrior, area: float, used: np.ndarray, membership: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and covariance of the fields of patches of ``area``."""
        areas, means = self.areas[used], membership @ self.fields[used]
        # Neighbors deviate together, which multiplies the variance by their number.
        lobe_counts = np.maximum(prior.LOBE_FRACTION * area / areas, 1)
        fold_areas = np.maximum(area * folds.fold_area / (area + folds.fold_area), areas)
        shape_weights = membership * (1 - membership) * lobe_counts
        std = folds.normal_std if area else max(folds.normal_std, prior.FOCAL_NORMAL_STD)
        normal_weights = membership * (std**2 * areas * fold_areas)
        covariances = shape_weights @ self.products[used, 0]
        covariances += normal_weights @ self.products[used, 1]
        scatter = prior.MOMENT_STD**2 * means[:, None] * means[..., None]
        return means, scatter + covariances.reshape(scatter.shape)


def infer_patch(
    cortex: Cortex,
    folds: prior.FoldPrior,
    neighborhood: Neighborhood,
    transform: np.ndarray,
    data: np.ndarray,
    rng: np.random.Generator,
) -> PatchPosterior:
    """Return the posterior over the patches in ``neighborhood``.

    ``data`` is ``transform`` times the field of the peak moments, plus standard normal noise.
    """
    locations = neighborhood.locations
    areas = (folds.area_ratio * cortex.areas[locations]).astype(np.float32)
    vectors = folds.correlation * folds.area_ratio * cortex.area_vectors[locations]
    variances = CENTER_STD**2 + CENTER_RADIUS_FRACTION**2 * prior.AREAS[:, None] / np.pi
    variances += neighborhood.position_std**2
    proposals = (1 + neighborhood.distances**2 / (5 * variances)) ** -4  # Student's t
    uniform = 1 - rng.random(len(locations))
    samples = [_sample_centers(proposal, uniform) for proposal in proposals]
    centers = np.unique(np.concatenate([indices for indices, _ in samples]))
    enclosed = folds.area_ratio * cortex.compute_enclosed_areas(centers, locations, MAX_PATH_LENGTH)

    unit = prior.DENSITY_PRIOR[0]  # keeps the products within single precision
    components, gain = _reduce_gain(neighborhood, unit * transform, proposals[-4])
    gain, data = gain.astype(np.float32), components @ data
    fields = np.vecmat(vectors, gain).astype(np.float32)
    products = np.hstack([fields[:, None] * fields[..., None], gain.mT @ gain])
    cells = _Cells(areas, fields, products.reshape(len(areas), 2, -1))

    memberships, all_densities, log_posteriors = [], [], []
    for area, (indices, inclusion) in zip(prior.AREAS.tolist(), samples, strict=True):
        used, membership = _compute_membership(enclosed[np.searchsorted(centers, indices)], area)
        moments = cells.compute_moments(folds, area, used, membership)
        densities, log_likelihoods = _compute_log_likelihoods(data, *moments)
        log_priors = prior.compute_log_density_prior(
            unit * densities, area, areas[indices, None], neighborhood.log_gain_std
        )
        log_priors += np.log((neighborhood.weights * areas)[indices] / inclusion)[:, None]
        memberships.append((used, membership))
        all_densities.append(unit * densities)
        log_posteriors.append(log_likelihoods + log_priors)

    likelihoods = softmax(np.array(log_posteriors))
    posterior, current = (
        _apply_size_prior(likelihoods, probability)
        for probability in (prior.FOCAL_PROBABILITY, prior.CURRENT_FOCAL_PROBABILITY)
    )
    current[0] = 0  # the sampler's dipole carries that part
    signed = current * all_densities
    # For each location: its probability, and the expectations of the density's norm and value.
    factors = np.stack([posterior, np.abs(signed), signed], axis=3).sum(axis=2)
    sums = np.zeros((len(locations), 3))
    for (used, membership), factor in zip(memberships, factors, strict=True):
        sums[used] += membership.T @ factor
    mask = sums[:, 0] > MIN_MEMBERSHIP * sums[:, 0].max()
    values = sums[:, 0].clip(max=1), sums[:, 1] * areas, sums[:, 2:] * vectors
    return PatchPosterior(
        _compute_area_quantiles(posterior.sum(axis=(1, 2)), float(np.median(areas[samples[0][0]]))),
        Patch(
            locations[mask].astype(np.int32), *(item[mask].astype(np.float32) for item in values)
        ),
        float(current.sum()),
    )
