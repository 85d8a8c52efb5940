import meshio
import mne
import nibabel
import numpy as np
import pytest
import scipy.io
from mne.transforms import translation
from support.layered_sphere import LayeredSphere

import sourceimg
from sourceimg import fem_forward, read_head_mesh
from sourceimg._utils.warnings import HeadModelWarning
from sourceimg.head.fem import fem_sources
from sourceimg.head.sphere_fit import FittedSphere
from sourceimg.validation.metrics import compute_field_errors

NAMES = {1: "brain", 2: "csf", 3: "skull", 4: "skin"}


def get_element_tissues(mesh):
    return np.array(mesh.tissues)[mesh.labels]


def compute_median_correlation(*gains):
    distances, _ = compute_field_errors(*(gain - gain.mean(axis=0) for gain in gains))
    return 1 - np.median(distances) ** 2 / 2


def to_meshio(mesh, field="tissue"):
    kind = "tetra" if mesh.elements.shape[1] == 4 else "hexahedron"
    numbers = 1 + np.argmax(get_element_tissues(mesh)[:, None] == list(NAMES.values()), axis=1)
    return meshio.Mesh(1e3 * mesh.points, [(kind, mesh.elements)], cell_data={field: [numbers]})


@pytest.mark.parametrize(("name", "field"), [("head.vtu", "region"), ("head.mesh", "medit:ref")])
def test_read_head_mesh_reads_meshio_formats(distorted, tmp_path, name, field):
    to_meshio(distorted[0], field).write(tmp_path / name)
    mesh = read_head_mesh(tmp_path / name, NAMES)
    np.testing.assert_allclose(mesh.centres, distorted[0].centres, atol=1e-9)
    np.testing.assert_array_equal(get_element_tissues(mesh), get_element_tissues(distorted[0]))


def test_read_head_mesh_uses_gmsh_physical_names(sphere, tmp_path):
    written = to_meshio(sphere.make_tetrahedral_mesh(0.03), "gmsh:physical")
    written.cell_data["gmsh:geometrical"] = written.cell_data["gmsh:physical"]
    written.field_data = {name: [n, 3] for n, name in enumerate(["GM", "CSF", "Bone", "Scalp"], 1)}
    written.write(tmp_path / "head.msh", "gmsh22")
    assert read_head_mesh(tmp_path / "head.msh").tissues == ("grey", "csf", "skull", "skin")


def test_read_head_mesh_removes_simnibs_electrodes(coarse, tmp_path):
    written = to_meshio(coarse)
    numbers = np.array([0, 2, 3, 4, 5])[written.cell_data["tissue"][0]]
    is_electrode = coarse.centres[:, 2] > 0.088
    written.cell_data["tissue"] = [np.where(is_electrode, 501, numbers)]
    written.write(tmp_path / "tdcs.vtu")
    with pytest.warns(
        HeadModelWarning, match=f"{is_electrode.sum()} elements are SimNIBS's electrodes"
    ):
        mesh = read_head_mesh(tmp_path / "tdcs.vtu", "simnibs")
    assert mesh.tissues == ("grey", "csf", "skull", "skin")
    np.testing.assert_allclose(mesh.centres, coarse.centres[~is_electrode], atol=1e-9)


def test_read_head_mesh_nifti_and_fieldtrip_volumes_agree(sphere, tmp_path):
    labels, affine = sphere.make_segmentation(0.005)
    expected = sphere.make_hexahedral_mesh(0.005)
    affine[:3] *= 1e3
    nibabel.save(nibabel.Nifti1Image(labels.astype("f4")[..., None], affine), tmp_path / "a.nii.gz")
    common = dict(transform=affine @ translation(-1, -1, -1), unit="mm")
    indexed = dict(tissue=labels, tissuelabel=np.array(list(NAMES.values()), object))
    masks = {name.replace("skin", "scalp"): labels == number for number, name in NAMES.items()}
    scipy.io.savemat(tmp_path / "b.mat", {"seg": common | indexed})
    scipy.io.savemat(tmp_path / "c.mat", {"seg": common | masks})
    for name, tissues in (("a.nii.gz", NAMES), ("b.mat", None), ("c.mat", None)):
        mesh = read_head_mesh(tmp_path / name, tissues, holes="close")
        np.testing.assert_allclose(mesh.points, expected.points, atol=1e-6)
        np.testing.assert_array_equal(get_element_tissues(mesh), get_element_tissues(expected))


