import mne
import nibabel
import numpy as np
import pytest
from mne.transforms import apply_trans

import sourceimg
from sourceimg import forward_from_array, join_forwards
from sourceimg.inverse.solution_space import SolutionSpace


@pytest.fixture(scope="module")
def cortex(head):
    gain = head.gain(head.names, head.to_ctf)
    return forward_from_array(
        gain,
        1e3 * apply_trans(head.to_ctf, head.positions),
        head.info,
        unit="mm",
        frame="ctf",
        normals=head.normals @ head.to_ctf[:3, :3].T,
        triangles=head.triangles,
        trans=head.trans,
    )


@pytest.fixture(scope="module")
def points(head):
    return forward_from_array(head.gain(head.names), head.positions, head.info)


def test_forward_from_array_survives_picking_conversion_and_saving(head, cortex, tmp_path):
    head.assert_recovered(cortex)
    rotated = mne.convert_forward_solution(cortex, surf_ori=True)
    head.assert_recovered(mne.convert_forward_solution(rotated, surf_ori=False))
    head.assert_recovered(mne.convert_forward_solution(rotated, force_fixed=True))
    head.assert_recovered(mne.pick_types_forward(cortex, meg=False, eeg=True))
    picked = mne.pick_channels_forward(cortex, head.names[:10:-3])
    head.assert_recovered(mne.convert_forward_solution(picked, force_fixed=True))
    read = cortex
    for name in ("once-fwd.fif", "twice-fwd.fif", "thrice-fwd.h5"):
        read.save(tmp_path / name)
        read = mne.read_forward_solution(tmp_path / name)
        head.assert_recovered(read)
    assert read["src"].kind == "surface"
    np.testing.assert_array_equal(read["src"][1]["tris"] + 90, head.triangles[176:])
    assert "frame ctf" in read["info"]["command_line"]


def test_forward_from_array_fixed_gain_survives_saving(head, tmp_path):
    gain = np.vecdot(head.gain(head.names), head.normals)
    forward = forward_from_array(gain, head.positions, head.info, normals=3 * head.normals)
    with pytest.warns(RuntimeWarning, match="fixed orientation"):
        forward.save(tmp_path / "fixed-fwd.fif")
    head.assert_recovered(mne.read_forward_solution(tmp_path / "fixed-fwd.fif"))


def simulate_response(head, location):
    topography = head.gain(head.names)[:, location] @ head.normals[location]
    info = mne.pick_info(head.info, range(len(head.names)))
    cov = mne.make_ad_hoc_cov(info)
    noise = np.sqrt(cov.data)[:, None] * np.random.default_rng(0).standard_normal(
        (len(topography), 4)
    )
    evoked = mne.EvokedArray(1e-7 * topography[:, None] + noise, info)
    return evoked.set_eeg_reference(projection=True), cov


@pytest.mark.parametrize("kind", ["cortex", "points"])
def test_forward_from_array_works_in_mne_and_sourceimg_solvers(head, kind, request):
    forward, location = request.getfixturevalue(kind), 110
    evoked, cov = simulate_response(head, location)
    inverse = mne.minimum_norm.make_inverse_operator(evoked.info, forward, cov)
    estimates = [
        mne.minimum_norm.apply_inverse(evoked, inverse, method="sLORETA"),
        mne.inverse_sparse.mixed_norm(evoked, forward, cov, 50, debias=False),
    ]
    if kind == "cortex":
        methods = [
            "hbm-cm",
            "hbm-nm",
            "hbm-map",
            "sloreta",
            "mne",
            "wmne",
            "block-l1",
            "dipole-scan",
        ]
    else:
        methods = ["hbm-cm", "sloreta"]
    estimates += [sourceimg.localize(evoked, forward, cov, method, rng=0) for method in methods]
    for estimate in estimates:
        vertices = estimate.vertices
        positions = np.vstack(
            [part["rr"][v] for part, v in zip(forward["src"], vertices, strict=True)]
        )
        peak = positions[np.abs(estimate.data).sum(axis=1).argmax()]
        assert np.linalg.norm(peak - head.positions[location]) < 0.02


def test_forward_from_array_without_normals_rejects_fixed_orientation(head, tmp_path):
    gain = head.gain(head.eeg.ch_names)
    forward_from_array(gain, head.positions, head.eeg, trans=head.trans).save(
        tmp_path / "a-fwd.fif"
    )
    evoked, cov = simulate_response(head, 0)
    with pytest.raises(ValueError, match="no normals"):
        sourceimg.localize(
            evoked, mne.read_forward_solution(tmp_path / "a-fwd.fif"), cov, "mne", loose=0
        )


