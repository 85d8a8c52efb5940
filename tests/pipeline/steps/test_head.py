import mne
import numpy as np
import pytest

import sourceimg
from sourceimg._utils.files.toml import validate_table
from sourceimg.pipeline.config.head import HeadConfig
from sourceimg.pipeline.steps.head import HeadModel, build_head_model
from sourceimg.pipeline.steps.report_sections import make_head_section

SMALL = {"ico": 2, "spacing": 0.02}


def make_head_config(directory, **keys):
    return validate_table(HeadConfig, keys, "study.toml", {"directory": directory})


def test_head_model_round_trips_with_anatomy_and_coregistration(left_dipole, tmp_path):
    made = build_head_model(make_head_config(tmp_path, **SMALL), left_dipole.epochs.info)
    made.save(tmp_path)
    model = HeadModel.read(tmp_path)
    assert model.subjects_dir == sourceimg.template_subjects_dir()
    np.testing.assert_allclose(model.forward["sol"]["data"], made.forward["sol"]["data"], rtol=1e-6)
    distance = model.notes.coregistration["median_distance_mm"]
    assert f"median of {distance:.1f} mm" in make_head_section(model).methods
    morph = sourceimg.template_morph(model.forward, model.subject, model.subjects_dir)
    assert morph.matrix.shape == (morph.src[0]["nuse"], model.forward["nsource"])


def test_build_head_model_coregisters_and_rejects_a_bad_fit(real_data):
    directory = real_data("mne_sample")
    info = mne.io.read_info(directory / "MEG/sample/test_raw.fif")
    keys = {"subject": "sample", "subjects_dir": "subjects", **SMALL}
    head = make_head_config(directory, **keys)
    assert directory / "subjects/sample/bem/inner_skull.surf" in head.list_inputs()
    assert directory / "subjects" not in head.list_inputs()
    model = build_head_model(head, info)
    assert model.subject == "sample"
    with pytest.raises(ValueError, match="coregistration is bad"):
        build_head_model(make_head_config(directory, max_distance=0.001, **keys), info)


def test_build_head_model_warns_of_a_fiducials_only_fit(real_data, tmp_path):
    raw = mne.io.read_raw_ctf(real_data("ctf_somatosensory/somMDYO-18av.ds"), verbose="error")
    with pytest.warns(RuntimeWarning, match="ears and nasion alone"):
        build_head_model(make_head_config(tmp_path, **SMALL), raw.info)


def test_build_head_model_rejects_a_forward_of_other_sensors(left_dipole, tmp_path):
    head, info = make_head_config(tmp_path, forward=str(left_dipole.fwd)), left_dipole.epochs.info
    model = build_head_model(head, info)
    assert (model.forward["nsource"], model.subject) == (left_dipole.forward["nsource"], None)
    with pytest.raises(ValueError, match="another subject, montage or head position"):
        build_head_model(head, info.copy().set_montage("colin27_1020"))


def test_build_head_model_imports_a_leadfield_with_options(real_data):
    path = real_data("fem/fieldtrip_leadfield/human_leadfield.mat")
    names = mne.channels.make_standard_montage("biosemi32").ch_names
    info = mne.create_info(names, 100.0, "eeg").set_montage("colin27_1005")
    with pytest.raises(ValueError, match="frame"):
        build_head_model(make_head_config(path.parent, leadfield=path.name), info)
    head = make_head_config(path.parent, leadfield={"file": path.name, "frame": "CTF"})
    assert path in head.list_inputs()
    assert build_head_model(head, info).forward["nsource"] == 1177


def test_head_config_ignores_letter_case(tmp_path):
    typed = make_head_config(tmp_path, model="Sphere", sources="Gray", spacing="0.01")
    assert typed == make_head_config(tmp_path, model="sphere", sources="grey", spacing=0.01)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"subject": "a"}, "subjects_dir, .* is missing"),
        ({"subject": "a", "subjects_dir": "."}, "no subject 'a'"),
        ({"model": "bem"}, "subject is missing"),
        ({"trans": "a-trans.fif"}, "requires an anatomy"),
        ({"forward": "a-fwd.fif", "spacing": 0.01}, "spacing cannot be used"),
        ({"leadfield": "a.mat", "conductivity": 0.3}, "conductivity cannot be used"),
        ({"leadfield": {"file": "a.mat", "fram": "ctf"}}, "'frame'"),
        ({"conductivity": [330, 6, 330]}, "in S/m"),
        ({"spacing": 7}, "in metres"),
        ({"max_distance": 5}, "in metres"),
    ],
)
def test_head_config_rejects_invalid_keys(tmp_path, keys, message):
    with pytest.raises(ValueError, match=message):
        make_head_config(tmp_path, **keys)


def test_build_head_model_accepts_a_fixed_orientation_mni_leadfield(left_dipole, tmp_path):
    info = left_dipole.epochs.info
    made = sourceimg.template_forward(info, **SMALL)
    positions = sourceimg.Anatomy.of(made).to_mri(made["source_rr"])
    up = made["mri_head_t"]["trans"][:3, 2]
    gain = made["sol"]["data"].reshape(made["nchan"], -1, 3) @ up
    normals = np.tile([0.0, 0.0, 1.0], (len(positions), 1))
    np.savez(tmp_path / "a.npz", gain=gain, positions=positions, normals=normals, frame="mni")
    model = build_head_model(make_head_config(tmp_path, leadfield="a.npz"), info)
    assert model.subject == "fsaverage"


def test_build_head_model_accepts_a_saved_import_with_its_electrodes(left_dipole, tmp_path):
    made, info = left_dipole.forward, left_dipole.epochs.info.copy().set_montage("colin27_1020")
    electrodes = np.array([channel["loc"][:3] for channel in made["info"]["chs"]])
    sourceimg.forward_from_array(
        made["sol"]["data"], made["source_rr"], info, electrodes=electrodes
    ).save(tmp_path / "a-fwd.fif")
    head = make_head_config(tmp_path, forward="a-fwd.fif")
    assert build_head_model(head, info).forward["nsource"] == made["nsource"]
    info.rename_channels({"Fp1": "O2", "O2": "Fp1"})
    with pytest.raises(ValueError, match="another subject, montage or head position"):
        build_head_model(head, info)
