import mne
import nibabel
import numpy as np
import pytest

import sourceimg
from sourceimg._utils.files.toml import validate_table
from sourceimg.pipeline.config.head import HeadConfig
from sourceimg.pipeline.steps.head import HeadModel, build_head_model
from sourceimg.pipeline.steps.report_sections import make_head_section


def make_head_config(directory, **keys):
    return validate_table(HeadConfig, keys, "study.toml", {"directory": directory})


def test_build_head_model_solves_the_fem_template_and_saves_a_cross_section(left_dipole, tmp_path):
    head = make_head_config(
        tmp_path, model="FEM", step=0.005, spacing=0.01, conductivity={"Scalp": 0.3}
    )
    build_head_model(head, left_dipole.epochs.info.copy(), n_jobs=1).save(tmp_path)
    model = HeadModel.read(tmp_path)
    assert model.subject == "fsaverage"
    section = make_head_section(model)
    assert "skin 0.3, skull 0.01, csf 1.79" in section.methods
    assert any("Wolters" in reference for reference in section.references)
    ((figure, _),) = section.figures
    assert len(figure.legends[0].texts) == 5


def test_build_head_model_uses_a_segmentation_with_diffusion_tensors(left_dipole, tmp_path):
    affine = nibabel.affines.from_matvec(8 * np.eye(3), [-104, -104, -64])
    radii = 8 * np.linalg.norm(np.indices((27, 27, 27)) - 13, axis=0)
    labels = np.less.outer(radii, [95, 88, 80, 30]).sum(axis=-1).astype(np.uint8)
    nibabel.Nifti1Image(labels, affine).to_filename(tmp_path / "head.nii")
    tensors = np.broadcast_to(np.float32([2, 0, 0, 1, 0, 1]), (*labels.shape, 6))
    nibabel.Nifti1Image(tensors, affine).to_filename(tmp_path / "dti.nii")
    mne.transforms.Transform("head", "mri").save(tmp_path / "a-trans.fif")
    mesh = {
        "file": "head.nii",
        "frame": "MRI",
        "holes": "Close",
        "diffusion": "dti.nii",
        "layout": "FSL",
    }
    mesh["tissues"] = {"1": "scalp", "2": "skull", "3": "gray", "4": "white"}
    head = make_head_config(tmp_path, mesh=mesh, trans="a-trans.fif")
    assert {tmp_path / "head.nii", tmp_path / "dti.nii"} <= {*head.list_inputs()}
    model = build_head_model(head, left_dipole.epochs.info, n_jobs=1)
    assert "tensor" in model.notes.description
    dipoles = sourceimg.scan_dipoles(left_dipole.epochs, model.forward, tmin=0.1, tmax=0.1)
    assert np.linalg.norm(dipoles.pos[0] - left_dipole.position) < 0.02


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"step": 0.002}, 'model = "fem"'),
        ({"conductivity": {"skull": 0.01}}, 'model = "fem"'),
        ({"model": "sphere", "mesh": "a.msh"}, 'model = "fem"'),
        ({"model": "fem", "step": 2}, "in metres"),
        ({"model": "fem", "ico": 3}, "ico cannot be used"),
        ({"model": "fem", "conductivity": [0.3, 0.006, 0.3]}, "tissue's name"),
        ({"model": "fem", "conductivity": {"skull": "thin"}}, "in S/m"),
        ({"model": "fem", "conductivity": {"brain": 0.3}}, "no 'brain', only skin"),
        ({"mesh": "a.msh"}, "not coregistered"),
        ({"mesh": "a.msh", "forward": "a-fwd.fif"}, "mesh cannot be used"),
        ({"mesh": {"file": "a.msh", "diffusion": "a.nii"}}, "with layout"),
    ],
)
def test_head_config_rejects_invalid_fem_keys(tmp_path, keys, message):
    with pytest.raises(ValueError, match=message):
        make_head_config(tmp_path, **keys)
