import mne
import numpy as np
import pytest
from scipy.signal import welch
from scipy.spatial import Delaunay
from scipy.spatial.distance import cdist, pdist

import sourceimg
from sourceimg.head.surface import Surface
from sourceimg.validation import (
    GaussianNoise,
    RecordedNoise,
    SourcePool,
    dipole_localization_error,
    hold_out,
    simulate_epochs,
)


@pytest.fixture(scope="module")
def cortex(left_dipole):
    return sourceimg.sphere_forward(left_dipole.epochs.info, "fsaverage", spacing="all")


def test_dipole_field_matches_mne(left_dipole):
    info = left_dipole.epochs.info
    source = SourcePool.of(left_dipole.forward, info.ch_names[::-1]).dipole(40, [0, 3, 4], 2e-8)
    dipole = mne.Dipole([0], [source.pos], [2e-8], [[0, 0.6, 0.8]], [0])
    sphere = mne.make_sphere_model("auto", "auto", info)
    expected = 2e-8 * mne.make_forward_dipole(dipole, sphere, info)[0]["sol"]["data"][:, 0]
    np.testing.assert_allclose(source.pick_field(info.ch_names), expected, rtol=1e-4)


def test_dipoles_enforces_min_distance(left_dipole):
    pool = SourcePool.of(left_dipole.forward)
    assert pdist([source.pos for source in pool.dipoles(4, 0, min_distance=0.07)]).min() >= 0.07
    left, right = pool.dipoles(2, 0, mirrored=True)
    np.testing.assert_allclose(left.pos * [-1, 1, 1], right.pos, atol=0.016)
    with pytest.raises(ValueError, match="30 m apart"):
        pool.dipoles(2, 0, min_distance=30)
    with pytest.raises(ValueError, match="on the cortex"):
        pool.patch(1e-4)


def test_patch_on_plane_is_disc_of_requested_area():
    plane = np.random.default_rng(0).uniform(-0.1, 0.1, (10_000, 2))
    points = np.pad(plane, [(0, 0), (0, 1)])
    central = np.flatnonzero(np.linalg.norm(plane, axis=1) < 0.09)
    mesh = Surface(points, Delaunay(plane).simplices)
    patch = SourcePool(points[central], np.ones((1, len(central), 1)), ["a"], mesh, central).patch(
        10e-4, rng=1
    )
    assert patch.field[0] == pytest.approx(1e-6, rel=0.02)
    radius = np.linalg.norm(patch.positions - patch.pos, axis=1).max()
    assert radius == pytest.approx(np.sqrt(10e-4 / np.pi), rel=0.1)


def test_patch_uses_normals_of_surface_oriented_forward(cortex):
    surface_oriented = mne.convert_forward_solution(cortex, surf_ori=True)
    patch = SourcePool.of(surface_oriented, normal=True).patch(5e-4, rng=0)
    members = cdist(patch.positions, cortex["source_rr"]).argmin(axis=1)
    expected = surface_oriented["sol"]["data"][:, 2::3][:, members] @ patch.amplitudes
    np.testing.assert_allclose(patch.field, expected, atol=1e-5 * np.abs(expected).max())


def test_hold_out_sources_are_off_grid_and_localizable(cortex, left_dipole, tmp_path):
    forward, truth = hold_out(mne.convert_forward_solution(cortex, surf_ori=True), 1500)
    assert forward["nsource"] == 1500 == cortex["nsource"] - truth["nsource"]
    forward.save(tmp_path / "part-fwd.fif")
    forward = mne.read_forward_solution(tmp_path / "part-fwd.fif")
    info, sources = left_dipole.epochs.info, SourcePool.of(truth).dipoles(1, rng=2)
    noise = GaussianNoise.white([1e-6] * info["nchan"])
    epochs = simulate_epochs(info, sources, np.arange(60) >= 50, noise, tmin=-0.25, rng=0)
    stc = sourceimg.localize(epochs, forward, method="sloreta", tmin=0, loose=1)
    assert 1e-4 < dipole_localization_error(stc, sources, forward) < 0.012


def test_of_covariance_handles_singular_mixed_unit_covariance():
    root = np.array([[1, 0], [1, 1], [0, 2]]) * np.array([[1e-6], [1e-13], [1e-13]])
    cov = mne.Covariance(root @ root.T, list("abc"), [], [], 100)
    noise = GaussianNoise.of_covariance(cov, list("cba"), lowpass=30.0)
    values = np.hstack(noise.draw(4000, 20, 200.0, rng=0))[::-1] / [[1e-6], [1e-13], [1e-13]]
    np.testing.assert_allclose(np.cov(values), [[1, 1, 0], [1, 2, 2], [0, 2, 4]], atol=0.08)


@pytest.mark.parametrize("n_times", [400, 2000])
def test_background_has_lowpassed_pink_spectrum(n_times):
    values = GaussianNoise.background(np.full((1, 4), 0.5), 40.0).draw(600, n_times, 200.0, rng=0)
    power = welch(values[:, 0], 200, nperseg=200)[1].mean(axis=0)
    assert np.mean(values**2) == pytest.approx(1, abs=0.04)
    assert power[8] / power[32] == pytest.approx(4, rel=0.15)
    assert power[55:].max() < 1e-3 * power[32]


def test_recorded_noise_draws_disjoint_good_segments():
    ramp = np.arange(1000.0) ** 2
    raw = mne.io.RawArray([ramp], mne.create_info(1, 100.0, "eeg"))
    noise = RecordedNoise(raw.set_annotations(mne.Annotations(5.0, 5.0, "bad")))
    steps = np.diff(noise.draw(10, 50, 100.0, rng=0)[:, 0])
    assert set(np.sign(steps[:, 0])) == {-1, 1}
    np.testing.assert_allclose(np.sort(np.abs(steps[:, 0])), 100 * np.arange(10) + 1)
    with pytest.raises(ValueError, match="10 good segments"):
        noise.draw(11, 50, 100.0)
