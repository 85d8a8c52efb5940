import mne
import numpy as np
import pytest
from mne.inverse_sparse import mixed_norm

import sourceimg


@pytest.mark.parametrize("loose", [0, 1])
def test_fit_block_l1_equals_mixed_norm(head, two_dipoles, loose):
    evoked, forward = (
        two_dipoles.evoked.copy().pick("meg").crop(0.09, 0.11),
        head.forward("surface"),
    )
    options = {"loose": loose, "pick_ori": "vector" if loose else None}
    actual = sourceimg.localize(evoked, forward, head.cov, "block-l1", penalty=0.3, **options)
    depth = {"exp": 1.0, "limit": None, "combine_xyz": "fro", "limit_depth_chs": "whiten"}
    exact = {"debias": False, "time_pca": False, "tol": 1e-8, "solver": "bcd", "verbose": "error"}
    expected = mixed_norm(evoked, forward, head.cov, 30, depth=depth, **options, **exact)
    expected = expected.expand(actual.vertices).data
    np.testing.assert_allclose(actual.data, expected, atol=2e-3 * np.abs(expected).max())


def test_fit_block_l1_has_few_false_positives(head):
    forward, window = head.forward("volume"), {"tmin": 0.09, "tmax": 0.11}
    recordings = (head.evoked(lambda times: 0.0, seed) for seed in range(8))
    actual = [
        sourceimg.localize(evoked, forward, head.cov, "block-l1", **window) for evoked in recordings
    ]
    assert sum(estimate.data.any() for estimate in actual) <= 1


def test_fit_block_l1_returns_zero_for_zero_data(head):
    evoked = mne.EvokedArray(np.zeros((len(head.std), 3)), head.info)
    assert not sourceimg.localize(evoked, head.forward("volume"), head.cov, "block-l1").data.any()


@pytest.mark.parametrize(
    ("method", "message"), [("block-l1", "fraction"), ("mne", "not used by mne")]
)
def test_localize_rejects_invalid_or_unused_penalty(head, two_dipoles, method, message):
    with pytest.raises(ValueError, match=message):
        sourceimg.localize(two_dipoles.evoked, head.forward("volume"), head.cov, method, penalty=40)
