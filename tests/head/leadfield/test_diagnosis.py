"""The comparison with a sphere, on realistic heads."""

from types import SimpleNamespace

import mne
import numpy as np
import pytest
from mne.transforms import apply_trans

import sourceimg
from sourceimg import forward_from_array
from sourceimg.sensors.coils import Coils


@pytest.fixture(scope="module")
def sample(real_data):
    """MNE's BEM solution for the sample subject, with its own sensors and with CTF's."""
    recording, bem = real_data("mne_sample/MEG/sample"), real_data("mne_sample/subjects/sample/bem")
    trans = mne.read_trans(recording / "sample_audvis_trunc-trans.fif")
    cortex = mne.read_source_spaces(bem / "sample-white-src.fif")
    points = {key: np.vstack([part[key][::7] for part in cortex]) for key in ("rr", "nn")}
    src = mne.setup_volume_source_space(pos=points)
    solution = mne.read_bem_solution(bem / "sample-320-320-320-bem-sol.fif")
    neuromag = mne.io.read_info(recording / "test_raw.fif")
    ctf = mne.io.read_raw_ctf(real_data("ctf_somatosensory/somMDYO-18av.ds")).info
    cases = {}
    for info, kinds in [(neuromag, ["eeg", "grad", "mag"]), (ctf, ["ctf"])]:
        forward = mne.make_forward_solution(info, trans, src, solution, mindist=5)
        types = np.array(forward["info"].get_channel_types())
        for kind in kinds:
            rows = np.flatnonzero(types == kind.replace("ctf", "mag"))
            cases[kind] = SimpleNamespace(
                info=info,
                model=(trans, src, solution),
                names=[forward.ch_names[row] for row in rows],
                gain=forward["sol"]["data"][rows].reshape(len(rows), -1, 3),
                positions=forward["source_rr"],
                normals=forward["src"][0]["nn"][forward["src"][0]["vertno"]],
                to_mri=np.linalg.inv(forward["mri_head_t"]["trans"]),
            )
    return cases


def import_case(case, gain=None, positions=None, **options):
    gain = case.gain if gain is None else gain
    positions = case.positions if positions is None else positions
    return forward_from_array(gain, positions, case.info, **{"ch_names": case.names} | options)


@pytest.mark.parametrize("kind", ["eeg", "grad", "mag", "ctf"])
@pytest.mark.parametrize(("step", "is_fixed"), [(1, False), (1, True), (13, False), (13, True)])
def test_check_topographies_accepts_correct_lead_fields(sample, kind, step, is_fixed):
    case = sample[kind]
    names, gain = case.names[::step], case.gain[::step]
    others = set(case.names) - set(names)
    info = mne.pick_info(
        case.info, [i for i, n in enumerate(case.info.ch_names) if n not in others]
    )
    gain = np.vecdot(gain, case.normals) if is_fixed else gain
    forward = forward_from_array(gain, case.positions, info, ch_names=names, normals=case.normals)
    np.testing.assert_allclose(forward["sol"]["data"], gain.reshape(len(names), -1), atol=1e-18)


@pytest.mark.parametrize("kind", ["eeg", "grad"])
@pytest.mark.parametrize("count", [1, 12])
def test_check_topographies_accepts_sources_in_one_region(sample, kind, count):
    case = sample[kind]
    near = np.linalg.norm(case.positions - case.positions[40], axis=1).argsort()[:count]
    assert import_case(case, case.gain[:, near], case.positions[near])["nsource"] == count


def test_check_topographies_accepts_template_with_idealized_montage():
    names = mne.channels.make_standard_montage("biosemi32").ch_names
    real, ideal = (
        mne.create_info(names, 1.0, "eeg").set_montage(m) for m in ("colin27_1005", "biosemi32")
    )
    forward = sourceimg.template_forward(real, spacing="ico2", ico=2)
    for info in (real, ideal):
        imported = forward_from_array(forward["sol"]["data"], forward["source_rr"], info)
        np.testing.assert_allclose(imported["sol"]["data"], forward["sol"]["data"])


def swap_rows(gain, first, second):
    order = np.arange(len(gain))
    order[[first, second]] = second, first
    return gain[order]


