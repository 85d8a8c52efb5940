import shutil

import mne
import numpy as np
import pytest
from scipy.spatial import KDTree

import sourceimg
from sourceimg.head.surface import read_surface


def compute_enclosed_volume(surface):
    return (
        np.vecdot(surface.points[surface.triangles[:, 0]], surface.compute_area_vectors()).sum() / 3
    )


def test_template_mesh_labels_five_tissues():
    mesh, anatomy = sourceimg.template_mesh(step=0.003), sourceimg.Anatomy.template()
    assert mesh.tissues == ("skin", "skull", "csf", "grey", "white")
    inside = mesh.get_tissue_mask(["csf", "grey", "white"])
    expected = compute_enclosed_volume(anatomy.surface("inner_skull"))
    assert inside.sum() * 0.003**3 == pytest.approx(expected, rel=0.01)
    assert not np.intersect1d(
        mesh.elements[inside], mesh.elements[mesh.get_tissue_mask("skin")]
    ).size

    # In MNI millimetres: the centrum semiovale, the caudate, a lateral ventricle, the cerebellum.
    positions = np.array([[-26, -15, 35], [13, 12, 10], [-4, 5, 15], [-30, -72, -30]]) / 1e3
    actual = mesh.labels[KDTree(mesh.centres).query(positions)[1]]
    assert [mesh.tissues[label] for label in actual] == ["white", "grey", "csf", "grey"]


def test_bem_mesh_gain_matches_bem_forward(sample):
    picks = mne.pick_types(sample.info, meg="mag", eeg=True)[::5]
    info, is_eeg = mne.pick_info(sample.info, picks), picks > 306
    head = dict(
        subject="sample", subjects_dir=sample.subjects_dir, trans=sample.trans, spacing=0.02
    )
    mesh = sourceimg.bem_mesh("sample", sample.subjects_dir, step=0.004)
    sigmas = {"brain": 0.3, "skull": 0.006, "skin": 0.3}
    fem = sourceimg.fem_forward(info, mesh, conductivity=sigmas, n_jobs=1, **head)
    bem = sourceimg.bem_forward(info, ico=3, **head)
    distances, nearest = KDTree(fem["source_rr"]).query(bem["source_rr"])
    assert np.mean(distances < 1e-6) > 0.9
    for rows in (is_eeg, ~is_eeg):
        actual, expected = (
            forward["sol"]["data"][rows]
            .reshape(rows.sum(), -1, 3)[:, selected]
            .reshape(rows.sum(), -1)
            for forward, selected in ((fem, nearest[distances < 1e-6]), (bem, distances < 1e-6))
        )
        correlations = [np.corrcoef(pair)[0, 1] for pair in zip(actual.T, expected.T, strict=True)]
        assert np.median(correlations) > 0.98
        assert np.median(actual.std(axis=0) / expected.std(axis=0)) == pytest.approx(1, abs=0.15)


def test_bem_mesh_rejects_invalid_step_and_surfaces(tmp_subjects_dir):
    with pytest.raises(ValueError, match="in metres"):
        sourceimg.bem_mesh("s", tmp_subjects_dir, step=2)
    directory = tmp_subjects_dir / "s/bem"
    skull = read_surface(directory / "outer_skull.surf")
    shutil.copyfile(directory / "inner_skull.surf", directory / "outer_skull.surf")
    with pytest.raises(ValueError, match="no voxel of skull"):
        sourceimg.bem_mesh("s", tmp_subjects_dir, step=0.005)
    open_surface = 1e3 * skull.points, skull.triangles[1:]
    mne.write_surface(directory / "outer_skull.surf", *open_surface, overwrite=True)
    with pytest.raises(ValueError, match="outer_skull.surf is not a closed"):
        sourceimg.bem_mesh("s", tmp_subjects_dir, step=0.005)
