from dataclasses import replace
from types import SimpleNamespace

import mne
import numpy as np
import pytest
from scipy.sparse.csgraph import dijkstra

import sourceimg
from sourceimg.validation import Amplitudes, earth_movers_distance

WINDOW = {"tmin": 0.09, "tmax": 0.11, "rng": 0}
DENSITY, N_MEMBERS, SNR = 0.2e-3, 40, 40


@pytest.fixture(scope="module")
def simulation(head):
    """An elongated patch of about 25 cm², and a dipole of the same SNR, on a subject's cortex."""
    forward = mne.convert_forward_solution(head.forward("surface"), surf_ori=True)
    for part in forward["src"]:
        part["subject_his_id"] = "subject"
    left, positions = forward["src"][0], forward["source_rr"]
    corners = left["rr"][left["tris"]]
    sides = corners[:, 1:] - corners[:, :1]
    cell = np.linalg.norm(np.cross(sides[:, 0], sides[:, 1]), axis=1).sum() / 2 / left["nuse"]
    center = np.linalg.norm(positions - [-0.04, 0, 0.07], axis=1).argmin()
    adjacency = mne.spatial_tris_adjacency(left["use_tris"])
    steps = dijkstra(adjacency, indices=[center, adjacency.tocsr()[[center]].indices[-1]])
    members = np.argsort(steps.sum(axis=0), kind="stable")[:N_MEMBERS]
    gain = forward["sol"]["data"][:, 2::3]
    field = DENSITY * cell * gain[:, members].sum(axis=1)
    nave = (SNR / np.linalg.norm(field / head.std)) ** 2

    def fit_field(field, model=forward, **options):
        field = field * SNR / np.linalg.norm(field / head.std)
        evoked = head.evoked(lambda times: np.outer(field, head.bump(times)))
        evoked.data /= np.sqrt(nave)
        evoked.nave = nave
        return sourceimg.fit_hbm(evoked, model, head.cov, **WINDOW, **options)

    return SimpleNamespace(
        area=N_MEMBERS * cell,
        members=members,
        center=center,
        forward=forward,
        field=field,
        fit_field=fit_field,
        patch=fit_field(field),
        dipole=fit_field(gain[:, center]),
    )


def test_area_covers_patch_and_is_small_for_dipole(simulation):
    (patch,) = (source for source in simulation.patch.sources if source.probability > 0.5)
    dipole = simulation.dipole.sources[0]
    lower, upper = patch.area_interval()
    assert simulation.area / 4 < lower < simulation.area < upper < 3 * simulation.area
    assert dipole.area() < simulation.area / 5
    row = simulation.patch.table()[0]
    assert (row["area_low_cm2"], row["area_cm2"]) == pytest.approx(
        (1e4 * lower, 1e4 * patch.area())
    )


def test_extent_and_probability_mark_patch(simulation):
    membership = simulation.patch.extent().data[:, 0]
    assert np.isin(np.argsort(membership)[-N_MEMBERS:], simulation.members).mean() > 0.5
    assert membership.sum() == pytest.approx(N_MEMBERS, rel=0.5)
    assert (simulation.patch.probability().data[:, 0] > 0.99 * membership - 1e-6).all()


def test_cm_spreads_patch_and_fits_data(simulation):
    posterior, forward = simulation.patch, simulation.forward
    truth = Amplitudes(forward["source_rr"][simulation.members], np.ones(N_MEMBERS))
    errors = [earth_movers_distance(x, truth, forward) for x in (posterior.cm(), posterior.nm())]
    assert errors[0] < 0.6 * errors[1]
    points = replace(posterior, _fits=(replace(posterior._fits[0], patches=None),))
    assert posterior.explained_variance > max(points.explained_variance, 0.85)
    assert (posterior.std().data[simulation.members, 2] > 0).all()


def test_cm_leaves_dipole_focal(simulation):
    amplitudes = simulation.dipole.cm().data[:, 2]
    assert amplitudes[simulation.center] > 0.5 * amplitudes.sum()


def test_save_keeps_patches(simulation, tmp_path):
    simulation.patch.save(tmp_path / "posterior.h5")
    restored = sourceimg.read_posterior(tmp_path / "posterior.h5")
    np.testing.assert_array_equal(restored.extent().data, simulation.patch.extent().data)
    expected = simulation.patch.cm().data
    np.testing.assert_allclose(restored.cm().data, expected, atol=0.02 * expected.max())


def test_fit_hbm_on_template_widens_area_interval(simulation, head):
    source = simulation.fit_field(simulation.field, head.forward("surface")).sources[0]
    (lower, upper), subject = source.area_interval(), simulation.patch.sources[0].area_interval()
    assert lower < simulation.area < upper
    assert upper / lower > 1.3 * subject[1] / subject[0]


def test_fit_hbm_in_volume_gives_no_area(simulation, head):
    posterior = simulation.fit_field(simulation.field, head.forward("volume"))
    assert "area_cm2" not in posterior.table()[0]
    for call in (posterior.sources[0].area, posterior.extent):
        with pytest.raises(ValueError, match="surface source space"):
            call()


def test_fit_hbm_gives_area_on_fixed_cortex_of_mixed_space(simulation, head):
    loose = {"surface": 0, "discrete": 1}
    source = simulation.fit_field(simulation.field, head.forward("mixed"), loose=loose).sources[0]
    assert simulation.area / 5 < source.area() < 5 * simulation.area
    assert not source.membership[simulation.forward["nsource"] :].any()