QUARTER_ROTATION = np.array([[0.0, 1, 0], [-1, 0, 0], [0, 0, 1]])
MISTAKES = {
    "sign": (lambda c: [-c.gain], "sign is reversed.*scale=-1"),
    "axes": (lambda c: [c.gain[:, :, [1, 2, 0]]], "axis order.*are y, z, x"),
    "mirror": (lambda c: [c.gain * [-1, 1, 1]], "axis order.*are -x, y, z"),
    "blocks": (lambda c: [c.gain.mT.reshape(len(c.gain), -1)], "all x, then all y"),
    "reversed rows": (lambda c: [c.gain[::-1]], "row order"),
    "two rows": (lambda c: [swap_rows(c.gain, 20, 21)], "row order.*matches"),
    "locations": (lambda c: [c.gain[:, ::-1]], "positions and columns"),
    "ctf": (
        lambda c: [c.gain @ QUARTER_ROTATION.T, c.positions @ QUARTER_ROTATION.T],
        "With frame='ctf'",
    ),
    "mri": (lambda c: [c.gain @ c.to_mri[:3, :3].T, apply_trans(c.to_mri, c.positions)], "frame"),
    "scanner": (lambda c: [c.gain, c.positions + [-0.005, 0.009, -0.027]], "frame"),
    "times ten": (lambda c: [10 * c.gain], "scale=.*: 0.1}"),
    "thousandth": (lambda c: [c.gain / 1e3], r"scale=.*: 1e\+03}"),
}


@pytest.mark.parametrize("kind", ["eeg", "grad"])
@pytest.mark.parametrize("mistake", MISTAKES)
def test_check_topographies_names_the_error(sample, kind, mistake):
    corrupt, cause = MISTAKES[mistake]
    with pytest.raises(ValueError, match=cause):
        import_case(sample[kind], *corrupt(sample[kind]))


def test_check_topographies_detects_errors_with_fixed_orientation_and_compensation(sample):
    case = sample["ctf"]
    gain = np.vecdot(case.gain, case.normals)
    with pytest.raises(ValueError, match="normals point the other way"):
        import_case(case, gain, normals=-case.normals)
    with pytest.raises(ValueError, match="Its normals are"):
        import_case(case, gain, normals=case.normals[:, ::-1])
    gain[70] *= -1
    with pytest.raises(ValueError, match=f"reversed in the rows of {case.names[70]}"):
        import_case(case, gain, normals=case.normals)


def test_select_scale_accepts_suggested_scale(sample):
    case = sample["eeg"]
    forward = import_case(case, case.gain / -1e3, scale={"eeg": -1e3})
    np.testing.assert_allclose(forward["sol"]["data"], case.gain.reshape(60, -1), atol=1e-9)
    with pytest.raises(ValueError, match="undetermined"):
        import_case(case, scale=1e3)


@pytest.mark.parametrize(
    ("kind", "factor"), [("eeg", 1e3), ("eeg", 1e6), ("grad", 1e9), ("mag", 1)]
)
def test_select_scale_infers_power_of_unit(sample, kind, factor):
    case = sample[kind]
    forward = import_case(case, case.gain / factor, 1e3 * case.positions, unit="mm")
    assert np.linalg.norm(forward["sol"]["data"]) == pytest.approx(np.linalg.norm(case.gain))


def test_select_scale_rejects_normalized_gain(sample):
    gain = sample["eeg"].gain - sample["eeg"].gain.mean(axis=0)
    with pytest.raises(ValueError, match="normalized"):
        import_case(sample["eeg"], 500 * gain / np.linalg.norm(gain, axis=(0, 2), keepdims=True))


@pytest.mark.parametrize("kind", ["mag", "grad", "ctf"])
@pytest.mark.parametrize(
    ("primary_weight", "secondary_weight", "cause"),
    [
        (0, 1, "add the dipoles' primary field"),
        (0, -1e7, r"subtract it from the primary field.*1e-7 \* \(Bp - Bs\)"),
        (1, -1, "secondary field has the wrong sign"),
        (1, 0, "primary field only"),
    ],
)
def test_check_topographies_rejects_incomplete_magnetic_field(
    sample, kind, primary_weight, secondary_weight, cause
):
    case = sample[kind]
    primary = Coils.from_info(case.info, case.names).compute_primary_field(case.positions)
    with pytest.raises(ValueError, match=cause):
        import_case(case, primary_weight * primary + secondary_weight * (case.gain - primary))


