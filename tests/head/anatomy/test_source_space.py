import shutil

import mne
import nibabel
import numpy as np
import pytest
from scipy.spatial import KDTree

import sourceimg


def make_forward(cap, **locations):
    return sourceimg.template_forward(cap, ico=2, **locations)


def compute_neighbour_distances(forward):
    return KDTree(forward["source_rr"]).query(forward["source_rr"], [2])[0]


def get_tissue_names(forward, subjects_dir):
    """Look up ``aseg`` independently of the package, by MNI coordinates and the image affine."""
    image = nibabel.load(subjects_dir / "fsaverage/mri/aseg.mgz")
    mni = mne.head_to_mni(forward["source_rr"], "fsaverage", forward["mri_head_t"], subjects_dir)
    voxels = nibabel.affines.apply_affine(np.linalg.inv(image.affine), mni).round().astype(int)
    names = {number: name for name, number in mne.read_freesurfer_lut()[0].items()}
    return np.array([names[number] for number in np.asarray(image.dataobj)[tuple(voxels.T)]])


@pytest.mark.parametrize("sources", ["cortex", "volume", "grey", "mixed"])
def test_make_source_space_meets_n_locations_and_works_with_mne_inverse(
    cap, with_atlas, sources, tmp_path
):
    make_forward(cap, sources=sources, n_locations=600).save(tmp_path / "a-fwd.fif")
    forward = mne.read_forward_solution(tmp_path / "a-fwd.fif")
    assert forward["nsource"] == pytest.approx(600, rel=0.02)
    assert forward["src"].kind == {"cortex": "surface", "grey": "volume"}.get(sources, sources)
    evoked = mne.EvokedArray(1e-6 * forward["sol"]["data"][:, 900:901], cap)
    evoked.set_eeg_reference(projection=True)
    cov = mne.make_ad_hoc_cov(evoked.info)
    inverse = mne.minimum_norm.make_inverse_operator(evoked.info, forward, cov, loose=1.0)
    stc = mne.minimum_norm.apply_inverse(evoked, inverse, 1e-6, "eLORETA")
    assert stc.data.argmax() == 300


@pytest.mark.parametrize("sources", ["cortex", "volume"])
def test_make_source_space_meets_spacing(cap, sources):
    distances = compute_neighbour_distances(make_forward(cap, sources=sources, spacing=0.012))
    assert np.median(distances) == pytest.approx(0.012, rel=0.1)
    assert distances.min() > 0.01


def test_make_source_space_grey_lies_in_grey_matter(cap, with_atlas):
    actual = set(get_tissue_names(make_forward(cap, sources="grey", spacing=0.009), with_atlas))
    assert {"Left-Cerebral-Cortex", "Right-Putamen"} <= actual
    assert not [name for name in actual if "White" in name or "Vent" in name or name == "Unknown"]


def test_make_source_space_mixed_parts_match_segmentation(cap, with_atlas):
    forward = make_forward(cap, sources="mixed", spacing=0.009)
    deep = [part["seg_name"] for part in forward["src"][2:] for _ in part["vertno"]]
    actual = get_tissue_names(forward, with_atlas)[-len(deep) :]
    assert [name.removesuffix("-Proper") for name in actual] == deep
    assert {"Left-Hippocampus", "Right-Thalamus", "Brain-Stem"} <= set(deep)


def test_make_source_space_labels_match_mne_restriction(cap, with_atlas):
    labels = mne.read_labels_from_annot("fsaverage", regexp="^insula", subjects_dir=with_atlas)
    unrestricted = mne.convert_forward_solution(make_forward(cap, spacing="ico3"), force_fixed=True)
    expected = mne.forward.restrict_forward_to_label(unrestricted, labels)
    for requested in (" Insula", ["insula-lh", labels[1]], labels[0] + labels[1]):
        actual = mne.convert_forward_solution(
            make_forward(cap, spacing="ico3", labels=requested), force_fixed=True
        )
        np.testing.assert_allclose(actual["source_rr"], expected["source_rr"])
        # The normals are averages over patches, which must not grow at the label's border.
        np.testing.assert_allclose(actual["source_nn"], expected["source_nn"], atol=1e-5)


def test_make_source_space_restricts_grid_to_structure(cap, with_atlas):
    forward = make_forward(cap, spacing=0.006, labels="Left-Hippocampus")
    assert set(get_tissue_names(forward, with_atlas)) == {"Left-Hippocampus"}


@pytest.mark.parametrize(
    ("locations", "message"),
    [
        ({"spacing": 7}, "give it in metres"),
        ({"spacing": "oct6", "sources": "volume"}, "not a spacing"),
        ({"spacing": "ico6"}, "too coarse"),
        ({"spacing": 0.01, "n_locations": 100}, "only one of"),
        ({"n_locations": 10**7}, "from 10 to"),
        ({"n_locations": 30_000}, "ask for fewer"),
        ({"sources": "cortx"}, "did you mean 'cortex'"),
        ({"labels": "insla"}, "did you mean 'insula'"),
        ({"labels": "insula", "atlas": "other"}, "other.annot does not exist"),
        ({"labels": "thalamus"}, "No location"),
    ],
)
def test_make_source_space_rejects_invalid_options(cap, with_atlas, locations, message):
    with pytest.raises((ValueError, FileNotFoundError), match=message):
        make_forward(cap, **locations)


def test_make_source_space_without_cortex_suggests_grid(cap, tmp_subjects_dir):
    for part in ("surf", "mri"):
        shutil.rmtree(tmp_subjects_dir / "s" / part)
    options = {"ico": 2, "trans": tmp_subjects_dir / "s/bem/s-trans.fif"}
    with pytest.raises(FileNotFoundError, match="lh.white.*volume grid"):
        sourceimg.bem_forward(cap, "s", tmp_subjects_dir, **options)
    forward = sourceimg.bem_forward(cap, "s", tmp_subjects_dir, spacing=0.02, **options)
    assert np.median(compute_neighbour_distances(forward)) == pytest.approx(0.02)
