"""Simulation-based calibration (Talts et al. 2018): true values rank uniformly among the draws."""

import numpy as np
import pytest
from scipy import stats

from sourceimg.bayes.hbm import collapsed, moves
from sourceimg.bayes.hbm.model import make_hierarchical_model

N_LOCATIONS, ALPHA, BETA, N_DRAWS = 6, 0.7, 0.02, 9


def compute_calibration_p_value(n_cases):
    """Test the ranks of one variance, the largest one and the sum of all their logarithms."""
    rng = np.random.default_rng(0)
    ring = np.arange(N_LOCATIONS)
    ranks = []
    for _ in range(n_cases):
        gain = rng.standard_normal((N_LOCATIONS, 3, 5))
        truth = BETA / rng.standard_gamma(ALPHA, N_LOCATIONS)
        moments = np.sqrt(truth)[:, None, None] * rng.standard_normal((N_LOCATIONS, 3, 2))
        data = np.einsum("iom,iot->tm", gain, moments) + rng.standard_normal((2, 5))
        model = make_hierarchical_model(gain, data, ALPHA, BETA)
        chain = collapsed.CollapsedChain(model, (ring[:, None] + [0, 1, -1]) % N_LOCATIONS, rng)
        steps = np.arange(10 + 3 * N_DRAWS)
        draws = chain.run_steps(np.ones(len(steps)), (steps > 10) & (steps % 3 == 0))
        values = [truth * model.gain_norms**2, *(np.bincount(*draw, N_LOCATIONS) for draw in draws)]
        logs = np.log(np.maximum(values, 1e-9))
        features = np.column_stack([logs[:, 0], logs.max(axis=1), logs.sum(axis=1)])
        ranks.append(np.sum(features[1:] < features[0], axis=0))
    counts = [
        np.bincount(feature_ranks, minlength=N_DRAWS + 1) for feature_ranks in np.transpose(ranks)
    ]
    return 3 * stats.chisquare(counts, axis=1).pvalue.min()


def test_collapsed_chain_is_calibrated():
    assert compute_calibration_p_value(600) > 0.01


@pytest.mark.parametrize("broken", [False, True])
def test_collapsed_chain_fails_calibration_only_without_proposal_ratio(monkeypatch, broken):
    """Recompile the moves, without the ratio of proposal densities or with it."""
    from numba import njit

    if broken:
        monkeypatch.setattr(moves, "compute_proposal_density", njit(lambda proposal, old, new: 1.0))
    monkeypatch.setattr(collapsed, "update_slots", njit(moves.update_slots.py_func))
    monkeypatch.setattr(collapsed, "_run_steps", njit(collapsed._run_steps.py_func))
    assert (compute_calibration_p_value(200) < 0.001) == broken
