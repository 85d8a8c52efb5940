"""A known forward is written in each tool's conventions, and read back."""

import tracemalloc
from types import SimpleNamespace

import h5py
import mne
import numpy as np
import pytest
import scipy.io
from mne.transforms import apply_trans

import sourceimg
from sourceimg import read_leadfield
from sourceimg._utils.warnings import HeadModelWarning
from sourceimg.head.leadfield import find_companion_files

EMPTY = np.zeros((0, 0))


def make_fieldtrip_model(head, names, factors=1e-6, **fields):
    """In millimetres and CTF's frame, with every tenth position outside the brain."""
    gain = head.gain(names, head.to_ctf) * np.reshape(factors, (-1, 1, 1))
    inside = np.arange(180) % 10 > 0
    model = dict(
        pos=1e3 * apply_trans(head.to_ctf, head.positions),
        inside=inside[:, None],
        unit="mm",
        label=[name.replace(" ", "") for name in names],
        leadfield=[gain[:, i] if inside[i] else EMPTY for i in range(180)],
        cfg=dict(normalize="no", weight=EMPTY, channel="all", elec="empty - this was cleared"),
    )
    return {key: value for key, value in (model | fields).items() if value is not None}, inside


def test_read_leadfield_fieldtrip_with_frame_and_surface(head, save_mat):
    model, inside = make_fieldtrip_model(
        head, head.eeg.ch_names[::-1], coordsys="ctf", tri=head.triangles + 1
    )
    forward = read_leadfield(save_mat("a.mat", notes="x", my_grid=model), head.info)
    head.assert_recovered(forward, inside)
    assert [len(part["tris"]) for part in forward["src"]] == [176, 176]


def test_read_leadfield_legacy_fieldtrip_without_labels(head, save_mat):
    inside = np.flatnonzero(np.arange(180) % 10)
    model, _ = make_fieldtrip_model(
        head, head.eeg.ch_names, 1e-3, inside=inside + 1, label=None, unit=None
    )
    head.assert_recovered(
        read_leadfield(save_mat("a.mat", grid=model), head.eeg, frame="ctf"), inside
    )


def test_read_leadfield_fieldtrip_with_moments_and_electrodes_in_another_unit(head, save_mat):
    moments = 2 * head.normals @ head.to_ctf[:3, :3].T
    model, inside = make_fieldtrip_model(head, head.eeg.ch_names, mom=moments.T)
    model["leadfield"] = [
        b @ m[:, None] if b.size else b for b, m in zip(model["leadfield"], moments, strict=True)
    ]
    points = 100 * apply_trans(head.to_ctf, head.electrodes)
    model["cfg"]["elec"] = dict(label=head.eeg.ch_names, chanpos=points, unit="cm")
    forward = read_leadfield(save_mat("a.mat", grid=model), head.eeg)
    assert mne.forward.is_fixed_orient(forward)
    head.assert_recovered(forward, inside)


def test_read_leadfield_fieldtrip_with_gradiometers_as_differences(head, save_mat):
    is_planar = np.equal(head.info.get_channel_types(head.meg_names), "grad")
    model, inside = make_fieldtrip_model(head, head.meg_names, np.where(is_planar, 0.0168e-6, 1e-6))
    head.assert_recovered(
        read_leadfield(save_mat("a.mat", lf=model), head.info, frame="ctf"), inside
    )


def test_read_leadfield_rejects_lossy_fieldtrip_options(head, save_mat):
    model, _ = make_fieldtrip_model(head, head.eeg.ch_names, coordsys="ctf")
    with pytest.raises(ValueError, match="a, b; choose one with variable="):
        read_leadfield(
            path := save_mat("two.mat", a=model, b=model | dict(cfg=dict(normalize="yes"))),
            head.eeg,
        )
    with pytest.raises(ValueError, match="cfg.normalize"):
        read_leadfield(path, head.eeg, variable="b")
    model["leadfield"] = [block[:, :2] for block in model["leadfield"]]
    with pytest.raises(ValueError, match="backproject"):
        read_leadfield(save_mat("a.mat", a=model), head.eeg)


