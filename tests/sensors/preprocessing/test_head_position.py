import mne
import numpy as np
import pytest

from sourceimg.sensors import head_movement, open_recording, realign_head


def simulate_fields(info, centre=(-0.004, 0.01, 0.05), scale=1.0):
    """Return the fields of dipoles off the realignment's shell, in a different sphere model."""
    rng = np.random.default_rng(0)
    normals = rng.standard_normal((20, 3))
    normals[:, 2] = np.abs(normals[:, 2])
    normals /= np.linalg.norm(normals, axis=1, keepdims=True)
    points = centre + scale * normals * rng.uniform(0.03, 0.065, (20, 1))
    src = mne.setup_volume_source_space(pos={"rr": points, "nn": normals})
    forward = mne.make_forward_solution(info, None, src, mne.make_sphere_model(centre, None))
    data = np.zeros((len(info.ch_names), 60))
    data[mne.pick_channels(info.ch_names, forward.ch_names)] = forward["sol"]["data"]
    return mne.EvokedArray(data, info).apply_proj()


@pytest.mark.parametrize("system", ["neuromag", "ctf"])
def test_realign_head_matches_the_fields_at_the_destination(system, real_data):
    if system == "ctf":
        average = open_recording(real_data("ctf_somatosensory/somMDYO-18av.ds"))[0]
        info = average.pick(["mag", "ref_meg"]).info
    else:
        info = mne.io.read_raw(real_data("mne_sample/MEG/sample/test_raw.fif")).pick("meg").info
    destination = info.copy()
    shift = mne.transforms.translation(0.004, -0.005, 0.004) @ mne.transforms.rotation(
        0.05, 0, 0.06
    )
    destination["dev_head_t"] = mne.Transform("meg", "head", shift @ info["dev_head_t"]["trans"])
    assert 0.006 < head_movement(info, destination) < 0.012
    measured, expected = simulate_fields(info), simulate_fields(destination)
    realigned = realign_head(measured.copy(), destination)
    assert head_movement(realigned.info, destination) < 1e-9
    for kind in {"mag", "grad"} & set(info.get_channel_types()):
        before, after, truth = (
            evoked.copy().pick(kind, exclude="bads").data
            for evoked in (measured, realigned, expected)
        )
        assert np.linalg.norm(before - truth) > 0.15 * np.linalg.norm(truth)
        assert np.linalg.norm(after - truth) < 0.025 * np.linalg.norm(truth)


@pytest.mark.parametrize("system", ["opm", "infant"])
def test_realign_head_reduces_error_of_sensors_near_the_brain(system, real_data):
    if system == "opm":
        evoked = mne.read_evokeds(real_data("opm/opm-evoked-ave.fif"), verbose="error")[0]
        measured = evoked.pick("mag").info
        info = mne.create_info(measured.ch_names, 100.0, "mag")
        for channel, sensor in zip(info["chs"], measured["chs"], strict=True):
            channel.update(loc=sensor["loc"], coil_type=sensor["coil_type"])
        centre, scale = (0, 0.01, 0.015), 0.9
    else:
        info = mne.channels.read_meg_canonical_info("neuromag")
        info = mne.pick_info(info, mne.pick_types(info, meg="mag"))
        for channel in info["chs"]:
            channel["loc"][:3] *= 0.6
        centre, scale = (0, 0, 0), 0.65
    info["dev_head_t"] = mne.Transform("meg", "head")
    destination = info.copy()
    shift = mne.transforms.translation(0.002, -0.003, 0.002) @ mne.transforms.rotation(0.03, 0, 0)
    destination["dev_head_t"] = mne.Transform("meg", "head", shift)
    before, expected = (simulate_fields(run, centre, scale) for run in (info, destination))
    after = realign_head(before.copy(), destination)
    errors = [np.linalg.norm(evoked.data - expected.data) for evoked in (before, after)]
    assert errors[1] < 0.25 * errors[0]
