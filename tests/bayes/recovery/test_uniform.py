from itertools import combinations

import numpy as np
import pytest
from scipy.linalg import hadamard

from sourceimg.bayes import RecoveryConditions, coherence, rip_bounds
from sourceimg.bayes.recovery import uniform


def make_normalized_gain(size):
    gain = np.random.default_rng(0).normal(size=(9, 12, size))
    return gain / np.linalg.norm(gain, axis=0)


def test_coherence_of_identity_and_hadamard_basis():
    gain = np.hstack([np.eye(64), hadamard(64)])
    actual = coherence(gain)
    assert (actual.mutual, actual.block, actual.sub) == pytest.approx((1 / 8, 1 / 8, 0))
    assert actual.guaranteed == pytest.approx(4.5)
    assert RecoveryConditions(gain, normalize=True).tropp([0, 1, 64, 65])


def test_coherence_in_small_chunks_matches_brute_force(monkeypatch):
    monkeypatch.setattr(uniform, "_PRODUCTS_PER_CHUNK", 300)
    gain = make_normalized_gain(3)
    columns, blocks = gain.reshape(9, -1), gain.swapaxes(0, 1)
    actual = coherence(gain * np.arange(1, 4))
    assert actual.mutual == pytest.approx(np.abs(columns.T @ columns - np.eye(36)).max())
    assert actual.sub == pytest.approx(max(np.abs(a.T @ a - np.eye(3)).max() for a in blocks))
    pairs = [np.linalg.norm(a.T @ b, 2) for a, b in combinations(blocks, 2)]
    assert actual.block == pytest.approx(max(pairs) / 3)


@pytest.mark.parametrize("size", [1, 3])
@pytest.mark.parametrize("order", [1, 2, 3])
def test_rip_bounds_enclose_brute_force_constant(size, order):
    gain = make_normalized_gain(size)
    parts = [gain[:, support].reshape(9, -1) for support in combinations(range(12), order)]
    exact = max(np.abs(np.linalg.svd(part, compute_uv=False) ** 2 - 1).max() for part in parts)
    lower, upper = rip_bounds(gain, order)
    assert 0.9 * exact - 1e-12 <= lower <= exact + 1e-12 <= upper + 2e-12
    if (size, order) == (1, 2):
        assert lower == pytest.approx(upper)