def test_read_leadfield_real_fieldtrip_file_localizes_independent_dipoles(real_data):
    path = real_data("fem/fieldtrip_leadfield/human_leadfield.mat")
    names = mne.channels.make_standard_montage("biosemi64").ch_names
    info = mne.create_info(names, 100.0, "eeg").set_montage("colin27_1005")
    with pytest.raises(ValueError, match="pass frame=.*With frame='ctf'"):
        read_leadfield(path, info)
    forward = read_leadfield(path, info, frame="ctf")
    assert forward["nsource"] == 1177

    sphere, rng = mne.make_sphere_model("auto", "auto", info), np.random.default_rng(0)
    points = (
        np.array([[-43, 4, 62], [41, -12, 71], [3, 52, 66], [-18, -37, 58], [26, 33, 84]]) / 1e3
    )
    moments = rng.standard_normal((5, 3))
    src = mne.setup_volume_source_space(pos=dict(rr=points, nn=moments))
    simulated = mne.make_forward_solution(info, None, src, sphere)["sol"]["data"].reshape(64, 5, 3)
    moments *= 5e-8 / np.linalg.norm(moments, axis=1, keepdims=True)
    evoked = mne.EvokedArray(np.vecdot(simulated, moments), info).set_eeg_reference(projection=True)
    dipoles = sourceimg.scan_dipoles(evoked, forward, mne.make_ad_hoc_cov(info))
    assert np.linalg.norm(dipoles.pos - points, axis=1).max() < 0.025
    assert np.vecdot(dipoles.ori, moments / 5e-8).min() > 0.9
    # The file's conductivities differ from the sphere's, but by less than a power of ten.
    assert np.abs(np.log10(dipoles.amplitude / 5e-8)).max() < 0.5


def write_brainstorm_protocol(head, save_mat, to_solver, modelled):
    """A protocol's directories. Channels that were not modelled have rows of NaN."""
    gain = np.full((len(head.info.ch_names), 540), np.nan)
    rows = [head.info.ch_names.index(name) for name in modelled]
    gain[rows] = head.gain(modelled, to_solver).reshape(len(rows), -1)
    positions = apply_trans(to_solver, head.positions)
    electrodes = dict(zip(head.eeg.ch_names, apply_trans(to_solver, head.electrodes), strict=True))
    channels = [
        dict(
            Name=name,
            Type="EEG" if name in electrodes else "MEG",
            Loc=electrodes[name][:, None] if name in electrodes else EMPTY,
        )
        for name in head.info.ch_names
    ]
    fiducials = head.fiducials(to_solver)
    points = dict(Loc=np.array(list(fiducials.values())).T, Label=["NAS", "LPA", "RPA"])
    save_mat("data/s1/rest/channel_vectorview306.mat", Channel=channels, HeadPoints=points)
    save_mat("anat/s1/tess_cortex.mat", Vertices=positions, Faces=head.triangles[:, ::-1] + 1)
    return save_mat(
        "data/s1/rest/headmodel_surf_duneuro.mat",
        Gain=gain,
        GridLoc=positions,
        GridOrient=head.normals @ to_solver[:3, :3].T,
        HeadModelType="surface",
        SurfaceFile="s1/tess_cortex.mat",
    )


def test_read_leadfield_brainstorm_with_channel_file_and_cortex(head, save_mat):
    path = write_brainstorm_protocol(head, save_mat, head.to_ctf, head.names)
    forward = read_leadfield(path, head.info)
    assert forward["src"].kind == "surface"
    head.assert_recovered(mne.convert_forward_solution(forward, force_fixed=True))
    head.assert_recovered(forward)
    companions = find_companion_files(path)
    assert [file.name for file in companions] == ["channel_vectorview306.mat", "tess_cortex.mat"]
    for file in companions:
        file.unlink()
    head.assert_recovered(read_leadfield(path, head.info))


def test_read_leadfield_brainstorm_with_refined_registration(head, save_mat):
    refined = mne.transforms.translation(0.004, -0.003, 0.006) @ head.to_ctf
    meg = mne.pick_info(head.info, mne.pick_types(head.info, meg=True))
    path = write_brainstorm_protocol(head, save_mat, refined, head.meg_names)
    head.assert_recovered(read_leadfield(path, meg))
    assert read_leadfield(path, head.info).ch_names == head.meg_names


def test_read_leadfield_brainstorm_exported_structs(head, save_mat):
    names, positions = head.eeg.ch_names[::-1], apply_trans(head.to_ctf, head.positions)
    model = dict(Gain=head.gain(names, head.to_ctf).reshape(32, -1), GridLoc=positions)
    channels = dict(Channel=[dict(Name=name, Type="EEG", Loc=EMPTY) for name in names])
    cortex = save_mat("c.mat", cortex=dict(Vertices=positions, Faces=head.triangles + 1))
    forward = read_leadfield(save_mat("a.mat", hm=model, ch=channels), head.eeg, surface=cortex)
    head.assert_recovered(forward)
    assert forward["src"].kind == "surface"
    path = save_mat("b.mat", first=model | dict(Gain=-model["Gain"]), second=model)
    with pytest.raises(ValueError, match="first, second; choose one with variable="):
        read_leadfield(path, head.eeg)
    sensors = save_mat("s.mat", exported=channels)
    head.assert_recovered(read_leadfield(path, head.eeg, variable="second", sensors=sensors))


