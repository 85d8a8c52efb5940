from dataclasses import replace

import mne
import nibabel
import numpy as np
import pytest
from mne.transforms import Transform, apply_trans, rotation, translation
from support.layered_sphere import LayeredSphere

import sourceimg
from sourceimg import fem_forward
from sourceimg._utils.warnings import HeadModelWarning
from sourceimg.head.anatomy.source_space import get_source_positions
from sourceimg.head.fem import VenantRule, element_conductivities, fem_sources
from sourceimg.validation.metrics import compute_field_errors

TO_HEAD = translation(0.01, -0.02, 0.03) @ rotation(0.4, -0.3, 0.8)


def get_gain(forward):
    return forward["sol"]["data"].reshape(forward["nchan"], -1, 3)


def test_fem_forward_round_trips_and_localizes_analytic_dipole(sphere, coarse, tmp_path):
    info, position = sphere.make_eeg_info(32), np.array([[0.031, -0.022, 0.043]])
    fem_forward(info, coarse, spacing=0.01).save(tmp_path / "sphere-fwd.fif")
    forward = mne.read_forward_solution(tmp_path / "sphere-fwd.fif")
    assert VenantRule(coarse).is_admissible(forward["source_rr"]).all()
    assert "brain 0.33, csf 1.79, skull 0.01, skin 0.43 S/m" in forward["info"]["command_line"]
    field = sphere.compute_potentials(np.array([c["loc"][:3] for c in info["chs"]]), position)[
        :, 0, :1
    ]
    evoked = mne.EvokedArray(1e-7 * field, info)
    dipole = sourceimg.scan_dipoles(evoked, forward, mne.make_ad_hoc_cov(info))
    assert np.linalg.norm(dipole.pos - position) < 0.006
    assert dipole.amplitude[0] * dipole.ori[0] == pytest.approx([1e-7, 0, 0], abs=1e-8)


def test_fem_forward_anisotropic_in_rotated_frame_matches_analytic(sphere, coarse):
    """Scaling space by S maps σ to ``S σ Sᵀ / det S`` and a moment p to ``S p``."""
    scaling = np.diag([1.3, 1, 0.8])
    info = sphere.make_eeg_info(16)
    positions = np.array([channel["loc"][:3] for channel in info["chs"]])
    for channel, position in zip(info["chs"], positions, strict=True):
        channel["loc"][:3] = apply_trans(TO_HEAD, scaling @ position)
    mesh = replace(coarse, points=coarse.points @ scaling, frame="mri")
    tensors = element_conductivities(mesh)[:, None, None] * scaling**2 / np.linalg.det(scaling)
    trans = Transform("head", "mri", np.linalg.inv(TO_HEAD))
    forward = fem_forward(info, mesh, trans=trans, conductivity=tensors, spacing=0.025)
    inverse = np.linalg.inv(TO_HEAD[:3, :3] @ scaling)
    exact = (
        sphere.compute_potentials(positions, (forward["source_rr"] - TO_HEAD[:3, 3]) @ inverse.T)
        @ inverse
    )
    errors = compute_field_errors(
        *(gain - gain.mean(axis=0) for gain in (get_gain(forward), exact))
    )
    assert np.median(errors, axis=(1, 2)).max() < 0.015


def test_fem_forward_meg_accepts_brain_only_mesh(sphere, coils):
    forward = fem_forward(
        coils, LayeredSphere(("brain",), (0.078,)).make_tetrahedral_mesh(0.008), spacing=0.02
    )
    model = mne.make_sphere_model((0, 0, 0), None)
    exact = mne.make_forward_solution(coils, None, forward["src"], model)
    is_off_centre = np.linalg.norm(forward["source_rr"][:, 1:], axis=1) > 0.01
    errors = compute_field_errors(
        *(get_gain(solution)[:, is_off_centre, 0] for solution in (forward, exact))
    )
    assert np.median(errors, axis=1).max() < 0.02


