import mne
import numpy as np
from mne.transforms import Transform
from support.layered_sphere import LayeredSphere, compute_mne_gain

from sourceimg.head.fem import fem_gain
from sourceimg.validation.metrics import compute_field_errors

LIMITS = [0.02, 0.05]


def test_fem_gain_converges_on_tetrahedra(sphere, coarse, sensors, sphere_errors):
    meshes = coarse, sphere.make_tetrahedral_mesh(0.006)
    coarse_errors, fine_errors = (sphere_errors(sphere, sensors, mesh) for mesh in meshes)
    assert (fine_errors < LIMITS).all()
    assert (fine_errors < [0.5, 1] * coarse_errors).all()


def test_fem_gain_converges_on_hexahedra(sphere, sensors, sphere_errors):
    meshes = sphere.make_hexahedral_mesh(0.005, 0.001), sphere.make_hexahedral_mesh(0.0025, 0.001)
    coarse_errors, fine_errors = (sphere_errors(sphere, sensors, mesh) for mesh in meshes)
    assert (fine_errors < LIMITS).all()
    assert (fine_errors < 0.7 * coarse_errors).all()


def test_fem_gain_anisotropic_skull_matches_analytic(electrodes, sensors, sphere_errors):
    anisotropic = LayeredSphere(skull_anisotropy=10)
    mesh = anisotropic.make_tetrahedral_mesh(0.006)
    conductivity = anisotropic.compute_conductivity(mesh)
    assert (sphere_errors(anisotropic, sensors, mesh, conductivity) < 0.01).all()
    assert sphere_errors(anisotropic, electrodes, mesh)[1] > 0.05


def test_fem_gain_applies_ctf_compensation(sphere, coarse, ctf_info):
    picks = np.r_[
        mne.pick_types(ctf_info, meg=False, ref_meg=True),
        mne.pick_types(ctf_info, meg=True, ref_meg=False)[::10],
    ]
    raw = mne.io.RawArray(np.zeros((len(picks), 1)), mne.pick_info(ctf_info, picks))
    raw.info["dev_head_t"] = Transform("meg", "head", ctf_info["dev_head_t"]["trans"].copy())
    raw.info["dev_head_t"]["trans"][2, 3] -= 0.03
    positions, actual, exact = sphere.draw_positions(30, (0.5, 0.9), rng=0), {}, {}
    for grade in (0, 3):
        info = raw.apply_gradient_compensation(grade).info
        actual[grade] = fem_gain(info, coarse, positions, n_jobs=1)
        exact[grade] = compute_mne_gain(info, positions, mne.make_sphere_model((0, 0, 0), None))
    assert np.median(compute_field_errors(actual[3], exact[3])) < 0.02
    assert np.median(compute_field_errors(actual[3] - actual[0], exact[3] - exact[0])) < 0.02


def test_fem_gain_projects_electrodes_and_subtracts_reference(sphere, coarse, electrodes):
    positions, displaced = sphere.draw_positions(10, (0, 0.8), rng=0), electrodes.copy()
    for channel in displaced["chs"]:
        channel["loc"][:3] *= 1.04
        channel["loc"][3:6] = electrodes["chs"][0]["loc"][:3]
    gain = fem_gain(electrodes, coarse, positions)
    difference = fem_gain(displaced, coarse, positions) - (gain - gain[0])
    assert np.linalg.norm(difference) < 0.01 * np.linalg.norm(gain)
    exact = sphere.compute_potentials(
        np.array([c["loc"][:3] for c in electrodes["chs"]]), positions
    )
    assert np.linalg.norm(gain - exact) < 0.02 * np.linalg.norm(exact)


def test_fem_gain_is_independent_of_n_jobs(sphere, coarse):
    info, positions = sphere.make_eeg_info(40), sphere.draw_positions(5, (0, 0.8), rng=0)
    np.testing.assert_array_equal(*(fem_gain(info, coarse, positions, n_jobs=n) for n in (1, 2)))