@pytest.fixture(scope="module")
def ctf_head(head, real_data):
    """A CTF recording and a real digitization, in the frame of its anatomical fiducials."""
    info = mne.io.read_raw_ctf(real_data("ctf_somatosensory/somMDYO-18av.ds")).info
    lines = real_data("formats/ctf_headshape/sub-0001_headshape.pos").read_text().splitlines()
    rows = [line.split() for line in lines if line[:1].isalpha()]
    labels, points = np.array([row[0] for row in rows]), np.array([row[1:] for row in rows], float)

    def compute_frame(*names):
        nasion, lpa, rpa = (points[labels == name].mean(axis=0) / 100 for name in names)
        return mne.transforms.get_ras_to_neuromag_trans(nasion, lpa, rpa)

    to_head = compute_frame("HPI-N", "HPI-L", "HPI-R")
    to_scs = head.to_ctf @ compute_frame("Nasion", "LPA", "RPA") @ np.linalg.inv(to_head)
    src = mne.setup_volume_source_space(pos=dict(rr=head.positions, nn=head.normals))
    forward = mne.make_forward_solution(info, None, src, head.sphere, eeg=False)
    gain = forward["sol"]["data"].reshape(forward["nchan"], -1, 3) @ to_scs[:3, :3].T
    # Four integration points for each of the two coils of an axial gradiometer.
    corners = np.array([[x, y, z] for z in (0, 50) for x in (-4, 4) for y in (-4, 4)]) / 1e3
    coils = {
        channel["ch_name"]: apply_trans(
            to_scs @ info["dev_head_t"]["trans"],
            channel["loc"][:3] + corners @ channel["loc"][3:].reshape(3, 3),
        ).T
        for channel in forward["info"]["chs"]
    }
    return SimpleNamespace(
        info=info,
        forward=forward,
        coils=coils,
        model=dict(Gain=gain.reshape(len(gain), -1), GridLoc=apply_trans(to_scs, head.positions)),
        points=apply_trans(to_scs @ to_head, points / 100),
        labels=labels,
    )


def write_brainstorm_ctf(ctf_head, save_mat, has_head_coils, has_sensors):
    is_stored = has_head_coils | ~np.strings.startswith(ctf_head.labels, "HPI")
    save_mat(
        "channel_ctf.mat",
        Channel=[
            dict(Name=name.split("-")[0], Type="MEG", Loc=points if has_sensors else EMPTY)
            for name, points in ctf_head.coils.items()
        ],
        HeadPoints=dict(
            Loc=ctf_head.points[is_stored].T, Label=ctf_head.labels[is_stored].tolist()
        ),
    )
    return save_mat("headmodel.mat", **ctf_head.model)


@pytest.mark.parametrize(("has_head_coils", "has_sensors"), [(True, False), (False, True)])
def test_read_leadfield_brainstorm_ctf_uses_head_coil_frame(
    head, ctf_head, save_mat, has_head_coils, has_sensors
):
    path = write_brainstorm_ctf(ctf_head, save_mat, has_head_coils, has_sensors)
    forward, expected = read_leadfield(path, ctf_head.info), ctf_head.forward["sol"]["data"]
    np.testing.assert_allclose(forward["source_rr"], head.positions, atol=1e-5)
    np.testing.assert_allclose(forward["sol"]["data"], expected, atol=1e-4 * expected.max())


def test_read_leadfield_brainstorm_rejects_another_head_position(ctf_head, save_mat):
    path, info = write_brainstorm_ctf(ctf_head, save_mat, True, True), ctf_head.info.copy()
    read_leadfield(path, info, check=False)
    info["dev_head_t"]["trans"][2, 3] += 0.006
    with pytest.raises(ValueError, match="6 mm from those of info.*another head position"):
        read_leadfield(path, info, check=False)


