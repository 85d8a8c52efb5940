from types import SimpleNamespace

import numpy as np
import pytest

import sourceimg


@pytest.fixture(scope="session")
def two_dipoles(head):
    """Two sources off the grid, of 40 and 25 nAm, and their posterior."""
    positions = np.array([[-0.047, 0.003, 0.071], [0.041, -0.022, 0.078]])
    moments = np.array([[0, 40e-9, 0], [11e-9, 22e-9, 0]])
    fields = head.fields(positions, moments)
    evoked = head.evoked(lambda t: fields @ [head.bump(t, 0.095), head.bump(t, 0.11)])
    inputs, window = (evoked, head.forward("volume"), head.cov), {"tmin": 0.08, "tmax": 0.12}
    posterior = sourceimg.fit_hbm(*inputs, rng=0, **window)
    return SimpleNamespace(
        positions=positions,
        moments=moments,
        fields=fields,
        evoked=evoked,
        inputs=inputs,
        window=window,
        posterior=posterior,
    )
