import numpy as np
import pytest
from arviz_stats.base import array_stats

from sourceimg.bayes.diagnostics import compute_diagnostics


@pytest.mark.parametrize("distortion", ["none", "shifted", "wider", "ties"])
def test_compute_diagnostics_matches_arviz(distortion):
    traces = np.random.default_rng(0).standard_normal((2, 4, 200)).astype(np.float32).astype(float)
    if distortion == "shifted":
        traces[0, 0] += 1
    elif distortion == "wider":
        traces[1, 2] *= 4
    elif distortion == "ties":
        traces = np.round(traces)
    actual = compute_diagnostics(dict(zip("ab", traces, strict=True)))
    assert actual.rhat == pytest.approx(array_stats.rhat(traces).max())
    assert actual.ess == pytest.approx(array_stats.ess(traces).min())
    assert actual.converged == (distortion in ("none", "ties"))
