import mne
import numpy as np
import pytest

from sourceimg.head.anatomy.layers import BEM_LAYERS
from sourceimg.head.bem import model as bem
from sourceimg.head.bem.forward import compute_bem_gain
from sourceimg.head.bem.model import make_bem


def scale_surfaces(subjects_dir, scale, layers=BEM_LAYERS):
    for layer in layers:
        path = subjects_dir / f"s/bem/{layer}.surf"
        points, triangles = mne.read_surface(path)
        mne.write_surface(path, scale * points, triangles, overwrite=True)


@pytest.mark.parametrize("conductivity", [(0.3,), (0.3, 0.006, 0.4), (0.3, 0.05, 0.3)])
def test_make_bem_matches_mne(sample, conductivity):
    surfaces = mne.make_bem_model("sample", 2, conductivity, sample.subjects_dir)
    expected = mne.make_bem_solution(surfaces)["solution"]
    actual = make_bem("sample", sample.subjects_dir, conductivity=conductivity, ico=2)["solution"]
    np.testing.assert_allclose(actual, expected, atol=1e-5 * np.abs(expected).max())


def test_make_bem_cache_depends_on_surfaces_and_conductivity(tmp_subjects_dir, monkeypatch):
    first = make_bem("s", tmp_subjects_dir, ico=2)

    def raise_error(surfaces):
        raise RuntimeError("solved again")

    monkeypatch.setattr(bem, "compute_solid_angles", raise_error)
    np.testing.assert_array_equal(
        make_bem("s", tmp_subjects_dir, ico=2)["solution"], first["solution"]
    )
    with pytest.raises(RuntimeError, match="solved again"):
        make_bem("s", tmp_subjects_dir, ico=2, conductivity=(0.3, 0.01, 0.3))
    scale_surfaces(tmp_subjects_dir, 1.01)
    with pytest.raises(RuntimeError, match="solved again"):
        make_bem("s", tmp_subjects_dir, ico=2)


def test_compute_bem_gain_with_scaled_transform_matches_scaled_surfaces(tmp_subjects_dir, sample):
    trans = mne.transforms.invert_transform(mne.read_trans(tmp_subjects_dir / "s/bem/s-trans.fif"))
    scaled = mne.Transform("mri", "head", trans["trans"] @ np.diag([0.9, 0.9, 0.9, 1]))

    def compute_gain(trans, size):
        positions = mne.transforms.apply_trans(trans, size * np.eye(3))
        bem_solution = make_bem("s", tmp_subjects_dir, ico=2)
        return compute_bem_gain(sample.info, trans, bem_solution, positions).reshape(-1, 9)

    actual = compute_gain(scaled, 0.03)
    scale_surfaces(tmp_subjects_dir, 0.9)
    expected = compute_gain(trans, 0.027)
    assert np.all(np.abs(actual - expected) < 1e-3 * np.abs(expected).max(axis=1, keepdims=True))


def test_make_bem_does_not_decimate_non_icosahedral_mesh(tmp_subjects_dir):
    expected = make_bem("s", tmp_subjects_dir, conductivity=0.3, ico=2)
    (surface,) = expected["surfs"]
    order = np.random.default_rng(0).permutation(320)
    path = tmp_subjects_dir / "s/bem/inner_skull.surf"
    mne.write_surface(path, 1e3 * surface["rr"], surface["tris"][order], overwrite=True)
    actual = make_bem("s", tmp_subjects_dir, conductivity=0.3, ico=4)
    np.testing.assert_allclose(actual["solution"], expected["solution"], atol=1e-5)


def test_make_bem_rejects_missing_and_intersecting_surfaces(tmp_subjects_dir):
    scale_surfaces(tmp_subjects_dir, 1.1, ["inner_skull"])
    with pytest.raises(ValueError, match="inner skull is not completely inside"):
        make_bem("s", tmp_subjects_dir, ico=2)
    (tmp_subjects_dir / "s/bem/outer_skull.surf").unlink()
    with pytest.raises(FileNotFoundError, match="outer_skull.surf does not exist"):
        make_bem("s", tmp_subjects_dir)


@pytest.mark.parametrize(
    ("conductivity", "message"),
    [((330, 6, 330), "in S/m"), ((0.3, 0.006), "in S/m"), ((0.3, 0.3, 0.006), "in the order")],
)
def test_make_bem_rejects_implausible_conductivity(tmp_path, conductivity, message):
    with pytest.raises(ValueError, match=message):
        make_bem("s", tmp_path, conductivity=conductivity)