def test_read_leadfield_real_brainstorm_file_localizes_independent_dipoles(real_data):
    directory = real_data("fem/brainstorm_openmeeg")
    path, cortex = directory / "headmodel_2503.mat", directory / "tess_cortex_pial_low_2503.mat"
    names = mne.channels.make_standard_montage("biosemi64").ch_names
    info = mne.create_info(names, 100.0, "eeg").set_montage("colin27_1005")
    forward = read_leadfield(path, info, surface=cortex)
    assert forward["src"].kind == "surface"
    stored = scipy.io.loadmat(path, variable_names=["Gain"])["Gain"]
    assert np.linalg.norm(forward["sol"]["data"][0]) == pytest.approx(np.linalg.norm(stored[0]))
    with pytest.warns(HeadModelWarning, match="moments are divided by 10"):
        read_leadfield(path, info, scale=10)

    # MNE's sphere with the file's conductivities.
    sphere = mne.make_sphere_model(
        "auto", "auto", info, relative_radii=(0.87, 0.93, 1), sigmas=(1, 0.0125, 1)
    )
    points = forward["source_rr"][::60] + 0.002
    points = points[np.linalg.norm(points - sphere["r0"], axis=1) < 0.075]
    moments = np.random.default_rng(0).standard_normal(points.shape)
    moments *= 5e-8 / np.linalg.norm(moments, axis=1, keepdims=True)
    src = mne.setup_volume_source_space(pos=dict(rr=points, nn=moments / 5e-8))
    gain = mne.make_forward_solution(info, None, src, sphere)["sol"]["data"].reshape(64, -1, 3)
    evoked = mne.EvokedArray(np.vecdot(gain, moments), info).set_eeg_reference(projection=True)
    dipoles = sourceimg.scan_dipoles(evoked, forward, mne.make_ad_hoc_cov(info))
    assert np.median(np.linalg.norm(dipoles.pos - points, axis=1)) < 0.012
    # The thickness of skull and scalp differs from the sphere's.
    assert 0.5 < np.median(dipoles.amplitude) / 5e-8 < 2


def write_simnibs_file(head, path, by_element=False, **attributes):
    """In millimetres and the T1's frame, with an eye after the cortex."""
    gain = head.gain(head.eeg.ch_names, head.to_mri)
    field = -np.concatenate([gain[1:] - gain[0], np.ones((31, 3, 3))], axis=1)
    nodes = 1e3 * apply_trans(
        head.to_mri, np.vstack([head.positions, [0.03, 0.08, 0] + np.eye(3) / 200])
    )
    corners = np.column_stack([np.vstack([head.triangles, [180, 181, 182]]) + 1, np.full(353, -1)])
    tags = np.repeat([1, 2, 1006], [176, 176, 1])
    if by_element:
        nodes = (nodes[:, None] + [[1, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]]).reshape(-1, 3)
        corners, tags = np.arange(732).reshape(-1, 4) + 1, np.repeat([2, 6], [180, 3])
    with h5py.File(path, "w") as file:
        mesh = file.create_group("mesh_leadfield")
        mesh["nodes/node_coord"], mesh["elm/node_number_list"] = nodes, corners
        mesh["elm/tag1"], mesh["elm/elm_type"] = tags, np.full(len(tags), 4 if by_element else 2)
        mesh.create_dataset(
            "leadfields/tdcs_leadfield", data=field, compression="gzip"
        ).attrs.update(
            dict(
                electrode_names=head.eeg.ch_names,
                reference_electrode="Fp1",
                electrode_pos=1e3 * apply_trans(head.to_mri, head.electrodes),
                field="E",
                d_type="element_data" if by_element else "node_data",
            )
            | attributes
        )
    return path


@pytest.mark.parametrize("by_element", [False, True])
def test_read_leadfield_simnibs_negates_gain_and_adds_reference_row(head, tmp_path, by_element):
    forward = read_leadfield(write_simnibs_file(head, tmp_path / "a.hdf5", by_element), head.eeg)
    assert forward.ch_names == head.eeg.ch_names
    assert forward["src"].kind == ("discrete" if by_element else "surface")
    head.assert_recovered(forward)


def test_read_leadfield_simnibs_supplies_missing_electrode_positions(head, tmp_path):
    path, info_without_montage = (
        write_simnibs_file(head, tmp_path / "a.hdf5"),
        mne.create_info(head.eeg.ch_names, 1.0, "eeg"),
    )
    head.assert_recovered(
        read_leadfield(path, info_without_montage, fiducials=head.fiducials(head.to_mri, 1e3))
    )
    forward = read_leadfield(path, info_without_montage)
    points = np.array([channel["loc"][:3] for channel in forward["info"]["chs"]])
    distances = np.linalg.norm(points[:, None] - forward["source_rr"], axis=2)
    np.testing.assert_allclose(
        distances, np.linalg.norm(head.electrodes[:, None] - head.positions, axis=2)
    )
    assert np.linalg.norm(forward["source_rr"] - head.positions, axis=1).max() < 0.03


