import shutil

import mne
import numpy as np
import pytest
from mne.transforms import apply_trans, rotation, translation

import sourceimg
from sourceimg._utils.warnings import HeadModelWarning
from sourceimg.head.anatomy.fit_quality import compute_head_transform
from sourceimg.head.anatomy.scalp_fit import read_template_fiducials


def make_scalp_info(scale=1.0, landmarks=(0, 1, 2), fiducial_noise=0.0):
    """Return electrodes on the template's scalp, scaled by ``scale``, and the true transform."""
    scalp = sourceimg.Anatomy.template().surface("scalp").points
    fiducials = read_template_fiducials() + fiducial_noise * np.random.default_rng(
        0
    ).standard_normal((3, 3))
    to_head = np.diag([scale, scale, scale, 1]) @ compute_head_transform(
        fiducials[list(landmarks or range(3))]
    )
    electrodes = apply_trans(to_head, scalp[scalp[:, 2] > -0.02][::15])
    head_fiducials = apply_trans(to_head, fiducials[list(landmarks)]) if landmarks else ()
    montage = mne.channels.make_dig_montage(
        {f"E{i}": position for i, position in enumerate(electrodes)},
        **dict(zip(("lpa", "nasion", "rpa"), head_fiducials, strict=False)),
        coord_frame="head",
    )
    info = mne.create_info(montage.ch_names, 100.0, "eeg")
    return info.set_montage(montage, verbose="error"), to_head


def compute_cortex_error(anatomy, to_head):
    cortex = anatomy.surface("white").points
    return np.linalg.norm(apply_trans(to_head, anatomy.to_mri(cortex)) - cortex, axis=1).mean()


@pytest.mark.parametrize("scale", [0.65, 0.85, 1.1])
def test_coregister_recovers_template_scale_with_noisy_fiducials(scale):
    info, truth = make_scalp_info(scale, fiducial_noise=0.004)
    anatomy = sourceimg.coregister(info)
    assert anatomy.fit.scale == pytest.approx(scale, abs=0.01)
    assert compute_cortex_error(anatomy, truth) < 0.002


def test_coregister_fits_electrodes_without_fiducials():
    info, truth = make_scalp_info(0.9, landmarks=(), fiducial_noise=0.004)
    assert compute_cortex_error(sourceimg.coregister(info), truth) < 0.004


def test_coregister_does_not_scale_subject(tmp_subjects_dir):
    info, truth = make_scalp_info(fiducial_noise=0.004)
    anatomy = sourceimg.coregister(info, "s", tmp_subjects_dir)
    assert anatomy.fit.scale == pytest.approx(1)
    assert compute_cortex_error(anatomy, truth) < 0.003


def test_coregister_falls_back_to_mni_fiducials(sample, tmp_path):
    ignore = shutil.ignore_patterns("*fiducials.fif")
    shutil.copytree(sample.subjects_dir / "sample", tmp_path / "sample", ignore=ignore)
    anatomy = sourceimg.coregister(sample.info, "sample", tmp_path)
    assert (
        compute_cortex_error(anatomy, np.linalg.inv(mne.read_trans(sample.trans)["trans"])) < 0.01
    )


@pytest.mark.parametrize(
    ("missing", "message"),
    [
        (["s-fiducials.fif", "talairach.xfm"], "talairach.xfm"),
        (["s-head.fif", "outer_skin.surf"], "a scalp"),
    ],
)
def test_coregister_reports_missing_subject_files(tmp_subjects_dir, missing, message):
    for name in missing:
        next(tmp_subjects_dir.rglob(name)).unlink()
    with pytest.raises(ValueError, match=message):
        sourceimg.coregister(make_scalp_info()[0], "s", tmp_subjects_dir)


def test_coregister_matches_sample_transform(sample):
    anatomy = sourceimg.coregister(sample.info, "sample", sample.subjects_dir)
    assert anatomy.fit.median < 0.0025
    assert (
        compute_cortex_error(anatomy, np.linalg.inv(mne.read_trans(sample.trans)["trans"])) < 0.01
    )


def test_coregister_with_fiducials_only_keeps_hand_area_inside_skull(ctf_info):
    anatomy = sourceimg.coregister(ctf_info)
    assert (
        anatomy.surface("inner_skull").compute_signed_distances(np.array([[-0.056, 0.006, 0.096]]))
        < 0
    )


@pytest.mark.parametrize("name", ["biosemi64", "spherical_1005", "GSN-HydroCel-129"])
def test_coregister_positions_cz_over_central_sulcus(name):
    montage = mne.channels.make_standard_montage(name)
    info = mne.create_info(montage.ch_names, 100.0, "eeg").set_montage(montage)
    mni = sourceimg.coregister(info).to_mni(info["chs"][info.ch_names.index("Cz")]["loc"][:3])
    assert np.linalg.norm(mni - [0, -18, 100]) < 10


@pytest.mark.parametrize("perturbation", [translation(0.015, 0, 0), rotation(0.3, 0, 0)])
def test_coregister_rejects_wrong_transform(sample, perturbation):
    trans = mne.Transform("head", "mri", mne.read_trans(sample.trans)["trans"] @ perturbation)
    with pytest.raises(ValueError, match="coregistration is bad.*median of"):
        sourceimg.coregister(sample.info, "sample", sample.subjects_dir, trans=trans)


def test_coregister_rejects_smaller_head_unless_max_distance_is_raised(tmp_subjects_dir):
    info = make_scalp_info(0.85)[0]
    with pytest.raises(ValueError, match="bad.*smaller head"):
        sourceimg.coregister(info, "s", tmp_subjects_dir)
    with pytest.warns(HeadModelWarning, match="fit is loose|from the scalp") as caught:
        sourceimg.coregister(info, "s", tmp_subjects_dir, max_distance=0.02)
    assert "fit is loose" in str(caught[0].message)


