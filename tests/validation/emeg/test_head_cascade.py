import mne
import numpy as np
import pytest

import sourceimg
from sourceimg.validation import run_scenario
from sourceimg.validation.emeg import fem_forwards, head_cascade, setup
from sourceimg.validation.emeg.cascade_heads import fit_enclosing_ellipsoid


@pytest.fixture(scope="module")
def small_info():
    info = setup.make_thesis_info()
    return mne.pick_info(info, [*range(16), *range(63, 79)])


def test_fit_enclosing_ellipsoid_scales_box_by_sqrt3():
    centre, axes = fit_enclosing_ellipsoid(np.array([*np.ndindex(2, 2, 2)]) * [0.2, 0.4, 0.1] + 1)
    assert centre == pytest.approx([1.1, 1.2, 1.05], abs=1e-3)
    assert axes == pytest.approx(np.sqrt(3) * np.array([0.1, 0.2, 0.05]), rel=5e-3)


def test_run_scenario_head_cascade_rdm_grows_with_simplification(small_info, tmp_path, monkeypatch):
    monkeypatch.setattr(head_cascade, "make_thesis_info", lambda: small_info)
    monkeypatch.setattr(head_cascade, "QUICK", (0.005, 2, 4, ("dipole scan",)))
    monkeypatch.setattr(head_cascade, "N_SHARED", 120)
    monkeypatch.setattr(head_cascade, "N_RECOVERY", 40)
    outcome = run_scenario("head-cascade", tmp_path, n_jobs=1)
    assert outcome.checks[0].passed  # the Venant constraint holds in all six heads
    fields = next(rows for title, rows in outcome.tables.items() if title.startswith("Lead"))
    for sensors in ("EEG", "MEG"):
        isotropic, _, three, ellipsoids, _ = (row[f"{sensors} RDM"] for row in fields)
        assert 0.01 < isotropic < three < ellipsoids < 0.6
    assert len(outcome.cases) == 6 * 3 * 2
    assert (tmp_path / "head-cascade-hm6.png").exists()


def test_make_template_fem_forwards_matches_fem_forward(small_info, monkeypatch):
    mesh = sourceimg.template_mesh(step=0.005)
    monkeypatch.setattr(fem_forwards, "template_mesh", lambda: mesh)
    forward, truth = fem_forwards.make_template_fem_forwards(small_info, 1)
    assert (forward["nsource"], truth["nsource"]) == pytest.approx((1336, 6000), rel=0.05)
    expected = sourceimg.fem_forward(
        small_info, mesh, "fsaverage", trans="fsaverage", sources="grey", n_locations=1336
    )
    scale = np.abs(expected["sol"]["data"]).max(axis=1, keepdims=True)
    actual = forward["sol"]["data"] / scale
    np.testing.assert_allclose(actual, expected["sol"]["data"] / scale, atol=1e-3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"head": "sphere"}, "bem, fem"),
        ({"head": "FEM", "forward": "a-fwd.fif"}, "cannot be combined"),
    ],
)
def test_run_scenario_rejects_invalid_head(tmp_path, options, message):
    with pytest.raises(ValueError, match=message):
        run_scenario("sim-emeg", tmp_path, **options)