def test_read_leadfield_rejects_simnibs_current_density(head, tmp_path):
    with pytest.raises(ValueError, match="field='E'"):
        read_leadfield(write_simnibs_file(head, tmp_path / "a.hdf5", field="J"), head.eeg)


@pytest.mark.parametrize("is_fixed", [False, True])
def test_read_leadfield_zeffiro_eeg_from_three_files(head, save_mat, is_fixed):
    gain, normals = head.gain(head.eeg.ch_names, head.to_mri), head.normals @ head.to_mri[:3, :3].T
    gain = np.vecdot(gain, normals) if is_fixed else gain.reshape(32, -1)
    path = save_mat("L.mat", L=gain - gain.mean(axis=0))
    sources = save_mat(
        "sources.mat",
        source_positions=100 * apply_trans(head.to_mri, head.positions),
        source_directions=normals if is_fixed else EMPTY,
    )
    sensors = save_mat(
        "s.mat", s_points=1e3 * apply_trans(head.to_mri, head.electrodes), s_directions=EMPTY
    )
    with pytest.warns(HeadModelWarning, match="cannot reveal an offset.* exports these points"):
        head.assert_recovered(read_leadfield(path, head.eeg, positions=sources, sensors=sensors))
    with pytest.raises(ValueError, match="positions="):
        read_leadfield(path, head.eeg)
    with pytest.raises(ValueError, match="frame="):
        read_leadfield(path, head.eeg, positions=sources)


def test_read_leadfield_zeffiro_meg_restores_mu_0_and_mean(head, save_mat):
    names = [head.info.ch_names[pick] for pick in mne.pick_types(head.info, meg="mag")]
    gain = head.gain(names).reshape(len(names), -1)
    assert np.linalg.norm(gain.mean(axis=0)) * len(names) ** 0.5 > 0.05 * np.linalg.norm(gain)
    field = (gain - gain.mean(axis=0)) / (4e-7 * np.pi)
    path = save_mat("project.mat", zef_data=dict(L=field, source_positions=1e3 * head.positions))
    head.assert_recovered(read_leadfield(path, head.info, frame="head"), tolerance=0.02)


def test_read_leadfield_zeffiro_uses_transformed_sensors(head, save_mat):
    gain = head.gain(head.eeg.ch_names, head.to_mri).reshape(32, -1)
    arrays = dict(L=gain, source_positions=100 * apply_trans(head.to_mri, head.positions))
    # The complete electrode model adds two radii and an impedance.
    sensors = np.hstack([1e3 * apply_trans(head.to_mri, head.electrodes), np.ones((32, 3))])
    untransformed = 1e3 * apply_trans(head.to_ctf, head.electrodes)
    project = save_mat("p.mat", zef_data=arrays | dict(sensors=sensors, s_points=untransformed))
    path, exported = save_mat("L.mat", **arrays), save_mat("s.mat", s_points=untransformed)
    head.assert_recovered(read_leadfield(project, head.eeg))
    head.assert_recovered(read_leadfield(project, head.eeg, sensors=exported))
    head.assert_recovered(read_leadfield(path, head.eeg, sensors=project))
    with pytest.raises(ValueError, match="exports these points before it scales"):
        read_leadfield(path, head.eeg, sensors=exported)


@pytest.mark.parametrize(
    ("kind", "fields"),
    [("grad", {}), ("mag", dict(lead_field_type=3)), ("mag", dict(sensors=np.ones((51, 9))))],
)
def test_read_leadfield_rejects_zeffiro_gradiometers(head, save_mat, kind, fields):
    names = [head.info.ch_names[pick] for pick in mne.pick_types(head.info, meg=kind)]
    gain = head.gain(names).reshape(len(names), -1) / (4e-7 * np.pi)
    path = save_mat("p.mat", L=gain, source_positions=1e3 * head.positions, **fields)
    with pytest.raises(ValueError, match="not the gradient of a dipole's field"):
        read_leadfield(path, head.info, frame="head")


