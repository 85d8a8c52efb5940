import numpy as np
import pytest

from sourceimg.bayes.hbm.chains import make_chains, run_chains, summarize_draws
from sourceimg.bayes.hbm.grouping import SourceGeometry


@pytest.fixture
def run_sampler():
    """Run four chains on a ring of locations with asymmetric neighbour lists."""

    def run_on_ring(model, sampler, n_draws, thinning=1, seed=0):
        ring = np.arange(len(model.gain))
        neighbours = (ring[:, None] + ring[:2]) % len(ring)
        sampler, _, tempered = sampler.partition(", ")
        chains = make_chains(model, neighbours, sampler, np.random.default_rng(seed))
        warm_up = run_chains(chains, np.ones(100), thinning, lambda _: None)
        for chain in chains:
            chain.adapt_proposal(warm_up[0])
            if tempered:
                chain.start_tempering()
        runs = run_chains(chains, np.ones(n_draws), thinning, lambda _: None)
        return summarize_draws(
            model,
            runs[0].concatenate(runs),
            len(runs),
            SourceGeometry(np.outer(ring, [1, 0, 0]), 0),
        )

    return run_on_ring


@pytest.fixture
def to_dense():
    """Convert draws to an array of shape (n_draws, n_locations)."""
    return lambda draws, n: np.array([np.bincount(indices, values, n) for indices, values in draws])
