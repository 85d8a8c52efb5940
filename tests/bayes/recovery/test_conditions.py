import clarabel
import numpy as np
import pytest
from scipy import sparse

from sourceimg.bayes import RecoveryConditions, recovery_probabilities
from sourceimg.bayes.recovery.basis_pursuit import is_recovered
from sourceimg.bayes.recovery.probabilities import Proportion


def make_dipole_gain(n_sensors, n_locations, rng):
    """Average-referenced potentials in an infinite conductor, coherent as lead fields are."""
    sensors, positions = rng.normal(size=(n_sensors, 3)), rng.uniform(-0.5, 0.5, (n_locations, 3))
    rays = (sensors / np.linalg.norm(sensors, axis=1, keepdims=True))[:, None] - positions
    gain = rays / np.linalg.norm(rays, axis=2, keepdims=True) ** 3
    axes = np.linalg.qr(rng.normal(size=(n_locations, 3, 3)))[0]
    return np.einsum("sld,lde->sle", gain - gain.mean(axis=0), axes)


def solve_block_basis_pursuit(gain, data):
    """Minimise the sum of the t in cones (t, u) with t >= |u|."""
    n_rows, count, _ = gain.shape
    rows = np.pad(gain, [(0, 0), (0, 0), (1, 0)]).reshape(n_rows, -1)
    settings = clarabel.DefaultSettings()
    settings.verbose = False
    solver = clarabel.DefaultSolver(
        sparse.csc_matrix((4 * count, 4 * count)),
        np.tile([1.0, 0, 0, 0], count),
        sparse.csc_matrix(np.vstack([rows, -np.eye(4 * count)])),
        np.append(data, np.zeros(4 * count)),
        [clarabel.ZeroConeT(n_rows), *[clarabel.SecondOrderConeT(4)] * count],
        settings,
    )
    return np.reshape(solver.solve().x, (count, 4))[:, 1:]


@pytest.mark.parametrize("normalize", [False, True])
@pytest.mark.parametrize("positive", [False, True])
def test_fuchs_b_and_ssc_plus_match_basis_pursuit(normalize, positive):
    rng = np.random.default_rng(0)
    gain = make_dipole_gain(24, 200, rng)[..., 0]
    conditions = RecoveryConditions(1e-9 * gain, normalize=normalize)
    gain = gain / np.linalg.norm(gain, axis=0) if normalize else gain
    satisfied, recovered = [], []
    for _ in range(50):
        support, truth = rng.choice(200, 3, replace=False), np.zeros(200)
        truth[support] = rng.uniform(0.5, 2, 3) * (1 if positive else rng.choice([-1, 1], 3))
        recovered.append(is_recovered(gain, truth, positive=positive))
        satisfied.append(
            conditions.ssc_plus(support)
            if positive
            else conditions.fuchs_b(support, truth[support])
        )
    assert satisfied == recovered
    assert 5 <= sum(satisfied) <= 45


def test_fuchs_b_matches_block_basis_pursuit():
    rng = np.random.default_rng(1)
    gain = make_dipole_gain(24, 30, rng)
    conditions, satisfied, recovered = RecoveryConditions(gain), [], []
    for _ in range(40):
        support, truth = rng.choice(30, 2, replace=False), np.zeros((30, 3))
        truth[support] = rng.normal(size=(2, 3))
        actual = solve_block_basis_pursuit(gain[1:], np.tensordot(gain[1:], truth))
        recovered.append(np.allclose(actual, truth, atol=1e-3))
        satisfied.append(conditions.fuchs_b(support, truth[support]))
    assert satisfied == recovered
    assert 5 <= sum(satisfied) <= 35


@pytest.mark.parametrize(("n_rows", "size"), [(30, 1), (80, 3)])
def test_tropp_and_fuchs_a_match_formulas_and_imply_fuchs_b(n_rows, size):
    rng = np.random.default_rng(2)
    gain = rng.normal(size=(n_rows, 60, size))
    conditions, patterns = RecoveryConditions(gain), set()
    for count in rng.integers(1, 8, 80):
        support, moments = rng.choice(60, count, replace=False), rng.normal(size=(count, size))
        inverse = np.linalg.pinv(gain[:, support].reshape(n_rows, -1))
        dual = inverse.T @ (moments / np.linalg.norm(moments, axis=1, keepdims=True)).ravel()
        others = np.delete(gain, support, axis=1).swapaxes(0, 1)
        coefficients = (inverse @ others).reshape(-1, count, size, size)
        results = (
            conditions.tropp(support),
            conditions.fuchs_a(support, moments),
            conditions.fuchs_b(support, moments),
        )
        assert results[0] == (np.linalg.norm(coefficients, 2, axis=(2, 3)).sum(axis=1).max() < 1)
        assert results[1] == (np.linalg.norm(dual @ others, axis=1).max() < 1)
        patterns.add(results)
    assert all(list(results) == sorted(results) for results in patterns)
    assert len(patterns) >= 3


def test_recovery_conditions_fail_for_duplicate_or_zero_column():
    gain = np.random.default_rng(3).normal(size=(20, 30))
    gain[:, 1], gain[:, 2] = gain[:, 0], 0
    conditions = RecoveryConditions(gain)
    for test in (conditions.tropp, conditions.fuchs_a, conditions.fuchs_b, conditions.ssc_plus):
        assert not any(test(support) for support in ([0], [0, 1], [2], np.arange(25)))
    assert conditions.fuchs_b([5])


def test_recovery_probabilities_count_cases_and_respect_min_distance():
    # Of the six pairs, only the first fails: the last column gives its sum with a smaller ℓ1 norm.
    gain = np.column_stack([np.eye(3), [0.7, 0.7, 0]])
    actual = recovery_probabilities(gain, n_cases=300, rng=0)
    low, high = actual["FuB"].interval(0.999)
    assert low < 5 / 6 < high < 1
    positions = np.outer([0, 1, 5, 9], [1, 0, 0])
    separated = recovery_probabilities(gain, n_cases=50, positions=positions, min_distance=2, rng=0)
    assert separated["FuB"].value == 1


def test_proportion_intervals_match_thesis():
    assert str(Proportion(452, 1000)) == "0.452 [0.421, 0.483]"
    assert str(Proportion(0, 1000)) == "0.000 [0.000, 0.004]"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: RecoveryConditions(np.ones(5)), "shape"),
        (lambda: RecoveryConditions(np.full((3, 4), np.nan)), "NaN"),
        (lambda: RecoveryConditions(np.eye(3, 4), normalize=True), "first is 3"),
        (lambda: RecoveryConditions(np.eye(3)).tropp([1, 1]), "distinct"),
        (lambda: RecoveryConditions(np.eye(3)).fuchs_b([3]), "0 to 2"),
        (lambda: RecoveryConditions(np.eye(3)).fuchs_b([0, 1], [1, 0]), "zero"),
        (lambda: RecoveryConditions(np.ones((3, 4, 3))).ssc_plus([0]), "one orientation"),
        (lambda: recovery_probabilities(np.eye(3), 4), "only 3 locations"),
        (lambda: recovery_probabilities(np.eye(3), min_distance=1), "positions"),
        (lambda: recovery_probabilities(np.eye(3), positions=np.eye(3), min_distance=2), "apart"),
    ],
)
def test_recovery_conditions_reject_invalid_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