def test_read_head_mesh_uses_fieldtrip_unit(coarse, tmp_path):
    struct = dict(pos=100 * coarse.points, tet=coarse.elements + 1.0, tissue=coarse.labels + 1)
    struct |= dict(tissuelabel=np.array(coarse.tissues, object), unit="cm")
    scipy.io.savemat(tmp_path / "mesh.mat", {"mesh": struct})
    mesh = read_head_mesh(tmp_path / "mesh.mat")
    np.testing.assert_allclose(mesh.centres, coarse.centres, atol=1e-9)
    assert mesh.tissues == coarse.tissues


def test_read_head_mesh_rejects_invalid_files(sphere, tmp_path, capsys):
    mesh = sphere.make_tetrahedral_mesh(0.03)
    to_meshio(mesh).write(tmp_path / "whole.vtu")
    (tmp_path / "cut.vtu").write_bytes((tmp_path / "whole.vtu").read_bytes()[:5000])
    meshio.Mesh(mesh.points, [("triangle", mesh.find_boundary())]).write(tmp_path / "scalp.vtu")
    meshio.Mesh(mesh.points, [("tetra", mesh.elements)]).write(tmp_path / "bare.vtu")
    scipy.io.savemat(tmp_path / "other.mat", {"x": 1})
    for name in ("empty.msh", "empty.nii", "head.xyz"):
        (tmp_path / name).touch()
    for name, message in {
        "cut.vtu": "cannot be read as a mesh",
        "empty.msh": "cannot be read as a mesh",
        "head.xyz": "cannot be read as a mesh",
        "empty.nii": "cannot be read as a volume",
        "scalp.vtu": "solid elements .* none",
        "bare.vtu": "no unique tissue label",
        "other.mat": "contains no mesh",
    }.items():
        with pytest.raises(ValueError, match=message):
            read_head_mesh(tmp_path / name)
    with pytest.raises(FileNotFoundError, match="does not exist"):
        read_head_mesh(tmp_path / "none.msh")
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize("name", ["sphere3.msh", "sphere3_v4_1_binary.msh"])
def test_read_head_mesh_simnibs_sphere_matches_analytic(real_data, coils, sphere_errors, name):
    mesh = read_head_mesh(real_data(f"fem/simnibs/{name}"))
    assert mesh.tissues == ("csf", "skull", "skin")
    sphere = LayeredSphere(mesh.tissues, (0.085, 0.09, 0.095))
    for info in (sphere.make_eeg_info(16), coils):
        assert (sphere_errors(sphere, info, mesh) < 0.05).all()


def test_read_head_mesh_duneuro_sphere_matches_analytic(
    real_data, sphere, electrodes, coils, sphere_errors
):
    names = dict(enumerate(["skin", "skull", "csf", "brain"]))
    mesh = read_head_mesh(real_data("fem/duneuro_sphere/test_sphere_tet.msh"), names)
    for info in (electrodes, coils):
        errors = sphere_errors(
            sphere, info, mesh.apply_transform(translation(-0.127, -0.127, -0.127))
        )
        assert (errors < [0.02, 0.05]).all()


def test_read_head_mesh_brainstorm_head_correlates_with_sphere(real_data):
    path = real_data("fem/brainstorm_fem_mesh/bst_result_3_lf_sph_op_dn.mat")
    mesh = read_head_mesh(path, frame="head")
    channels = scipy.io.loadmat(path, simplify_cells=True)["sensor"]["Channel"]
    positions = {
        channel["Name"]: channel["Loc"] for channel in channels if channel["Type"] == "EEG"
    }
    montage = mne.channels.make_dig_montage(positions, coord_frame="head")
    info = mne.create_info(list(positions), 100.0, "eeg").set_montage(montage)
    forward = fem_forward(info, mesh, spacing=0.02)
    electrodes = np.array(list(positions.values()))
    sphere = FittedSphere.from_scalp(electrodes)
    core = sphere.sample_locations(forward["source_rr"], 100)
    actual = forward["sol"]["data"].reshape(len(positions), -1, 3)[:, core]
    assert (
        compute_median_correlation(
            actual, sphere.compute_gain(electrodes, forward["source_rr"][core])
        )
        > 0.95
    )


def test_read_head_mesh_fieldtrip_segmentation_correlates_with_template(real_data, cap):
    path = real_data("fem/fieldtrip_template/standard_seg.mat")
    mesh = read_head_mesh(path, {1: "skin", 2: "skull", 3: "brain"}, step=0.004)
    src = fem_sources(mesh, spacing=0.02)
    template = sourceimg.template_forward(cap, sources=src)
    forward = fem_forward(cap, mesh, "fsaverage", sources=src)
    shared = np.isin(forward["src"][0]["vertno"], template["src"][0]["vertno"])
    actual = forward["sol"]["data"][:, np.repeat(shared, 3)]
    assert compute_median_correlation(actual, template["sol"]["data"]) > 0.98