def write_new_york_head(head, save_mat, coarse):
    fiducials = head.fiducials(head.to_mri)
    points = np.vstack(
        [
            fiducials["lpa"],
            fiducials["rpa"],
            fiducials["nasion"],
            apply_trans(head.to_mri, head.electrodes),
        ]
    )
    gain = np.vstack([np.ones((3, 180, 3)), head.gain(head.eeg.ch_names, head.to_mri)])
    cortex = dict(
        V_fem=(gain - gain.mean(axis=0)) / 1e3,
        vc=1e3 * apply_trans(head.to_mri, head.positions),
        tri=head.triangles + 1,
        normals=head.normals @ head.to_mri[:3, :3].T,
    )
    sa = dict(
        clab_electrodes=["LPA", "RPA", "Nz", *head.eeg.ch_names],
        locs_3D=np.hstack([1e3 * points, points]),
        cortex75K=cortex,
        cortex2K=dict(in_from_cortex75K=coarse + 1),
    )
    return save_mat("sa_nyhead.mat", sa=sa)


def test_read_leadfield_new_york_head_at_two_resolutions(head, save_mat):
    coarse = np.random.default_rng(0).permutation(180)[:70]
    path, info_without_montage = (
        write_new_york_head(head, save_mat, coarse),
        mne.create_info(head.eeg.ch_names[3:], 1.0, "eeg"),
    )
    head.assert_recovered(read_leadfield(path, head.eeg))
    forward = read_leadfield(path, info_without_montage, resolution="2k")
    head.assert_recovered(mne.convert_forward_solution(forward, force_fixed=True), np.sort(coarse))
    in_mni = apply_trans(np.linalg.inv(forward["mri_head_t"]["trans"]), forward["source_rr"])
    np.testing.assert_allclose(
        in_mni, apply_trans(head.to_mri, head.positions)[np.sort(coarse)], atol=1e-6
    )
    assert [part["np"] for part in forward["src"]] == [90, 90]
    adjacency = mne.spatial_src_adjacency(forward["src"])
    assert adjacency.shape == (70, 70)
    assert 5 < adjacency.sum() / 70 < 8
    with pytest.raises(ValueError, match="must be one of.*2K"):
        read_leadfield(path, head.eeg, resolution="5K")


def test_read_leadfield_skips_unneeded_rows_and_variables(head, tmp_path):
    names = head.eeg.ch_names + [f"E{row}" for row in range(20_000)]
    with h5py.File(tmp_path / "large.h5", "w") as file:
        file.create_dataset("gain", (len(names), 540), float, chunks=(16, 540))[:32] = head.gain(
            names[:32]
        ).reshape(32, -1)
        file.create_dataset("mesh", (10**7, 4), float, chunks=True)
        file["positions"], file["ch_names"], file["frame"] = head.positions, names, "head"
    read_leadfield(tmp_path / "large.h5", head.eeg)
    tracemalloc.start()
    forward = read_leadfield(tmp_path / "large.h5", head.eeg)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    head.assert_recovered(forward)
    assert peak < 0.2 * 8 * len(names) * 540


def test_read_leadfield_generic_arrays_in_millimetres(head, tmp_path, save_mat):
    gain = head.gain(head.eeg.ch_names, head.to_mri).reshape(32, -1)
    gain, positions = (gain - gain[0]).T / 1e3, 1e3 * apply_trans(head.to_mri, head.positions)
    np.save(tmp_path / "gain.npy", gain)
    np.save(
        tmp_path / "dipoles.npy",
        np.hstack([positions.repeat(3, axis=0), np.tile(np.eye(3), (180, 1))]),
    )
    forward = read_leadfield(
        tmp_path / "gain.npy",
        head.eeg,
        positions=tmp_path / "dipoles.npy",
        frame="mri",
        trans=head.trans,
    )
    head.assert_recovered(forward)

    np.savez(
        tmp_path / "all.npz",
        leadfield=gain[:, ::-1],
        pos=positions,
        ch_names=head.eeg.ch_names[::-1],
        frame="mri",
    )
    head.assert_recovered(read_leadfield(tmp_path / "all.npz", head.eeg, trans=head.trans))

    electrodes = 1e3 * apply_trans(head.to_mri, head.electrodes)
    path = save_mat(
        "mine.mat",
        result=gain,
        Positions=positions,
        labels=head.eeg.ch_names,
        electrodes=electrodes,
    )
    head.assert_recovered(read_leadfield(path, head.eeg, variable="result"))
    with pytest.raises(ValueError, match="variable="):
        read_leadfield(path, head.eeg)
    with pytest.raises(ValueError, match="resolution= does not apply"):
        read_leadfield(path, head.eeg, variable="result", resolution="2K")
