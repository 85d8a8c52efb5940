"""The joint sampler against its prior, and by simulation-based calibration (Talts et al. 2018)."""

import numpy as np
import pytest
from scipy import stats
from scipy.spatial import KDTree
from scipy.spatial.distance import pdist

from sourceimg.bayes.hbm.joint import model as joint
from sourceimg.bayes.hbm.joint import prior as priors
from sourceimg.bayes.hbm.joint.chain import JointChain
from sourceimg.bayes.hbm.joint.draws import NO_ATOM

N_ROWS, N_CHANNELS, N_DRAWS, EXTENT_LOG_STD = 10, 4, 9, 0.8
SHAPE, SEPARATION = (8, 3, 3), 1.5
CENTERS = np.indices(SHAPE).reshape(3, -1).T + 0.5
N_SITES, N_ATOMS = len(CENTERS), len(CENTERS) + 2 * N_CHANNELS
STARTS, SIGNAL_POWER, BOUND = np.array([0, 1, 3]), np.array([1.0, 0.3]), 3.0
SOURCE_ODDS = priors.EXPECTED_SOURCES / (1 + priors.EXPECTED_SOURCES)


def make_model(rng, is_continuous=True):
    """Return the atoms and variance components of sinusoidal fields."""
    frequencies = rng.normal(0, 0.5, (3, 3 * N_ROWS))
    phases = (CENTERS @ frequencies + rng.uniform(0, 7, 3 * N_ROWS))[:, None]
    fields = np.hstack([np.cos(phases), -frequencies * np.sin(phases)]).reshape(-1, N_ROWS) / 2
    indices = np.arange(len(fields) + 2 * N_CHANNELS * 12).reshape(-1, 12)
    indices[N_SITES:] = len(fields) + np.arange(2 * N_CHANNELS)[:, None] % N_CHANNELS
    combinations = np.tile(np.eye(12, 8) * ([1] * 3 + [0.4] * 5), (N_ATOMS, 1, 1))
    combinations[N_SITES:, 1:] = 0
    sites = joint.Sites(
        CENTERS,
        KDTree(CENTERS).query(CENTERS, 20)[1].astype(np.int32),
        np.arange(N_SITES, dtype=np.int32).reshape(SHAPE)[: SHAPE[0] * is_continuous].copy(),
        SHAPE[0] / 2,
        float(N_SITES),
        SEPARATION,
    )
    atoms = joint.Atoms(
        np.vstack([fields, np.eye(N_CHANNELS, N_ROWS)]).astype(np.float32),
        indices.astype(np.int32),
        combinations.astype(np.float32),
        3,
        priors.compute_log_intensity(np.ones(N_SITES), N_CHANNELS),
        rng.dirichlet(np.full(N_ATOMS, 5)),
        0.0,
        EXTENT_LOG_STD,
        0.4,
        5.0,
        sites,
    )
    spectra, ones = np.array([np.ones(N_ROWS), np.geomspace(0.01, 9, N_ROWS)]), np.ones(2)
    loadings = np.column_stack([ones, SIGNAL_POWER])
    return atoms, joint.VarianceComponents(spectra, loadings, ones, -BOUND * ones, BOUND * ones)


def draw_from_prior(rng):
    """Return the atoms, their positions, log variances and extents, and the log scales."""
    n_sources = rng.geometric(1 - SOURCE_ODDS) - 1
    channels = rng.integers(2 * N_CHANNELS, size=rng.poisson(2 * priors.EXPECTED_OUTLIER_CHANNELS))
    size, is_valid = n_sources + len(channels), True
    positions, log_variances = (
        rng.uniform(0, SHAPE, (size, 3)),
        rng.exponential(1 / priors.PARETO_SHAPE, size),
    )
    for index in range(1, n_sources):
        quantile = rng.random()
        if quantile < priors.SIMILAR_PROBABILITY + priors.HOMOLOGOUS_PROBABILITY:
            values = rng.normal(log_variances[0], priors.SIMILAR_STD, 50)
            log_variances[index] = values[values > 0][0]
        if quantile < priors.HOMOLOGOUS_PROBABILITY:
            mirrored = [SHAPE[0] - positions[0, 0], *positions[0, 1:]]
            positions[index] = rng.normal(mirrored, priors.HOMOLOGOUS_STD)
            left, right = np.sort(positions[[0, index], 0]) - SHAPE[0] / 2
            is_valid &= min(-left, right) > priors.MIDLINE_GAP
    sites = np.ravel_multi_index(positions[:n_sources].astype(int).T, SHAPE, mode="clip")
    atoms = np.concatenate([sites, N_SITES + channels])
    log_scales = rng.standard_t(priors.SCALE_PRIOR_DOF, 2)
    is_valid &= np.all((positions > 0) & (positions < SHAPE)) and len(set(atoms)) == size
    n_close_pairs = np.count_nonzero(pdist(positions[:n_sources]) < SEPARATION)
    is_valid &= rng.random() < priors.CLOSE_PAIR_FACTOR**n_close_pairs
    if not is_valid or np.abs(log_scales).max() > BOUND:
        return draw_from_prior(rng)
    return atoms, positions, log_variances, rng.lognormal(0, EXTENT_LOG_STD, size), log_scales


