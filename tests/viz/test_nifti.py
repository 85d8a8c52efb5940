import mne
import nibabel
import numpy as np
import pytest

from sourceimg import viz


def find_peak(image):
    """The mean world position of the voxels that hold the largest value, and their volume."""
    data = image.get_fdata()
    *voxel, volume = np.argwhere(data == data.max()).mean(axis=0)
    return nibabel.affines.apply_affine(image.affine, voxel), volume


def test_save_nifti_preserves_mni_position_and_time(left, tmp_path):
    stc = left.posterior.cm()
    viz.save_nifti(stc, left.forward("volume"), tmp_path / "cm.nii.gz", unit="nAm")
    image = nibabel.load(tmp_path / "cm.nii.gz")
    position, volume = find_peak(image)
    assert position == pytest.approx(1e3 * left.mni, abs=0.01)
    assert image.header["toffset"] + volume * image.header.get_zooms()[3] == pytest.approx(0.1)
    assert image.get_fdata().sum() == pytest.approx(1e9 * stc.data.sum(), rel=1e-4)
    assert image.header["descrip"] == b"Current (nAm)"


def test_save_nifti_maps_scattered_locations_to_nearest_voxels(left, tmp_path):
    stc = left.compute_sloreta("mixed")
    stc.data[-40] = 100  # the deep location at the source
    viz.save_nifti(stc.crop(0.1, 0.1), left.forward("mixed"), tmp_path / "deep.nii")
    assert np.linalg.norm(find_peak(nibabel.load(tmp_path / "deep.nii"))[0] - 1e3 * left.mni) < 5


def test_save_nifti_matches_mne_scanner_coordinates(real_data, tmp_path):
    subjects_dir = real_data("mne_sample/subjects")
    anatomy = {"subject": "sample", "subjects_dir": subjects_dir}
    src = mne.setup_volume_source_space(pos=10.0, mri="T1.mgz", sphere=(0, 0, 0, 0.07), **anatomy)
    points = src[0]["rr"][src[0]["vertno"]]
    data = np.exp(-np.sum((points - [-0.05, -0.01, 0.02]) ** 2, axis=1, keepdims=True) / 2e-4)
    stc = mne.VolSourceEstimate(data, [src[0]["vertno"]], 0, 1, "sample")
    viz.save_nifti(stc, src, tmp_path / "map.nii", **anatomy)
    actual, expected = (
        find_peak(nibabel.load(tmp_path / "map.nii"))[0],
        find_peak(stc.as_volume(src))[0],
    )
    assert actual == pytest.approx(expected, abs=0.01)
    assert np.linalg.norm(actual - [-50, -10, 20]) > 10  # scanner and surface frames do differ


def test_save_nifti_rejects_surfaces_and_missing_mri(left, left_dipole, tmp_path):
    with pytest.raises(ValueError, match="for volume source spaces"):
        viz.save_nifti(left.compute_sloreta("surface"), left.forward("surface"), tmp_path / "a.nii")
    vertices = [left_dipole.forward["src"][0]["vertno"][:1]]
    stc = mne.VolSourceEstimate(np.ones((1, 1)), vertices, 0, 1)
    with pytest.raises(ValueError, match="pass subject and subjects_dir"):
        viz.save_nifti(stc, left_dipole.forward, tmp_path / "a.nii")
    assert not list(tmp_path.iterdir())