@pytest.mark.parametrize("winding", [1, -1])
def test_forward_from_array_normals_point_outwards_for_either_winding(head, winding):
    gain, triangles = head.gain(head.eeg.ch_names), head.triangles[:, ::winding]
    forward = forward_from_array(gain, head.positions, head.eeg, triangles=triangles)
    normals = np.vstack([part["nn"] for part in forward["src"]])
    assert np.vecdot(normals, head.normals).min() > 0.95


def test_forward_from_array_preserves_mesh_without_hemisphere_order(head, tmp_path):
    order = np.roll(np.arange(180), 90)
    gain, triangles = head.gain(head.eeg.ch_names)[:, order], (head.triangles + 90) % 180
    forward = forward_from_array(gain, head.positions[order], head.eeg, triangles=triangles)
    forward.save(tmp_path / "mesh-fwd.fif")
    forward = mne.read_forward_solution(tmp_path / "mesh-fwd.fif")
    head.assert_recovered(forward, order)
    np.testing.assert_array_equal(forward["src"][0]["tris"], triangles)


@pytest.mark.parametrize("axes", [(0, 1, 2), (1, 0, 2), (2, 1, 0), "flat", "transposed"])
def test_forward_from_array_accepts_any_axis_order(head, axes):
    gain = head.gain(head.eeg.ch_names)
    flat = gain.reshape(32, -1)
    gain = (
        {"flat": flat, "transposed": flat.T}[axes]
        if isinstance(axes, str)
        else gain.transpose(axes)
    )
    head.assert_recovered(forward_from_array(gain, head.positions.T, head.info))


def test_forward_from_array_matches_spelling_variants_without_modifying_gain(head):
    names = list(np.random.default_rng(0).permutation(head.names))
    respelled = [name.upper().replace(" ", "").replace("T7", "T3") for name in names]
    gain = head.gain(names)
    head.assert_recovered(
        forward_from_array(
            gain / 1e6, 1e3 * head.positions, head.info, ch_names=respelled, unit="mm"
        )
    )
    forward_from_array(gain, head.positions, head.info, ch_names=respelled, scale=2, check=False)
    np.testing.assert_array_equal(gain, head.gain(names))


@pytest.mark.parametrize("is_listed", [True, False])
def test_forward_from_array_adds_absent_reference_row(head, is_listed):
    names = [name for name in head.eeg.ch_names if name != "Pz"]
    gain = head.gain(names) - head.gain(["Pz"])
    ch_names = head.eeg.ch_names if is_listed else names
    forward = forward_from_array(gain, head.positions, head.eeg, ch_names=ch_names, reference="Pz")
    assert forward.ch_names == head.eeg.ch_names
    head.assert_recovered(forward)


def test_forward_from_array_warns_of_good_channels_without_row(head):
    names = head.eeg.ch_names[1:]
    with pytest.warns(RuntimeWarning, match="no row for Fp1,"):
        forward_from_array(head.gain(names), head.positions, head.eeg, ch_names=names)


@pytest.mark.parametrize("anchor", ["trans", "fiducials", "electrodes", "scanner"])
def test_forward_from_array_aligns_mri_frame(head, anchor, tmp_path):
    to_solver, options = head.to_mri, dict(frame="mri", trans=head.trans)
    if anchor == "fiducials":
        options = dict(fiducials=head.fiducials(to_solver))
    elif anchor == "electrodes":
        options = dict(electrodes=apply_trans(to_solver, head.electrodes))
    elif anchor == "scanner":
        centre = np.array([-5.0, 9, -27])
        affine = np.array([[-64.0, 0, 0, 128], [0, 0, 64, -128], [0, -64, 0, 128], [0, 0, 0, 1]])
        affine[:3, 3] += centre
        nibabel.MGHImage(np.zeros((4, 4, 4), np.uint8), affine).to_filename(tmp_path / "T1.mgz")
        to_solver = mne.transforms.translation(*centre / 1e3) @ to_solver
        options.update(frame="scanner", mri=tmp_path / "T1.mgz")
    arrays = (
        head.gain(head.eeg.ch_names, to_solver),
        apply_trans(to_solver, head.positions),
        head.eeg,
    )
    head.assert_recovered(forward_from_array(*arrays, **options))
    if anchor == "scanner":
        with pytest.raises(ValueError, match="frame"):
            forward_from_array(*arrays, frame="mri", trans=head.trans)
        with pytest.raises(ValueError, match="needs fiducials=, or both trans= and mri="):
            forward_from_array(*arrays, frame="scanner", trans=head.trans)


@pytest.mark.parametrize("frame", [None, "head"])
def test_forward_from_array_preserves_source_space(head, cortex, frame):
    src = cortex["src"].copy()
    for part in src:
        mne.transform_surface_to(part, "mri", head.trans)["subject_his_id"] = "bert"
    gain = head.gain(head.eeg.ch_names, None if frame else head.to_mri)
    forward = forward_from_array(gain, src, head.eeg, frame=frame, trans=head.trans)
    head.assert_recovered(mne.convert_forward_solution(forward, force_fixed=True))
    assert forward["src"][0]["subject_his_id"] == "bert"
    np.testing.assert_allclose(
        src[0]["rr"], apply_trans(head.to_mri, head.positions[:90]), atol=1e-9
    )