def simulate_data(dictionary, components, truth, rng):
    *parameters, log_scales = truth
    groups = np.repeat([0, 1], np.diff(STARTS))
    variances = (components.loadings * np.exp(log_scales)) @ components.spectra
    data = np.sqrt(variances[groups]) * rng.standard_normal((3, N_ROWS))
    for atom, position, log_variance, extent in zip(*parameters, strict=True):
        fields = dictionary.fields[dictionary.field_indices[atom]]
        rows = fields[:1]
        if atom < N_SITES:
            offset = (position - CENTERS[atom]) * bool(dictionary.sites.lookup.size)
            dipoles = fields[:3] + np.tensordot(offset, fields[3:].reshape(3, 3, -1), 1)
            rows = np.vstack([dipoles, 0.4 * extent * fields[3:8]])
        power = np.ones(3) if atom >= N_SITES + N_CHANNELS else SIGNAL_POWER[groups]
        stds = np.sqrt(np.exp(log_variance) * power)
        data += stds[:, None] * rng.standard_normal((3, len(rows))) @ rows
    return data


def compute_features(atoms, positions, log_variances, extents, log_scales):
    is_source = (atoms != NO_ATOM) & (atoms < N_SITES)
    x = positions[is_source, 0]
    # A random walk crosses the tail of the variances slowly, so one visit would dominate a mean.
    sums = np.log1p(log_variances[is_source]).sum(), np.log(extents[is_source]).sum(), x.sum()
    return [is_source.sum(), np.sum(atoms >= N_SITES), *sums, *log_scales]


def run_chain(data, atoms, components, rng, n_draws, thinning, power=1.0, tempered=False):
    model = joint.JointModel(joint.group_data(data, STARTS, SIGNAL_POWER), atoms, components)
    chain = JointChain(model, rng)
    chain.adapt_proposal(chain.run_steps(np.full(30, power), np.ones(30, bool)))
    if tempered:
        chain.start_tempering()
    steps = np.arange(1, n_draws * thinning + 1)
    draws = chain.run_steps(np.full(len(steps), power), steps % thinning == 0)
    arrays = draws.atom, draws.position, draws.log_variance, draws.extent, draws.log_scales
    return [compute_features(*draw) for draw in zip(*arrays, strict=True)]


@pytest.mark.parametrize("is_continuous", [True, False])
def test_joint_chain_samples_the_prior_without_likelihood(is_continuous):
    """Any wrong proposal ratio or Jacobian changes the number or the variance of the sources."""
    rng, data = np.random.default_rng(0), np.full((3, N_ROWS), 1e3)
    actual = np.array(run_chain(data, *make_model(rng, is_continuous), rng, 6000, 3, power=0.0))
    expected = np.array([compute_features(*draw_from_prior(rng)) for _ in range(6000)])
    error = np.abs(actual.mean(axis=0) - expected.mean(axis=0)) / expected.std(axis=0)
    assert error.max() < 4 * np.sqrt(2 / 6000)


def compute_calibration_p_value(n_cases, data_scale=1.0):
    rng, ranks = np.random.default_rng(1), []
    while len(ranks) < n_cases:
        is_continuous = len(ranks) % 3 > 0
        model, truth = make_model(rng, is_continuous), draw_from_prior(rng)
        data = data_scale * simulate_data(*model, truth, rng)
        # Selecting on the data keeps the ranks uniform. Most prior draws have no source.
        if 100 < np.sum(data**2) < 1e5:
            draws = run_chain(data, *model, rng, N_DRAWS, 6, tempered=len(ranks) % 2)
            features = np.array([compute_features(*truth), *draws])
            features += 1e-9 * rng.random(features.shape)  # breaks ties
            ranks.append(np.sum(features[1:] < features[0], axis=0))
    counts = [np.bincount(column, minlength=N_DRAWS + 1) for column in np.transpose(ranks)]
    return len(counts) * stats.chisquare(counts, axis=1).pvalue.min()


@pytest.mark.parametrize(("n_cases", "data_scale"), [(250, 1.0), (60, 2.0)])
def test_joint_chain_is_calibrated_only_on_its_model(n_cases, data_scale):
    assert (compute_calibration_p_value(n_cases, data_scale) > 0.01) == (data_scale == 1)