@pytest.mark.parametrize("landmarks", [(2, 1, 0), (1, 0, 2)])
def test_coregister_rejects_swapped_fiducials(landmarks):
    with pytest.raises(ValueError, match="landmark"):
        sourceimg.coregister(make_scalp_info(landmarks=landmarks)[0])


@pytest.mark.parametrize("scale", [0.001, 10])
def test_coregister_rejects_wrong_unit(scale):
    with pytest.raises(ValueError, match="in metres"):
        sourceimg.coregister(make_scalp_info(scale)[0])


def test_coregister_rejects_meg_sensor_inside_scalp(ctf_info):
    info = ctf_info.copy()
    info["dev_head_t"] = mne.Transform("meg", "head", translation(0, 0, 0.001))
    with pytest.raises(ValueError, match="inside the scalp"):
        sourceimg.coregister(info)


def test_coregister_warns_about_distant_electrode(cap):
    info = cap.copy()
    info["chs"][0]["loc"][:3] *= 1.5
    with pytest.warns(HeadModelWarning, match="electrodes Fp1 lie over"):
        sourceimg.coregister(info)


def test_coregister_accepts_trans_fsaverage(cap):
    src = mne.setup_volume_source_space(pos={"rr": [[0, 0, 0.02]], "nn": [[0, 0, 1.0]]})
    forward = mne.make_forward_solution(cap, "fsaverage", src, mne.make_sphere_model())
    anatomy = sourceimg.coregister(cap, trans="fsaverage")
    np.testing.assert_allclose(
        anatomy.mri_head_t["trans"], forward["mri_head_t"]["trans"], atol=1e-6
    )


@pytest.mark.parametrize("transform", [None, mne.Transform("meg", "head")])
@pytest.mark.parametrize("is_digitised", [False, True])
@pytest.mark.parametrize("trans", [None, "fsaverage"])
def test_coregister_rejects_meg_without_head_position(sample, transform, is_digitised, trans):
    info = mne.pick_info(sample.info, mne.pick_types(sample.info, meg=True))
    # The sensors surround the head without touching it, so only the placeholder reveals the error.
    for channel in info["chs"]:
        channel["loc"][:3] += (0, 0.01, 0.07)
    info["dev_head_t"] = transform
    with pytest.raises(ValueError, match="never coregistered"):
        sourceimg.coregister(info if is_digitised else info.set_montage(None), trans=trans)


def test_coregister_rejects_ctf_with_nominal_coil_positions(real_data, tmp_path):
    source = real_data("ctf_somatosensory/somMDYO-18av.ds")
    path = shutil.copytree(source, tmp_path / source.name, copy_function=shutil.copyfile)
    lines = (coil_file := next(path.glob("*.hc"))).read_text().splitlines()
    for coil, position in enumerate([(4, 0, 0), (0, 4, 0), (0, -4, 0)]):
        row = 4 * coil + 1
        lines[row + 12 : row + 15] = lines[row : row + 3]
        lines[row + 24 : row + 27] = [f"\t{a} = {v}" for a, v in zip("xyz", position, strict=True)]
    coil_file.write_text("\n".join(lines) + "\n")
    with pytest.raises(ValueError, match="never coregistered"):
        sourceimg.coregister(mne.io.read_raw_ctf(path, verbose="error").info)


def test_coregister_accepts_on_scalp_sensors_in_head_frame():
    electrodes, truth = make_scalp_info()
    points = electrodes.get_montage().get_positions()
    scalp = np.array(list(points.pop("ch_pos").values()))
    info = mne.create_info(len(scalp), 100.0, "mag")
    for channel, point in zip(info["chs"], scalp, strict=True):
        channel["loc"][:3] = 1.07 * point
    info["dev_head_t"] = mne.Transform("meg", "head")
    info.set_montage(mne.channels.make_dig_montage(**points | {"hsp": scalp}))
    assert compute_cortex_error(sourceimg.coregister(info), truth) < 0.001


@pytest.mark.parametrize("centre", [(0.08, 0, 0.05), (0, 0, 0.14), (0, 0.1, -0.02)])
def test_coregister_accepts_partial_head_shape(centre):
    electrodes, truth = make_scalp_info(0.9, fiducial_noise=0.002)
    scalp = apply_trans(truth, sourceimg.Anatomy.template().surface("scalp").points)
    patch = scalp[np.argsort(np.linalg.norm(scalp - centre, axis=1))[:60]]
    points = electrodes.get_montage().get_positions() | {"ch_pos": None, "hsp": patch}
    info = mne.create_info(1, 100.0, "misc").set_montage(mne.channels.make_dig_montage(**points))
    assert compute_cortex_error(sourceimg.coregister(info), truth) < 0.005


def test_coregister_cannot_distinguish_small_rotation_from_true_transform(sample):
    def compute_median(angles):
        pivot = translation(0, 0.01, 0.05)
        error = pivot @ rotation(*np.radians(angles)) @ np.linalg.inv(pivot)
        trans = mne.Transform("head", "mri", mne.read_trans(sample.trans)["trans"] @ error)
        anatomy = sourceimg.coregister(sample.info, "sample", sample.subjects_dir, trans=trans)
        return anatomy.fit.median

    medians = [compute_median(angles) for angles in 5 * np.vstack([np.eye(3), -np.eye(3)])]
    assert min(medians) < compute_median([0, 0, 0]) < max(medians) < 0.0025
