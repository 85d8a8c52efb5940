import mne
import numpy as np
import pytest
from mne.transforms import apply_trans, rotation, translation

import sourceimg
from sourceimg._utils.warnings import HeadModelWarning
from sourceimg.head.anatomy.fit_quality import get_fiducials, get_head_shape
from sourceimg.head.sphere import fit_sphere
from sourceimg.pipeline.config.head import HeadConfig
from sourceimg.pipeline.steps.head import build_head_model


@pytest.mark.parametrize("transform", [None, mne.Transform("meg", "head")])
def test_sphere_forward_fits_opm_array_in_any_frame(opm, transform):
    info, matrix = opm.info.copy(), translation(0.3, -0.2, 1) @ rotation(1, 2, 0.5)
    info["dev_head_t"] = mne.Transform("meg", "head")
    for channel in info["chs"]:
        channel["loc"][:3] = apply_trans(matrix, channel["loc"][:3])
        channel["loc"][3:] = apply_trans(matrix, channel["loc"][3:].reshape(3, 3), False).ravel()
    sensors = np.array([channel["loc"][:3] for channel in info["chs"]])
    design = np.c_[2 * sensors, np.ones(len(sensors))]
    centre = np.linalg.lstsq(design, np.sum(sensors**2, axis=1))[0][:3]
    position = apply_trans(matrix, [0.05, 0, 0.04])
    src = mne.setup_volume_source_space(pos={"rr": [position], "nn": [[0, 0, 1.0]]})
    field = mne.make_forward_solution(info, None, src, mne.make_sphere_model(centre, None))
    evoked = mne.EvokedArray(1e-8 * field["sol"]["data"][:, :1], info)
    info["dev_head_t"] = transform
    forward = sourceimg.sphere_forward(info, spacing=0.008)
    dipole = sourceimg.scan_dipoles(evoked, forward, mne.make_ad_hoc_cov(info))
    assert np.linalg.norm(dipole.pos - position) < 0.007
    assert np.linalg.norm(forward["source_rr"][:, None] - sensors, axis=2).min() > 0.01


def test_sphere_forward_rejects_planar_opm_array(opm):
    info = opm.info.copy()
    for channel in info["chs"]:
        channel["loc"][2] = 0.1
    with pytest.raises(ValueError, match="planar"):
        sourceimg.sphere_forward(info)


def test_sphere_forward_rejects_cryogenic_helmet_without_head_position(real_data):
    path = real_data("formats/other_systems/KIT/MQKIT_125_2sec.con")
    with pytest.raises(ValueError, match="never coregistered"):
        sourceimg.sphere_forward(mne.io.read_raw_kit(path, verbose="error").info)


def test_build_head_model_defaults_to_sphere_for_opm_array(opm):
    with pytest.warns(HeadModelWarning, match="no MNI coordinates"):
        model = build_head_model(HeadConfig(spacing=0.02), opm.info)
    assert not model.anatomy.has_mni
    assert "fitted to the MEG sensors" in model.notes.description
    with pytest.raises(ValueError, match="never coregistered"):
        build_head_model(HeadConfig(model="template"), opm.info)


def test_fit_sphere_completes_partial_head_shape(sample):
    shape, (lpa, nasion, rpa) = get_head_shape(sample.info), get_fiducials(sample.info)
    patch = shape[np.argsort(np.linalg.norm(shape - [0, 0.11, 0], axis=1))[:20]]
    montage = mne.channels.make_dig_montage(None, nasion, lpa, rpa, patch, coord_frame="head")
    info = mne.create_info(1, 100.0, "misc").set_montage(montage)
    centre, _ = fit_sphere(info, sourceimg.Anatomy(None, None, mne.Transform("mri", "head")))
    expected = mne.bem.fit_sphere_to_headshape(sample.info, verbose="error")[1]
    assert np.linalg.norm(centre - expected) < 0.015
