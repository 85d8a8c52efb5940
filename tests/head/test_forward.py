import mne
import numpy as np
import pytest

import sourceimg
from sourceimg.head.anatomy.fit_quality import get_head_shape
from sourceimg.head.bem.model import make_bem
from sourceimg.head.sphere_fit import FittedSphere


def compute_row_errors(actual, expected):
    assert actual.ch_names == expected.ch_names
    np.testing.assert_allclose(actual["source_rr"], expected["source_rr"], atol=1e-7)
    actual, expected = actual["sol"]["data"], expected["sol"]["data"]
    return np.linalg.norm(actual - expected, axis=1) / np.linalg.norm(expected, axis=1)


@pytest.fixture(scope="module")
def points():
    positions = np.random.default_rng(0).uniform(-0.025, 0.025, (20, 3)) + [0, -0.01, 0.04]
    return mne.setup_volume_source_space(pos={"rr": positions, "nn": np.ones((20, 3))})


def test_bem_forward_three_layers_matches_mne(sample, points):
    anatomy = "sample", sample.subjects_dir
    actual = sourceimg.bem_forward(sample.info, *anatomy, trans=sample.trans, ico=2, sources=points)
    expected = mne.make_forward_solution(
        sample.info, sample.trans, points, make_bem(*anatomy, ico=2)
    )
    # MNE extrapolates beyond a triangle for points off its edge, as this reference electrode is.
    assert compute_row_errors(actual, expected).max() < 0.02
    for forward in (actual, expected):
        forward["sol"]["data"][306:] -= forward["sol"]["data"][306]
        forward["sol"]["data"][306] = 1
    assert np.percentile(compute_row_errors(actual, expected), 98) < 1e-4
    assert "median of 1.7 mm" in actual["info"]["command_line"]


@pytest.mark.parametrize("grade", [0, 3])
def test_template_forward_one_layer_matches_mne_with_compensation(ctf_info, points, grade):
    raw = mne.io.RawArray(np.zeros((ctf_info["nchan"], 1)), ctf_info)
    info = raw.apply_gradient_compensation(grade).info
    actual = sourceimg.template_forward(info, ico=2, sources=points)
    bem = make_bem("fsaverage", sourceimg.template_subjects_dir(), conductivity=0.3, ico=2)
    expected = mne.make_forward_solution(info, actual["mri_head_t"], points, bem)
    assert compute_row_errors(actual, expected).max() < 1e-5


def test_template_forward_rejects_eeg_with_one_layer(cap):
    with pytest.raises(ValueError, match="three layers"):
        sourceimg.template_forward(cap, conductivity=0.3, ico=2, spacing=0.03)


def test_sphere_forward_fits_sphere_to_electrodes():
    info = mne.create_info(mne.channels.make_standard_montage("biosemi32").ch_names, 100.0, "eeg")
    info.set_montage(mne.channels.make_standard_montage("biosemi32", head_size=0.085))
    actual = sourceimg.sphere_forward(info, spacing=0.02)
    src = mne.setup_volume_source_space(
        pos={"rr": actual["source_rr"], "nn": actual["source_rr"] + 1}
    )
    expected = mne.make_forward_solution(
        info, None, src, mne.make_sphere_model("auto", "auto", info)
    )
    assert compute_row_errors(actual, expected).max() < 0.01
    assert sourceimg.Anatomy.of(actual).to_mni(actual["source_rr"]) is None


def test_sphere_forward_matches_mne_for_meg_and_referenced_eeg(real_data):
    info = mne.io.read_info(real_data("mne_sample/MEG/sample/test_raw.fif"))
    actual = sourceimg.sphere_forward(info, spacing=0.03)
    sphere = FittedSphere.from_scalp(get_head_shape(info))
    for pick in mne.pick_types(info, eeg=True, exclude=()):
        positions = info["chs"][pick]["loc"][:6].reshape(2, 3) - sphere.centre
        positions *= sphere.radius / np.linalg.norm(positions, axis=1, keepdims=True)
        info["chs"][pick]["loc"][:6] = (sphere.centre + positions).ravel()
    src = mne.setup_volume_source_space(
        pos={"rr": actual["source_rr"], "nn": actual["source_rr"] + 1}
    )
    model = mne.make_sphere_model(sphere.centre, sphere.radius)
    assert (
        compute_row_errors(actual, mne.make_forward_solution(info, None, src, model)).max() < 1e-5
    )


def test_sphere_forward_meg_keeps_all_vertices_and_approximates_bem(ctf_info):
    sphere = sourceimg.sphere_forward(ctf_info, "fsaverage", spacing="ico2")
    bem = sourceimg.template_forward(ctf_info, spacing="ico2")
    assert np.median(compute_row_errors(sphere, bem)) < 0.3


def test_template_forward_requires_positions_of_good_channels():
    info = mne.create_info(["Cz", "Oz", "T7", "X1"], 100.0, "eeg")
    info.set_montage("fsaverage_1020", on_missing="ignore")
    with pytest.raises(ValueError, match=r"no position \(X1\)"):
        sourceimg.template_forward(info)
    info["bads"] = ["X1"]
    assert sourceimg.template_forward(info, spacing=0.03, ico=2).ch_names == ["Cz", "Oz", "T7"]
    assert len(info.ch_names) == 4


def test_template_forward_does_not_alias_cached_source_space(cap):
    first = sourceimg.template_forward(cap, spacing="ico2", ico=2)
    expected = first["src"][0]["vertno"].copy()
    first["src"][0]["vertno"][:] = 0
    second = sourceimg.template_forward(cap, spacing="ico2", ico=2)
    np.testing.assert_array_equal(second["src"][0]["vertno"], expected)
