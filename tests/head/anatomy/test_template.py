import shutil

import mne
import numpy as np
import pytest

import sourceimg
from sourceimg.inverse.source_table import make_peak_columns


def scale_montage(info, scale):
    montage = info.get_montage()
    for point in montage.dig:
        point["r"] = scale * point["r"]
    return info.copy().set_montage(montage)


def test_template_forward_scaled_keeps_mni_coordinates_after_saving(cap, tmp_path):
    computed = sourceimg.template_forward(scale_montage(cap, 0.85), spacing="ico3", ico=2)
    computed.save(tmp_path / "a-fwd.fif")
    subjects_dir = sourceimg.template_subjects_dir()
    for forward in (computed, mne.read_forward_solution(tmp_path / "a-fwd.fif")):
        left = forward["src"][0]
        head = left["rr"][left["vertno"]]
        mni = mne.head_to_mni(head, "fsaverage", forward["mri_head_t"], subjects_dir)
        white = mne.read_surface(subjects_dir / "fsaverage/surf/lh.white")[0][left["vertno"]]
        np.testing.assert_allclose(mni, white, atol=0.01)
        np.testing.assert_allclose(sourceimg.Anatomy.of(forward).to_mni(head), white, atol=0.01)
        assert np.ptp(1e3 * head[:, 0]) == pytest.approx(0.85 * np.ptp(white[:, 0]), rel=0.03)
        np.testing.assert_allclose(np.linalg.norm(left["nn"], axis=1), 1, atol=1e-5)


def test_template_forward_gain_scales_with_inverse_square_of_size(cap):
    small, large = (
        sourceimg.template_forward(scale_montage(cap, scale), spacing=0.03, ico=2)
        for scale in (0.9, 1.1)
    )
    ratio = np.median(small["sol"]["data"] / large["sol"]["data"])
    assert ratio == pytest.approx((1.1 / 0.9) ** 2, rel=0.01)


def test_template_subjects_dir_supports_mne_labels_and_morphs(cap, with_atlas):
    src = sourceimg.template_forward(cap, spacing="ico3", ico=2)["src"]
    stc = mne.SourceEstimate(
        np.ones((src[0]["nuse"] + src[1]["nuse"], 1)), [s["vertno"] for s in src], 0, 1, "fsaverage"
    )
    morph = mne.compute_source_morph(stc, subjects_dir=with_atlas, spacing=4, verbose="error")
    np.testing.assert_allclose(morph.apply(stc).data, np.ones((5124, 1)))
    (label,) = mne.read_labels_from_annot(
        "fsaverage", regexp="transversetemporal-lh", subjects_dir=with_atlas
    )
    assert np.linalg.norm(1e3 * label.pos.mean(axis=0) - [-44, -22, 7]) < 5


def test_label_at_names_known_coordinates(with_atlas):
    positions = np.array([[-44, -22, 7], [12, -18, 8], [-26, -22, -15], [0, 0, 150]]) / 1e3
    names = sourceimg.Anatomy.template().label_at(positions)
    assert names == ["transversetemporal-lh", "Right-Thalamus", "Left-Hippocampus", ""]


def test_label_at_on_cortex_never_returns_subcortical_structure(cap, with_atlas):
    forward = sourceimg.template_forward(cap, spacing="ico3", ico=2)
    anatomy, points = sourceimg.Anatomy.of(forward), forward["source_rr"]
    x, _, z = anatomy.to_mni(points).T
    index = np.argmax(np.equal(anatomy.label_at(points), "Left-Thalamus") & (x > -10) & (z > 0))
    values = np.eye(len(points), 1, -index)
    stc = mne.SourceEstimate(values, [part["vertno"] for part in forward["src"]], 0, 1)
    assert make_peak_columns(stc, points, anatomy)["label"] == "medial wall"
    assert "medial wall" not in anatomy.regions(forward)


def test_label_at_falls_back_to_template_parcellation(sample, with_atlas):
    anatomy = sourceimg.coregister(sample.info, "sample", sample.subjects_dir, trans=sample.trans)
    cortex = anatomy.surface("white").points
    mni = mne.head_to_mni(cortex, "sample", anatomy.mri_head_t, sample.subjects_dir)
    np.testing.assert_allclose(anatomy.to_mni(cortex), mni, atol=1e-3)
    assert anatomy.label_at(cortex[mni[:, 1].argmin()])[0].startswith("lateraloccipital")


@pytest.fixture
def cache_without_atlas(tmp_path, monkeypatch):
    """A temporary cache and data directory, both without the atlas."""
    built = sourceimg.template_subjects_dir()
    ignore = shutil.ignore_patterns("*.annot", "aseg.mgz")
    shutil.copytree(built, tmp_path / "cache" / built.name, ignore=ignore)
    monkeypatch.setenv("SOURCEIMG_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("SOURCEIMG_DATA", str(tmp_path / "none"))


def test_template_forward_needs_atlas_only_for_labels(cap, cache_without_atlas):
    forward = sourceimg.template_forward(cap, spacing="ico2", ico=2)
    assert sourceimg.Anatomy.of(forward).label_at(forward["source_rr"][0]) == [""]
    with pytest.raises(OSError, match="atlas is not available"):
        sourceimg.template_forward(cap, labels="insula", ico=2)


def test_template_subjects_dir_copies_user_fsaverage_without_modifying_it(
    tmp_subjects_dir, cache_without_atlas, monkeypatch
):
    full = (tmp_subjects_dir / "s").rename(tmp_subjects_dir / "fsaverage")
    shutil.rmtree(full / "bem")
    points, triangles = mne.read_surface(full / "surf/lh.white")
    mne.write_surface(full / "surf/lh.white", points + 1, triangles, overwrite=True)
    before = sorted(full.rglob("*"))
    monkeypatch.setenv("SUBJECTS_DIR", str(tmp_subjects_dir))
    template = sourceimg.Anatomy.template()
    np.testing.assert_allclose(1e3 * template.surface("white", "lh").points, points + 1, atol=1e-4)
    assert template.surface("outer_skull") is not None
    assert sorted(full.rglob("*")) == before


def test_template_forward_localizes_n100_near_subject_dipoles(real_data):
    raw = mne.io.read_raw_fif(real_data("mne_sample/MEG/sample/test_raw.fif"), preload=True)
    events = mne.find_events(raw)
    raw.drop_channels(["MEG 2443"]).pick("meg").filter(None, 40)
    epochs = mne.Epochs(raw, events, [1, 2], preload=True)
    forward = sourceimg.template_forward(epochs.info)
    posterior = sourceimg.fit_hbm(epochs, forward, tmin=0.08, tmax=0.11, loose=1, rng=0)
    strongest = sourceimg.Anatomy.of(forward).to_mni([s.pos for s in posterior.sources[:2]])
    # mne.fit_dipole on each half of the helmet. This brain lies 10 mm above the fitted template's.
    for dipole in ([-58, -36, 0], [63, -20, 1]):
        assert np.linalg.norm(strongest - dipole, axis=1).min() < 25
