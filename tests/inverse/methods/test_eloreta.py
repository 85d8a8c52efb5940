import numpy as np
import pytest

import sourceimg
from sourceimg._utils.warnings import ConvergenceWarning
from sourceimg.inverse.methods import eloreta
from sourceimg.inverse.registry import get_method


def test_fit_eloreta_selects_lambda2_by_the_discrepancy_principle(head, two_dipoles):
    evoked = two_dipoles.evoked.copy().pick("eeg").crop(0.08, 0.12)
    forward = head.forward("volume").copy().pick_channels(evoked.ch_names)
    currents = sourceimg.localize(evoked, forward, head.cov, "eloreta", pick_ori="vector").data
    residual = evoked.data - forward["sol"]["data"] @ currents.reshape(-1, len(evoked.times))
    assert np.var(residual / 1e-6, axis=0, ddof=1).mean() == pytest.approx(1, abs=1e-3)


def test_fit_eloreta_reports_nonconvergence(two_dipoles, monkeypatch):
    monkeypatch.setattr(eloreta, "MAX_ITERATIONS", 2)
    method = get_method("eloreta")
    with pytest.warns(ConvergenceWarning) as emitted:
        result = method.fit(*two_dipoles.inputs, method.validate_options({}))
    assert result.warnings == (emitted[0].message,)
