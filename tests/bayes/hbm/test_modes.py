import numpy as np
import pytest
from scipy import optimize, stats

from sourceimg.bayes.hbm.model import make_hierarchical_model
from sourceimg.bayes.hbm.modes import find_local_mode


@pytest.fixture
def model():
    rng = np.random.default_rng(0)
    gain = rng.standard_normal((4, 3, 10))
    data = 3 * rng.standard_normal((2, 3)) @ gain[1] + rng.standard_normal((2, 10))
    return make_hierarchical_model(gain, data, 0.5, 0.01)


def compute_log_density(model, log_variances, joint):
    """The reference density from SciPy; the joint one is maximized over the unknowns."""
    variances, rows = np.exp(log_variances), model.gain.reshape(12, 10)
    prior = np.repeat(variances, 3)
    covariance = np.eye(10) + (rows.T * prior) @ rows
    total = stats.invgamma.logpdf(variances, model.alpha, scale=model.beta).sum()
    if not joint:
        return (
            total
            + log_variances.sum()
            + stats.multivariate_normal.logpdf(model.data, cov=covariance).sum()
        )
    unknowns = model.data @ np.linalg.solve(covariance, rows.T) * prior
    total += stats.norm.logpdf(unknowns, scale=np.sqrt(prior)).sum()
    return total + stats.norm.logpdf(model.data - unknowns @ rows).sum()


@pytest.mark.parametrize("joint", [False, True])
def test_find_local_mode_maximizes_reference_density(model, joint):
    offsets = []
    for start in ([0, 50.0, 0, 0], [40.0, 0, 30.0, 20.0]):
        mode = find_local_mode(model, np.array(start), joint)
        actual = np.log(np.bincount(mode.locations, mode.variances))
        refined = optimize.minimize(lambda x: -compute_log_density(model, x, joint), actual)
        np.testing.assert_allclose(actual, refined.x, atol=1e-3)
        offsets.append(mode.log_density + refined.fun)
    assert offsets[0] == pytest.approx(offsets[1], abs=1e-4)  # the densities differ by one constant
