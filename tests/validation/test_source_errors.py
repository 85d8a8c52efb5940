import mne
import numpy as np
import ot
import pytest
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from scipy.stats import wasserstein_distance

from sourceimg.validation import (
    Amplitudes,
    depth_bias,
    dipole_localization_error,
    earth_movers_distance,
    source_depth,
)


def test_earth_movers_distance_matches_scipy_in_1d():
    rng = np.random.default_rng(0)
    x, y, p, q = rng.random(40) / 10, rng.random(7) / 10, rng.random(40), rng.random(7)
    first, second = (Amplitudes(np.outer(t, [0.6, 0, 0.8]), w) for t, w in ((x, p), (y, 1e-9 * q)))
    assert earth_movers_distance(first, second) == pytest.approx(wasserstein_distance(x, y, p, q))


@pytest.mark.parametrize(("n_true", "power"), [(2, 1), (3, 40), (30, 4)])
def test_earth_movers_distance_matches_full_linear_program(n_true, power):
    rng = np.random.default_rng(n_true)
    estimate = Amplitudes(rng.random((6000, 3)) / 10, rng.random(6000) ** power)
    true = Amplitudes(rng.random((n_true, 3)) / 10, rng.random(n_true))
    masses = [amplitudes.values / amplitudes.values.sum() for amplitudes in (estimate, true)]
    expected = ot.emd2(*masses, cdist(estimate.positions, true.positions), numItermax=10**8)
    assert earth_movers_distance(estimate, true) == pytest.approx(expected, rel=1e-8)


def test_earth_movers_distance_equals_optimal_assignment():
    estimate, true = np.random.default_rng(1).random((2, 5, 3)) / 10
    distances = cdist(estimate, true)
    best = distances[linear_sum_assignment(distances)].mean()
    assert earth_movers_distance(estimate, true) == pytest.approx(best)


def test_amplitudes_of_stc_uses_vertex_positions_and_rms(left_dipole):
    forward = left_dipole.forward
    rows, data = [5, 90], np.array([[[3.0, 0], [0, 0], [0, 4]], [[0, -15], [0, 0], [0, 0]]])
    stc = mne.VolVectorSourceEstimate(1e-9 * data, [forward["src"][0]["vertno"][rows]], 0, 1)
    truth, other = forward["source_rr"][rows]
    distance = np.linalg.norm(truth - other)
    assert dipole_localization_error(stc, truth, forward) == pytest.approx(distance)
    assert earth_movers_distance(stc.magnitude(), truth, forward) == pytest.approx(0.75 * distance)
    with pytest.raises(ValueError, match="pass forward"):
        earth_movers_distance(stc, truth)
    with pytest.raises(ValueError, match="not in the source space of forward"):
        earth_movers_distance(mne.VolSourceEstimate(np.ones((1, 1)), [[0]], 0, 1), truth, forward)


def test_earth_movers_distance_weights_dipoles_by_moment():
    def make_dipole(x, moments):
        return mne.Dipole([0, 1], [[x, 0, 0]] * 2, moments, [[0, 0, 1]] * 2, [0, 0])

    estimate = [make_dipole(0, [3e-9, -3e-9]), make_dipole(0.04, [1e-9, 1e-9])]
    assert earth_movers_distance(estimate, [0, 0, 0]) == pytest.approx(0.01)


def test_earth_movers_distance_is_nan_if_empty_and_rejects_millimetres():
    assert np.isnan(earth_movers_distance((), [0, 0, 0.05]))
    assert np.isnan(dipole_localization_error(Amplitudes(np.zeros((2, 3)), np.zeros(2)), [0, 0, 0]))
    with pytest.raises(ValueError, match="in metres"):
        earth_movers_distance([0, 0, 0.05], [0, 0, 50])


def test_source_depth_is_distance_to_nearest_sensor(left_dipole):
    info, true = left_dipole.epochs.info, np.tile([0, 0, 0.1], (4, 1))
    top = info["chs"][info.ch_names.index("Cz")]["loc"][:3]
    assert source_depth(top - [0, 0, 0.01], info) == pytest.approx(0.01)
    assert depth_bias(true + np.outer([-0.01, 0.01, 0.01, 0], [0, 0, 1]), true, info) == 0.375
