import mne
import numpy as np
import pytest

import sourceimg
from sourceimg.validation import run_scenario
from sourceimg.validation.emeg.oriented_gain import OrientedGain


def test_oriented_gain_starts_with_normal_and_scales_channel_types(real_data):
    info = mne.io.read_info(real_data("mne_sample/MEG/sample/test_raw.fif"))
    info = mne.pick_info(info, mne.pick_types(info, meg=True, eeg=True)[::4])
    info["bads"] = info.ch_names[:1]
    forward = sourceimg.template_forward(info, ico=2, spacing="ico2")
    gain = OrientedGain.from_forward(forward, 50)
    fixed = mne.convert_forward_solution(forward, surf_ori=True, force_fixed=True)
    columns = [np.linalg.norm(fixed["source_rr"] - p, axis=1).argmin() for p in gain.positions]
    expected = fixed["sol"]["data"][1 : len(gain.gains["MEG"]) + 1, columns]
    np.testing.assert_allclose(gain.gains["MEG"][..., 0], expected, atol=1e-5 * expected.max())
    matrix, types = gain.get_matrix("EMEG", 30)[..., 0], gain.types["EMEG"]
    norms = [np.linalg.norm(matrix[types == kind], 2) for kind in ("mag", "grad", "eeg")]
    assert norms == pytest.approx([1, 1, 1])
    assert np.abs(matrix[types == "eeg"].sum(axis=0)).max() < 1e-12


def test_run_scenario_recovery_with_user_forward(left_dipole, tmp_path):
    outcome = run_scenario("recovery", tmp_path, forward=left_dipole.fwd, cases=12, n_jobs=1)
    assert outcome.passed
    rows = outcome.tables["(FuB) for 2 sources"]
    assert [row["locations"] for row in rows] == [62, 250, left_dipole.forward["nsource"]] * 2
    assert rows[1]["EEG"].endswith("(0.810)")  # Table A.11
    assert {row["cases"] for row in outcome.cases} == {12}