def test_fem_forward_rejects_unregistered_mesh(coarse, electrodes, coils):
    trans = Transform("mri", "head", translation(0, 0, 0.06))
    for info, frame, case_trans, message in (
        (electrodes, "mri", None, "unknown where the mesh lies"),
        (electrodes, "scanner", trans, "scanner coordinates"),
        (electrodes, "mri", trans, "do not fit the mesh"),
        (coils, "mri", trans, "MEG sensor lies .* inside"),
    ):
        with pytest.raises(ValueError, match=message):
            fem_forward(info, replace(coarse, frame=frame), trans=case_trans)


def test_fem_forward_converts_scanner_frame_with_subject_mri(coarse, electrodes, tmp_path):
    centre = np.array([4.0, -18, 9])
    affine = np.array([[-8, 0, 0, 128], [0, 0, 8, -128], [0, -8, 0, 128], [0, 0, 0, 1.0]])
    affine[:3, 3] += centre
    (tmp_path / "s/mri").mkdir(parents=True)
    scanned = coarse.apply_transform(translation(*centre / 1e3), "scanner")
    options = dict(trans=Transform("mri", "head"), sources=fem_sources(coarse, spacing=0.03))
    with pytest.raises(FileNotFoundError, match="T1.mgz"):
        fem_forward(electrodes, scanned, "s", tmp_path, **options)
    nibabel.save(nibabel.MGHImage(np.zeros((32,) * 3, "u1"), affine), tmp_path / "s/mri/T1.mgz")
    actual = get_gain(fem_forward(electrodes, scanned, "s", tmp_path, **options))
    expected = get_gain(fem_forward(electrodes, coarse, sources=options["sources"]))
    assert np.median(compute_field_errors(actual, expected)) < 1e-3


def test_fem_forward_rejects_mesh_offset_from_subject(coarse, electrodes, tmp_path):
    (tmp_path / "s/bem").mkdir(parents=True)
    scalp = coarse.surface()
    mne.write_surface(tmp_path / "s/bem/outer_skin.surf", 1010 * scalp.points, scalp.triangles)
    options = dict(trans=Transform("mri", "head"), sources="volume", spacing=0.03)
    fem_forward(
        electrodes,
        coarse.apply_transform(translation(0, 0.002, 0), "mri"),
        "s",
        tmp_path,
        **options,
    )
    shifted = coarse.apply_transform(translation(0, 0.008, 0), "mri")
    with pytest.raises(ValueError, match="lies about 8 mm from the head of s"):
        fem_forward(electrodes, shifted, "s", tmp_path, **options)


@pytest.fixture(scope="module")
def layered():
    tissues = "white", "grey", "skull", "skin"
    return LayeredSphere(tissues, (0.07, 0.078, 0.086, 0.092)).make_tetrahedral_mesh(0.004)


def test_fem_sources_without_subject_samples_white_surface(layered):
    src = fem_sources(layered, sources="cortex", n_locations=300)
    points = get_source_positions(src)
    radii = np.linalg.norm(points, axis=1)
    assert len(points) == 300
    assert VenantRule(layered).is_admissible(points).all()
    assert 0.0715 < radii.min() < radii.max() < 0.0745
    assert np.vecdot(src[0]["nn"], points / radii[:, None]).min() > 0.99


def test_fem_sources_projection_into_grey_matter_is_idempotent(layered):
    anatomy = sourceimg.Anatomy.template()
    with pytest.warns(HeadModelWarning, match=r"\d\d% of the cortex has no locations"):
        src = fem_sources(layered, anatomy, spacing="ico3")
    vertices = [anatomy.surface("white", hemi).points for hemi in ("lh", "rh")]
    original = np.vstack(
        [hemi_points[part["vertno"]] for hemi_points, part in zip(vertices, src, strict=True)]
    )
    displacements = np.linalg.norm(get_source_positions(src) - original, axis=1)
    assert (src.kind, len(displacements) > 100) == ("surface", True)
    assert VenantRule(layered).is_admissible(get_source_positions(src)).all()
    assert 0.001 < displacements.max() <= 0.005
    assert displacements[VenantRule(layered).is_admissible(original)].max() < 1e-7
    with pytest.warns(HeadModelWarning, match="has no locations"):
        repeated = fem_sources(layered, anatomy, sources=src)
    np.testing.assert_array_equal(get_source_positions(repeated), get_source_positions(src))
