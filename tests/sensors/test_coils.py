import mne
import numpy as np
import pytest
from support.layered_sphere import LayeredSphere

import sourceimg
from sourceimg.sensors.coils import Coils, find_custom_coil_file
from sourceimg.sensors.sphere_fields import compute_magnetic_gain

POSITIONS = np.array([[0.02, 0.01, 0.05], [-0.03, 0.02, 0.04]])
MAGNETOMETER, CUSTOM = 3024, 9999


def write_coil_file(path, coil_type, baseline):
    path.write_text(
        "# An asymmetric axial gradiometer\n"
        f'2 {coil_type} 2 3 1e-2 {baseline} "Custom coil"\n'
        "0.5 0.004 0 0 0 0 2\n"
        "# MNE normalizes the normals\n"
        "0.5 -0.004 0.001 0 0 0.2 1\n"
        f"-1 0 0 {baseline} 0 0 1\n"
    )
    return path


def make_info(coil_type):
    info = mne.create_info(3, 100.0, "mag")
    info["dev_head_t"] = mne.Transform("meg", "head")
    for index, channel in enumerate(info["chs"]):
        axes = mne.transforms.rotation(0.4 * index, 0.3, 0.2)[:3, :3]
        channel.update(loc=np.r_[0.11 * axes[2], axes.ravel()], coil_type=coil_type)
    return info


def assert_gain_matches_mne(info):
    src = mne.setup_volume_source_space(pos={"rr": POSITIONS, "nn": np.eye(3)[:2]})
    forward = mne.make_forward_solution(info, None, src, mne.make_sphere_model((0, 0, 0), None))
    actual = compute_magnetic_gain(Coils.from_info(info, info.ch_names), np.zeros(3), POSITIONS)
    expected = forward["sol"]["data"]
    np.testing.assert_allclose(actual.reshape(3, -1), expected, atol=1e-6 * np.abs(expected).max())


@pytest.mark.parametrize("coil_type", [MAGNETOMETER, CUSTOM])
def test_from_info_honours_use_coil_def_and_changes_to_its_file(coil_type, tmp_path):
    for baseline in (0.02, 0.05):
        with mne.use_coil_def(write_coil_file(tmp_path / "coils.txt", coil_type, baseline)):
            assert_gain_matches_mne(make_info(coil_type))
    assert_gain_matches_mne(make_info(MAGNETOMETER))


def test_from_info_rejects_an_undefined_coil_type():
    info = make_info(CUSTOM)
    with pytest.raises(ValueError, match="coil type 9999 .* mne.use_coil_def"):
        Coils.from_info(info, info.ch_names)


def test_find_custom_coil_file_follows_the_context(tmp_path):
    path = write_coil_file(tmp_path / "coils.dat", CUSTOM, 0.05)
    with mne.use_coil_def(str(path)):
        assert find_custom_coil_file() == path.resolve()
    assert find_custom_coil_file() is None


def compute_bem_forwards(info):
    forward = sourceimg.template_forward(info, conductivity=0.3, ico=2, spacing=0.03)
    model = mne.make_bem_model("fsaverage", 2, [0.3], sourceimg.template_subjects_dir())
    bem = mne.make_bem_solution(model)
    return forward, mne.make_forward_solution(info, forward["mri_head_t"], forward["src"], bem)


def compute_fem_forwards(info):
    mesh = LayeredSphere(("brain",), (0.078,)).make_tetrahedral_mesh(0.008)
    forward = sourceimg.fem_forward(info, mesh, spacing=0.03, n_jobs=1)
    sphere = mne.make_sphere_model((0, 0, 0), None)
    return forward, mne.make_forward_solution(info, None, forward["src"], sphere)


@pytest.mark.parametrize(
    ("compute_forwards", "tolerance"), [(compute_bem_forwards, 1e-4), (compute_fem_forwards, 0.03)]
)
def test_bem_and_fem_forward_honour_use_coil_def(compute_forwards, tolerance, tmp_path):
    info = make_info(MAGNETOMETER)
    if compute_forwards is compute_bem_forwards:
        info["dev_head_t"] = mne.Transform("meg", "head", mne.transforms.translation(0, 0, 0.06))
    builtin = compute_forwards(info)[0]["sol"]["data"]
    with mne.use_coil_def(write_coil_file(tmp_path / "coils.dat", MAGNETOMETER, 0.02)):
        actual, expected = (forward["sol"]["data"] for forward in compute_forwards(info))
    assert np.linalg.norm(actual - expected) < tolerance * np.linalg.norm(expected)
    assert np.linalg.norm(builtin - expected) > 0.3 * np.linalg.norm(expected)
