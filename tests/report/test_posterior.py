import pytest

import sourceimg


@pytest.mark.parametrize(
    ("loose", "expected"),
    [("auto", "currents was free"), (0.3, "(loose = 0.3)"), (0, "fixed along the normals")],
)
def test_make_report_includes_sources_maps_and_orientation_constraint(left, loose, expected):
    condition = left.condition
    problem = condition.evoked, left.forward("surface"), left.cov
    posterior = sourceimg.fit_hbm(*problem, loose=loose, rng=0, **left.window)
    maps = {"sloreta": sourceimg.localize(*problem, "sloreta", loose=loose, **left.window)}
    html = "".join(sourceimg.viz.make_report(posterior, maps, noise_cov=left.cov).html)
    assert f"<td>{posterior.table()[0]['mni_x_mm']:.0f}</td>" in html
    for part in ("<td>sLORETA</td>", "The whitened power", expected):
        assert part in html


def test_make_report_rejects_wrong_type_and_mismatched_maps(left):
    posterior = left.condition.posterior
    with pytest.raises(TypeError, match="pass the result of sourceimg.fit_hbm"):
        sourceimg.viz.make_report(posterior.cm())
    other = sourceimg.localize(left.condition.evoked, left.forward("discrete"), left.cov, "mne")
    with pytest.raises(ValueError, match="'mne' has 40 locations"):
        sourceimg.viz.make_report(posterior, {"mne": other})


def test_make_report_of_a_band_states_band_and_convergence_but_no_time(left_dipole):
    options = {"fmin": 4, "fmax": 20, "tmin": 0, "tmax": 0.2, "control": (-0.2, 0), "rng": 0}
    posterior = sourceimg.fit_oscillations(left_dipole.epochs, left_dipole.forward, **options)
    *sections, methods = sourceimg.viz.make_report(posterior).html
    assert "(4–20 Hz) was sampled with 4 Markov chains" in methods
    assert "with their 90% credible regions. Cones show" in "".join(sections)
