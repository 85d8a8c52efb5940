import mne
import numpy as np
import pytest

import sourceimg
from sourceimg.head.anatomy.source_space import get_source_positions


@pytest.mark.parametrize(
    "locations", [{}, {"spacing": 0.007}, {"sources": "cortex", "n_locations": 900}]
)
def test_template_morph_preserves_mni_coordinates(sample, locations):
    info = mne.pick_info(sample.info, mne.pick_types(sample.info, eeg=True))
    anatomy = "sample", sample.subjects_dir
    forward = sourceimg.bem_forward(info, *anatomy, trans=sample.trans, ico=2, **locations)
    morph = sourceimg.template_morph(forward, *anatomy)
    mni = mne.head_to_mni(forward["source_rr"], "sample", forward["mri_head_t"], anatomy[1])
    is_covered = morph.matrix.sum(axis=1) > 0
    errors = np.linalg.norm(morph.matrix @ mni - 1e3 * get_source_positions(morph.src), axis=1)
    assert is_covered.mean() > 0.9
    assert np.median(errors[is_covered]) < 6
    assert morph.matrix.sum(axis=0).min() > 0


def test_template_morph_uses_spherical_registration(cap, tmp_subjects_dir):
    # This registration maps anterior vertices to posterior ones.
    path = tmp_subjects_dir / "s/surf/lh.sphere.reg"
    points, triangles = mne.read_surface(path)
    mne.write_surface(path, points * [-1, -1, 1], triangles, overwrite=True)
    forward = sourceimg.bem_forward(
        cap, "s", tmp_subjects_dir, trans=tmp_subjects_dir / "s/bem/s-trans.fif", ico=2
    )
    morph = sourceimg.template_morph(forward, "s", tmp_subjects_dir)
    morphed = morph.matrix @ points[np.concatenate([s["vertno"] for s in forward["src"]])]
    assert np.median(np.abs(morphed[:2562] * [-1, -1, 1] - points[:2562])) < 3


def test_template_morph_is_identity_on_scaled_template(sample):
    forward = sourceimg.template_forward(mne.pick_info(sample.info, range(315, 375)))
    vertices = [part["vertno"] for part in forward["src"]]
    vectors = np.random.default_rng(0).standard_normal((forward["nsource"], 3, 2))
    stc = mne.VectorSourceEstimate(vectors, vertices, 0.1, 0.01, "fsaverage")
    morph = sourceimg.template_morph(forward)
    np.testing.assert_allclose(morph.apply(stc).data, stc.magnitude().data)
    volume = sourceimg.template_morph(forward, onto="volume")
    assert len(volume.apply(stc).data) == mne.spatial_src_adjacency(volume.src).shape[0]


def test_template_morph_rejects_sphere_without_subject(ctf_info):
    with pytest.raises(ValueError, match="no MNI coordinates"):
        sourceimg.template_morph(sourceimg.sphere_forward(ctf_info, spacing=0.03))