@pytest.mark.parametrize("kind", ["mag", "grad", "ctf"])
def test_check_topographies_measures_small_meg_shift(sample, kind):
    with pytest.raises(ValueError, match=r"offset by [56] mm, \(0, 4, -4\) mm"):
        import_case(sample[kind], positions=sample[kind].positions + [0, -0.004, 0.004])


@pytest.mark.parametrize(
    ("gain_grade", "data_grade", "expected"),
    [(3, 0, "3"), (3, 2, "3"), (0, 3, "0 or 1"), (2, 0, "2")],
)
def test_check_topographies_identifies_compensation_grade(
    sample, real_data, gain_grade, data_grade, expected
):
    case, raw = sample["ctf"], mne.io.read_raw_ctf(real_data("ctf_somatosensory/somMDYO-18av.ds"))
    info = raw.apply_gradient_compensation(gain_grade).info.copy()
    forward = mne.make_forward_solution(info, *case.model, mindist=5, eeg=False)
    arrays = forward["sol"]["data"], forward["source_rr"]
    forward_from_array(*arrays, info, ch_names=forward.ch_names)
    info = raw.apply_gradient_compensation(data_grade).info
    with pytest.raises(ValueError, match=f"grade {expected}, but the data have grade {data_grade}"):
        forward_from_array(*arrays, info, ch_names=forward.ch_names)


def test_check_topographies_rejects_plausible_sphere_with_offset_centre(sample):
    case = sample["mag"]
    src = mne.setup_volume_source_space(pos={"rr": case.positions, "nn": case.normals})

    def compute_gain(centre):
        sphere = mne.make_sphere_model(centre, None)
        forward = mne.make_forward_solution(case.info, None, src, sphere, eeg=False)
        return forward["sol"]["data"][[forward.ch_names.index(name) for name in case.names]]

    import_case(case, compute_gain((0, 0.01, 0.045)))
    with pytest.raises(ValueError, match=r"is 0\.[89].*sphere centred at \(0, 10, 30\) mm"):
        import_case(case, compute_gain((0, 0.01, 0.03)))


def test_select_scale_requires_confirmation_of_weak_eeg_array(sample):
    case = sample["eeg"]
    with pytest.raises(ValueError, match="confirm them with scale={'eeg': 1}"):
        import_case(case, case.gain / 5)
    forward = import_case(case, case.gain / 5, scale=1)
    np.testing.assert_allclose(forward["sol"]["data"], case.gain.reshape(60, -1) / 5, atol=1e-9)


def test_find_transform_rejects_inconsistent_electrodes(head):
    arrays = head.gain(head.eeg.ch_names), head.positions, head.eeg
    with pytest.raises(ValueError, match="rows and names are in different orders"):
        forward_from_array(
            swap_rows(arrays[0], 3, 4), *arrays[1:], electrodes=swap_rows(head.electrodes, 3, 4)
        )
    with pytest.raises(ValueError, match="mirror image"):
        forward_from_array(*arrays, electrodes=head.electrodes * [-1, 1, 1])
    with pytest.raises(ValueError, match="In frame='head'"):
        forward_from_array(
            *arrays, frame="head", electrodes=apply_trans(head.to_mri, head.electrodes)
        )


@pytest.mark.parametrize("is_fixed", [False, True])
def test_check_topographies_reports_sphere_at_origin(sample, is_fixed):
    case = sample["ctf"]
    src = mne.setup_volume_source_space(pos={"rr": case.positions, "nn": case.normals})
    sphere = mne.make_sphere_model((0, 0, 0), None)
    forward = mne.make_forward_solution(case.info, None, src, sphere, eeg=False)
    rows = [forward.ch_names.index(name) for name in case.names]
    gain = forward["sol"]["data"][rows].reshape(case.gain.shape)
    with pytest.raises(ValueError, match=r"sphere centred at \(0, 0, 0\) mm"):
        import_case(case, np.vecdot(gain, case.normals) if is_fixed else gain, normals=case.normals)