def test_forward_from_array_surface_rejects_freesurfer_labels(head, cortex):
    evoked, cov = simulate_response(head, 0)
    estimate = sourceimg.localize(evoked, cortex, cov, "mne")
    with pytest.raises(ValueError, match="different vertex numbering"):
        SolutionSpace.from_forward(cortex, "auto").get_label_mask(mne.Label([1, 2], hemi="lh"))
    with pytest.raises(RuntimeError, match="subject"):
        estimate.in_label(mne.Label([1, 2], hemi="lh", subject="fsaverage"))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda a: dict(gain=a["gain"][:, 1:]), "does not fit 180 positions"),
        (lambda a: dict(gain=a["gain"][2:]), "30 rows.*ch_names="),
        (lambda a: dict(gain=a["gain"][:, :, 0]), "normals="),
        (lambda a: dict(gain=a["gain"] * np.nan), "NaN"),
        (lambda a: dict(gain=a["gain"] * 0), "is zero"),
        (lambda a: dict(gain=a["gain"] * 1j), "real numbers"),
        (lambda a: dict(positions=a["positions"] * 1e3), "pass unit='mm'"),
        (lambda a: dict(positions=a["positions"][:, :2]), r"must be \(n, 3\)"),
        (lambda a: dict(ch_names=[f"E{i}" for i in range(32)]), "no MEG or EEG channel in common"),
        (lambda a: dict(ch_names=["Cz"] * 32), "several rows named Cz"),
        (lambda a: dict(frame="ras"), "frame must be one of"),
        (lambda a: dict(frame="mri"), "needs trans="),
        (lambda a: dict(unit="inch"), "unit must be 'm'"),
        (lambda a: dict(scale=0), "scale must be .* got 0"),
        (lambda a: dict(scale={"meg": 1}), "use 'eeg', 'mag' and 'grad'"),
        (lambda a: dict(triangles=[[1, 2, 180]]), "from 0 to 179"),
        (lambda a: dict(fiducials={"nasion": [0, 1, 0]}), "keys"),
        (lambda a: dict(info=mne.create_info(a["info"].ch_names, 1.0, "eeg")), "set a montage"),
        (lambda a: dict(positions=a["positions"] * 1e3, unit="mm", check=False), "pass scale="),
    ],
)
def test_forward_from_array_rejects_invalid_arguments(head, change, message):
    arguments = dict(gain=head.gain(head.eeg.ch_names), positions=head.positions, info=head.eeg)
    with pytest.raises(ValueError, match=message):
        forward_from_array(**arguments | change(arguments))


def test_join_forwards_equals_combined_forward(head, cortex, tmp_path):
    eeg = mne.convert_forward_solution(mne.pick_types_forward(cortex, False, True), surf_ori=True)
    order = np.random.default_rng(0).permutation(180)
    meg = forward_from_array(head.gain(head.meg_names)[:, order], head.positions[order], head.info)
    join_forwards(eeg, meg).save(tmp_path / "both-fwd.fif")
    joined = mne.read_forward_solution(tmp_path / "both-fwd.fif")
    assert sorted(joined.ch_names) == sorted(head.names)
    assert joined["src"].kind == "surface"
    head.assert_recovered(joined)
    fixed = mne.convert_forward_solution(eeg, force_fixed=True)
    head.assert_recovered(mne.convert_forward_solution(join_forwards(fixed, meg)))
    head.assert_recovered(join_forwards(meg, fixed), order)


def test_join_forwards_rejects_different_locations_and_shared_channels(head, points):
    eeg, meg = (mne.pick_types_forward(points, flag, not flag) for flag in (False, True))
    with pytest.raises(ValueError, match="Both lead fields have"):
        join_forwards(points, meg)
    meg["source_rr"] = meg["source_rr"] + [0.004, 0, 0]
    with pytest.raises(ValueError, match="not for the same locations"):
        join_forwards(eeg, meg)


@pytest.mark.parametrize("filler", [0, np.nan])
def test_forward_from_array_drops_invalid_row_of_bad_channel(head, filler):
    gain, info = head.gain(head.names), head.info.copy()
    gain[-1] = filler
    with pytest.raises(ValueError, match=head.names[-1]):
        forward_from_array(gain, head.positions, info)
    info["bads"] = head.names[-2:]
    forward = forward_from_array(gain, head.positions, info)
    assert set(forward.ch_names) == set(head.names[:-1])
    head.assert_recovered(forward)
