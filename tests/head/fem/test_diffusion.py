import nibabel
import numpy as np
import pytest
from mne.transforms import rotation

from sourceimg._utils.warnings import HeadModelWarning
from sourceimg.head.fem import conductivity_from_diffusion

FIBRE = np.array([1, 2, 2]) / 3
TENSOR = 1e-3 * (0.4 * np.eye(3) + 1.2 * np.outer(FIBRE, FIBRE))
# Eigenvalues in the ratio 4:1:1, whose product is that of the brain's conductivity.
EXPECTED = 0.33 * TENSOR / np.cbrt(np.linalg.det(TENSOR))
ORDERS = {
    "fsl": "xx xy xz yy yz zz",
    "dipy": "xx xy yy xz yz zz",
    "mrtrix": "xx yy zz xy xz yz",
}


def write_tensors(path, layout, handedness):
    axes = rotation(0.3, 0.1, 0.5)[:3, :3] * [handedness, 1, 1]
    affine = np.eye(4)
    affine[:3] = np.column_stack([20 * axes, -20 * axes @ [5, 5, 5]])
    # The b-vector axes are the voxel axes, made left-handed. MRtrix uses the scanner axes.
    tensor_axes = np.eye(3) if layout == "mrtrix" else axes * [-handedness, 1, 1]
    stored = tensor_axes.T @ TENSOR @ tensor_axes
    components = [stored["xyz".index(a), "xyz".index(b)] for a, b in ORDERS[layout].split()]
    nibabel.save(nibabel.Nifti1Image(np.tile(components, (11, 11, 11, 1)), affine), path)
    return path


@pytest.mark.parametrize("handedness", [1, -1])
@pytest.mark.parametrize("layout", ORDERS)
def test_conductivity_from_diffusion_reads_each_layout(coarse, tmp_path, layout, handedness):
    mesh, path = coarse, write_tensors(tmp_path / "t.nii", layout, handedness)
    sigmas = conductivity_from_diffusion(mesh, path, layout=layout, tissues="brain")
    assert abs(sigmas[mesh.get_tissue_mask("brain")] - EXPECTED).max() < 1e-6
    assert (sigmas[mesh.get_tissue_mask("skull")] == 0.01 * np.eye(3)).all()


def test_conductivity_from_diffusion_is_isotropic_without_valid_tensor(coarse):
    tensors, affine = np.tile(TENSOR, (2, 1, 1, 1, 1)), np.diag([100.0, 200, 200, 1])
    tensors[1], affine[0, 3] = np.nan, -30.3
    with pytest.warns(HeadModelWarning, match=r"Only \d\d% .* stay isotropic"):
        sigmas = conductivity_from_diffusion(coarse, tensors, affine=affine, tissues="brain")
    is_left = coarse.centres[:, 0] < 0.0197
    assert abs(sigmas[coarse.get_tissue_mask("brain") & is_left] - EXPECTED).max() < 1e-9
    assert (sigmas[coarse.get_tissue_mask("brain") & ~is_left] == 0.33 * np.eye(3)).all()


def test_conductivity_from_diffusion_rejects_wrong_layout_or_tissue(coarse, tmp_path):
    mesh, path = coarse, write_tensors(tmp_path / "t.nii", "mrtrix", 1)
    for options, message in (
        (dict(layout="fsl", tissues="brain"), "Only 0% .* check the layout"),
        (dict(tissues="brain"), "name the program"),
        (dict(layout="mrtrix"), "no grey, white"),
    ):
        with pytest.raises(ValueError, match=message):
            conductivity_from_diffusion(mesh, path, **options)
